"""The files that a run leaves for its user."""

import csv
import io
from pathlib import Path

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


def jobs_csv(run: Run) -> str:
    resource = run.results["usage"]["resource"]
    unit, text = unit_of(resource), io.StringIO()
    writer = csv.writer(text)
    header = ["name", "class", "pods", "priority", resource, "arrival_s", "start_s", "end_s", "wait_s"]
    header += ["outcome", "resubmits", "evicted_pods", "victims", "lost_resource_s", *run.levels, "nodes"]
    writer.writerow(map(_as_text, header))
    for job in run.jobs:
        writer.writerow(
            [
                *map(_as_text, (job.name, job.job_class)),
                job.size,
                job.priority,
                *map(_figure, (job.amount / unit, job.arrival_s, job.start_s, job.end_s, job.wait_s)),
                job.outcome,
                job.resubmits,
                job.evicted_pods,
                job.victims,
                _figure(job.lost / unit),
                *(job.domains or [""] * (len(run.levels) + 1)),
            ]
        )
    return text.getvalue()


def _as_text(cell: str) -> str:
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def _figure(value: float | None) -> str:
    return "" if value is None else f"{max(value, 0):.4f}".rstrip("0").rstrip(".")
