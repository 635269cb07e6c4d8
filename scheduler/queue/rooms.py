"""How many nodes have each amount of room, and how many pods that makes. Equal nodes cost as much as one."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Room = tuple[int, ...]  # as `Occupancy.free` has it
Requests = tuple[int, ...]  # of one pod, in the same order

_MOST_SLOTS = 2.0**20  # on one node, so that sums stay exact
_NOTHING = 1e-12
_CELLS_AT_ONCE = 2**14


class Rooms:
    """`slots` has a row for each kind of pod: how many fit with reserved room, and how many without."""

    def __init__(self, resources: int) -> None:
        self._index_of: dict[Room, int] = {}
        self._unused: list[int] = []
        self._free: Floats = np.zeros((0, 2, resources))
        self._nodes: Floats = np.zeros(0)
        self.kinds: dict[Requests, int] = {}  # with their rows
        self._amounts: Floats = np.zeros((resources, 0))
        self.slots: Floats = np.zeros((0, 2))

    def kind_of(self, requests: Requests) -> int:
        if requests not in self.kinds:
            # A request of nothing fits any number of times, even where nothing is free.
            amounts = np.maximum(np.array(requests, float), _NOTHING**2)[:, None]
            self.kinds[requests] = len(self.kinds)
            self._amounts = np.concatenate((self._amounts, amounts), axis=1)
            self.slots = np.concatenate((self.slots, _slots(self._free, self._nodes, amounts)))
        return self.kinds[requests]

    def keep_only(self, kinds: list[int]) -> None:
        """They are numbered anew, in this order."""
        requests = list(self.kinds)
        self.kinds = {requests[kind]: index for index, kind in enumerate(kinds)}
        self._amounts, self.slots = self._amounts.take(kinds, axis=1), self.slots[kinds]

    def change(self, nodes: dict[Room, int]) -> None:
        """Takes in so many more or fewer nodes."""
        free = np.maximum(np.array(list(nodes), float), _NOTHING).reshape(len(nodes), *self._free.shape[1:])
        for position, (room, count) in enumerate(nodes.items()):
            if (index := self._index_of.get(room)) is None:
                index = self._index_of[room] = self._unused_index()
                self._free[index] = free[position]
            self._nodes[index] = total = self._nodes.item(index) + count
            if not total:
                self._unused.append(self._index_of.pop(room))
        self.slots += _slots(free, np.array(list(nodes.values()), float), self._amounts)

    def _unused_index(self) -> int:
        if not self._unused:
            size, more = len(self._nodes), len(self._nodes) // 4 + 4
            self._free = np.concatenate((self._free, np.zeros((more, *self._free.shape[1:]))))
            self._nodes = np.concatenate((self._nodes, np.zeros(more)))
            self._unused += range(size, size + more)
        return self._unused.pop()


def _slots(free: Floats, nodes: Floats, amounts: Floats) -> Floats:
    step = max(_CELLS_AT_ONCE // max(amounts.shape[1], 1), 1)
    if len(nodes) > step:
        starts = range(0, len(nodes), step)
        total: Floats = np.sum(
            [_slots(free[at:][:step], nodes[at:][:step], amounts) for at in starts], axis=0
        )
        return total
    # By resource, with or without reserved room, node and kind.
    slots = np.minimum.reduce(free.T[:, :, :, None] / amounts[:, None, None, :], initial=_MOST_SLOTS)
    slots += 1e-6  # Rounding must never lower a bound.
    by_kind: Floats = nodes @ np.floor(slots, out=slots)
    return by_kind.T
