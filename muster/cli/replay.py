"""`muster replay`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from muster.cli import results
from muster.cli.options import Json
from muster.cli.terminal import print_json, printable, progress
from muster.cluster_config import load_config
from muster.results.text import headline
from muster.traces import replay as replaying
from muster.traces.loading import load_site, load_trace

app = typer.Typer()


@app.command()
def replay(
    path: Annotated[
        Path,
        typer.Argument(metavar="TRACE", help="An SWF log, Alibaba's pod list or a job CSV; may be gzipped."),
    ],
    nodes: results.Nodes = None,
    arrival_scale: results.ArrivalScale = 1.0,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="priority (default), fifo, largest-first or backfill.")
    ] = None,
    config: results.Config = None,
    changes: results.Changes = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Decides between equally good nodes.")] = 0,
    check: results.Check = False,
    as_json: Json = False,
    csv: results.JobsCsv = None,
    report: results.Report = None,
) -> None:
    """Replay a trace in virtual time."""
    results.check_outputs(report, csv)
    settings, trace = load_config(config), load_trace(path)
    plan = replaying.Replay(
        trace=trace,
        site=load_site(nodes, trace, settings),
        config=settings,
        policy="priority" if policy is None and config is None else policy,
        changes=results.parse_changes(changes),
        arrival_scale=arrival_scale,
        checked=check,
    )
    with progress(f"Replaying {path}") as say:
        run = replaying.replay(plan, seed, say)
    results.write_outputs(run, report, csv)
    if as_json:
        figures = {
            "jobs": len(run.jobs),
            "pods": sum(job.size for job in run.jobs),
            "mean_wait_s": run.results["job_wait_s"]["mean"],
        }
        print_json(figures | run.to_plain())
    else:
        print(printable(f"{run.name}: {headline(run)}"))
        print(printable(f"policy: {plan.policy or 'as configured'}; nodes: {run.settings['nodes']}"))
        results.print_results(run)
        results.print_findings(run)
    sys.exit(0 if run.ok else 1)
