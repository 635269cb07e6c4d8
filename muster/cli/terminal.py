"""Tables and JSON on standard output, progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

_LOG_EVERY_S = 2.0


def printable(text: str) -> str:
    """A user's text on one line, unable to steer the terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def print_warning(text: str) -> None:
    print(printable(f"warning: {text}"), file=sys.stderr)


def print_json(data: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(data)).decode())


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


@contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """Gives a function that says what is going on: a spinner on a terminal, else a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(title), refresh_per_second=4) as spinner:
            yield lambda text: spinner.update(Text(printable(text)))
        return
    last_s = time.monotonic()

    def log(text: str) -> None:
        nonlocal last_s
        if time.monotonic() - last_s >= _LOG_EVERY_S:
            last_s = time.monotonic()
            print(printable(text), file=sys.stderr)

    yield log
