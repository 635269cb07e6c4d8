"""`muster run`."""

import math
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from kubemodel.errors import BadInput
from kubemodel.times import parse_duration
from muster.cli import results
from muster.cli.attend import attend
from muster.cli.options import Json
from muster.cli.terminal import print_json, print_table, printable, progress
from muster.documents import brief, nearest
from muster.history import save_history
from muster.load.rate_search import p99_s, search
from muster.load.synthetic import mean_rate
from muster.results import text
from muster.results.files import check_writable
from muster.results.summary import Run
from muster.scenario.format import Scenario
from muster.scenario.loading import PRESETS, check_jobs, load_scenario
from muster.scenario.measuring import measure
from muster.scenario.outside_scheduler import parse_command
from muster.scenario.runner import Result

app = typer.Typer()


@app.command()
def run(
    path: Annotated[
        Path, typer.Argument(metavar="SCENARIO", help=f"A scenario file, or a preset: {', '.join(PRESETS)}.")
    ],
    sim: Annotated[bool, typer.Option("--sim", help="Run in one process, in virtual time.")] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: the scenario's.")] = None,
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
    check_writable("--history", history)
    results.check_outputs(report, csv)
    command = None if scheduler_command is None else parse_command(scheduler_command)
    load = partial(load_scenario, path, outside_scheduler=command is not None, dump=dump)
    scenario = load(changes=(given := results.parse_changes(changes)))
    if variant is not None:
        if variant not in scenario.variants:
            raise BadInput(
                f"--variant: {path} has no {brief(variant)}; {nearest(variant, scenario.variants)}"
            )
        scenario = load(changes=scenario.variants[variant] | given)
    with progress(f"Running {scenario.name}") as say:
        play = partial(attend, seed=seed, say=say, sim=sim, state=state, command=command)
        if find_rate is None:
            result, searched = play(scenario), None
            measured = measure(scenario, result)
        else:
            result, measured, searched = _find_rate(scenario, find_rate, play)
    if history is None and (result.interrupted or not result.ok):
        history = Path(tempfile.mkdtemp(prefix="muster-run-")) / "history.jsonl.gz"
    if history is not None:
        save_history(history, result.history)
    results.write_outputs(measured, report, csv)
    ok = result.ok and (searched is None or searched["jobs_per_s"] is not None)
    if as_json:
        own = {"ok": ok, "interrupted": result.interrupted, "pods": result.pods, "refusals": result.refusals}
        print_json(measured.to_plain() | own | {"history": history and str(history), "search": searched})
    else:
        _print_summary(measured, result, history)
        if searched is not None:
            _print_search(searched)
    sys.exit(130 if result.interrupted else 0 if ok else 1)


def _find_rate(
    scenario: Scenario, target: str, play: Callable[[Scenario], Result]
) -> tuple[Result, Run, dict[str, Any]]:
    """Returns the fastest run that kept the target; failing that, or after a run that failed, the last."""
    try:
        target_s = parse_duration(target)
    except ValueError as error:
        raise BadInput(f"--find-rate: {error}") from None
    if not (base_rate := mean_rate(scenario.jobs, scenario.rate_scale)):
        raise BadInput(f"--find-rate: {scenario.name} has no `jobs` that arrive at a rate")
    shown: list[tuple[Result, Run]] = []
    kept = stopped = False

    def try_scale(scale: float) -> float | None:
        nonlocal kept, stopped
        scaled = replace(scenario, rate_scale=scenario.rate_scale * scale)
        try:
            check_jobs(scaled)
        except BadInput:
            return None
        if stopped:
            return None
        result = play(scaled)
        measured = measure(scaled, result)
        found_s = p99_s([job.wait_s for job in measured.jobs])
        stopped = result.interrupted or not result.ok
        if found_s <= target_s or stopped or not kept:
            shown[:], kept = [(result, measured)], kept or found_s <= target_s
        return None if result.interrupted else found_s

    trials = sorted(search(try_scale, target_s))
    best = max((trial.scale for trial in trials if trial.kept), default=None)
    searched = {
        "target_p99_s": target_s,
        "jobs_per_s": best and best * base_rate,
        "rate_scale": best and best * scenario.rate_scale,
        "limit_found": bool(best) and not trials[-1].kept,
        "trials": [
            {
                "jobs_per_s": trial.scale * base_rate,
                "p99_s": None if trial.p99_s == math.inf else round(trial.p99_s, 4),
                "kept": trial.kept,
            }
            for trial in trials
        ],
    }
    return *shown[0], searched


def _print_search(searched: dict[str, Any]) -> None:
    rows = [
        [
            text.rate(trial["jobs_per_s"]),
            "unbounded" if trial["p99_s"] is None else text.duration(trial["p99_s"]),
            "kept" if trial["kept"] else "missed",
        ]
        for trial in searched["trials"]
    ]
    print()
    print_table(["JOBS", "P99 WAIT", ""], rows)
    target = f"a p99 wait of {text.duration(searched['target_p99_s'])}"
    if searched["jobs_per_s"] is None:
        print(f"No rate that was tried keeps {target}.")
    else:
        found = f"{text.rate(searched['jobs_per_s'])} (rateScale {searched['rate_scale']:.3g})"
        more = "" if searched["limit_found"] else ", and no higher one could be tried"
        print(f"The highest rate that keeps {target} is {found}{more}.")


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
    print(
        f"{verdict}: {sum(result.verdict.broken.values())} violations, {len(result.unmet)} unmet expectations"
    )
