"""What Muster would decide for a cluster's pending pods, whichever scheduler they name.

Every round starts from the real objects, and forgets its placements when it ends. So nothing imagined lasts.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from muster.kube.decisions import Decision, decision_of
from muster.kube.mirror import Mirror
from muster.kube.rest import Rest
from muster.kube.view import View
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from muster_core.model.pod import ROOM_HELD, Pod, decode_pod
from muster_core.model.resources import PODS
from muster_core.rpc.generated.queue_pb2 import Failure
from muster_core.rpc.informer import Change
from scheduler.cache.grouping import LONE_POD, waiting_pods
from scheduler.configuration import load_profiles, watched_resources
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.outcome import Bind, Fail, Nominate, Outcome, Status
from scheduler.cycle.planner import Planner, forget
from scheduler.cycle.pre_filter import run_pre_filters
from scheduler.cycle.scheduler import Scheduler
from scheduler.framework import QueuedEntry
from scheduler.gates import choose_parts
from scheduler.queue.gating import Gating

_GATED = "gated"
_BEHIND = "waits behind an older entry, as queue.order is fifo"


def mirror_for(rest: Rest, config: ClusterConfig) -> Mirror:
    return Mirror(rest, config.api_server.watch_window, watched_resources(load_profiles(config)))


def objects_of(view: View) -> list[Change]:
    return [
        (resource, *item, False) for resource, objects in view.objects.items() for item in objects.items()
    ]


@dataclass(frozen=True)
class _Said:
    """What must change for a unit's decision to be news."""

    outcome: type[Outcome]
    pods: frozenset[str] = frozenset()  # uids, of those that are placed
    nodes: frozenset[str] = frozenset()
    cause: Hashable = ()  # the victims' uids, or the plugins that object


