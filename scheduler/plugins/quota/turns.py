"""Keeps the units that are under a queue until quota could admit them, and lets them go in Kueue's order.

It judges by the same rules as `Quota`, but sees no nodes. So a backlog costs no attempts, and the scheduler
still has the last word. Units that ask alike wait as one class, for which the first speaks.
"""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from muster_core.model.pod import Pod
from muster_core.model.quota.accounts import Account, Stage
from muster_core.model.quota.asks import Ask, ask_for, route_of
from muster_core.model.quota.assignment import Assigner, Assignment
from muster_core.model.quota.messages import WAITING_FOR_QUOTA, over_quota
from muster_core.model.quota.outlook import Outlook
from muster_core.model.quota.quotas import describe
from muster_core.model.quota.specs import NEWER_EQUAL, Usage
from muster_core.model.quota.transformations import Transformation
from muster_core.model.state import NO_MEMBERS, ClusterState
from scheduler.framework import GiveTurns, QueuedEntry, Review, Ticket, Wake
from scheduler.heap import Heap
from scheduler.plugins.quota.order import Head, Round, Standing
from scheduler.plugins.quota.settings import read_args
from scheduler.plugins.quota.usage_history import UsageHistory

_NOTHING = Review()


@dataclass(eq=False, slots=True)
class _Waiter:
    key: str
    ask: Ask
    kind: Hashable
    order: tuple[Any, ...]
    pods: list[str]  # their keys
    urgent: bool  # it has evicted, or replaces a member of a running gang
    nominated: bool
    ready: bool = False


@dataclass(eq=False)
class _Line:
    """The waiters of one queue."""

    ready: dict[Hashable, Heap[_Waiter]] = field(default_factory=dict)  # by kind
    unstarted: Heap[_Waiter] = field(default_factory=Heap)  # under StrictFIFO: all that hold up later ones
    # What those whose turn it is may take, by key. It is in the account until the watch shows what they took.
    lent: dict[str, tuple[Account, Usage]] = field(default_factory=dict)


