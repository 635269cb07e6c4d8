"""One pass over a history: applies each write to the world, and judges each transaction."""

from collections.abc import Iterable

import msgspec

from muster.checker.budgets import read_budget
from muster.checker.case import Case, Transaction
from muster.checker.controllers.autoscaling import Autoscaling
from muster.checker.controllers.evictions import Evictions
from muster.checker.controllers.group_phases import GroupPhases
from muster.checker.controllers.job_indexes import JobIndexes
from muster.checker.controllers.replicas import Replicas
from muster.checker.devices.allocations import Allocations
from muster.checker.fencing import Fencing
from muster.checker.gangs import Gangs
from muster.checker.history import Ack, Ending, FaultMark, Header, Record, Write
from muster.checker.ledger import Ledger
from muster.checker.objects import Condition, Pod, read_groups, read_node, read_pod, reason_of
from muster.checker.placements import Placements
from muster.checker.policy.judge import Policy
from muster.checker.preemption import Preemption
from muster.checker.progress import Progress
from muster.checker.quota.limits import Limits
from muster.checker.recorded import RecordedEvictions
from muster.checker.specs import Plain
from muster.checker.storage import KINDS as STORAGE_KINDS
from muster.checker.verdict import Verdict
from muster.checker.volumes.judge import Volumes
from muster_core.model import resources
from muster_core.model.errors import BadInput

_GROUP_RESOURCES = (
    resources.POD_GROUPS,
    resources.COMPOSITES,
    resources.WORKLOADS,
    resources.COSCHEDULING_GROUPS,
    resources.VOLCANO_GROUPS,
    resources.KAI_GROUPS,
)
_COMPONENTS = ("scheduler", "queue", "controllers", "nodeagent")
_CAUSES = {"GangRollback": "rollbacks", "GangReleased": "releases"}
_MALFORMED = (msgspec.MsgspecError, ValueError, KeyError, TypeError, AttributeError, RecursionError)


def check(records: Iterable[Record], source: str = "history") -> Verdict:
    """Judges the records of `muster.history.load_history` or `parse_history`. Raises BadInput."""
    stream = iter(records)
    header = next(stream, None)
    if not isinstance(header, Header):
        raise BadInput(f"{source}: does not start with a header")
    try:
        judge = Judge(Case(header.config, header.multi_points), source)
    except _MALFORMED:
        raise BadInput(f"{source}: config.scheduling.configuration is no scheduler configuration") from None
    ending = None
    for record in stream:
        if isinstance(record, Write):
            judge.write(record)
        elif isinstance(record, Ack):
            judge.ledger.expect(record)
        elif isinstance(record, FaultMark):
            judge.fault(record)
        elif isinstance(record, Ending):
            ending = record
    return judge.finish(ending)


