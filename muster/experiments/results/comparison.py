"""Runs side by side: one column for each setting, with the spread across seeds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import metadata
from statistics import fmean
from typing import Any, Literal, NamedTuple

from muster.experiments.results import text
from muster.experiments.results.noise import Difference, paired_difference
from muster.experiments.results.summary import FORMAT_VERSION, Run


class Measure(NamedTuple):
    key: str
    label: str
    path: tuple[str, ...]  # in a run's results
    show: Callable[[float | None], str]
    always: bool = False  # otherwise left out of the table where it is 0 throughout
    better: Literal["lower", "higher"] | None = "lower"  # None: neither

    def of(self, run: Run) -> float | None:
        part = run.results
        for key in self.path[:-1]:
            part = part.get(key, {})
        return part.get(self.path[-1])


def _hours(seconds: float | None) -> str:
    return text.number(seconds and seconds / 3600)


_MEASURES = [
    Measure("jobs_started", "Jobs started", ("jobs", "started"), text.number, True, "higher"),
    Measure("never_started", "Jobs never started", ("job_wait_s", "never_started"), text.number),
    Measure("mean_wait_s", "Mean wait", ("job_wait_s", "mean"), text.duration, True),
    Measure("p50_wait_s", "p50 wait", ("job_wait_s", "p50"), text.duration),
    Measure("p95_wait_s", "p95 wait", ("job_wait_s", "p95"), text.duration),
    Measure("p99_wait_s", "p99 wait", ("job_wait_s", "p99"), text.duration, True),
    Measure("utilisation", "Utilisation", ("usage", "utilisation"), text.percent, True, "higher"),
    Measure(
        "utilisation_while_arriving",
        "Utilisation while jobs arrive",
        ("usage", "utilisation_while_arriving"),
        text.percent,
        better="higher",
    ),
    Measure("goodput", "Goodput", ("usage", "goodput"), text.percent, better="higher"),
    Measure(
        "useful_utilisation",
        "Useful work, of all the time",
        ("usage", "useful_utilisation"),
        text.percent,
        better="higher",
    ),
    Measure("outages", "Outages", ("failures", "outages"), text.number, better=None),
    Measure("fragmentation", "Fragmentation", ("usage", "fragmentation"), text.percent),
    Measure("held_idle", "Held idle", ("usage", "held_idle"), text.percent),
    Measure("permit_pod_s", "Pod time at Permit", ("time_went_pod_s", "permit"), text.duration),
    Measure("evictions", "Pods evicted", ("evictions", "pods"), text.number),
    Measure("wasted_evictions", "Pods evicted in vain", ("evictions", "wasted"), text.number),
    Measure("lost_resource_s", "Work lost, resource-hours", ("evictions", "lost_resource_s"), _hours),
    Measure("pods_per_s", "Pods bound", ("throughput", "pods_per_s"), text.rate, better="higher"),
    Measure("seconds", "Length of the run", ("seconds",), text.duration, True, None),
    Measure("cost", "Cost", ("cost", "total"), text.number),
]
_OF_TEAMS: list[tuple[str, str, tuple[str, ...], Callable[[float | None], str], Literal["lower"] | None]] = [
    ("mean_wait_s", "Mean wait", ("job_wait_s", "mean"), text.duration, "lower"),
    ("p95_wait_s", "p95 wait", ("job_wait_s", "p95"), text.duration, "lower"),
    ("evictions", "Pods evicted", ("evicted_pods",), text.number, "lower"),
    ("share", "Share", ("share",), text.percent, None),
]
_OF_JOBS = 6  # The waits by class follow so many of the measures.
_BEST, _WITHIN_NOISE = "*", "~"


class Spread(NamedTuple):
    mean: float
    min: float
    max: float


@dataclass
class Column:
    name: str
    changes: dict[str, Any]
    runs: list[Run] = field(default_factory=list)  # one for each seed
    unpaired: list[Run] = field(default_factory=list)  # of seeds that another column had not finished

    def spread(self, measure: Measure) -> Spread | None:
        """Over the runs that have the figure."""
        values = [value for run in self.runs if (value := measure.of(run)) is not None]
        return Spread(fmean(values), min(values), max(values)) if values else None


class Standing(NamedTuple):
    """Of one column, in a measure in which the columns differ."""

    best: bool
    from_best: Difference


@dataclass
class Comparison:
    name: str
    columns: list[Column]
    planned: int = 0  # runs
    interrupted: bool = False

    def keep_finished(self) -> None:
        """After an interrupt. Figures come from the seeds that every column has, if there are any."""
        self.interrupted = True
        self.columns = [column for column in self.columns if column.runs]
        if shared := set.intersection(*({run.seed for run in column.runs} for column in self.columns)):
            for column in self.columns:
                column.unpaired = [run for run in column.runs if run.seed not in shared]
                column.runs = [run for run in column.runs if run.seed in shared]

    @property
    def ok(self) -> bool:
        return all(run.ok for column in self.columns for run in column.runs + column.unpaired)

    @property
    def legend(self) -> str:
        if len(self.columns[0].runs) == 1:
            return f"{_BEST} the best. One seed says nothing of the noise: give several with --seeds."
        return (
            f"{_BEST} the best; {_WITHIN_NOISE} within the noise of the best. The others in a marked row"
            " differ from it beyond the noise (paired by seed, 95% confidence)."
        )

    def standings(self, measure: Measure) -> list[Standing | None]:
        """By column. None where there is nothing to rank, or it would mislead."""
        values = [{run.seed: measure.of(run) for run in column.runs} for column in self.columns]
        series = {
            index: [value for value in one.values() if value is not None]
            for index, one in enumerate(values)
            if None not in one.values() and one.keys() == values[0].keys()
        }
        shown = {index: measure.show(fmean(one)) for index, one in series.items()}
        if measure.better is None or len(set(shown.values())) < 2:
            return [None] * len(self.columns)
        if (unserved := _unserved(measure)) is not None:
            # Leaving jobs out is no way to have the shortest wait, or the lowest cost.
            left = {index: sum(unserved.of(run) or 0 for run in self.columns[index].runs) for index in series}
            series = {index: one for index, one in series.items() if left[index] == min(left.values())}
        choose = min if measure.better == "lower" else max
        best = choose(series, key=lambda index: fmean(series[index]))
        return [
            Standing(shown[index] == shown[best], paired_difference(series[index], series[best]))
            if index in series
            else None
            for index in range(len(self.columns))
        ]

    @property
    def runs(self) -> list[Run]:
        return [run for column in self.columns for run in column.runs]

    @property
    def headline(self) -> str:
        runs = self.columns[0].runs
        time = "virtual" if runs[0].virtual else "real"
        if len(runs) == 1:
            return f"{time} time, seed {runs[0].seed}"
        seeds = f"{runs[0].seed} to {runs[-1].seed}"
        if runs[-1].seed - runs[0].seed >= len(runs):
            seeds = ", ".join(str(run.seed) for run in runs)
        return f"{time} time; the mean over seeds {seeds}, with the lowest and highest"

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
        goodputs = [
            Measure(
                f"goodput/{name}",
                f"Goodput: {name}",
                ("by_class", name, "held_time", "goodput"),
                text.percent,
                better="higher",
            )
            for name in (classes if several else ())
        ]
        teams = dict.fromkeys(name for run in self.runs for name in run.results["by_team"])
        by_team = [
            Measure(
                f"team_{key}/{name}", f"{label}: team {name}", ("by_team", name, *path), show, better=better
            )
            for key, label, path, show, better in _OF_TEAMS
            for name in teams
        ]
        return [*_MEASURES[:_OF_JOBS], *by_class, *_MEASURES[_OF_JOBS:], *goodputs, *by_team]

    def shown(self) -> list[Measure]:
        wastes = any(text.wastes_time(run.results) for run in self.runs)
        return [
            measure
            for measure in self.measures()
            if wastes or measure.path[-1] not in ("goodput", "useful_utilisation")
            if measure.always
            or any((found := column.spread(measure)) and found.max for column in self.columns)
        ]

    def table(self) -> text.Table:
        rows = [
            [one.label, *map(partial(_cell, one), self.columns, self.standings(one))] for one in self.shown()
        ]
        rows.append(["Checker", *map(_verdict, self.columns)])
        if any(run.unmet for run in self.runs):
            rows.append(["Expectations", *map(_expectations, self.columns)])
        return text.Table(["", *(column.name for column in self.columns)], rows)

    def findings(self) -> list[str]:
        """Each once, with the first run that had it."""
        found: dict[str, str] = {}
        if self.interrupted:
            done = sum(len(column.runs + column.unpaired) for column in self.columns)
            found[""] = f"interrupted after {done} of {self.planned} runs; the figures use {len(self.runs)}"
        for column in self.columns:
            for run in column.runs + column.unpaired:
                broken = [
                    f"{one['invariant']}: {one['message']}"
                    for one in (run.checker or {}).get("violations", ())
                ]
                for line in (*run.notes, *run.unmet, *broken):
                    found.setdefault(line, f"{column.name}, seed {run.seed}: {line}")
        return list(found.values())

    def to_plain(self) -> dict[str, Any]:
        standings = {one.key: self.standings(one) for one in self.measures()}
        return {
            "formatVersion": FORMAT_VERSION,
            "version": metadata.version("muster"),
            "name": self.name,
            "ok": self.ok,
            "interrupted": self.interrupted,
            "variants": [
                {
                    "name": column.name,
                    "changes": column.changes,
                    "measures": {
                        one.key: (found := column.spread(one)) and found._asdict() for one in self.measures()
                    },
                    "against_best": {
                        key: {"best": standing.best, **standing.from_best.to_plain()}
                        for key, row in standings.items()
                        if (standing := row[index])
                    },
                    "runs": [run.to_plain() for run in column.runs + column.unpaired],
                }
                for index, column in enumerate(self.columns)
            ],
        }


def _unserved(measure: Measure) -> Measure | None:
    """For a wait or the cost: the number of its jobs that never started."""
    if measure.key == "cost":
        return measure._replace(path=("job_wait_s", "never_started"))
    if "job_wait_s" in measure.path and measure.key != "never_started":
        return measure._replace(path=(*measure.path[:-1], "never_started"))
    return None


def _cell(measure: Measure, column: Column, standing: Standing | None) -> str:
    if (spread := column.spread(measure)) is None:
        return "-"
    mean, low, high = map(measure.show, spread)
    cell = mean if low == high else f"{mean} ({low} to {high})"
    if standing and standing.best:
        return f"{cell} {_BEST}"
    return f"{cell} {_WITHIN_NOISE}" if standing and standing.from_best.beyond_noise is False else cell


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
