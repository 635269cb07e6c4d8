"""Runs the workloads of one kind: follows what each owns, and carries out its reader's plan."""

import msgspec

from muster.controllers.controller import Controller
from muster.controllers.garbage_collector import FOREGROUND
from muster.controllers.ownership import owned, refusal_event
from muster.controllers.queued import queue_labels
from muster.controllers.view import View
from muster.controllers.workloads.gang import GROUP_NAME
from muster.controllers.workloads.plan import NodeChoice, Plan, Reader, Workload
from muster.controllers.workloads.roster import REVISION, STATES, Member, Roster, State
from muster.controllers.workloads.status import condition, holds, is_reported
from muster.controllers.workloads.syncers import Syncer, Writes, syncer_class
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.admission.groups import MAX_REPLICAS
from muster_core.model.dialects.kueue import QUEUE_NAME
from muster_core.model.json_search import mentioning
from muster_core.model.node import Node, parse_node
from muster_core.model.resources import Manifest, key_of
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.informer import Change

REPLICA_FAILURE = "ReplicaFailure"
_MAX_BACKOFF_S = 60.0
_HAS_RUN = ("running", "failed")
_PHASES: dict[str, State] = {"Running": "running", "Succeeded": "succeeded", "Failed": "failed"}


class _Owner(msgspec.Struct, gc=False):
    uid: str = ""
    controller: bool = False


class _Metadata(msgspec.Struct, gc=False):
    name: str
    uid: str
    deletionTimestamp: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    ownerReferences: list[_Owner] = []


class _Spec(msgspec.Struct, frozen=True, gc=False):
    nodeName: str = ""


class _Status(msgspec.Struct, frozen=True, gc=False):
    phase: str = ""


class _Object(msgspec.Struct, gc=False):
    metadata: _Metadata


class _Pod(_Object, gc=False):
    spec: _Spec = _Spec()
    status: _Status = _Status()


_decode_object = msgspec.json.Decoder(_Object).decode
_decode_pod = msgspec.json.Decoder(_Pod).decode
_mentions_owners = mentioning("ownerReferences")


class _Owned:
    """What one workload owns."""

    def __init__(self, key: str, uid: str, reader: Reader, nodes: dict[str, Node]) -> None:
        self.key = key
        self.uid = uid
        self.rosters: dict[str, Roster] = {}  # by role
        self.syncers: dict[str, Syncer] = {}
        self.children: dict[str, dict[str, Manifest]] = {resource: {} for resource in reader.owns}
        self.nodes = NodeChoice(nodes)
        self.refusal = ""
        self.backoff_s = 0.0  # grows while pods fail without having run
        self.retry_at_s = 0.0


