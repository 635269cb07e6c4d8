"""What `run`, `replay`, `compare` and `capacity` share: their options, and how they hand results over."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from muster.cli.options import parse_seeds
from muster.cli.terminal import print_table, printable
from muster.experiments.load.overrides import parse_assignment
from muster.experiments.results import text
from muster.experiments.results.files import jobs_csv, write_text
from muster.experiments.results.summary import Run
from muster_core.model.errors import BadInput

MAX_SEEDS = 100
ONLY_FOR_TRACES = "--nodes, --column, --config and --arrival-scale are for traces; use --from and --set"

Seeds = Annotated[
    str | None, typer.Option(metavar="A:B", help="From A up to but not B. Default: 0:3; 0 for a trace.")
]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report with charts.")]
JobsCsv = Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Write one row for each job.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in queue.order=fifo. Repeatable."),
]
Dump = Annotated[
    Path | None,
    typer.Option(
        "--from", metavar="DUMP", help="Start from `kubectl get all,nodes -A -o yaml`, not from pools."
    ),
]
Nodes = Annotated[
    str | None,
    typer.Option(metavar="N|FILE", help="A count; or Alibaba's node list, a kubectl dump or a cluster.yaml."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="COLUMN=HEADER", help="Name a CSV's column, as in total_gpus=Cards. Repeatable."
    ),
]
ArrivalScale = Annotated[
    float, typer.Option(metavar="X", help="Multiplies submit times: 0.5 doubles the load.")
]
Policy = Annotated[
    str | None, typer.Option(metavar="NAME", help="priority, fifo, largest-first or backfill.")
]
Config = Annotated[Path | None, typer.Option("--config", "-c", metavar="FILE", help="A cluster.yaml.")]
FaultTrace = Annotated[
    Path | None, typer.Option("--failures", metavar="FILE", help="A recorded trace of node faults.")
]
Check = Annotated[bool, typer.Option("--check", help="Have the checker judge the replay. Slower.")]


def parse_changes(assignments: list[str] | None) -> dict[str, Any]:
    return dict(parse_assignment(one, "--set") for one in assignments or ())


def seeds_to_compare(option: str | None, is_scenario: bool) -> range:
    seeds = parse_seeds(option or ("0:3" if is_scenario else "0"))
    if len(seeds) > MAX_SEEDS:
        raise BadInput(f"--seeds: {len(seeds):,} seeds, where at most {MAX_SEEDS} can be compared")
    return seeds


def check_outputs(outputs: dict[str, Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Before the run, so that neither its work nor one of its inputs is lost to a slip."""
    taken = {os.path.realpath(path): "an input" for path in inputs if path is not None}
    for option, path in outputs.items():
        if path is None:
            continue
        if os.path.isdir(path) or not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
            raise BadInput(f"{option} {path}: is not a place where a file can be written")
        if other := taken.get(os.path.realpath(path)):
            raise BadInput(f"{option} {path}: would overwrite {other}")
        taken[os.path.realpath(path)] = f"the file of {option}"


def write_outputs(run: Run, report: Path | None, csv: Path | None) -> None:
    if csv is not None:
        write_text(csv, jobs_csv(run))
    if report is not None:
        from muster.experiments.report import run_report  # matplotlib is slow to import

        write_text(report, run_report(run))


def print_results(run: Run) -> None:
    if run.jobs:
        tables = [text.waits(run.results)]
        if text.wastes_time(run.results):
            tables.append(text.held_time(run.results))
        if run.results["by_team"]:
            tables.append(text.teams(run.results))
        for header, rows in tables:
            print()
            print_table([cell.upper() for cell in header], rows)
        print()
        for label, fact in text.facts(run):
            print(printable(f"{label:<13}{fact}"))


def print_findings(run: Run) -> None:
    notes = run.notes + (run.checker["notes"] if run.checker else [])
    for label, lines in (("note", notes), ("unmet", run.unmet)):
        for line in lines:
            print(printable(f"{label}: {line}"))
    for found in run.checker["violations"] if run.checker else ():
        place = f"version {found['version']}, at {found['time']:.3f}s"
        print(printable(f"violation: {found['invariant']}: {found['message']} ({place})"))
        for line in found["story"]:
            print(printable(f"  {line}"))
