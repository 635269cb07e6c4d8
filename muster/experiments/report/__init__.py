"""Reports: one HTML file each, with its charts inside, which needs no network and runs no script."""

from importlib import metadata
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from muster.experiments.report import charts
from muster.experiments.results import text
from muster.experiments.results.comparison import Comparison
from muster.experiments.results.summary import Run
from muster.inputs.documents import dump_yaml

__all__ = ["comparison_report", "run_report"]

_PAGES = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
_MAX_SETTINGS_CHARS = 100_000


def run_report(run: Run) -> str:
    results = run.results
    usage, waits = results["usage"], results["job_wait_s"]
    violations = [
        f"{one['invariant']}: {one['message']}" for one in (run.checker or {}).get("violations", ())
    ]
    return _page(
        title=run.name,
        description=run.settings.get("description", ""),
        headline=text.headline(run),
        ok=run.ok,
        tiles=[
            ("Jobs started", f"{waits['count']:,} of {results['jobs']['total']:,}"),
            ("Mean wait", text.duration(waits["mean"])),
            ("p99 wait", text.duration(waits["p99"])),
            (f"{text.resource_word(usage['resource'])} utilisation", text.percent(usage["utilisation"])),
            ("Pods evicted", f"{results['evictions']['pods']:,}"),
        ],
        summary=None,
        charts=[
            ("Utilisation and queue depth", charts.over_time(run)),
            ("How long jobs waited", charts.waits(run)),
            ("Gang timeline", charts.timeline(run)),
        ],
        tables=[("Waits", text.waits(results))],
        facts=text.facts(run),
        notes=[*violations, *run.unmet, *run.notes],
        settings=run.settings,
    )


def comparison_report(comparison: Comparison) -> str:
    first = comparison.runs[0]
    return _page(
        title=comparison.name,
        description=first.settings.get("description", ""),
        headline=comparison.headline,
        ok=all(run.ok for run in comparison.runs),
        tiles=[],
        summary=comparison.table(),
        charts=[
            ("Side by side", charts.side_by_side(comparison)),
            (f"Over time, with seed {first.seed}", charts.compared_over_time(comparison)),
            ("How long jobs waited, over all seeds", charts.compared_waits(comparison)),
        ],
        tables=[],
        facts=[],
        notes=comparison.findings(),
        settings={column.name: column.runs[0].settings for column in comparison.columns},
    )


def _page(settings: dict[str, Any], **parts: Any) -> str:
    return _PAGES.get_template("page.html").render(
        version=metadata.version("muster"), settings=dump_yaml(settings)[:_MAX_SETTINGS_CHARS], **parts
    )
