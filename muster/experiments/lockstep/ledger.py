"""Stands in for the API server of a cluster that has no kubelets, no controllers and one scheduler.

It stores, and decides nothing. The real server admits the first of each kind of pod and of group, and the
others are copies. No plan is rechecked, for no rival can have taken its room.
"""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from apiserver_stub.commit.committer import BOUND_STATUS
from apiserver_stub.registry.status import merge_status, status_changes
from muster.experiments.load.gangs import Gangs, group_manifest, pod_annotations, pod_keys, pod_manifests
from muster.experiments.load.orders import CreateGroup, CreatePods, Delete, Order
from muster_core.model.amendment import NO_AMENDMENT, Amendment
from muster_core.model.cohort import ADVANCED, ARRIVED, BOUND, DELETED, LEFT, WRITTEN, Cohort, Move
from muster_core.model.patch import merge_patch
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.pod_lists import nominated_nodes
from muster_core.model.preempted import PREEMPTION
from muster_core.model.resources import POD_GROUPS, PODS, Manifest
from muster_core.model.times import format_time
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.plans import Plan

# Returns the object as it would be stored, and stores nothing. It raises if the object is refused.
Admit = Callable[[str, Manifest], Manifest]

_MAX_TEMPLATES = 4096
_NODE, _GROUP, _DATA = map(attrgetter, ("node", "group", "data"))
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


class ObjectWrite(NamedTuple):
    resource: str
    key: str
    manifest: Manifest | None  # None if it is deleted


Write = Cohort | ObjectWrite


class _Copy(Pod, frozen=True, gc=False, eq=False):
    """A pod whose `data` is that of an equal one."""

    def manifest(self) -> Manifest:
        manifest = super().manifest()
        own = {"name": self.name, "uid": self.uid, "creationTimestamp": self.created}
        manifest["metadata"] |= own | {"annotations": self.annotations}
        if self.group:
            manifest["spec"]["schedulingGroup"] = {"podGroupName": self.group.rpartition("/")[2]}
        if self.nominated_node:
            manifest["status"]["nominatedNodeName"] = self.nominated_node
        return manifest


