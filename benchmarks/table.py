"""The results as Markdown: a table of medians for each comparison, and one of the runs behind them."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import median

from benchmarks.cases import RATE, Figure, Row
from benchmarks.results import Results


def render(results: Results, rows: Sequence[Row]) -> str:
    lines = [f"Medians, on {results.machine}."]
    if results.scale != 1:
        lines.append(f"Nodes and pods are scaled by {results.scale:g}.")
    for comparison, group in groupby(rows, lambda row: row.comparison):
        header = ["Workload", "Muster", "Against", "Ratio"]
        lines += ["", f"### {comparison}", "", *_table(header, (_compared(results, row) for row in group))]
    header = ["Side and case", "Runs", "Pods/s, least to most", "CPU a pod in µs, by process"]
    wanted = dict.fromkeys(Figure(figure.side, figure.case) for row in rows for figure in row.figures)
    details = [_details(results, figure) for figure in wanted if results.of(figure.side, figure.case)]
    return "\n".join([*lines, "", "### The runs", "", *_table(header, details)])


def _table(header: list[str], rows: Iterable[list[str]]) -> list[str]:
    return [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]


def _compared(results: Results, row: Row) -> list[str]:
    value = results.median(row.figure)
    if row.baseline is None:
        return [row.title, _shown(row.figure, value), "", ""]
    baseline = results.median(row.baseline)
    ratio = _ratio(value / baseline) if value is not None and baseline else ""
    return [row.title, _shown(row.figure, value), _shown(row.baseline, baseline), ratio]


def _shown(figure: Figure, value: float | None) -> str:
    return "not measured" if value is None else figure.metric.form.format(value)


def _ratio(ratio: float) -> str:
    return f"1/{1 / ratio:.3g}" if 0 < ratio < 0.1 else f"{ratio:.3g}"


def _details(results: Results, figure: Figure) -> list[str]:
    runs = results.of(figure.side, figure.case)
    rates = sorted(map(RATE.of, runs))
    used = [(run.cpu_s | {"load generator": run.client_cpu_s}, run.pods) for run in runs]
    cpu_us = {role: median(1e6 * cpu_s.get(role, 0) / pods for cpu_s, pods in used) for role in used[0][0]}
    return [
        f"{figure.side}/{figure.case}",
        str(len(runs)),
        f"{rates[0]:,.0f} to {rates[-1]:,.0f}",
        "; ".join(f"{role} {value:,.0f}" for role, value in cpu_us.items()),
    ]
