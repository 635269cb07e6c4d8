"""Where and when a blocked unit could start, if nothing new took its room.

1. Leave alone the nodes over which it competes with a reservation that is ahead of it.
2. Take pods out in the order in which they should end, until the unit fits.
3. If that time is known, prefer the nodes that free up last: they stand idle least.
4. Keep the reservation that the unit already has, unless the new one is clearly better.
"""

import math
from bisect import bisect_left

import numpy as np
from msgspec.structs import replace

from muster_core.model.pod import Pod
from muster_core.model.pod_lists import representatives
from muster_core.model.times import parse_time
from scheduler.cache.cache import Cache
from scheduler.cache.columns import Ints, Mask, PlacedPod
from scheduler.cache.nominator import Nomination
from scheduler.framework import Handle, Unit
from scheduler.placement.departures import fewest_departures
from scheduler.preemption.reprieve import in_the_way
from scheduler.reservation.forecast import NEVER_S, Departure, Forecast
from scheduler.reservation.last_plan import LastPlan
from scheduler.reservation.openings import has_room, soonest_nodes
from scheduler.reservation.reservation import NoReservation, Reservation, names_of

_SHORTEST_STAY_S = 60.0
# On a larger cluster, a reservation that still holds is compared with the alternatives less often.
_PODS_PER_SECOND = 1000


class Reserver:
    def __init__(self, placer: Handle, cache: Cache, timeout_s: float, evicts: bool) -> None:
        self._placer = placer
        self._cache, self._snapshot = cache, cache.snapshot
        self._timeout_s = timeout_s
        self._evicts = evicts
        self._searched_at_s: dict[str, float] = {}  # by unit
        self._last_plan = LastPlan(placer, cache)

    def plan(self, unit: Unit, ahead: tuple[str, ...], now_s: float) -> Reservation | NoReservation:
        """`ahead` has the keys of the units that come before it. Leaves the snapshot as it was."""
        if (same := self._last_plan.recall(unit, now_s)) is not None:
            return _with_review(same, now_s, 0.0)
        nominations = self._cache.nominator.nominations
        usable = self._usable_by(unit.pods)
        rivals = {key: found for key in ahead if (found := nominations.get(key)) and found.reason.reservation}
        allowed = self._uncontested(usable, list(rivals.values()))
        since_s = parse_time(min([pod.created for pod in representatives(unit.pods)]))
        evicts_below = unit.priority if self._evicts and unit.may_preempt and not unit.spared else -math.inf
        # Where jobs are seen to run for hours, a timeout of minutes would only let large gangs starve.
        patience_s = max(self._timeout_s, 2 * self._cache.lifetimes.longest_seen_s)
        forecast = Forecast(self._cache.placed_table, patience_s, since_s, evicts_below, now_s)
        old, current = nominations.get(unit.key), None
        if old is not None and old.reason.reservation:
            stay_until_s = old.reason.since_s + max(old.reason.since_s - since_s, _SHORTEST_STAY_S)
            current = self._earliest(unit, allowed & self._nodes_of(old), forecast)
            search_at_s = (
                self._searched_at_s.get(unit.key, 0.0) + len(self._snapshot.placed) // _PODS_PER_SECOND
            )
            if current is not None and now_s < search_at_s:
                return _with_review(current, now_s, search_at_s)
        self._searched_at_s = {key: at_s for key, at_s in self._searched_at_s.items() if key in nominations}
        self._searched_at_s[unit.key] = now_s
        best = self._earliest(unit, allowed, forecast, current)
        if current is not None and (best is None or not _worth_moving(current, best, now_s, stay_until_s)):
            self._last_plan.remember(unit, forecast, current)
            return _with_review(current, now_s, 0.0 if current.known else stay_until_s)
        if best is not None:
            self._last_plan.remember(unit, forecast, best)
            return _with_review(
                best, now_s, 0.0 if best.known else now_s + max(now_s - since_s, _SHORTEST_STAY_S)
            )
        if (allowed != usable).any():
            owner = next(iter(rivals)).split("/", 1)[1]
            return NoReservation(f" It reserves no room while {owner}, which is ahead of it, does.", False)
        hopeless = self._earliest(unit, allowed, forecast.with_lasting())
        lasting = [item for item in hopeless.awaited if item.at_s >= NEVER_S] if hopeless else []
        why = f" It reserves no room, because it would wait for {names_of(lasting)}, which may never end."
        return NoReservation(why if lasting else "", True)

    def _usable_by(self, pods: list[Pod]) -> Mask:
        """The nodes that would take one of the pods if they were empty."""
        usable = np.zeros(self._snapshot.size, bool)
        for pod in {pod.shape: pod for pod in representatives(pods)}.values():
            large = [
                self._snapshot.allocatable(name) >= amount for name, amount in pod.shape.requests.items()
            ]
            usable |= np.logical_and.reduce([self._placer.evaluator.ranking(pod).usable, *large])
        return usable

    def _uncontested(self, usable: Mask, rivals: list[Nomination]) -> Mask:
        """Two units that could each use the other's room take turns, or they would both keep it idle."""
        allowed, row_of = usable.copy(), self._snapshot.row_of
        for rival in rivals:
            theirs = [row_of[node] for node in rival.nodes if node in row_of]
            if usable[theirs].any():
                allowed &= ~self._usable_by([pod for pod, _ in rival.pods.values()])
                allowed[theirs] = False
        return allowed

    def _nodes_of(self, nomination: Nomination) -> Mask:
        nodes, row_of = np.zeros(self._snapshot.size, bool), self._snapshot.row_of
        nodes[[row_of[node] for node in nomination.nodes if node in row_of]] = True
        return nodes

    def _earliest(
        self, unit: Unit, nodes: Mask, forecast: Forecast, current: Reservation | None = None
    ) -> Reservation | None:
        placer = self._placer
        kinds = placer.kinds_of(unit.pods)
        # By requests alone, the most numerous kind gives the answer for most units, and refuses many others.
        kind, key = max(kinds, key=len), unit.required_topology
        needed = unit.min_pods - (len(unit.pods) - len(kind))
        domains = placer.topology.domains(placer.topology.level(key) if key else ())
        if needed > 0 and not has_room(kind[0], needed, nodes, domains, self._snapshot):
            found = soonest_nodes(kind[0], needed, nodes, domains, forecast, self._snapshot)
            if found is None:
                return None
            if current is not None and set(found[0].tolist()) == {item.row for item in current.placement}:
                return current
            if reservation := self._try(unit, found[0], forecast.departures(found[1])):
                return reservation
        in_reach = np.ones(len(nodes), bool) if placer.depends_on_other_nodes(kinds) else nodes
        return self._search(unit, np.flatnonzero(nodes), forecast.departures(forecast.slots_on(in_reach)))

    def _search(self, unit: Unit, rows: Ints, departures: list[Departure]) -> Reservation | None:
        found = fewest_departures(unit, self._placer, [(item.placed,) for item in departures], rows)
        if found is None:
            return None
        best = self._try(unit, np.unique([item.row for item in found[1]]), departures[: found[0]])
        best = best or self._try(unit, rows, departures[: found[0]])
        if best is not None and best.awaited and best.known:
            in_time = [item for item in departures if item.known and item.at_s <= best.awaited[0].at_s]
            if placement := self._least_idle(unit, rows, in_time):
                return self._try(unit, np.unique([item.row for item in placement]), in_time) or best
        return best

    def _least_idle(self, unit: Unit, rows: Ints, gone: list[Departure]) -> list[PlacedPod] | None:
        snapshot, placer = self._snapshot, self._placer
        mark, free_at_s = snapshot.mark(), np.full(snapshot.size, -math.inf)
        for item in gone:
            snapshot.remove(item.placed.pod.key)
            free_at_s[item.placed.row] = item.at_s
        times_s = np.unique(free_at_s[rows])[::-1].tolist()

        def place_from(time_s: float) -> list[PlacedPod] | None:
            return placer.try_out(unit, rows[free_at_s[rows] >= time_s])

        index = bisect_left(times_s, True, key=lambda time_s: place_from(time_s) is not None)
        placement = None
        if index < len(times_s):
            # Of the nodes that free up just then, only as many as it needs.
            later, tied = rows[free_at_s[rows] > times_s[index]], rows[free_at_s[rows] == times_s[index]]

            def place_with(count: int) -> list[PlacedPod] | None:
                return placer.try_out(unit, np.sort(np.concatenate((later, tied[:count]))))

            placement = place_with(
                bisect_left(range(len(tied)), True, key=lambda count: bool(place_with(count)))
            )
        snapshot.rollback(mark)
        return placement

    def _try(self, unit: Unit, rows: Ints, gone: list[Departure]) -> Reservation | None:
        snapshot = self._snapshot
        mark, by_key = snapshot.mark(), {item.placed.pod.key: item for item in gone}
        snapshot.remove_all(by_key)
        placement = self._placer.try_out(unit, rows)
        awaited = in_the_way(
            self._placer.evaluator, placement or [], [item.placed for item in reversed(gone)]
        )
        snapshot.rollback(mark)
        if not placement:
            return None
        nodes = sorted([snapshot.names[item.row] for item in placement])
        departures = [by_key[item.pod.key] for item in awaited]
        return Reservation(placement, nodes, departures, all(item.known for item in departures))


