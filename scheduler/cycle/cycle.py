"""The scheduling cycle for one entry: place it, or else preempt, reserve, or say why it waits."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from muster_core.config import ClusterConfig
from muster_core.model.group import NARROWEST
from muster_core.model.pod import NominationReason, Pod
from muster_core.model.state import NO_MEMBERS
from muster_core.rpc.generated.apiserver_pb2 import Victim
from muster_core.rpc.generated.queue_pb2 import Failure
from muster_core.rpc.plans import Plan
from scheduler.cache.cache import Cache
from scheduler.cache.columns import RUNNING, TERMINATING, Resident
from scheduler.cache.nominator import Claim
from scheduler.cache.topology import Topology
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.outcome import Decision, Miss
from scheduler.cycle.reservation import ends_at_s, plan_reservation
from scheduler.entries import POD_PREFIX, Generation, waiting_pods
from scheduler.framework.evaluator import Evaluator
from scheduler.framework.interface import Preemption
from scheduler.framework.profile import Profile
from scheduler.framework.unit import Unit, group_unit, lone_unit
from scheduler.framework.wake import Wake
from scheduler.placement.diagnosis import (
    GANG_PLUGIN,
    TOPOLOGY_PLUGIN,
    diagnose,
    group_message,
    shortfall,
    until_victims_leave,
)
from scheduler.placement.placer import Placer

_IGNORE_RESERVATIONS = -math.inf  # as a time by which the work ends
_STUCK_AFTER_S = 5.0  # past the end of a terminating pod's grace period
_WAITING = "preemption: not eligible due to a terminating pod on the nominated node."


class Cycle:
    """Synchronous: it reads and changes only the cache."""

    def __init__(
        self, config: ClusterConfig, cache: Cache, profiles: Mapping[str, Profile], metrics: SchedulerMetrics
    ) -> None:
        self._settings = config.scheduling
        self._generation = Generation.of(config.feature_gates)
        self._cache, self._snapshot, self._metrics = cache, cache.snapshot, metrics
        self.topology = Topology(cache.snapshot, config.topology.levels)
        batching, groups = (
            config.feature_gates.opportunistic_batching,
            self._generation is not Generation.PLAIN,
        )
        placers = {
            profile: Placer(
                Evaluator(profile, cache.snapshot, batching=batching), self.topology, groups=groups
            )
            for profile in profiles.values()
        }
        self.placers = {name: placers[profile] for name, profile in profiles.items()}
        self._last_miss: tuple[object, Miss | None] = (None, None)

    def attempt(self, entry: str, now_s: float, *, reserving: bool = False) -> Decision:
        cache = self._cache
        pods = waiting_pods(entry, cache.state)
        if len(pods) == 1 and (decision := self._place_alone(entry, pods)):
            return decision
        placer = None
        for pod in pods:
            if pod.key in cache.assumed:  # The queue has restarted while a plan is on its way.
                return Decision(entry, cache.version, [], miss=Miss(Failure.CONFLICT))
            placer = placer or self.placers.get(pod.shape.scheduler_name)
        if placer is None:  # The queue is behind this cache.
            return Decision(entry, cache.version, [], miss=Miss(Failure.CONFLICT))
        profile = placer.evaluator.profile
        unit = self.unit_for(entry, pods, profile)
        if unit is None or not unit.viable:
            return Decision(entry, cache.version, [], profile, miss=Miss(Failure.CONFLICT))
        if (miss := self.objection(unit, placer)) is not None:
            return self._wait(unit, profile, miss)
        claim = cache.holds.claims.get(entry)
        if (
            claim is not None
            and not claim.hold.reservation
            and (decision := self._resume(unit, placer, claim, now_s))
        ):
            return decision
        reserved = self.arrange_holds(unit, now_s, reserving=reserving)
        if decision := self._place(unit, placer):
            return decision
        if unit.group is None and claim is None and self._last_miss[0] == self._situation(unit):
            return Decision(entry, cache.version, pods, profile, miss=self._last_miss[1])
        return self._make_room(unit, placer, now_s, reserving=reserving, reserved=reserved)

    def _place_alone(self, entry: str, pods: list[Pod]) -> Decision | None:
        """The commonest cycle, without a unit: one pod outside any group fits, and no room is held."""
        cache, pod = self._cache, pods[0]
        placer = self.placers.get(pod.shape.scheduler_name)
        if placer is None or pod.group or cache.holds.claims or pod.key in cache.assumed:
            return None
        evaluator = placer.evaluator
        profile = evaluator.profile
        if profile.reserve or profile.gate(pod):
            return None
        for plugin in profile.pre_filters:
            if plugin.pre_filter(pod, self._snapshot):
                return None
        if (row := evaluator.best_row(pod)) is None:
            return None
        evaluator.place(pod, row)
        nodes = [self._snapshot.names[row]]
        plan = Plan(entry, cache.version, [pod.key], [pod.uid], nodes, False, pod.shape.has_pod_rules)
        cache.assume(plan.pods, nodes)
        return Decision(entry, cache.version, pods, profile, plan)

    def unit_for(self, entry: str, pods: list[Pod], profile: Profile) -> Unit | None:
        if not entry.startswith(POD_PREFIX):
            return group_unit(entry, self._snapshot, self.topology, profile.gate)
        pod = pods[0]
        if self._generation.entry_of(pod, self._cache.state) != entry or profile.gate(pod):
            return None
        return lone_unit(entry, pod)

    def objection(self, unit: Unit, placer: Placer) -> Miss | None:
        """What rules the unit out before any node is looked at."""
        if unit.group is not None:
            if message := self._disagreement(unit):
                return Miss(Failure.ERROR, message)
            for below in unit.walk() if unit.children else (unit,):
                if below.group and below.group.unmodelled:
                    message = f"the group needs {below.group.unmodelled}, which Muster does not model"
                    return Miss(Failure.UNSCHEDULABLE, message, Wake(0), ["Unmodelled"])
        for plugin in placer.evaluator.profile.pre_filters:
            for pod in unit.pods:
                if plugin.pre_filter(pod, self._snapshot):
                    message = diagnose(pod, placer.evaluator).message
                    return Miss(Failure.UNSCHEDULABLE, message, plugin.wake_on, [plugin.name])
        return None

    def arrange_holds(self, unit: Unit, now_s: float, *, reserving: bool = False) -> bool:
        """Returns whether a reservation stands in the unit's way."""
        holds = self._cache.holds
        if not holds.claims:
            return False
        # A running gang's replacements have first claim on room.
        first = reserving or bool(unit.bound_rows and unit.need)
        ends_s = (
            _IGNORE_RESERVATIONS if first else ends_at_s(unit.pods, now_s) if holds.reservations else None
        )
        return holds.arrange(unit.key, unit.priority, ends_s)

    def _disagreement(self, unit: Unit) -> str:
        state, first = self._cache.state, unit.pods[0].shape
        for key in state.subtree(unit.key):
            group, checked = state.group(key), None
            for pod in state.members.get(key, NO_MEMBERS):
                if (shape := pod.shape) is checked:
                    continue
                checked = shape
                if shape.scheduler_name != first.scheduler_name:
                    return _must_share("scheduler name", first.scheduler_name, shape.scheduler_name)
                if group is not None and group.priority is not None and group.priority != shape.priority:
                    return _must_share("priority as the pod group's priority", shape.priority, group.priority)
                if shape.priority != first.priority:
                    return _must_share("priority", first.priority, shape.priority)
                if shape.may_preempt != first.may_preempt:
                    return _must_share("preemption policy", "PreemptLowerPriority", "Never")
        return ""

    def _place(self, unit: Unit, placer: Placer, rows: list[int] | None = None) -> Decision | None:
        """Trial placement, Assume and Reserve."""
        snapshot, profile = self._snapshot, placer.evaluator.profile
        scope = None if rows is None else np.unique(np.array(rows, np.intp))
        if unit.group is None:
            row = placer.choose_row(unit.pods[0], scope)
            if row is None:
                return None
            placer.evaluator.place(unit.pods[0], row)
            pods, nodes = unit.pods, [snapshot.names[row]]
        else:
            placer.renew_budget()
            if not placer.place(unit, scope):
                return None
            placement = snapshot.added_since(0)
            pods, nodes = [item.pod for item in placement], [snapshot.names[item.row] for item in placement]
        decision = self._decide(unit, profile, pods, nodes)
        assert decision.plan is not None
        self._cache.assume(decision.plan.pods, nodes)
        for plugin in profile.reserve:
            for pod, node in zip(pods, nodes, strict=True):
                if message := plugin.reserve(pod, node):
                    self.give_up(decision)
                    return self._wait(
                        unit, profile, Miss(Failure.UNSCHEDULABLE, message, plugin.wake_on, [plugin.name])
                    )
        return decision

    def give_up(self, decision: Decision) -> None:
        """Unreserve and forget. Safe to repeat."""
        assert decision.plan is not None and decision.profile is not None
        if decision.plan.action == Plan.BIND:
            for plugin in reversed(decision.profile.reserve):
                for pod, node in zip(decision.pods, decision.plan.nodes, strict=True):
                    plugin.unreserve(pod, node)
        self._cache.forget(decision.pods + (decision.victims or []))

    def _resume(self, unit: Unit, placer: Placer, claim: Claim, now_s: float) -> Decision | None:
        """For an entry that waits for its victims. None if its nomination is of no more use."""
        snapshot, holds, profile = self._snapshot, self._cache.holds, placer.evaluator.profile
        holds.arrange(unit.key, unit.priority, _IGNORE_RESERVATIONS)
        rows = [snapshot.row_of[node] for _, node in claim.pods.values() if node in snapshot.row_of]
        if decision := self._place(unit, placer, rows):
            return decision
        left_s = claim.hold.since_s + self._settings.preemption_timeout - now_s
        if left_s <= 0:
            message = "preemption: the victims did not leave in time, so the nomination is cleared."
            return self._wait(unit, profile, Miss(Failure.UNSCHEDULABLE, message, retry_after_s=1.0))
        if not self._fits_once_victims_leave(unit, placer, rows):
            return None
        # Room elsewhere is welcome, but not another preemptor's: that one would have to evict again.
        holds.arrange(unit.key, unit.priority, ends_at_s(unit.pods, now_s), polite=True)
        if decision := self._place(unit, placer):
            return decision
        miss = self.explain_miss(unit, placer)
        miss.result, miss.retry_after_s = Failure.WAITING_ON_PREEMPTION, left_s
        miss.message = f"{until_victims_leave(miss.message)} {'pod group ' if unit.group else ''}{_WAITING}"
        return Decision(unit.key, self._cache.version, unit.pods, profile, miss=miss)

    def _fits_once_victims_leave(self, unit: Unit, placer: Placer, rows: list[int]) -> bool:
        snapshot = self._snapshot
        distant = any(placer.evaluator.cluster_filters(kind[0]) for kind in placer.kinds_of(unit.pods))
        for row in range(snapshot.size) if distant else dict.fromkeys(rows):
            for key, resident in list(snapshot.on_node[row].items()):
                if resident.role == TERMINATING and resident.pod.shape.priority < unit.priority:
                    snapshot.remove(key)
        placer.renew_budget()
        fits = placer.try_out(unit, np.unique(np.array(rows, np.intp))) is not None
        snapshot.rollback(0)
        return fits

    def explain_miss(self, unit: Unit, placer: Placer) -> Miss:
        """Right after a placement has failed."""
        wake_on = Wake.ROOM | placer.evaluator.profile.always_wake_on
        for kind in placer.kinds_of(unit.pods):
            for plugin in placer.evaluator.cluster_filters(kind[0]):
                wake_on |= plugin.wake_on
        if unit.group is None:
            found = diagnose(unit.pods[0], placer.evaluator)
            return Miss(Failure.UNSCHEDULABLE, found.message, wake_on | found.wake_on, list(found.plugins))
        gave_up, closest = placer.gave_up, shortfall(unit, placer)
        plugins = list(closest.diagnosis.plugins) if closest.diagnosis else [TOPOLOGY_PLUGIN]
        if unit.bound_rows and any(below.required_topology for below in unit.walk()):
            wake_on |= Wake.PODS  # Any node may matter: relabelling a member's node moves the domain.
        message = group_message(unit, closest, gave_up)
        return Miss(Failure.UNSCHEDULABLE, message, wake_on, plugins or [GANG_PLUGIN], costly=gave_up)

    def _make_room(
        self, unit: Unit, placer: Placer, now_s: float, *, reserving: bool, reserved: bool
    ) -> Decision:
        profile = placer.evaluator.profile
        miss = self.explain_miss(unit, placer)
        for plugin in profile.post_filters if self._cache.state.nodes else ():
            placer.renew_budget()
            found = self._metrics.preempt(
                unit, partial(plugin.post_filter, unit, placer, now_s - _STUCK_AFTER_S)
            )
            if isinstance(found, Preemption):
                miss.result, miss.retry_after_s = (
                    Failure.WAITING_ON_PREEMPTION,
                    self._settings.preemption_timeout,
                )
                victims = [pod for pod in found.victims if self._snapshot.residents[pod.key].role == RUNNING]
                if unit.group is not None and found.whole:
                    waiting = f"pod group preemption: waiting for {len(found.victims)} pod(s) to leave."
                    miss.message = f"{until_victims_leave(miss.message)} {waiting}"
                return self._hold(
                    unit,
                    profile,
                    miss,
                    found.placement,
                    NominationReason(False, now_s, 0.0),
                    victims,
                    found.whole,
                )
            miss.message += f" {found}"
        placer.renew_budget()
        if reserving and unit.need:
            if (reservation := plan_reservation(unit, placer, now_s)) is not None:
                miss.message += " It reserves room as that frees up."
                hold = NominationReason(True, now_s, reservation.expected_start_s)
                return self._hold(unit, profile, miss, reservation.placement, hold, [], True)
            miss.never_fits = True
        if reserved:
            self._cache.holds.arrange(unit.key, unit.priority, _IGNORE_RESERVATIONS)
            if placer.try_out(unit) is not None:
                miss.wake_on |= Wake.HELD
                miss.message += " Free room is reserved for a gang that has waited longer."
        self._last_miss = (None if reserved else self._situation(unit), miss)
        return self._wait(unit, profile, miss)

    def _situation(self, unit: Unit) -> object:
        """Equal for lone pods that would fail alike."""
        pod, snapshot = unit.pods[0], self._snapshot
        if (
            unit.group is not None
            or self.placers[pod.shape.scheduler_name].evaluator.profile.has_users_plugins
        ):
            return object()
        return (
            pod.shape,
            snapshot.label_view(pod),
            snapshot.rules_epoch,
            snapshot.epoch,
            self._cache.group_changes,
            len(snapshot.touched),
        )

    def _wait(self, unit: Unit, profile: Profile, miss: Miss) -> Decision:
        """The entry goes back to the queue, and lets go of any room that it holds."""
        return self._hold(unit, profile, miss, [], NominationReason(False, 0.0, 0.0), [], False)

    def _hold(
        self,
        unit: Unit,
        profile: Profile,
        miss: Miss,
        placement: list[Resident],
        hold: NominationReason,
        victims: list[Pod],
        whole: bool,
    ) -> Decision:
        wanted = {item.pod.key: (item.pod, self._snapshot.names[item.row]) for item in placement}
        claim = self._cache.holds.claims.get(unit.key)
        held = claim.pods if claim else {}
        same_nodes = sorted(node for _, node in held.values()) == sorted(node for _, node in wanted.values())
        if same_nodes and (claim is None or (hold.reservation and claim.hold[::2] == hold[::2])):
            return Decision(unit.key, self._cache.version, unit.pods, profile, miss=miss)
        changes = {key: (pod, "") for key, (pod, _) in held.items()} | wanted
        pods, nodes = [pod for pod, _ in changes.values()], [node for _, node in changes.values()]
        at = [self._snapshot.names[self._snapshot.residents[pod.key].row] for pod in victims]
        self._cache.promise(pods, nodes, hold, victims)
        decision = self._decide(unit, profile, pods, nodes)
        assert decision.plan is not None
        decision.plan.action = Plan.RESERVE if hold.reservation else Plan.NOMINATE
        decision.plan.whole &= whole
        decision.plan.dependent = True  # Its victims and its room were judged with earlier plans in place.
        decision.plan.expected_start_s = hold.expected_start_s
        decision.plan.victims = [
            Victim(pod=pod.key, uid=pod.uid, node=node) for pod, node in zip(victims, at, strict=True)
        ]
        decision.miss, decision.victims = miss, victims
        return decision

    def _decide(self, unit: Unit, profile: Profile, pods: list[Pod], nodes: list[str]) -> Decision:
        version = self._cache.version
        keys, uids, dependent = [], [], False
        for pod in pods:
            keys.append(pod.key)
            uids.append(pod.uid)
            dependent |= pod.shape.has_pod_rules
        plan = Plan(unit.key, version, keys, uids, nodes, False, dependent)
        if unit.group is not None:
            plan.whole = True
            if (key := unit.preferred_topology) not in ("", NARROWEST) and not self.topology.carried(key):
                plan.note = f'no node carries the preferred topology label "{key}"'
        return Decision(unit.key, version, pods, profile, plan)


def _must_share(what: str, one: object, other: object) -> str:
    return f"all pods in a single pod group should have the same {what}, got {one} and {other}"
