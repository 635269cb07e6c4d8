"""One version of a stored object, and the layout that lets a pod's next version be spliced from its JSON.

    {"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","resourceVersion":"7",...},"spec":{...},"status":...}

The name and the version come first, and the spec and the status last. A binding or a status report
therefore decodes nothing, and no pod is kept as a tree of dictionaries.
"""

import msgspec

from muster_core.model.pod import Pod, decode_pod
from muster_core.model.resources import Manifest

POD_START = b'{"apiVersion":"v1","kind":"Pod","metadata":{"name":"%b","resourceVersion":"%d",'
_VERSION = b'"resourceVersion":"%d"'
_BETWEEN = b'},"status":'  # the spec and the status

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Manifest).decode
_replace = msgspec.structs.replace


class Stored(msgspec.Struct, frozen=True, gc=False):
    id: int  # the version that created the object
    version: int
    decoded: Manifest | None  # None for a pod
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


class PodStatus(msgspec.Struct, frozen=True, gc=False):
    """A status as JSON, and what a `Pod` takes from it."""

    data: bytes
    phase: str
    nominated_node: str
    started: str
    scheduled_at: str


def stored_pod(row_id: int, version: int, manifest: Manifest, *, deleted: bool = False) -> Stored:
    """Of an admitted pod. Nothing is decided about a `deleted` one any more, so it gets no `Pod`."""
    metadata = {"name": "", "resourceVersion": "", **manifest["metadata"]}
    ordered = {"apiVersion": "v1", "kind": "Pod", "metadata": None, **manifest}
    status = _encode(ordered.pop("status"))
    ordered.update(metadata=metadata, spec=ordered.pop("spec"), status=msgspec.Raw(status))
    data = _encode(ordered)
    return Stored(row_id, version, None, data, None if deleted else decode_pod(data), status)


def advanced(old: Stored, version: int, status: PodStatus, node: str = "") -> Stored:
    """The pod with another status and, if it has no node yet, bound to `node`."""
    pod = old.pod
    assert pod is not None
    head = old.data[: -len(_BETWEEN) - len(old.status) - 1].replace(
        _VERSION % old.version, _VERSION % version, 1
    )
    binding = b',"nodeName":' + _encode(node) if node else b""
    data = b"".join((head, binding, _BETWEEN, status.data, b"}"))
    pod = _replace(
        pod,
        node=node or pod.node,
        phase=status.phase,
        nominated_node=status.nominated_node,
        started=status.started,
        data=data,
    )
    return Stored(old.id, version, None, data, pod, status.data)


def removed(old: Stored, version: int, now: str) -> Stored:
    """The last state of a pod that goes at its first deletion."""
    marks = b',"deletionTimestamp":"%b","deletionGracePeriodSeconds":0' % now.encode()
    return Stored(
        old.id, version, None, old.data.replace(_VERSION % old.version, _VERSION % version + marks, 1)
    )
