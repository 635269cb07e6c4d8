"""The part of a Pod that components read, decoded from its JSON in a few microseconds."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec import Raw

from muster_core.model import dialects, resources
from muster_core.model.json_search import mentioning
from muster_core.model.resources import Manifest
from muster_core.model.shape import Shape, compile_shape, restrict_placement
from muster_core.model.times import parse_duration, parse_time

RUN_FOR = "muster/run-for"
STOP_TAKES = "muster/stop-takes"
EXPECTED_RUNTIME = "muster/expected-runtime"
BINDING = "muster/binding"
# The condition that says why, and since when, a pod has its nomination.
ROOM_HELD = "muster/RoomHeld"
# The changes to a pod's status that clear its nomination.
RELEASED: Manifest = {"nominatedNodeName": None, "conditions": [{"type": ROOM_HELD, "status": None}]}

JOB_UID_LABEL = "batch.kubernetes.io/controller-uid"

# What a watch says of a write that only bound a pod or changed a status, so that watchers need not decode
# the object. Empty if anything may have changed. Only this file knows the format.
# Within one process it is the Pod itself, also for a creation and, as it last was, for a deletion.
Progress: TypeAlias = "str | Pod"
GROUP_STATUS = "status"  # of a write to a group's status alone


class NominationReason(NamedTuple):
    """Why a pod has a nominated node."""

    reservation: bool  # otherwise it waits for victims
    since_s: float
    expected_start_s: float  # 0 when unknown


class Pod(msgspec.Struct, frozen=True, gc=False, eq=False):
    """One version of a pod. Its dictionaries are shared between pods: never change them."""

    key: str
    uid: str
    shape: Shape
    label_key: bytes  # its labels as JSON, or empty
    annotations: dict[str, str]
    group: str  # a group key, "<resource>/<namespace>/<name>", or ""
    node: str
    phase: str
    nominated_node: str
    created: str
    deletion: str  # the deletionTimestamp, or ""
    started: str
    data: bytes  # Its binding may be missing here, if that came as progress alone.
    bound_at: str = ""  # in that case

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def namespace(self) -> str:
        return self.shape.namespace

    @property
    def labels(self) -> dict[str, str]:
        return _strings(self.label_key)

    @property
    def requests(self) -> dict[str, int]:
        """What it takes of a node, by resource: millicores for cpu, whole units for the rest."""
        return self.shape.requests

    @property
    def finished(self) -> bool:
        return self.phase == "Succeeded" or self.phase == "Failed"

    @property
    def holds_room(self) -> bool:
        return self.node != "" and self.phase != "Succeeded" and self.phase != "Failed"

    @property
    def waiting(self) -> bool:
        """Whether the pod still wants a node."""
        return not self.node and not self.deletion and self.phase != "Succeeded" and self.phase != "Failed"

    def manifest(self) -> Manifest:
        """The whole object, freshly decoded."""
        manifest: Manifest = msgspec.json.decode(self.data)
        if self.node:
            manifest["spec"]["nodeName"] = self.node
        return manifest

    def condition(self, kind: str) -> Manifest | None:
        return _condition(self.data, kind)

    def scheduled_at(self) -> str:
        """When it was bound, or "" if it is not or nothing says."""
        condition = self.condition("PodScheduled") if self.node and not self.bound_at else None
        return self.bound_at or (condition or {}).get("lastTransitionTime") or ""

    def duration_s(self, annotation: str) -> float | None:
        """A duration annotation. None if absent or, as another API server may allow, malformed."""
        text = self.annotations.get(annotation)
        return None if text is None else _duration_s(text)

    def expected_runtime_s(self) -> float | None:
        if not _mentions_deadline(self.data):
            return self.duration_s(EXPECTED_RUNTIME)
        limits = (self.duration_s(EXPECTED_RUNTIME), _decode_details(self.data).spec.activeDeadlineSeconds)
        return min((limit for limit in limits if limit is not None), default=None)

    def restarts_always(self) -> bool:
        return _decode_details(self.data).spec.restartPolicy in (None, "Always")

    def grace_period_s(self) -> int:
        seconds = _decode_details(self.data).spec.terminationGracePeriodSeconds
        return 30 if seconds is None else seconds

    def binding_mark(self) -> tuple[str, int]:
        """Of a member that was bound by itself: "partial", "whole" or "settled", and its plan's version."""
        word, _, version = self.annotations.get(BINDING, "").partition("@")
        return word, int(version) if version.isdecimal() and len(version) < 20 else 0

    def nomination_reason(self) -> NominationReason:
        return _nomination_reason(self.data, self.created)


class _Metadata(msgspec.Struct, gc=False):
    name: str
    namespace: str = "default"
    uid: str = ""
    creationTimestamp: str | None = None
    deletionTimestamp: str | None = None
    labels: Raw = Raw()
    annotations: Raw = Raw()
    ownerReferences: Raw = Raw()


class _Status(msgspec.Struct, frozen=True, gc=False):
    phase: str | None = None
    nominatedNodeName: str | None = None
    startTime: str | None = None


class _Pod(msgspec.Struct, gc=False):
    metadata: _Metadata
    spec: Raw
    status: _Status = _Status()


class _DetailsSpec(msgspec.Struct, frozen=True):
    activeDeadlineSeconds: int | None = None
    restartPolicy: str | None = None
    terminationGracePeriodSeconds: int | None = None


class _DetailsStatus(msgspec.Struct, frozen=True):
    conditions: list[dict[str, Any]] | None = None


