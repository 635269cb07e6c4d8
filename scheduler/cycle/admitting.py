"""The cycle of a unit that an Admit plugin governs: the steps of `Cycle.run`, over the plugin's offers."""

import math
from dataclasses import replace

from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cache.columns import TERMINATING
from scheduler.cache.nominator import STUCK_AFTER_S, Nomination, Viewer
from scheduler.cycle.cycle import Cycle, Terms
from scheduler.cycle.outcome import Bind, Nominate, Outcome, Reserve, Status
from scheduler.cycle.pre_filter import run_pre_filters
from scheduler.cycle.unschedulable import unschedulable
from scheduler.framework import Admit, Offer, Preemption, Unit, Wake


class AdmittingCycle(Cycle):
    def run(self, unit: Unit, now_s: float, terms: Terms) -> Outcome:
        for plugin in self.profile.admit:
            if plugin.governs(unit, self._snapshot):
                outcome = self._admit(unit, plugin, now_s, terms)
                if not isinstance(outcome, Bind):
                    outcome.status.wake_on |= plugin.wake_on
                return outcome
        return super().run(unit, now_s, terms)

    def admitted(self, unit: Unit, now_s: float) -> tuple[Unit, str]:
        """For `explain`: the unit as it would be placed or, if it gets no offer, why not."""
        for plugin in self.profile.admit:
            if plugin.governs(unit, self._snapshot) and unit.viable:
                offer = next(plugin.offers(unit, self._snapshot, now_s), None)
                return (offer.unit, "") if offer else (unit, plugin.why_not(unit, self._snapshot, now_s))
        return unit, ""

    def admitted_now(self, unit: Unit, now_s: float) -> Unit | None:
        """The unit as it may be placed without waiting for anyone, if it may."""
        for plugin in self.profile.admit:
            if plugin.governs(unit, self._snapshot):
                offers = plugin.offers(unit, self._snapshot, now_s)
                return next((offer.unit for offer in offers if not offer.victims), None)
        return unit

    def _admit(self, unit: Unit, plugin: Admit, now_s: float, terms: Terms) -> Outcome:
        minimal = unit.key in terms.minimum_only
        if rejected := run_pre_filters(unit, self.placer.evaluator):
            return self._planner.fail(unit, rejected)

        # 1. Take the first offer that has nodes.
        nomination, tried, behind_reservation = self._nominator.nominations.get(unit.key), [], False
        for offer in plugin.offers(unit, self._snapshot, now_s):
            if offer.renewal:
                outcome = nomination and self._follow_offer(offer, nomination, now_s, minimal)
            else:
                tried.append(offer)
                behind_reservation = self.show_nominations(offer.unit, now_s, terms)
                outcome = (
                    self._evict_for(offer, now_s) if offer.victims else self._place(offer.unit, None, minimal)
                )
            if outcome:
                return outcome
        if not tried:
            why = plugin.why_not(unit, self._snapshot, now_s)
            status = Status(
                Failure.UNSCHEDULABLE, why, Wake(0), [plugin.name], never_fits=True, reason=plugin.reason
            )
            return self._planner.fail(unit, status)

        # 2. Make room.
        outranks = self._outranks_any(tried[0].unit)
        if nominated := self._make_room(tried, plugin, outranks, now_s):
            return nominated

        # 3. Reserve, but only what it is admitted to without evictions.
        status = self._lack_of_room(tried[0])
        status.min_pods = max(unit.min_pods, 1)
        if outranks:
            status.wake_on |= Wake.EVICTABLE
        if unit.key in terms.reservers and unit.need:
            found = self._reserve_any([offer for offer in tried if not offer.victims], status, now_s, terms)
            if isinstance(found, Reserve):
                return found
            status = found

        # 4. Wait.
        if behind_reservation:
            self._blame_reservation(tried[0].unit, status)
        return self._planner.fail(unit, status)

    def _make_room(self, offers: list[Offer], plugin: Admit, outranks: bool, now_s: float) -> Nominate | None:
        """By priority among the pods that the plugin does not spare, and then by its own rules."""
        for offer in offers:
            if outranks and (nominated := self._evict_by_priority_too(offer, now_s)):
                return nominated
        for offer in offers:
            self.placer.renew_search_budget()
            more = plugin.make_room(offer, self.placer, now_s)
            if more and (nominated := self._evict_for(more, now_s)):
                return nominated
        return None

    def _reserve_any(
        self, offers: list[Offer], status: Status, now_s: float, terms: Terms
    ) -> Reserve | Status:
        """Failing that, the status with why the last offer could not reserve."""
        hopeless, last = True, status
        for offer in offers:
            self.placer.renew_search_budget()
            last = replace(status)
            if reserved := self._reserve(offer.unit, last, now_s, terms):
                return reserved
            hopeless &= last.never_fits
        return replace(last, never_fits=hopeless)

    def _viewer(self, unit: Unit, now_s: float, terms: Terms) -> Viewer:
        """Priority gives it no right to a preemptor's room, nor a reserving unit the right to evict it."""
        viewer = super()._viewer(unit, now_s, terms)
        return viewer if unit.spared is None else viewer._replace(evictable=False, has_evicted=True)

    def _follow_offer(
        self, offer: Offer, nomination: Nomination, now_s: float, minimal: bool
    ) -> Outcome | None:
        if not offer.victims:
            return self._follow_nomination(offer.unit, nomination, now_s, minimal)
        self._show_own_nodes(offer.unit, nomination)
        if not self._still_holds(offer.unit, nomination):
            return None
        victims = [self._snapshot.placed[key].pod for key in offer.victims]
        if (left_s := self._time_left_s(nomination, victims, now_s)) <= 0:
            return self._stop_waiting(offer.unit)
        return self._planner.keep_waiting(offer.unit, _waiting(len(victims), left_s))

    def _still_holds(self, unit: Unit, nomination: Nomination) -> bool:
        """Whether each pod will fit on its nominated node, once those that are terminating have left."""
        snapshot, evaluator = self._snapshot, self.placer.evaluator
        nodes = {key: node for key, (_, node) in nomination.pods.items()}
        if not all(node in snapshot.state.nodes for node in nodes.values()):
            return False
        given = [(pod, snapshot.row_of[nodes[pod.key]]) for pod in unit.pods if pod.key in nodes]
        distant = self.placer.depends_on_other_nodes(self.placer.kinds_of(unit.pods))
        for row in range(snapshot.size) if distant else dict.fromkeys(row for _, row in given):
            for key in [key for key, item in snapshot.on_node[row].items() if item.presence is TERMINATING]:
                snapshot.remove(key)
        holds = evaluator.place_as_given(given)
        snapshot.rollback(0)
        return holds

    def _evict_for(self, offer: Offer, now_s: float) -> Nominate | None:
        self._take_out(offer)
        self.placer.renew_search_budget()
        placement = self.placer.try_out(offer.unit)
        self._snapshot.rollback(0)
        return None if placement is None else self._nominate(offer, Preemption(placement, []), now_s)

    def _outranks_any(self, unit: Unit) -> bool:
        snapshot, priority, spared = self._snapshot, unit.priority, unit.spared or ()
        return min(snapshot.priorities, default=math.inf) < priority and any(
            item.pod.shape.priority < priority and key not in spared for key, item in snapshot.placed.items()
        )

    def _evict_by_priority_too(self, offer: Offer, now_s: float) -> Nominate | None:
        snapshot, unit = self._snapshot, offer.unit
        self._take_out(offer)
        for plugin in self.profile.post_filters:
            self.placer.renew_search_budget()
            found = plugin.post_filter(unit, self.placer, now_s - STUCK_AFTER_S)
            if isinstance(found, Preemption) and (found.whole or not offer.victims):
                snapshot.rollback(0)
                return self._nominate(offer, found, now_s)
        snapshot.rollback(0)
        return None

    def _nominate(self, offer: Offer, found: Preemption, now_s: float) -> Nominate:
        victims = [*(self._snapshot.placed[key].pod for key in offer.victims), *found.victims]
        found = found._replace(victims=victims, reasons=offer.victims)
        self._metrics.preempt(offer.unit, lambda: found)
        status = _waiting(len(victims), self._settings.preemption_timeout)
        return self._planner.nominate(offer.unit, status, found, now_s)

    def _lack_of_room(self, offer: Offer) -> Status:
        self._take_out(offer)
        self.placer.renew_search_budget()
        self.placer.try_out(offer.unit)
        status = unschedulable(offer.unit, self.placer, self._explains)
        self._snapshot.rollback(0)
        return status

    def _take_out(self, offer: Offer) -> None:
        for key in offer.victims:
            self._snapshot.remove(key)


def _waiting(victims: int, for_s: float) -> Status:
    message = f"preemption: waiting for {victims} pod(s) to leave."
    return Status(Failure.WAITING_ON_PREEMPTION, message, retry_after_s=for_s)
