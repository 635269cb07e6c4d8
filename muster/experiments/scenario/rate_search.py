"""The search for the highest arrival rate at which a wait is still kept."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from muster.experiments.load.synthetic import expected_pods, mean_rate
from muster.experiments.results import text
from muster.experiments.results.summary import Run
from muster.experiments.scenario.checks import MAX_GENERATED_PODS
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.measuring import measure
from muster.experiments.scenario.runner import Result
from muster_core.model.errors import BadInput
from muster_core.model.times import parse_duration

Say = Callable[[str], None]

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


class RateSearch:
    """Plays one scenario at several multiples of its rates."""

    def __init__(self, scenario: Scenario, target: str) -> None:
        try:
            self._target_s = parse_duration(target)
        except ValueError as error:
            raise BadInput(f"--find-rate: {error}") from None
        self._scenario = scenario
        self._jobs_per_s = mean_rate(scenario.jobs, scenario.rate_scale)
        if not self._jobs_per_s:
            raise BadInput(f"--find-rate: {scenario.name} has no `jobs` that arrive at a rate")
        self._trials: list[Trial] = []
        self._shown: tuple[Result, Run] | None = None
        self._cut_short = ""  # why

    @property
    def best(self) -> float | None:
        """The highest multiple that kept the target."""
        return max((trial.scale for trial in self._trials if trial.kept), default=None)

    def run(self, play: Callable[[Scenario, Say], Result], say: Say) -> tuple[Result, Run]:
        """Returns the fastest run that kept the target; failing that, or if one went wrong, the last."""
        for trial in search(lambda scale: self._try(scale, play, say), self._target_s):
            self._trials.append(trial)
        assert self._shown is not None  # The scenario's own rates can always be tried.
        return self._shown

    def _try(self, scale: float, play: Callable[[Scenario, Say], Result], say: Say) -> float | None:
        scaled = replace(self._scenario, rate_scale=self._scenario.rate_scale * scale)
        rate = text.rate(scale * self._jobs_per_s)
        if expected_pods(scaled.jobs, scaled.rate_scale) > MAX_GENERATED_PODS:
            self._cut_short = f"{rate} would make more than {MAX_GENERATED_PODS:,} pods"
            return None
        result = play(scaled, lambda stage: say(f"trying {rate}: {stage}"))
        measured = measure(scaled, result)
        found_s = p99_s([job.wait_s for job in measured.jobs])
        if result.interrupted or not result.ok:
            self._cut_short = f"the run at {rate} {'was interrupted' if result.interrupted else 'failed'}"
        if found_s <= self._target_s or self.best is None or self._cut_short:
            self._shown = result, measured
        return None if self._cut_short else found_s

    def _limit_found(self) -> bool:
        return not self._cut_short and len({trial.kept for trial in self._trials}) == 2

    def table(self) -> text.Table:
        rows = [
            [
                text.rate(trial.scale * self._jobs_per_s),
                "unbounded" if trial.p99_s == math.inf else text.duration(trial.p99_s),
                "kept" if trial.kept else "missed",
            ]
            for trial in sorted(self._trials)
        ]
        return text.Table(["JOBS", "P99 WAIT", ""], rows)

    def conclusion(self) -> str:
        target = f"a p99 wait of {text.duration(self._target_s)}"
        early = f" The search ended early: {self._cut_short}." if self._cut_short else ""
        if (best := self.best) is None:
            return f"No rate that was tried keeps {target}.{early}"
        found = f"{text.rate(best * self._jobs_per_s)} (rateScale {best * self._scenario.rate_scale:.3g})"
        if self._limit_found():
            return f"The highest rate that keeps {target} is {found}."
        return f"{found} keeps {target}, and a higher rate may too.{early}"

    def to_plain(self) -> dict[str, Any]:
        best = self.best
        return {
            "target_p99_s": self._target_s,
            "jobs_per_s": best and best * self._jobs_per_s,
            "rate_scale": best and best * self._scenario.rate_scale,
            "limit_found": self._limit_found(),
            "trials": [
                {
                    "jobs_per_s": trial.scale * self._jobs_per_s,
                    "p99_s": None if trial.p99_s == math.inf else round(trial.p99_s, 4),
                    "kept": trial.kept,
                }
                for trial in sorted(self._trials)
            ],
        }
