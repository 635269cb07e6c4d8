"""Stands in for the API server of a cluster that has no kubelets, no controllers and one scheduler.

It stores, and decides nothing. The real server admits the first of each kind of pod and of group, and the
others are copies. Without a `Rechecker` it takes every plan, for no rival can have taken its room.
"""

from collections.abc import Callable
from functools import lru_cache

import msgspec
from msgspec.structs import astuple, replace

from apiserver_stub.commit.committer import BOUND_STATUS
from apiserver_stub.registry.status import merge_status, status_changes
from muster.experiments.load.effects import CreateGroup, CreatePods, Delete, Effect
from muster.experiments.load.gangs import Gangs, group_manifest, pod_annotations, pod_keys, pod_manifests
from muster.experiments.lockstep.rechecker import Rechecker
from muster.experiments.lockstep.writes import ObjectWrite, Write
from muster_core.model.amendment import NO_AMENDMENT, Amendment
from muster_core.model.bulk_write import (
    ADVANCED,
    ARRIVED,
    BOUND,
    DELETED,
    LEFT,
    RESERVED,
    WRITTEN,
    BulkWrite,
    Move,
)
from muster_core.model.errors import ApiError, conflict
from muster_core.model.patch import merge_patch
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.preempted import PREEMPTION
from muster_core.model.resources import NODES, POD_GROUPS, PODS, Manifest
from muster_core.model.times import format_time
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.plans import Plan

# Returns the object as it would be stored, and stores nothing. It raises if the object is refused.
Admit = Callable[[str, Manifest], Manifest]
Refusals = list[tuple[Effect, ApiError]]

