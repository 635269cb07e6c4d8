"""A priority queue whose items can also be removed or moved."""

from collections.abc import Hashable, Sequence
from heapq import heapify, heappop, heappush
from typing import Any, TypeVar

T = TypeVar("T", bound=Hashable)


class Heap(dict[T, int]):
    """As a dictionary it has each item's ticket. A slot with another ticket is void."""

    __slots__ = ("_issued", "_slots")

    def __init__(self) -> None:
        self._slots: list[tuple[Any, int, T]] = []
        self._issued = 0

    def push(self, item: T, order: Any) -> None:
        self[item] = self._issued = self._issued + 1
        heappush(self._slots, (order, self._issued, item))
        if len(self._slots) > 2 * len(self) + 64:
            self._slots = [slot for slot in self._slots if self.get(slot[2]) == slot[1]]
            heapify(self._slots)

    def move(self, item: T, order: Any) -> None:
        """Does nothing if the item is not here."""
        if item in self:
            self.push(item, order)

    def discard(self, item: T) -> None:
        self.pop(item, None)

    def first(self) -> T | None:
        while self._slots:
            _, ticket, item = self._slots[0]
            if self.get(item) == ticket:
                return item
            heappop(self._slots)
        return None

    def first_order(self) -> Any:
        return None if self.first() is None else self._slots[0][0]

    def pop_through(self, order: Any) -> list[T]:
        """Takes out the items whose order is at most this."""
        items = []
        while (item := self.first()) is not None and self._slots[0][0] <= order:
            del self[item]
            items.append(item)
        return items


def earliest(timers: Sequence[Heap[Any]]) -> float | None:
    """The first deadline of some heaps that are ordered by time."""
    return min(map(Heap.first_order, filter(None, timers))) if any(timers) else None
