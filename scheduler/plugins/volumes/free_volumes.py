"""The static volumes that no claim has: how many each node could offer, and which is the best on one."""

from bisect import bisect_left, insort
from collections.abc import Container, Iterator, Mapping
from itertools import islice

import numpy as np

from muster_core.model.selectors import Selector
from muster_core.model.volumes import Demand, Reach, Volume, reaches
from scheduler.cache.columns import Ints
from scheduler.cache.snapshot import Snapshot
from scheduler.plugins.volumes.reach import NodeSets
from scheduler.plugins.volumes.storage import unfile

_MAX_COUNTED_DEMANDS = 64
_Label = tuple[str, str]
_ANY_NODE: _Label = ("", "")


class FreeVolumes:
    """Of one storage class."""

    def __init__(self, snapshot: Snapshot, node_sets: NodeSets) -> None:
        self._snapshot, self._node_sets = snapshot, node_sets
        self._volumes: dict[str, Volume] = {}
        self._by_reach: dict[Reach, list[tuple[int, str]]] = {}  # sizes and names, in order
        self._by_label: dict[_Label, dict[Reach, None]] = {}  # a node within the reach has one of its labels
        self._counts: dict[Demand, Ints] = {}
        self._counted_at = -1

    def __len__(self) -> int:
        return len(self._volumes)

    def add(self, volume: Volume) -> None:
        self._volumes[volume.name] = volume
        if volume.reach not in self._by_reach:
            for label in _labels_of(volume.reach):
                self._by_label.setdefault(label, {})[volume.reach] = None
        insort(self._by_reach.setdefault(volume.reach, []), (volume.size_bytes, volume.name))
        self._count(volume, 1)

    def remove(self, volume: Volume) -> None:
        del self._volumes[volume.name]
        alike = self._by_reach[volume.reach]
        del alike[bisect_left(alike, (volume.size_bytes, volume.name))]
        if not alike:
            del self._by_reach[volume.reach]
            for label in _labels_of(volume.reach):
                unfile(self._by_label, label, volume.reach)
        self._count(volume, -1)

    def counts(self, demand: Demand) -> Ints:
        """For each row, how many meet the demand."""
        counts = self._current_counts().get(demand)
        if counts is None:
            if len(self._counts) >= _MAX_COUNTED_DEMANDS:
                del self._counts[next(iter(self._counts))]
            counts = self._counts[demand] = np.zeros(self._snapshot.size, np.int32)
            for reach in self._by_reach:
                counts[self._node_sets.rows(reach)] += sum(1 for _ in self._meeting(demand, reach))
        return counts

    def smallest(self, demand: Demand, labels: Mapping[str, str], but: Container[str]) -> Volume | None:
        """For the node with these labels."""
        near = {
            reach: None for label in (_ANY_NODE, *labels.items()) for reach in self._by_label.get(label, ())
        }
        firsts = (
            next((volume for volume in self._meeting(demand, reach) if volume.name not in but), None)
            for reach in near
            if reaches(reach, labels)
        )
        return min(filter(None, firsts), key=lambda volume: (volume.size_bytes, volume.name), default=None)

    def _meeting(self, demand: Demand, reach: Reach) -> Iterator[Volume]:
        alike = self._by_reach[reach]
        for _, name in islice(alike, bisect_left(alike, (demand.size_bytes, "")), None):
            if self._volumes[name].meets(demand):
                yield self._volumes[name]

    def _count(self, volume: Volume, step: int) -> None:
        for demand, counts in self._current_counts().items():
            if volume.meets(demand):
                counts[self._node_sets.rows(volume.reach)] += step

    def _current_counts(self) -> dict[Demand, Ints]:
        if self._counted_at != (version := self._node_sets.version()):
            self._counts, self._counted_at = {}, version
        return self._counts


def _labels_of(reach: Reach) -> list[_Label]:
    return [label for selector in reach for label in _required_labels(selector)]


def _required_labels(selector: Selector) -> list[_Label]:
    for requirement in selector:
        if requirement.operator == "In":
            return [(requirement.key, value) for value in requirement.values]
    return [_ANY_NODE]
