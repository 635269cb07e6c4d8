"""Filter and Score for one pod: the cached ranking of its shape, plus the plugins that read the cluster."""

from collections.abc import Callable, Hashable

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.pod_lists import representatives
from muster_core.model.shape import Shape, without_pod_rules
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.interface import Filter, Reads, Score
from scheduler.framework.node_plugins import NodePlugins
from scheduler.framework.nodes import ALL_ROWS, Nodes
from scheduler.framework.ranking import INFEASIBLE, RUN_FOR_LOOKAHEAD, Ranking, ruled_out
from scheduler.framework.scores import checked

_MAX_CACHED_CELLS = 12_000_000  # shapes times rows
_BEYOND_ONE_NODE = (Reads.PODS, Reads.CLUSTER)
_MAX_LABEL_SETS = 64
_MAX_SHAPES_SHARING = 256  # that one ranking remembers


class Evaluator:
    """Wherever a method takes `rows`, None means all of them."""

    def __init__(self, plugins: NodePlugins, snapshot: Snapshot, max_cached_shapes: int) -> None:
        self.plugins = plugins
        self.snapshot = snapshot
        self._max_shapes = max_cached_shapes
        self._rankings: dict[Shape, Ranking] = {}
        self._key: Callable[[Shape], Shape] = (
            without_pod_rules if plugins.rank_without_pod_rules else lambda shape: shape
        )
        self._verdicts: dict[Pod, bytes] = {}
        self._choices = 0  # of a node for a pod
        self.computed = 0  # rankings

    @property
    def reused(self) -> int:
        """How many choices needed no new ranking."""
        return max(self._choices - self.computed, 0)

    def ranking(self, pod: Pod) -> Ranking:
        ranking = self._rankings.get(self._key(pod.shape))
        if ranking is None or ranking.epoch != self.snapshot.epoch:
            ranking = self._new_ranking(pod)
        elif ranking.nodes_seen != len(self.snapshot.changed_nodes):
            ranking.take_node_changes()
        if pod.shape not in ranking.cluster_plugins:
            if len(ranking.cluster_plugins) >= _MAX_SHAPES_SHARING:
                ranking.cluster_plugins.clear()
            ranking.cluster_plugins[pod.shape] = {}
            self.snapshot.read_labels_of(pod.shape)
        return ranking

    def _new_ranking(self, pod: Pod) -> Ranking:
        key = self._key(pod.shape)
        if key in self._rankings:  # It is of an earlier epoch.
            self._rankings.clear()
        ranking = Ranking(pod, self.plugins, self.snapshot)
        self.computed += 1
        if limit := min(self._max_shapes, _MAX_CACHED_CELLS // max(self.snapshot.size, 1)):
            if len(self._rankings) >= limit:
                del self._rankings[next(iter(self._rankings))]
            self._rankings[key] = ranking
        return ranking

    def best_row(self, pod: Pod, rows: Ints | None = None) -> int | None:
        """The feasible node with the top score; among equals, the first."""
        self._choices += 1
        ranking = self.ranking(pod)
        filters, scorers = self._cluster_plugins(pod, ranking)
        rank = ranking.ranks() if rows is None else ranking.ranks()[rows]
        if not len(rank):
            return None
        if scorers or ranking.node_scores:
            feasible, totals = self._totals(pod, ranking, rows, filters, scorers)
            return int(feasible[totals.argmax()]) if len(feasible) else None
        if filters:
            rank = ruled_out(rank, self._rejected(pod, rows, filters))
        index = int(rank.argmax())
        if rank.item(index) == INFEASIBLE:
            return None
        return index if rows is None else int(rows[index])

    def ranked_rows(self, pod: Pod, rows: Ints | None = None) -> tuple[Ints, Ints]:
        """Every feasible row, and its score but for a constant."""
        ranking = self.ranking(pod)
        return self._totals(pod, ranking, rows, *self._cluster_plugins(pod, ranking))

    def fits_on(self, pod: Pod, row: int) -> bool:
        ranking = self.ranking(pod)
        if ranking.ranks().item(row) == INFEASIBLE:
            return False
        filters, _ = self._cluster_plugins(pod, ranking)
        return not filters or not self._rejected(pod, np.array([row]), filters)[0]

    def capacity(self, pod: Pod, rows: Ints | None = None) -> Ints:
        """An upper bound on how many such pods each row takes. Exact unless `cluster_filters` has any."""
        ranking = self.ranking(pod)
        capacity = ranking.capacity.column() if rows is None else ranking.capacity.column()[rows]
        for plugin in self._cluster_plugins(pod, ranking)[0]:
            if (
                bound := plugin.capacity(pod, Nodes(self.snapshot, ALL_ROWS if rows is None else rows))
            ) is not None:
                capacity = np.minimum(capacity, bound)
        return capacity

    def cluster_filters(self, pod: Pod) -> list[Filter]:
        """The filters that apply to the pod and read more than the node that they judge."""
        return self._cluster_plugins(pod, self.ranking(pod))[0]

    def signature(self, pod: Pod) -> Hashable:
        """Equal for pods that the filters treat alike, apart from the rules about other pods' labels.

        A filter that may read anything of a pod cannot say which those are, so its verdicts have to show it.
        """
        declared = self.plugins.signature(pod, self.snapshot)
        if not self.plugins.read_anything:
            return declared
        if pod not in self._verdicts:
            filters = [plugin for plugin in self.cluster_filters(pod) if plugin.reads is Reads.CLUSTER]
            self._verdicts[pod] = (
                np.packbits(self._rejected(pod, None, filters)).tobytes() if filters else b""
            )
        return declared, self._verdicts[pod]

    def forget_verdicts(self) -> None:
        """Until then, `signature` goes by the first that it has seen."""
        self._verdicts.clear()

    def expect(self, pod: Pod, count: int) -> None:
        """A hint that this many such pods are about to be placed, right after a node was chosen."""
        if count > RUN_FOR_LOOKAHEAD and (ranking := self._rankings.get(self._key(pod.shape))) is not None:
            ranking.look_ahead()

    def place(self, pod: Pod, row: int) -> None:
        """Adds the pod to the snapshot's trial."""
        self.snapshot.add(pod, row)
        if (ranking := self._rankings.get(self._key(pod.shape))) is not None:
            ranking.placed(row)

    def is_run(self, pods: list[Pod]) -> bool:
        """Whether a cached ranking alone says where these pods of one shape go, and they are enough."""
        first, shape = pods[0], pods[0].shape
        if len(pods) == 1 or shape.has_pod_rules or shape.preferred_terms or not self._max_shapes:
            return False
        ranking = self.ranking(first)
        if len(pods) <= RUN_FOR_LOOKAHEAD and not ranking.looks_ahead:
            return False
        if ranking.node_scores or any(self._cluster_plugins(first, ranking)):
            return False
        if not (self.plugins.read_anything or self.snapshot.kinds.label_keys):
            return True
        return len(set(map(self._labels_read, representatives(pods)))) == 1

    def place_run(self, pods: list[Pod], rows: Ints | None) -> int:
        """Places the pods of a run as `choose_row` would, until one does not fit. Says how many did."""
        first = pods[0]
        done = self.ranking(first).place_nominated(pods, rows) if first.nominated_node else 0
        while done < len(pods) and (placed := self.ranking(first).place_run(pods[done:], rows)):
            done += placed
        self._choices += done
        return done

    def place_as_given(self, assigned: list[tuple[Pod, int]]) -> bool:
        """Places each pod on its row, putting off those that wait for another. Undoes nothing on failure."""
        while assigned:
            refused = []
            for pod, row in assigned:
                if self.fits_on(pod, row):
                    self.place(pod, row)
                else:
                    refused.append((pod, row))
            if len(refused) == len(assigned):
                return False
            assigned = refused
        return True

    def _labels_read(self, pod: Pod) -> Hashable:
        """Equal for pods whose labels no plugin can tell apart, such as those of an indexed Job."""
        return pod.label_key if self.plugins.read_anything else self.snapshot.kinds.label_view(pod)

    def _cluster_plugins(self, pod: Pod, ranking: Ranking) -> tuple[list[Filter], list[tuple[Score, int]]]:
        snapshot, labels = self.snapshot, self._labels_read(pod)
        by_labels = ranking.cluster_plugins[pod.shape]
        found = by_labels.get(labels)
        if found is None or found[0] != snapshot.rules_epoch:
            if len(by_labels) >= _MAX_LABEL_SETS:
                by_labels.clear()
            found = by_labels[labels] = (
                snapshot.rules_epoch,
                self.plugins.filters_reading(_BEYOND_ONE_NODE, pod, snapshot),
                self.plugins.scorers_reading(_BEYOND_ONE_NODE, pod, snapshot),
            )
        return found[1], found[2]

    def _rejected(self, pod: Pod, rows: Ints | None, filters: list[Filter]) -> Mask:
        nodes = Nodes(self.snapshot, ALL_ROWS if rows is None else rows)
        rejected = np.zeros(self.snapshot.size if rows is None else len(rows), bool)
        for plugin in filters:
            for rejection in plugin.filter(pod, nodes):
                rejected |= rejection.nodes
        return rejected

    def _totals(
        self,
        pod: Pod,
        ranking: Ranking,
        rows: Ints | None,
        filters: list[Filter],
        scorers: list[tuple[Score, int]],
    ) -> tuple[Ints, Ints]:
        rank = ranking.ranks()
        passed = (rank if rows is None else rank[rows]) != INFEASIBLE
        if filters:
            passed &= ~self._rejected(pod, rows, filters)
        feasible = np.flatnonzero(passed) if rows is None else rows[passed]
        totals = rank[feasible]
        if len(feasible) > 1:
            for plugin, weight, raw in ranking.node_scores:
                totals = totals + weight * checked(plugin, plugin.normalize(raw[feasible]))
            nodes = Nodes(self.snapshot, feasible)
            for plugin, weight in scorers:
                totals = totals + weight * checked(plugin, plugin.normalize(plugin.score(pod, nodes)))
        return feasible, totals
