"""The commonest cycle in short: a pod outside any group fits, and only Filter and Score have a say.

It is steps 1 to 3 of `Cycle.run` without a unit.
"""

from collections.abc import Callable, Iterable
from itertools import groupby, takewhile
from operator import attrgetter

from muster_core.model.pod import Pod
from muster_core.model.shape import Shape
from muster_core.rpc.plans import Plan
from scheduler.cache.cache import Cache
from scheduler.cache.grouping import LONE_POD
from scheduler.cycle.outcome import Bind
from scheduler.framework.evaluator import Evaluator
from scheduler.framework.profile import Profile
from scheduler.framework.scores import InvalidScore

HasTime = Callable[[], bool]


class PlainPods:
    """A pod that it does not bind is left to the whole cycle."""

    def __init__(self, cache: Cache, profile: Profile, evaluator: Evaluator) -> None:
        self._cache, self._profile, self._evaluator = cache, profile, evaluator

    def bind(self, pod: Pod) -> Bind | None:
        if self._is_plain(pod) and self._is_plain_shape(pod.shape) and self._place(pod):
            return self._assume()[0]
        return None

    def bind_following(self, pods: Iterable[Pod], scheduler_name: str, has_time: HasTime) -> list[Bind]:
        """The first few, for as long as they are plain and fit."""
        for shape, alike in groupby(takewhile(self._is_plain, pods), attrgetter("shape")):
            ours = shape.scheduler_name == scheduler_name
            if not (ours and self._is_plain_shape(shape) and self._place_all(list(alike), has_time)):
                break
        return self._assume()

    def _place_all(self, pods: list[Pod], has_time: HasTime) -> bool:
        """False if some are left."""
        try:
            if len(pods) > 1 and has_time() and self._evaluator.is_run(pods):
                return self._evaluator.place_run(pods, None) == len(pods)
        except InvalidScore:
            return False
        return all(has_time() and self._place(pod) for pod in pods)

    def _place(self, pod: Pod) -> bool:
        mark = self._cache.snapshot.mark()
        try:
            if (row := self._evaluator.best_row(pod)) is not None:
                self._evaluator.place(pod, row)
        except InvalidScore:
            self._cache.snapshot.rollback(mark)
            return False
        return row is not None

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
