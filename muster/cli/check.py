"""`muster check`: judges a recorded history."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from muster.checker import Verdict, check
from muster.checker.history import Record, load_history
from muster.cli.options import Json
from muster.cli.terminal import print_json, printable, progress
from muster.cli.typer_app import new_app

app = new_app()

_REPORT_EVERY = 20_000


@app.command("check")
def check_command(
    history: Annotated[
        Path, typer.Argument(metavar="HISTORY", help="A file of `muster run` or `muster record`.")
    ],
    json: Json = False,
) -> None:
    """Judge a recorded history. Exits with 1 if an invariant is broken."""
    with progress(f"Checking {history}") as say:
        verdict = check(_counted(load_history(history), say), str(history))
    if json:
        print_json(verdict.to_plain())
    else:
        _print_verdict(verdict)
    raise typer.Exit(0 if verdict.ok else 1)


def _counted(records: Iterator[Record], say: Callable[[str], None]) -> Iterator[Record]:
    for number, record in enumerate(records, 1):
        if number % _REPORT_EVERY == 0:
            say(f"{number:,} records checked")
        yield record


def _print_verdict(verdict: Verdict) -> None:
    for violation in verdict.violations:
        print(printable(violation.headline))
        print("".join(f"  {printable(line)}\n" for line in violation.story))
    print(
        "Exercised: " + (", ".join(f"{n:,} {what}" for what, n in verdict.counts.items() if n) or "nothing")
    )
    for note in verdict.notes:
        print(f"Note: {note}")
    broken = ", ".join(f"{name} ({count:,})" for name, count in verdict.broken.items())
    print(f"Broken: {broken}" if broken else "No invariant is broken.")
