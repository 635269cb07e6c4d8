"""The waits that a trace recorded, beside those that its replay gave."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from muster.experiments.load.job import Job
from muster.experiments.results.records import JobRecord


def compare_waits(
    jobs: list[Job], records: list[JobRecord], recorded_s: Mapping[str, float]
) -> dict[str, Any] | None:
    """Over the jobs that have both waits. None if there is none."""
    replayed: dict[tuple[str, float], list[float | None]] = {}
    for record in reversed(records):  # A trace's names need not be unique.
        replayed.setdefault((record.name, record.arrival_s), []).append(record.wait_s)
    pairs = []
    for job in jobs:
        waits = replayed.get((job.name, job.at_s))
        if waits and (wait_s := waits.pop()) is not None and job.gang.name in recorded_s:
            pairs.append((recorded_s[job.gang.name], max(wait_s, 0.0)))
    if not pairs:
        return None
    then, now = np.array(pairs).T
    return {
        "count": len(pairs),
        "recorded": _figures(then),
        "replayed": _figures(now),
        "mean_absolute_difference": round(float(np.abs(now - then).mean()), 4),
    }


def _figures(waits: Any) -> dict[str, float]:
    values = (waits.mean(), *np.percentile(waits, [50, 90, 95, 99, 100], method="inverted_cdf"))
    keys = ("mean", "p50", "p90", "p95", "p99", "max")
    return {key: round(float(value), 4) for key, value in zip(keys, values, strict=True)}
