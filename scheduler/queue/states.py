"""Moves entries from state to state, and keeps the counts, the line, the timers and the classes in step.

gated --> active --lease--> leased --scheduled--> gone
            ^                 |--error, conflict, or an event that its snapshot missed--> backoff
            |                 '--unschedulable--> unschedulable --a helpful event--> active or backoff
            '---------------------------- backoff, when its time is up or the schedulers are idle
"""

from collections.abc import Callable

from scheduler.heap import Heap
from scheduler.queue.entry import ACTIVE, BACKOFF, LEASED, UNSCHEDULABLE, Entry, EquivalenceClass, State
from scheduler.queue.line import Line
from scheduler.queue.metrics import QueueMetrics
from scheduler.queue.reserving import Reserving
from scheduler.queue.turns import Turns
from scheduler.queue.unschedulable import Unschedulables

MAX_BACKOFFS_CUT_SHORT = 32
# A gang is usually gated only while its pods are being created, which is not worth a write to each.
_GATED_NOTICE_AFTER_S = 0.5
_GATED_NOTICE_PER_POD_S = 0.005  # Each notice reads every member, so a large gang gets fewer.


class States:
    def __init__(
        self,
        line: Line,
        turns: Turns,
        reserving: Reserving,
        unschedulables: Unschedulables,
        metrics: QueueMetrics,
    ) -> None:
        self._line, self._turns, self._reserving = line, turns, reserving
        self._unschedulables, self._metrics = unschedulables, metrics
        self.counts = dict.fromkeys(State, 0)
        self.timers: Heap[Entry] = Heap()  # for backoffs, retries and notices
        # The entries behind these wait for their attempts to end, up to a time limit: see leasing.py.
        self.awaited: Heap[Entry] = Heap()
        self.on_move: Callable[[Entry, str], None] | None = None  # told of the entry and the event

    def move(self, entry: Entry, state: State | None, event: str, now_s: float) -> None:
        if entry.not_before_s > now_s and (state is ACTIVE or state is BACKOFF):
            state, entry.may_skip_backoff = BACKOFF, False
            entry.backoff_until_s = max(entry.backoff_until_s, entry.not_before_s)
        if entry.ticket:
            state = self._turns.redirect(entry, state)
        self._metrics.moved(entry, state, event, now_s)
        before, entry.state = entry.state, state
        if before is not None:
            self.counts[before] -= 1
            if before is not ACTIVE:
                (self.awaited if before is LEASED else self.timers).pop(entry, None)
        if self.on_move is not None:
            self.on_move(entry, event)
        self._line.moved(entry, before, now_s)
        if state is not None:
            self.counts[state] += 1
        if state is BACKOFF:
            self.timers.push(entry, entry.backoff_until_s)
        elif entry.awaits_turn:
            self.plan_notice(entry, now_s)
        if (equals := entry.equals) is not None:
            entry.equals = None
            equals.members.discard(entry)
            if equals.released is entry:
                equals.released = None
                self.wake(equals, "EquivalentEntryLeft", now_s)
            if equals.released is None and not equals.members:
                self._unschedulables.remove(equals)

    def plan_notice(self, entry: Entry, now_s: float) -> None:
        """For a gated entry, whose pods are to be told why they wait."""
        self.timers.push(entry, now_s + _GATED_NOTICE_AFTER_S + len(entry.pods) * _GATED_NOTICE_PER_POD_S)

    def wake(self, equals: EquivalenceClass, event: str, now_s: float) -> None:
        if equals.released is None and (entry := equals.members.first()) is not None:
            self._unschedulables.stop_watching(equals)
            equals.members.discard(entry)
            entry.equals = None
            self.release(entry, event, now_s)
            entry.equals, equals.released = equals, entry

    def keep_order(self, woken: list[Entry], now_s: float) -> None:
        """Room goes to the first in line among those that waited for it, even one that is backing off."""
        last = max((entry.order for entry in woken if entry.state is ACTIVE), default=None)
        if last is not None:
            passed = [
                entry for entry in woken if entry.state is BACKOFF and entry.order < last and not entry.costly
            ]
            for entry in sorted(passed, key=lambda entry: entry.order)[:MAX_BACKOFFS_CUT_SHORT]:
                self.end_backoff(entry, now_s)

    def end_backoff(self, entry: Entry, now_s: float) -> None:
        self.activate(entry, "BackoffComplete", now_s)

    def activate(self, entry: Entry, event: str, now_s: float) -> None:
        # It stays its class's one released member.
        equals, entry.equals = entry.equals, None
        self.move(entry, ACTIVE, event, now_s)
        entry.equals = equals

    def release(self, entry: Entry, event: str, now_s: float) -> None:
        # Room that was freed or nominated for an entry must not go to others while it sits out a backoff.
        urgent = entry in self._reserving.reservers or entry.pods[0].nominated_node or entry.running
        ready = urgent or entry.backoff_until_s <= now_s
        self.move(entry, ACTIVE if ready else BACKOFF, event, now_s)

    def take_back(self, equals: EquivalenceClass, event: str, now_s: float) -> None:
        if (released := equals.released) is not None:
            equals.released = released.equals = None
            self.move(released, UNSCHEDULABLE, event, now_s)
            released.equals = equals
            equals.members.push(released, released.order)
