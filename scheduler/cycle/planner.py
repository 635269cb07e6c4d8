"""Turns what a cycle has decided into an outcome with a plan, and assumes that plan in the cache."""

import math
from dataclasses import replace
from itertools import compress

from muster_core.model.claims import Claim
from muster_core.model.pod import NominationReason, Pod
from muster_core.model.pod_lists import representatives, shapes_of, subset_of
from muster_core.model.quota.accounts import Stage
from muster_core.model.times import parse_time
from muster_core.rpc.generated.apiserver_pb2 import Victim
from muster_core.rpc.generated.queue_pb2 import Failure
from muster_core.rpc.plans import Plan
from scheduler.cache.cache import Cache
from scheduler.cache.columns import RUNNING, PlacedPod
from scheduler.cycle.outcome import Bind, Fail, Nominate, Outcome, Reserve, Status
from scheduler.framework import Preemption, Unit
from scheduler.framework.profile import Profile
from scheduler.reservation.reservation import Reservation

_NO_REASON = NominationReason(False, 0.0, 0.0)
_RETRY_AFTER_RELEASE_S = 1.0  # What it held may be all that tied it to nodes without room.
_LONGEST_GRACE_S = 10 * 365 * 86400  # so that the time can still be written as a date


class Planner:
    def __init__(self, cache: Cache, profile: Profile) -> None:
        self._cache = cache
        self._profile = profile

    def bind(self, unit: Unit, note: str) -> Bind | Fail:
        """Assumes the trial that is in the snapshot, and runs the Reserve plugins."""
        snapshot, names = self._cache.snapshot, self._cache.snapshot.names
        placed = snapshot.added_since(0)
        pods, nodes = (
            subset_of(unit.pods, [item.pod for item in placed]),
            [names[item.row] for item in placed],
        )
        plan = self._plan(unit, pods, nodes)
        plan.note = note
        self._cache.assume(plan.pods, nodes)
        if unit.amendments is not None:
            plan.amendments = {key: unit.amendments[key] for key in plan.pods if key in unit.amendments}
        if snapshot.state.quotas.enabled:
            self._cache.assume_quota(pods, plan.amendments, Stage.RUNNING)
        bind = Bind(unit.key, plan.snapshot_version, pods, self._profile, plan)
        for plugin in self._profile.reserve:
            for pod, node in zip(pods, nodes, strict=True):
                if message := plugin.reserve(pod, node):
                    forget(bind, self._cache)
                    return self.fail(
                        unit, Status(Failure.UNSCHEDULABLE, message, plugin.wake_on, [plugin.name])
                    )
        for pod in representatives(pods):
            for claimer in self._profile.claimers:
                if claimer.claims_for(pod):
                    return self._claim(unit, bind)
        return bind

    def _claim(self, unit: Unit, bind: Bind) -> Bind | Fail:
        cache, plan = self._cache, bind.plan
        claims: list[Claim] = []
        for plugin in self._profile.claimers:
            wanted = list(map(plugin.claims_for, bind.pods))
            pods, nodes = list(compress(bind.pods, wanted)), list(compress(plan.nodes, wanted))
            found = plugin.claims(pods, nodes, cache.snapshot) if pods else []
            if isinstance(found, str):
                forget(bind, cache)
                return self.fail(unit, Status(Failure.UNSCHEDULABLE, found, plugin.wake_on, [plugin.name]))
            claims += found
        plan.claims = claims
        plan.dependent |= cache.claims.assume(claims)
        return bind

    def nominate(self, unit: Unit, status: Status, preemption: Preemption, now_s: float) -> Nominate:
        snapshot = self._cache.snapshot
        running = [
            item for pod in preemption.victims if (item := snapshot.placed[pod.key]).presence is RUNNING
        ]
        victims = [item.pod for item in running]
        reason = NominationReason(False, now_s, gone_by_s(preemption.victims, now_s))
        pods, plan = self._renominate(unit, preemption.placement, reason, victims)
        plan.whole &= preemption.whole
        plan.victims = [
            Victim(
                pod=item.pod.key,
                uid=item.pod.uid,
                node=snapshot.names[item.row],
                reason=preemption.reasons.get(item.pod.key, ""),
            )
            for item in running
        ]
        return Nominate(unit.key, plan.snapshot_version, pods, self._profile, plan, status, victims)

    def reserve(self, unit: Unit, status: Status, reservation: Reservation, now_s: float) -> Reserve:
        cache, start_s = self._cache, reservation.expected_start_s
        old = cache.nominator.nominations.get(unit.key)
        if old and reservation.is_held_as(old):
            return Reserve(unit.key, cache.version, unit.pods, self._profile, None, status)
        pods, plan = self._renominate(unit, reservation.placement, NominationReason(True, now_s, start_s), [])
        return Reserve(unit.key, cache.version, pods, self._profile, plan, status)

    def fail(self, unit: Unit, status: Status) -> Fail:
        """The unit goes back to the queue, and loses its nomination and what it has claimed, if any."""
        released = self._released(unit)
        if not released and unit.key not in self._cache.nominator.nominations:
            return self.keep_waiting(unit, status)
        pods, plan = self._renominate(unit, [], _NO_REASON, [])
        if released:
            plan.claims = released
            status = replace(status, retry_after_s=_RETRY_AFTER_RELEASE_S)
        plan.whole = False
        return Fail(unit.key, plan.snapshot_version, pods, self._profile, plan, status)

    def keep_waiting(self, unit: Unit, status: Status) -> Fail:
        """The unit goes back to the queue as it is."""
        return Fail(unit.key, self._cache.version, unit.pods, self._profile, None, status)

    def _released(self, unit: Unit) -> list[Claim]:
        released: list[Claim] = []
        for plugin in self._profile.claimers:
            if any(map(plugin.claims_for, representatives(unit.pods))):
                released += plugin.release(list(filter(plugin.claims_for, unit.pods)), self._cache.snapshot)
        return released

    def _renominate(
        self, unit: Unit, placement: list[PlacedPod], reason: NominationReason, victims: list[Pod]
    ) -> tuple[list[Pod], Plan]:
        """Nominates the placement, and clears the nominations of the unit's other pods."""
        cache = self._cache
        old = cache.nominator.nominations.get(unit.key)
        changes = {key: (pod, "") for key, (pod, _) in old.pods.items()} if old else {}
        changes |= {item.pod.key: (item.pod, cache.snapshot.names[item.row]) for item in placement}
        changes = changes or {unit.pods[0].key: (unit.pods[0], "")}  # No plan is without a pod.
        pods, nodes = [pod for pod, _ in changes.values()], [node for _, node in changes.values()]
        cache.assume_nominated(pods, nodes, reason, victims)
        plan = self._plan(unit, pods, nodes)
        if unit.amendments is not None and not reason.reservation:
            keys = (item.pod.key for item in placement)
            plan.amendments = {key: unit.amendments[key] for key in keys if key in unit.amendments}
        if cache.state.quotas.enabled:
            cache.assume_quota(pods, plan.amendments, Stage.NOMINATED, victims)
        plan.action = Plan.RESERVE if reason.reservation else Plan.NOMINATE
        plan.dependent = True  # Its victims and its room were judged with earlier plans in place.
        plan.expected_start_s = reason.expected_start_s
        return pods, plan

    def _plan(self, unit: Unit, pods: list[Pod], nodes: list[str]) -> Plan:
        keys, uids, dependent = [pod.key for pod in pods], [pod.uid for pod in pods], False
        for shape in shapes_of(pods):
            dependent |= shape.has_pod_rules
        return Plan(unit.key, self._cache.version, keys, uids, nodes, unit.group is not None, dependent)


def gone_by_s(victims: list[Pod], now_s: float) -> float:
    """When the last of their grace periods ends, if those that still run are evicted now."""
    ends_s = (
        parse_time(pod.deletion) if pod.deletion else now_s + min(pod.grace_period_s(), _LONGEST_GRACE_S)
        for pod in victims
    )
    return math.ceil(max(ends_s, default=now_s))


def forget(outcome: Outcome, cache: Cache) -> None:
    """Takes back what the outcome's plan assumed. Safe to repeat."""
    if isinstance(outcome, Bind):
        for plugin in reversed(outcome.profile.reserve):
            for pod, node in zip(outcome.pods, outcome.plan.nodes, strict=True):
                plugin.unreserve(pod, node)
        cache.claims.forget(outcome.plan.claims)
    cache.forget(outcome.pods + outcome.victims if isinstance(outcome, Nominate) else outcome.pods)
