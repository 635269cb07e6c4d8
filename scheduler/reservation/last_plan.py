"""A reservation with a known start needs no new plan for as long as all goes as its forecast said."""

from collections.abc import Hashable
from dataclasses import dataclass
from operator import attrgetter

from msgspec.structs import replace

from muster_core.model.pod_lists import shapes_of
from scheduler.cache.cache import Cache
from scheduler.cache.columns import PlacedPod
from scheduler.cache.nominator import can_share
from scheduler.framework import Handle, Unit
from scheduler.reservation.forecast import Departure, Forecast
from scheduler.reservation.reservation import Reservation

_DEPARTURE_ORDER = attrgetter("at_s", "placed.row")


@dataclass
class _Planned:
    situation: Hashable
    forecast: Forecast
    reservation: Reservation
    rows: set[int]
    awaited: dict[str, Departure]  # by pod key, as of the last recall


class LastPlan:
    """It remembers one, and only if nothing but room matters to the unit and no other is nominated."""

    def __init__(self, placer: Handle, cache: Cache) -> None:
        self._placer, self._cache = placer, cache
        self._last: _Planned | None = None

    def remember(self, unit: Unit, forecast: Forecast, reservation: Reservation) -> None:
        situation = self._situation(unit)
        rows = {item.row for item in reservation.placement}
        # Where members share a node, a new plan may find other nodes that stand idle less.
        if not situation or len(rows) < len(reservation.placement):
            self._last = None
            return
        awaited = {item.placed.pod.key: item for item in reservation.awaited}
        self._last = _Planned(situation, forecast, reservation, rows, awaited)

    def recall(self, unit: Unit, now_s: float) -> Reservation | None:
        """The last plan, with the pods that it waits for now. None if a new plan might have other nodes."""
        last, held = self._last, self._cache.nominator.nominations.get(unit.key)
        if last is None or held is None or now_s >= last.reservation.expected_start_s:
            return None
        if last.situation != self._situation(unit) or not last.reservation.is_held_as(held):
            return None
        if not self._catch_up(last, unit, now_s):
            self._last = None
            return None
        awaited = sorted(last.awaited.values(), key=_DEPARTURE_ORDER, reverse=True)
        return replace(last.reservation, awaited=awaited)

    def _catch_up(self, last: _Planned, unit: Unit, now_s: float) -> bool:
        """Brings `awaited` up to date. False if something has not gone as the forecast said."""
        if (newcomers := last.forecast.newcomers(now_s)) is None:
            return False
        planned, awaited, placed = last.reservation, last.awaited, self._cache.snapshot.placed
        for key in [key for key in awaited if key not in placed]:
            del awaited[key]
        for item in newcomers:
            reserved, in_time = item.placed.row in last.rows, item.at_s <= planned.likely_start_s
            if reserved and in_time and self._must_wait_for(item.placed, unit):
                awaited[item.placed.pod.key] = item
            elif reserved or in_time:  # Its node may now stand idle less than a reserved one.
                return False
            else:
                awaited.pop(item.placed.pod.key, None)  # It has only the name of one that has left.
        return min([item.review_at_s for item in awaited.values()], default=0.0) > now_s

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
        evaluator = self._placer.evaluator
        if rivals or evaluator.plugins.read_anything or evaluator.cluster_filters(unit.pods[0]):
            return None
        changes = (snapshot.epoch, len(snapshot.changed_nodes), snapshot.rules_epoch)
        return unit.key, unit.group, shape, len(unit.pods), changes
