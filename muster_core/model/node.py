"""The part of a Node that scheduling reads."""

import msgspec

from muster_core.model.node_conditions import NOT_READY, UNREACHABLE
from muster_core.model.quantity import MAX_AMOUNT, amounts
from muster_core.model.resources import Manifest
from muster_core.model.selectors import Taint

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


class Node(msgspec.Struct, frozen=True, gc=False):
    """Two versions of a node are equal when no placement could tell them apart."""

    name: str
    uid: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    unschedulable: bool
    allocatable: dict[str, int]
    image_bytes: dict[str, int]

    @property
    def down(self) -> bool:
        """Whether the control plane has marked it as not ready or unreachable."""
        return any(taint.key in (NOT_READY, UNREACHABLE) for taint in self.taints)


def parse_node(manifest: Manifest) -> Node:
    metadata, spec, status = manifest["metadata"], manifest.get("spec") or {}, manifest.get("status") or {}
    allocatable = amounts(status.get("allocatable") or status.get("capacity"))
    return Node(
        name=metadata["name"],
        uid=metadata.get("uid", ""),
        labels=metadata.get("labels") or {},
        taints=tuple(
            Taint(taint["key"], taint.get("value") or "", taint["effect"])
            for taint in spec.get("taints") or ()
        ),
        unschedulable=bool(spec.get("unschedulable")),
        # One below the clamp, so that a clamped request never fits.
        allocatable={name: min(value, MAX_AMOUNT - 1) for name, value in allocatable.items()},
        image_bytes={
            name: image.get("sizeBytes") or 0
            for image in status.get("images") or ()
            for name in image.get("names") or ()
        },
    )
