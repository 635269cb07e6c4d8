"""When each placed pod will be out of a blocked unit's way, as far as a reservation may count on it."""

import math
from typing import NamedTuple

from scheduler.cache.columns import NOMINATED, PlacedPod
from scheduler.cache.lifetimes import Lifetimes

_LATE_AFTER_S = 60.0  # A pod that outlasts its stated end by this much has no known end any more.
_SHORTEST_GUESS_S = 60.0


class Departure(NamedTuple):
    at_s: float  # infinite if it cannot be counted on
    known: bool  # otherwise `at_s` is a guess
    review_at_s: float  # when this forecast stops holding, if the pod is still there
    placed: PlacedPod


class Forecast:
    def __init__(
        self,
        lifetimes: Lifetimes,
        timeout_s: float,
        waiting_since_s: float,
        evicts_below: float,
        now_s: float,
    ) -> None:
        """The unit can evict priorities under `evicts_below`."""
        self._lifetimes = lifetimes
        # Where jobs are seen to run for hours, a timeout of minutes would only let large gangs starve.
        self._patience_s = max(timeout_s, 2 * lifetimes.longest_seen_s)
        self._waiting_since_s = waiting_since_s
        self._evicts_below = evicts_below
        self._now_s = now_s

    def departure(self, placed: PlacedPod) -> Departure:
        now_s, pod = self._now_s, placed.pod
        if pod.shape.priority < self._evicts_below and not pod.deletion and placed.presence is not NOMINATED:
            return Departure(-math.inf, True, math.inf, placed)
        lifetime = self._lifetimes.of(pod)
        end_s = lifetime.stated_end_s(now_s)
        if now_s - _LATE_AFTER_S < end_s < math.inf:
            return Departure(end_s, True, end_s + _LATE_AFTER_S, placed)
        start_s = now_s if lifetime.start_s is None else lifetime.start_s
        unknown_since_s = max(start_s if end_s == math.inf else end_s, self._waiting_since_s)
        give_up_at_s = math.inf if lifetime.will_end else unknown_since_s + self._patience_s
        if not lifetime.may_end or give_up_at_s <= now_s:
            return Departure(math.inf, False, math.inf, placed)
        # The longer a pod has run, the longer it is likely to go on.
        return Departure(now_s + _SHORTEST_GUESS_S + max(now_s - start_s, 0), False, give_up_at_s, placed)
