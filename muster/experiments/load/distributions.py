"""Turns a setting that may vary into a function that draws it."""

import math
from collections.abc import Callable
from itertools import accumulate
from random import Random
from statistics import NormalDist
from typing import NamedTuple, TypeVar

from muster.experiments.load.classes import Distribution, Value, Varying
from muster.experiments.load.gangs import MAX_SIZE
from muster.inputs.documents import brief
from muster_core.model.errors import BadInput
from muster_core.model.times import MAX_DURATION_S, parse_duration

T = TypeVar("T")
Draw = Callable[[Random], T]

_Z95 = NormalDist().inv_cdf(0.95)


class Scale(NamedTuple):
    low: float
    high: float
    whole: bool


SIZES = Scale(1, MAX_SIZE, whole=True)
PRIORITIES = Scale(-(2**31), 10**9, whole=True)
SECONDS = Scale(0, MAX_DURATION_S, whole=False)


def numbers(setting: Varying, scale: Scale, field: str) -> Draw[float]:
    """Raises BadInput."""
    if not isinstance(setting, Distribution):
        fixed = _read(setting, scale, field)
        return lambda random: fixed
    _check_form(setting, field)
    if setting.one_of:
        return choice([_read(one, scale, f"{field}.oneOf") for one in setting.one_of], setting.weights)
    low = scale.low if setting.min is None else _read(setting.min, scale, f"{field}.min")
    high = scale.high if setting.max is None else _read(setting.max, scale, f"{field}.max")
    if high < low:
        raise BadInput(f"{field}.max: invalid value {brief(setting.max)}: less than min")
    if setting.mean is None and setting.median is None:
        return lambda random: (
            random.randint(int(low), int(high)) if scale.whole else random.uniform(low, high)
        )
    draw = _skewed(setting, scale._replace(whole=False), field)
    return lambda random: min(max(round(draw(random), 0 if scale.whole else 6), low), high)


def texts(setting: Varying, field: str) -> Draw[str]:
    """Raises BadInput."""
    options, weights = [setting], []
    if isinstance(setting, Distribution):
        _check_form(setting, field)
        options, weights = list(setting.one_of), setting.weights
    if not options or not all(isinstance(option, str) for option in options):
        raise BadInput(f"{field}: expected a node label, or oneOf with several")
    return choice([str(option) for option in options], weights)


def choice(options: list[T], weights: list[float]) -> Draw[T]:
    cumulative = list(accumulate(weights)) or None
    return lambda random: random.choices(options, cum_weights=cumulative)[0]


def _skewed(setting: Distribution, scale: Scale, field: str) -> Draw[float]:
    def positive(value: Value | None, key: str) -> float:
        if value is None or (number := _read(value, scale, f"{field}.{key}")) <= 0:
            raise BadInput(f"{field}.{key}: invalid value {brief(value)}: must be above 0")
        return number

    if setting.mean is not None:
        mean = positive(setting.mean, "mean")
        return lambda random: random.expovariate(1) * mean
    median, p95 = positive(setting.median, "median"), positive(setting.p95, "p95")
    if not median <= p95 <= median * 1e12:
        raise BadInput(f"{field}.p95: invalid value {brief(setting.p95)}: less than the median, or far more")
    return lambda random: random.lognormvariate(math.log(median), math.log(p95 / median) / _Z95)


def _check_form(setting: Distribution, field: str) -> None:
    given = {name for name in setting.__struct_fields__ if getattr(setting, name) not in (None, [])}
    shaped = given - {"min", "max"} in ({"mean"}, {"median", "p95"})
    if not (shaped or given in ({"one_of"}, {"one_of", "weights"}, {"min", "max"})):
        raise BadInput(f"{field}: expected one of these: oneOf; min and max; mean; median and p95")
    if setting.weights and len(setting.weights) != len(setting.one_of):
        raise BadInput(
            f"{field}.weights: invalid value {brief(setting.weights)}: expected one for each of oneOf"
        )


def _read(value: Value, scale: Scale, field: str) -> float:
    if scale.high == MAX_DURATION_S:
        try:
            return parse_duration(value)
        except ValueError as error:
            raise BadInput(f"{field}: {error}") from None
    if isinstance(value, str) or not scale.low <= value <= scale.high or (scale.whole and value % 1):
        kind = "whole number" if scale.whole else "number"
        raise BadInput(
            f"{field}: invalid value {brief(value)}: expected a {kind} from {scale.low:,} to {scale.high:,}"
        )
    return value
