"""The checker's own reading of pods, nodes and groups."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from muster.checker.specs import Plain, Spec, read_amounts, read_spec
from muster.checker.traits import Traits, read_time_s, read_traits
from muster.checker.verdict import Subject
from muster_core.model import resources

_KUEUE = "kueue.x-k8s.io/"


class GroupId(NamedTuple):
    resource: str  # "kueue" for groups that have no object
    key: str  # of the object that defines the group
    template: str = ""  # with `replica`, for v1alpha1's workloadRef
    replica: str = ""

    @property
    def subject(self) -> Subject:
        return self.resource, self.key

    def __str__(self) -> str:
        return "/".join(part for part in self[1:] if part)


class Wishes(NamedTuple):
    """What annotations, on a group or on its members, ask of the group."""

    size: int = 0
    topology: str = ""
    slice_topology: str = ""
    slice_size: int = 0


class Group(NamedTuple):
    minimum: int  # of pods, or of a composite's children; 0 for the basic policy
    topology: str = ""
    slice_topology: str = ""
    slice_size: int = 0
    parent: GroupId | None = None
    workload: str = ""
    priority: int | None = None
    may_preempt: bool = True
    all_or_none: bool = False
    has_claims: bool = False
    deleting: bool = False
    uid: str = ""

    def granting(self, wishes: Wishes) -> "Group":
        if not any(wishes[1:]):
            return self
        return self._replace(
            topology=self.topology or wishes.topology,
            slice_topology=self.slice_topology or wishes.slice_topology,
            slice_size=self.slice_size or wishes.slice_size,
        )


class Node(NamedTuple):
    name: str
    labels: dict[str, str]
    taints: tuple[tuple[str, str, str], ...]  # key, value and effect of those that forbid scheduling
    cordoned: bool
    allocatable: dict[str, int]


class Pod(msgspec.Struct, frozen=True, gc=False):
    """Two versions are equal when no invariant could tell them apart."""

    key: str
    namespace: str
    uid: str
    spec: Spec
    labels: dict[str, str]
    group: GroupId | None
    wishes: Wishes
    node: str
    outcome: str  # "Succeeded", "Failed" or ""
    terminating: bool
    nominated: str
    reserved: bool  # the nomination is a reservation
    expected_start_s: float  # of a reservation; 0 if it names none
    grace_end_s: float  # 0 unless it is terminating
    traits: Traits

    @property
    def subject(self) -> Subject:
        return resources.PODS, self.key

    @property
    def occupies(self) -> bool:
        return bool(self.node) and not self.outcome

    @property
    def live(self) -> bool:
        return not self.outcome and not self.terminating

    @property
    def waiting(self) -> bool:
        return not self.node and not self.outcome and not self.terminating

    def on(self, node: str) -> "Pod":
        return msgspec.structs.replace(self, node=node)


class Condition(msgspec.Struct, gc=False):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    lastProbeTime: str | None = None


class _Metadata(msgspec.Struct, frozen=True, gc=False):
    uid: str = ""
    deletionTimestamp: str | None = None
    labels: Raw = Raw()
    annotations: Raw = Raw()
    ownerReferences: Raw = Raw()


class _Status(msgspec.Struct, frozen=True, gc=False):
    phase: str | None = None
    nominatedNodeName: str | None = None
    conditions: list[Condition] | None = None


class _PodManifest(msgspec.Struct, gc=False):
    metadata: _Metadata
    spec: dict[str, Raw]
    status: _Status = _Status()


_decode_pod = msgspec.json.Decoder(_PodManifest).decode
_decode_text = msgspec.json.Decoder(str | None).decode
_decode_labels = msgspec.json.Decoder(dict[str, str] | None).decode
_encode = msgspec.json.Encoder(order="deterministic").encode


def read_pod(key: str, data: Raw) -> tuple[Pod, list[Condition]]:
    manifest = _decode_pod(data)
    metadata, spec, status = manifest.metadata, manifest.spec, manifest.status
    namespace = key.partition("/")[0]
    node = spec.pop("nodeName", None)
    spec.pop("hostname", None)
    labels, group, wishes = _identity(
        namespace,
        bytes(metadata.labels),
        bytes(metadata.annotations),
        bytes(spec.pop("schedulingGroup", b"")),
        bytes(spec.pop("workloadRef", b"")),
    )
    conditions = status.conditions or []
    if conditions and reason_of(conditions, "PodResizePending") == "Infeasible":
        spec |= _containers_as_allocated(msgspec.json.decode(data))
    nominated = status.nominatedNodeName or ""
    held = next((item for item in conditions if item.type == "muster/RoomHeld"), None) if nominated else None
    pod = Pod(
        key,
        namespace,
        metadata.uid,
        _spec(namespace, _encode(spec)),
        labels,
        group,
        wishes,
        "" if node is None else _decode_text(node) or "",
        status.phase if status.phase in ("Succeeded", "Failed") else "",
        bool(metadata.deletionTimestamp),
        nominated,
        held is not None and held.reason == "Reservation",
        read_time_s(held.lastProbeTime if held else None),
        read_time_s(metadata.deletionTimestamp),
        read_traits(bytes(metadata.labels), bytes(metadata.annotations), bytes(metadata.ownerReferences)),
    )
    return pod, conditions


def _containers_as_allocated(manifest: Plain) -> dict[str, Raw]:
    """A real kubelet has refused the spec's new requests for good, so no scheduler counts them."""
    found = {}
    for kind, statuses in (("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")):
        actual = {item["name"]: item.get("resources") for item in manifest["status"].get(statuses) or ()}
        containers = manifest["spec"].get(kind) or ()
        found[kind] = Raw(_encode([item | {"resources": actual.get(item["name"])} for item in containers]))
    return found


