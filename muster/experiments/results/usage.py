"""How much of one resource is in use, held and stranded, and how many pods wait, over time."""

from collections.abc import Iterable
from typing import NamedTuple

_MAX_BUCKETS = 800
_FIRST_WIDTH_S = 0.01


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
        self._nodes: dict[str, list[float]] = {}  # capacity, used, wanted by nominated pods, and 1 if down
        self._capacity = self._used = self._stranded = self._held = self._down = self._used_down = 0.0
        self.waiting = 0
        self.time_s = 0.0
        self._width_s = _FIRST_WIDTH_S
        self._buckets: list[list[float]] = []
        self.used_s = self.used_down_s = self.capacity_s = 0.0  # integrals so far

    def set_capacity(self, node: str, capacity: float) -> None:
        self.change(node, capacity=capacity - self._nodes.get(node, (0,))[0])

    def set_down(self, node: str, down: bool) -> None:
        room = self._nodes[node]
        self._count(room, -1)
        room[3] = down
        self._count(room, 1)

    def change(self, node: str, used: float = 0, wanted: float = 0, capacity: float = 0) -> None:
        room = self._nodes.get(node) or self._nodes.setdefault(node, [0, 0, 0, 0])
        self._count(room, -1)
        room[0] += capacity
        room[1] += used
        room[2] += wanted
        self._count(room, 1)

    def use(self, nodes: Iterable[str], amount: float) -> None:
        """`change` in the use of each, with a short cut for a node that is up, unwanted and not overfull."""
        for node in nodes:
            room = self._nodes.get(node)
            if room is None or room[2] or room[3] or room[1] > room[0] or room[1] + amount > room[0]:
                self.change(node, amount)
            else:
                before = room[1]
                room[1] = after = before + amount
                self._used += amount
                self._stranded += (after and room[0] - after) - (before and room[0] - before)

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
        if time_s <= self.time_s:
            return
        while time_s > self._width_s * _MAX_BUCKETS:
            self._widen()
        levels = (
            self._capacity,
            self._used,
            self._stranded,
            self._held,
            self.waiting,
            self._down,
            self._used_down,
        )
        width_s, buckets = self._width_s, self._buckets
        for index in range(int(self.time_s / width_s), int(time_s / width_s) + 1):
            span_s = min(time_s, (index + 1) * width_s) - max(self.time_s, index * width_s)
            if span_s > 0:
                while len(buckets) <= index:
                    buckets.append([0.0] * len(levels))
                bucket = buckets[index]
                for position, level in enumerate(levels):
                    bucket[position] += level * span_s
        self.used_s += self._used * (time_s - self.time_s)
        self.used_down_s += self._used_down * (time_s - self.time_s)
        self.capacity_s += self._capacity * (time_s - self.time_s)
        self.time_s = time_s

    def _widen(self) -> None:
        pairs = (self._buckets[index : index + 2] for index in range(0, len(self._buckets), 2))
        self._buckets = [list(map(sum, zip(*pair, strict=True))) for pair in pairs]
        self._width_s *= 2

    def integrals(self) -> Levels:
        return Levels(*map(sum, zip(*self._buckets, strict=True)))

    def series(self) -> Series:
        spans_s = (min(self._width_s, self.time_s - i * self._width_s) for i in range(len(self._buckets)))
        means = (
            Levels(*(area / span_s for area in bucket))
            for bucket, span_s in zip(self._buckets, spans_s, strict=True)
            if span_s > 1e-9
        )
        return Series(self._width_s, list(means))