class QuotaTurns(GiveTurns):
    name = "QuotaTurns"
    reason = WAITING_FOR_QUOTA
    wake_on = Wake.ADMISSION

    def __init__(self, args: Mapping[str, Any]) -> None:
        settings = read_args(args)
        self._fair_sharing = settings.fair_sharing
        self._transformations = settings.transformations
        self._history = UsageHistory(settings.usage_half_life_seconds)
        self._generation = 0
        self._accounts: Mapping[str, Account] = {}
        self._waiters: dict[str, _Waiter] = {}
        self._lines: dict[str, _Line] = {}  # by queue
        self._due: dict[Account, None] = {}  # the roots under which a turn may be due
        self._rounds: dict[Account, Round] = {}  # by root

    # What changes

    def governs_any(self, state: ClusterState) -> bool:
        return state.quotas.enabled

    def review(self, state: ClusterState, now_s: float) -> Review:
        quotas = state.quotas
        everything = quotas.generation != self._generation and bool(quotas.enabled or self._accounts)
        self._generation = quotas.generation
        if everything:
            self._accounts, self._due, self._rounds = quotas.accounts, {}, {}
            self._history.forget_deleted(quotas)
        if not self._accounts or not (touched := quotas.ledger.touched):
            return Review((), True) if everything else _NOTHING
        holdings = quotas.ledger.holdings
        for name in touched:
            lent = self._lines[name].lent if name in self._lines else {}
            for key in [key for key in lent if any(pod in holdings for pod in self._waiters[key].pods)]:
                _take_back(*lent.pop(key))
            self._loosen(name)
            self._history.note(self._accounts[name], now_s)
        pools = {_pool(self._accounts[name].root) for name in touched}
        touched.clear()
        return Review(pools, everything)

    def join(self, entry: QueuedEntry, state: ClusterState) -> Ticket | None:
        waiter = _waiter_for(entry, state, self._transformations)
        if waiter is None:
            return None
        account, old = self._accounts.get(waiter.ask.route.queue), self._waiters.get(entry.key)
        in_line = account is not None and not waiter.ask.problem
        lent = None
        if account and in_line and old is not None and account.name in self._lines:
            lent = self._lines[account.name].lent.pop(entry.key, None)
        ready = old is not None and old.ready
        self.leave(entry.key)
        self._waiters[entry.key] = waiter
        if account and in_line:
            line = self._line(account.name)
            if account.spec.strict and not (entry.extra or entry.running):
                line.unstarted.push(waiter, waiter.order)
                self._outdate(account.name)
            if lent is not None:
                line.lent[entry.key] = lent
        if ready:
            self.set_ready(entry.key, True)
        route = waiter.ask.route
        rank = (not waiter.urgent, -route.priority, entry.extra)
        return Ticket(
            _pool(account.root) if account else "", waiter.kind, route.local_queue or route.queue, rank
        )

    def set_ready(self, key: str, ready: bool) -> None:
        waiter = self._waiters[key]
        was_ready, waiter.ready, queue = waiter.ready, ready, waiter.ask.route.queue
        if waiter.ask.problem:
            return
        line = self._line(queue)
        if (lent := line.lent.pop(key, None)) is not None:
            _take_back(*lent)
            self._loosen(queue)
        if ready and not was_ready:
            line.ready.setdefault(waiter.kind, Heap()).push(waiter, waiter.order)
            self._outdate(queue, waiter.kind)
        elif was_ready and not ready:
            line.ready[waiter.kind].discard(waiter)
            self._outdate(queue, waiter.kind)
            if not line.ready[waiter.kind]:
                del line.ready[waiter.kind]
                if (account := self._accounts.get(queue)) and account.root in self._rounds:
                    self._rounds[account.root].refused.discard(waiter.kind)

    def leave(self, key: str) -> None:
        if key not in self._waiters:
            return
        self.set_ready(key, False)
        waiter = self._waiters.pop(key)
        queue = waiter.ask.route.queue
        if (line := self._lines.get(queue)) is not None:
            if waiter in line.unstarted:
                line.unstarted.discard(waiter)
                self._outdate(queue)
            if not (line.ready or line.unstarted or line.lent):
                del self._lines[queue]

    def _line(self, queue: str) -> _Line:
        return self._lines.get(queue) or self._lines.setdefault(queue, _Line())

    def _loosen(self, queue: str) -> None:
        """What was refused in its tree may no longer be."""
        if (account := self._accounts.get(queue)) is not None:
            self._due[account.root] = None
            self._rounds.pop(account.root, None)

    def _outdate(self, queue: str, kind: Hashable = None) -> None:
        """Another may be first in this queue."""
        if (account := self._accounts.get(queue)) is None:
            return
        known = self._rounds.get(account.root)
        if known is None or kind not in known.refused:
            self._due[account.root] = None
            if known is not None:
                known.outdated[account] = None

    # Turns

    def has_turns(self) -> bool:
        return bool(self._due)

    def next_turns(self, busy: Container[str], state: ClusterState, now_s: float) -> list[str]:
        keys = []
        for root in [root for root in self._due if _pool(root) not in busy]:
            head = self._next_in(self._rounds.get(root) or self._rounds.setdefault(root, Round(root)), now_s)
            if head is None:
                del self._due[root]
                continue
            keys.append(head.key)
            self.set_ready(head.key, False)
            account, usage = head.assigner.account, head.assignment.usage
            account.add(usage)
            self._lines[account.name].lent[head.key] = account, usage
        return keys

    def _next_in(self, known: Round, now_s: float) -> Head | None:
        standing: Standing | None = None
        if self._history.of_queues:
            standing = partial(self._history.standing, now_s)
        elif self._fair_sharing or known.root.queues[0].spec.shares_fairly:
            standing = Account.share
        with Outlook(known.root, now_s) as outlook:
            fresh, known.outdated = known.outdated, {}
            for queue in fresh:
                known.set_head(queue, self._head(queue, known.refused, now_s))
            while (head := known.first(standing)) is not None:
                queue = head.assigner.account
                if queue in fresh:  # Otherwise earlier turns may have taken what it was to get.
                    if (assignment := _admissible(head, outlook)) is not None:
                        return head._replace(assignment=assignment)
                    known.refused.add(self._waiters[head.key].kind)
                fresh[queue] = None
                known.set_head(queue, self._head(queue, known.refused, now_s))
        return None

    def _head(self, queue: Account, refused: set[Hashable], now_s: float) -> Head | None:
        """The first of its waiters that might be admitted."""
        if (line := self._lines.get(queue.name)) is None:
            return None
        firsts = [one for kind, alike in line.ready.items() if kind not in refused and (one := alike.first())]
        if (first := line.unstarted.first()) is not None:
            firsts = [one for one in firsts if one is first or one.urgent or one not in line.unstarted]
        firsts.sort(key=lambda one: one.order)
        if queue.spec.by_recent_use:
            firsts.sort(
                key=lambda one: (not one.urgent, self._history.local_standing(one.ask.route, queue, now_s))
            )
        for waiter in firsts:
            if (head := self._as_head(waiter, queue)) is not None:
                return head
            refused.add(waiter.kind)
        return None

    def _as_head(self, waiter: _Waiter, queue: Account) -> Head | None:
        ask = waiter.ask._replace(pod_sets=[]) if waiter.nominated else waiter.ask  # That has its quota.
        assigner = Assigner(queue, ask, self._fair_sharing)
        assignment = next(assigner.assignments(), None)
        return (
            None
            if assignment is None
            else Head(waiter.key, waiter.order, waiter.urgent, assigner, assignment)
        )

    def could_evict(self, key: str, state: ClusterState, now_s: float) -> bool:
        ask = self._waiters[key].ask
        if ask.problem or not ask.pod_sets:
            return True
        account = self._accounts[ask.route.queue]
        assigner = Assigner(account, ask, self._fair_sharing)
        with Outlook(account.root, now_s):
            for _, usage, contested, _ in assigner.assignments():
                short = {key: usage[key] for key in contested}
                if assigner.might_evict(usage) or (short and assigner.might_evict(short)):
                    return True
        return False

    def why_waiting(self, key: str, state: ClusterState, now_s: float) -> str:
        waiter = self._waiters[key]
        if waiter.ask.problem or waiter.nominated:
            return waiter.ask.problem
        account = self._accounts[waiter.ask.route.queue]
        line = self._lines[account.name]
        if waiter in line.unstarted and (first := line.unstarted.first()) and first is not waiter:
            return f"{describe(account.name)} is StrictFIFO, and {first.key.split('/', 1)[1]} is ahead of it"
        with Outlook(account.root, now_s) as outlook:
            head = self._as_head(waiter, account)
            return "" if head and _admissible(head, outlook) is not None else over_quota(account, waiter.ask)