def _worth_moving(current: Reservation, best: Reservation, now_s: float, stay_until_s: float) -> bool:
    """A move gives up room that was kept idle, so a mere guess must not cause one again and again.

    A unit stays for as long as it had waited before. Sooner or later it thus outstays any job.
    """
    if best.known and current.known and best.expected_start_s == current.expected_start_s:
        return _idle_s(best, now_s) < _idle_s(current, now_s)
    if best.known or len(best.awaited) < len(current.awaited):
        return best.likely_start_s <= current.likely_start_s
    return now_s >= stay_until_s and best.likely_start_s - now_s < (current.likely_start_s - now_s) / 2


def _idle_s(reservation: Reservation, now_s: float) -> float:
    """For how long the reserved pods' room stands idle, in sum."""
    free_at_s = {item.placed.row: item.at_s for item in reversed(reservation.awaited)}
    start_s = reservation.likely_start_s
    return sum(start_s - max(free_at_s.get(item.row, now_s), now_s) for item in reservation.placement)


def _with_review(reservation: Reservation, now_s: float, also_at_s: float) -> Reservation:
    times_s = [item.review_at_s for item in reservation.awaited]
    if also_at_s > now_s:
        times_s.append(also_at_s)
    soonest_s = min(times_s, default=math.inf)
    return replace(reservation, review_after_s=0.0 if soonest_s == math.inf else max(soonest_s - now_s, 1.0))
