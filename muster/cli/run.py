"""`muster run`."""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from muster.checker.history import save_history
from muster.cli import results
from muster.cli.interactive import run_interactively, warn_if_long
from muster.cli.options import Json
from muster.cli.terminal import print_json, print_table, print_warning, printable, progress
from muster.cli.trace import write_trace
from muster.cli.typer_app import new_app
from muster.experiments.load.policies import policy_settings
from muster.experiments.results import text
from muster.experiments.results.summary import Run
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.loading import PRESETS, load_scenario
from muster.experiments.scenario.measuring import NOTHING_MEASURED, measure, run_json
from muster.experiments.scenario.outside_scheduler import parse_command
from muster.experiments.scenario.rate_search import RateSearch
from muster.experiments.scenario.runner import Result
from muster.inputs.documents import brief, nearest
from muster_core.model.errors import BadInput

app = new_app()


@app.command()
def run(
    path: Annotated[
        Path, typer.Argument(metavar="SCENARIO", help=f"A scenario file, or a preset: {', '.join(PRESETS)}.")
    ],
    sim: Annotated[bool, typer.Option("--sim", help="Run in one process, in virtual time.")] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: the scenario's.")] = None,
    policy: results.Policy = None,
    changes: results.Changes = None,
    variant: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of the scenario's variants.")
    ] = None,
    dump: results.Dump = None,
    find_rate: Annotated[
        str | None,
        typer.Option(metavar="P99", help="Search for the highest arrival rate that keeps this p99 wait."),
    ] = None,
    as_json: Json = False,
    csv: results.JobsCsv = None,
    report: results.Report = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write every process's spans, for Perfetto.")
    ] = None,
    gangs: Annotated[
        list[str] | None,
        typer.Option("--gang", metavar="NAME", help="Draw this gang's spans in the report. Repeatable."),
    ] = None,
    history: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep the history here, for `muster check`.")
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the cluster's data and logs here; it must be new."),
    ] = None,
    scheduler_command: Annotated[
        str | None,
        typer.Option(
            metavar="COMMAND", help="Schedule with this program; {kubeconfig} stands for that file."
        ),
    ] = None,
) -> None:
    """Run a scenario on a cluster of its own, and judge what happened."""
    if sim and (state or scheduler_command):
        raise BadInput(
            f"{'--state' if state else '--scheduler-command'} needs real processes: leave out --sim"
        )
    if find_rate is not None and state is not None:
        raise BadInput("--find-rate starts a new cluster for each trial: leave out --state")
    if gangs and report is None:
        raise BadInput("--gang chooses what the report draws: add --report")
    outputs = {"--history": history, "--report": report, "--csv": csv, "--trace": trace}
    results.check_outputs(outputs, [path, dump])
    command = None if scheduler_command is None else parse_command(scheduler_command)
    given = (policy_settings(policy) if policy is not None else {}) | results.parse_changes(changes)
    if history is not None:
        given["check"] = True
    load = partial(load_scenario, path, outside_scheduler=command is not None, dump=dump)
    scenario = load(changes=given)
    if variant is not None:
        scenario = load(changes=_variant(scenario, variant) | given)
    search = None if find_rate is None else RateSearch(scenario, find_rate)
    if not sim:
        warn_if_long(scenario, "--sim runs it in virtual time")
    play = partial(run_interactively, sim=sim, state=state, command=command, trace=bool(trace or gangs))
    with progress(f"Running {scenario.name}") as say:
        if search is None:
            result = play(scenario, seed, say)
            measured = measure(scenario, result)
        else:
            result, measured = search.run(lambda scaled, say: play(scaled, seed, say), say)
    if history is None and result.history and (result.interrupted or not result.ok):
        history = Path(tempfile.mkdtemp(prefix="muster-run-")) / "history.jsonl.gz"
    if history is not None:
        save_history(history, result.history)
    if result.trace is not None and trace is not None:
        write_trace(result.trace, trace)
    for line in result.trace.missing(gangs) if result.trace and gangs else ():
        print_warning(f"--gang: {line}")
    results.write_outputs(replace(measured, traced_gangs=gangs or ()), report, csv)
    ok = result.ok and (search is None or search.best is not None)
    if as_json:
        extras = {"ok": ok, "history": history and str(history), "search": search and search.to_plain()}
        print_json(run_json(measured, result) | extras)
        if not measured.measured:
            print_warning(NOTHING_MEASURED)
    else:
        _print_summary(measured, result, history)
        if search is not None:
            print()
            print_table(*search.table())
            print(search.conclusion())
    sys.exit(130 if result.interrupted else 0 if ok else 1)


def _variant(scenario: Scenario, name: str) -> dict[str, Any]:
    if name not in scenario.variants:
        raise BadInput(f"--variant: {scenario.name} has no {brief(name)}; {nearest(name, scenario.variants)}")
    return scenario.variants[name]


def _print_summary(measured: Run, result: Result, history: Path | None) -> None:
    print(printable(f"{measured.name}: {text.headline(measured)}"))
    if result.pods["total"] or not measured.jobs:
        print("pods: " + ", ".join(f"{count:,} {state}" for state, count in result.pods.items()))
    results.print_results(measured)
    if measured.faults:
        rows = [
            [
                one["kind"],
                one["target"],
                *("" if s is None else f"{s:.1f}s" for s in (one["at_s"], one["until_s"])),
            ]
            for one in measured.faults
        ]
        print()
        print_table(["FAULT", "TARGET", "FROM", "UNTIL"], rows)
    print()
    for line in result.refusals:
        print(printable(f"refused: {line}"))
    results.print_findings(measured)
    if history:
        print(f"history: {history}")
    verdict = "INTERRUPTED" if result.interrupted else "PASSED" if result.ok else "FAILED"
    if verdict == "PASSED" and not measured.measured:
        verdict = "NOTHING MEASURED"
    violations = text.counted(sum(result.verdict.broken.values()), "violation")
    if measured.checker is None:
        violations = "not checked"
    print(f"{verdict}: {violations}, {text.counted(len(result.unmet), 'unmet expectation')}")
