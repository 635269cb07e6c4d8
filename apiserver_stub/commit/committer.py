"""The gang commit: one owner rechecks each scheduler's plan, and applies all of it or none."""

from collections.abc import Callable, Sequence

import msgspec

from apiserver_stub.registry.events import Events
from apiserver_stub.registry.ledger import EMPTY_NODE, Ledger
from apiserver_stub.registry.registry import Registry
from apiserver_stub.registry.status import merge_status, revised
from apiserver_stub.storage.store import Origin, Store
from muster_core.config import FeatureGates
from muster_core.model import errors
from muster_core.model.errors import ApiError
from muster_core.model.group import ROLLBACK, SCHEDULED_CONDITIONS
from muster_core.model.pod import BINDING, RELEASED, ROOM_HELD, Pod
from muster_core.model.resources import PODS, Manifest
from muster_core.model.selectors import matches
from muster_core.model.state import BrokenTree
from muster_core.rpc.generated.apiserver_pb2 import Refusal
from muster_core.rpc.plans import Plan, stale

_MAX_FENCED = 4096
_BOUND: Manifest = {
    "nominatedNodeName": None,
    "conditions": [{"type": "PodScheduled", "status": "True"}, {"type": ROOM_HELD, "status": None}],
}
_BOUND_JSON = msgspec.json.encode(_BOUND)


class Rivals:
    """What other writers have claimed since a plan's snapshot."""

    def __init__(self, pods: list[Pod], root_of: Callable[[str], str]) -> None:
        self.roots = {root_of(pod.group) for pod in pods if pod.group}
        self.held_nodes = {pod.nominated_node for pod in pods if not pod.node}
        self.nodes = {pod.node or pod.nominated_node for pod in pods}
        self.kinds = list({(pod.shape, pod.label_key): pod for pod in pods if pod.node}.values())
        self.repellent = [pod for pod in self.kinds if pod.shape.anti_affinity]


