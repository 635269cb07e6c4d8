"""Which entries go into the next lease.

A lease takes the first entries in line. It ends early, and skips nobody, wherever those that follow should
not be tried before the outcome of an earlier attempt is known.
"""

from typing import Any

from scheduler.queue.entry import ACTIVE, BACKOFF, LEASED, Entry, EquivalenceClass
from scheduler.queue.line import Line
from scheduler.queue.reserving import Reserving
from scheduler.queue.scouts import Scouts
from scheduler.queue.states import MAX_BACKOFFS_CUT_SHORT, States
from scheduler.queue.turns import Turns
from scheduler.queue.unschedulable import Unschedulables

_MAX_HOLD_UP_S = 0.2
_Order = tuple[Any, ...]


class Leasing:
    def __init__(
        self,
        entries: dict[str, Entry],
        line: Line,
        states: States,
        turns: Turns,
        reserving: Reserving,
        unschedulables: Unschedulables,
        strict: bool,
    ) -> None:
        self._entries, self._line, self._states, self._strict = entries, line, states, strict
        self._turns, self._reserving, self._unschedulables = turns, reserving, unschedulables
        self._counts, self._awaited = states.counts, states.awaited
        self._scouts = Scouts(unschedulables)
        # Both grow while attempts succeed.
        self._shortage_window = 1  # how many of the classes whose shortage has ended are tried at a time
        self._strict_window = 1  # how many entries a lease takes in strict order
        self.timers = (self._awaited, line.minimum_only, self._scouts.trying)

    def has_work(self, now_s: float) -> bool:
        return bool(
            self._counts[ACTIVE]
            or self._counts[BACKOFF]
            or self._turns.may_call()
            or self._shortages_ended(1, now_s)
            or (self._turns.in_use and self._scouts.any_due(now_s))
        )

    def is_blocked(self) -> bool:
        """Whether active entries stand behind one that waits."""
        return self._strict and bool(self._counts[ACTIVE]) and self._line.first(idle=True) is None

    def minimum_only(self) -> list[str]:
        """The leased gangs that are to place no extras yet."""
        return [entry.key for entry in self._line.minimum_only]

    def lease(self, max_pods: int, now_s: float) -> list[Entry]:
        self._call_turns(now_s)
        leased: list[Entry] = []
        taken: dict[EquivalenceClass, int] = {}
        idle, next_asleep = not self._counts[ACTIVE], self._wake_after_shortages(now_s)
        while max_pods > 0 and (entry := self._line.first(idle=idle)) is not None:
            if next_asleep is not None and self._would_overtake(entry, next_asleep, leased):
                break
            may_reserve, has_failed = entry in self._reserving.reservers, entry.may_reserve_at_s is not None
            if has_failed and not may_reserve and self._reserver_goes_before(entry.order):
                break
            if self._strict and len(leased) >= self._strict_window:
                self._strict_window *= 2
                break
            if (equals := entry.equals) is not None:
                taken[equals] = taken.get(equals, 0) + 1
                if taken[equals] > equals.window:
                    equals.window *= 2
                    break
            self._states.move(entry, LEASED, "", now_s)
            entry.changed, entry.could_reserve = False, may_reserve
            if may_reserve and not entry.raced:
                self._awaited.push(entry, now_s + _MAX_HOLD_UP_S)
            entry.attempts += 1
            max_pods -= len(entry.pods)
            leased.append(entry)
            if entry.ticket and max_pods > 0:
                self._call_turns(now_s)
        return leased

    def attempt_ended(self, entry: Entry, *, fitted: bool) -> None:
        """Call while the entry is still leased."""
        if self._scouts.trying:
            self._scouts.reported(entry, fitted=fitted)
        if not fitted:
            self._strict_window = 1
        if entry in self._awaited and not entry.could_reserve:  # It was woken because its shortage had ended.
            self._shortage_window = min(self._shortage_window + 1, MAX_BACKOFFS_CUT_SHORT) if fitted else 1

    def tick(self, now_s: float) -> None:
        self._line.minimum_only.pop_through(now_s)
        self._awaited.pop_through(now_s)
        self._scouts.tick(now_s)

    def _would_overtake(self, entry: Entry, next_asleep: _Order, leased: list[Entry]) -> bool:
        """Whether it is behind a class whose shortage has ended too, and that waits for earlier attempts."""
        return next_asleep < entry.order and entry not in self._awaited and bool(leased or self._awaited)

    def _reserver_goes_before(self, order: _Order) -> bool:
        """Whether one is due or being tried. If it binds, the next must reserve before any waiter passes.

        One that is woken during its attempts does not count, or steady churn would hold up all behind it.
        """
        return any(
            entry.order < order and not entry.raced and (entry.state is ACTIVE or entry in self._awaited)
            for entry in self._reserving.reservers
        )

    def _call_turns(self, now_s: float) -> None:
        turns, scouts = self._turns, self._scouts
        while turns.in_use:
            for equals in scouts.due(now_s):
                self._states.wake(equals, "AssignedPodUpdate", now_s)
            busy = scouts.busy_pools(now_s) | turns.called_pools
            for entry in turns.call(self._entries, busy, now_s):
                self._states.activate(entry, "TurnGiven", now_s)
                scouts.called(entry, now_s)
            if not scouts.passed_over(busy | turns.called_pools):
                return

    def _shortages_ended(self, limit: int, now_s: float) -> list[EquivalenceClass]:
        shortages = self._unschedulables.shortages
        return [] if shortages is None else shortages.ended(limit, now_s)

    def _wake_after_shortages(self, now_s: float) -> _Order | None:
        """Wakes only the first few, for they may take all the room. Returns the order of the next, if any."""
        count = 0 if self._awaited else self._shortage_window
        for place, equals in enumerate(self._shortages_ended(count + 1, now_s)):
            order: _Order = equals.members.first_order()
            if place == count or self._reserver_goes_before(order):
                return order
            self._states.wake(equals, "AssignedPodUpdate", now_s)
            if (entry := equals.released) is not None and not entry.costly:
                self._awaited.push(entry, now_s + _MAX_HOLD_UP_S)
                if entry.state is BACKOFF:
                    self._states.end_backoff(entry, now_s)
        return None