class WhatIf:
    def __init__(self, config: ClusterConfig) -> None:
        """Raises BadInput."""
        parts = choose_parts(config.feature_gates)
        if parts.grouping.members_are_lone:
            raise BadInput(
                "featureGates.WorkloadSchedulingCycle: --dry-run and explain --kubeconfig need it on"
            )
        self._strict = config.queue.order == "fifo"
        self._profiles = load_profiles(config)
        self._own_name = config.scheduling.names[0]
        self.scheduler = Scheduler(config, parts, self._profiles, SchedulerMetrics(lambda: 0.0))
        self._cache, self.state = self.scheduler.cache, self.scheduler.cache.state
        self._gating = Gating(self.state, self._profiles)
        self.pending: dict[str, bool] = {}  # by pod key, oldest first: whether a decision has covered it
        self._said: dict[str, _Said] = {}  # by unit key

    def apply(self, changes: Iterable[Change], now_s: float) -> list[Decision]:
        """Returns decisions for the pods that their own scheduler binds before a round has seen them."""
        decisions = []
        for resource, key, data, deleted in changes:
            if resource == PODS:
                old, pod = self.state.pods.get(key), None if deleted else decode_pod(data)
                same = old is not None and pod is not None and old.uid == pod.uid
                if old and pod and same and pod.node and self.pending.get(key) is False:
                    decisions.append(self._decide_alone(self.unit_key(old), now_s))
                if not (pod and same and pod.waiting):
                    self.pending.pop(key, None)
                if pod and pod.waiting:
                    self.pending.setdefault(key, False)
                    data = self._adopt(pod)
            self._cache.apply([(resource, key, data, deleted)], self._cache.version + 1)
        return [decision for decision in decisions if decision]

    def round(self, now_s: float) -> Iterator[Decision | None]:
        """Decides for each pending unit in queue order, and yields the decision if it is news."""
        units = dict.fromkeys(self.unit_key(self.state.pods[key]) for key in self.pending)
        self._said = {key: said for key, said in self._said.items() if key in units}
        ages = {key: arrival for arrival, key in enumerate(units)}
        assumed: list[Outcome] = []
        blocked = False
        try:
            for key in sorted(units, key=lambda key: self._order(key, ages[key])):
                held_back = self._held_back(key, blocked)
                outcome = held_back or self._schedule(key, now_s)
                if held_back is None:
                    blocked = self._strict and not isinstance(outcome, Bind)
                if outcome.plan is not None:
                    assumed.append(outcome)
                yield self._news(outcome)
        finally:
            for outcome in assumed:
                forget(outcome, self._cache)

    def decide(self, unit_key: str, now_s: float) -> Decision | None:
        """As if no other unit were pending. None if this one is not either."""
        self._said.pop(unit_key, None)
        return self._decide_alone(unit_key, now_s)

    def unit_key(self, pod: Pod) -> str:
        return self._cache.grouping.unit_key(self.state.pods[pod.key], self.state)

    def gate(self, unit_key: str) -> str:
        """What keeps the unit from being tried, if anything does."""
        if unit_key.startswith(LONE_POD):
            gate = self._gating.for_pod(waiting_pods(unit_key, self.state)[0])
        else:
            gate = self._gating.for_group(unit_key)
        return gate.message if gate else ""

    def _adopt(self, pod: Pod) -> bytes:
        """Serves the pod with Muster's profile, and drops what another scheduler has planned for it."""
        name = pod.shape.scheduler_name
        self._profiles.setdefault(name, self._profiles[self._own_name])
        self.scheduler.cycles.setdefault(name, self.scheduler.cycles[self._own_name])
        if not pod.nominated_node or pod.condition(ROOM_HELD):
            return pod.data
        manifest = pod.manifest()
        del manifest["status"]["nominatedNodeName"]
        return msgspec.json.encode(manifest)

    def _order(self, key: str, arrival: int) -> tuple[Any, ...]:
        pods = waiting_pods(key, self.state)
        running = bool(self.state.bound_under(key)) and not self.state.reaches_minimum(key)
        age = (min(pod.created for pod in pods), arrival)
        entry = QueuedEntry(pods[0].shape.priority, len(pods), running, age)
        return self._profiles[self._own_name].queue_sort.sort_key(entry)

    def _decide_alone(self, key: str, now_s: float) -> Decision | None:
        outcome = self._held_back(key, blocked=False) or self._schedule(key, now_s)
        if outcome.plan is not None:
            forget(outcome, self._cache)
        return self._news(outcome)

    def _held_back(self, key: str, blocked: bool) -> Fail | None:
        if gate := self.gate(key):
            status = Status(Failure.UNSCHEDULABLE, gate, plugins=[_GATED])
        elif blocked:
            status = Status(Failure.SKIPPED, _BEHIND)
        else:
            return None
        return Fail(key, self._cache.version, waiting_pods(key, self.state), None, None, status)

    def _schedule(self, key: str, now_s: float) -> Outcome:
        return self._bind_as_said(key, now_s) or self.scheduler.schedule(key, now_s)

    def _bind_as_said(self, key: str, now_s: float) -> Bind | Fail | None:
        """Nodes that were named once stand while they have room, as they would after a real bind."""
        said, snapshot = self._said.get(key), self._cache.snapshot
        if said is None or said.outcome is not Bind or (found := self.scheduler.find(key)) is None:
            return None
        unit, cycle = found
        if said.pods != {pod.uid for pod in unit.pods} or not all(
            node in self.state.nodes for node in said.nodes
        ):
            return None
        admitted = cycle.admitted_now(unit, now_s)
        if admitted is None or run_pre_filters(unit, cycle.placer.evaluator):
            return None
        unit = admitted
        cycle.show_nominations(unit, now_s)
        cycle.placer.renew_search_budget()
        rows = np.array(sorted(snapshot.row_of[node] for node in said.nodes), np.intp)
        if cycle.placer.place(unit, rows) and len(snapshot.added_since(0)) == len(unit.pods):
            return Planner(self._cache, cycle.profile).bind(unit, "")
        snapshot.rollback(0)
        return None

    def _news(self, outcome: Outcome) -> Decision | None:
        if not outcome.pods:
            return None
        pending = waiting_pods(outcome.unit_key, self.state)
        first_time = not any(self.pending[pod.key] for pod in pending)  # Its name may have been used before.
        self.pending.update((pod.key, True) for pod in pending)
        uids = frozenset(pod.uid for pod in outcome.pods)
        if isinstance(outcome, Bind):
            said = _Said(Bind, uids, frozenset(outcome.plan.nodes))
        elif isinstance(outcome, Nominate):
            said = _Said(Nominate, uids, cause=frozenset(pod.uid for pod in outcome.victims))
        else:
            said = _Said(Fail, cause=(outcome.status.result, *sorted(outcome.status.plugins)))
        if said == self._said.get(outcome.unit_key) and not first_time:
            return None
        self._said[outcome.unit_key] = said
        return decision_of(outcome, None if isinstance(outcome, Bind) else outcome.status)
