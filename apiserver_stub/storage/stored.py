"""One version of a stored object, and one write in the log."""

import msgspec

from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest

_decode = msgspec.json.Decoder(Manifest).decode


class Stored(msgspec.Struct, frozen=True, gc=False):
    id: int  # the version that created the object
    version: int
    decoded: Manifest | None  # None for a pod, which is kept as JSON alone: see pod_json.py
    data: bytes
    pod: Pod | None = None
    status: bytes = b""  # a pod's, as it stands in `data`

    @property
    def manifest(self) -> Manifest:
        """It may share parts with other objects: copy before changing anything."""
        return _decode(self.data) if self.decoded is None else self.decoded

    @property
    def uid(self) -> str:
        return str(self.manifest["metadata"]["uid"]) if self.pod is None else self.pod.uid


class Change(msgspec.Struct, frozen=True, gc=False):
    """One write in the log."""

    version: int
    transaction: int  # the version of its first write
    resource: str
    key: str
    data: bytes  # for a deletion, the last state
    previous: bytes | None  # None for a creation
    deleted: bool
    node: str  # of a bound pod, or the node itself
    progress: str = ""  # a `Progress`, as text
    binding: bool = False  # and nothing else, so that `progress` tells all
    pod: Pod | None = None  # if the write created it, made progress or deleted it: see `Progress`