_MAX_TEMPLATES = 4096
_MOVES = {Plan.BIND: BOUND, Plan.RESERVE: RESERVED}
_NO_PODS: dict[str, Pod] = {}
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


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
    def __init__(
        self, objects: list[ObjectWrite], pods: list[Pod], admit: Admit, rechecker: Rechecker | None
    ) -> None:
        """Its first writes are these."""
        self._admit, self._rechecker = admit, rechecker
        self._nodes = {key: manifest for resource, key, manifest in objects if resource == NODES and manifest}
        self._gangs: dict[str, dict[str, Pod]] = {}  # by group, while all its pods share their fate
        self._pods: dict[str, Pod] = {}  # the others
        self._pod_templates: dict[bytes, Pod] = {}
        self._group_templates: dict[tuple[object, ...], Manifest] = {}
        self._writes: list[Write] = []  # that nobody has taken yet
        self.version = 0
        for write in objects:
            self._append(write)
        for pod in pods:
            self._write_pod(WRITTEN, pod)

    def pods(self) -> list[Pod]:
        return [pod for pods in (self._pods, *self._gangs.values()) for pod in pods.values()]

    def take_through(self, version: int) -> list[Write]:
        count = len(self._writes) - (self.version - version)
        taken, self._writes = self._writes[:count], self._writes[count:]
        return taken

    def carry_out(self, effects: list[Effect], now_s: float, refusals: Refusals) -> None:
        for effect in effects:
            try:
                if isinstance(effect, Delete):
                    self._delete(effect.resource, effect.keys)
                elif isinstance(effect, CreatePods):
                    self._create_pods(effect.gang, effect.name, effect.indexes, format_time(now_s))
                elif isinstance(effect, CreateGroup):
                    self._create_group(effect.gang, effect.name, format_time(now_s))
                elif effect.resource == NODES:
                    self._patch_node(effect.key, _decode(effect.body))
                elif (pod := self._single(effect.key)) is not None:
                    self._change_pod(effect, pod, format_time(now_s))
            except ApiError as error:
                refusals.append((effect, error))

    def commit(self, plans: list[Plan], now_s: float, refusals: dict[int, Refusal]) -> None:
        """Adds to the refusals, by index."""
        for index, plan in enumerate(plans):
            try:
                if self._rechecker is not None:
                    self._rechecker.check(plan, bool(refusals))
            except ApiError as error:
                refusals[index] = Refusal(code=error.code, reason=error.reason, message=error.message)
            else:
                self._apply(plan, now_s)

    def _apply(self, plan: Plan, now_s: float) -> None:
        now = format_time(now_s)
        for victim in plan.victims:
            if (pod := self._single(victim.pod)) is not None:
                self._evict(pod, PREEMPTION, now)
        members = self._gangs.get(plan.entry, _NO_PODS)
        if (
            len(members) == len(plan.pods)
            and not plan.amendments
            and (all(plan.nodes) or not any(plan.nodes))
        ):
            self._commit_gang(list(map(members.__getitem__, plan.pods)), plan, now)
            return
        statuses = [BOUND_STATUS] * len(plan.pods) if plan.places else plan.nominations(now)
        for key, node, status in zip(plan.pods, plan.nodes, statuses, strict=True):
            pod = self._single(key)
            assert pod is not None
            if plan.amendments or not isinstance(pod, _Copy):
                self._amend(
                    pod, status, now, plan.amendments.get(key, NO_AMENDMENT), node if plan.places else ""
                )
            else:
                (new,) = _advanced([pod], [node], plan.places, status, now).values()
                if new.node or (new.data, node) != (pod.data, pod.nominated_node):
                    self._write_pod(ADVANCED, new)

    def _commit_gang(self, pods: list[Pod], plan: Plan, now: str) -> None:
        first = pods[0]
        status = BOUND_STATUS if plan.places else plan.nominations(now)[0]
        changed = self._gangs[first.group] = _advanced(pods, plan.nodes, plan.places, status, now)
        has_evicted = first.nominated_node and not first.nomination_reason().reservation
        self._write(ADVANCED if has_evicted else _MOVES.get(plan.action, ADVANCED), changed)

    def _single(self, key: str) -> Pod | None:
        """A pod that is about to go its own way."""
        if key not in self._pods:
            self._pods |= self._gangs.pop(_group_of(key), _NO_PODS)
        return self._pods.get(key)

    def _create_pods(self, gang: Gangs, name: str, indexes: range, now: str) -> None:
        kind = _encode((gang.team, gang.lone, gang.requests, gang.priority, gang.pod_spec))
        if (first := self._pod_templates.get(kind)) is None:
            if len(self._pod_templates) >= _MAX_TEMPLATES:
                self._pod_templates.clear()
            (manifest,) = pod_manifests(replace(gang, size=1), name)
            admitted = decode_pod(_encode(self._admit(PODS, manifest)))
            first = self._pod_templates[kind] = _Copy(*astuple(admitted))
        group = "" if gang.lone else f"{POD_GROUPS}/default/{name}"
        alike = replace(first, annotations=pod_annotations(gang), group=group, created=now)
        # No name is used twice, so a key serves as a uid.
        pods = {key: replace(alike, key=key, uid=key) for key in pod_keys(name, indexes)}
        if not self._pods.keys().isdisjoint(pods.keys()):  # The site has such a pod: the server will say so.
            for manifest in pod_manifests(gang, name):
                self._admit(PODS, manifest)
        earlier = self._gangs.pop(group, _NO_PODS)
        # A large gang comes in several batches.
        other = next(iter(earlier.values()), None)
        goes_on = other is not None and other.created == now and not (other.node or other.nominated_node)
        if group and (goes_on or not indexes.start):
            self._gangs[group] = earlier | pods if earlier else pods
        else:
            self._pods |= earlier | pods
        self._write(ARRIVED if group else WRITTEN, pods)

    def _create_group(self, gang: Gangs, name: str, now: str) -> None:
        topology = (gang.required_topology, gang.preferred_topology)
        kind = (gang.team, gang.min_count, gang.size, gang.priority, gang.disrupt_all, *topology)
        if (first := self._group_templates.get(kind)) is None:
            if len(self._group_templates) >= _MAX_TEMPLATES:
                self._group_templates.clear()
            first = self._group_templates[kind] = self._admit(POD_GROUPS, group_manifest(gang, name))
        metadata = first["metadata"] | {"name": name, "uid": name, "creationTimestamp": now}
        self._append(ObjectWrite(POD_GROUPS, f"default/{name}", first | {"metadata": metadata}))

    def _delete(self, resource: str, keys: list[str]) -> None:
        """The keys are of one job."""
        if resource != PODS:
            for key in keys:
                self._append(ObjectWrite(resource, key, None))
        elif len(members := self._gangs.get(group := _group_of(keys[0]), _NO_PODS)) == len(keys):
            del self._gangs[group]
            self._write(LEFT if members[keys[0]].node else DELETED, members)
        else:
            for pod in filter(None, map(self._single, keys)):
                self._write_pod(DELETED, pod)

    def _evict(self, pod: Pod, cause: str, now: str) -> None:
        manifest = pod.manifest()
        condition = {"type": "DisruptionTarget", "status": "True", "reason": cause}
        manifest["status"] = merge_status(manifest["status"], {"conditions": [condition]}, now)
        self._put(manifest, DELETED)

    def _patch_node(self, name: str, patch: Manifest) -> None:
        """The writes of failures/fleet.py, which are conditional."""
        version = self._nodes[name]["metadata"]["resourceVersion"]
        if patch["metadata"]["resourceVersion"] != version:
            raise conflict(NODES, name, "the object has been modified")
        patch["metadata"]["resourceVersion"] = str(int(version) + 1)
        self._nodes[name] = merge_patch(self._nodes[name], patch)
        self._append(ObjectWrite(NODES, name, self._nodes[name]))

    def _change_pod(self, operation: Operation, pod: Pod, now: str) -> None:
        """The writes of scheduler/queue/cleanup.py and of failures/fleet.py."""
        if operation.verb == Operation.DELETE:
            self._evict(pod, operation.cause, now)
        elif operation.verb == Operation.PATCH:
            self._put(merge_patch(pod.manifest(), _decode(operation.body)))
        elif not (operation.if_unbound and pod.node):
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
        self._write_pod(move, decode_pod(_encode(manifest)))

    def _write_pod(self, move: Move, pod: Pod) -> None:
        if move is DELETED:
            del self._pods[pod.key]
        else:
            self._pods[pod.key] = pod
        self._write(move, {pod.key: pod})

    def _write(self, move: Move, pods: dict[str, Pod]) -> None:
        self._append(BulkWrite(move, pods, next(iter(pods.values())), move is LEFT or move is DELETED))

    def _append(self, write: Write) -> None:
        self._writes.append(write)
        self.version += 1
        if self._rechecker is not None:
            self._rechecker.follow(write, self.version)


def _group_of(key: str) -> str:
    return f"{POD_GROUPS}/{key.rpartition('-')[0]}"


def _advanced(copies: list[Pod], nodes: list[str], binds: bool, status: Manifest, now: str) -> dict[str, Pod]:
    """Bound or nominated, by key. Their nodes stay out of their `data`."""
    pairs = zip(copies, nodes, strict=True)
    if binds:
        return {pod.key: replace(pod, node=node, nominated_node="", bound_at=now) for pod, node in pairs}
    data = _with_conditions(copies[0].data, _encode(status["conditions"]), now)
    return {pod.key: replace(pod, nominated_node=node, data=data) for pod, node in pairs}


@lru_cache(maxsize=64)
def _with_conditions(data: bytes, conditions: bytes, now: str) -> bytes:
    manifest = _decode(data)
    status = merge_status(manifest["status"], {"conditions": _decode(conditions)}, now)
    return _encode(manifest | {"status": status})
