"""A profile: the plugins that run at each extension point, in order."""

from dataclasses import dataclass

from muster_core.model.pod import Pod
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.interface import (
    Bind,
    Filter,
    Permit,
    PlacementGenerate,
    PlacementScore,
    PostFilter,
    PreEnqueue,
    PreFilter,
    QueueSort,
    Reads,
    Reserve,
    Score,
)
from scheduler.framework.wake import Wake


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    pre_enqueue: list[PreEnqueue]
    queue_sort: QueueSort
    pre_filters: list[PreFilter]
    filters: list[Filter]
    post_filters: list[PostFilter]
    scorers: list[tuple[Score, int]]
    reserve: list[Reserve]
    permit: list[Permit]
    binder: Bind
    placement_generators: list[PlacementGenerate]
    placement_scorers: list[tuple[PlacementScore, int]]
    has_users_plugins: bool  # which may read any part of a pod
    always_wake_on: Wake  # for what the queue cannot judge, because it knows only the default filters

    def gate(self, pod: Pod) -> str | None:
        """PreEnqueue."""
        for plugin in self.pre_enqueue:
            if message := plugin.pre_enqueue(pod):
                return message
        return None

    def filters_reading(self, reads: Reads, pod: Pod, snapshot: Snapshot) -> list[Filter]:
        return [plugin for plugin in self.filters if plugin.reads is reads and plugin.filters(pod, snapshot)]

    def scorers_reading(self, reads: Reads, pod: Pod, snapshot: Snapshot) -> list[tuple[Score, int]]:
        return [item for item in self.scorers if item[0].reads is reads and item[0].scores(pod, snapshot)]