class Workloads(Controller):
    def __init__(self, view: View, config: ClusterConfig, reader: Reader) -> None:
        super().__init__(view, config)
        self._reader = reader
        nodes = (resources.NODES,) if reader.reads_nodes else ()
        self.watches = (reader.resource, *reader.owns, *nodes, resources.PODS)
        self._by_key: dict[str, _Owned] = {}
        self._by_uid: dict[str, _Owned] = {}
        self._pods: dict[str, tuple[_Owned, Roster, Member]] = {}  # by pod key
        self._children: dict[tuple[str, str], _Owned] = {}  # by resource and key
        self._nodes: dict[str, Node] = {}  # only while there is a workload

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == self._reader.resource:
            for _, key, data, deleted in changes:
                self._observe_workload(key, "" if deleted else _decode_object(data).metadata.uid)
        elif not self._by_key:
            return  # An owner precedes what it owns in the log, so none of this can come to matter.
        elif resource == resources.PODS:
            for _, key, data, deleted in changes:
                if key in self._pods or _mentions_owners(data):
                    self._observe_pod(key, data, deleted, now_s)
        else:
            observe = self._observe_node if resource == resources.NODES else self._observe_child
            for change in changes:
                observe(change)

    def _observe_workload(self, key: str, uid: str) -> None:
        self.mark(key)
        if (old := self._by_key.get(key)) is not None:
            if old.uid == uid:
                return
            self._forget(old)
        if not uid:
            return
        if self._reader.reads_nodes and not self._by_key:
            nodes = self.view.objects[resources.NODES]
            self._nodes = {name: parse_node(msgspec.json.decode(data)) for name, data in nodes.items()}
        self._by_key[key] = self._by_uid[uid] = _Owned(key, uid, self._reader, self._nodes)

    def _forget(self, gone: _Owned) -> None:
        del self._by_key[gone.key], self._by_uid[gone.uid]
        for roster in gone.rosters.values():
            for member in roster.members(*STATES):
                del self._pods[member.key]
        for resource, children in gone.children.items():
            for child in children.values():
                del self._children[resource, key_of(child)]

    def _owner_of(self, metadata: _Metadata) -> _Owned | None:
        for reference in metadata.ownerReferences:
            if reference.controller:
                return self._by_uid.get(reference.uid)
        return None

    def _observe_pod(self, key: str, data: bytes, deleted: bool, now_s: float) -> None:
        before = None
        if (known := self._pods.pop(key, None)) is not None:
            previous_owner, roster, before = known
            roster.remove(before)
            self.mark(previous_owner.key)
        pod = _decode_pod(data)
        metadata = pod.metadata
        if (owner := self._owner_of(metadata)) is None:
            return
        self.mark(owner.key)
        role, slot = self._reader.role_of(metadata.labels), self._reader.slot_of(metadata.name, data)
        roster = owner.rosters.get(role) or owner.rosters.setdefault(role, Roster())
        if deleted:
            roster.touched[slot] = None
            return
        state = _state_of(pod)
        revision, group = metadata.annotations.get(REVISION, ""), metadata.annotations.get(GROUP_NAME, "")
        member = Member(key, metadata.uid, slot, revision, group, state, data)
        roster.add(member)
        self._pods[key] = owner, roster, member
        if state == "running":
            owner.backoff_s = 0.0
        elif state == "failed" and now_s >= owner.retry_at_s and not (before and before.state in _HAS_RUN):
            owner.backoff_s = min(max(1.0, 2 * owner.backoff_s), _MAX_BACKOFF_S)
            owner.retry_at_s = now_s + owner.backoff_s

    def _observe_child(self, change: Change) -> None:
        resource, key, data, deleted = change
        name = key.partition("/")[2]
        if (owner := self._children.pop((resource, key), None)) is not None:
            del owner.children[resource][name]
            self.mark(owner.key)
        if not deleted and (owner := self._owner_of(_decode_object(data).metadata)) is not None:
            owner.children[resource][name] = msgspec.json.decode(data)
            self._children[resource, key] = owner
            self.mark(owner.key)

    def _observe_node(self, change: Change) -> None:
        _, name, data, deleted = change
        node = None if deleted else parse_node(msgspec.json.decode(data))
        if node == self._nodes.get(name):
            return
        if node is None:
            del self._nodes[name]
        else:
            self._nodes[name] = node
        for owner in self._by_key.values():
            owner.nodes.stale[name] = None
            self.mark(owner.key)

    def refused(self, key: str, operation: Operation, refusal: Refusal) -> None:
        owner = self._by_key.get(key)
        if owner and operation.verb == Operation.CREATE and refusal.reason != "AlreadyExists":
            owner.refusal = owner.refusal or refusal.message
            self.mark(key)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        manifest, owner = self.view.get(self._reader.resource, key), self._by_key.get(key)
        if manifest is None or owner is None or "deletionTimestamp" in manifest["metadata"]:
            return []
        queued = bool(self.view.objects.get(resources.CLUSTER_QUEUES)) and QUEUE_NAME in queue_labels(
            manifest
        )
        workload = Workload(manifest, owner.rosters, owner.children, owner.nodes, now_s, queued)
        writes = Writes(manifest, self.view.objects, retries=now_s >= owner.retry_at_s)
        try:
            plan = self._plan(workload)
            self._keep_children(plan, owner, writes)
            self._keep_pods(plan, owner, writes)
        except Exception as error:  # A reader may be a user's. One workload must not stop the others.
            owner.refusal = f"the workload cannot be read: {type(error).__name__}: {error}"[:1024]
            return self._report(workload, Plan(), owner.refusal)
        if not any(operation.verb == Operation.CREATE for operation in writes.operations):
            owner.refusal = ""
        for time_s in (plan.look_again_s, plan.expires_s, owner.retry_at_s):
            if time_s is not None and time_s > now_s:
                self.mark_at(key, time_s)
        if plan.expires_s is not None and now_s >= plan.expires_s:
            return [operations.delete(self._reader.resource, key, owner.uid)]
        return writes.operations + self._report(workload, plan, owner.refusal)

    def _plan(self, workload: Workload) -> Plan:
        plan = self._reader.plan(workload)
        if (total := sum(role.count for role in plan.roles)) > MAX_REPLICAS:
            raise ValueError(f"{total:,} pods are more than the limit of {MAX_REPLICAS:,}")
        return plan

    def _keep_children(self, plan: Plan, owner: _Owned, writes: Writes) -> None:
        listed = {(child.resource, child.name) for child in plan.children}
        for child in plan.children:
            if writes.full:
                return
            if (stored := owner.children[child.resource].get(child.name)) is not None:
                if not holds(stored, child.holds):
                    uid = stored["metadata"]["uid"]
                    writes.add(operations.patch(child.resource, key_of(stored), child.holds, uid))
            elif child.make is not None:
                if writes.is_taken(child.resource, child.name):
                    writes.adopt(child.resource, child.name)
                made = child.make()
                metadata = made.get("metadata", {})
                metadata = metadata | {"labels": (metadata.get("labels") or {}) | queue_labels(writes.owner)}
                writes.add(
                    operations.create(
                        owned(writes.owner, child.resource, child.name, made["spec"], **metadata)
                    )
                )
        for resource, children in owner.children.items():
            for name, stored in children.items():
                if (resource, name) not in listed and not writes.full:
                    _delete_with_dependents(resource, stored, writes)

    def _keep_pods(self, plan: Plan, owner: _Owned, writes: Writes) -> None:
        writes.delete(plan.deletes)
        syncers = {}
        for role in plan.roles:
            syncer, kind = owner.syncers.get(role.name), syncer_class(role)
            if syncer is None or type(syncer) is not kind:
                roster = owner.rosters.setdefault(role.name, Roster())
                syncer = kind(role, roster, writes.owner, self._reader.role_label)
            syncers[role.name] = syncer
            syncer.sync(role, writes)
        owner.syncers = syncers
        unwanted = [state for state in STATES if state not in plan.spares and state != "terminating"]
        for name in [name for name in owner.rosters if name not in syncers]:
            roster = owner.rosters[name]
            roster.touched.clear()
            writes.delete(roster.members(*unwanted))
            if not roster.in_slot:
                del owner.rosters[name]

    def _report(self, workload: Workload, plan: Plan, refusal: str) -> list[Operation]:
        """A status may count or decide, so it is written only over the version that it was computed from."""
        resource, key, metadata = self._reader.resource, key_of(workload.manifest), workload.metadata
        failure = condition(REPLICA_FAILURE, True if refusal else None, "FailedCreate", refusal)
        conditions = plan.status.get("conditions", [])
        handed_up = any(item["type"] == REPLICA_FAILURE for item in conditions)
        status = plan.status | {"conditions": conditions if handed_up else [*conditions, failure]}
        writes = []
        if not is_reported(workload.status, status):
            if not refusal and is_reported(workload.status, {"conditions": status["conditions"]}):
                del status["conditions"]
            status["resourceVersion"] = metadata["resourceVersion"]
            writes.append(operations.set_status(resource, key, status, metadata["uid"]))
        if refusal and writes:
            writes.append(operations.create(refusal_event(workload.manifest, refusal, workload.now)))
        if not holds(workload.annotations, plan.annotations):
            changes = {"metadata": {"annotations": plan.annotations}}
            writes.append(operations.patch(resource, key, changes, metadata["uid"]))
        return writes


def _state_of(pod: _Pod) -> State:
    if pod.metadata.deletionTimestamp:
        return "terminating"
    return _PHASES.get(pod.status.phase) or ("starting" if pod.spec.nodeName else "waiting")


def _delete_with_dependents(resource: str, stored: Manifest, writes: Writes) -> None:
    """The child stays until its pods have gone, so that a new attempt never meets those of the last."""
    key, metadata = key_of(stored), stored["metadata"]
    if "deletionTimestamp" in metadata:
        return
    if resource != resources.VOLCANO_GROUPS and FOREGROUND not in metadata.get("finalizers", ()):
        changes = {"metadata": {"finalizers": [*metadata.get("finalizers", ()), FOREGROUND]}}
        writes.add(operations.patch(resource, key, changes, metadata["uid"]))
    writes.add(operations.delete(resource, key, metadata["uid"]))
