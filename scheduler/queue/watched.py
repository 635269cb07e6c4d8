"""The queue with all that follows the cluster for it. Synchronous: its owner keeps the time, and writes."""

from collections.abc import Iterable, Sequence

from muster_core.config import ClusterConfig
from muster_core.model.pod import Progress
from muster_core.model.state import ClusterState
from muster_core.rpc.informer import Change
from scheduler.configuration import load_profiles
from scheduler.framework.followers import Followers, pod_keys
from scheduler.gates import choose_parts
from scheduler.heap import earliest
from scheduler.queue.cleanup import Cleanup, Write
from scheduler.queue.core import SchedulingQueue
from scheduler.queue.observer import Observed, Observer
from scheduler.queue.watchdog import Watchdog


class WatchedQueue:
    def __init__(self, config: ClusterConfig, explains: bool) -> None:
        self.state = state = ClusterState()
        self.profiles = profiles = load_profiles(config)
        self.grouping = grouping = choose_parts(config.feature_gates).grouping
        self.queue = SchedulingQueue(config, state, profiles, grouping, explains)
        watchdog = Watchdog(state, config.scheduling, grouping, profiles)
        self.cleanup = Cleanup(state, watchdog, profiles, config.scheduling.preemption_timeout)
        self.observer = Observer(state, grouping, watchdog, self.cleanup, self.queue)
        self._followers = Followers(profiles.values(), state)
        self.timers = (*self.queue.timers, *self.cleanup.timers)

    def observe(
        self, changes: list[Change], version: int, progress: Sequence[Progress], now_s: float, relisted: bool
    ) -> list[Write]:
        seen = Observed()
        self.observer.take_changes(changes, progress, seen)
        self.observer.conclude(seen, version)
        # An attempt may have failed on a pod that took its room and left again while the watch was down.
        seen.events.everything |= relisted
        return self.act_on(seen, pod_keys(changes), now_s, relisted)

    def act_on(
        self, seen: Observed, pods: Iterable[str], now_s: float, relisted: bool = False
    ) -> list[Write]:
        """`pods` has the keys of those that changed."""
        self._followers.follow(pods, now_s)
        self.queue.update(seen.entries, seen.events, now_s)
        return self.cleanup.groups_changed(seen.roots, now_s, relisted=relisted) if seen.roots else []

    def next_deadline_s(self) -> float | None:
        return earliest(self.timers)

    def render_metrics(self) -> str:
        names = {name: profile.name for name, profile in self.profiles.items()}
        return self.queue.metrics.render(self.queue.entries.values(), names)
