"""Whose turn it is to reserve room.

Blocked units that select the same nodes stand in one line, and only one of a line reserves: the first in
queue order, once it has waited long enough. It takes over from the line's holder only after its attempt
has shown that a reservation would help it. Between lines, the scheduler sees to it that none compete.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from muster_core.model.pod_lists import shapes_of
from muster_core.model.shape import Shape
from scheduler.heap import Heap
from scheduler.queue.entry import Entry

MAX_LINES_WITH_A_TURN = 32
_BARRED_FOR_S = 30.0  # at first. It doubles, for each try costs a pass over the cluster's pods.
_MAX_DOUBLINGS = 4


@dataclass(eq=False)
class _Line:
    selection: Hashable
    blocked: Heap[Entry] = field(default_factory=Heap)
    holder: Entry | None = None


class Reserving:
    def __init__(self, after_s: float | None) -> None:
        """`after_s` None turns reservations off."""
        self._after_s = after_s
        self._lines: dict[Hashable, _Line] = {}
        self._line_of: dict[Entry, _Line] = {}
        self._barred: Heap[Entry] = Heap()
        self._changed = False
        self._holders: list[Entry] = []
        self.turns: dict[Entry, None] = {}  # those that may reserve, in queue order
        self.waits: Heap[_Line] = Heap()  # by the time at which its first may reserve

    def block(self, entry: Entry, now_s: float) -> None:
        """For a unit that did not fit."""
        if self._after_s is None:
            return
        if entry.may_reserve_at_s is None:
            entry.may_reserve_at_s = now_s + self._after_s
        self._barred.discard(entry)
        line = self._line_of.get(entry)
        if line is None:
            selection = _selection(entry)
            line = self._line_of[entry] = self._lines.setdefault(selection, _Line(selection))
        line.blocked.push(entry, entry.order)
        if entry.had_turn and entry in self.turns:
            line.holder = entry
        self._changed = True

    def resume(self, entry: Entry) -> None:
        """For a reservation that the queue finds when it starts."""
        entry.may_reserve_at_s = 0.0
        self.block(entry, 0.0)
        if (line := self._line_of.get(entry)) is not None and line.holder is None:
            line.holder = entry

    def unblock(self, entry: Entry) -> None:
        if entry.may_reserve_at_s is None:  # It has never been blocked.
            return
        self._barred.discard(entry)
        if (line := self._line_of.pop(entry, None)) is not None:
            line.blocked.discard(entry)
            if line.holder is entry:
                line.holder = None
            if not line.blocked:
                del self._lines[line.selection]
            self._changed = True

    def reorder(self, entry: Entry) -> None:
        if (line := self._line_of.get(entry)) is not None:
            line.blocked.move(entry, entry.order)
            self._changed = True

    def bar(self, entry: Entry, equals: Iterable[Entry], now_s: float) -> None:
        """For a unit that no reservation would help. Later it asks again, on behalf of its equals too."""
        at_s = now_s + _BARRED_FOR_S * 2 ** min(entry.times_barred, _MAX_DOUBLINGS)
        entry.times_barred += 1
        for member in (entry, *equals):
            self.unblock(member)
            member.may_reserve_at_s = at_s
        self._barred.push(entry, at_s)

    def room_changed(self, now_s: float) -> None:
        for entry in self._barred.pop_through(now_s):
            entry.had_turn = False
            self.block(entry, now_s)

    def choose(self, now_s: float) -> list[Entry]:
        """Brings `turns` up to date. Returns the entries that need an attempt because of that."""
        if not (self._changed or (self.waits and self.waits.first_order() <= now_s)):
            return []
        lines = []
        self.waits.clear()
        for line in self._lines.values():
            first, turns = line.blocked.first(), [line.holder] if line.holder else []
            assert first is not None and first.may_reserve_at_s is not None
            if first.may_reserve_at_s > now_s:
                self.waits.push(line, first.may_reserve_at_s)
            elif first is not line.holder:
                turns.insert(0, first)
            if turns:
                lines.append(turns)
        lines.sort(key=lambda turns: turns[0].order)
        chosen = sorted(
            (entry for turns in lines[:MAX_LINES_WITH_A_TURN] for entry in turns),
            key=lambda entry: entry.order,
        )
        before, self.turns = self.turns, dict.fromkeys(chosen)
        self._changed = False
        lost = [entry for entry in before if entry not in self.turns and entry in self._line_of]
        return [*lost, *(entry for entry in chosen if entry not in before), *self._behind_a_change(chosen)]

    def _behind_a_change(self, chosen: list[Entry]) -> list[Entry]:
        """The holders for which a reservation ahead has come or gone."""
        before, self._holders = (
            self._holders,
            [entry for entry in chosen if self._line_of[entry].holder is entry],
        )
        return [
            entry
            for index, entry in enumerate(self._holders)
            if entry in before and before[: before.index(entry)] != self._holders[:index]
        ]


def _selection(entry: Entry) -> Hashable:
    """Equal for units that can use much the same nodes."""
    return frozenset(map(_selection_of, shapes_of(entry.pods)))


@lru_cache(maxsize=1024)
def _selection_of(shape: Shape) -> Hashable:
    extended = frozenset(name for name in shape.requests if "/" in name)
    return shape.node_selector, shape.node_terms, shape.tolerations, extended
