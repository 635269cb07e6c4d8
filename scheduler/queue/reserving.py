"""Who may reserve room.

Blocked units that select the same nodes are contenders, and only one of them reserves: the first in queue
order, once it has waited long enough. It takes over from the holder only after its attempt has shown that a
reservation would help it. The scheduler sees to it that reservers with different selections do not compete.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from muster_core.model.pod_lists import shapes_of
from muster_core.model.shape import Shape
from scheduler.heap import Heap
from scheduler.queue.entry import Entry

MAX_SELECTIONS = 32
_SUSPENDED_FOR_S = 30.0  # at first. It doubles, for each try costs a pass over the cluster's pods.
_MAX_DOUBLINGS = 4


@dataclass(eq=False)
class _Contenders:
    selection: Hashable
    blocked: Heap[Entry] = field(default_factory=Heap)
    holder: Entry | None = None


class Reserving:
    def __init__(self, after_s: float | None) -> None:
        """`after_s` None turns reservations off."""
        self._after_s = after_s
        self._by_selection: dict[Hashable, _Contenders] = {}
        self._contenders_of: dict[Entry, _Contenders] = {}
        self._suspended: Heap[Entry] = Heap()
        self._changed = False
        self._holders: list[Entry] = []
        self.reservers: dict[Entry, None] = {}  # those that may reserve, in queue order
        self.waits: Heap[_Contenders] = Heap()  # by the time at which its first may reserve

    def block(self, entry: Entry, now_s: float) -> None:
        """For a unit that did not fit."""
        if self._after_s is None:
            return
        if entry.may_reserve_at_s is None:
            entry.may_reserve_at_s = now_s + self._after_s
        self._suspended.discard(entry)
        contenders = self._contenders_of.get(entry)
        if contenders is None:
            selection = _selection(entry)
            contenders = self._contenders_of[entry] = self._by_selection.setdefault(
                selection, _Contenders(selection)
            )
        first = contenders.blocked.first()
        contenders.blocked.push(entry, entry.order)
        if entry.could_reserve and entry in self.reservers:
            contenders.holder = entry
        self._changed |= entry in self.reservers or entry in (first, contenders.blocked.first())

    def resume(self, entry: Entry) -> None:
        """For a reservation that the queue finds when it starts."""
        entry.may_reserve_at_s = 0.0
        self.block(entry, 0.0)
        if (contenders := self._contenders_of.get(entry)) is not None and contenders.holder is None:
            contenders.holder, self._changed = entry, True

    def unblock(self, entry: Entry) -> None:
        if entry.may_reserve_at_s is None:  # It has never been blocked.
            return
        self._suspended.discard(entry)
        if (contenders := self._contenders_of.pop(entry, None)) is not None:
            contenders.blocked.discard(entry)
            if contenders.holder is entry:
                contenders.holder = None
            if not contenders.blocked:
                del self._by_selection[contenders.selection]
            self._changed = True

    def reorder(self, entry: Entry) -> None:
        if (contenders := self._contenders_of.get(entry)) is not None:
            contenders.blocked.move(entry, entry.order)
            self._changed = True

    def suspend(self, entry: Entry, equals: Iterable[Entry], now_s: float) -> None:
        """For a unit that no reservation would help. Later it asks again, on behalf of its equals too."""
        at_s = now_s + _SUSPENDED_FOR_S * 2 ** min(entry.times_suspended, _MAX_DOUBLINGS)
        entry.times_suspended += 1
        for member in (entry, *equals):
            self.unblock(member)
            member.may_reserve_at_s = at_s
        self._suspended.push(entry, at_s)

    def room_changed(self, now_s: float) -> None:
        for entry in self._suspended.pop_through(now_s):
            entry.could_reserve = False
            self.block(entry, now_s)

    def choose(self, now_s: float) -> list[Entry]:
        """Brings `reservers` up to date. Returns the entries that need an attempt because of that."""
        if not (self._changed or (self.waits and self.waits.first_order() <= now_s)):
            return []
        candidates = []
        self.waits.clear()
        for contenders in self._by_selection.values():
            first, allowed = contenders.blocked.first(), [contenders.holder] if contenders.holder else []
            assert first is not None and first.may_reserve_at_s is not None
            if first.may_reserve_at_s > now_s:
                self.waits.push(contenders, first.may_reserve_at_s)
            elif first is not contenders.holder:
                allowed.insert(0, first)
            if allowed:
                candidates.append(allowed)
        candidates.sort(key=lambda allowed: allowed[0].order)
        chosen = sorted(
            (entry for allowed in candidates[:MAX_SELECTIONS] for entry in allowed),
            key=lambda entry: entry.order,
        )
        before, self.reservers = self.reservers, dict.fromkeys(chosen)
        self._changed = False
        lost = [entry for entry in before if entry not in self.reservers and entry in self._contenders_of]
        return [*lost, *(entry for entry in chosen if entry not in before), *self._behind_a_change(chosen)]

    def _behind_a_change(self, chosen: list[Entry]) -> list[Entry]:
        """The holders for which a reservation ahead has come or gone."""
        before, self._holders = (
            self._holders,
            [entry for entry in chosen if self._contenders_of[entry].holder is entry],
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