def reason_of(conditions: list[Condition], kind: str) -> str:
    return next((item.reason or "" for item in conditions if item.type == kind), "")


@lru_cache(maxsize=16384)
def _spec(namespace: str, data: bytes) -> Spec:
    return read_spec(namespace, msgspec.json.decode(data))


@lru_cache(maxsize=16384)
def _identity(
    namespace: str, label_data: bytes, annotation_data: bytes, named: bytes, referenced: bytes
) -> tuple[dict[str, str], GroupId | None, Wishes]:
    labels, annotations = (_decode_labels(data or b"null") or {} for data in (label_data, annotation_data))
    direct, reference = (msgspec.json.decode(data or b"null") or {} for data in (named, referenced))
    ways = (
        (resources.POD_GROUPS, direct.get("podGroupName")),
        (resources.WORKLOADS, reference.get("name")),
        (resources.COSCHEDULING_GROUPS, labels.get("scheduling.x-k8s.io/pod-group")),
        (resources.VOLCANO_GROUPS, annotations.get("scheduling.k8s.io/group-name")),
        (resources.VOLCANO_GROUPS, annotations.get("scheduling.volcano.sh/group-name")),
        ("kueue", labels.get(_KUEUE + "pod-group-name")),
    )
    for resource, name in ways:
        if name:
            group = GroupId(resource, f"{namespace}/{name}")
            if resource == resources.WORKLOADS:
                replica = reference.get("podGroupReplicaKey") or ""
                group = group._replace(template=reference["podGroup"], replica=replica)
            return labels, group, _wishes(annotations)
    return labels, None, Wishes()


def _wishes(annotations: dict[str, str]) -> Wishes:
    def number(name: str) -> int:
        text = annotations.get(_KUEUE + name, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0

    return Wishes(
        number("pod-group-total-count"),
        annotations.get(_KUEUE + "podset-required-topology", ""),
        annotations.get(_KUEUE + "podset-slice-required-topology", ""),
        number("podset-slice-size"),
    )


def read_node(name: str, manifest: Plain) -> Node:
    spec, status = manifest.get("spec") or {}, manifest.get("status") or {}
    return Node(
        name,
        msgspec.convert(manifest["metadata"].get("labels") or {}, dict[str, str]),
        tuple(
            (taint["key"], taint.get("value") or "", taint["effect"])
            for taint in spec.get("taints") or ()
            if taint["effect"] in ("NoSchedule", "NoExecute")
        ),
        bool(spec.get("unschedulable")),
        read_amounts(status.get("allocatable") or status.get("capacity")),
    )


def read_groups(resource: str, key: str, manifest: Plain) -> dict[str, Group]:
    """The groups that an object defines: a Workload's by template name, any other's under ""."""
    metadata, spec = manifest["metadata"], manifest.get("spec") or {}
    if resource == resources.WORKLOADS:
        templates = spec.get("podGroupTemplates") or ()
        groups = {item["name"]: _policy(item)._replace(priority=None) for item in templates}
    elif resource in (resources.POD_GROUPS, resources.COMPOSITES):
        parent = spec.get("parentCompositePodGroupName")
        group = _policy(spec)._replace(
            parent=GroupId(resources.COMPOSITES, f"{key.partition('/')[0]}/{parent}") if parent else None,
            workload=(spec.get("workloadRef") or {}).get("workloadName") or "",
        )
        groups = {"": group}
    else:
        groups = {"": Group(int(spec.get("minMember") or 0))}
    wishes = _wishes(metadata.get("annotations") or {})
    life: dict[str, Any] = {"deleting": bool(metadata.get("deletionTimestamp")), "uid": metadata.get("uid")}
    return {name: group.granting(wishes)._replace(**life) for name, group in groups.items()}


def _policy(spec: Plain) -> Group:
    gang = (spec.get("schedulingPolicy") or {}).get("gang") or {}
    keys = [item["key"] for item in (spec.get("schedulingConstraints") or {}).get("topology") or ()]
    priority = spec.get("priority")
    return Group(
        int(gang.get("minCount") or gang.get("minGroupCount") or 0),
        topology=keys[0] if keys else "",
        priority=None if priority is None else int(priority),
        may_preempt=spec.get("preemptionPolicy") != "Never",
        all_or_none=(spec.get("disruptionMode") or {}).get("all") is not None,
        has_claims=bool(spec.get("resourceClaims")),
    )
