"""The scheduling cycle. `Cycle.run` is the whole of it: read that from top to bottom."""

import math
from functools import partial

import numpy as np

from muster_core.config import SchedulingSettings
from muster_core.model.group import NARROWEST
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cache.cache import Cache
from scheduler.cache.columns import TERMINATING, Ints
from scheduler.cache.nominator import Nomination, expires_at_s
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.outcome import Bind, Fail, Nominate, Outcome, Reserve, Status
from scheduler.cycle.planner import Planner
from scheduler.cycle.pre_filter import run_pre_filters
from scheduler.cycle.reservation import ends_at_s, plan_reservation
from scheduler.cycle.unschedulable import LastFailure, unschedulable
from scheduler.framework import Preemption, Unit, Wake
from scheduler.placement.diagnosis import until_victims_leave
from scheduler.placement.placer import Placer

_IGNORE_RESERVATIONS = -math.inf  # as a time by which the work ends
_STUCK_AFTER_S = 5.0  # past the end of a terminating pod's grace period
_WAITING = "preemption: not eligible due to a terminating pod on the nominated node."


class Cycle:
    """The cycle of one profile. It is synchronous, and reads and changes only the cache."""

    def __init__(
        self, settings: SchedulingSettings, cache: Cache, placer: Placer, metrics: SchedulerMetrics
    ) -> None:
        self.placer = placer
        self.profile = placer.profile
        self._settings = settings
        self._snapshot, self._nominator = cache.snapshot, cache.nominator
        self._metrics = metrics
        self._planner = Planner(cache, self.profile)
        self._last_failure = LastFailure(cache, self.profile)

    def run(self, unit: Unit, now_s: float, may_reserve: bool) -> Outcome:
        # 1. PreFilter.
        if rejected := run_pre_filters(unit, self.placer.evaluator):
            return self._planner.fail(unit, rejected)

        # 2. A unit that has evicted already takes its victims' room, or goes on waiting for it.
        nomination = self._nominator.nominations.get(unit.key)
        if nomination and (outcome := self._follow_nomination(unit, nomination, now_s)):
            return outcome

        # 3. Filter and Score, with other units' nominated pods put in the snapshot as if they were there.
        behind_reservation = self.show_nominations(unit, now_s, may_reserve)
        if outcome := self._place(unit):
            return outcome
        if nomination is None and (same := self._last_failure.recall(unit)):
            return self._planner.fail(unit, same)
        status = unschedulable(unit, self.placer)

        # 4. PostFilter: make room by evicting.
        if nominated := self._preempt(unit, status, now_s):
            return nominated

        # 5. Keep room as it frees up, if the queue says that it is this unit's turn.
        self.placer.renew_search_budget()
        if may_reserve and unit.need and (reserved := self._reserve(unit, status, now_s)):
            return reserved

        # 6. Wait.
        if behind_reservation:
            self._blame_reservation(unit, status)
        self._last_failure.remember(unit, None if behind_reservation else status)
        return self._planner.fail(unit, status)

    def show_nominations(self, unit: Unit, now_s: float, may_reserve: bool = False) -> bool:
        """Makes the room that is kept from this unit look taken. Returns whether some is reserved."""
        nominator = self._nominator
        if not nominator.nominations:
            return False
        ends_s = None
        # The unit whose turn it is to reserve, and a running gang's replacements, come before reservations.
        if may_reserve or (unit.bound_rows and unit.need):
            ends_s = _IGNORE_RESERVATIONS
        elif nominator.reservations:
            ends_s = ends_at_s(unit.pods, now_s)
        return nominator.show_to(unit.key, unit.priority, ends_s)

    def _place(self, unit: Unit, rows: Ints | None = None) -> Bind | Fail | None:
        """None if the unit does not fit. Fail if it does, and a Reserve plugin objects."""
        self.placer.renew_search_budget()
        if not self.placer.place(unit, rows):
            return None
        key, note = unit.preferred_topology, ""
        if key and key != NARROWEST and not self.placer.topology.carried(key):
            note = f'no node carries the preferred topology label "{key}"'
        return self._planner.bind(unit, note)

    def _preempt(self, unit: Unit, status: Status, now_s: float) -> Nominate | None:
        if not self._snapshot.state.nodes:
            return None
        for plugin in self.profile.post_filters:
            self.placer.renew_search_budget()
            search = partial(plugin.post_filter, unit, self.placer, now_s - _STUCK_AFTER_S)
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

    def _reserve(self, unit: Unit, status: Status, now_s: float) -> Reserve | None:
        reservation = plan_reservation(unit, self.placer, now_s)
        if reservation is None:
            status.never_fits = True
            return None
        status.message += " It reserves room as that frees up."
        return self._planner.reserve(unit, status, reservation, now_s)

    def _blame_reservation(self, unit: Unit, status: Status) -> None:
        self._nominator.show_to(unit.key, unit.priority, _IGNORE_RESERVATIONS)
        if self.placer.try_out(unit) is not None:
            status.wake_on |= Wake.RESERVED
            status.message += " Free room is reserved for a gang that has waited longer."

    def _follow_nomination(self, unit: Unit, nomination: Nomination, now_s: float) -> Outcome | None:
        """None for a reservation, which is planned afresh, and if the nomination is of no more use."""
        if nomination.reason.reservation:
            return None
        row_of = self._snapshot.row_of
        rows = [row_of[node] for node in nomination.nodes if node in row_of]
        self._nominator.show_to(unit.key, unit.priority, _IGNORE_RESERVATIONS)
        if outcome := self._place(unit, np.unique(np.array(rows, np.intp))):
            return outcome
        left_s = expires_at_s(nomination.reason, self._settings.preemption_timeout) - now_s
        if left_s <= 0:
            message = "preemption: the victims did not leave in time, so the nomination is cleared."
            return self._planner.fail(unit, Status(Failure.UNSCHEDULABLE, message, retry_after_s=1.0))
        if not self._fits_once_victims_leave(unit, rows):
            return None
        # Room elsewhere is welcome, but not another preemptor's: that one would have to evict again.
        self._nominator.show_to(unit.key, unit.priority, ends_at_s(unit.pods, now_s), all_preemptors=True)
        if outcome := self._place(unit):
            return outcome
        status = unschedulable(unit, self.placer)
        status.result, status.retry_after_s = Failure.WAITING_ON_PREEMPTION, left_s
        status.message = (
            f"{until_victims_leave(status.message)} {'pod group ' if unit.group else ''}{_WAITING}"
        )
        return self._planner.keep_waiting(unit, status)

    def _fits_once_victims_leave(self, unit: Unit, rows: list[int]) -> bool:
        snapshot, placer = self._snapshot, self.placer
        distant = any(placer.evaluator.cluster_filters(kind[0]) for kind in placer.kinds_of(unit.pods))
        for row in range(snapshot.size) if distant else dict.fromkeys(rows):
            for key, item in list(snapshot.on_node[row].items()):
                if item.presence is TERMINATING and item.pod.shape.priority < unit.priority:
                    snapshot.remove(key)
        placer.renew_search_budget()
        fits = placer.try_out(unit, np.unique(np.array(rows, np.intp))) is not None
        snapshot.rollback(0)
        return fits
