"""What a pod holds on its node while it is resized in place, as kube-scheduler counts it.

The spec says what is wanted, and the status what the kubelet has granted and applied. The pod holds the
largest of them, but not what it wants if the kubelet has called that infeasible.
"""

from typing import Any

import msgspec

from muster_core.model.quantity import amount
from muster_core.model.resources import Manifest


class Granted(msgspec.Struct, gc=False):
    """A container's status, or the pod's own."""

    name: str = ""
    resources: Manifest | None = None
    allocatedResources: dict[str, Any] | None = None


def is_infeasible(conditions: list[Manifest], resize: str | None) -> bool:
    """Before Kubernetes 1.33 it was `status.resize` that said so."""
    pending = (item for item in conditions if item.get("type") == "PodResizePending")
    return resize == "Infeasible" or any(item.get("reason") == "Infeasible" for item in pending)


def held_resources(wanted: Manifest | None, granted: Granted | None, infeasible: bool) -> Manifest | None:
    """`wanted` is a `resources` field of the spec. Returns it with the requests that are held."""
    if granted is None or granted.resources is None:
        return wanted
    asked = (wanted or {}).get("requests") or {}
    held = {} if infeasible else dict(asked)
    for given in (granted.resources.get("requests"), granted.allocatedResources):
        for name, quantity in (given or {}).items():
            if name not in held or amount(name, quantity) > amount(name, held[name]):
                held[name] = quantity
    return wanted if held == asked else (wanted or {}) | {"requests": held}
