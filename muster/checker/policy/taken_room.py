"""Nobody takes room that is held for another, unless the policy allows it."""

import math
from collections import Counter
from dataclasses import dataclass

from muster.checker import rules
from muster.checker.case import GRACE_S, Case, Transaction
from muster.checker.entries import Entry, entry_of, is_owed, may_evict, may_preempt, root_of
from muster.checker.objects import GroupId, Pod
from muster.checker.policy.effort import Effort
from muster.checker.policy.holds import Hold, Holds, may_borrow, never_ends, runtime_s
from muster.checker.policy.line import Line
from muster.checker.policy.sight import Sight
from muster.checker.world import Past, total_requests


@dataclass
class _Lapsed:
    """A nomination that was cleared while its pods still waited."""

    version: int  # when it was made
    pods: dict[str, Pod]  # as they were then
    until_s: float  # the end of its victims' grace periods


class TakenRoom:
    def __init__(self, case: Case, line: Line, holds: Holds, sight: Sight) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report
        self._line = line
        self._holds = holds
        self._sight = sight
        self._effort = Effort(case, "the use of held room")
        self._lapsed: dict[GroupId | str, _Lapsed] = {}

    def clearing(self, transaction: Transaction, pod: Pod) -> None:
        """A nomination is about to be taken from a pod that goes on waiting."""
        hold, now_s = self._holds.of(pod), self._report.now_s
        known = self._lapsed.get(hold.owner)
        if pod.reserved or (known and known.version == hold.version):
            return
        self._lapsed = {owner: it for owner, it in self._lapsed.items() if it.until_s > now_s}
        until_s = self._victims_until_s(list(hold.pods.values()))
        if until_s > now_s and not self._sight.may_hide(transaction, hold.version):
            self._lapsed[hold.owner] = _Lapsed(hold.version, dict(hold.pods), until_s)

    def _victims_until_s(self, nominees: list[Pod]) -> float:
        nodes, priority = {pod.nominated for pod in nominees}, nominees[0].spec.priority
        tenants = (pod for name in nodes for pod in self._world.tenants.get(name, {}).values())
        return max((pod.grace_end_s for pod in tenants if pod.spec.priority < priority), default=0)

    def judge(self, transaction: Transaction) -> None:
        if transaction.plan is None or not (self._holds.pods or self._lapsed):
            return
        by_node: dict[str, list[Pod]] = {}
        for pod in transaction.bound:
            by_node.setdefault(pod.node, []).append(pod)
        with self._effort.searching():
            if any(name in self._holds.by_node for name in by_node):
                past = self._effort.past(transaction.plan.snapshot_version)
                for name, takers in by_node.items():
                    if past.complete and name in self._world.nodes and name not in past.nodes:
                        self._judge_node(transaction, name, takers, past)
            self._effort.spend(len(self._lapsed))
            for owner, lapsed in list(self._lapsed.items()):
                if lapsed.until_s <= self._report.now_s or self._judge_lapse(lapsed, transaction.bound):
                    del self._lapsed[owner]

    def _judge_node(self, transaction: Transaction, name: str, takers: list[Pod], past: Past) -> None:
        taker, root = takers[0], root_of(self._case, takers[0])
        held: dict[Hold, list[Pod]] = {}
        for pod in self._holds.by_node.get(name, {}).values():
            own = root is not None and root_of(self._case, pod) == root
            if not own and pod.key not in past.pods and pod.spec.priority >= taker.spec.priority:
                held.setdefault(self._holds.of(pod), []).append(pod)
        if not held or any(
            old and old.nominated == name for it in takers for old in past.pods.get(it.key, ())
        ):
            return
        tenants = self._world.tenants[name].values()
        seen = [pod for pod in tenants if pod.live and (pod.key not in past.pods or pod in takers)]
        for hold, holders in held.items():
            if self._sight.may_hide(transaction, hold.snapshot_version):
                continue
            self._report.counts["binds on held nodes"] += 1
            if not holders[0].reserved:
                self._judge_fit("nominated-room", name, holders, takers, seen)
            elif not (self._goes_first(transaction, past) or self._may_be_ahead(transaction, hold)):
                staying = self._staying(transaction, hold, holders, seen)
                self._judge_fit(
                    "reserved-room", name, holders, [it for it in takers if it in staying], staying
                )

    def _judge_fit(
        self, invariant: str, name: str, holders: list[Pod], takers: list[Pod], staying: list[Pod]
    ) -> None:
        node, used = self._world.nodes[name], total_requests([*staying, *holders])
        wanted = total_requests(holders)
        for taker in takers:
            scarce = [
                it for it in taker.spec.requests if it in wanted and used[it] > node.allocatable.get(it, 0)
            ]
            if scarce or any(rules.ports_clash(taker.spec, holder.spec) for holder in holders):
                holder, what = holders[0], scarce[0] if scarce else "a port"
                message = (
                    f"pod {taker.key} of priority {taker.spec.priority} took {what}"
                    f" on node {name} that is held for pod {holder.key} of priority {holder.spec.priority}"
                )
                if holder.reserved:
                    message += ", and is not known to end before that one can start"
                self._report.violation(invariant, message, taker.subject, holder.subject)
                return

    def _goes_first(self, transaction: Transaction, past: Past) -> bool:
        """A running gang's replacements do, and so does whoever held room itself."""
        case, groups, pods = self._case, self._world.groups, transaction.bound
        root, own = root_of(case, pods[0]), {pod.key for pod in pods}
        earlier = [old for versions in past.pods.values() for old in versions if old]
        earlier = [old for old in earlier if old.key in own or (root and root_of(case, old) == root)]
        if any(old.nominated or old.node for old in earlier):
            return True
        if root is None or all(pod.key in own for pod in groups.running_under(root)):
            return False
        joined = Counter(pod.group for pod in pods if pod.group)
        return not groups.is_whole(root, {name: -count for name, count in joined.items()})

    def _may_be_ahead(self, transaction: Transaction, hold: Hold) -> bool:
        """Whether the taker has waited long enough to reserve, and comes before the holder in the queue."""
        config, pods = self._case.config, transaction.bound
        came = self._line.first_seen(pods, root_of(self._case, pods[0]))
        after_s = config.scheduling.reserve_after
        if after_s is None or self._report.now_s < came.time_s + after_s:
            return False
        if pods[0].spec.priority < hold.first.spec.priority:
            return False
        by_age = config.queue.order == "priority" and self._case.promises.default_order
        return not by_age or came < min(self._line.arrived[key] for key in hold.pods)

    def _staying(
        self, transaction: Transaction, hold: Hold, holders: list[Pod], tenants: list[Pod]
    ) -> list[Pod]:
        """Those that will still be there when the holder should start, and that it cannot evict."""
        case, holder, fresh = self._case, hold.first, {pod.key for pod in transaction.bound}
        start_s = max(pod.expected_start_s for pod in hold.pods.values()) or self._last_end_s(hold, fresh)

        def leaves(pod: Pod) -> bool:
            placed = self._line.placed[pod.key]
            end_s = self._end_s(pod) - GRACE_S
            if pod.key in fresh:
                return may_borrow(case, pod, holder) or end_s <= start_s < math.inf
            if may_preempt(case, holder) and may_evict(case, holder.spec.priority, pod):
                return True
            node, pairs = (
                self._world.nodes[pod.node],
                ((it.spec, total_requests([it, pod])) for it in holders),
            )
            if any(rules.shortage(spec, node, used) for spec, used in pairs):
                return True  # The holder cannot start before it has left, whenever that is.
            if end_s < math.inf:
                return end_s <= start_s
            # With no start in sight, the holder may be waiting for any pod that it found there.
            return start_s == math.inf and not never_ends(pod) and placed.version < hold.version

        return [pod for pod in tenants if not leaves(pod)]

    def _end_s(self, pod: Pod) -> float:
        end_s = self._line.placed[pod.key].time_s + min(runtime_s(pod), pod.traits.run_for_s)
        return min(end_s, pod.grace_end_s) if pod.terminating else end_s

    def _last_end_s(self, hold: Hold, fresh: set[str]) -> float:
        """For a reservation that names no start: when the last pod that it may be waiting for ends."""
        nodes = {pod.nominated for pod in hold.pods.values()}
        self._effort.spend(len(nodes))
        tenants = (pod for name in nodes for pod in self._world.tenants.get(name, {}).values())
        ends = (self._end_s(pod) for pod in tenants if pod.key not in fresh and not never_ends(pod))
        return max(ends, default=self._report.now_s)

    def _judge_lapse(self, lapsed: _Lapsed, bound: list[Pod]) -> bool:
        """Whether a filler has taken room from a nomination that had stayed good from the start."""
        case, world, nominees = self._case, self._world, list(lapsed.pods.values())
        first, nodes = nominees[0], {pod.nominated for pod in nominees}
        fillers = [pod for pod in bound if pod.node in nodes and pod.spec.priority <= first.spec.priority]
        if (
            not fillers
            or first.key not in world.waiting
            or self._victims_until_s(nominees) <= self._report.now_s
        ):
            return False
        entry, past = entry_of(case, world.waiting[first.key]), self._effort.past(lapsed.version)
        if not self._only_cleared(entry, lapsed, past):
            return False

        def leaves(pod: Pod) -> bool:
            return pod.terminating and pod.spec.priority < first.spec.priority

        placed = [pod.on(pod.nominated) for pod in nominees]
        with self._sight.crowded(past, entry.keys | {pod.key for pod in fillers}, leaves, nodes):
            if len(self._sight.steady_nodes(past, nominees, nodes)) < len(nodes):
                return False
            with world.supposing(placed, []):
                fitted = all(rules.fits(world, pod) for pod in placed)
                with world.supposing(fillers, []):
                    taken = fitted and not all(rules.fits(world, pod) for pod in placed)
        if taken:
            message = (
                f"the nomination of {entry} was cleared while a victim was within its grace period,"
                f" and pod {fillers[0].key} took its room on node {fillers[0].node}"
            )
            self._report.violation("lapsed-nomination", message, first.subject, fillers[0].subject)
        return taken

    def _only_cleared(self, entry: Entry, lapsed: _Lapsed, past: Past) -> bool:
        """Whether nothing but the loss of its nomination has happened to a simple entry."""
        root, groups = entry.root, self._world.groups
        if not is_owed(self._case, entry) or not entry.keys >= lapsed.pods.keys():
            return False
        if any(pod.nominated or pod.spec.affinity or pod.spec.spreading for pod in entry.pods):
            return False
        if root and (root != entry.pods[0].group or root.subject in past.others):
            return False
        if root and not groups.is_whole(root, {root: len(lapsed.pods)}):
            return False
        for key, versions in past.pods.items():
            if key in lapsed.pods:
                if versions != [lapsed.pods[key]]:
                    return False
            elif root and any(old and old.group == root for old in (*versions, self._world.pods.get(key))):
                return False
        return True
