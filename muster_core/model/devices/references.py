"""The ResourceClaims that a pod names, itself or through its status."""

from functools import lru_cache
from typing import NamedTuple

import msgspec

from muster_core.model.pod import Pod

CLAIM_REFUSED = "muster/ClaimRefused"  # a pod's condition: why a claim could not be made from its template


class Reference(NamedTuple):
    name: str  # within the pod
    key: str  # of the claim. Empty until it has been made from its template.
    template: str


class _Entry(msgspec.Struct, gc=False):
    name: str = ""
    resourceClaimName: str | None = None
    resourceClaimTemplateName: str | None = None


class _Spec(msgspec.Struct, gc=False):
    resourceClaims: list[_Entry] | None = None


class _Status(msgspec.Struct, frozen=True, gc=False):
    resourceClaimStatuses: list[_Entry] | None = None


class _Pod(msgspec.Struct, gc=False):
    spec: _Spec
    status: _Status = _Status()


_decode = msgspec.json.Decoder(_Pod).decode


def references(pod: Pod) -> tuple[Reference, ...]:
    return _references(pod.shape.namespace, pod.data) if pod.shape.needs_devices else ()


@lru_cache(maxsize=4096)
def _references(namespace: str, data: bytes) -> tuple[Reference, ...]:
    try:
        pod = _decode(data)
    except msgspec.ValidationError:  # An earlier release stored it unchecked.
        return (Reference("", "", ""),)
    made = {entry.name: entry.resourceClaimName for entry in pod.status.resourceClaimStatuses or ()}
    found = []
    for entry in pod.spec.resourceClaims or ():
        claim = entry.resourceClaimName or made.get(entry.name)
        if claim or entry.name not in made:  # A status without a name says that no claim is needed.
            key = f"{namespace}/{claim}" if claim else ""
            found.append(Reference(entry.name, key, entry.resourceClaimTemplateName or ""))
    return tuple(found)
