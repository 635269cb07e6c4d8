"""A scheduler's synchronous core: the cache, and a cycle for each profile."""

from collections.abc import Iterable, Iterator, Mapping

from muster_core.config import ClusterConfig
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import representatives
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cache.cache import Cache
from scheduler.cache.grouping import LONE_POD, waiting_pods
from scheduler.cache.topology import Topology
from scheduler.cycle.admitting import AdmittingCycle
from scheduler.cycle.cycle import NO_TERMS, Terms
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.outcome import Bind, Fail, Outcome, Status
from scheduler.cycle.plain_pods import HasTime, PlainPods
from scheduler.framework import TrackPods, Unit
from scheduler.framework.evaluator import Evaluator
from scheduler.framework.profile import Profile
from scheduler.framework.scores import InvalidScore
from scheduler.framework.unit import group_unit, lone_unit
from scheduler.gates import Parts
from scheduler.placement.placer import Placer


class Scheduler:
    def __init__(
        self,
        config: ClusterConfig,
        parts: Parts,
        profiles: Mapping[str, Profile],
        metrics: SchedulerMetrics,
        *,
        explains: bool = True,
    ) -> None:
        """`explains` is False if nobody will read why a group waits."""
        self.cache = Cache(parts.grouping)
        self.metrics = metrics
        snapshot = self.cache.snapshot
        self._topology = Topology(snapshot, config.topology.levels)
        cycles, plain = {}, {}
        for profile in dict.fromkeys(profiles.values()):
            snapshot.trackers += [plugin for plugin in profile.plugins if isinstance(plugin, TrackPods)]
            evaluator = Evaluator(profile.node_plugins, snapshot, parts.max_cached_shapes)
            placer = Placer(profile, evaluator, self._topology)
            cycles[profile] = AdmittingCycle(config.scheduling, self.cache, placer, metrics, explains)
            plain[profile] = PlainPods(self.cache, profile, evaluator)
        self._plain = {name: plain[profile] for name, profile in profiles.items()}
        self.cycles = {name: cycles[profile] for name, profile in profiles.items()}  # by scheduler name

    def schedule(self, unit_key: str, now_s: float, terms: Terms = NO_TERMS) -> Outcome:
        pod = self.cache.state.pods.get(unit_key[len(LONE_POD) :]) if unit_key.startswith(LONE_POD) else None
        if pod and (plain := self._plain.get(pod.shape.scheduler_name)) and (bind := plain.bind(pod)):
            return bind
        found = self.find(unit_key)
        if found is None or not found[0].viable:
            return Fail(unit_key, self.cache.version, [], None, None, Status(Failure.CONFLICT))
        unit, cycle = found
        try:
            return cycle.run(unit, now_s, terms)
        except InvalidScore as error:
            self.cache.snapshot.rollback(0)
            status = Status(Failure.ERROR, f"running Score plugins: {error}")
            return Fail(unit_key, self.cache.version, unit.pods, cycle.profile, None, status)

    def bind_following(self, bind: Bind, unit_keys: Iterable[str], has_time: HasTime) -> list[Bind]:
        """What `schedule` would give for the first few of the units that follow, if they are plain pods."""
        name = bind.pods[0].shape.scheduler_name
        return self._plain[name].bind_following(self._lone_pods(unit_keys), name, has_time)

    def _lone_pods(self, unit_keys: Iterable[str]) -> Iterator[Pod]:
        """Up to the first unit that is none."""
        pods, start = self.cache.state.pods, len(LONE_POD)
        for key in unit_keys:
            if not key.startswith(LONE_POD) or (pod := pods.get(key[start:])) is None:
                return
            yield pod

    def find(self, unit_key: str) -> tuple[Unit, AdmittingCycle] | None:
        """The unit as this cache has it, and its profile's cycle. None if the queue's picture differs."""
        cache, cycle = self.cache, None
        pods = waiting_pods(unit_key, cache.state)
        if cache.assumed and not cache.assumed.keys().isdisjoint([pod.key for pod in pods]):
            return None  # The queue has restarted while a plan is on its way.
        for pod in representatives(pods):
            cycle = cycle or self.cycles.get(pod.shape.scheduler_name)
        if cycle is None:
            return None
        if not unit_key.startswith(LONE_POD):
            unit = group_unit(unit_key, cache.snapshot, self._topology, cycle.profile.ungated)
            return None if unit is None else (unit, cycle)
        if not cache.grouping.is_lone(pods[0]) or cycle.profile.gate(pods[0]):
            return None
        return lone_unit(unit_key, pods[0]), cycle