def _waiter_for(
    entry: QueuedEntry, state: ClusterState, transformations: tuple[Transformation, ...]
) -> _Waiter | None:
    quotas = state.quotas
    route = route_of(entry.waiting, quotas)
    if route is None:
        return None
    spec = quotas.accounts[route.queue].spec if route.queue else None
    may_evict = spec is not None and spec.preempts and not entry.extra
    ask = ask_for(_sure_to_ask(entry, state), route, quotas, transformations, may_evict=may_evict)
    holdings = (quotas.ledger.holdings.get(pod.key) for pod in entry.waiting if pod.nominated_node)
    nominated = any(item is not None and item.stage is Stage.NOMINATED for item in holdings)
    urgent = nominated or entry.running
    kind: Hashable = entry.key
    if spec and not (spec.strict or urgent or ask.problem):
        age = route.created if spec.within_queue == NEWER_EQUAL else ""
        kind = route.queue, route.local_queue, route.priority, entry.extra, age, ask.signature()
    order = not nominated, not entry.running, -route.priority, entry.extra, route.created, *entry.age
    return _Waiter(entry.key, ask, kind, order, [pod.key for pod in entry.waiting], urgent, nominated)


def _take_back(account: Account, usage: Usage) -> None:
    account.add(usage, -1)


def _pool(root: Account) -> str:
    return f"{'cohort' if root.is_cohort else 'queue'}/{root.name}"


def _admissible(head: Head, outlook: Outlook) -> Assignment | None:
    assigner = head.assigner

    def works(assignment: Assignment) -> bool:
        if assigner.ask.may_evict:
            return assigner.victims(assignment) is not None
        return not (assignment.contested or outlook.awaited(assigner.account, assignment.usage))

    if works(head.assignment):
        return head.assignment
    return next(filter(works, assigner.assignments()), None) if head.assignment.picks else None


def _sure_to_ask(entry: QueuedEntry, state: ClusterState) -> list[Pod]:
    """Pods that ask no more than the least with which the unit can go ahead. Empty if that is not plain."""
    pods = list(entry.waiting)
    if len(pods) == 1:
        return pods
    least = 1 if entry.extra else max(_need(entry.key, state), 1)
    if least >= len(pods):
        return pods
    return (
        pods[:least] if all(pod.shape is pods[0].shape and not pod.shape.has_claims for pod in pods) else []
    )


def _need(key: str, state: ClusterState) -> int:
    """A lower bound on the pods that bring a group to its minimum."""
    group = state.group(key)
    if group is None:
        return 0
    if not group.composite:
        return state.members.get(key, NO_MEMBERS).need(group).pods
    needs = sorted(_need(child, state) for child in state.children.get(key, ()))
    return sum(needs[: group.min_count])
