"""A reservation with a known start needs no new plan for as long as all goes as its forecast said."""

from collections.abc import Hashable
from operator import attrgetter
from typing import NamedTuple

from muster_core.model.pod_lists import shapes_of
from scheduler.cache.cache import Cache
from scheduler.cache.columns import PlacedPod
from scheduler.cache.nominator import can_share
from scheduler.framework import Handle, Unit
from scheduler.reservation.forecast import Forecast
from scheduler.reservation.reservation import Reservation

_DEPARTURE_ORDER = attrgetter("at_s", "placed.row")


class _Planned(NamedTuple):
    situation: Hashable
    forecast: Forecast
    reservation: Reservation
    nomination: tuple[float, list[str]]  # its expected start and its nodes


class LastPlan:
    """It remembers one, and only if nothing but room matters to the unit and no other is nominated."""

    def __init__(self, placer: Handle, cache: Cache) -> None:
        self._placer, self._cache = placer, cache
        self._last: _Planned | None = None

    def remember(self, unit: Unit, forecast: Forecast, reservation: Reservation) -> None:
        situation, names = self._situation(unit), self._cache.snapshot.names
        nomination = reservation.expected_start_s, sorted([names[item.row] for item in reservation.placement])
        # Where members share a node, a new plan may find other nodes that stand idle less.
        spread_out = len(reservation.rows) == len(reservation.placement)
        self._last = (
            _Planned(situation, forecast, reservation, nomination) if situation and spread_out else None
        )

    def recall(self, unit: Unit, now_s: float) -> Reservation | None:
        """What a new plan would come to, if that is sure to be the last one with other pods to wait for."""
        last, held = self._last, self._cache.nominator.nominations.get(unit.key)
        if last is None or held is None or now_s >= last.reservation.expected_start_s:
            return None
        if last.situation != self._situation(unit):
            return None
        if last.nomination != (held.reason.expected_start_s, sorted(held.nodes)):
            return None
        if (newcomers := last.forecast.newcomers(now_s)) is None:
            return None
        planned, placed = last.reservation, self._cache.snapshot.placed
        awaited = {key: item for item in planned.awaited if (key := item.placed.pod.key) in placed}
        for item in newcomers:
            reserved, in_time = item.placed.row in planned.rows, item.at_s <= planned.likely_start_s
            if reserved and in_time and self._must_wait_for(item.placed, unit):
                awaited[item.placed.pod.key] = item
            elif reserved or in_time:  # Its node may now stand idle less than a reserved one.
                return None
        if min([item.review_at_s for item in awaited.values()], default=0.0) <= now_s:
            return None
        return Reservation(planned.placement, sorted(awaited.values(), key=_DEPARTURE_ORDER, reverse=True))

    def _must_wait_for(self, placed: PlacedPod, unit: Unit) -> bool:
        node, pod = self._cache.snapshot.nodes[placed.row], placed.pod
        if node is None or pod.shape.priority < unit.priority:
            return False
        return not can_share(pod, unit.pods[0], node)

    def _situation(self, unit: Unit) -> Hashable:
        """All that a plan depends on besides the placed pods. None if there is more to it."""
        snapshot, (shape, *others) = self._cache.snapshot, shapes_of(unit.pods)
        if others or unit.children or unit.bound_rows or unit.spared is not None or snapshot.trackers:
            return None
        rivals = self._cache.nominator.nominations.keys() - {unit.key}
        if rivals or self._placer.evaluator.cluster_filters(unit.pods[0]):
            return None
        changes = (snapshot.epoch, len(snapshot.changed_nodes), snapshot.rules_epoch)
        return unit.key, unit.group, shape, len(unit.pods), changes
