"""The runs so far, kept in a file so that each side can be measured at another time."""

import os
import platform
from pathlib import Path
from statistics import median
from typing import Literal

import msgspec
import psutil

from benchmarks.cases import Figure, Run, Side
from muster_core.model.errors import BadInput


class Results(msgspec.Struct, rename="camel", kw_only=True):
    format_version: Literal[1] = 1
    machine: str
    scale: float
    runs: dict[str, list[Run]] = {}  # by "side/case"

    def of(self, side: Side, case: str) -> list[Run]:
        return self.runs.get(f"{side}/{case}", [])

    def median(self, figure: Figure) -> float | None:
        runs = self.of(figure.side, figure.case)
        return median(map(figure.metric.of, runs)) if runs else None

    def save(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.new")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")
        draft.replace(path)


def this_machine() -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores, {memory_gib:.0f} GiB, {system}"


def load_results(path: Path | None, scale: float, *, adding: bool) -> Results:
    """Runs may be added only to runs that they can be compared with."""
    fresh = Results(machine=this_machine(), scale=scale)
    if path is None:
        return fresh
    if adding and not os.access(path.parent, os.W_OK):
        raise BadInput(f"--results {path}: is not a place where a file can be written")
    if adding and not path.exists():
        return fresh
    try:
        results = msgspec.json.decode(path.read_bytes(), type=Results)
    except (OSError, msgspec.DecodeError) as error:
        raise BadInput(f"--results {path}: {error}") from None
    if adding and (results.scale, results.machine) != (scale, fresh.machine):
        raise BadInput(
            f"--results {path}: holds runs at scale {results.scale:g} on {results.machine}; name another file"
        )
    return results