class Judge:
    def __init__(self, case: Case, source: str) -> None:
        self._case = case
        self._source = source
        self._world = case.world
        self._report = case.report
        self.ledger = Ledger(case.report)
        self._placements = Placements(case)
        self._gangs = Gangs(case)
        self._allocations = Allocations(case)
        self._limits = Limits(case)
        self._fencing = Fencing(case)
        self._policy = Policy(case)
        self._preemption = Preemption(case, self._policy.holds.pods)
        self._recorded_evictions = RecordedEvictions(case)
        self._evictions = Evictions(case)
        self._job_indexes = JobIndexes(case)
        self._replicas = Replicas(case)
        self._autoscaling = Autoscaling(case)
        self._group_phases = GroupPhases(case)
        self._volumes = Volumes(case)
        self._progress = Progress(case)
        self._transaction = Transaction(0, "", None)

    def fault(self, mark: FaultMark) -> None:
        self._report.counts["faults"] += 1
        self._case.add_fault(mark)
        if mark.kind == "outage":
            self._report.note("the recording lost its watch for a time: not all that happened then is judged")
        self._fencing.fault(mark)

    def write(self, write: Write) -> None:
        report = self._report
        if write.txn != self._transaction.first_version:
            self._close_transaction()
            self._transaction = Transaction(write.txn, write.writer, write.plan)
            if report.start_s is None:
                report.start_s = self._world.changed_s = write.time
            self._advance(write.time)
        report.version = write.version
        report.counts["writes"] += 1
        if write.resource == resources.PODS:
            try:
                pod, conditions = read_pod(write.key, write.object)
            except _MALFORMED as error:
                raise self._malformed(write, error) from None
            self._pod(write, pod, conditions)
        else:
            try:
                self._object(write, msgspec.json.decode(write.object))
            except _MALFORMED as error:
                raise self._malformed(write, error) from None
        try:
            self._allocations.written(write, self._transaction)
        except _MALFORMED as error:
            raise self._malformed(write, error) from None

    def finish(self, ending: Ending | None) -> Verdict:
        self._close_transaction()
        self.ledger.close()
        if ending is None:
            self._report.note("the history has no ending, so it may be cut short: the end is not judged")
            return self._report.verdict
        self._advance(ending.time)
        self._policy.order.at_end(ending.components.get("queue") or {})
        if ending.settled:
            self._judge_rest(ending)
        else:
            self._report.note("the run did not come to rest: its end is not judged for progress")
        return self._report.verdict

    def _malformed(self, write: Write, error: Exception) -> BadInput:
        why = f"{type(error).__name__}: {str(error)[:200]}"
        return BadInput(f"{self._source}: version {write.version}: {write.key[:100]!r} is malformed ({why})")

    def _advance(self, now_s: float) -> None:
        self._case.advance(now_s)
        self._policy.needless_holds.time_passes(now_s)
        self._progress.time_passes(now_s)

    def _close_transaction(self) -> None:
        transaction = self._transaction
        if transaction.bound:
            self._placements.judge(transaction)
            self._limits.judge(transaction)
        if transaction.groups:
            self._gangs.judge(transaction)
            self._group_phases.review(transaction.groups)
        self._volumes.judge(transaction)
        self._allocations.judge(transaction)
        self._fencing.judge(transaction)
        self._preemption.judge(transaction)
        self._policy.judge(transaction)

    def _object(self, write: Write, manifest: Plain) -> None:
        world, subject = self._world, (write.resource, write.key)
        metadata, old_node, what = manifest["metadata"], None, ""
        if write.resource == resources.NODES:
            node = None if write.deleted else read_node(write.key, manifest)
            old_node = world.nodes.get(write.key)
            if changed := node != old_node:
                world.set_node(write.key, node)
                self._transaction.may_conflict |= old_node is not None
                self._policy.held_room.node_touched(write.key)
            self._autoscaling.node_written(write, old_node, node)
            self._evictions.node_written(write.key, manifest, write.deleted)
            if node is not None:
                taints = ["cordoned"] * node.cordoned + [f"{key}:{effect}" for key, _, effect in node.taints]
                what = ", ".join(taints)
        elif write.resource in _GROUP_RESOURCES:
            groups = None if write.deleted else read_groups(write.resource, write.key, manifest)
            before = world.groups.defined.get(subject)
            if changed := groups != before:
                world.groups.define(subject, groups)
                parents = [group.parent for group in (before or {}).values() if group.parent]
                self._transaction.groups.update(dict.fromkeys(world.groups.named_by(subject) + parents))
            changed |= world.queues.group_written(subject, None if write.deleted else manifest)
            self._transaction.may_conflict |= write.verb not in ("create", "status")
            self._policy.preferred.group_written(subject, manifest, write.deleted)
            if write.resource == resources.COSCHEDULING_GROUPS:
                self._group_phases.group_written(write.key, manifest, write.deleted)
            what = ", ".join(f"{name} minimum {it.minimum}".strip() for name, it in (groups or {}).items())
        elif write.resource == resources.NAMESPACES:
            labels = msgspec.convert(metadata.get("labels") or {}, dict[str, str])
            if changed := labels != world.namespaces.get(write.key):
                world.set_namespace(write.key, labels)
        elif write.resource in resources.QUOTA_KINDS:
            changed = world.queues.define(write.resource, write.key, None if write.deleted else manifest)
            self._transaction.may_conflict |= changed
        elif write.resource in STORAGE_KINDS:
            changed = self._volumes.object_written(write, manifest)
        elif write.resource == resources.BUDGETS:
            budget = None if write.deleted else read_budget(write.key, manifest)
            if changed := budget != world.budgets.by_key.get(write.key):
                world.budgets.define(write.key, budget)
        else:
            changed = False
            self._replicas.object_written(write.resource, manifest, write.deleted)
            if write.resource == resources.JOBS:
                self._job_indexes.job_written(manifest, write.deleted)
        if changed:
            world.remember(write.version, write.time, subject, old_node)
            self._preemption.circumstances_changed()
        if changed or write.verb != "status":
            verb = "gone" if write.deleted else write.verb
            self._report.record(write, f"{verb} ({what})" if what else verb)
        self.ledger.record(write, metadata.get("uid") or "")

    def _pod(self, write: Write, pod: Pod, conditions: list[Condition]) -> None:
        world, transaction, counts = self._world, self._transaction, self._report.counts
        old, new = world.pods.get(write.key), None if write.deleted else pod
        self._report.record(write, _describe(write, old, pod, conditions))
        self.ledger.record(write, pod.uid)
        if new is not None and new.waiting and any("gave up" in (it.message or "") for it in conditions):
            self._case.gave_up.add(pod.key)
        else:
            self._case.gave_up.discard(pod.key)
        planned = write.verb in ("nominate", "reserve") and bool(pod.nominated)
        if planned:
            counts["nominations" if write.verb == "nominate" else "reservations"] += 1
        if planned and write.verb == "nominate":
            transaction.nominated.append(pod)
        tried = pod.waiting and not write.deleted and bool(reason_of(conditions, "PodScheduled"))
        self._policy.pod_written(transaction, old, new, planned=planned, tried=tried)
        if pod.occupies and any(it.type == "Ready" and it.status == "True" for it in conditions):
            self._policy.line.pod_started(pod.key)
        self._autoscaling.pod_written(write, new)
        self._replicas.pod_written(write.key, new, write.object)
        if new == old:
            if write.verb == "update" and pod.waiting:
                transaction.may_conflict = True
            return
        if old is not None and old.node and old.live and (new is None or pod.terminating):
            self._evictions.judge(old, reason_of(conditions, "DisruptionTarget"))
        transaction.may_conflict |= self._may_conflict(old, new)
        self._job_indexes.pod_changed(old, new)
        self._volumes.pod_changed(old, new)
        world.set_pod(write.key, new)
        world.remember(write.version, write.time, pod.subject, old)
        for version in (old, new):
            if version is not None and version.group:
                transaction.groups[version.group] = None
        if not write.writer.startswith(_COMPONENTS) or (old is not None and pod.outcome != old.outcome):
            self._preemption.circumstances_changed()
        if new is None:
            self._placements.forget(pod)
        if old is None or old.uid != pod.uid:
            return
        if pod.node != old.node:
            self._bind(write, old, pod)
        elif old.node and old.live and (new is None or pod.terminating or pod.outcome == "Failed"):
            transaction.lost.append(old)
            if not self._case.promises.own_scheduler:
                self._recorded_evictions.judge(old, write.verb, conditions, transaction)
            if write.verb == "preempt":
                counts["evictions"] += 1
                transaction.victims.append(old)
            elif cause := _CAUSES.get(reason_of(conditions, "DisruptionTarget")):
                counts[cause] += 1
                if not self._is_ours(old):
                    self._report_foreign_teardown(old, rolled_back=cause == "rollbacks")
                if cause == "rollbacks":
                    transaction.rolled_back.append(old)

    def _report_foreign_teardown(self, pod: Pod, *, rolled_back: bool) -> None:
        invariant, done = ("partial-gang", "rolled back") if rolled_back else ("whole-disruption", "released")
        message = f"pod {pod.key} was {done}, although it belongs to scheduler {pod.spec.scheduler}"
        self._report.violation(invariant, message, pod.subject)

    def _may_conflict(self, old: Pod | None, pod: Pod | None) -> bool:
        """Whether a plan that was made before this change may be refused for it."""
        if old is None:
            return pod is not None and bool(pod.node)
        if old.waiting:
            return True
        # A member that leaves may keep the rest of its gang below its minimum.
        leaves = old.live and (pod is None or pod.terminating or pod.outcome == "Failed")
        if not leaves or old.group is None:
            return False
        groups = self._world.groups
        return any(groups.members(name).waiting for name in groups.tree(groups.root(old.group) or old.group))

    def _bind(self, write: Write, old: Pod, pod: Pod) -> None:
        self._report.counts["binds"] += 1
        ours = write.plan is not None
        if old.node:
            why = f"although it was on node {old.node}"
        elif not old.live:
            why = "although it had ended or was being deleted"
        elif pod.spec.gated:
            why = "although it has scheduling gates"
        elif ours and self._case.promises.default_filters and not self._is_ours(pod):
            why = f"although it belongs to scheduler {pod.spec.scheduler}"
        else:
            why = ""
        if why:
            message = f"pod {pod.key} was bound to {pod.node or 'no node'}, {why}"
            self._report.violation("bound-once", message, pod.subject)
        if ours and pod.nominated:
            message = f"pod {pod.key} is bound, but still nominated for node {pod.nominated}"
            self._report.violation("held-room", message, pod.subject)
        if pod.occupies:
            self._transaction.bound.append(pod)

    def _is_ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler in self._case.promises.scheduler_names

    def _judge_rest(self, ending: Ending) -> None:
        world, report = self._world, self._report
        for name, status in ending.components.items():
            if not (status and status.get("ready", True)):
                report.violation("at-rest", f"{name} is not ready after every fault was healed")
        queue = ending.components.get("queue") or {}
        idle = bool(queue) and not any(queue.get(state) for state in ("active", "backoff", "leased"))
        self._progress.at_end(ending.time, idle)
        if ending.time - world.changed_s < 1:
            report.note("leases and caches are not judged: the cluster was still changing")
            return
        self._volumes.at_rest()
        if idle:
            self._allocations.at_rest()
        if self._case.promises.permit_stalls and any(pod.group for pod in world.waiting.values()):
            return  # Members may rightly be assumed, at Permit.
        for name, status in ending.components.items():
            for state in ("assumed", "leased"):
                if count := (status or {}).get(state):
                    report.violation("at-rest", f"{name} still has {count} {state}")
        bound = {key: pod.node for key, pod in world.pods.items() if pod.occupies}
        for name, cache in ending.caches.items():
            for key in sorted(key for key in bound.keys() | cache.keys() if bound.get(key) != cache.get(key)):
                message = (
                    f"{name} has pod {key} on {cache.get(key) or 'no node'},"
                    f" but the API server on {bound.get(key) or 'no node'}"
                )
                report.violation("at-rest", message, (resources.PODS, key))


def _describe(write: Write, old: Pod | None, pod: Pod, conditions: list[Condition]) -> str:
    if old is None:
        return f"created on {pod.node}" if pod.node else "created"
    if pod.node != old.node:
        return f"bound to {pod.node}"
    if write.deleted or pod.terminating != old.terminating:
        cause = reason_of(conditions, "DisruptionTarget")
        return ("gone" if write.deleted else "terminating") + (f" ({cause})" if cause else "")
    if pod.outcome != old.outcome:
        return pod.outcome.lower()
    if pod.nominated != old.nominated or write.verb in ("nominate", "reserve"):
        held = "reserves" if pod.reserved else "nominated for"
        return f"{held} {pod.nominated}" if pod.nominated else "nomination cleared"
    why = next((it.message for it in conditions if it.type == "PodScheduled" and it.status == "False"), None)
    return f"waits: {why[:160]}" if why else write.verb
