"""How much of one resource is in use, held and stranded, and how many pods wait, over time."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

_MAX_BUCKETS = 800
_FIRST_WIDTH_S = 0.01
_MAX_STEPS = 4096


class Levels(NamedTuple):
    capacity: float = 0.0
    used: float = 0.0
    stranded: float = 0.0  # free, on nodes that are partly in use
    held: float = 0.0  # free, but kept for a nominated pod
    waiting: float = 0.0  # pods
    down: float = 0.0  # the capacity of nodes that are not ready
    used_down: float = 0.0  # the part of `used` that is on those, where nobody knows whether it runs

    @property
    def working(self) -> float:
        return self.used - self.used_down


class Series(NamedTuple):
    """Means over equal steps of time, from time 0."""

    step_s: float
    levels: list[Levels]


class Usage:
    """Memory does not grow with time: when the buckets run out, neighbours are joined."""

    def __init__(self) -> None:
        # For each: its capacity, what is used, what nominated pods want, and 1 if it is down.
        self._nodes: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0, 0, 0])
        self._capacity = self._used = self._stranded = self._held = self._down = self._used_down = 0.0
        self.waiting = 0
        self.time_s = 0.0
        self._width_s = _FIRST_WIDTH_S
        self._buckets = np.zeros((_MAX_BUCKETS, len(Levels._fields)))
        self._steps: list[tuple[float, ...]] = []  # not yet in the buckets: when each began, and its levels
        self.used_s = self.used_down_s = self.capacity_s = 0.0  # integrals so far

    def set_capacity(self, node: str, capacity: float) -> None:
        self.change(node, capacity=capacity - self._nodes[node][0])

    def set_down(self, node: str, down: bool) -> None:
        room = self._nodes[node]
        self._count(room, -1)
        room[3] = down
        self._count(room, 1)

    def change(self, node: str, used: float = 0, wanted: float = 0, capacity: float = 0) -> None:
        self._change(self._nodes[node], used, wanted, capacity)

    def _change(self, room: list[float], used: float, wanted: float, capacity: float = 0) -> None:
        self._count(room, -1)
        room[0] += capacity
        room[1] += used
        room[2] += wanted
        self._count(room, 1)

    def use(self, nodes: Collection[str], amount: float, wanted: float = 0) -> None:
        """`change` for each, with a short cut for a node that is up and not overfull."""
        count = len(nodes)  # that take the short cut
        entered: float = 0  # the capacity of the nodes that it is the first or the last on
        for room in map(self._nodes.__getitem__, nodes):
            capacity, before, wished, down = room
            if down or before > capacity or (after := before + amount) > capacity:
                self._change(room, amount, wanted)
                count -= 1
                continue
            if wished or wanted:
                room[2] += wanted
                self._held += min(room[2], capacity - after) - min(wished, capacity - before)
            room[1] = after
            if not before:
                entered += capacity
            if not after:
                entered -= capacity
        self._used += amount * count
        self._stranded += entered - amount * count

    def _count(self, room: list[float], sign: int) -> None:
        capacity, used, wanted, down = room
        self._capacity += sign * capacity
        if down:
            self._down += sign * capacity
            self._used += sign * min(used, capacity)
            self._used_down += sign * min(used, capacity)
            return
        if used >= capacity:
            self._used += sign * capacity
            return
        if used:
            self._used += sign * used
            self._stranded += sign * (capacity - used)
        if wanted:
            self._held += sign * min(wanted, capacity - used)

    def advance(self, time_s: float) -> None:
        if (span_s := time_s - self.time_s) <= 0:
            return
        capacity, used, used_down = self._capacity, self._used, self._used_down
        self._steps.append(
            (self.time_s, capacity, used, self._stranded, self._held, self.waiting, self._down, used_down)
        )
        self.used_s += used * span_s
        self.used_down_s += used_down * span_s
        self.capacity_s += capacity * span_s
        self.time_s = time_s
        if len(self._steps) == _MAX_STEPS:
            self._fold()

    def _fold(self) -> None:
        """Adds the steps to the buckets."""
        if not self._steps:
            return
        steps, self._steps = np.array(self._steps, float), []
        while self.time_s > self._width_s * _MAX_BUCKETS:
            joined = self._buckets[::2] + self._buckets[1::2]
            self._buckets, self._width_s = np.concatenate((joined, np.zeros_like(joined))), 2 * self._width_s
        starts_s, edges_s = steps[:, 0], np.arange(_MAX_BUCKETS) * self._width_s
        cuts_s = np.sort(
            np.concatenate((starts_s, edges_s[(edges_s > starts_s[0]) & (edges_s < self.time_s)]))
        )
        levels = steps[starts_s.searchsorted(cuts_s, "right") - 1, 1:]
        areas = levels * np.diff(cuts_s, append=self.time_s)[:, None]
        np.add.at(self._buckets, edges_s.searchsorted(cuts_s, "right") - 1, areas)

    def integrals(self) -> Levels:
        self._fold()
        return Levels(*self._buckets.sum(axis=0).tolist())

    def series(self) -> Series:
        self._fold()
        spans_s = np.minimum(self.time_s - np.arange(_MAX_BUCKETS) * self._width_s, self._width_s)
        begun = spans_s > 1e-9
        means = self._buckets[begun] / spans_s[begun, None]
        return Series(self._width_s, list(map(Levels._make, means.tolist())))
