"""What the reports' charts share: the style, the colours, and the parts that several of them have."""

import functools
import io
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from muster.experiments.results import text
from muster.experiments.results.summary import Run

T = TypeVar("T")

COLOURS = ["#2f6fde", "#e8862d", "#1f9e7a", "#9467d0", "#d6527c", "#38aecc", "#a08a1e", "#66788a"]
GREY, RED = "#c9d1db", "#d23c32"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "muster",
    "text.parse_math": False,  # A name with dollars in it is no formula.
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b8c2ce",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f4",
    "xtick.color": "#5b6878",
    "ytick.color": "#5b6878",
    "legend.frameon": False,
}
_WIDTH = 10
_LEGEND_CHARS = 110
MAX_SHOWN_FAULTS = 200
_INK = "#1d2733"


def chart(draw: Callable[[Figure, T], float]) -> Callable[[T], Markup]:
    """`draw` returns the height that it needs, or 0."""

    @functools.wraps(draw)
    def render(subject: T) -> Markup:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
            figure, svg = Figure(layout="constrained"), io.StringIO()
            if not (height := draw(figure, subject)):
                return Markup()
            figure.set_size_inches(_WIDTH, height)
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        # matplotlib has escaped every label. Inside HTML, the prologue and the namespaces are not needed.
        inline = "<svg" + svg.getvalue().partition("<svg")[2]
        return Markup(re.sub(r' xmlns(:xlink)?="[^"]*"', "", inline, count=2))

    return render


def short_label(name: str, most: int = 28) -> str:
    name = "".join(char if char.isprintable() else " " for char in name)
    return name if len(name) <= most else f"{name[: most - 1]}…"


def colours_of(names: Mapping[str, Any]) -> dict[str, str]:
    return {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(names)}


def add_legend(figure: Figure, colours: Mapping[str, str]) -> None:
    handles = [Line2D([], [], color=colour, lw=6) for colour in colours.values()]
    labels = [f" {short_label(name, 44)}" for name in colours]
    widths = [len(label) + 6 for label in labels]
    columns = len(labels) if sum(widths) <= _LEGEND_CHARS else max(_LEGEND_CHARS // max(widths), 1)
    figure.legend(handles, labels, loc="outside upper right", ncols=columns, handlelength=0.8)


def time_axis(axes: Axes, end_s: float) -> float:
    unit_s, name = text.time_unit(end_s)
    axes.set_xlim(0, (end_s or 1) / unit_s)
    axes.set_xlabel(f"time ({name})", color="#5b6878")
    return unit_s


def bar_axes(axes: Axes, title: str, limit: float) -> None:
    axes.set(title=title, xlim=(0, limit), xticks=[])
    axes.invert_yaxis()
    axes.grid(False)
    axes.spines["bottom"].set_visible(False)


def mark_faults(axes: Axes, run: Run, unit_s: float) -> None:
    """Shades the time of each."""
    for fault in run.faults[:MAX_SHOWN_FAULTS]:
        until_s = run.results["seconds"] if fault["until_s"] is None else fault["until_s"]
        axes.axvspan(fault["at_s"] / unit_s, until_s / unit_s, color=RED, alpha=0.07, lw=0, zorder=0.5)
        axes.axvline(fault["at_s"] / unit_s, color=_INK, lw=0.8, ls="--", zorder=5)


def number_faults(axes: Axes, run: Run, unit_s: float) -> None:
    """By their rows in the table of faults. Those that start too close together share a label."""
    gap_s, labels = run.results["seconds"] / 10, list[tuple[float, int, int]]()
    for number, fault in enumerate(run.faults[:MAX_SHOWN_FAULTS], 1):
        if labels and fault["at_s"] - labels[-1][0] < gap_s:
            labels[-1] = (*labels[-1][:2], number)
        else:
            labels.append((fault["at_s"], number, number))
    for at_s, first, last in labels:
        axes.annotate(
            f"fault {first}" if first == last else f"faults {first}-{last}",
            (at_s / unit_s, 0.93),
            xycoords=("data", "axes fraction"),
            ha="center",
            va="top",
            bbox={"boxstyle": "round", "fc": "white", "ec": _INK, "lw": 0.8},
            zorder=6,
            in_layout=False,
        )
