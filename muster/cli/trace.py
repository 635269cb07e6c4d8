"""`muster trace`."""

import asyncio
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from muster.cli import results
from muster.cli.options import DEFAULT_STATE, State
from muster.cli.terminal import print_warning
from muster.cli.typer_app import new_app
from muster.experiments.results import text
from muster.experiments.results.files import write_text
from muster.inputs.documents import convert
from muster.runtime import launcher
from muster.tracing.chrome import chrome_json
from muster.tracing.recording import record_live
from muster.tracing.spans import Trace
from muster_core.config import Duration

app = new_app()


@app.command()
def trace(
    path: Annotated[Path, typer.Argument(metavar="FILE.json", help="For Perfetto.")],
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Default: until Ctrl-C.")
    ] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Record what each process of a running cluster does."""
    seconds = None if duration is None else convert(duration, Duration, "--for")
    results.check_outputs({"the trace": path}, [])
    found = asyncio.run(_record(state, seconds))
    write_trace(found, path)
    print(f"{path}: {text.counted(len(found.spans), 'span')} in {text.duration(found.end_us / 1e6)}")


def write_trace(found: Trace, path: Path) -> None:
    write_text(path, chrome_json(found))
    for note in found.notes:
        print_warning(note)


async def _record(state: Path, seconds: float | None) -> Trace:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop.set)

    def started() -> None:
        print("Tracing; Ctrl-C ends it and writes the file.", file=sys.stderr, flush=True)
        if seconds is not None:
            loop.call_later(seconds, stop.set)

    async with launcher.connect(state) as cluster:
        return await record_live(cluster, started, stop)
