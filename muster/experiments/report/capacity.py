"""The report of `muster capacity`."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from muster.experiments.capacity.search import CapacitySearch
from muster.experiments.report.charts import WAIT_TICKS_S
from muster.experiments.report.drawing import COLOURS, GREY, RED, add_legend, chart, short_label
from muster.experiments.report.frame import Section, render
from muster.experiments.results import text

_SHOWN = (0.6, 1.6)  # multiples of the answer; the table has every size


def capacity_report(search: CapacitySearch) -> str:
    best = search.best
    tiles = [("Nodes", "-" if best is None else f"{best.nodes:,}")]
    if best is not None:
        tiles += [("p95 wait", text.duration(best.p95_s)), ("Utilisation", text.percent(best.utilisation))]
        tiles += [("Cost an hour", text.number(best.cost_per_hour))] if best.cost_per_hour else []
    return render(
        title=search.load.name,
        description=search.conclusion(),
        headline=search.headline,
        ok=search.ok,
        tiles=tiles,
        sections=[Section("Wait against size", wait_against_size(search), search.table())],
        notes=search.notes() + search.violations,
        settings=search.load.settings,
    )


@chart
def wait_against_size(figure: Figure, search: CapacitySearch) -> float:
    points, best = search.curve, search.best
    if best is not None:
        low, high = (best.nodes * factor for factor in _SHOWN)
        points = [point for point in points if low - 2 <= point.nodes <= high + 2]
    if not points:
        return 0
    waits, use = figure.subplots(1, 2, width_ratios=[2, 1])
    sizes = [point.nodes for point in points]
    by_seed_s = np.array([point.by_seed_s for point in points])
    linear_s = max(search.target_s / 20, 1.0)
    top_s = 2 * max(search.target_s, linear_s, *by_seed_s[np.isfinite(by_seed_s)])
    # A wait without end leaves the chart at the top.
    lowest_s, highest_s = (np.minimum(edge(by_seed_s, axis=1), 10 * top_s) for edge in (np.min, np.max))
    waits.fill_between(sizes, lowest_s, highest_s, color=GREY, alpha=0.6, lw=0)
    waits.plot(sizes, [min(point.p95_s, 10 * top_s) for point in points], "o-", color=COLOURS[0], ms=4)
    waits.axhline(search.target_s, color=RED, lw=1, ls="--")
    waits.set_yscale("symlog", linthresh=linear_s, linscale=0.5)
    waits.set_yticks([tick for tick in WAIT_TICKS_S if not tick or linear_s / 2 <= tick <= top_s])
    waits.minorticks_off()
    waits.yaxis.set_major_formatter(FuncFormatter(lambda seconds, _: text.duration(seconds)))
    waits.set(title="p95 wait", ylim=(0, top_s))
    shares = [math.nan if point.utilisation is None else point.utilisation for point in points]
    use.plot(sizes, shares, "o-", color=COLOURS[0], ms=4)
    use.set(title="Utilisation", ylim=(0, 1.02))
    use.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (waits, use):
        axes.set_xlabel(f"nodes in {short_label(search.load.pool.name)}", color="#5b6878")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        if best is not None:
            axes.axvline(best.nodes, color=COLOURS[2], lw=1)
    legend = {"all seeds": COLOURS[0], "lowest and highest seed": GREY, "target": RED}
    add_legend(figure, legend | ({} if best is None else {text.counted(best.nodes, "node"): COLOURS[2]}))
    return 3.4
