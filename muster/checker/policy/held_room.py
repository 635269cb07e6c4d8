"""Held room is given back: in time, when it is of no use, and when it is no longer needed."""

import math
from functools import partial

from muster.checker import rules
from muster.checker.case import GRACE_S, Case, Transaction
from muster.checker.entries import cast, entry_of, is_owed, may_evict, may_preempt, root_of
from muster.checker.objects import GroupId, Pod
from muster.checker.policy.effort import Effort
from muster.checker.policy.holds import Hold, Holds, never_ends
from muster.checker.policy.line import Line
from muster.checker.policy.sight import Sight, has_changed
from muster.checker.world import total_requests
from muster_core.model import resources

_STUCK_AFTER_S = 5.0  # past the end of a victim's grace period


class HeldRoom:
    def __init__(self, case: Case, line: Line, holds: Holds, sight: Sight) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._line = line
        self._holds = holds
        self._sight = sight
        self._effort = Effort(case, "needless-hold")
        self._touched: dict[str, None] = {}  # the nodes to review when the transaction ends
        self._planned_s: dict[str, float] = {}  # by pod key, of nominations for preemption
        self._deadlines_s: dict[str, float] = {}
        self._looked_s = -math.inf
        self._reported: set[str] = set()

    def pod_changed(self, key: str, planned: bool) -> None:
        """For a pod that holds room, or did. `planned`: a scheduler has just written its nomination."""
        pod = self._holds.pods.get(key)
        if pod is None or planned:
            self._case.queue_clock.stop(("nomination", key))
            self._planned_s.pop(key, None)
            self._deadlines_s.pop(key, None)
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
                if not pods[0].reserved:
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
            if objection := rules.node_objection(pod.spec, node):
                return f"although that node {objection}"
        staying = [pod for pod in self._world.tenants.get(name, {}).values() if pod.live]
        if first.reserved:
            evicts = may_preempt(case, first)
            staying = [pod for pod in staying if never_ends(pod)]
            staying = [pod for pod in staying if not (evicts and may_evict(case, first.spec.priority, pod))]
        elif all(self._line.placed[pod.key].version <= hold.snapshot_version for pod in staying):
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
        clock, now_s, first = self._case.queue_clock, self._report.now_s, hold.first
        timeout_s, root = self._case.config.scheduling.preemption_timeout, root_of(self._case, first)
        mates = list(hold.pods.values())
        if root is not None and root != hold.owner:
            mates = [pod for pod in entry_of(self._case, first).pods if pod.nominated]
        nodes = {pod.nominated for pod in mates}
        tenants = (pod for name in nodes for pod in self._world.tenants.get(name, {}).values())
        ends = (
            pod.grace_end_s for pod in tenants if pod.terminating and pod.spec.priority < first.spec.priority
        )
        victims_until_s = max(ends, default=0) + _STUCK_AFTER_S
        for pod in mates:
            if pod.key not in self._planned_s:
                continue
            deadline_s = max(self._planned_s[pod.key] + timeout_s, victims_until_s)
            if deadline_s != self._deadlines_s.get(pod.key):
                self._deadlines_s[pod.key] = deadline_s
                why = f"for over {timeout_s:g}s, with no victim left within its grace period"
                clock.stop(("nomination", pod.key))
                clock.start(
                    ("nomination", pod.key),
                    now_s,
                    max(0, deadline_s - now_s),
                    partial(self._overdue, pod, why),
                )

    def _overdue(self, pod: Pod, why: str) -> None:
        subjects = [
            pod.subject,
            (resources.NODES, pod.nominated),
            *([pod.group.subject] if pod.group else []),
        ]
        self._report.violation("held-room", f"pod {pod.key} has held node {pod.nominated} {why}", *subjects)

    def time_passes(self, now_s: float) -> None:
        """A holder waits out no backoff, so it must not go on holding while it fits."""
        promises = self._case.promises
        if not self._holds.pods or now_s < self._looked_s + 1 or not promises.no_other_filters:
            return
        if promises.permit_stalls or (
            self._case.config.queue.order == "fifo" and len(self._holds.by_owner) > 1
        ):
            return
        patience_s = self._sight.lag_s + GRACE_S
        # Without a change since, the last look has seen all that this one would.
        if self._world.changed_s + patience_s < self._looked_s and self._case.clock.is_calm(
            self._looked_s - patience_s, now_s
        ):
            return
        self._looked_s = now_s
        with self._effort.searching():
            self._effort.spend(len(self._holds.by_owner))
            for hold in list(self._holds.by_owner.values()):
                if hold.since_s + patience_s < now_s and hold.first.uid not in self._reported:
                    self._judge_need(hold, patience_s)

    def _judge_need(self, hold: Hold, patience_s: float) -> None:
        self._effort.spend(len(self._world.nodes) + len(self._holds.pods))
        entry = entry_of(self._case, hold.first)
        simple = entry.plain and entry.root in (None, hold.owner) and is_owed(self._case, entry)
        if not simple or not self._sight.is_calm(entry, patience_s):
            return
        past = self._effort.past(self._world.versions_around(self._report.now_s - patience_s)[0])
        if has_changed(entry, past):
            return
        self._report.counts["hold checks"] += 1
        with self._sight.crowded(past, entry.keys):
            where = self._effort.place(entry, self._sight.steady_nodes(past, entry.pods))
        if where:
            self._reported.add(hold.first.uid)
            message = (
                f"{entry} still holds node {hold.first.nominated},"
                f" although it has fitted for {patience_s:.0f}s: {where}"
            )
            self._report.violation("needless-hold", message, *cast(self._case, entry))
