"""A priority queue whose items can also be removed or moved."""

from collections.abc import Hashable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from typing import Any, Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Heap(Generic[T]):
    def __init__(self) -> None:
        self._heap: list[tuple[Any, int, T]] = []
        self._tickets: dict[T, int] = {}  # A heap item with another ticket has been removed.
        self._issued = 0

    def __len__(self) -> int:
        return len(self._tickets)

    def __contains__(self, item: T) -> bool:
        return item in self._tickets

    def __iter__(self) -> Iterator[T]:
        return iter(self._tickets)

    def push(self, item: T, order: Any) -> None:
        self._issued += 1
        self._tickets[item] = self._issued
        heappush(self._heap, (order, self._issued, item))
        if len(self._heap) > 2 * len(self._tickets) + 64:
            self._heap = [slot for slot in self._heap if self._tickets.get(slot[2]) == slot[1]]
            heapify(self._heap)

    def move(self, item: T, order: Any) -> None:
        """Does nothing if the item is not here."""
        if item in self._tickets:
            self.push(item, order)

    def discard(self, item: T) -> None:
        self._tickets.pop(item, None)

    def first(self) -> T | None:
        heap = self._heap
        while heap:
            _, ticket, item = heap[0]
            if self._tickets.get(item) == ticket:
                return item
            heappop(heap)
        return None

    def first_order(self) -> Any:
        return None if not self._tickets or self.first() is None else self._heap[0][0]

    def pop_through(self, order: Any) -> list[T]:
        """Takes out the items whose order is at most this."""
        items = []
        while (item := self.first()) is not None and self._heap[0][0] <= order:
            self.discard(item)
            items.append(item)
        return items


def earliest(deadlines: Iterable[float | None]) -> float | None:
    found = None
    for deadline in deadlines:
        if deadline is not None and (found is None or deadline < found):
            found = deadline
    return found
