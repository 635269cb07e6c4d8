"""Which of the entries that may be tried is leased next."""

from muster_core.model.pod_lists import nominated_nodes
from scheduler.heap import Heap
from scheduler.queue.entry import ACTIVE, BACKOFF, LEASED, UNSCHEDULABLE, Entry, State
from scheduler.queue.free_room import FreeRoom

_EXTRAS_KEEP_THEIR_PLACE_S = 1.0
_IN_LINE = (ACTIVE, BACKOFF, UNSCHEDULABLE)


class Line:
    """Gangs' minimums go before the extras of their rank. The two subclasses do the rest."""

    def __init__(self) -> None:
        self._minimums: dict[int, int] = {}  # how many entries of each rank are neither gated nor extras
        self.minimum_only: Heap[Entry] = Heap()  # leased to place no extras yet, with a time limit

    def moved(self, entry: Entry, before: State | None, now_s: float) -> None:
        """Call when an entry has been given a state."""
        raise NotImplementedError

    def reorder(self, entry: Entry) -> None:
        raise NotImplementedError

    def first(self, *, idle: bool) -> Entry | None:
        """`idle`: the scheduler that asks had nothing else to do."""
        raise NotImplementedError

    def _count_minimum(self, entry: Entry, before: State | None, rank: int, now_s: float) -> None:
        state, counts, old = entry.state, self._minimums, entry.minimum_rank
        if state is LEASED:
            if entry.has_extras and old is not None and counts[old] > 1:
                self.minimum_only.push(entry, now_s + _EXTRAS_KEEP_THEIR_PLACE_S)
            return
        if before is LEASED and self.minimum_only:
            self.minimum_only.discard(entry)
        if old is not None:
            counts[old] -= 1
            if not counts[old]:
                del counts[old]
        if state in _IN_LINE and not entry.extra:
            entry.minimum_rank, counts[rank] = rank, counts.get(rank, 0) + 1
        else:
            entry.minimum_rank = None


class OpenLine(Line):
    """An entry that waits holds nobody up."""

    def __init__(self) -> None:
        super().__init__()
        self._active: Heap[Entry] = Heap()
        self._woken: Heap[Entry] = Heap()  # in backoff, but they may be taken early
        self._costly: Heap[Entry] = Heap()  # likewise, but only by an idle scheduler

    def moved(self, entry: Entry, before: State | None, now_s: float) -> None:
        if before is ACTIVE:
            del self._active[entry]
        elif before is BACKOFF:
            self._woken.discard(entry)
            self._costly.discard(entry)
        if entry.state is ACTIVE:
            self._active.push(entry, entry.order)
        elif entry.state is BACKOFF and entry.may_skip_backoff:
            (self._costly if entry.costly else self._woken).push(entry, entry.order)
        self._count_minimum(entry, before, entry.priority, now_s)

    def reorder(self, entry: Entry) -> None:
        for heap in (self._active, self._woken, self._costly):
            heap.move(entry, entry.order)

    def first(self, *, idle: bool) -> Entry | None:
        if not (self._active or self._woken or self._costly):
            return None
        entry, woken = self._active.first(), self._woken.first() if self._woken else None
        if entry is None:
            entry = (woken or self._costly.first()) if idle else None
        elif woken is not None and woken.order < entry.order and _outranks(woken, entry):
            entry = woken  # A backoff must not hand its room to work that matters less.
        # Nor may a lower priority take the room of extras that have stepped back for a moment.
        if entry and self.minimum_only and any(gang.priority > entry.priority for gang in self.minimum_only):
            return None
        return entry


class StrictLine(Line):
    """Nothing passes an entry that waits."""

    def __init__(self, free_room: FreeRoom | None) -> None:
        """With `free_room`, the first is not tried while there is plainly too little."""
        super().__init__()
        self._free_room = free_room
        self._all: Heap[Entry] = Heap()

    def moved(self, entry: Entry, before: State | None, now_s: float) -> None:
        self._count_minimum(entry, before, 0, now_s)
        self.reorder(entry)
        if self._free_room is not None and LEASED in (before, entry.state):
            self._free_room.set_leased(entry, entry.state is LEASED)

    def reorder(self, entry: Entry) -> None:
        if entry.state in _IN_LINE:
            # One that has evicted was first in line then. If it fell behind, it would evict for ever.
            nominated = bool(nominated_nodes(entry.pods))
            if nominated or not entry.extra or _is_ready(entry):  # Extras that wait hold nobody up.
                self._all.push(entry, (not nominated, entry.order))
                return
        self._all.discard(entry)

    def first(self, *, idle: bool) -> Entry | None:
        entry = self._all.first()
        if entry is None or not _is_ready(entry):
            return None
        # Extras must fail, to get out of the way.
        return None if self._free_room and not entry.extra and self._free_room.rules_out(entry) else entry


def _is_ready(entry: Entry) -> bool:
    return entry.state is ACTIVE or (entry.state is BACKOFF and entry.may_skip_backoff)


def _outranks(entry: Entry, other: Entry) -> bool:
    return (entry.priority, not entry.extra) > (other.priority, not other.extra)
