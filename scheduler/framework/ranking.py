"""The per-shape cache: each node's verdict and score from the plugins that read only that node."""

from array import array

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.shape import Shape
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.interface import Filter, Reads, Score
from scheduler.framework.node_plugins import NodePlugins
from scheduler.framework.nodes import ALL_ROWS, Nodes
from scheduler.framework.scores import checked

INFEASIBLE = -1
UNLIMITED = 2**30
_UNKNOWN = -2
RUN_FOR_LOOKAHEAD = 3  # equal pods
_WORTH_A_LOOKAHEAD = 200  # rows that can be scored in the time that one pass takes to start


class Ranking:
    """`rank` is INFEASIBLE or the weighted sum of the ROOM scores. Only touched rows are computed again.

    A run of equal pods would still cost one small numpy pass each. So during a run `_next` holds each
    node's rank with one more such pod, and placing one copies a cell. The spent cells are refilled
    together, when one of them is needed.
    """

    def __init__(self, pod: Pod, plugins: NodePlugins, snapshot: Snapshot) -> None:
        self._pod, self._snapshot = pod, snapshot
        self.epoch = snapshot.epoch
        self._plugins = plugins
        self._nodes_seen = len(snapshot.changed_nodes)  # how much of `changed_nodes` it has taken in
        self.usable: Mask = self._usable(ALL_ROWS)  # by the filters that read only Node objects
        self.node_scores = self._node_scores()
        self._filters = plugins.filters_reading([Reads.ROOM], pod, snapshot)
        self._scorers = plugins.scorers_reading([Reads.ROOM], pod, snapshot)
        self.rank = self._compute(ALL_ROWS, 0)
        self._next: Ints | None = None
        self._capacity: Ints | None = None
        self._spent = array("q")
        self.cursor = len(snapshot.touched)  # how much of `touched` it has taken in
        self._streak = 0
        # The PODS and CLUSTER plugins that apply, by shape and labels, as of the snapshot's `rules_epoch`.
        self.cluster_plugins: dict[
            Shape, dict[object, tuple[int, list[Filter], list[tuple[Score, int]]]]
        ] = {}

    def _usable(self, rows: Ints | slice) -> Mask:
        pod, snapshot = self._pod, self._snapshot
        usable: Mask = snapshot.present[rows].copy()
        for plugin in self._plugins.filters_reading([Reads.NODES], pod, snapshot):
            for rejection in plugin.filter(pod, Nodes(snapshot, rows)):
                usable &= ~rejection.nodes
        return usable

    def _node_scores(self) -> list[tuple[Score, int, Ints]]:
        """Without those that are the same everywhere, which cannot change the order."""
        return [
            (plugin, weight, raw)
            for plugin, weight in self._plugins.scorers_reading([Reads.NODES], self._pod, self._snapshot)
            if _varies(raw := plugin.score(self._pod, Nodes(self._snapshot)), self.usable)
        ]

    def refresh(self) -> None:
        if changed := self._snapshot.changed_nodes[self._nodes_seen :]:
            rows = np.frombuffer(changed, np.int64)
            self.usable[rows] = self._usable(rows)
            self.node_scores = self._node_scores()
            self._nodes_seen += len(changed)
            self.cluster_plugins.clear()
        touched = self._snapshot.touched
        behind = len(touched) - self.cursor
        if behind > 1:
            self._streak = 0
        if behind > _WORTH_A_LOOKAHEAD * (1 + len(self._spent)):
            self._next = None  # Other shapes take turns with this one.
        if behind > len(self.rank) // 2 + 32:
            self.rank = self._compute(ALL_ROWS, 0)
            self._next = self._capacity = None
        elif self._next is None:
            rows = np.frombuffer(touched[self.cursor :], np.int64)
            self.rank[rows] = self._compute(rows, 0)
            self._refresh_capacity(rows)
        else:
            rows = np.frombuffer(touched[self.cursor :] + self._spent, np.int64)
            count = len(rows)
            both = self._compute(np.concatenate((rows, rows)), np.arange(2 * count) >= count)
            self.rank[rows], self._next[rows] = both[:count], both[count:]
            self._refresh_capacity(rows)
        del self._spent[:]
        self.cursor = len(touched)

    def look_ahead(self) -> None:
        if self._next is None:
            self._next = self._compute(ALL_ROWS, 1)

    def placed(self, row: int) -> None:
        """Says that the snapshot's last change was one more pod of this shape on `row`."""
        if self.cursor != len(self._snapshot.touched) - 1 or self.epoch != self._snapshot.epoch:
            return
        if self._next is None:
            self._streak += 1
            if self._streak >= RUN_FOR_LOOKAHEAD:
                self.look_ahead()
        elif (rank := self._next.item(row)) != _UNKNOWN:
            self.rank[row], self._next[row] = rank, _UNKNOWN
            self._spent.append(row)
            self.cursor += 1
            if self._capacity is not None:
                self._capacity[row] -= 1

    def capacity(self) -> Ints:
        """How many more such pods each node takes, going by the node alone."""
        if self._capacity is None:
            self._capacity = self._compute_capacity(ALL_ROWS)
        return self._capacity

    def _refresh_capacity(self, rows: Ints) -> None:
        if self._capacity is not None:
            self._capacity[rows] = self._compute_capacity(rows)

    def _compute_capacity(self, rows: Ints | slice) -> Ints:
        capacity = np.where(self.rank[rows] == INFEASIBLE, 0, UNLIMITED)
        for plugin in self._filters:
            if (bound := plugin.capacity(self._pod, Nodes(self._snapshot, rows))) is not None:
                np.minimum(capacity, bound, out=capacity)
        return capacity

    def _compute(self, rows: Ints | slice, extra: Ints | int) -> Ints:
        pod = self._pod
        nodes = Nodes(
            self._snapshot, rows, None if isinstance(extra, int) and not extra else (pod.shape, extra)
        )
        rejected = ~self.usable[rows]
        for plugin in self._filters:
            for rejection in plugin.filter(pod, nodes):
                rejected |= rejection.nodes
        rank = np.zeros(len(rejected), np.int32)
        for scorer, weight in self._scorers:
            scores = scorer.score(pod, nodes)
            if len(rank) and scores.min() < 0:  # That is harmless on a node that was rejected.
                checked(scorer, scores[~rejected])
            np.add(rank, scores if weight == 1 else scores * weight, out=rank, casting="unsafe")
        rank[rejected] = INFEASIBLE
        return rank


def _varies(scores: Ints, usable: Mask) -> bool:
    scores = scores[usable]
    return bool(len(scores) and scores.min() != scores.max())
