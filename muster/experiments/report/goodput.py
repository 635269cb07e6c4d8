"""The sections that say what the time that jobs held went on."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from muster.experiments.report.drawing import COLOURS, GREY, RED, add_legend, bar_axes, chart, short_label
from muster.experiments.report.frame import Section
from muster.experiments.results import text
from muster.experiments.results.comparison import Comparison
from muster.experiments.results.goodput import PARTS
from muster.experiments.results.summary import Run

_COLOURS = dict(zip(PARTS, (COLOURS[0], COLOURS[3], COLOURS[2], RED, COLOURS[1], GREY), strict=True))
_MAX_BARS = 40
_LEAST_LABELLED = 0.045
_NOTE = "Waiting is for a failure to be noticed, for a replacement, or for pods to stop."


def section(run: Run) -> Section:
    if not text.wastes_time(run.results):
        return Section("")
    return Section(_heading(run), _of_run(run), text.held_time(run.results), _NOTE)


def compared_section(comparison: Comparison) -> Section:
    if not any(text.wastes_time(run.results) for run in comparison.runs):
        return Section("")
    return Section(_heading(comparison.runs[0]), compared(comparison), note=_NOTE)


def _heading(run: Run) -> str:
    return f"Goodput: what the held {text.resource_word(run.results['usage']['resource'])} time went on"


@chart
def _of_run(figure: Figure, run: Run) -> float:
    bars = {label: _shares(one) for label, one in text.held_rows(run.results)[:_MAX_BARS]}
    return _draw(figure, figure.subplots(), bars)


@chart
def compared(figure: Figure, comparison: Comparison) -> float:
    bars = {}
    for column in comparison.columns:
        shares = [_shares(run.results["held_time"]) for run in column.runs]
        bars[column.name] = {part: fmean(one[part] for one in shares) for part in PARTS}
    held, whole = figure.subplots(1, 2, width_ratios=[3, 1])
    held.set_title("The time that jobs held")
    useful = [
        fmean(run.results["usage"]["useful_utilisation"] or 0 for run in column.runs)
        for column in comparison.columns
    ]
    drawn = whole.barh(range(len(useful)), useful, color=_COLOURS["useful"], height=0.72)
    whole.bar_label(drawn, list(map(text.percent, useful)), padding=3)
    bar_axes(whole, "Useful, of the cluster's time", 1.25)
    whole.set(yticks=[], ylim=(len(useful) - 0.5, -0.5))
    return _draw(figure, held, bars) + 0.2


def _shares(held: dict[str, Any]) -> dict[str, float]:
    return {part: held["parts"][part] / (held["hours"] or 1) for part in PARTS}


def _draw(figure: Figure, axes: Axes, bars: Mapping[str, dict[str, float]]) -> float:
    rows, lefts = range(len(bars)), [0.0] * len(bars)
    shown = {part: _COLOURS[part] for part in PARTS if any(one[part] > 1e-5 for one in bars.values())}
    for part, colour in shown.items():
        shares = [one[part] for one in bars.values()]
        drawn = axes.barh(rows, shares, left=lefts, color=colour, height=0.72)
        labels = [text.percent(share) if share >= _LEAST_LABELLED else "" for share in shares]
        axes.bar_label(drawn, labels, label_type="center", color="#1d2733" if colour == GREY else "white")
        lefts = [left + share for left, share in zip(lefts, shares, strict=True)]
    axes.set_yticks(rows, list(map(short_label, bars)))
    axes.set(xlim=(0, 1), ylim=(len(bars) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(False, axis="y")
    add_legend(figure, shown)
    return 0.8 + 0.3 * len(bars)
