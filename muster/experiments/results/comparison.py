"""Runs side by side: one column for each setting, with the spread across seeds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import metadata
from statistics import fmean
from typing import Any, NamedTuple

from muster.experiments.results import text
from muster.experiments.results.summary import FORMAT_VERSION, Run


class Measure(NamedTuple):
    key: str
    label: str
    path: tuple[str, ...]  # in a run's results
    show: Callable[[float | None], str]
    always: bool = False  # otherwise left out of the table where it is 0 throughout

    def of(self, run: Run) -> float | None:
        part = run.results
        for key in self.path[:-1]:
            part = part.get(key, {})
        return part.get(self.path[-1])


def _hours(seconds: float | None) -> str:
    return text.number(seconds and seconds / 3600)


_MEASURES = [
    Measure("jobs_started", "Jobs started", ("jobs", "started"), text.number, True),
    Measure("never_started", "Jobs never started", ("job_wait_s", "never_started"), text.number),
    Measure("mean_wait_s", "Mean wait", ("job_wait_s", "mean"), text.duration, True),
    Measure("p50_wait_s", "p50 wait", ("job_wait_s", "p50"), text.duration),
    Measure("p99_wait_s", "p99 wait", ("job_wait_s", "p99"), text.duration, True),
    Measure("utilisation", "Utilisation", ("usage", "utilisation"), text.percent, True),
    Measure(
        "utilisation_while_arriving",
        "Utilisation while jobs arrive",
        ("usage", "utilisation_while_arriving"),
        text.percent,
    ),
    Measure("fragmentation", "Fragmentation", ("usage", "fragmentation"), text.percent),
    Measure("held_idle", "Held idle", ("usage", "held_idle"), text.percent),
    Measure("permit_pod_s", "Pod time at Permit", ("time_went_pod_s", "permit"), text.duration),
    Measure("evictions", "Pods evicted", ("evictions", "pods"), text.number),
    Measure("wasted_evictions", "Pods evicted in vain", ("evictions", "wasted"), text.number),
    Measure("lost_resource_s", "Work lost, resource-hours", ("evictions", "lost_resource_s"), _hours),
    Measure("pods_per_s", "Pods bound", ("throughput", "pods_per_s"), text.rate),
    Measure("seconds", "Length of the run", ("seconds",), text.duration, True),
]


class Spread(NamedTuple):
    mean: float
    min: float
    max: float


@dataclass
class Column:
    name: str
    changes: dict[str, Any]
    runs: list[Run] = field(default_factory=list)  # one for each seed

    def spread(self, measure: Measure) -> Spread | None:
        """Over the runs that have the figure."""
        values = [value for run in self.runs if (value := measure.of(run)) is not None]
        return Spread(fmean(values), min(values), max(values)) if values else None


@dataclass
class Comparison:
    name: str
    columns: list[Column]

    @property
    def runs(self) -> list[Run]:
        return [run for column in self.columns for run in column.runs]

    @property
    def headline(self) -> str:
        runs = self.columns[0].runs
        time = "virtual" if runs[0].virtual else "real"
        if len(runs) == 1:
            return f"{time} time, seed {runs[0].seed}"
        return (
            f"{time} time; the mean over seeds {runs[0].seed} to {runs[-1].seed}, with the lowest and highest"
        )

    def measures(self) -> list[Measure]:
        classes = dict.fromkeys(
            name
            for run in self.runs
            for name, one in run.results["by_class"].items()
            if one["job_wait_s"]["count"]
        )
        several = len({name for run in self.runs for name in run.results["by_class"]}) > 1
        by_class = [
            Measure(
                f"mean_wait_s/{name}",
                f"Mean wait: {name}",
                ("by_class", name, "job_wait_s", "mean"),
                text.duration,
                True,
            )
            for name in (classes if several else ())
        ]
        return [*_MEASURES[:5], *by_class, *_MEASURES[5:]]

    def shown(self) -> list[Measure]:
        return [
            measure
            for measure in self.measures()
            if measure.always
            or any((found := column.spread(measure)) and found.max for column in self.columns)
        ]

    def table(self) -> text.Table:
        rows = [[one.label, *(_cell(one, column) for column in self.columns)] for one in self.shown()]
        rows.append(["Checker", *map(_verdict, self.columns)])
        if any(run.unmet for run in self.runs):
            rows.append(["Expectations", *map(_expectations, self.columns)])
        return text.Table(["", *(column.name for column in self.columns)], rows)

    def findings(self) -> list[str]:
        """Each once, with the first run that had it."""
        found: dict[str, str] = {}
        for column in self.columns:
            for run in column.runs:
                broken = [
                    f"{one['invariant']}: {one['message']}"
                    for one in (run.checker or {}).get("violations", ())
                ]
                for line in (*run.notes, *run.unmet, *broken):
                    found.setdefault(line, f"{column.name}, seed {run.seed}: {line}")
        return list(found.values())

    def to_plain(self) -> dict[str, Any]:
        return {
            "formatVersion": FORMAT_VERSION,
            "version": metadata.version("muster"),
            "name": self.name,
            "ok": all(run.ok for run in self.runs),
            "variants": [
                {
                    "name": column.name,
                    "changes": column.changes,
                    "measures": {
                        one.key: (found := column.spread(one)) and found._asdict() for one in self.measures()
                    },
                    "runs": [run.to_plain() for run in column.runs],
                }
                for column in self.columns
            ],
        }


def _cell(measure: Measure, column: Column) -> str:
    if (spread := column.spread(measure)) is None:
        return "-"
    mean, low, high = map(measure.show, spread)
    return mean if low == high else f"{mean} ({low} to {high})"


def _verdict(column: Column) -> str:
    failed = [run for run in column.runs if run.checker and not run.checker["ok"]]
    return _failure(column, failed, text.verdict(failed[0])) if failed else text.verdict(column.runs[0])


def _expectations(column: Column) -> str:
    """Names the first that was missed. `findings` has them all."""
    if not (failed := [run for run in column.runs if run.unmet]):
        return "met"
    first, *others = failed[0].unmet
    return _failure(column, failed, first + (f" (and {len(others)} more)" if others else ""))


def _failure(column: Column, failed: list[Run], why: str) -> str:
    return f"{len(failed)} of {len(column.runs)} runs FAILED: {why}"
