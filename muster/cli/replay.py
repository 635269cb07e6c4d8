"""`muster replay`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from muster.cli import results
from muster.cli.options import Json
from muster.cli.terminal import print_json, printable, progress
from muster.cli.typer_app import new_app
from muster.experiments.results.text import headline
from muster.experiments.traces import replay as replaying
from muster.experiments.traces.job_csv import parse_columns
from muster.experiments.traces.loading import load_site, load_trace
from muster.experiments.traces.plan import Replay
from muster.inputs.cloud_topology import with_cloud_levels
from muster.inputs.cluster_config import load_config

app = new_app()


@app.command()
def replay(
    path: Annotated[
        Path,
        typer.Argument(
            metavar="TRACE", help="A published trace, sacct's output or a job CSV; may be gzipped."
        ),
    ],
    nodes: results.Nodes = None,
    columns: results.Columns = None,
    arrival_scale: results.ArrivalScale = 1.0,
    failures: results.FaultTrace = None,
    gpu_shares: Annotated[
        bool,
        typer.Option("--gpu-shares", help="Pack shares of a GPU onto devices, and do not round them up."),
    ] = False,
    policy: results.Policy = None,
    config: results.Config = None,
    changes: results.Changes = None,
    seed: Annotated[
        int,
        typer.Option(metavar="N", help="Seeds the objects' UIDs. Placements and waits do not depend on it."),
    ] = 0,
    check: results.Check = False,
    as_json: Json = False,
    csv: results.JobsCsv = None,
    report: results.Report = None,
) -> None:
    """Replay a trace in virtual time."""
    results.check_outputs({"--report": report, "--csv": csv}, [path, nodes, config, failures])
    plan = load_replay(path, nodes, config, arrival_scale, check, columns)
    plan = replace(
        plan,
        policy=policy or plan.policy,
        changes=results.parse_changes(changes),
        failures=failures,
        gpu_shares=gpu_shares,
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


def load_replay(
    path: Path,
    nodes: str | None,
    config: Path | None,
    arrival_scale: float,
    check: bool,
    columns: list[str] | None = None,
) -> Replay:
    """From the options that `compare` has too."""
    settings, trace = load_config(config), load_trace(path, parse_columns(columns or []))
    site = load_site(nodes, trace, settings)
    return Replay(
        trace=trace,
        site=site,
        config=with_cloud_levels(settings, site.nodes),
        policy="priority" if config is None else None,
        arrival_scale=arrival_scale,
        checked=check,
    )
