"""The per-shape cache: each node's verdict and score from the plugins that read only that node."""

from array import array
from collections.abc import Collection, Iterable, Sequence
from itertools import repeat

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.shape import Shape
from scheduler.cache.columns import Ints, Mask, fingerprint_of, least
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.by_room import ByRoom
from scheduler.framework.capacity import Capacity
from scheduler.framework.interface import Filter, Reads, Score
from scheduler.framework.node_plugins import NodePlugins
from scheduler.framework.nodes import ALL_ROWS, ROWS_PER_PASS, Nodes
from scheduler.framework.scores import checked

INFEASIBLE = -1
_UNKNOWN = -2
RUN_FOR_LOOKAHEAD = 3  # equal pods
_WORTH_A_SEARCH = 12  # pods that are placed one by one in the time that finding all the top rows takes


class Ranking:
    """A rank is INFEASIBLE or the weighted sum of the ROOM scores. Touched rows are computed again when read.

    A run of equal pods would still cost one small numpy pass each. So during a run `_next` holds each
    node's rank with one more such pod, and placing one copies a cell. The spent cells are refilled
    together, when one of them is needed.
    """

    def __init__(self, pod: Pod, plugins: NodePlugins, snapshot: Snapshot) -> None:
        self._pod, self._snapshot, self._fingerprint = pod, snapshot, fingerprint_of(pod.shape)
        self.epoch = snapshot.epoch
        self._plugins = plugins
        self.nodes_seen = len(snapshot.changed_nodes)  # how much of `changed_nodes` it has taken in
        self.usable: Mask = self._usable(ALL_ROWS)  # by the filters that read only Node objects
        self.node_scores = self._node_scores()
        self._filters = plugins.filters_reading([Reads.ROOM], pod, snapshot)
        self._scorers = plugins.scorers_reading([Reads.ROOM], pod, snapshot)
        asked = [*self._filters, *(scorer for scorer, _ in self._scorers)]
        self._known_ranks = ByRoom(snapshot, self.usable, INFEASIBLE, asked)
        self.capacity = Capacity(pod, self._filters, self.usable, snapshot)
        self._rank: Ints | None = None
        self._next: Ints | None = None
        self._spent = array("q")
        self._rank_at = 0  # how much of `touched` it has taken in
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
        few = self._known_ranks.few_rows(self._rank_at, self._spent)
        if rank is None or not (few and self._recall_ranks(rank, few)):
            rank = self._rank = self._compute_ranks(behind)
            self._known_ranks.learn(rank, few)
            if self._next is not None:
                self._known_ranks.learn(self._next, few, self._fingerprint)
        del self._spent[:]
        self._rank_at = len(touched)
        return rank

    def _recall_ranks(self, rank: Ints, rows: Collection[int]) -> bool:
        fill = self._known_ranks.fill
        return fill(rank, rows) and (self._next is None or fill(self._next, rows, self._fingerprint))

    def _compute_ranks(self, behind: int) -> Ints:
        touched, rank = self._snapshot.touched, self._rank
        if behind > ROWS_PER_PASS * (1 + len(self._spent)):
            self._next = None  # Other shapes take turns with this one.
        if rank is None or behind > len(rank) // 2 + 32:
            self._next = None
            return self._compute(ALL_ROWS, 0)
        if self._next is None:
            rows = np.frombuffer(touched[self._rank_at :], np.int64)
            rank[rows] = self._compute(rows, 0)
        else:
            rows = np.frombuffer(touched[self._rank_at :] + self._spent, np.int64)
            size = len(rows)
            both = self._compute(np.concatenate((rows, rows)), np.arange(2 * size) >= size)
            rank[rows], self._next[rows] = both[:size], both[size:]
        return rank

    @property
    def looks_ahead(self) -> bool:
        return self._next is not None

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
            self.capacity.placed(row)

    def place_nominated(self, pods: list[Pod], rows: Ints | None) -> int:
        """Adds the first pods to the trial, for as long as each has room on its nominated node.

        Returns how many that were. It needs no ranks, and places none unless the capacity is exact.
        Without it, NASA's log takes 1% more instructions under backfill.
        """
        if not self.capacity.is_exact:
            return 0
        capacity, row_of = self.capacity.column(), self._snapshot.row_of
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
        Pod by pod, NASA's log takes 16% more instructions.
        """
        if len(pods) >= _WORTH_A_SEARCH and rows is None and (placed := self._place_on_top(pods)):
            return placed
        rank, next_cells = self.ranks(), self.look_ahead().data
        among, row_at = (rank, range(len(rank))) if rows is None else (rank[rows], rows.tolist())
        if not len(among):
            return 0
        best, cells, rank_cells = among.argmax, among.data, rank.data
        chosen: list[int] = []
        spent = 0
        for place in self._nominated_places(pods, row_at):
            if place is None or cells[place] == INFEASIBLE:
                place = int(best())
                if cells[place] == INFEASIBLE:
                    break
            chosen.append(row := row_at[place])
            if next_cells[row] == _UNKNOWN:
                break
            rank_cells[row] = cells[place] = next_cells[row]
            next_cells[row] = _UNKNOWN
            spent += 1
        self._spent.fromlist(chosen[:spent])
        self._rank_at += spent
        self._snapshot.add_all(pods, chosen)
        return len(chosen)

    def _place_on_top(self, pods: list[Pod]) -> int:
        """One pod on each of the rows that share the top rank, if each is then outranked by the others.

        Without it, NASA's log takes 3% more instructions.
        """
        rank, next_rank = self.ranks(), self.look_ahead()
        if pods[0].nominated_node or not len(rank) or (top := rank.item(rank.argmax())) == INFEASIBLE:
            return 0
        rows = (rank == top).nonzero()[0][: len(pods)]
        after = next_rank[rows]
        if len(rows) < _WORTH_A_SEARCH or least(after) == _UNKNOWN or after.item(after.argmax()) >= top:
            return 0
        rank[rows], next_rank[rows], chosen = after, _UNKNOWN, rows.tolist()
        self._spent.fromlist(chosen)
        self._rank_at += len(chosen)
        self._snapshot.add_all(pods, chosen)
        return len(chosen)

    def _nominated_places(self, pods: list[Pod], rows: Sequence[int]) -> Iterable[int | None]:
        """For each pod, where among the rows its nominated node is."""
        if not pods[0].nominated_node:
            return repeat(None, len(pods))
        found = map(self._snapshot.row_of.get, [pod.nominated_node for pod in pods])
        if isinstance(rows, range):
            return found
        places: dict[int | None, int] = {row: place for place, row in enumerate(rows)}
        return map(places.get, found)

    def _compute(self, rows: Ints | slice, extra: Ints | int) -> Ints:
        pod, snapshot = self._pod, self._snapshot
        nodes = Nodes(snapshot, rows, None if isinstance(extra, int) and not extra else (pod.shape, extra))
        rejected = ~self.usable[rows]
        for plugin in self._filters:
            for rejection in plugin.filter(pod, nodes):
                rejected |= rejection.nodes
        if len(rejected) < ROWS_PER_PASS or np.count_nonzero(rejected) < len(rejected) // 2:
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
            if least(np.asarray(scores)) < 0:  # That is harmless on a node that was rejected.
                checked(scorer, scores[~rejected])
            np.add(rank, scores if weight == 1 else scores * weight, out=rank, casting="unsafe")
        rank[rejected] = INFEASIBLE
        return rank


def ruled_out(rank: Ints, rejected: Mask) -> Ints:
    """A copy with the rejected rows INFEASIBLE, which has all bits set. 3 µs for 5,000; `where` takes 9."""
    ranks: Ints = rank | -rejected.view(np.int8)
    return ranks


def _varies(scores: Ints, usable: Mask) -> bool:
    scores = scores[usable]
    return bool(len(scores) and scores.min() != scores.max())
