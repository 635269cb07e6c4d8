"""Which of the entries that may be tried is leased next."""

from muster_core.model.pod_lists import nominated_nodes
from scheduler.heap import Heap
from scheduler.queue.entry import ACTIVE, BACKOFF, GATED, LEASED, UNSCHEDULABLE, Entry, State

_EXTRAS_KEEP_THEIR_PLACE_S = 1.0
_IN_LINE = (ACTIVE, BACKOFF, UNSCHEDULABLE)


class Line:
    """Call `leave` before an entry's state changes, and `enter` afterwards."""

    def __init__(self, *, strict: bool) -> None:
        """With `strict`, nothing passes an entry that waits."""
        self._strict = strict
        self._active: Heap[Entry] = Heap()
        self._woken: Heap[Entry] = Heap()  # in backoff, but they may be taken early
        self._costly: Heap[Entry] = Heap()  # likewise, but only by an idle scheduler
        self._all: Heap[Entry] = Heap()  # in strict order: those that nothing may pass
        self._minimums: dict[Entry, int] = {}  # neither gated nor extras; with their rank
        self._minimums_by_rank: dict[int, int] = {}
        self.minimum_only: Heap[Entry] = Heap()  # leased to place no extras yet, with a time limit

    def leave(self, entry: Entry) -> None:
        if entry.state is ACTIVE:
            self._active.discard(entry)
        elif entry.state is BACKOFF:
            self._woken.discard(entry)
            self._costly.discard(entry)
        elif entry.state is LEASED:
            self.minimum_only.pop(entry, None)

    def enter(self, entry: Entry, now_s: float) -> None:
        state = entry.state
        if state is ACTIVE:
            self._active.push(entry, entry.order)
        elif state is BACKOFF and entry.may_skip_backoff:
            (self._costly if entry.costly else self._woken).push(entry, entry.order)
        if state is not LEASED:
            self._count_minimum(entry, state)
        elif entry.has_extras and self._minimums_by_rank[self._minimums[entry]] > 1:
            self.minimum_only.push(entry, now_s + _EXTRAS_KEEP_THEIR_PLACE_S)
        if self._strict:
            self._keep_place(entry)

    def reorder(self, entry: Entry) -> None:
        for heap in (self._active, self._woken, self._costly):
            heap.move(entry, entry.order)
        if self._strict:
            self._keep_place(entry)

    def first(self, *, idle: bool) -> Entry | None:
        """`idle`: the scheduler that asks had nothing else to do."""
        if self._strict:
            entry = self._all.first()
            return entry if entry and self._is_ready(entry) else None
        entry, woken = self._active.first(), self._woken.first()
        if entry is None:
            entry = (woken or self._costly.first()) if idle else None
        elif woken is not None and woken.order < entry.order and _outranks(woken, entry):
            entry = woken  # A backoff must not hand its room to work that matters less.
        # Nor may a lower priority take the room of extras that have stepped back for a moment.
        if entry and self.minimum_only and any(gang.priority > entry.priority for gang in self.minimum_only):
            return None
        return entry

    def _is_ready(self, entry: Entry) -> bool:
        return entry in self._active or entry in self._woken or entry in self._costly

    def _keep_place(self, entry: Entry) -> None:
        if entry.state in _IN_LINE:
            # One that has evicted was first in line then. If it fell behind, it would evict for ever.
            nominated = bool(nominated_nodes(entry.pods))
            if nominated or not entry.extra or self._is_ready(entry):  # Extras that wait hold nobody up.
                self._all.push(entry, (not nominated, entry.order))
                return
        self._all.discard(entry)

    def _count_minimum(self, entry: Entry, state: State | None) -> None:
        if (rank := self._minimums.pop(entry, None)) is not None:
            self._minimums_by_rank[rank] -= 1
            if not self._minimums_by_rank[rank]:
                del self._minimums_by_rank[rank]
        if not (entry.extra or state is None or state is GATED):
            rank = self._minimums[entry] = 0 if self._strict else entry.priority
            self._minimums_by_rank[rank] = self._minimums_by_rank.get(rank, 0) + 1


def _outranks(entry: Entry, other: Entry) -> bool:
    return (entry.priority, not entry.extra) > (other.priority, not other.extra)
