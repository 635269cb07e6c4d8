"""The commonest cycle in short: a pod outside any group fits, and only Filter and Score have a say.

It is steps 1 to 3 of `Cycle.run` without a unit. In SchedulingBasic it saves about 12 µs a pod.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby, takewhile
from operator import attrgetter

from muster_core.model.pod import Pod
from muster_core.model.shape import Shape
from muster_core.rpc.plans import Plan
from scheduler.cache.cache import Cache
from scheduler.cache.grouping import LONE_POD
from scheduler.cycle.outcome import Bind
from scheduler.framework.scores import InvalidScore
from scheduler.placement.placer import Placer


class PlainPods:
    """A pod that it does not bind is left to the whole cycle."""

    def __init__(self, cache: Cache, placer: Placer) -> None:
        self._cache, self._placer, self._profile = cache, placer, placer.profile

    def bind(self, pod: Pod) -> Bind | None:
        if not (self._is_plain(pod) and self._is_plain_shape(pod.shape)):
            return None
        try:
            row = self._placer.evaluator.best_row(pod)
        except InvalidScore:
            return None
        if row is None:
            return None
        self._placer.evaluator.place(pod, row)
        return self._assume()[0]

    def bind_following(self, pods: Iterable[Pod], scheduler_name: str) -> list[Bind]:
        """The first few, for as long as they are plain and fit."""
        with suppress(InvalidScore):
            for shape, alike in groupby(takewhile(self._is_plain, pods), attrgetter("shape")):
                if shape.scheduler_name != scheduler_name or not self._is_plain_shape(shape):
                    break
                if self._placer.place_greedily([run := list(alike)], None, len(run)):
                    break
        return self._assume()

    def _is_plain(self, pod: Pod) -> bool:
        for claimer in self._profile.claimers:
            if claimer.claims_for(pod):
                return False
        return not pod.group and pod.waiting and pod.key not in self._cache.assumed

    def _is_plain_shape(self, shape: Shape) -> bool:
        profile, cache = self._profile, self._cache
        if cache.nominator.nominations or profile.reserve or profile.may_gate(shape):
            return False
        if cache.state.quotas.enabled or profile.governs_any(cache.state):
            return False
        return not profile.node_plugins.pod_pre_filters(shape)

    def _assume(self) -> list[Bind]:
        """Keeps the trial, with a plan for each of its pods."""
        version, names, keys, nodes, binds = self._cache.version, self._cache.snapshot.names, [], [], []
        for item in self._cache.snapshot.added_since(0):
            pod, node = item.pod, names[item.row]
            keys.append(pod.key)
            nodes.append(node)
            plan = Plan(
                LONE_POD + pod.key, version, [pod.key], [pod.uid], [node], False, pod.shape.has_pod_rules
            )
            binds.append(Bind(plan.entry, version, [pod], self._profile, plan))
        self._cache.assume(keys, nodes)
        return binds
