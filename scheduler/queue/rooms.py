"""How many nodes have each amount of room, and how many pods that makes. Equal nodes cost as much as one."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Room = tuple[int, ...]  # as `Occupancy.free` has it

_MOST_SLOTS = 2.0**20  # on one node, so that sums stay exact
_NOTHING = 1e-12
_CELLS_AT_ONCE = 2**14


class Rooms:
    """`requests` has a row for each kind of pod. An answer has its slots: with reserved room, and without."""

    def __init__(self, resources: int) -> None:
        self._index_of: dict[Room, int] = {}
        self._unused: list[int] = []
        self._free: Floats = np.zeros((0, 2, resources))
        self._nodes: Floats = np.zeros(0)

    def slots(self, requests: Floats) -> Floats:
        return _slots(self._free, self._nodes, requests)

    def change(self, nodes: dict[Room, int], requests: Floats) -> Floats:
        """Takes in so many more or fewer nodes. Returns how that changes the slots."""
        free = np.array(list(nodes), float).reshape(len(nodes), *self._free.shape[1:])
        for position, (room, count) in enumerate(nodes.items()):
            if (index := self._index_of.get(room)) is None:
                index = self._index_of[room] = self._unused_index()
                self._free[index] = free[position]
            self._nodes[index] = total = self._nodes.item(index) + count
            if not total:
                self._unused.append(self._index_of.pop(room))
        return _slots(free, np.array(list(nodes.values()), float), requests)

    def _unused_index(self) -> int:
        if not self._unused:
            size, more = len(self._nodes), len(self._nodes) // 4 + 4
            self._free = np.concatenate((self._free, np.zeros((more, *self._free.shape[1:]))))
            self._nodes = np.concatenate((self._nodes, np.zeros(more)))
            self._unused += range(size, size + more)
        return self._unused.pop()


def _slots(free: Floats, nodes: Floats, requests: Floats) -> Floats:
    # A request of nothing fits any number of times, even where nothing is free.
    amounts = np.maximum(requests.T, _NOTHING**2, order="C")[:, None, None, :]
    room = np.maximum(free.T, _NOTHING)[:, :, :, None]  # by resource, with or without reserved room, and node
    total = np.zeros((2, len(requests)))
    step = max(_CELLS_AT_ONCE // max(len(requests), 1), 1)
    for start in range(0, len(nodes), step):
        slots = (room[:, :, start : start + step] / amounts).min(axis=0, initial=_MOST_SLOTS)
        slots += 1e-6  # Rounding must never lower a bound.
        total += np.einsum("wnr,n->wr", np.floor(slots, out=slots), nodes[start : start + step])
    return total.T
