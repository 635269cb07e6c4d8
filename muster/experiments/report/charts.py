"""The reports' charts, as SVG. One that has nothing to show is empty."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from muster.experiments.report.drawing import (
    COLOURS,
    GREY,
    RED,
    add_legend,
    bar_axes,
    chart,
    colours_of,
    mark_faults,
    number_faults,
    short_label,
    time_axis,
)
from muster.experiments.results import text
from muster.experiments.results.comparison import Comparison
from muster.experiments.results.records import JobRecord
from muster.experiments.results.summary import Run
from muster.experiments.results.usage import Levels
from muster_core.model.quantity import unit_of

_MAX_TIMELINE_JOBS = 60
_PALE = "#e9edf3"
WAIT_TICKS_S = (0, 0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, 2 * 86400, 14 * 86400, 100 * 86400)


@chart
def over_time(figure: Figure, run: Run) -> float:
    if not run.series.levels:
        return 0
    use, queue = figure.subplots(2, 1, sharex=True, height_ratios=[3, 2])
    unit_s = time_axis(queue, run.results["seconds"])
    times, levels = _curves(run, unit_s)
    unit = unit_of(run.results["usage"]["resource"])
    free = levels.capacity - levels.working - levels.down - levels.held
    stranded = np.maximum(np.minimum(levels.stranded, free), 0)
    layers = {
        "in use": (levels.working, COLOURS[0]),
        "held for waiting pods": (levels.held, COLOURS[1]),
        "free, on partly used nodes": (stranded, GREY),
        "free nodes": (free - stranded, _PALE),
        "on nodes that are not ready": (levels.down, RED),
    }
    layers = {name: layer for name, layer in layers.items() if name == "in use" or np.any(layer[0] > 1e-6)}
    colours = {name: colour for name, (_, colour) in layers.items()}
    amounts = [amount / unit for amount, _ in layers.values()]
    use.stackplot(times, amounts, colors=colours.values(), step="post", lw=0)
    use.set_ylim(0, max(np.max(levels.capacity) / unit, 1) * 1.02)
    queue.fill_between(times, levels.waiting, step="post", color=COLOURS[3], lw=0)
    _finish_over_time(use, queue, run, unit_s)
    add_legend(figure, colours)
    return 4.4


@chart
def compared_over_time(figure: Figure, comparison: Comparison) -> float:
    runs = {column.name: column.runs[0] for column in comparison.columns if column.runs[0].series.levels}
    if not runs:
        return 0
    use, queue = figure.subplots(2, 1, sharex=True)
    unit_s, colours = time_axis(queue, max(run.results["seconds"] for run in runs.values())), colours_of(runs)
    for name, run in runs.items():
        times, levels = _curves(run, unit_s)
        share = levels.working / np.maximum(levels.capacity, 1e-9)
        use.step(times, share, where="post", color=colours[name], lw=1.1)
        queue.step(times, levels.waiting, where="post", color=colours[name], lw=1.1)
    use.set_ylim(0, 1.02)
    use.yaxis.set_major_formatter(PercentFormatter(1))
    _finish_over_time(use, queue, next(iter(runs.values())), unit_s)
    add_legend(figure, colours)
    return 4.4


@chart
def waits(figure: Figure, run: Run) -> float:
    classes = _classes(run)
    if not (run.results["jobs"]["started"] and any(run.results["time_went_pod_s"].values())):
        return 0
    shares, phases = figure.subplots(1, 2, width_ratios=[2, 1])
    _wait_shares(shares, {name: [job for job in run.jobs if job.job_class == name] for name in classes})
    went = run.results["time_went_pod_s"]
    total_s = sum(went.values())
    bars = phases.barh(list(went), [seconds / total_s for seconds in went.values()], color=COLOURS[7])
    phases.bar_label(bars, [text.percent(seconds / total_s) for seconds in went.values()], padding=3)
    bar_axes(phases, "Where the pods' waiting time went", 1.25)
    add_legend(figure, classes)
    return 3.1


@chart
def compared_waits(figure: Figure, comparison: Comparison) -> float:
    groups = {column.name: [job for run in column.runs for job in run.jobs] for column in comparison.columns}
    if not all(groups.values()):
        return 0
    _wait_shares(figure.subplots(), groups)
    add_legend(figure, colours_of(groups))
    return 3.1


@chart
def timeline(figure: Figure, run: Run) -> float:
    end_s = run.results["seconds"]

    def weight(job: JobRecord) -> tuple[float, int]:
        return job.amount * ((job.end_s or end_s) - job.arrival_s), job.size

    jobs = sorted(sorted(run.jobs, key=weight)[-_MAX_TIMELINE_JOBS:], key=lambda job: job.arrival_s)
    if not (jobs and end_s):
        return 0
    axes, classes = figure.subplots(), _classes(run)
    unit_s = time_axis(axes, end_s)
    for row, job in enumerate(jobs):
        axes.hlines(row, job.arrival_s / unit_s, (job.end_s or end_s) / unit_s, color=GREY, lw=3)
        bars, lane = _bars(job.runs, end_s, unit_s), (row - 0.36, 0.72)
        axes.broken_barh(bars, lane, color=classes.get(job.job_class, COLOURS[-1]), zorder=3)
        if job.shortfalls:
            axes.broken_barh(_bars(job.shortfalls, end_s, unit_s), lane, color=RED, lw=0, zorder=3.5)
        cut = [sum(bar) for bar in (bars if job.outcome in ("evicted", "failed") else bars[:-1])]
        axes.plot(cut, [row] * len(cut), "x", color=RED, ms=5, zorder=4)
    axes.set_yticks(range(len(jobs)), [f"{short_label(job.name)} ({job.size})" for job in jobs], fontsize=7.5)
    axes.set_ylim(len(jobs) - 0.4, -0.6)
    axes.grid(False, axis="y")
    which = (
        "Every job" if len(jobs) == len(run.jobs) else f"The {len(jobs)} heaviest of {len(run.jobs):,} jobs"
    )
    axes.set_title(f"{which}; pods in brackets. A cross marks a run that was cut short.")
    mark_faults(axes, run, unit_s)
    short = {"short of its minimum": RED} if any(job.shortfalls for job in jobs) else {}
    add_legend(figure, {"waiting": GREY} | classes | short)
    return 1.3 + 0.135 * len(jobs)


@chart
def side_by_side(figure: Figure, comparison: Comparison) -> float:
    measures, columns = comparison.shown()[:18], comparison.columns
    colours = colours_of({column.name: None for column in columns})
    rows = -(-len(measures) // 3)
    for index, measure in enumerate(measures, 1):
        axes, most = figure.add_subplot(rows, 3, index), 0.0
        for row, column in enumerate(columns):
            if (spread := column.spread(measure)) is not None:
                axes.barh(row, spread.mean, color=colours[column.name], height=0.7)
                axes.hlines(row, spread.min, spread.max, color="#1d2733", lw=1)
                label = measure.show(spread.mean)
                axes.annotate(label, (spread.max, row), (4, 0), textcoords="offset points", va="center")
                most = max(most, spread.max)
        axes.set_yticks([])
        bar_axes(axes, short_label(measure.label, 36), (most or 1) * 1.35)
        axes.set_ylim(len(columns) - 0.5, -0.5)
    add_legend(figure, colours)
    return 0.5 + rows * (0.4 + 0.22 * len(columns))


def _classes(run: Run) -> dict[str, str]:
    """The colours of the commonest classes."""
    return colours_of(dict(Counter(job.job_class for job in run.jobs).most_common(len(COLOURS) - 1)))


def _curves(run: Run, unit_s: float) -> tuple[Any, Levels]:
    """The edges of the steps, and each level as an array."""
    levels = np.array([*run.series.levels, run.series.levels[-1]])
    return np.arange(len(levels)) * run.series.step_s / unit_s, Levels(*levels.T)


def _finish_over_time(use: Axes, queue: Axes, run: Run, unit_s: float) -> None:
    use.set(title=f"{text.resource_word(run.results['usage']['resource'])}s")
    queue.set(title="Waiting pods", ylim=(0, max(queue.get_ylim()[1], 1)))
    queue.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    mark_faults(use, run, unit_s)
    mark_faults(queue, run, unit_s)
    number_faults(queue, run, unit_s)


def _bars(spans: list[list[float]], end_s: float, unit_s: float) -> list[tuple[float, float]]:
    """The start and the width of each. One without an end lasts until `end_s`."""
    return [(span[0] / unit_s, ((span[1] if span[1:] else end_s) - span[0]) / unit_s) for span in spans]


def _wait_shares(axes: Axes, groups: Mapping[str, list[JobRecord]]) -> None:
    """A curve stays below 100% by the share of its jobs that never started."""
    found = {
        name: np.sort([max(wait_s, 0) for job in jobs if (wait_s := job.wait_s) is not None])
        for name, jobs in groups.items()
    }
    limit_s = max([0.01, *(waits_s[-1] for waits_s in found.values() if len(waits_s))]) * 1.5
    linear_s = min(10 ** np.floor(np.log10(limit_s / 1000)), 1.0)
    at_s = np.concatenate([[0], np.geomspace(linear_s / 100, limit_s, 400)])
    for name, colour in colours_of(groups).items():
        shares = np.searchsorted(found[name], at_s + 5e-5, side="right") / len(groups[name])
        axes.step(at_s, shares, where="post", color=colour, lw=1.6)
    axes.set_xscale("symlog", linthresh=linear_s, linscale=0.5)
    axes.set_xticks([tick for tick in WAIT_TICKS_S if not tick or linear_s <= tick <= limit_s])
    axes.minorticks_off()
    axes.set(title="Share of jobs that started within this time", xlim=(0, limit_s), ylim=(0, 1.03))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: text.duration(seconds)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
