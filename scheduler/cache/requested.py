"""What the pods on each row request: a column for each resource, which is brought up to date when read."""

from collections.abc import Callable, Mapping

from scheduler.cache.columns import Ints, add_at
from scheduler.cache.node_table import MAX_RESOURCE_COLUMNS

_MAX_CHANGES = 2048
_Change = tuple[Mapping[str, int], list[int], int]  # amounts, rows and sign


class Requested:
    def __init__(self, sum_up: Callable[[str], Ints]) -> None:
        """`sum_up` makes a resource's column afresh."""
        self._sum_up = sum_up
        self._columns: dict[str, Ints] = {}
        self._changes: list[_Change] = []
        self._seen: dict[str, int] = {}  # how many of those each column has
        self._unread: _Change | None = None  # the last, while no column has it: more such pods may join it

    def column(self, resource: str) -> Ints:
        column = self._columns.get(resource)
        if column is None:
            if len(self._columns) >= MAX_RESOURCE_COLUMNS:
                del self._seen[self._columns.popitem()[0]]  # the common resources came first
            column = self._sum_up(resource)
        elif (seen := self._seen[resource]) == len(self._changes):
            return column
        else:
            for amounts, rows, sign in self._changes[seen:]:
                if amount := amounts.get(resource):
                    column = add_at(column, rows, sign * amount)
        self._columns[resource], self._seen[resource], self._unread = column, len(self._changes), None
        return column

    def add(self, amounts: Mapping[str, int], rows: list[int], sign: int, placed: int) -> None:
        """Takes `rows` over. `placed` is the number of pods, which is what a column costs to make afresh."""
        if (last := self._unread) is not None and last[0] is amounts and last[2] == sign:
            last[1].extend(rows)
            return
        self._unread = (amounts, rows, sign)
        self._changes.append(self._unread)
        if len(self._changes) == _MAX_CHANGES:
            kept = [name for name, seen in self._seen.items() if _MAX_CHANGES - seen < placed]
            self._columns = {name: self.column(name) for name in kept}
            self._changes, self._seen, self._unread = [], dict.fromkeys(kept, 0), None
