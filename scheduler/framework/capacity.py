"""How many more pods of one shape each node takes, going by the node alone."""

import numpy as np

from muster_core.model.pod import Pod
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.by_room import ByRoom
from scheduler.framework.interface import Filter
from scheduler.framework.nodes import ALL_ROWS, ROWS_PER_PASS, Nodes

UNLIMITED = 2**30


class Capacity:
    """Touched rows are computed again when read."""

    def __init__(self, pod: Pod, filters: list[Filter], usable: Mask, snapshot: Snapshot) -> None:
        self._pod, self._filters, self._usable, self._snapshot = pod, filters, usable, snapshot
        self.is_exact = all(plugin.checks_only_room for plugin in filters)
        self._known = ByRoom(snapshot, usable, 0, filters)
        self._column: Ints | None = None
        self._seen = 0  # how much of the snapshot's `touched` it has taken in

    def column(self) -> Ints:
        touched, column = self._snapshot.touched, self._column
        behind = len(touched) - self._seen
        if column is not None and not behind:
            return column
        few = self._known.few_rows(self._seen)
        if column is None or not (few and self._known.fill(column, few)):
            if column is None or len(column) < 2 * behind + ROWS_PER_PASS:
                column = self._column = self._compute(ALL_ROWS)
            else:
                rows = np.frombuffer(touched[self._seen :], np.int64)
                column[rows] = self._compute(rows)
            self._known.learn(column, few)
        self._seen = len(touched)
        return column

    def placed(self, row: int) -> None:
        """Says that the snapshot's last change was one more such pod on `row`."""
        if self._column is not None and self._seen == len(self._snapshot.touched) - 1:
            self._column[row] -= 1
            self._seen += 1

    def _compute(self, rows: Ints | slice) -> Ints:
        nodes, capacity = Nodes(self._snapshot, rows), self._usable[rows] * UNLIMITED
        for plugin in self._filters:
            if (bound := plugin.capacity(self._pod, nodes)) is not None:
                np.minimum(capacity, bound, out=capacity)
            if bound is None or not plugin.checks_only_room:
                for rejection in plugin.filter(self._pod, nodes):
                    capacity[rejection.nodes] = 0
        return capacity
