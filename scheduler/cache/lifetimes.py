"""What a scheduler can tell about when pods will end."""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from muster_core.model.pod import RUN_FOR, Pod
from muster_core.model.pod_lists import representatives
from muster_core.model.times import parse_time

_TIMES = attrgetter("annotations", "bound_at", "started", "deletion")


class Lifetime(NamedTuple):
    start_s: float | None  # None until it is bound
    runtime_s: float | None  # what it says that it will take
    deleted_by_s: float  # the end of its grace period, if it is terminating
    may_end: bool  # False for a service, whose containers are restarted for ever
    will_end: bool  # It has muster/run-for. How long that says is the simulation's secret.

    def stated_end_s(self, now_s: float) -> float:
        """Infinite if nothing says."""
        if self.runtime_s is None:
            return self.deleted_by_s
        return min(self.deleted_by_s, (now_s if self.start_s is None else self.start_s) + self.runtime_s)

    def ends_by(self, time_s: float) -> bool:
        return math.floor(min(self.stated_end_s(math.inf), time_s + 1)) <= time_s


class Lifetimes:
    def __init__(self) -> None:
        self._known: dict[str, tuple[Pod, Lifetime]] = {}  # by pod key, for each costs a decoding
        self._last: tuple[Pod, Lifetime] | None = None  # The next may be of the same `BulkWrite`.
        self.longest_seen_s = 0.0  # of the pods that have ended, though nothing said that they would

    def of(self, pod: Pod) -> Lifetime:
        known = self._known.get(pod.key)
        if known is None or known[0] is not pod:
            last = self._last
            alike = last is not None and last[0].data is pod.data and _TIMES(last[0]) == _TIMES(pod)
            known = self._known[pod.key] = self._last = (pod, last[1] if last and alike else _lifetime(pod))
        return known[1]

    def forget(self, key: str) -> None:
        self._known.pop(key, None)

    def forget_all(self, keys: Iterable[str]) -> None:
        if self._known:
            for key in keys:
                self._known.pop(key, None)

    def ended(self, pod: Pod, now_s: float) -> None:
        if pod.started and RUN_FOR not in pod.annotations:
            self.longest_seen_s = max(self.longest_seen_s, now_s - parse_time(pod.started))


def ends_at_s(pods: list[Pod], now_s: float) -> float | None:
    """When these pods would all be done if they started now. None if any has no known run time."""
    longest = 0.0
    for pod in representatives(pods):
        if (runtime_s := pod.expected_runtime_s()) is None:
            return None
        longest = max(longest, runtime_s)
    return now_s + longest


def _lifetime(pod: Pod) -> Lifetime:
    started, runtime_s, will_end = (
        pod.started or pod.scheduled_at(),
        pod.expected_runtime_s(),
        RUN_FOR in pod.annotations,
    )
    return Lifetime(
        parse_time(started) if started else None,
        runtime_s,
        parse_time(pod.deletion) if pod.deletion else math.inf,
        will_end or runtime_s is not None or bool(pod.deletion) or not pod.restarts_always(),
        will_end and not pod.deletion,
    )
