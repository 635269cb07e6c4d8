"""The checker's own reading of pods, nodes and groups."""

from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from muster.checker.specs import Plain, Spec, read_amounts, read_spec
from muster.checker.traits import Traits, read_time_s, read_traits
from muster.checker.verdict import Subject
from muster.checker.wishes import (
    OWNER,
    Role,
    Wishes,
    completions_left,
    group_named,
    read_roles,
    read_wishes,
    required_level,
)
from muster_core.model import resources


class GroupId(NamedTuple):
    resource: str  # or one of wishes.NO_OBJECT
    key: str  # of the object that defines the group
    template: str = ""  # with `replica`, for v1alpha1's workloadRef
    replica: str = ""

    @property
    def subject(self) -> Subject:
        return self.resource, self.key

    def __str__(self) -> str:
        return "/".join(part for part in self[1:] if part)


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
    roles: tuple[Role, ...] = ()
    layers: tuple[tuple[str, int], ...] = ()  # of slices; the first is `slice_topology` and `slice_size`
    unread: bool = False  # it may ask more than this

    def granting(self, wishes: Wishes) -> "Group":
        topology, layers, _ = wishes.placement
        differs = self.topology not in ("", topology or self.topology) or bool(self.layers and layers)
        layers = self.layers or layers
        return self._replace(
            topology=self.topology or topology,
            slice_topology=layers[0][0] if layers else "",
            slice_size=layers[0][1] if layers else 0,
            layers=layers,
            unread=self.unread or wishes.unread or differs,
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
    completions_left: int = 0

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
    labels, group, wishes, left = _identity(
        namespace,
        bytes(metadata.labels),
        bytes(metadata.annotations),
        bytes(spec.pop("schedulingGroup", b"")),
        bytes(spec.pop("workloadRef", b"")),
    )
    if group is not None and group.resource == OWNER:
        owners = msgspec.json.decode(bytes(metadata.ownerReferences) or b"null") or []
        itself = {"kind": "Pod", "name": key.partition("/")[2]}
        owner = next((item for item in owners if item.get("controller")), owners[0] if owners else itself)
        group = GroupId(OWNER, f"{namespace}/{owner.get('name')}", owner.get("kind", ""))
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
        left,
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
) -> tuple[dict[str, str], GroupId | None, Wishes, int]:
    labels, annotations = (_decode_labels(data or b"null") or {} for data in (label_data, annotation_data))
    direct, reference = (msgspec.json.decode(data or b"null") or {} for data in (named, referenced))
    ways = (
        (resources.POD_GROUPS, direct.get("podGroupName")),
        (resources.WORKLOADS, reference.get("name")),
    )
    found = next((way for way in ways if way[1]), None) or group_named(labels, annotations)
    if found is None:
        return labels, None, Wishes(), 0
    group = GroupId(found[0], f"{namespace}/{found[1]}")
    if group.resource == resources.WORKLOADS:
        group = group._replace(
            template=reference["podGroup"], replica=reference.get("podGroupReplicaKey") or ""
        )
    return labels, group, read_wishes(labels, annotations), completions_left(annotations)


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
        roles = read_roles(spec)
        minimum = max(int(spec.get("minMember") or 0), sum(role.minimum for role in roles))
        more = ("networkTopology", "subGroupPolicy", "subGroups", "minSubGroup", "minTaskMember")
        unread = any(spec.get(name) for name in more)
        groups = {"": Group(minimum, required_level(spec), roles=roles, unread=unread)}
    wishes = read_wishes({}, metadata.get("annotations") or {})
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