class _Details(msgspec.Struct):
    spec: _DetailsSpec
    status: _DetailsStatus = _DetailsStatus()


_decode = msgspec.json.Decoder(_Pod).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_details = msgspec.json.Decoder(_Details).decode
_decode_any = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_replace = msgspec.structs.replace
_mentions_deadline = mentioning("activeDeadlineSeconds")
_mentions_conditions = mentioning("conditions")
_NONE: dict[str, str] = {}
_SOME_CLAIM = Raw(b'[{"persistentVolumeClaim":{}}]')  # A shape only says that there are claims, not which.
_OWNER_KINDS = {(item.api_version(), item.kind): name for name, item in resources.POD_OWNERS.items()}


def decode_pod(data: bytes) -> Pod:
    parsed = _decode(data)
    metadata, status = parsed.metadata, parsed.status
    namespace, label_key = metadata.namespace, bytes(metadata.labels)
    annotations = _strings(bytes(metadata.annotations)) if metadata.annotations else _NONE
    owner = _owner(namespace, bytes(metadata.ownerReferences)) if metadata.ownerReferences else ""
    shape, group, node = _read_spec(namespace, bytes(parsed.spec), owner)
    if not group and dialects.is_marked(label_key, annotations):
        group = marked_group(namespace, label_key, annotations, data)
    return Pod(
        f"{namespace}/{metadata.name}",
        metadata.uid,
        shape,
        label_key,
        annotations,
        group,
        node,
        status.phase or "Pending",
        status.nominatedNodeName or "",
        metadata.creationTimestamp or "",
        metadata.deletionTimestamp or "",
        status.startTime or "",
        data,
    )


def progress_of(pod: Pod, bound_at: str = "") -> str:
    return f"{pod.node}\n{pod.phase}\n{pod.nominated_node}\n{pod.started}\n{bound_at}"


def progress_fields(progress: str) -> list[str]:
    """The node, the phase, the nominated node, the start time and, for a binding, its time."""
    return progress.split("\n")


def next_pod(old: Pod | None, data: bytes, progress: Progress) -> Pod:
    """The version after `old`. With a `progress`, `data` may be empty.

    For a pod of 700 bytes that takes 0.9 µs of CPU time, against 4.0 to decode it.
    """
    if not isinstance(progress, str):
        return progress
    if old is None or not progress:
        return decode_pod(data)
    node, phase, nominated_node, started, bound_at = progress.split("\n")
    return _replace(
        old,
        node=node,
        phase=phase,
        nominated_node=nominated_node,
        started=started,
        data=data or old.data,
        bound_at="" if data else bound_at,
    )


def marked_group(namespace: str, label_key: bytes, annotations: dict[str, str], data: bytes) -> str:
    """The group that a pod joins by a label or an annotation, if it `is_marked`."""
    return dialects.group_key(namespace, _strings(label_key), annotations, data)


def _condition(data: bytes, kind: str) -> Manifest | None:
    if not _mentions_conditions(data):
        return None
    return next(
        (item for item in _decode_details(data).status.conditions or () if item.get("type") == kind), None
    )


@lru_cache(maxsize=8)
def _nomination_reason(data: bytes, created: str) -> NominationReason:
    """Several parts of a component ask, one right after another."""
    condition = _condition(data, ROOM_HELD) or {}
    since, start = condition.get("lastTransitionTime"), condition.get("lastProbeTime")
    return NominationReason(
        condition.get("reason") == "Reservation",
        parse_time(since or created),
        parse_time(start) if start else 0.0,
    )


@lru_cache(maxsize=2048)
def _owner(namespace: str, references: bytes) -> str:
    """As in `Shape.owner`."""
    for item in _decode_any(references) or ():
        if item.get("controller") and (
            resource := _OWNER_KINDS.get((item.get("apiVersion"), item.get("kind")))
        ):
            return f"{resource}/{namespace}/{item.get('name')}"
    return ""


@lru_cache(maxsize=2048)
def _read_spec(namespace: str, data: bytes, owner: str) -> tuple[Shape, str, str]:
    """The shape, the group that the spec names, and the node."""
    spec, group = _decode_fields(data), ""
    # What differs between otherwise equal pods comes out before the shape is looked up.
    node = spec.pop("nodeName", None)
    spec.pop("hostname", None)
    spec.pop("activeDeadlineSeconds", None)
    if (volumes := spec.pop("volumes", None)) is not None and restrict_placement(_decode_any(volumes)):
        spec["volumes"] = _SOME_CLAIM
    if (reference := spec.pop("schedulingGroup", None)) is not None and (found := _decode_any(reference)):
        group = f"{resources.POD_GROUPS}/{namespace}/{found['podGroupName']}"
    elif (reference := spec.pop("workloadRef", None)) is not None and (found := _decode_any(reference)):
        group = f"{resources.WORKLOADS}/{namespace}/{found['name']}/{found['podGroup']}"
        group += f"/{found.get('podGroupReplicaKey') or ''}"
    return _shape(namespace, _encode(spec), owner), group, "" if node is None else _decode_any(node) or ""


@lru_cache(maxsize=4096)
def _shape(namespace: str, spec: bytes, owner: str) -> Shape:
    return compile_shape(namespace, _decode_any(spec), owner)


@lru_cache(maxsize=4096)
def _strings(data: bytes) -> dict[str, str]:
    return (_decode_any(data) or _NONE) if data else _NONE


@lru_cache(maxsize=4096)
def _duration_s(text: str) -> float | None:
    try:
        return parse_duration(text)
    except ValueError:
        return None
