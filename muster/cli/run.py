"""`muster run`."""

import asyncio
import contextvars
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from kubemodel.errors import BadInput
from muster.cli.options import Json
from muster.cli.terminal import print_json, print_table, printable, progress
from muster.history import save_history
from muster.scenario.loading import load_scenario
from muster.scenario.outside_scheduler import parse_command
from muster.scenario.runner import Controls, Result, run_real, run_simulated
from wire.virtual_loop import VirtualLoop, run_virtual

app = typer.Typer()

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PROGRESS_EVERY_S = 0.5


@app.command()
def run(
    path: Annotated[Path, typer.Argument(metavar="SCENARIO", help="A scenario file.")],
    sim: Annotated[bool, typer.Option("--sim", help="Run in one process, in virtual time.")] = False,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: the scenario's.")] = None,
    as_json: Json = False,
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
    if history is not None and (history.is_dir() or not os.access(history.parent, os.W_OK)):
        raise BadInput(f"--history {history}: is not a place where a file can be written")
    command = None if scheduler_command is None else parse_command(scheduler_command)
    scenario = load_scenario(path, outside_scheduler=command is not None)
    controls = Controls()
    with progress(f"Running {scenario.name}") as say:
        if sim:
            result = run_virtual(_attend(run_simulated(scenario, seed, controls), controls, say))
        else:
            work = run_real(scenario, seed, controls, state_dir=state, scheduler_command=command)
            result = asyncio.run(_attend(work, controls, say))
    if history is None and (result.interrupted or not result.ok):
        history = Path(tempfile.mkdtemp(prefix="muster-run-")) / "history.jsonl.gz"
    if history is not None:
        save_history(history, result.history)
    report = _report(result, history)
    if as_json:
        print_json(report)
    else:
        _print_summary(report, result)
    sys.exit(130 if result.interrupted else 0 if result.ok else 1)


async def _attend(work: Awaitable[Result], controls: Controls, say: Callable[[str], None]) -> Result:
    """Shows progress, and turns the first Ctrl-C into an orderly end."""
    loop = asyncio.get_running_loop()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loop.call_soon_threadsafe(controls.interrupt.set, context=contextvars.Context())

    def report() -> None:
        while not done.wait(_PROGRESS_EVERY_S):
            if (player := controls.player) is not None:
                say(f"{player.stage}, at {player.observer.changed_s - player.start_s:,.0f}s")

    for number in _STOP_SIGNALS:
        if isinstance(loop, VirtualLoop):
            signal.signal(number, interrupt)
        else:
            loop.add_signal_handler(number, interrupt)
    # A thread, because a timer would be a part of the simulation and follow its clock.
    done = threading.Event()
    threading.Thread(target=report, daemon=True).start()
    try:
        return await work
    finally:
        done.set()


def _report(result: Result, history: Path | None) -> dict[str, Any]:
    return {
        "formatVersion": 1,
        "name": result.header.name,
        "time": "real" if result.header.seed is None else "virtual",
        "seed": result.header.seed,
        "ok": result.ok,
        "interrupted": result.interrupted,
        "seconds": round(result.ending.time - result.start_s, 3),
        "pods": result.pods,
        "faults": [
            {
                "kind": mark.kind,
                "target": mark.target,
                "at_s": round(mark.time - result.start_s, 3),
                "until_s": None if mark.until is None else round(mark.until - result.start_s, 3),
            }
            for mark in result.marks
        ],
        "unmet": result.unmet,
        "refusals": result.refusals,
        "notes": result.notes,
        "checker": result.verdict.to_plain(),
        "history": history and str(history),
    }


def _print_summary(report: dict[str, Any], result: Result) -> None:
    seed = "" if report["seed"] is None else f", seed {report['seed']}"
    print(printable(f"{report['name']}: {report['seconds']:,.1f}s of {report['time']} time{seed}"))
    print("pods: " + ", ".join(f"{count:,} {state}" for state, count in result.pods.items()))
    if report["faults"]:
        rows = [
            [
                one["kind"],
                one["target"],
                *("" if s is None else f"{s:.1f}s" for s in (one["at_s"], one["until_s"])),
            ]
            for one in report["faults"]
        ]
        print()
        print_table(["FAULT", "TARGET", "FROM", "UNTIL"], rows)
        print()
    for label, lines in (
        ("refused", result.refusals),
        ("note", result.notes + result.verdict.notes),
        ("unmet", result.unmet),
    ):
        for line in lines:
            print(printable(f"{label}: {line}"))
    for violation in result.verdict.violations:
        print("\n".join(map(printable, f"violation: {violation}".splitlines())))
    if report["history"]:
        print(f"history: {report['history']}")
    verdict = "INTERRUPTED" if result.interrupted else "PASSED" if result.ok else "FAILED"
    print(
        f"{verdict}: {sum(result.verdict.broken.values())} violations, {len(result.unmet)} unmet expectations"
    )
