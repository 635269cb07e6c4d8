"""The scheduling cycle: read `Cycle.run` from top to bottom.

Two kinds of unit go another way. One that an Admit plugin governs takes the same steps for each of its
offers (admitting.py). A plain pod that fits needs only steps 1 to 3, and takes a short cut (plain_pods.py).
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from muster_core.config import SchedulingSettings
from muster_core.model.group import NARROWEST
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import representatives
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cache.cache import Cache
from scheduler.cache.columns import TERMINATING, Ints
from scheduler.cache.lifetimes import ends_at_s
from scheduler.cache.nominator import STUCK_AFTER_S, Nomination, Viewer, expires_at_s
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.outcome import Bind, Fail, Nominate, Outcome, Reserve, Status
from scheduler.cycle.planner import Planner, gone_by_s
from scheduler.cycle.pre_filter import run_pre_filters
from scheduler.cycle.unschedulable import LastFailure, unschedulable
from scheduler.framework import Preemption, Unit, Wake
from scheduler.placement.diagnosis import until_victims_leave
from scheduler.placement.placer import Placer
from scheduler.preemption.reprieve import in_the_way
from scheduler.reservation.blame import fits_without_reservations
from scheduler.reservation.planning import Reserver
from scheduler.reservation.reservation import NoReservation

_WAITING = "preemption: not eligible due to a terminating pod on the nominated node."


class Terms(NamedTuple):
    """What the queue, which sees everyone that waits, allows the units of one lease."""

    reservers: tuple[str, ...] = ()  # the units that may reserve room, in queue order
    minimum_only: frozenset[str] = frozenset()  # the gangs whose extras must let others' minimums go first


NO_TERMS = Terms()


class Cycle:
    """The cycle of one profile. It is synchronous, and reads and changes only the cache."""

    def __init__(
        self,
        settings: SchedulingSettings,
        cache: Cache,
        placer: Placer,
        metrics: SchedulerMetrics,
        explains: bool = True,
    ) -> None:
        self.placer = placer
        self.profile = placer.profile
        self._settings = settings
        self._snapshot, self._nominator = cache.snapshot, cache.nominator
        self._metrics, self._explains = metrics, explains
        self._evicts = any(plugin.clears_lower_priorities for plugin in self.profile.post_filters)
        self._new_reserver = partial(Reserver, placer, cache, settings.reserve_timeout, self._evicts)
        self._reserver = self._new_reserver()
        self._planner = Planner(cache, self.profile)
        self._last_failure = LastFailure(cache, self.profile)

    def run(self, unit: Unit, now_s: float, terms: Terms) -> Outcome:
        minimal = unit.key in terms.minimum_only

        # 1. PreFilter.
        if rejected := run_pre_filters(unit, self.placer.evaluator):
            return self._planner.fail(unit, rejected)

        # 2. A unit that has evicted already takes its victims' room, or goes on waiting for it.
        nomination = self._nominator.nominations.get(unit.key)
        if nomination and (outcome := self._follow_nomination(unit, nomination, now_s, minimal)):
            return outcome

        # 3. Filter and Score, with other units' nominated pods put in the snapshot as if they were there.
        behind_reservation = self.show_nominations(unit, now_s, terms)
        if outcome := self._place(unit, None, minimal):
            return outcome
        may_reserve = unit.key in terms.reservers
        if not (nomination or may_reserve) and (same := self._last_failure.recall(unit)):
            return self._planner.fail(unit, same)
        status = unschedulable(unit, self.placer, self._explains)

        # 4. PostFilter: make room by evicting.
        if nominated := self._preempt(unit, status, now_s):
            return nominated

        # 5. Keep room as it frees up, if the queue allows that.
        self.placer.renew_search_budget()
        if may_reserve and unit.need and (reserved := self._reserve(unit, status, now_s, terms)):
            return reserved

        # 6. Wait.
        if behind_reservation:
            self._blame_reservation(unit, status)
        self._last_failure.remember(unit, None if behind_reservation or may_reserve else status)
        return self._planner.fail(unit, status)

    def show_nominations(self, unit: Unit, now_s: float, terms: Terms = NO_TERMS) -> bool:
        """Makes the room that is kept from this unit look taken. Returns whether some is reserved."""
        return bool(self._nominator.nominations) and self._nominator.show_to(self._viewer(unit, now_s, terms))

    def describe_reservation(self, unit: Unit, now_s: float) -> str:
        """For `explain`: what the unit's reservation waits for, or why it can have none. Changes nothing."""
        nomination = self._nominator.nominations.get(unit.key)
        if self._settings.reserve_after is None or not unit.need or self.placer.try_out(unit) is not None:
            return ""
        self._nominator.show_to(Viewer(unit.key, unit.priority, only_behind=()))
        found = self._new_reserver().plan(unit, (), now_s)  # A reserver remembers what it was asked.
        reserves = nomination is not None and nomination.reason.reservation
        return found.message.strip() if reserves or isinstance(found, NoReservation) else ""

    def _viewer(self, unit: Unit, now_s: float, terms: Terms) -> Viewer:
        if not self._nominator.reservations:
            return Viewer(unit.key, unit.priority)
        if unit.bound_rows and unit.need:  # A running gang's replacements come before any reservation.
            return Viewer(unit.key, unit.priority, only_behind=())
        budgets = self._snapshot.state.budgets
        evictable = self._evicts and not any(map(budgets.covering, representatives(unit.pods)))
        ahead = _ahead_of(unit, terms) if unit.key in terms.reservers else None
        return Viewer(unit.key, unit.priority, ends_at_s(unit.pods, now_s), evictable, ahead)

    def _place(self, unit: Unit, rows: Ints | None, minimal: bool) -> Bind | Fail | None:
        """None if the unit does not fit. Fail if it does, and a Reserve plugin objects."""
        self.placer.renew_search_budget()
        if not self.placer.place(unit, rows):
            return None
        if minimal:
            self._keep_minimum(unit)
        key, note = unit.preferred_topology, ""
        if key and key != NARROWEST and not self.placer.topology.carried(key):
            note = f'no node carries the preferred topology label "{key}"'
        return self._planner.bind(unit, note)

    def _keep_minimum(self, unit: Unit) -> None:
        """Cuts the trial down to the minimum, on nodes where the rest would fit beside it."""
        snapshot = self._snapshot
        everything = snapshot.added_since(0)
        if len(everything) > unit.min_pods:
            snapshot.rollback(0)
            if not self.placer.place(unit, np.unique([item.row for item in everything]), minimal=True):
                for item in everything:
                    snapshot.add(item.pod, item.row)

    def _preempt(self, unit: Unit, status: Status, now_s: float) -> Nominate | None:
        if not self._snapshot.state.nodes:
            return None
        for plugin in self.profile.post_filters:
            self.placer.renew_search_budget()
            search = partial(plugin.post_filter, unit, self.placer, now_s - STUCK_AFTER_S)
            found = self._metrics.preempt(unit, search)
            if isinstance(found, Preemption):
                status.result = Failure.WAITING_ON_PREEMPTION
                status.retry_after_s = self._settings.preemption_timeout
                if unit.group is not None and found.whole:
                    waiting = f"pod group preemption: waiting for {len(found.victims)} pod(s) to leave."
                    status.message = f"{until_victims_leave(status.message)} {waiting}"
                return self._planner.nominate(unit, status, found, now_s)
            status.message += f" {found}"
        return None

    def _reserve(self, unit: Unit, status: Status, now_s: float, terms: Terms) -> Reserve | None:
        found = self._reserver.plan(unit, _ahead_of(unit, terms), now_s)
        status.message += found.message if self._explains else ""
        if isinstance(found, NoReservation):
            status.never_fits = found.never_fits
            return None
        status.retry_after_s = found.review_after_s
        return self._planner.reserve(unit, status, found, now_s)

    def _blame_reservation(self, unit: Unit, status: Status) -> None:
        if fits_without_reservations(unit, self.placer, self._snapshot, self._nominator):
            status.wake_on |= Wake.RESERVED
            status.message += " Free room is reserved for a gang that has waited longer."

    def _follow_nomination(
        self, unit: Unit, nomination: Nomination, now_s: float, minimal: bool
    ) -> Outcome | None:
        """None for a reservation, which is planned afresh, and if the nomination is of no more use."""
        if nomination.reason.reservation:
            return None
        rows = self._show_own_nodes(unit, nomination)
        if outcome := self._place(unit, rows, minimal):
            return outcome
        victims = self._awaited_victims(unit, rows)
        if victims is None:
            return None
        if (left_s := self._time_left_s(nomination, victims, now_s)) <= 0:
            return self._stop_waiting(unit)
        # Room elsewhere is welcome, but not another preemptor's: that one would have to evict again.
        self._nominator.show_to(self._viewer(unit, now_s, NO_TERMS)._replace(has_evicted=True))
        if outcome := self._place(unit, None, minimal):
            return outcome
        status = unschedulable(unit, self.placer, self._explains)
        status.result, status.retry_after_s = Failure.WAITING_ON_PREEMPTION, left_s
        status.message = (
            f"{until_victims_leave(status.message)} {'pod group ' if unit.group else ''}{_WAITING}"
        )
        return self._planner.keep_waiting(unit, status)

    def _show_own_nodes(self, unit: Unit, nomination: Nomination) -> Ints:
        """Shows the snapshot as a preemptor sees its own nodes, and returns their rows."""
        self._nominator.show_to(Viewer(unit.key, unit.priority, only_behind=()))
        row_of = self._snapshot.row_of
        return np.unique(np.array([row_of[node] for node in nomination.nodes if node in row_of], np.intp))

    def _time_left_s(self, nomination: Nomination, victims: list[Pod], now_s: float) -> float:
        timeout_s = self._settings.preemption_timeout
        return expires_at_s(nomination.reason, timeout_s, gone_by_s(victims, now_s)) - now_s

    def _stop_waiting(self, unit: Unit) -> Fail:
        message = "preemption: the victims did not leave in time, so the nomination is cleared."
        return self._planner.fail(unit, Status(Failure.UNSCHEDULABLE, message, retry_after_s=1.0))

    def _awaited_victims(self, unit: Unit, rows: Ints) -> list[Pod] | None:
        """The terminating pods that keep the unit off these rows. None if it would not fit without them."""
        snapshot, placer = self._snapshot, self.placer
        distant = placer.depends_on_other_nodes(placer.kinds_of(unit.pods))
        # An Admit plugin chooses victims of any priority.
        below = unit.priority if unit.spared is None else math.inf
        leaving = [
            item
            for row in (range(snapshot.size) if distant else rows.tolist())
            for item in snapshot.on_node[row].values()
            if item.presence is TERMINATING and item.pod.shape.priority < below
        ]
        for item in leaving:
            snapshot.remove(item.pod.key)
        placer.renew_search_budget()
        placement = placer.try_out(unit, rows)
        leaving.sort(
            key=lambda item: item.pod.deletion or "~", reverse=True
        )  # It need not wait for the slowest.
        awaited = (
            None
            if placement is None
            else [item.pod for item in in_the_way(placer.evaluator, placement, leaving)]
        )
        snapshot.rollback(0)
        return awaited


def _ahead_of(unit: Unit, terms: Terms) -> tuple[str, ...]:
    return terms.reservers[: terms.reservers.index(unit.key)]
