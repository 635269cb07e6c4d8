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
    """A rank is INFEASIBLE or the weighted sum of the ROOM scores. Touched rows are computed again when read.

    A run of equal pods would still cost one small numpy pass each. So during a run `_next` holds each
    node's rank with one more such pod, and placing one copies a cell. The spent cells are refilled
    together, when one of them is needed.
    """

    def __init__(self, pod: Pod, plugins: NodePlugins, snapshot: Snapshot) -> None:
        self._pod, self._snapshot = pod, snapshot
        self.epoch = snapshot.epoch
        self._plugins = plugins
        self.nodes_seen = len(snapshot.changed_nodes)  # how much of `changed_nodes` it has taken in
        self.usable: Mask = self._usable(ALL_ROWS)  # by the filters that read only Node objects
        self.node_scores = self._node_scores()
        self._filters = plugins.filters_reading([Reads.ROOM], pod, snapshot)
        self._scorers = plugins.scorers_reading([Reads.ROOM], pod, snapshot)
        self._rank: Ints | None = None
        self._next: Ints | None = None
        self._capacity: Ints | None = None
        self._spent = array("q")
        self._rank_at = self._capacity_at = 0  # how much of `touched` each has taken in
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

    def take_node_changes(self) -> None:
        changed = self._snapshot.changed_nodes[self.nodes_seen :]
        rows = np.frombuffer(changed, np.int64)
        self.usable[rows] = self._usable(rows)
        self.node_scores = self._node_scores()
        self.nodes_seen += len(changed)
        self.cluster_plugins.clear()

    def ranks(self) -> Ints:
        touched, rank = self._snapshot.touched, self._rank
        behind = len(touched) - self._rank_at
        if rank is not None and not behind:
            return rank
        if behind > 1:
            self._streak = 0
        if behind > _WORTH_A_LOOKAHEAD * (1 + len(self._spent)):
            self._next = None  # Other shapes take turns with this one.
        if rank is None or behind > len(rank) // 2 + 32:
            rank = self._rank = self._compute(ALL_ROWS, 0)
            self._next = None
        elif self._next is None:
            rows = np.frombuffer(touched[self._rank_at :], np.int64)
            rank[rows] = self._compute(rows, 0)
        else:
            rows = np.frombuffer(touched[self._rank_at :] + self._spent, np.int64)
            size = len(rows)
            both = self._compute(np.concatenate((rows, rows)), np.arange(2 * size) >= size)
            rank[rows], self._next[rows] = both[:size], both[size:]
        del self._spent[:]
        self._rank_at = len(touched)
        return rank

    def look_ahead(self) -> Ints:
        """Call right after `ranks`."""
        if self._next is None:
            self._next = self._compute(ALL_ROWS, 1)
        return self._next

    def placed(self, row: int) -> None:
        """Says that the snapshot's last change was one more pod of this shape on `row`."""
        last = len(self._snapshot.touched) - 1
        if self._rank is None or self._rank_at != last or self.epoch != self._snapshot.epoch:
            return
        if self._next is None:
            self._streak += 1
            if self._streak >= RUN_FOR_LOOKAHEAD:
                self.look_ahead()
        elif (rank := self._next.item(row)) != _UNKNOWN:
            self._rank[row], self._next[row] = rank, _UNKNOWN
            self._spent.append(row)
            self._rank_at += 1
            if self._capacity is not None and self._capacity_at == last:
                self._capacity[row] -= 1
                self._capacity_at += 1

    def place_nominated(self, pods: list[Pod], rows: Ints | None) -> int:
        """Adds the first pods to the trial, for as long as each has room on its nominated node.

        Returns how many that were. It needs no ranks, and places none unless the capacity is exact.
        """
        if not (pods[0].nominated_node and all(plugin.checks_only_room for plugin in self._filters)):
            return 0
        capacity, row_of = self.capacity(), self._snapshot.row_of
        allowed = range(len(capacity)) if rows is None else set(rows.tolist())
        chosen: list[int] = []
        taken: dict[int, int] = {}
        for pod in pods:
            row = row_of.get(pod.nominated_node, -1)
            if row not in allowed or (count := taken.get(row, 0)) >= capacity.item(row):
                break
            taken[row] = count + 1
            chosen.append(row)
        self._snapshot.add_all(pods, chosen)
        return len(chosen)

    def place_run(self, pods: list[Pod], rows: Ints | None) -> int:
        """Adds the first pods to the trial, each on its nominated or best row, until a spent cell is needed.

        Returns how many that were: 0 if none fits. It goes by the ranks alone. Nominated pods come first.
        """
        rank, next_cells, row_of = self.ranks(), self.look_ahead().data, self._snapshot.row_of
        among, row_at = (rank, range(len(rank))) if rows is None else (rank[rows], rows.tolist())
        if not len(among):
            return 0
        best, cells, rank_cells = among.argmax, among.data, rank.data
        by_name = rows is not None and pods[0].nominated_node
        places = {row: place for place, row in enumerate(row_at)} if by_name else {}
        chosen: list[int] = []
        for pod in pods:
            place = row_of.get(pod.nominated_node)
            if place is not None and rows is not None:
                place = places.get(place)
            if place is None or cells[place] == INFEASIBLE:
                place = int(best())
            if cells[place] == INFEASIBLE:
                break
            chosen.append(row := row_at[place])
            if next_cells[row] == _UNKNOWN:
                break
            rank_cells[row] = cells[place] = next_cells[row]
            next_cells[row] = _UNKNOWN
            self._spent.append(row)
            self._rank_at += 1
        self._snapshot.add_all(pods, chosen)
        return len(chosen)

    def capacity(self) -> Ints:
        """How many more such pods each node takes, going by the node alone."""
        touched = self._snapshot.touched
        behind = len(touched) - self._capacity_at
        if self._capacity is None or (behind and len(self._capacity) < 2 * behind + _WORTH_A_LOOKAHEAD):
            self._capacity = self._compute_capacity(ALL_ROWS)
        elif behind:
            rows = np.frombuffer(touched[self._capacity_at :], np.int64)
            self._capacity[rows] = self._compute_capacity(rows)
        self._capacity_at = len(touched)
        return self._capacity

    def _compute_capacity(self, rows: Ints | slice) -> Ints:
        nodes, capacity = Nodes(self._snapshot, rows), self.usable[rows] * UNLIMITED
        for plugin in self._filters:
            if (bound := plugin.capacity(self._pod, nodes)) is not None:
                np.minimum(capacity, bound, out=capacity)
            if bound is None or not plugin.checks_only_room:
                for rejection in plugin.filter(self._pod, nodes):
                    capacity[rejection.nodes] = 0
        return capacity

    def _compute(self, rows: Ints | slice, extra: Ints | int) -> Ints:
        pod, snapshot = self._pod, self._snapshot
        nodes = Nodes(snapshot, rows, None if isinstance(extra, int) and not extra else (pod.shape, extra))
        rejected = ~self.usable[rows]
        for plugin in self._filters:
            for rejection in plugin.filter(pod, nodes):
                rejected |= rejection.nodes
        if len(rejected) < _WORTH_A_LOOKAHEAD or np.count_nonzero(rejected) < len(rejected) // 2:
            return self._scores(nodes, rejected)
        # On a full cluster, few nodes are worth a score.
        rank, passed = np.full(len(rejected), INFEASIBLE, np.int32), np.flatnonzero(~rejected)
        if len(passed):
            plus = (pod.shape, extra if isinstance(extra, int) else extra[passed])
            few = Nodes(snapshot, passed if isinstance(rows, slice) else rows[passed], plus)
            rank[passed] = self._scores(few, rejected[passed])
        return rank

    def _scores(self, nodes: Nodes, rejected: Mask) -> Ints:
        rank = np.zeros(len(rejected), np.int32)
        for scorer, weight in self._scorers:
            scores = scorer.score(self._pod, nodes)
            if len(rank) and scores.min() < 0:  # That is harmless on a node that was rejected.
                checked(scorer, scores[~rejected])
            np.add(rank, scores if weight == 1 else scores * weight, out=rank, casting="unsafe")
        rank[rejected] = INFEASIBLE
        return rank


def _varies(scores: Ints, usable: Mask) -> bool:
    scores = scores[usable]
    return bool(len(scores) and scores.min() != scores.max())
