"""Where and when a blocked gang could start, if nothing new took its room."""

import math
from typing import NamedTuple

from muster_core.model.pod import Pod
from muster_core.model.times import parse_time
from scheduler.cache.columns import NOMINATED, PlacedPod
from scheduler.framework import Unit
from scheduler.placement.departures import fewest_departures
from scheduler.placement.placer import Placer


class Reservation(NamedTuple):
    placement: list[PlacedPod]
    expected_start_s: float  # 0 when it waits for a pod of unknown run time


def plan_reservation(unit: Unit, placer: Placer, now_s: float) -> Reservation | None:
    """Counts on the pods that end soonest, then on the oldest with no known end. None if it never fits."""
    timed = [(_times(item, now_s), item) for item in placer.evaluator.snapshot.placed.values()]
    timed.sort(key=lambda item: (item[0], item[1].row))
    found = fewest_departures(unit, placer, [(item,) for _, item in timed])
    if found is None:
        return None
    count, placement = found
    end_s = timed[count - 1][0][0] if count else now_s
    return Reservation(placement, 0.0 if end_s == math.inf else math.floor(end_s))


def ends_at_s(pods: list[Pod], now_s: float) -> float | None:
    """When these pods would all be done if they started now. None if any has no known run time."""
    longest = 0.0
    for pod in pods:
        if (runtime_s := pod.expected_runtime_s()) is None:
            return None
        longest = max(longest, runtime_s)
    return now_s + longest


def _times(item: PlacedPod, now_s: float) -> tuple[float, float]:
    """The expected end, and the start."""
    pod = item.pod
    if item.presence == NOMINATED:
        return math.inf, math.inf
    started = pod.started or pod.scheduled_at()
    start_s = parse_time(started) if started else now_s
    runtime_s = pod.expected_runtime_s()
    end_s = math.inf if runtime_s is None else start_s + runtime_s
    return min(end_s, parse_time(pod.deletion) if pod.deletion else math.inf), start_s
