"""Which sizes to try next: double until the wait is kept, bisect, then fill in the curve."""

from collections.abc import Mapping
from typing import NamedTuple

from muster.experiments.capacity.points import Point

_AROUND = (0.8, 0.9, 1.1, 1.25)  # the curve, in multiples of the answer
_CLOSE = 0.04  # A size that is within this share of a tried one would add little to the curve.


class Bounds(NamedTuple):
    least: int
    start: int
    most: int
    zones: int  # A job that must stay in one zone can use only its share of the pool.


def next_sizes(points: Mapping[int, Point], bounds: Bounds, at_once: int) -> list[int]:
    """Empty when the search is over."""
    if not points:
        return _doublings(max(bounds.start, bounds.least, 1), bounds, at_once)
    best = min((size for size, point in points.items() if point.kept), default=None)
    if best is None:
        largest = max(points)
        if largest >= bounds.most or more_cannot_help(points, bounds):
            return []
        step = max(2 * largest, _ample(points[largest], bounds)) if _stalled(points) else 2 * largest
        return _doublings(step, bounds, at_once)
    missed = max((size for size in points if size < best), default=bounds.least - 1)
    if best - missed > 1:
        # Below the mean number of busy nodes the queue only grows, and such runs are the slowest.
        if missed < (busy := int(best * (points[best].utilisation or 0))) < best - 1:
            missed = busy
        cuts = {missed + (best - missed) * part // (at_once + 1) for part in range(1, at_once + 1)}
        return sorted({max(size, missed + 1) for size in cuts})
    wanted = [best + 1]
    for size in (round(best * factor) for factor in _AROUND):
        if all(abs(size - other) > _CLOSE * best for other in (*points, *wanted)):
            wanted.append(size)
    return sorted(size for size in wanted if bounds.least <= size <= bounds.most and size not in points)


def more_cannot_help(points: Mapping[int, Point], bounds: Bounds) -> bool:
    """Whether the largest size had nodes to spare at all times, and did no better than the one before."""
    return _stalled(points) and max(points) >= _ample(points[max(points)], bounds)


def _stalled(points: Mapping[int, Point]) -> bool:
    late = [points[size].late.total() for size in sorted(points)[-2:]]
    return len(late) == 2 and late[1] >= late[0]


def _ample(point: Point, bounds: Bounds) -> int:
    return bounds.least + bounds.zones * max(sample.nodes_for_all for sample in point.samples)


def _doublings(first: int, bounds: Bounds, at_once: int) -> list[int]:
    return sorted({min(first * 2**step, bounds.most) for step in range(min(at_once, 3))})
