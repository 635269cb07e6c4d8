"""The layout of a stored pod's JSON, which lets its next version be spliced rather than encoded.

    {"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","resourceVersion":"7",...},"spec":{...},"status":...}

The name and the version come first, and the spec and the status last. Only this file knows that.
Each function gives the same pod as decoding the JSON, changing it and calling `stored_pod` would, and
says what it gains over that: CPU time for a pod of 600 bytes.
"""

import re

import msgspec

from apiserver_stub.storage.stored import Stored
from muster_core.model import resources
from muster_core.model.dialects import is_marked
from muster_core.model.pod import decode_pod, marked_group
from muster_core.model.resources import Manifest

_VERSION = b'"resourceVersion":"%d"'
_BETWEEN = b'},"status":'  # the spec and the status
_OWN_METADATA = ("name", "resourceVersion", "uid", "creationTimestamp", "labels")
_NEW_POD = (
    b'{"apiVersion":"v1","kind":"Pod","metadata":{"name":"%b","resourceVersion":"%d",'
    b'"uid":"%b","creationTimestamp":"%b",%b%b%b},"status":%b}'
)

_CLAIM_NAME = re.compile(rb'(?<="persistentVolumeClaim":\{"claimName":")([-.a-z0-9]+)(?=")')

_encode = msgspec.json.Encoder().encode
_replace = msgspec.structs.replace


class PodStatus(msgspec.Struct, frozen=True, gc=False):
    """A status as JSON, and what a `Pod` takes from it."""

    data: bytes
    phase: str
    nominated_node: str
    started: str
    scheduled_at: str
    names_claims: bool = False  # the write that led to it did


def stored_pod(row_id: int, version: int, manifest: Manifest, *, deleted: bool = False) -> Stored:
    """Of an admitted pod. Nothing is decided about a `deleted` one any more, so it gets no `Pod`."""
    metadata = {"name": "", "resourceVersion": "", **manifest["metadata"]}
    ordered = {"apiVersion": "v1", "kind": "Pod", "metadata": None, **manifest}
    status = _encode(ordered.pop("status"))
    ordered.update(metadata=metadata, spec=ordered.pop("spec"), status=msgspec.Raw(status))
    data = _encode(ordered)
    return Stored(row_id, version, None, data, None if deleted else decode_pod(data), status)


def with_status(old: Stored, version: int, status: PodStatus, node: str = "") -> Stored:
    """The pod with another status and, if it has no node yet, bound to `node`. 1.4 µs, against 15."""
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


def as_deleted(old: Stored, version: int, now: str) -> Stored:
    """The last state of a pod that goes at its first deletion. 1.6 µs, against 11."""
    marks = b',"deletionTimestamp":"%b","deletionGracePeriodSeconds":0' % now.encode()
    return Stored(
        old.id, version, None, old.data.replace(_VERSION % old.version, _VERSION % version + marks, 1)
    )


def split_claims(data: bytes) -> tuple[list[bytes], list[bytes]]:
    """The names of the volume claims in some compact JSON, and what stands around them."""
    parts = _CLAIM_NAME.split(data)
    return parts[1::2], parts[::2]


class PodTemplate:
    """Makes pods that differ from a new one only in their identity, labels, PodGroup and volume claims."""

    def __init__(self, first: Stored) -> None:
        assert first.pod is not None
        manifest = first.manifest
        metadata = {key: value for key, value in manifest["metadata"].items() if key not in _OWN_METADATA}
        spec = {key: value for key, value in manifest["spec"].items() if key != "schedulingGroup"}
        self.namespace: str = metadata["namespace"]
        self.generate_name: str = metadata.get("generateName", "")
        self._first = first.pod
        self._status = first.status
        # From the shared metadata to the end of the shared spec, without its closing brace.
        self._shared = _encode(metadata)[1:] + b',"spec":' + _encode(spec)[:-1]
        self.claims, around = split_claims(self._shared) if "volumes" in spec else ([], [])
        self._with_claims = b"%b".join(part.replace(b"%", b"%%") for part in around)
        self._workload_group = first.pod.group if "workloadRef" in spec else ""

    def copy(
        self,
        name: str,
        labels: bytes,
        group_name: str,
        claims: tuple[bytes, ...],
        uid: str,
        created: str,
        version: int,
    ) -> Stored:
        """Names must be valid: they are not escaped. `labels` is JSON, or empty. 1.8 µs, against 12."""
        first, namespace = self._first, self.namespace
        if group_name:
            group = f"{resources.POD_GROUPS}/{namespace}/{group_name}"
            reference = b',"schedulingGroup":{"podGroupName":"%b"}' % group_name.encode()
        else:
            group, reference = self._workload_group, b""
        shared = self._with_claims % claims if claims else self._shared
        own = labels and b'"labels":%b,' % labels
        data = _NEW_POD % (
            name.encode(),
            version,
            uid.encode(),
            created.encode(),
            own,
            shared,
            reference,
            self._status,
        )
        if not group and is_marked(labels, first.annotations):
            group = marked_group(namespace, labels, first.annotations, data)
        key = f"{namespace}/{name}"
        pod = _replace(first, key=key, uid=uid, label_key=labels, group=group, created=created, data=data)
        return Stored(version, version, None, data, pod, self._status)
