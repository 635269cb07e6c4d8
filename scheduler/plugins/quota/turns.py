"""Keeps the units that are under a queue until quota could admit them, and lets them go in Kueue's order.

It judges by the same rules as `Quota`, but sees no nodes. So a backlog costs no attempts, and the scheduler
still has the last word. Units that ask alike wait as one class, for which the first speaks.
"""

import math
from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from muster_core.model.pod import Pod
from muster_core.model.quota.accounts import Account, Stage
from muster_core.model.quota.asks import Ask, ask_for, route_of
from muster_core.model.quota.assignment import Assigner, Assignment
from muster_core.model.quota.ledger import add_to, supposing
from muster_core.model.quota.messages import WAITING_FOR_QUOTA, over_quota
from muster_core.model.quota.outlook import Outlook
from muster_core.model.quota.quotas import Quotas, describe
from muster_core.model.quota.recent_use import RecentUse
from muster_core.model.quota.specs import NEWER_EQUAL, Usage
from muster_core.model.state import NO_MEMBERS, ClusterState
from scheduler.framework import GiveTurns, QueuedEntry, Review, Ticket, Wake
from scheduler.heap import Heap
from scheduler.plugins.quota.order import Head, by_borrowing, by_share
from scheduler.plugins.quota.settings import read_args

_DEFAULT_HALF_LIFE_S = 86400.0  # for the LocalQueues of a ClusterQueue that asks for turns by use
_NOTHING = Review()


@dataclass(eq=False, slots=True)
class _Waiter:
    key: str
    ask: Ask
    kind: Hashable
    order: tuple[Any, ...]
    pod: str  # the key of one of its pods
    urgent: bool  # it has evicted, or replaces a member of a running gang
    nominated: bool
    ready: bool = False


@dataclass(eq=False)
class _Line:
    """The waiters of one queue."""

    ready: dict[Hashable, Heap[_Waiter]] = field(default_factory=dict)  # by kind
    unstarted: Heap[_Waiter] = field(
        default_factory=Heap
    )  # under StrictFIFO: all that hold up the later ones
    trying: dict[_Waiter, Usage] = field(default_factory=dict)  # whose turn it is, with what they may take


