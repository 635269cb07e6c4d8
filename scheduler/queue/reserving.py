"""Which gang may reserve room: the first blocked one in queue order, once it has waited long enough."""

from scheduler.queue.entry import Entry
from scheduler.queue.heap import Heap


class Reserving:
    def __init__(self, after_s: float | None) -> None:
        """`after_s` None turns reservations off."""
        self._after_s = after_s
        self._blocked: Heap[Entry] = Heap()
        self.entry: Entry | None = None

    def block(self, entry: Entry, now_s: float) -> None:
        if self._after_s is not None:
            if entry.blocked_since_s is None:
                entry.blocked_since_s = now_s
            self._blocked.push(entry, entry.order)

    def unblock(self, entry: Entry) -> None:
        self._blocked.discard(entry)
        if self.entry is entry:
            self.entry = None

    def resume(self, entry: Entry) -> None:
        """For a reservation that the queue finds when it starts."""
        if self.entry is None and self._after_s is not None:
            self.entry, entry.blocked_since_s = entry, 0.0

    def next_deadline_s(self) -> float | None:
        first = self._blocked.first()
        if first is None or first is self.entry or first.blocked_since_s is None or self._after_s is None:
            return None
        if self.entry is not None and self.entry.order < first.order:
            return None  # The holder was resumed, and has not been tried yet.
        return first.blocked_since_s + self._after_s

    def choose(self, now_s: float) -> list[Entry]:
        """Returns the entries that gain or lose the right, each of which needs an attempt."""
        deadline_s = self.next_deadline_s()
        if deadline_s is None or deadline_s > now_s:
            return []
        before, self.entry = self.entry, self._blocked.first()
        return [entry for entry in (before, self.entry) if entry is not None]
