"""What the pods on each row request: a column for each resource, which is brought up to date when read."""

from collections.abc import Callable, Mapping

import msgspec

from scheduler.cache.columns import Ints, add_at
from scheduler.cache.node_table import MAX_RESOURCE_COLUMNS

_MAX_CHANGES = 2048
_Change = tuple[Mapping[str, int], list[int], int]  # amounts, rows and sign


class _Column(msgspec.Struct, gc=False):
    sums: Ints
    seen: int  # how many of the changes it has


class Requested:
    def __init__(self, sum_up: Callable[[str], Ints]) -> None:
        """`sum_up` makes a resource's column afresh."""
        self._sum_up = sum_up
        self._columns: dict[str, _Column] = {}
        self._changes: list[_Change] = []
        self._unread: _Change | None = None  # the last, while no column has it: more such pods may join it

    def column(self, resource: str) -> Ints:
        column, count = self._columns.get(resource), len(self._changes)
        if column is None:
            if len(self._columns) >= MAX_RESOURCE_COLUMNS:
                self._columns.popitem()  # the newest: the common resources came first
            column = self._columns[resource] = _Column(self._sum_up(resource), count)
        elif column.seen < count:
            for amounts, rows, sign in self._changes[column.seen :]:
                if resource in amounts:
                    column.sums = add_at(column.sums, rows, sign * amounts[resource])
            column.seen = count
        self._unread = None
        return column.sums

    def add(self, amounts: Mapping[str, int], rows: list[int], sign: int, placed: int) -> None:
        """Takes `rows` over. `placed` is the number of pods, which is what a column costs to make afresh."""
        if (last := self._unread) is not None and last[0] is amounts and last[2] == sign:
            last[1].extend(rows)
            return
        self._unread = (amounts, rows, sign)
        self._changes.append(self._unread)
        if len(self._changes) == _MAX_CHANGES:
            kept = [name for name, column in self._columns.items() if _MAX_CHANGES - column.seen < placed]
            self._columns = {name: _Column(self.column(name), 0) for name in kept}
            self._changes, self._unread = [], None
