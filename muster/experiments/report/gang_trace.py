"""One gang's spans in every process, as the trace has them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from muster.experiments.report.drawing import COLOURS, GREY, RED, chart, short_label
from muster.experiments.report.frame import Section
from muster.experiments.results import text
from muster.tracing.spans import Span, Trace
from muster_core.rpc.faults import role_of
from muster_core.rpc.tracing import Kind

_MAX_DRAWN = 400
_MAX_LISTED = 40
_MAX_TICKS = 7
_LEAST_LABELLED_US = 100
_TOLD = ("action", "node", "result", "unfinished", "message")
_ROLES = {"queue": COLOURS[3], "scheduler": COLOURS[0], "apiserver": COLOURS[2], "nodeagent": COLOURS[1]}


class _Subject(NamedTuple):
    trace: Trace
    spans: list[Span]


def sections(trace: Trace, gangs: Sequence[str]) -> list[Section]:
    """Given no gang, the one that spent longest in the queue."""
    if not gangs:
        queued: Counter[str] = Counter()
        for span in trace.spans:
            if role_of(span.process) == "queue":
                queued[span.gang] += span.end_us - span.start_us
        gangs = [name for name, _ in queued.most_common(1)]
    return [_section(trace, name.removeprefix("default/")) for name in gangs]


def _section(trace: Trace, gang: str) -> Section:
    spans = [span for span in trace.spans if span.gang == gang]
    heading = f"Trace of {gang}"
    if not spans:
        rows = [["Not found", line] for line in (*trace.missing([gang]), *trace.notes)]
        return Section(heading, table=text.Table([], rows), prose=True)
    note = "The axis is not linear: long pauses are squeezed, so that short spans show."
    if len(spans) > _MAX_LISTED:
        drawn = min(len(spans), _MAX_DRAWN)
        note += (
            f" Of {len(spans):,} spans, {drawn} are drawn and {_MAX_LISTED} listed: the first and the last."
        )
    rows = [
        [
            span.kind if span.label == gang else f"{span.kind}: {span.label}",
            span.process.replace("-", "\N{NON-BREAKING HYPHEN}"),
            _seconds(span.start_us),
            text.duration((span.end_us - span.start_us) / 1e6).replace(" ", "\N{NO-BREAK SPACE}"),
            "; ".join(str(span.details[key]) for key in _TOLD if key in span.details),
        ]
        for span in _both_ends(spans, _MAX_LISTED)
    ]
    table = text.Table(["Span", "Process", "From", "Took", "Details"], rows)
    drawing = _timeline(_Subject(trace, _both_ends(spans, _MAX_DRAWN)))
    return Section(heading, drawing, table, " ".join([note, *trace.notes]), prose=True)


def _both_ends(spans: list[Span], most: int) -> list[Span]:
    return spans if len(spans) <= most else [*spans[: most // 2], *spans[-most // 2 :]]


def _seconds(time_us: float) -> str:
    return f"{time_us / 1e6:,.3f}\N{NO-BREAK SPACE}s"


@chart
def _timeline(figure: Figure, subject: _Subject) -> float:
    trace, spans = subject
    first_us, last_us = spans[0].start_us, max(span.end_us for span in spans)
    faults = [one for one in trace.faults if one.start_us < last_us and one.end_us > first_us][:_MAX_LISTED]
    edges = [(one.start_us, one.end_us) for one in spans] + [(one.start_us, one.end_us) for one in faults]
    moments = np.unique(np.clip(edges, first_us, last_us))
    # From one moment to the next, the width grows with the logarithm of the time.
    widths = np.concatenate([[0], np.cumsum(0.3 + np.log10(1 + np.diff(moments) / 100))])

    def x(time_us: float) -> float:
        return float(np.interp(time_us, moments, widths))

    kinds = list(Kind)
    order = sorted({(span.kind, span.process) for span in spans}, key=lambda row: (kinds.index(row[0]), row))
    rows = {row: index for index, row in enumerate(order)}
    axes, drawn = figure.subplots(), set(spans)
    for span in spans:
        row, left, right = rows[span.kind, span.process], x(span.start_us), x(span.end_us)
        colour = _ROLES.get(role_of(span.process), GREY)
        hatch = "///" if "unfinished" in span.details else None
        axes.barh(row, right - left, 0.62, left, color=colour, ec="white", lw=0.5, hatch=hatch, zorder=3)
        if right - left > widths[-1] / 16 and span.end_us - span.start_us >= _LEAST_LABELLED_US:
            took = text.duration((span.end_us - span.start_us) / 1e6)
            box = {"fc": colour, "lw": 0, "pad": 0.5}
            axes.text((left + right) / 2, row, took, ha="center", va="center", c="white", size=7.5, bbox=box)
        if (cause := span.cause) is not None and cause in drawn:
            tail = (x(min(cause.end_us, span.start_us)), rows[cause.kind, cause.process])
            style = {"arrowstyle": "->", "color": "#1d2733", "lw": 0.6, "shrinkA": 0, "shrinkB": 4}
            axes.annotate("", (left, row), tail, arrowprops=style, zorder=4)
    for index, fault in enumerate(faults, len(rows)):
        left, right = x(fault.start_us), x(fault.end_us)
        axes.axvspan(left, right, color=RED, alpha=0.07, lw=0)
        axes.barh(index, right - left, 0.62, left, color=RED, zorder=3)
    labels = [f"{process} · {kind}" for kind, process in order]
    labels += [short_label(f"fault · {fault.kind} {fault.target}", 36) for fault in faults]
    axes.set_yticks(range(len(labels)), labels)
    nearest_moments = np.abs(widths - np.linspace(0, widths[-1], _MAX_TICKS)[:, None]).argmin(axis=1)
    ticks = {_seconds(moments[index]): widths[index] for index in nearest_moments}
    axes.set_xticks(list(ticks.values()), list(ticks))
    axes.set(xlim=(0, widths[-1]), ylim=(len(labels) - 0.4, -0.6))
    return 0.7 + 0.24 * len(labels)
