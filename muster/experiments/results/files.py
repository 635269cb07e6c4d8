"""The files that a run leaves for its user."""

import csv
import io
from pathlib import Path
from typing import Any

from muster.experiments.results.summary import Run
from muster_core.model.errors import BadInput
from muster_core.model.quantity import unit_of

# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_text(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="replace", newline="")
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}") from None


def job_table(run: Run) -> tuple[list[str], list[list[Any]]]:
    """The header, and a row for each job. None is a figure that it does not have."""
    resource = run.results["usage"]["resource"]
    unit = unit_of(resource)
    header = ["name", "class", "pods", "priority", resource, "arrival_s", "start_s", "end_s", "wait_s"]
    header += ["outcome", "resubmits", "evicted_pods", "victims", "lost_resource_s", *run.levels, "nodes"]
    header += ["team", "held_resource_s", "useful_resource_s"]
    rows = [
        [
            job.name,
            job.job_class,
            job.size,
            job.priority,
            *map(_figure, (job.amount / unit, job.arrival_s, job.start_s, job.end_s, job.wait_s)),
            job.outcome,
            job.resubmits,
            job.evicted_pods,
            job.victims,
            _figure(job.lost / unit),
            *(job.domains or [None] * (len(run.levels) + 1)),
            job.team,
            *map(_figure, (job.held / unit, job.useful / unit)),
        ]
        for job in run.jobs
    ]
    return header, rows


def jobs_csv(run: Run) -> str:
    header, rows = job_table(run)
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in (header, *rows))
    return text.getvalue()


def _figure(value: float | None) -> float | None:
    return None if value is None else round(max(0.0, value), 4)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".")
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
