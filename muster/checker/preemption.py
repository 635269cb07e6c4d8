"""Evictions are allowed, and come with a plan that fits."""

from collections import Counter
from collections.abc import Mapping

from muster.checker import rules
from muster.checker.case import Case, Transaction
from muster.checker.gangs import enclosing, topology_objection
from muster.checker.objects import GroupId, Pod
from muster.checker.quota.evictions import Evictions
from muster.checker.world import total_requests
from muster_core.model import resources

_MAX_REPEATS = 20


class Preemption:
    def __init__(self, case: Case, holders: Mapping[str, Pod]) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._holders = holders  # the waiting pods that have a nominated node
        self._for_quota = Evictions(case, holders)
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._last_rollback_s: dict[GroupId, float] = {}

    def circumstances_changed(self) -> None:
        """Something other than the control plane's own reactions has happened."""
        self._repeats.clear()
        self._for_quota.circumstances_changed()
        self._last_rollback_s.clear()

    def judge(self, transaction: Transaction) -> None:
        if transaction.victims and self._case.promises.own_scheduler:
            self._judge_victims(transaction)
        if transaction.bound and transaction.plan:
            self._for_quota.judge_bind(transaction)
        for name in dict.fromkeys(pod.group for pod in transaction.rolled_back if pod.group):
            if self._report.now_s > self._last_rollback_s.get(name, 0) + 1:
                self._last_rollback_s[name] = self._report.now_s
                self._repeated(name.subject, f"group {name} was rolled back")

    def _judge_victims(self, transaction: Transaction) -> None:
        victims, groups = transaction.victims, self._world.groups
        nominees = transaction.nominated or self._standing_nominees(transaction)
        subjects = [pod.subject for pod in (*nominees[:3], *victims)]
        if not nominees:
            message = f"pod {victims[0].key} was evicted, but no pod is nominated for its room"
            self._report.violation("useful-eviction", message, *subjects)
            return
        if by_priority := self._for_quota.judge(transaction, nominees):
            self._judge_priorities(nominees, by_priority)
        for unit in dict.fromkeys(map(groups.disruption_unit, victims)) if self._case.promises.gangs else ():
            if unit is not None:
                self._report.counts["whole-group evictions"] += 1
                if survivor := next(groups.running_under(unit), None):
                    message = (
                        f"group {unit} may only be evicted whole, but lost members while {survivor.key} stays"
                    )
                    self._report.violation("whole-disruption", message, survivor.subject, *subjects)
        delayed = self._case.promises.delayed_preemption
        if objection := self._misfit(nominees, transaction) or (
            delayed and self._incomplete(nominees, transaction)
        ):
            message = f"pod {victims[0].key} was evicted for a plan that did not fit: {objection}"
            self._report.violation("useful-eviction", message, *subjects)
        if delayed:
            self._repeated(nominees[0].subject, f"pod {nominees[0].key} has evicted others")

    def _judge_priorities(self, nominees: list[Pod], victims: list[Pod]) -> None:
        weakest = min(nominees, key=lambda pod: pod.spec.priority)
        strongest = max(victims, key=lambda pod: pod.spec.priority)
        if strongest.spec.priority >= weakest.spec.priority:
            message = (
                f"pod {strongest.key} of priority {strongest.spec.priority} was evicted"
                f" for pod {weakest.key} of priority {weakest.spec.priority}"
            )
            self._report.violation("victim-priority", message, strongest.subject, weakest.subject)
        if polite := next((pod for pod in nominees if not pod.spec.may_preempt), None):
            message = (
                f"pod {victims[0].key} was evicted for pod {polite.key}, whose preemptionPolicy is Never"
            )
            self._report.violation(
                "victim-priority", message, polite.subject, *(it.subject for it in victims)
            )

    def _standing_nominees(self, transaction: Transaction) -> list[Pod]:
        """A plan that repeats its nominations word for word writes only its victims."""
        entry = transaction.plan.entry if transaction.plan else ""
        return [
            pod
            for pod in self._holders.values()
            if entry == f"{resources.PODS}/{pod.key}"
            or any(f"{name.resource}/{name}" == entry.rstrip("/") for name in enclosing(self._case, [pod]))
        ]

    def _misfit(self, nominees: list[Pod], transaction: Transaction) -> str:
        """Tests the nominees against the pods that the scheduler must have seen, and that will stay."""
        world, past = self._world, self._case.past(transaction)
        by_node: dict[str, list[Pod]] = {}
        for pod in nominees:
            by_node.setdefault(pod.nominated, []).append(pod)

        def stays(pod: Pod) -> bool:
            versions = past.pods.get(pod.key, ())
            return pod.live and all(it and it.node == pod.node and it.labels == pod.labels for it in versions)

        for name, pods in by_node.items() if past.complete else ():
            if (node := world.nodes.get(name)) is None:
                return f"node {name} does not exist"
            staying = [pod for pod in world.tenants.get(name, {}).values() if stays(pod)]
            used = total_requests([*staying, *pods])
            for pod in pods:
                if short := rules.shortage(pod.spec, node, used):
                    return f"the pods of node {name} would request {short}"
                others = (other for other in (*staying, *pods) if other is not pod)
                if pod.spec.ports and any(rules.ports_clash(pod.spec, other.spec) for other in others):
                    return f"a host port of pod {pod.key} stays taken on node {name}"
                if not self._case.promises.default_filters:
                    continue
                if objection := rules.node_objection(world.queues.when_bound(pod), node):
                    return f"pod {pod.key} is nominated for node {name}, which {objection}"
                for rival in rules.anti_affinity_rivals(world, pod, node, counted=False):
                    if stays(rival) and rival.node not in past.nodes:
                        return f"pod {pod.key} would be too close to pod {rival.key}"
        return ""

    def _incomplete(self, nominees: list[Pod], transaction: Transaction) -> str:
        case, groups = self._case, self._world.groups
        more = Counter(pod.group for pod in nominees if pod.group)
        # Members whose nomination this plan left as it was.
        fresh = {pod.key for pod in nominees}
        more.update(pod.group for pod in self._holders.values() if pod.group and pod.key not in fresh)
        for name, pods in enclosing(case, nominees).items():
            group = groups.get(name)
            if group is None:
                return f"group {name} does not exist"
            if not groups.is_whole(name, more):
                return f"group {name} would have {groups.standing(name, more)} of {group.minimum or 1}"
            if group.topology and (
                objection := topology_objection(case, name, group.topology, pods, transaction, nominal=True)
            ):
                return objection
        return ""

    def _repeated(self, subject: tuple[str, str], what: str) -> None:
        now_s = self._report.now_s
        if self._case.clock.calm_for(now_s, 0) > now_s:
            self.circumstances_changed()
        self._repeats[subject] += 1
        if self._repeats[subject] == _MAX_REPEATS:
            message = f"{what} {_MAX_REPEATS} times while nothing else changed"
            self._report.violation("no-livelock", message, subject)
