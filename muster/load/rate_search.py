"""The search for the highest arrival rate at which a wait is still kept."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

_MAX_STEPS_OUT = 10  # doublings or halvings
_PRECISION = 1.05


class Trial(NamedTuple):
    scale: float
    p99_s: float  # infinite if more than 1% of the jobs never started
    kept: bool


def p99_s(waits_s: Sequence[float | None]) -> float:
    """None stands for a job that never started."""
    ranked = sorted(math.inf if wait_s is None else wait_s for wait_s in waits_s)
    return ranked[math.ceil(len(ranked) * 99 / 100) - 1] if ranked else math.inf


def search(try_scale: Callable[[float], float | None], target_s: float) -> Iterator[Trial]:
    """Doubles or halves until the target lies between two trials, then bisects to within 5%.

    `try_scale` gives the p99 at a multiple of the stated rates, or None if that cannot be tried.
    """
    kept, missed, scale = 0.0, math.inf, 1.0
    while missed > kept * _PRECISION and abs(math.log2(scale)) <= _MAX_STEPS_OUT:
        if (found_s := try_scale(scale)) is None:
            return
        yield Trial(scale, found_s, found_s <= target_s)
        kept, missed = (scale, missed) if found_s <= target_s else (kept, scale)
        scale = scale * 2 if missed == math.inf else math.sqrt(kept * missed) if kept else scale / 2
