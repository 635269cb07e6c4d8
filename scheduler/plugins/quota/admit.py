"""Admits a unit that is under a queue: its flavors, how many of its pods, and who gives way."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from muster_core.model.amendment import Amendment
from muster_core.model.pod import Pod
from muster_core.model.quota.accounts import Holding, Stage
from muster_core.model.quota.asks import Ask, ask_for, on_flavors, route_of
from muster_core.model.quota.assignment import Assigner, Assignment
from muster_core.model.quota.ledger import add_to, supposing
from muster_core.model.quota.messages import WAITING_FOR_QUOTA, over_quota
from muster_core.model.quota.outlook import Outlook
from muster_core.model.quota.quotas import describe
from muster_core.model.quota.reasons import Victim
from muster_core.model.quota.record import ADMISSION, Admission
from muster_core.model.quota.routes import Route
from muster_core.model.quota.specs import Usage
from muster_core.model.resources import PODS
from muster_core.model.state import ClusterState
from scheduler.cache.columns import RUNNING
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Admit, Handle, Offer, Unit, Wake
from scheduler.plugins.quota.parts import fewest_pods, orders, with_pods
from scheduler.plugins.quota.room import clear_the_way
from scheduler.plugins.quota.settings import Args, read_args
from scheduler.plugins.quota.spared import Spared

_Admissions = list[tuple[list[Pod], Admission]]


@dataclass(frozen=True, kw_only=True)
class _Offer(Offer):
    request: "_Request"
    assigner: Assigner
    usage: Usage
    admissions: _Admissions


class Quota(Admit):
    name = "Quota"
    reason = WAITING_FOR_QUOTA
    wake_on = Wake.ADMISSION
    needs_recheck = False

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._args = read_args(args)

    def governs_any(self, state: ClusterState) -> bool:
        return state.quotas.enabled

    def governs(self, unit: Unit, snapshot: Snapshot) -> bool:
        quotas = snapshot.state.quotas
        return quotas.enabled and route_of(unit.pods, quotas) is not None

    def offers(self, unit: Unit, snapshot: Snapshot, now_s: float) -> Iterator[Offer]:
        route = route_of(unit.pods, snapshot.state.quotas)
        assert route is not None
        if not route.problem:
            yield from _Request(unit, route, snapshot, now_s, self._args).offers()

    def why_not(self, unit: Unit, snapshot: Snapshot, now_s: float) -> str:
        state = snapshot.state
        route = route_of(unit.pods, state.quotas)
        assert route is not None
        ask = ask_for(fewest_pods(unit), route, state.quotas, self._args.transformations, may_evict=False)
        if ask.problem:
            return ask.problem
        account = state.quotas.accounts[route.queue]
        with Outlook(account.root, now_s, {pod.key for pod in unit.pods}):
            return over_quota(account, ask)

    def make_room(self, offer: Offer, placer: Handle, now_s: float) -> Offer | None:
        assert isinstance(offer, _Offer)
        return offer.request.make_room(offer, placer)


class _Request:
    """One unit's, in one cycle."""

    def __init__(self, unit: Unit, route: Route, snapshot: Snapshot, now_s: float, args: Args) -> None:
        self._unit, self._route, self._snapshot, self._args = unit, route, snapshot, args
        self._state, self._quotas, self._now_s = snapshot.state, snapshot.state.quotas, now_s
        self._account = self._quotas.accounts[route.queue]
        self._outlook = Outlook(self._account.root, now_s, {pod.key for pod in unit.pods})
        extras = unit.group is not None and unit.group.min_count and not unit.need
        self._may_evict = self._account.spec.preempts and not extras

    def offers(self) -> Iterator[Offer]:
        unit = self._unit
        if renewal := self._renewal():
            yield renewal
        least = max(unit.min_pods, 1)
        if len(unit.pods) == least:
            yield from self._offers_for(unit.pods, self._may_evict)
        elif unit.children:
            yield from self._offers_for(unit.pods, False)
            yield from self._offers_for(fewest_pods(unit), self._may_evict)
        else:
            for pods in orders(unit.pods):
                most = self._most_admitted(pods, least)
                for count in dict.fromkeys((most, least)) if most >= least else ():
                    yield from self._offers_for(pods[:count], self._may_evict)

    def make_room(self, offer: _Offer, placer: Handle) -> Offer | None:
        if not offer.assigner.ask.may_evict:
            return None
        with self._outlook as outlook:
            if not (outlook.leaving or offer.assigner.might_evict(offer.usage)):
                return None
            contest = offer.assigner.contest(offer.usage, offer.assigner.owned(offer.usage))
            found = clear_the_way(offer.unit, placer, contest, outlook.leaving)
            if found is None:
                return None
            victims = self._to_leave(offer.usage, *found)
        amendments = self._admitted(self._chained(offer.admissions, victims), offer.usage).amendments
        return replace(offer, unit=replace(offer.unit, amendments=amendments), victims=victims)

    def _most_admitted(self, pods: list[Pod], least: int) -> int:
        """Partial admission. Less than `least` if there is none."""

        def is_refused(count: int) -> bool:
            return next(self._decisions(self._ask(pods[:count], self._may_evict)), None) is None

        if not is_refused(len(pods)):
            return len(pods)
        return bisect_left(range(len(pods)), True, least, key=is_refused) - 1

    def _ask(self, pods: list[Pod], may_evict: bool) -> Ask:
        return ask_for(pods, self._route, self._quotas, self._args.transformations, may_evict=may_evict)

    def _decisions(self, ask: Ask) -> Iterator[tuple[Assigner, Assignment, dict[str, str]]]:
        assigner = Assigner(self._account, ask, self._args.fair_sharing)
        assignments = assigner.assignments()
        while not ask.problem:
            with self._outlook:  # Not across the yield, where the plan is made.
                assignment = next(assignments, None)
                if assignment is None:
                    return
                victims = assigner.victims(assignment)
                to_leave = None if victims is None else self._to_leave(assignment.usage, victims, [])
            if to_leave is not None and (ask.may_evict or not to_leave):
                yield assigner, assignment, to_leave

    def _to_leave(self, usage: Usage, victims: list[Victim], in_the_way: list[Holding]) -> dict[str, str]:
        with supposing(((item.workload.account, item.workload.usage) for item in victims), -1):
            awaited = self._outlook.awaited(self._account, usage)
        found = dict.fromkeys((item.pod.key for item in (*awaited, *in_the_way)), "")
        name = self._unit.key.split("/", 1)[1]
        for workload, reason in victims:
            why = f"{name} of {describe(self._account.name)} due to {reason}"
            found |= dict.fromkeys(workload.holdings, why)
            if not workload.key.startswith(f"{PODS}/"):  # A gang goes whole, even members under no queue.
                members = (self._snapshot.placed[pod.key] for pod in self._state.bound_under(workload.key))
                found |= {item.pod.key: why for item in members if item.presence is RUNNING}
        return found

    def _offers_for(self, pods: list[Pod], may_evict: bool) -> Iterator[Offer]:
        ask, route = self._ask(pods, may_evict), self._route
        for assigner, assignment, victims in self._decisions(ask):
            admissions = []
            for pod_set, flavors in zip(ask.pod_sets, assignment.flavors, strict=True):
                admission = Admission(
                    route.queue,
                    route.workload,
                    flavors,
                    route.local_queue,
                    route.priority,
                    route.created,
                    extra=pod_set.extra,
                )
                admissions.append((pod_set.pods, admission))
            unit = self._admitted(self._chained(admissions, victims), assignment.usage)
            if victims and not unit.children and len(unit.pods) > unit.need:
                unit = unit.needing(len(unit.pods))  # Nobody is evicted for a pod that gets no node.
            yield _Offer(
                unit, victims, request=self, assigner=assigner, usage=assignment.usage, admissions=admissions
            )

    def _renewal(self) -> Offer | None:
        """For a unit that has evicted, if the quota that it was promised is still there for it."""
        holdings = self._quotas.ledger.holdings
        usage: Usage = {}
        admissions = []
        for pod in self._unit.pods:
            item = holdings.get(pod.key)
            if item and item.stage is Stage.NOMINATED and item.admission.queue == self._account.name:
                admissions.append(([pod], item.admission))
                add_to(usage, item.usage)
        if not admissions or not (unit := self._admitted(admissions, usage)).viable:
            return None
        with self._outlook as outlook:
            if not self._account.fits(usage):
                return None
            awaited = outlook.awaited(self._account, usage)
        return Offer(unit, dict.fromkeys((item.pod.key for item in awaited), ""), renewal=True)

    def _chained(self, admissions: _Admissions, victims: Mapping[str, str]) -> _Admissions:
        holdings = self._quotas.ledger.holdings
        evicted = (holdings[key] for key, why in victims.items() if why and key in holdings)
        chain = max((item.admission.chain + 1 for item in evicted), default=0)
        return [(pods, msgspec.structs.replace(item, chain=chain)) for pods, item in admissions]

    def _admitted(self, admissions: _Admissions, usage: Usage) -> Unit:
        """The unit of these pods, confined to their flavors."""
        quotas, at = self._quotas, int(self._now_s * 1e6)
        one_by_one = len(self._unit.pods) > 1 and self._route.workload.startswith(f"{PODS}/")
        narrowed, amendments = {}, {}
        for pods, admission in admissions:
            admission = msgspec.structs.replace(admission, at=at)
            shape = on_flavors(pods[0].shape, admission.flavors, quotas)
            tolerations = tuple(
                item.manifest() for item in quotas.tolerations(admission.flavors.values(), pods[0])
            )
            amendment = Amendment({ADMISSION: admission.to_text()}, tolerations)
            for pod in pods:
                if one_by_one:  # A group without a minimum: each of its pods is a workload.
                    own = msgspec.structs.replace(
                        admission, workload=f"{PODS}/{pod.key}", created=pod.created
                    )
                    amendment = Amendment({ADMISSION: own.to_text()}, tolerations)
                amendments[pod.key] = amendment
                narrowed[pod.key] = pod if shape is pod.shape else msgspec.structs.replace(pod, shape=shape)
        unit = with_pods(self._unit, narrowed)
        unit.amendments, unit.spared = amendments, Spared(self._state, self._route, unit.priority, usage)
        return unit
