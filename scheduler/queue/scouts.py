"""How entries that need turns, and are short of room, come back when room frees up.

Waking them all would cost an attempt each, and waking the oldest would ignore the plugin's order. So each
line sends its first as a scout, the plugin picks among those, and the pool waits to hear how that one fares.
"""

import sys
from collections import Counter
from collections.abc import Container
from typing import Any

from scheduler.heap import Heap
from scheduler.queue.entry import ACTIVE, LEASED, Entry, EquivalenceClass
from scheduler.queue.unschedulable import Unschedulables

_MAX_TRY_S = 0.2
_MAX_WINDOW = 32


class Scouts:
    def __init__(self, unschedulables: Unschedulables) -> None:
        self._unschedulables = unschedulables
        self._waiting: dict[tuple[str, str], Entry] = {}  # for their turn, by pool and line
        self._crowded: set[str] = set()  # the pools in which more wait than have been woken
        self.trying: Heap[Entry] = Heap()  # those of such pools whose turn it is, with a time limit
        self._window = 1  # how many of a pool may be trying

    def any_due(self, now_s: float) -> bool:
        return bool(self._ended(1, now_s))

    def due(self, now_s: float) -> list[EquivalenceClass]:
        """The classes to wake: the first of each line that has no scout."""
        self._waiting = {line: entry for line, entry in self._waiting.items() if entry.awaits_turn}
        self._crowded = set()
        firsts: dict[tuple[str, str], tuple[Any, Entry, EquivalenceClass]] = {}
        for equals in self._ended(sys.maxsize, now_s):
            entry = equals.members.first()
            assert entry is not None and entry.ticket is not None
            line, order = (entry.ticket.pool, entry.ticket.line), (entry.ticket.rank, entry.order)
            self._crowded.add(entry.ticket.pool)
            if line not in self._waiting and (line not in firsts or order < firsts[line][0]):
                firsts[line] = order, entry, equals
        self._waiting |= {line: entry for line, (_, entry, _) in firsts.items()}
        return [equals for _, _, equals in firsts.values()]

    def busy_pools(self, now_s: float) -> set[str]:
        self.tick(now_s)
        counts = Counter(entry.ticket.pool for entry in self.trying if entry.ticket)
        return {pool for pool, count in counts.items() if count >= self._window and pool in self._crowded}

    def called(self, entry: Entry, now_s: float) -> None:
        if entry.ticket and entry.ticket.pool in self._crowded:
            self.trying.push(entry, now_s + _MAX_TRY_S)

    def passed_over(self, busy: Container[str]) -> bool:
        """For when the plugin has no turn for the other pools' scouts. Returns whether more may come."""
        idle = {pool for pool in self._crowded if pool not in busy}
        self._waiting = {line: entry for line, entry in self._waiting.items() if line[0] not in idle}
        return bool(idle)

    def reported(self, entry: Entry, *, fitted: bool) -> None:
        if self.trying.pop(entry, None) is not None:
            self._window = min(2 * self._window, _MAX_WINDOW) if fitted else 1

    def tick(self, now_s: float) -> None:
        self.trying.pop_through(now_s)
        for entry in [entry for entry in self.trying if entry.state not in (ACTIVE, LEASED)]:
            self.trying.discard(entry)

    def _ended(self, limit: int, now_s: float) -> list[EquivalenceClass]:
        shortages = self._unschedulables.shortages
        return [] if shortages is None else shortages.ended(limit, now_s, with_tickets=True)
