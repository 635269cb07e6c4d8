"""What a filter or a scorer sees of the nodes: columns, with one element a node."""

from collections.abc import Callable
from typing import Any

import numpy as np

from muster_core.model.shape import Shape
from scheduler.cache.columns import MAX_INT64_SUM, Domains, Ints, amounts_of
from scheduler.cache.snapshot import Snapshot

ALL_ROWS = slice(None)
ROWS_PER_PASS = 200  # can be judged in the time that one pass of the plugins takes to start


class Nodes:
    """The nodes that a plugin is asked about. Every array in or out has one element for each."""

    __slots__ = ("_allocatable", "_amounts", "_extra", "_requested", "rows", "snapshot")

    def __init__(
        self, snapshot: Snapshot, rows: Ints | slice = ALL_ROWS, plus: tuple[Shape, Ints | int] | None = None
    ) -> None:
        """`plus` imagines that many more pods of a shape on each node."""
        self.snapshot = snapshot
        self.rows = rows
        self._allocatable: dict[str, Ints] = {}  # Several plugins ask for the same few columns.
        self._requested: dict[str, Ints] = {}
        self._amounts, self._extra = (amounts_of(plus[0]), plus[1]) if plus else ({}, 0)

    def __len__(self) -> int:
        return len(self.allocatable("pods"))

    def allocatable(self, resource: str) -> Ints:
        column = self._allocatable.get(resource)
        if column is None:
            column = self._allocatable[resource] = self.snapshot.allocatable(resource)[self.rows]
        return column

    def requested(self, resource: str) -> Ints:
        column = self._requested.get(resource)
        if column is None:
            column = self.snapshot.requested(resource)[self.rows]
            if column.dtype.hasobject:  # Plugins get int64. Such a node is far beyond full either way.
                column = np.minimum(column, MAX_INT64_SUM).astype(np.int64)
            if amount := self._amounts.get(resource):
                column = column + amount * self._extra
            self._requested[resource] = column
        return column

    def map_label(self, key: str, judge: Callable[[str | None], Any]) -> Ints:
        """Asks `judge` once for each value of a node label, and with None for nodes that lack it."""
        return self.by_domain(self.snapshot.label(key), judge)

    def by_domain(self, domains: Domains, judge: Callable[[Any], Any]) -> Ints:
        return np.array([judge(name) for name in domains.names])[domains.codes[self.rows]]
