"""Pods that ask for a gang or a topology, and name no group, form one with the other pods of their owner."""

import msgspec

OWNED = "owned-by-"  # A key is "owned-by-job/<namespace>/<the Job's name>".


class _Owner(msgspec.Struct):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class _Metadata(msgspec.Struct):
    name: str
    ownerReferences: list[_Owner] | None = None


class _Pod(msgspec.Struct):
    metadata: _Metadata


_decode = msgspec.json.Decoder(_Pod).decode


def group_of(data: bytes) -> tuple[str, str]:
    """From a pod's JSON. A pod without an owner is a group of one."""
    metadata = _decode(data).metadata
    owners = sorted(metadata.ownerReferences or (), key=lambda owner: not owner.controller)
    owner = owners[0] if owners else _Owner("pod", metadata.name)
    return OWNED + owner.kind.lower().replace("/", "-"), owner.name
