"""The plugins of a profile that judge nodes for a pod, sorted by what they declare."""

from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from muster_core.model.pod import Pod
from muster_core.model.shape import Shape
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.interface import Filter, PreFilter, Reads, Score


@dataclass(frozen=True, eq=False)
class NodePlugins:
    pre_filters: list[PreFilter]
    filters: list[Filter]
    scorers: list[tuple[Score, int]]  # with their weights

    @cached_property
    def read_anything(self) -> bool:
        """Whether some plugin may read more of a pod than its shape and the labels that selectors read."""
        plugins = [*self.pre_filters, *self.filters, *(plugin for plugin, _ in self.scorers)]
        return any(plugin.reads is Reads.CLUSTER for plugin in plugins)

    @cached_property
    def rank_without_pod_rules(self) -> bool:
        """Whether shapes that differ only in their owner and their rules about pods can share a ranking."""
        plugins = [*self.filters, *(plugin for plugin, _ in self.scorers)]
        return all(item.ignores_pod_rules for item in plugins if item.reads in (Reads.NODES, Reads.ROOM))

    @cached_property
    def blockable_filters(self) -> list[Filter]:
        """Those that another pod can make fail in some other way than by taking room."""
        return [item for item in self.filters if item.reads is not Reads.NODES and not item.checks_only_room]

    @cached_property
    def pod_pre_filters(self) -> Callable[[Shape], list[PreFilter]]:
        """Those that may reject a pod of a shape."""
        return lru_cache(4096)(lambda shape: [item for item in self.pre_filters if item.may_reject(shape)])

    def signature(self, pod: Pod, snapshot: Snapshot) -> Hashable:
        """Pods of one shape are interchangeable only if their claims are too."""
        if not pod.shape.has_claims:
            return pod.shape
        return pod.shape, *(plugin.signature(pod, snapshot) for plugin in self.filters)

    def filters_reading(self, reads: Container[Reads], pod: Pod, snapshot: Snapshot) -> list[Filter]:
        return [plugin for plugin in self.filters if plugin.reads in reads and plugin.filters(pod, snapshot)]

    def scorers_reading(
        self, reads: Container[Reads], pod: Pod, snapshot: Snapshot
    ) -> list[tuple[Score, int]]:
        return [item for item in self.scorers if item[0].reads in reads and item[0].scores(pod, snapshot)]
