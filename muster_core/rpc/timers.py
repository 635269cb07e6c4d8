"""At most one deadline a key, for synchronous code that is told the time."""

import heapq
from collections.abc import Iterator


class Timers:
    def __init__(self) -> None:
        self._due_s: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # may hold entries that `_due_s` has replaced

    def __contains__(self, key: str) -> bool:
        return key in self._due_s

    def set(self, key: str, due_s: float) -> None:
        if self._due_s.get(key) == due_s:
            return
        self._due_s[key] = due_s
        heapq.heappush(self._heap, (due_s, key))
        if len(self._heap) > 2 * len(self._due_s) + 1000:
            self._heap = sorted((due_s, key) for key, due_s in self._due_s.items())

    def set_earliest(self, key: str, due_s: float) -> None:
        self.set(key, min(due_s, self._due_s.get(key, due_s)))

    def cancel(self, key: str) -> None:
        self._due_s.pop(key, None)

    def next_s(self) -> float | None:
        heap = self._heap
        while heap and self._due_s.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else None

    def pop_due(self, now_s: float) -> Iterator[str]:
        while (due_s := self.next_s()) is not None and due_s <= now_s:
            key = heapq.heappop(self._heap)[1]
            del self._due_s[key]
            yield key
