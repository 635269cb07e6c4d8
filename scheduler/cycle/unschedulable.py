"""The status of a unit that does not fit: its message, and the events that should wake it."""

from collections.abc import Hashable

from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cache.cache import Cache
from scheduler.cycle.outcome import Status
from scheduler.framework import Reads, Unit, Wake
from scheduler.framework.profile import Profile
from scheduler.placement.diagnosis import GANG_PLUGIN, TOPOLOGY_PLUGIN, diagnose, group_message, shortfall
from scheduler.placement.placer import Placer


def unschedulable(unit: Unit, placer: Placer, explains: bool = True) -> Status:
    """Call right after a placement has failed. Unless it `explains`, a group gets no message."""
    wake_on = Wake.ROOM
    for kind in placer.kinds_of(unit.pods):
        for plugin in placer.evaluator.cluster_filters(kind[0]):
            wake_on |= plugin.wake_on
    if unit.group is None:
        found = diagnose(unit.pods[0], placer.evaluator)
        return Status(
            Failure.UNSCHEDULABLE, found.message, wake_on | found.wake_on, list(found.plugins), min_pods=1
        )
    if unit.bound_rows and any(below.required_topology for below in unit.walk()):
        wake_on |= Wake.PODS  # Any node may matter: relabelling a member's node moves the domain.
    status = Status(Failure.UNSCHEDULABLE, "", wake_on, costly=placer.gave_up, min_pods=max(unit.min_pods, 1))
    if explains:
        closest = shortfall(unit, placer)
        status.message = group_message(unit, closest, status.costly)
        plugins = list(closest.diagnosis.plugins) if closest.diagnosis else [TOPOLOGY_PLUGIN]
        status.plugins = plugins or [GANG_PLUGIN]
    return status


class LastFailure:
    """Spares a run of equal lone pods the same diagnosis and the same vain search for victims."""

    def __init__(self, cache: Cache, profile: Profile) -> None:
        self._cache = cache
        self._enabled = not profile.node_plugins.read_anything and all(
            plugin.reads is not Reads.CLUSTER for plugin in profile.post_filters
        )
        self._last: tuple[Hashable, Status] | None = None

    def remember(self, unit: Unit, status: Status | None) -> None:
        alike = status is not None and self._enabled and unit.group is None
        self._last = (self._situation(unit), status) if alike and status else None

    def recall(self, unit: Unit) -> Status | None:
        if self._last is None or unit.group is not None or self._last[0] != self._situation(unit):
            return None
        return self._last[1]

    def _situation(self, unit: Unit) -> Hashable:
        pod, snapshot = unit.pods[0], self._cache.snapshot
        changes = (snapshot.rules_epoch, snapshot.epoch, len(snapshot.touched), self._cache.group_changes)
        return pod.shape, pod.shape.has_claims and pod.uid, snapshot.label_view(pod), changes
