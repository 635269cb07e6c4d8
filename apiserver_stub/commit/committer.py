"""The gang commit: each scheduler's plan is rechecked, and then written in one transaction.

The reasons for a refusal are in muster_core/commit/recheck.py.
"""

from collections.abc import Callable, Sequence

import msgspec

from apiserver_stub.registry.registry import Registry
from apiserver_stub.registry.status import merge_status, revised
from apiserver_stub.storage.store import Origin, Store
from muster_core.commit.fencing import FencedSessions
from muster_core.commit.recheck import Cluster, Proposal, Rivals, disruption_groups, recheck, recheck_rollback
from muster_core.model import errors
from muster_core.model.amendment import Amendment
from muster_core.model.errors import ApiError
from muster_core.model.group import ROLLBACK, SCHEDULED_CONDITIONS
from muster_core.model.pod import BINDING, ROOM_HELD, Pod
from muster_core.model.preempted import PREEMPTION
from muster_core.model.resources import PODS, Manifest
from muster_core.rpc.generated.apiserver_pb2 import Refusal
from muster_core.rpc.plans import Plan

BOUND_STATUS: Manifest = {
    "nominatedNodeName": None,
    "conditions": [{"type": "PodScheduled", "status": "True"}, {"type": ROOM_HELD, "status": None}],
}
_BOUND_JSON = msgspec.json.encode(BOUND_STATUS)


class Committer:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        cluster: Cluster,
        intercept: Callable[[str, str, str, str], None],
    ) -> None:
        """`intercept(writer, verb, resource, key)` may refuse a bind."""
        self._store = store
        self._events = store.events
        self._registry = registry
        self._cluster = cluster
        self._state = cluster.state
        self._intercept = intercept
        self.fenced = FencedSessions()

    def commit(self, session: str, plans: Sequence[Plan], now_s: float) -> list[Refusal]:
        self.fenced.check(session)
        cluster = self._cluster
        refusals: list[Refusal] = []
        rivals: dict[int, Rivals] = {}  # by snapshot version
        for index, plan in enumerate(plans):
            version = plan.snapshot_version
            if version not in rivals:
                rivals[version] = Rivals(cluster.index.placed_after(version, session), cluster.state)
            self._store.begin(Origin(session, now_s, (plan.entry, version)))
            try:
                if plan.action == Plan.BIND and self._is_repeat(plan):
                    continue
                proposal = recheck(plan, cluster, rivals[version], bool(refusals))
                if plan.claims:
                    self._write_claims(plan)
                if plan.action == Plan.BIND:
                    self._bind(proposal)
                elif plan.action != Plan.CLAIM:
                    self._nominate(proposal)
            except ApiError as error:
                self._store.rollback()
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
        self._write_binding(key, node, Amendment(annotations) if annotations else None)

    def check_deletion(self, key: str, cause: str) -> None:
        """Refuses a rollback that the gang's last bind has overtaken."""
        pod = self._state.pods.get(key)
        if cause == ROLLBACK and pod is not None and pod.group:
            recheck_rollback(pod, self._cluster)

    def _is_repeat(self, plan: Plan) -> bool:
        """Whether the plan's pods are bound as it says, because only the answer to it was lost."""
        first = self._state.pods.get(plan.pods[0])
        if first is None or not first.node:
            return False
        pods = [self._state.pods.get(key) for key in plan.pods]
        return [pod and (pod.uid, pod.node) for pod in pods] == list(zip(plan.uids, plan.nodes, strict=True))

    def _write_claims(self, plan: Plan) -> None:
        for claim in plan.claims:
            if claim.patch and not claim.is_moot(self._state.objects.get(claim.resource, {}).get(claim.key)):
                self._intercept(self._store.origin.writer, "patch", claim.resource, claim.key)
                self._registry.patch(claim.resource, claim.key, claim.patch)

    def _bind(self, proposal: Proposal) -> None:
        plan, origin = proposal.plan, self._store.origin
        mark = Amendment({BINDING: f"{plan.binding}@{plan.snapshot_version}"}) if plan.binding else None
        amendments = plan.amendments or None
        for position, pod in enumerate(proposal.pods):
            node = plan.nodes[position]
            self._intercept(origin.writer, "bind", PODS, pod.key)
            amendment = amendments and amendments.get(pod.key)
            self._write_binding(
                pod.key, node, amendment.marked(mark.annotations) if amendment and mark else amendment or mark
            )
            self._events.record(origin.time_s, PODS, pod.key, pod.uid, "Scheduled", node)
        for key in proposal.groups:
            if plan.whole or self._state.reaches_minimum(key):
                self._set_group_condition(key, None, "Scheduled", plan.note)

    def _write_binding(self, key: str, node: str, amendment: Amendment | None) -> None:
        old = self._store.objects[PODS][key]
        if amendment is None:
            self._registry.advance_pod(old, _BOUND_JSON, "bind", node)
            return
        manifest = self._annotated(key, amendment, BOUND_STATUS)
        manifest["spec"] = manifest["spec"] | amendment.spec_changes(manifest) | {"nodeName": node}
        self._store.put(PODS, key, manifest, "bind")

    def _annotated(self, key: str, amendment: Amendment, status: Manifest) -> Manifest:
        manifest = revised(self._store.objects[PODS][key].manifest)
        manifest["metadata"]["annotations"] = (
            manifest["metadata"].get("annotations", {}) | amendment.annotations
        )
        manifest["status"] = merge_status(manifest["status"], status, self._store.timestamp)
        return manifest

    def _nominate(self, proposal: Proposal) -> None:
        plan = proposal.plan
        self._evict(plan, proposal.pods[0], proposal.victims)
        verb = "reserve" if plan.action == Plan.RESERVE else "nominate"
        for pod, changes in zip(proposal.pods, plan.nominations(self._store.timestamp), strict=True):
            if (amendment := plan.amendments.get(pod.key)) is not None:
                self._store.put(PODS, pod.key, self._annotated(pod.key, amendment, changes), verb)
            else:
                self._registry.advance_pod(
                    self._store.objects[PODS][pod.key], msgspec.json.encode(changes), verb
                )

    def _evict(self, plan: Plan, preemptor: Pod, victims: Sequence[Pod]) -> None:
        kind = "pod" if plan.entry.startswith(f"{PODS}/") else "podgroup"
        group = None if kind == "pod" else self._state.group(plan.entry)
        name = plan.entry.split("/", 1)[1]
        reasons = plan.reasons()

        def message_to(victim: Pod) -> str:
            why = reasons.get(victim.key) or f"a higher priority {kind}"
            return f"{preemptor.shape.scheduler_name}: preempting to accommodate {why}"

        for unit in disruption_groups(victims, self._cluster):
            message = message_to(self._state.bound_under(unit)[0])
            self._set_group_condition(unit, "DisruptionTarget", PREEMPTION, message)
        for pod in victims:
            self._registry.delete(PODS, pod.key, cause=PREEMPTION, message=message_to(pod), verb="preempt")
            uid = group.uid if group else preemptor.uid
            text = f"Preempted by {kind} {uid} on node {pod.node}"
            why = f"{name} has priority {preemptor.shape.priority}, against {pod.shape.priority}"
            why = f"for {reasons[pod.key]}" if pod.key in reasons else why
            self._events.record_preemption(self._store.origin.time_s, pod, plan.entry, f"{text} ({why})")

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
