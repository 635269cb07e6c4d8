"""Reports: one HTML file each, with its charts inside, which needs no network and runs no script."""

from muster.experiments.report import charts, findings, gang_trace, goodput, teams
from muster.experiments.report.frame import Section, render
from muster.experiments.results import text
from muster.experiments.results.comparison import Comparison
from muster.experiments.results.summary import Run

__all__ = ["comparison_report", "run_report"]


def run_report(run: Run) -> str:
    results = run.results
    usage, waits = results["usage"], results["job_wait_s"]
    return render(
        title=run.name,
        description=run.settings.get("description", ""),
        headline=text.headline(run),
        ok=run.ok,
        tiles=[
            ("Jobs started", f"{waits['count']:,} of {results['jobs']['total']:,}"),
            ("Mean wait", text.duration(waits["mean"])),
            ("p99 wait", text.duration(waits["p99"])),
            (f"{text.resource_word(usage['resource'])} utilisation", text.percent(usage["utilisation"])),
            *([("Goodput", text.percent(usage["goodput"]))] if text.wastes_time(results) else []),
            ("Pods evicted", f"{results['evictions']['pods']:,}"),
        ],
        sections=[
            findings.verdict(run),
            Section("Utilisation and queue depth", charts.over_time(run)),
            goodput.section(run),
            teams.section(run),
            findings.faults(run),
            findings.shortfalls(run),
            Section("How long jobs waited", charts.waits(run)),
            Section("Gang timeline", charts.timeline(run)),
            *(gang_trace.sections(run.trace, run.traced_gangs) if run.trace else ()),
            Section("Waits", table=text.waits(results)),
        ],
        facts=text.facts(run),
        notes=run.notes,
        settings=run.settings,
    )


def comparison_report(comparison: Comparison) -> str:
    first = comparison.runs[0]
    return render(
        title=comparison.name,
        description=first.settings.get("description", ""),
        headline=comparison.headline,
        ok=comparison.ok,
        sections=[
            Section("Figures", table=comparison.table(), note=comparison.legend),
            goodput.compared_section(comparison),
            teams.compared_section(comparison),
            Section("Side by side", charts.side_by_side(comparison)),
            Section(f"Over time, with seed {first.seed}", charts.compared_over_time(comparison)),
            Section("How long jobs waited, over all seeds", charts.compared_waits(comparison)),
        ],
        notes=comparison.findings(),
        settings={column.name: column.runs[0].settings for column in comparison.columns},
    )
