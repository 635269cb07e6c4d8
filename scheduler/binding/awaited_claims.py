"""Plans whose claims are written, and whose pods keep their room until all of those claims are ready."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from muster_core.model.claims import ObjectKey
from muster_core.model.pod import Pod
from muster_core.model.resources import PODS
from scheduler.binding.attempt import Attempt
from scheduler.cache.cache import Cache
from scheduler.cycle.outcome import Bind
from scheduler.framework import ClaimObjects

REVIEW_EVERY_S = 1.0


class Verdict(NamedTuple):
    attempt: Attempt[Bind]
    why: str = ""  # it is given up. Otherwise its pods may be bound.
    plugin: str = ""


@dataclass(eq=False, slots=True)
class _Wait:
    attempt: Attempt[Bind]
    since_s: float
    objects: list[ObjectKey]  # its pods, and what it claimed
    unready: list[tuple[ClaimObjects, Pod, str]]


class AwaitedClaims:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._waits: dict[_Wait, None] = {}
        self._by_object: dict[ObjectKey, dict[_Wait, None]] = {}

    def __len__(self) -> int:
        return len(self._waits)

    def enter(self, attempt: Attempt[Bind], now_s: float) -> list[Verdict]:
        bind = attempt.outcome
        objects = [*(claim.object_key for claim in bind.plan.claims), *((PODS, pod.key) for pod in bind.pods)]
        wait = _Wait(attempt, now_s, list(dict.fromkeys(objects)), _questions(bind))
        self._waits[wait] = None
        for key in wait.objects:
            self._by_object.setdefault(key, {})[wait] = None
        return self._judge_each([wait], now_s, thorough=True)

    def objects_changed(self, keys: Iterable[ObjectKey], now_s: float) -> list[Verdict]:
        touched = {wait: None for key in keys for wait in self._by_object.get(key, ())}
        return self._judge_each(list(touched), now_s, thorough=False)

    def review(self, now_s: float) -> list[Verdict]:
        return self._judge_each(list(self._waits), now_s, thorough=True)

    def turn_out(self, victims: list[Pod]) -> list[Verdict]:
        """A victim that has no node yet is not evicted: its plan is given up."""
        waits = {wait: None for pod in victims for wait in self._by_object.get((PODS, pod.key), ())}
        return [self._end(wait, "preempted while waiting for its claims") for wait in waits]

    def _judge_each(self, waits: list[_Wait], now_s: float, *, thorough: bool) -> list[Verdict]:
        return [verdict for wait in waits if (verdict := self._judge(wait, now_s, thorough))]

    def _judge(self, wait: _Wait, now_s: float, thorough: bool) -> Verdict | None:
        """Unless `thorough` it stops at a pod that is not ready: an event must not cost a whole gang."""
        cache, unready = self._cache, wait.unready
        if not thorough:
            while unready and unready[-1][0].ready(*unready[-1][1:], cache.snapshot) is True:
                unready.pop()
            if unready and unready[-1][0].ready(*unready[-1][1:], cache.snapshot) is False:
                return None
        unready.clear()
        if any(pod.key not in cache.assumed for pod in wait.attempt.outcome.pods):
            return self._end(wait, "a pod was deleted while its claims were awaited")
        for plugin, pod, node in _questions(wait.attempt.outcome):
            ready = plugin.ready(pod, node, cache.snapshot)
            if ready is False and now_s - wait.since_s >= plugin.ready_timeout_s:
                ready = f"the claims of pod {pod.name} were not ready after {plugin.ready_timeout_s:g}s"
            if isinstance(ready, str):
                return self._end(wait, f'running PreBind plugin "{plugin.name}": {ready}', plugin.name)
            if not ready:
                unready.append((plugin, pod, node))
        return None if unready else self._end(wait)

    def _end(self, wait: _Wait, why: str = "", plugin: str = "") -> Verdict:
        del self._waits[wait]
        for key in wait.objects:
            del self._by_object[key][wait]
            if not self._by_object[key]:
                del self._by_object[key]
        return Verdict(wait.attempt, why, plugin)


def _questions(bind: Bind) -> list[tuple[ClaimObjects, Pod, str]]:
    return [
        (plugin, pod, node)
        for plugin in bind.profile.claimers
        for pod, node in zip(bind.pods, bind.plan.nodes, strict=True)
        if plugin.claims_for(pod)
    ]