class Committer:
    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        registry: Registry,
        events: Events,
        intercept: Callable[[str, str, str, str], None],
        *,
        gates: FeatureGates,
    ) -> None:
        """`intercept(writer, verb, resource, key)` may refuse a bind."""
        self._store = store
        self._ledger = ledger
        self._state = ledger.state
        self._registry = registry
        self._events = events
        self._intercept = intercept
        self._groups = gates.generic_workload and gates.gang_scheduling
        self._trees = gates.workload_scheduling_cycle  # whether composites' minimums are promised
        self._fenced: dict[str, None] = {}

    def fence(self, session: str) -> None:
        """Not durable, and need not be: a restart refuses every plan made before it."""
        self._fenced[session] = None
        if len(self._fenced) > _MAX_FENCED:
            del self._fenced[next(iter(self._fenced))]

    def commit(self, session: str, plans: Sequence[Plan], now_s: float) -> list[Refusal]:
        if session in self._fenced:
            raise ApiError(409, "Fenced", f"scheduler session {session} was presumed dead")
        refusals: list[Refusal] = []
        rivals: dict[int, Rivals] = {}
        for index, plan in enumerate(plans):
            version = plan.snapshot_version
            if version not in rivals:
                rivals[version] = Rivals(self._ledger.claims_after(version, session), self._state.root_of)
            mark = self._store.begin(Origin(session, now_s, (plan.entry, version)))
            try:
                self._apply(plan, rivals[version], after_refusal=bool(refusals))
            except ApiError as error:
                self._store.undo(mark)
                refusals.append(
                    Refusal(index=index, code=error.code, reason=error.reason, message=error.message)
                )
        return refusals

    def bind(self, key: str, node: str, uid: str = "", annotations: dict[str, str] | None = None) -> None:
        """Kubernetes' own pods/binding, for other schedulers: as there, room is not checked."""
        self._registry.get(PODS, key, uid)
        pod = self._state.pods[key]
        if pod.node:
            raise errors.conflict(
                "pods/binding", pod.name, f'pod {pod.name} is already assigned to node "{pod.node}"'
            )
        if pod.deletion or pod.shape.gates:
            why = "is being deleted, cannot be assigned to a host" if pod.deletion else "has scheduling gates"
            raise errors.conflict("pods/binding", pod.name, f"pod {pod.name} {why}")
        self._write_binding(key, node, annotations)

    def check_deletion(self, key: str, cause: str) -> None:
        """Refuses a rollback that the gang's last bind has overtaken."""
        pod = self._state.pods.get(key)
        if cause != ROLLBACK or pod is None or not pod.group:
            return
        if all(map(self._state.reaches_minimum, self._with_ancestors({pod.group: 0}))):
            raise errors.conflict(PODS, pod.name, "its gang has become whole, and needs no rollback")

    def _apply(self, plan: Plan, rivals: Rivals, after_refusal: bool) -> None:
        known, uids, nodes = self._state.pods, plan.uids, plan.nodes
        pods: list[Pod] = []
        for key in plan.pods:
            pod = known.get(key)
            if pod is None or pod.uid != uids[len(pods)]:
                raise stale(f"pod {key} is gone")
            pods.append(pod)
        binding = plan.action == Plan.BIND
        if binding and pods[0].node and [pod.node for pod in pods] == nodes:
            return  # A repeat, whose first answer was lost.
        if after_refusal and plan.dependent:
            raise stale("an earlier plan that it counted on was refused")
        self._recheck(plan, pods, nodes, rivals)
        groups = self._recheck_groups(plan, pods, rivals) if self._groups and pods[0].group else ()
        if binding:
            self._bind(plan, pods, groups)
        else:
            self._hold(plan, pods, nodes, rivals)

    def _recheck(self, plan: Plan, pods: list[Pod], nodes: list[str], rivals: Rivals) -> None:
        version, ledger = plan.snapshot_version, self._ledger
        if version < ledger.complete_after:
            raise stale("its snapshot is older than what the API server remembers")
        for index, pod in enumerate(pods):
            node = nodes[index]
            if not pod.waiting or ledger.pod_changed_at.get(pod.key, 0) > version:
                raise stale(f"pod {pod.key} was bound, changed or deleted")
            if not node and plan.action != Plan.BIND:
                continue
            if ledger.node_changed_at.get(node, version + 1) > version:
                raise stale(f"node {node} was changed or deleted")
            if node in rivals.held_nodes:
                raise stale(f"node {node} is now held for another pod")
            if rivals.repellent or (pod.shape.has_pod_rules and rivals.kinds):
                _check_pod_rules(pod, rivals)

    def _recheck_groups(self, plan: Plan, pods: list[Pod], rivals: Rivals) -> list[str]:
        """Returns the groups that the plan places members of, and those above them."""
        state = self._state
        added: dict[str, int] = {}
        for index, pod in enumerate(pods):
            if plan.nodes[index]:
                added[pod.group] = added.get(pod.group, 0) + 1
        keys = self._with_ancestors(added)
        for key in keys:
            group = state.group(key)
            if group is None or self._ledger.group_changed_at.get(key, 0) > plan.snapshot_version:
                raise stale(f"group {key} was changed or deleted")
            if key in rivals.roots:
                raise stale(f"another writer placed members of {key}")
            # The last of a gang's per-pod binds leaves a mark that says it is whole, so that must be true.
            if (plan.whole or plan.binding == "whole") and not state.reaches_minimum(key, added):
                raise stale(f"group {key} would stay below its minimum of {group.min_count}")
        return keys

    def _with_ancestors(self, keys: dict[str, int]) -> list[str]:
        if not (self._trees and self._state.children):
            return list(keys)
        try:
            above = [group.key for key in keys for group in self._state.ancestors(key)]
        except BrokenTree as error:
            raise stale(str(error)) from error
        return list(dict.fromkeys([*keys, *above]))

    def _bind(self, plan: Plan, pods: list[Pod], groups: Sequence[str]) -> None:
        annotations = {BINDING: f"{plan.binding}@{plan.snapshot_version}"} if plan.binding else None
        origin, nodes = self._store.origin, plan.nodes
        for index, pod in enumerate(pods):
            self._intercept(origin.writer, "bind", PODS, pod.key)
            self._check_room(pod, nodes[index])
            self._write_binding(pod.key, nodes[index], annotations)
        for key in groups:
            if plan.whole or self._state.reaches_minimum(key):
                self._set_group_condition(key, None, "Scheduled", plan.note)
        for index, pod in enumerate(pods):
            self._events.record(origin.time_s, PODS, pod.key, pod.uid, "Scheduled", nodes[index])

    def _check_room(self, pod: Pod, node: str) -> None:
        occupancy = self._ledger.occupancy.get(node, EMPTY_NODE)
        allocatable, used = self._state.nodes[node].allocatable, occupancy.used
        for resource, amount in pod.shape.requests.items():
            if used.get(resource, 0) + amount > allocatable.get(resource, 0):
                raise stale(f"node {node} has too little {resource} left for pod {pod.key}")
        for port in pod.shape.host_ports:
            if any(
                port.clashes(taken) for other in occupancy.pods.values() for taken in other.shape.host_ports
            ):
                raise stale(f"port {port.port} of node {node} is taken")

    def _write_binding(self, key: str, node: str, annotations: dict[str, str] | None) -> None:
        old = self._store.objects[PODS][key]
        if not annotations:
            self._registry.advance_pod(old, _BOUND_JSON, "bind", node)
            return
        manifest = revised(old.manifest)
        manifest["metadata"]["annotations"] = manifest["metadata"].get("annotations", {}) | annotations
        manifest["spec"] = manifest["spec"] | {"nodeName": node}
        manifest["status"] = merge_status(manifest["status"], _BOUND, self._store.timestamp)
        self._store.put(PODS, key, manifest, "bind")

    def _hold(self, plan: Plan, pods: list[Pod], nodes: list[str], rivals: Rivals) -> None:
        if taken := next((node for node in nodes if node in rivals.nodes), None):
            raise stale(f"another writer took room on node {taken}")
        self._evict(plan, pods[0], self._victims(plan, pods[0]))
        condition = plan.held_condition(self._store.timestamp)
        verb = "reserve" if plan.action == Plan.RESERVE else "nominate"
        for pod, node in zip(pods, nodes, strict=True):
            changes = {"nominatedNodeName": node, "conditions": [condition]} if node else RELEASED
            self._registry.advance_pod(self._store.objects[PODS][pod.key], msgspec.json.encode(changes), verb)

    def _victims(self, plan: Plan, preemptor: Pod) -> list[Pod]:
        """The victims that still run. Those that have left on their own are no reason to refuse."""
        state = self._state
        victims: dict[str, Pod] = {}
        for victim in plan.victims:
            pod = state.pods.get(victim.pod)
            if pod is None or pod.uid != victim.uid or pod.finished or pod.deletion:
                continue
            if pod.node != victim.node:
                raise stale(f"victim {pod.key} is not on node {victim.node}")
            victims[pod.key] = pod
        if any(pod.shape.priority >= preemptor.shape.priority for pod in victims.values()):
            raise errors.bad_request("a victim must have a lower priority than its preemptor")
        groups = dict.fromkeys(pod.group for pod in victims.values() if pod.group and self._groups)
        for unit in dict.fromkeys(map(state.disruption_unit, groups)):
            if unit and any(pod.key not in victims for pod in state.bound_under(unit)):
                raise stale(f"group {unit} must be disrupted whole, and has gained members")
        return list(victims.values())

    def _evict(self, plan: Plan, preemptor: Pod, victims: list[Pod]) -> None:
        kind = "pod" if plan.entry.startswith(f"{PODS}/") else "podgroup"
        group = None if kind == "pod" else self._state.group(plan.entry)
        name = plan.entry.split("/", 1)[1]
        message = f"{preemptor.shape.scheduler_name}: preempting to accommodate a higher priority {kind}"
        groups = dict.fromkeys(pod.group for pod in victims if pod.group and self._groups)
        for unit in dict.fromkeys(map(self._state.disruption_unit, groups)):
            if unit:
                self._set_group_condition(unit, "DisruptionTarget", "PreemptionByScheduler", message)
        for pod in victims:
            self._registry.delete(
                PODS, pod.key, cause="PreemptionByScheduler", message=message, verb="preempt"
            )
            uid = group.uid if group else preemptor.uid
            text = f"Preempted by {kind} {uid} on node {pod.node}"
            why = f"{name} has priority {preemptor.shape.priority}, against {pod.shape.priority}"
            self._events.record(
                self._store.origin.time_s, PODS, pod.key, pod.uid, "Preempted", f"{text} ({why})"
            )

    def _set_group_condition(self, group: str, kind: str | None, reason: str, message: str) -> None:
        """Sets a condition True, by default the one for being scheduled, on groups that have conditions."""
        resource, _, key = group.partition("/")
        if resource in SCHEDULED_CONDITIONS:
            condition = {
                "type": kind or SCHEDULED_CONDITIONS[resource],
                "status": "True",
                "reason": reason,
                "message": message,
                "observedGeneration": self._store.objects[resource][key].manifest["metadata"]["generation"],
            }
            self._registry.set_status(resource, key, {"conditions": [condition]})


def _check_pod_rules(pod: Pod, rivals: Rivals) -> None:
    """Errs on the side of a conflict: namespaces and domains are not compared."""
    repelled = any(
        matches(term.selector, pod.labels) for rival in rivals.repellent for term in rival.shape.anti_affinity
    )
    if repelled or any(pod.shape.cares_about(rival.labels) for rival in rivals.kinds):
        raise stale(f"another writer placed a pod that shares an affinity or spreading rule with {pod.key}")
