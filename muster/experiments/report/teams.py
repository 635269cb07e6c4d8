"""The sections that say what each team got."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muster.experiments.report.drawing import add_legend, chart, colours_of, short_label, time_axis
from muster.experiments.report.frame import Section
from muster.experiments.results import text
from muster.experiments.results.comparison import Comparison
from muster.experiments.results.summary import Run
from muster_core.model.quantity import unit_of

_MAX_TEAMS = 8
_MAX_COLUMNS = 4
_NOTE = "A dashed line is the team's nominal quota. Use above it is borrowed."


def section(run: Run) -> Section:
    if not run.teams:
        return Section("")
    return Section("Teams", _of_run(run), text.teams(run.results), _note(run))


def compared_section(comparison: Comparison) -> Section:
    first = comparison.runs[0]
    return Section(f"Teams, with seed {first.seed}", compared(comparison), note=_note(first))


def _note(run: Run) -> str:
    return _NOTE + (f" The chart has the {_MAX_TEAMS} that used most." if len(run.teams) > _MAX_TEAMS else "")


def _heaviest(run: Run) -> list[str]:
    chosen = sorted(run.teams, key=lambda name: -sum(run.teams[name].used))[:_MAX_TEAMS]
    return [name for name in run.teams if name in chosen]


@chart
def _of_run(figure: Figure, run: Run) -> float:
    return _draw(figure, {"": run})


@chart
def compared(figure: Figure, comparison: Comparison) -> float:
    return _draw(figure, {column.name: column.runs[0] for column in comparison.columns[:_MAX_COLUMNS]})


def _draw(figure: Figure, runs: dict[str, Run]) -> float:
    """A row for each team, and a column for each run."""
    first = next(iter(runs.values()))
    if not (first.series.levels and (colours := colours_of(dict.fromkeys(_heaviest(first))))):
        return 0
    grid = figure.subplots(len(colours), len(runs), sharex=True, sharey=True, squeeze=False)
    end_s = max(run.results["seconds"] for run in runs.values())
    for column, (name, run) in enumerate(runs.items()):
        unit_s = time_axis(grid[-1][column], end_s)
        grid[0][column].set_title(short_label(name, 36))
        for row, (team, colour) in enumerate(colours.items()):
            _draw_team(grid[row][column], run, team, colour, unit_s)
    for row in grid:
        row[0].set_ylabel(f"{text.resource_word(first.results['usage']['resource'])}s")
    grid[0][0].set_ylim(bottom=0)
    add_legend(figure, colours)
    return 1.0 + 1.1 * len(colours)


def _draw_team(axes: Axes, run: Run, team: str, colour: str, unit_s: float) -> None:
    if (series := run.teams.get(team)) is None or not series.used:
        return
    unit = unit_of(run.results["usage"]["resource"])
    edges = np.arange(len(series.used) + 1) * run.series.step_s / unit_s
    axes.stairs(np.array(series.used) / unit, edges, fill=True, color=colour, lw=0)
    if series.quota is not None:
        axes.stairs(np.array(series.quota) / unit, edges, baseline=None, color="#1d2733", lw=1, ls="--")
