"""The Standard Workload Format of the Parallel Workloads Archive. A processor is a pod with one CPU."""

import io
import math
import re
from itertools import islice

from muster.experiments.load.gangs import MAX_SIZE, Gangs, Requests
from muster.experiments.traces.trace import Trace, seconds
from muster.inputs.documents import brief
from muster_core.model.errors import BadInput
from muster_core.model.times import MAX_DURATION_S

FORMAT = "swf"

_FIELDS = 18
_SUBMIT, _WAIT, _RUN, _USED, _ASKED, _ASKED_TIME, _STATUS, _QUEUE = 1, 2, 3, 4, 7, 8, 10, 14
_PARTS_OF_A_JOB = (2, 3, 4)
_TOO_LARGE = f"more than {MAX_SIZE:,} processors"
_ONE_CPU: Requests = {"cpu": 1}


def looks_like(text: str) -> bool:
    start = io.StringIO(text[: 2**20])  # It copies its text, at four bytes a character.
    lines = (line.split() for line in start if line.strip() and not line.lstrip().startswith(";"))
    return any(len(cells) > 8 and _numbers(cells[:9]) for cells in islice(lines, 20))


def read(text: str, source: str) -> Trace:
    trace = Trace(source, FORMAT)
    for key in ("MaxProcs", "MaxNodes"):
        if found := re.search(
            rf"^[ \t]*;[ \t]*{key}:[ \t]*([1-9]\d{{0,8}})\b", text, re.MULTILINE | re.IGNORECASE
        ):
            trace.processors = trace.processors or int(found[1])
    for number, line in enumerate(io.StringIO(text), 1):
        if cells := line.partition(";")[0].split():
            _read_job(trace, cells, f"line {number}")
    return trace


def _read_job(trace: Trace, cells: list[str], place: str) -> None:
    if not _ASKED_TIME < len(cells) <= _FIELDS:
        raise BadInput(
            f"{trace.source}: {place}: has {len(cells)} fields, where a job has {_FIELDS}"
            ' and a comment starts with ";"'
        )
    if (fields := _numbers(cells)) is None:
        index, cell = next((index, cell) for index, cell in enumerate(cells, 1) if not _numbers([cell]))
        raise BadInput(
            f"{trace.source}: {place}: field {index}: invalid value {brief(cell)}: expected a number"
        )
    fields += [-1.0] * (_FIELDS - len(cells))
    processors = fields[_USED] if fields[_USED] > 0 else fields[_ASKED]
    reasons = {
        "the line is one part of a job that was checkpointed": fields[_STATUS] in _PARTS_OF_A_JOB,
        "no submit time": fields[_SUBMIT] < 0,
        "no run time": fields[_RUN] < 0,
        "no processors": processors <= 0,
        _TOO_LARGE: processors > MAX_SIZE,
        "a time of more than 100 years": max(fields[_RUN], fields[_ASKED_TIME]) > MAX_DURATION_S,
    }
    if any(reasons.values()):
        trace.notes.add(f"skipped: {next(filter(reasons.get, reasons))}", place)
        return
    if processors % 1:
        trace.notes.add("rounded up to whole processors", place)
    gang = Gangs(
        name=trace.next_name(),
        size=math.ceil(processors),
        requests=_ONE_CPU,
        run_for=seconds(fields[_RUN]),
        expected_runtime=seconds(fields[_ASKED_TIME] if fields[_ASKED_TIME] > 0 else None),
    )
    job_class = "jobs" if fields[_QUEUE] < 0 else f"queue {fields[_QUEUE]:g}"
    trace.add(cells[0], job_class, fields[_SUBMIT], gang, waited_s=fields[_WAIT])


def _numbers(cells: list[str]) -> list[float] | None:
    try:
        numbers = list(map(float, cells))
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None
