"""Runs a scenario for a person at a terminal."""

import asyncio
import contextvars
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from muster.experiments.results import text
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.runner import Controls, Result, run_real, run_simulated
from muster_core.rpc.virtual_loop import VirtualLoop, run_virtual

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PROGRESS_EVERY_S = 0.5
_LONG_S = 600.0


def warn_if_long(scenario: Scenario, way_out: str) -> None:
    """For a run on real processes."""
    if scenario.planned_s >= _LONG_S:
        length = text.duration(scenario.planned_s)
        print(f"note: on real processes a run takes {length} or more; {way_out}", file=sys.stderr)


def run_interactively(
    scenario: Scenario,
    seed: int | None,
    say: Callable[[str], None],
    *,
    sim: bool,
    state: Path | None = None,
    command: list[str] | None = None,
    trace: bool = False,
) -> Result:
    controls = Controls(measure=True, trace=trace)
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    try:
        if sim:
            return run_virtual(_with_progress(run_simulated(scenario, seed, controls), controls, say))
        work = run_real(scenario, seed, controls, state_dir=state, scheduler_command=command)
        return asyncio.run(_with_progress(work, controls, say))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


async def _with_progress(work: Awaitable[Result], controls: Controls, say: Callable[[str], None]) -> Result:
    """Shows progress, and turns the first Ctrl-C into an orderly end."""
    loop = asyncio.get_running_loop()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loop.call_soon_threadsafe(controls.interrupt.set, context=contextvars.Context())

    def report() -> None:
        clock = loop.unix_time if isinstance(loop, VirtualLoop) else time.time
        while not done.wait(_PROGRESS_EVERY_S):
            if (player := controls.player) is None:
                say("starting the cluster")
            else:
                say(f"{player.stage}, at {text.duration(clock() - player.start_s)}")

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