class Ledger:
    def __init__(self, objects: list[ObjectWrite], pods: list[Pod], admit: Admit) -> None:
        """Its first writes are these."""
        self._admit = admit
        self._pods: dict[str, Pod] = {}
        self._pod_templates: dict[bytes, Pod] = {}
        self._group_templates: dict[tuple[object, ...], Manifest] = {}
        self._writes: list[Write] = list(objects)  # that nobody has taken yet
        self.version = len(objects)
        for pod in pods:
            self._write(WRITTEN, {pod.key: pod})

    def take_through(self, version: int) -> list[Write]:
        count = len(self._writes) - (self.version - version)
        taken, self._writes = self._writes[:count], self._writes[count:]
        return taken

    def carry_out(self, orders: list[Order], now_s: float) -> None:
        for order in orders:
            if isinstance(order, Delete):
                self._delete(order.resource, order.keys)
            elif isinstance(order, CreatePods):
                self._create_pods(order.gang, order.name, order.indexes, format_time(now_s))
            elif isinstance(order, CreateGroup):
                self._create_group(order.gang, order.name, format_time(now_s))
            elif (pod := self._pods.get(order.key)) is not None:
                self._clean_up(order, pod, format_time(now_s))

    def commit(self, plan: Plan, now_s: float) -> None:
        now, pods = format_time(now_s), list(map(self._pods.__getitem__, plan.pods))
        for victim in plan.victims:
            if victim.pod in self._pods:
                self._evict(self._pods[victim.pod], PREEMPTION, now)
        if plan.amendments:
            statuses = [BOUND_STATUS] * len(pods) if plan.places else plan.nominations(now)
            for pod, node, status in zip(pods, plan.nodes, statuses, strict=True):
                self._amend(
                    pod, status, now, plan.amendments.get(pod.key, NO_AMENDMENT), node if plan.places else ""
                )
        elif plan.places:
            self._bind(pods, plan.nodes, now)
        else:
            self._nominate(pods, plan, now)

    def _create_pods(self, gang: Gangs, name: str, indexes: range, now: str) -> None:
        kind = _encode((gang.team, gang.lone, gang.requests, gang.priority, gang.pod_spec))
        if (first := self._pod_templates.get(kind)) is None:
            if len(self._pod_templates) >= _MAX_TEMPLATES:
                self._pod_templates.clear()
            (manifest,) = pod_manifests(replace(gang, size=1), name)
            first = self._pod_templates[kind] = decode_pod(_encode(self._admit(PODS, manifest)))
        group = "" if gang.lone else f"{POD_GROUPS}/default/{name}"
        alike = (first.shape, first.label_key, pod_annotations(gang), group, "", first.phase, "", now, "", "")
        rest = (*alike, first.data)
        # No name is used twice, so a key serves as a uid.
        pods: dict[str, Pod] = {key: _Copy(key, key, *rest) for key in pod_keys(name, indexes)}
        if not self._pods.keys().isdisjoint(pods):  # The site has such a pod, and the server will say so.
            for manifest in pod_manifests(gang, name):
                self._admit(PODS, manifest)
        self._write(ARRIVED if group else WRITTEN, pods)

    def _create_group(self, gang: Gangs, name: str, now: str) -> None:
        topology = (gang.required_topology, gang.preferred_topology)
        kind = (gang.team, gang.min_count, gang.size, gang.priority, gang.disrupt_all, *topology)
        if (first := self._group_templates.get(kind)) is None:
            if len(self._group_templates) >= _MAX_TEMPLATES:
                self._group_templates.clear()
            first = self._group_templates[kind] = self._admit(POD_GROUPS, group_manifest(gang, name))
        metadata = first["metadata"] | {"name": name, "uid": name, "creationTimestamp": now}
        self._write_object(ObjectWrite(POD_GROUPS, f"default/{name}", first | {"metadata": metadata}))

    def _bind(self, pods: list[Pod], nodes: list[str], now: str) -> None:
        bound = {
            pod.key: replace(pod, node=node, nominated_node="", bound_at=now)
            for pod, node in zip(pods, nodes, strict=True)
        }
        plain = pods[0].group and not nominated_nodes(pods)
        self._write_alike(BOUND if plain else ADVANCED, bound)

    def _nominate(self, pods: list[Pod], plan: Plan, now: str) -> None:
        changed: dict[str, Pod] = {}
        for pod, node, status in zip(pods, plan.nodes, plan.nominations(now), strict=True):
            if not isinstance(pod, _Copy):
                self._amend(pod, status, now)
                continue
            data = _with_conditions(pod.data, _encode(status["conditions"]), now)
            if node != pod.nominated_node or data != pod.data:
                changed[pod.key] = replace(pod, nominated_node=node, data=data)
        if changed:
            self._write_alike(ADVANCED, changed)

    def _delete(self, resource: str, keys: list[str]) -> None:
        if resource != PODS:
            for key in keys:
                self._write_object(ObjectWrite(resource, key, None))
        elif pods := {key: self._pods[key] for key in keys if key in self._pods}:
            ran = all(map(_NODE, pods.values())) and all(map(_GROUP, pods.values()))
            self._write_alike(LEFT if ran else DELETED, pods)

    def _evict(self, pod: Pod, cause: str, now: str) -> None:
        manifest = pod.manifest()
        condition = {"type": "DisruptionTarget", "status": "True", "reason": cause}
        manifest["status"] = merge_status(manifest["status"], {"conditions": [condition]}, now)
        self._put(manifest, DELETED)

    def _clean_up(self, operation: Operation, pod: Pod, now: str) -> None:
        """The writes of scheduler/queue/cleanup.py."""
        if operation.verb == Operation.DELETE:
            self._evict(pod, operation.cause, now)
        elif operation.verb == Operation.PATCH:
            self._put(merge_patch(pod.manifest(), _decode(operation.body)))
        elif not pod.node:
            self._amend(pod, status_changes(operation.body), now)

    def _amend(
        self, pod: Pod, status: Manifest, now: str, amendment: Amendment = NO_AMENDMENT, node: str = ""
    ) -> None:
        manifest = pod.manifest()
        manifest["metadata"]["annotations"] = pod.annotations | amendment.annotations
        manifest["status"] = merge_status(manifest["status"], status, now)
        if node:
            manifest["spec"] |= amendment.spec_changes(manifest) | {"nodeName": node}
        self._put(manifest)

    def _put(self, manifest: Manifest, move: Move = WRITTEN) -> None:
        pod = decode_pod(_encode(manifest))
        self._write(move, {pod.key: pod})

    def _write_alike(self, move: Move, pods: dict[str, Pod]) -> None:
        """As one cohort, if they are one."""
        if len(pods) == 1 or len(set(map(_DATA, pods.values()))) == 1:
            self._write(move, pods)
        else:
            for key, pod in pods.items():
                self._write(move, {key: pod})

    def _write(self, move: Move, pods: dict[str, Pod]) -> None:
        cohort = Cohort(move, pods, next(iter(pods.values())))
        if cohort.deleted:
            for key in pods:
                del self._pods[key]
        else:
            self._pods.update(pods)
        self._writes.append(cohort)
        self.version += 1

    def _write_object(self, write: ObjectWrite) -> None:
        self._writes.append(write)
        self.version += 1


@lru_cache(maxsize=64)
def _with_conditions(data: bytes, conditions: bytes, now: str) -> bytes:
    manifest = _decode(data)
    status = merge_status(manifest["status"], {"conditions": _decode(conditions)}, now)
    return _encode(manifest | {"status": status})
