"""Queueing hints: asks the plugins whether what happened in the cluster could help those that wait."""

from collections import deque
from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from muster_core import guard_hits
from muster_core.model.pod import Pod
from scheduler.framework import ClusterEvents, Wake
from scheduler.framework.profile import Profile

_MAX_REMEMBERED = 256


class WakeGuard(StrEnum):
    """The wake-ups that the watch alone would miss."""

    EVENT_IN_FLIGHT = "event in flight"
    FORGOTTEN_ASSUMPTION = "forgotten assumption"


class Waiter(NamedTuple):
    """What a unit that waits could be woken for."""

    kinds: list[Pod]  # one of each kind of its pods
    wake_on: Wake
    nominated_nodes: frozenset[str]
    pool: str = ""  # of its ticket


class Hints:
    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._profiles = profiles

    def could_help(self, events: ClusterEvents, waiter: Waiter) -> bool:
        kinds, wake_on, nominated_nodes, pool = waiter
        if pool and wake_on & Wake.ADMISSION and pool in events.pools:
            return True
        if nominated_nodes and not nominated_nodes.isdisjoint(events.disturbed_nodes):
            return True
        if events.everything or wake_on & Wake.ANYTHING:
            return bool(wake_on)
        if wake_on & Wake.PODS and (events.nodes_changed or events.selectors_changed):
            return True
        return any(self._helps_pod(events, pod, wake_on) for pod in kinds)

    def _helps_pod(self, events: ClusterEvents, pod: Pod, wake_on: Wake) -> bool:
        profile = self._profiles.get(pod.shape.scheduler_name)
        if profile is None:
            return False  # Its group is refused whatever happens.
        if wake_on & Wake.ROOM:
            filters = profile.node_plugins.filters
            for node in events.room_on.values():
                if all(plugin.could_use(pod, node) for plugin in filters):
                    return True
        pods_moved = wake_on & Wake.PODS and (events.arrived or events.left)
        if not (pods_moved or (wake_on & Wake.OBJECTS and events.objects)):
            return False
        for plugin in profile.plugins:
            its_objects = plugin.wake_on & Wake.OBJECTS and not events.objects.keys().isdisjoint(
                plugin.watches
            )
            if (its_objects or (pods_moved and plugin.wake_on & Wake.PODS)) and plugin.could_help(
                pod, events
            ):
                return True
        return False


class InFlightEvents:
    """Kept for attempts that are under way: what their snapshot missed must still wake them."""

    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._batches: deque[ClusterEvents] = deque()
        self._complete_after = 0

    def add(self, events: ClusterEvents) -> None:
        self._batches.append(events)
        if len(self._batches) > _MAX_REMEMBERED:
            self._complete_after = self._batches.popleft().version

    def forget(self) -> None:
        """For when no attempt is under way: a later one will have seen all of this."""
        self._batches.clear()

    def could_help(self, version: int, waiter: Waiter) -> bool:
        for batch in reversed(self._batches):
            if batch.version <= version:
                return False
            if self._hints.could_help(batch, waiter):
                guard_hits.hit(WakeGuard.EVENT_IN_FLIGHT)
                return True
        return version < self._complete_after
