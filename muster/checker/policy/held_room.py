"""Held room is given back: in time, and as soon as it is of no use."""

import math
from collections.abc import Callable
from functools import partial

from muster.checker import rules
from muster.checker.case import Case, Transaction
from muster.checker.entries import entry_of, may_evict, may_preempt, root_of
from muster.checker.objects import GroupId, Pod
from muster.checker.policy.holds import Hold, Holds, never_ends, says_when_it_ends
from muster.checker.policy.line import Line
from muster.checker.world import total_requests
from muster_core.model import resources

# A nomination ends by the first two, which their namesakes enforce, and a reservation by the last.
_DEADLINES = ("scheduler", "queue", "patience")
_STUCK_AFTER_S = 5.0  # past the end of a victim's grace period


class HeldRoom:
    def __init__(self, case: Case, line: Line, holds: Holds) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._line = line
        self._holds = holds
        self._touched: dict[str, None] = {}  # the nodes to review when the transaction ends
        self._planned_s: dict[str, float] = {}  # by pod key, of nominations for preemption
        self._deadlines_s: dict[tuple[str, str], float] = {}  # by kind of limit and pod key

    def pod_changed(self, key: str, planned: bool) -> None:
        """For a pod that holds room, or did. `planned`: a scheduler has just written its nomination."""
        pod = self._holds.pods.get(key)
        if pod is None or planned:
            self._planned_s.pop(key, None)
            for kind in _DEADLINES:
                self._set_deadline(kind, key, math.inf)
        if pod is None:
            self._case.clock.stop(("orphan", key))
            self._case.clock.stop(("useless", key))
            return
        self._touched[pod.nominated] = None
        if planned and not pod.reserved:
            self._planned_s[key] = self._report.now_s

    def node_touched(self, name: str) -> None:
        if name in self._holds.by_node:
            self._touched[name] = None

    def judge(self, transaction: Transaction) -> None:
        holds, touched, self._touched = self._holds, self._touched, {}
        if not holds.pods:
            return
        regrouped = [name for name in transaction.groups if name in holds.by_owner]
        if any(name.resource == resources.COMPOSITES for name in transaction.groups):
            regrouped = [name for name in holds.by_owner if isinstance(name, GroupId)]
        for group in regrouped:
            self._review_group(group, holds.by_owner[group])
        nominations: dict[Hold, None] = {}
        for name in touched:
            here: dict[Hold, list[Pod]] = {}
            for pod in holds.by_node.get(name, {}).values():
                here.setdefault(holds.of(pod), []).append(pod)
            for hold, pods in here.items():
                self._watch("useless", pods, self._obstacle(name, hold, pods))
                if pods[0].reserved:
                    self._review_patience(name, pods)
                else:
                    nominations[hold] = None
        for hold in nominations:
            self._review_deadline(hold)

    def _watch(self, kind: str, pods: list[Pod], why: str) -> None:
        clock, limit_s = self._case.clock, self._case.config.queue.max_backoff
        for pod in pods:
            if why:
                clock.start((kind, pod.key), self._report.now_s, limit_s, partial(self._overdue, pod, why))
            else:
                clock.stop((kind, pod.key))

    def _review_group(self, name: GroupId, hold: Hold) -> None:
        groups, why = self._world.groups, ""
        group, root = groups.get(name), groups.root(name)
        if group is None or root is None:
            why = f"although its group {name} is gone"
        elif groups.standing(name) + len(groups.members(name).waiting) < group.minimum:
            why = f"although its group {name} has too few members to start"
        elif hold.first.reserved and root == name and group.minimum and groups.is_whole(name):
            why = f"although its group {name} has its minimum"
        self._watch("orphan", list(hold.pods.values()), why)

    def _obstacle(self, name: str, hold: Hold, pods: list[Pod]) -> str:
        """Why these pods will never run on the node that they hold."""
        case, node, first = self._case, self._world.nodes.get(name), pods[0]
        if node is None:
            return "although that node is gone"
        # At Permit a member keeps its nomination wherever it has been assumed.
        if not case.promises.no_other_filters or (case.promises.permit_stalls and first.group):
            return ""
        for pod in pods:
            if objection := rules.node_objection(self._world.queues.when_bound(pod), node):
                return f"although that node {objection}"
        if first.reserved:
            staying = list(filter(never_ends, self._lasting(name, first)))
        else:
            staying = [pod for pod in self._world.tenants.get(name, {}).values() if pod.live]
            if all(self._line.placed[pod.key].version <= hold.snapshot_version for pod in staying):
                return ""
        used = total_requests([*staying, *pods])
        for pod in pods:
            clash = pod.spec.ports and any(rules.ports_clash(pod.spec, other.spec) for other in staying)
            if clash or rules.shortage(pod.spec, node, used):
                names = ", ".join(other.key for other in staying[:3])
                if not staying:
                    return "although that node is too small"
                return f"although it cannot fit beside {names}, which " + (
                    "will never end" if first.reserved else "will stay"
                )
        return ""

    def _review_deadline(self, hold: Hold) -> None:
        """A nomination lasts for its timeout, and for as long as a victim is within its grace period."""
        first = hold.first
        timeout_s, root = self._case.config.scheduling.preemption_timeout, root_of(self._case, first)
        mates = list(hold.pods.values())
        if root is not None and root != hold.owner:
            mates = [pod for pod in entry_of(self._case, first).pods if pod.nominated]
        nodes = {pod.nominated for pod in mates}
        tenants = (pod for name in nodes for pod in self._world.tenants.get(name, {}).values())
        ends = [
            pod.grace_end_s for pod in tenants if pod.terminating and pod.spec.priority < first.spec.priority
        ]
        if claim := self._world.queues.claim(first):  # Its victims may be anywhere, and of any priority.
            around = (pod for name in nodes for pod in self._world.tenants.get(name, {}).values())
            ends += (pod.grace_end_s for pod in (*around, *self._world.queues.holders_near(claim.queue)))
        victims_until_s = max(ends, default=0) + _STUCK_AFTER_S
        why = f"for over {timeout_s:g}s, with no victim left within its grace period"
        # No scheduler looks at a nominee that waits at Permit, or behind another in strict order.
        gets_attempts = not self._case.promises.permit_stalls and self._case.config.queue.order != "fifo"
        for pod in mates:
            if pod.key in self._planned_s:
                deadline_s = max(self._planned_s[pod.key] + timeout_s, victims_until_s)
                if gets_attempts:
                    self._set_deadline("scheduler", pod.key, deadline_s, partial(self._overdue, pod, why))
                # The queue goes by the grace periods as they were when the nomination was made.
                deadline_s = max(deadline_s, pod.expected_start_s + _STUCK_AFTER_S)
                self._set_deadline("queue", pod.key, deadline_s, partial(self._overdue, pod, why))

    def _review_patience(self, name: str, pods: list[Pod]) -> None:
        """A reservation waits only so long for pods that do not say when they end."""
        first = pods[0]
        deadline_s, awaited = self._patience_ends(name, pods)
        deadline_s += self._case.config.queue.max_backoff

        def overdue() -> None:
            if self._patience_ends(name, pods)[0] > deadline_s:  # A longer job has ended meanwhile.
                self._review_patience(name, pods)
            else:
                self._overdue(first, f"for too long, waiting for pod {awaited}, whose end is unknown")

        self._set_deadline("patience", first.key, deadline_s, overdue)
        for pod in pods[1:]:
            self._set_deadline("patience", pod.key, math.inf)

    def _patience_ends(self, name: str, pods: list[Pod]) -> tuple[float, str]:
        """When the pods that the reservation must give up on are enough to block it, and the last of them."""
        case, line, node = self._case, self._line, self._world.nodes.get(name)
        if node is None or not case.promises.no_other_filters:
            return math.inf, ""
        patience_s = max(case.config.scheduling.reserve_timeout, 2 * line.longest_run_s)
        waiting_s = min(line.arrived[pod.key].time_s for pod in pods)
        unknown = [pod for pod in self._lasting(name, pods[0]) if not says_when_it_ends(pod)]
        used = total_requests(pods)
        for pod in sorted(unknown, key=line.start_s):
            used.update(pod.spec.requests)
            if any(rules.shortage(spec, node, used) for spec in {holder.spec for holder in pods}):
                return max(waiting_s, line.start_s(pod)) + patience_s, pod.key
        return math.inf, ""

    def _lasting(self, name: str, holder: Pod) -> list[Pod]:
        """The pods on a node that are not leaving, and that a reservation's holder cannot evict."""
        case, evicts = self._case, may_preempt(self._case, holder)
        live = (pod for pod in self._world.tenants.get(name, {}).values() if pod.live)
        return [pod for pod in live if not (evicts and may_evict(case, holder.spec.priority, pod))]

    def _set_deadline(
        self, kind: str, key: str, deadline_s: float, overdue: Callable[[], None] | None = None
    ) -> None:
        if deadline_s == self._deadlines_s.get((kind, key), math.inf):
            return
        clock = self._case.queue_clock if kind == "queue" else self._case.clock
        clock.stop((kind, key))
        self._deadlines_s.pop((kind, key), None)
        if overdue is not None and deadline_s < math.inf:
            self._deadlines_s[kind, key] = deadline_s
            clock.start((kind, key), self._report.now_s, max(0, deadline_s - self._report.now_s), overdue)

    def _overdue(self, pod: Pod, why: str) -> None:
        for kind in _DEADLINES:  # One finding is enough.
            self._case.clock.stop((kind, pod.key))
            self._case.queue_clock.stop((kind, pod.key))
        subjects = [
            pod.subject,
            (resources.NODES, pod.nominated),
            *([pod.group.subject] if pod.group else []),
        ]
        self._report.violation("held-room", f"pod {pod.key} has held node {pod.nominated} {why}", *subjects)