class QuotaTurns(GiveTurns):
    name = "QuotaTurns"
    reason = WAITING_FOR_QUOTA
    wake_on = Wake.ADMISSION

    def __init__(self, args: Mapping[str, Any]) -> None:
        settings = read_args(args)
        self._fair_sharing, self._by_use = settings.fair_sharing, settings.usage_half_life_seconds is not None
        self._recent = RecentUse(settings.usage_half_life_seconds or _DEFAULT_HALF_LIFE_S)
        self._generation = 0
        self._waiters: dict[str, _Waiter] = {}
        self._lines: dict[str, _Line] = {}  # by queue
        self._pool_of: dict[str, str] = {}  # by queue
        self._due: dict[str, str] = {}  # by pool: one of its queues
        self._refused: dict[str, set[Hashable]] = {}  # by pool: the kinds that fail until its usage changes
        self._local_queues: dict[str, set[str]] = {}  # by queue: those whose use is on record

    # What changes

    def governs_any(self, state: ClusterState) -> bool:
        return state.quotas.enabled

    def review(self, state: ClusterState, now_s: float) -> Review:
        quotas = state.quotas
        everything = quotas.generation != self._generation and bool(quotas.enabled or self._pool_of)
        self._generation = quotas.generation
        if everything:
            self._pool_of = {name: _pool(account.root) for name, account in quotas.accounts.items()}
            self._due, self._refused = {}, {}
            self._recent.keep_only({*self._pool_of, *((key,) for key in quotas.local_queues)})
        if not self._pool_of or not (touched := quotas.ledger.touched):
            return Review((), True) if everything else _NOTHING
        for name in touched:
            self._loosen(name)
            self._note_use(quotas.accounts[name], now_s)
        pools = {self._pool_of[name] for name in touched}
        touched.clear()
        return Review(pools, everything)

    def join(self, entry: QueuedEntry, state: ClusterState) -> Ticket | None:
        quotas = state.quotas
        route = route_of(entry.waiting, quotas)
        if route is None:
            return None
        spec = quotas.accounts[route.queue].spec if route.queue else None
        ask = ask_for(
            _sure_to_ask(entry, state),
            route,
            quotas,
            may_evict=bool(spec and spec.preempts) and not entry.extra,
        )
        holdings = (quotas.ledger.holdings.get(pod.key) for pod in entry.waiting if pod.nominated_node)
        nominated = any(item is not None and item.stage is Stage.NOMINATED for item in holdings)
        urgent = nominated or entry.running
        kind: Hashable = entry.key
        if spec and not (spec.strict or urgent or ask.problem):
            age = route.created if spec.within_queue == NEWER_EQUAL else ""
            kind = route.queue, route.local_queue, route.priority, entry.extra, age, ask.signature()
        order = not nominated, not entry.running, -route.priority, entry.extra, route.created, *entry.age
        waiter = _Waiter(entry.key, ask, kind, order, entry.waiting[0].key, urgent, nominated)
        old = self._waiters.get(entry.key)
        trying = None
        if old is not None and old.ask.route.queue == route.queue and route.queue in self._lines:
            trying = self._lines[route.queue].trying.get(old)
        self.leave(entry.key)
        self._waiters[entry.key] = waiter
        if spec and not ask.problem:
            line = self._lines.get(route.queue) or self._lines.setdefault(route.queue, _Line())
            if spec.strict and not (entry.extra or entry.running):
                line.unstarted.push(waiter, order)
            if trying is not None:
                line.trying[waiter] = trying
            elif old is not None and old.ready:
                self.set_ready(entry.key, True)
        return Ticket(self._pool_of.get(route.queue, ""), kind)

    def set_ready(self, key: str, ready: bool) -> None:
        waiter = self._waiters[key]
        queue = waiter.ask.route.queue
        if waiter.ask.problem:
            waiter.ready = ready
            return
        line = self._lines.get(queue) or self._lines.setdefault(queue, _Line())
        if line.trying.pop(waiter, None) is not None:
            self._loosen(queue)
        if ready and not waiter.ready:
            line.ready.setdefault(waiter.kind, Heap()).push(waiter, waiter.order)
            if (pool := self._pool_of.get(queue)) and waiter.kind not in self._refused.get(pool, ()):
                self._due[pool] = queue
        elif waiter.ready and not ready:
            line.ready[waiter.kind].discard(waiter)
            if not line.ready[waiter.kind]:
                del line.ready[waiter.kind]
        waiter.ready = ready

    def leave(self, key: str) -> None:
        if key not in self._waiters:
            return
        was_ready = self._waiters[key].ready
        self.set_ready(key, False)
        waiter = self._waiters.pop(key)
        waiter.ready = was_ready  # for `join`
        queue = waiter.ask.route.queue
        if (line := self._lines.get(queue)) is not None:
            if waiter in line.unstarted:
                line.unstarted.discard(waiter)
                self._loosen(queue)
            if not (line.ready or line.unstarted or line.trying):
                del self._lines[queue]
        if waiter.kind == key:
            self._refused.get(self._pool_of.get(queue, ""), set()).discard(key)

    def _loosen(self, queue: str) -> None:
        if (pool := self._pool_of.get(queue)) is not None:
            self._due[pool] = queue
            self._refused.pop(pool, None)

    # Turns

    def has_turns(self) -> bool:
        return bool(self._due)

    def next_turns(self, busy: Container[str], state: ClusterState, now_s: float) -> list[str]:
        keys = []
        for pool in [pool for pool in self._due if pool not in busy]:
            head = self._next_in(state.quotas.accounts[self._due[pool]].root, state.quotas, now_s)
            if head is None:
                del self._due[pool]
                continue
            keys.append(head.key)
            self.set_ready(head.key, False)
            self._lines[head.assigner.account.name].trying[self._waiters[head.key]] = head.assignment.usage
        return keys

    def _next_in(self, root: Account, quotas: Quotas, now_s: float) -> Head | None:
        lines = [(queue, self._lines[queue.name]) for queue in root.queues if queue.name in self._lines]
        if not any(line.ready for _, line in lines):
            return None
        refused, holdings = self._refused.setdefault(_pool(root), set()), quotas.ledger.holdings
        taken = [
            (queue, usage)
            for queue, line in lines
            for waiter, usage in line.trying.items()
            if waiter.pod not in holdings
        ]
        with Outlook(root, now_s) as outlook, supposing(taken):
            behind = {queue: self._heads(queue, line, refused, now_s) for queue, line in lines if line.ready}
            heads = {queue: head for queue, more in behind.items() if (head := next(more, None))}
            while heads:
                head = self._first(root, heads, now_s)
                assignment = _admissible(head, outlook)
                if assignment is not None:
                    return head._replace(assignment=assignment)
                refused.add(self._waiters[head.key].kind)
                queue = head.assigner.account
                del heads[queue]
                if (another := next(behind[queue], None)) is not None:
                    heads[queue] = another
        return None

    def _heads(self, queue: Account, line: _Line, refused: set[Hashable], now_s: float) -> Iterator[Head]:
        """In order, the first of each class that might be admitted."""
        firsts = [
            waiter
            for kind, members in line.ready.items()
            if kind not in refused and (waiter := members.first())
        ]
        if (first := line.unstarted.first()) is not None:
            firsts = [
                waiter
                for waiter in firsts
                if waiter is first or waiter.urgent or waiter not in line.unstarted
            ]
        if queue.spec.by_recent_use:
            firsts.sort(
                key=lambda waiter: (not waiter.urgent, self._local_use(waiter, queue, now_s), waiter.order)
            )
        else:
            firsts.sort(key=lambda waiter: waiter.order)
        for waiter in firsts:
            # One that has evicted has its quota already.
            ask = waiter.ask._replace(pod_sets=[]) if waiter.nominated else waiter.ask
            assigner = Assigner(queue, ask, self._fair_sharing)
            if (assignment := next(assigner.assignments(), None)) is not None:
                yield Head(waiter.key, waiter.order, assigner, assignment)
            else:
                refused.add(waiter.kind)

    def _first(self, root: Account, heads: dict[Account, Head], now_s: float) -> Head:
        if len(heads) == 1:
            return next(iter(heads.values()))
        if urgent := [head for head in heads.values() if self._waiters[head.key].urgent]:
            return min(urgent, key=lambda head: head.order)
        if self._by_use or self._fair_sharing or next(iter(heads)).spec.shares_fairly:
            head = by_share(root, heads, partial(self._standing, now_s))
            assert head is not None
            return head
        return by_borrowing(heads)

    def why_waiting(self, key: str, state: ClusterState, now_s: float) -> str:
        waiter = self._waiters[key]
        if waiter.ask.problem or waiter.nominated:
            return waiter.ask.problem
        account = state.quotas.accounts[waiter.ask.route.queue]
        line = self._lines[account.name]
        if waiter in line.unstarted and (first := line.unstarted.first()) and first is not waiter:
            return f"{describe(account.name)} is StrictFIFO, and {first.key.split('/', 1)[1]} is ahead of it"
        with Outlook(account.root, now_s) as outlook:
            assigner = Assigner(account, waiter.ask, self._fair_sharing)
            if (assignment := next(assigner.assignments(), None)) is not None and (
                _admissible(Head(key, (), assigner, assignment), outlook) is not None
            ):
                return ""
            return over_quota(account, waiter.ask)

    # Recent use

    def _note_use(self, queue: Account, now_s: float) -> None:
        if self._by_use:
            self._recent.note(queue.name, queue.usage, now_s)
        if queue.spec.by_recent_use:
            usages: dict[str, Usage] = {name: {} for name in self._local_queues.get(queue.name, ())}
            for workload in queue.workloads.values():
                add_to(usages.setdefault(workload.local_queue, {}), workload.usage)
            for name, usage in usages.items():
                self._recent.note((name,), usage, now_s)
            self._local_queues[queue.name] = {name for name, usage in usages.items() if usage}

    def _standing(self, now_s: float, account: Account) -> tuple[float, ...]:
        if not self._by_use:
            return account.share()
        used = self._recent.dominant([queue.name for queue in account.queues], account.root.lendable, now_s)
        return _per_weight(used, account.spec.weight), *account.share()

    def _local_use(self, waiter: _Waiter, queue: Account, now_s: float) -> float:
        used = self._recent.dominant([(waiter.ask.route.local_queue,)], queue.root.lendable, now_s)
        return _per_weight(used, waiter.ask.route.local_weight)


def _per_weight(used: float, weight: float) -> float:
    return used / weight if weight else math.inf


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
