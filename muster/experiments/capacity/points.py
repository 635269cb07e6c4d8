"""What the runs at one size of the pool gave."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from typing import Any

import numpy as np

from muster.experiments.results.records import JobRecord
from muster.experiments.results.summary import Run


@dataclass(frozen=True)
class Sample:
    """One run, cut down to what a search reads."""

    waits_s: list[float]  # infinite for a job that never started
    classes: list[str]  # of the same jobs
    nodes_for_all: int = 0  # a node for each pod at the busiest time, and for the largest job on top
    utilisation: float | None = None
    cost_per_hour: float | None = None
    mostly: str = ""  # the phase in which pods spent most of their wait
    notes: tuple[str, ...] = ()
    violations: tuple[str, ...] = ()


def sample_of(run: Run, counts: Callable[[JobRecord], bool], left_out: Iterable[str] = ()) -> Sample:
    """`left_out` has the class of each job that was too large to be submitted."""
    jobs, skipped, results = list(filter(counts, run.jobs)), list(left_out), run.results
    steps = sorted(
        (time_s, sign * job.size)
        for job in run.jobs
        for span in job.runs
        for time_s, sign in zip(span, (1, -1), strict=False)
    )
    busiest = max(accumulate(change for _, change in steps), default=0)
    went, hours = results["time_went_pod_s"], results["seconds"] / 3600
    found = (run.checker or {}).get("violations", ())
    return Sample(
        waits_s=[math.inf if job.wait_s is None else max(job.wait_s, 0.0) for job in jobs]
        + [math.inf] * len(skipped),
        classes=[job.job_class for job in jobs] + skipped,
        nodes_for_all=busiest + max((job.size for job in jobs), default=0),
        utilisation=results["usage"]["utilisation_while_arriving"] or results["usage"]["utilisation"],
        cost_per_hour=results["cost"]["total"] / hours if "cost" in results and hours else None,
        mostly=max(went, key=went.__getitem__),
        notes=tuple(run.notes),
        violations=tuple(f"seed {run.seed}: {one['invariant']}: {one['message']}" for one in found),
    )


def p95_s(waits_s: list[float]) -> float:
    """By the nearest rank, as in a run's results."""
    return float(np.sort(waits_s)[math.ceil(len(waits_s) * 95 / 100) - 1]) if waits_s else 0.0


class Point:
    """The jobs of all seeds are ranked together."""

    def __init__(self, nodes: int, samples: list[Sample], target_s: float) -> None:
        self.nodes = nodes
        self.samples = samples
        waits_s = [wait_s for sample in samples for wait_s in sample.waits_s]
        classes = (name for sample in samples for name in sample.classes)
        self.jobs = len(waits_s)
        self.p95_s = p95_s(waits_s)
        self.by_seed_s = [p95_s(sample.waits_s) for sample in samples]
        self.kept = self.p95_s <= target_s
        self.late = Counter(name for name, wait_s in zip(classes, waits_s, strict=True) if wait_s > target_s)
        self.never_started = waits_s.count(math.inf)
        self.mean_s = _mean(wait_s for wait_s in waits_s if wait_s < math.inf)
        self.utilisation = _mean(sample.utilisation for sample in samples)
        self.cost_per_hour = _mean(sample.cost_per_hour for sample in samples)

    def to_plain(self) -> dict[str, Any]:
        return {
            "nodes": self.nodes,
            "kept": self.kept,
            "p95_wait_s": _finite(self.p95_s),
            "p95_wait_s_by_seed": list(map(_finite, self.by_seed_s)),
            "mean_wait_s": _finite(self.mean_s),
            "jobs": self.jobs,
            "late": self.late.total(),
            "never_started": self.never_started,
            "utilisation": _finite(self.utilisation),
            "cost_per_hour": _finite(self.cost_per_hour),
        }


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _finite(value: float | None) -> float | None:
    return None if value is None or value == math.inf else round(value, 4)
