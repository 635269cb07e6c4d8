"""Muster's own job list: one gang a row."""

import math
import re
from datetime import UTC, datetime

from muster.experiments.load.distributions import PRIORITIES
from muster.experiments.load.gangs import MAX_SIZE, Gangs, Requests
from muster.experiments.traces.table import Row, Table
from muster.experiments.traces.trace import GPU, Trace, seconds
from muster.inputs.cluster_config import is_amount
from muster.inputs.documents import brief
from muster_core.model.admission.meta import qualified_name
from muster_core.model.quantity import parse_quantity
from muster_core.model.times import MAX_DURATION_S, parse_duration

FORMAT = "jobs"
COLUMNS = {
    "submit": ("submit_s", "submit_time", "arrival", "arrival_s"),
    "runtime": ("runtime_s", "duration", "duration_s"),
    "name": ("job", "job_id", "id"),
    "class": (),
    "pods": ("size",),
    "gpus": ("gpu",),
    "cpu": ("cpus",),
    "memory": (),
    "priority": (),
    "expected_runtime": ("expected_runtime_s",),
    "required_topology": (),
    "preferred_topology": (),
}

_OR_A_DATE = ", or a date such as 2026-03-01 14:00:00"
_SERIAL_DATES = (36_526, 54_789)  # the years 2000 to 2049
_CLOCK = re.compile(r"(?:(\d{1,5})-)?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)", re.ASCII)


def read(table: Table, source: str) -> Trace:
    trace = Trace(source, FORMAT)
    if unknown := table.unknown():
        trace.remarks.append(f"columns that were ignored: {', '.join(map(brief, unknown[:10]))}")
    dated: bool | None = None
    for row in table.rows(("submit", "runtime")):
        date_s = _date_s(row.text("submit"))
        if dated not in (None, date_s is not None):
            row.refuse("submit", f"expected {'a date' if dated else 'a duration'}, as in the rows above")
        dated = date_s is not None
        at_s = _duration_s(row, "submit", _OR_A_DATE) if date_s is None else date_s
        gang = Gangs(
            name=trace.next_name(),
            size=row.whole("pods", 1, MAX_SIZE, default=1),
            requests=_requests(trace, row),
            priority=row.whole("priority", int(PRIORITIES.low), int(PRIORITIES.high), default=0) or None,
            run_for=seconds(_duration_s(row, "runtime")),
            expected_runtime=seconds(
                _duration_s(row, "expected_runtime") if row.given("expected_runtime") else None
            ),
            required_topology=_label(row, "required_topology"),
            preferred_topology=_label(row, "preferred_topology"),
            disrupt_all=True,
        )
        trace.add(row.text("name") or gang.name, row.text("class") or "jobs", at_s, gang)
    times = [job.at_s for job in trace.jobs]
    if any(at_s % 1 for at_s in times) and _SERIAL_DATES[0] < min(times) and max(times) < _SERIAL_DATES[1]:
        trace.remarks.append("submit was read as seconds, but looks like a spreadsheet's count of days")
    return trace


def _requests(trace: Trace, row: Row) -> Requests:
    requests: Requests = {}
    if gpus := row.number("gpus", high=10**6, default=0):
        requests[GPU] = math.ceil(gpus)
        if gpus % 1:
            trace.notes.add("rounded up to whole GPUs", row.place)
    for column in filter(row.given, ("cpu", "memory")):
        requests[column] = text = row.numeral(column)
        if not is_amount(text):
            row.refuse(column, "expected a quantity such as 500m, 2 or 16Gi")
        if column == "memory" and 0 < parse_quantity(text) < 2**20:
            row.refuse(column, "that is a number of bytes; add a unit, as in 16Gi")
    if not requests:
        trace.notes.add("without gpus, cpu or memory, so given one CPU a pod", row.place)
    return requests or {"cpu": 1}


def _date_s(text: str) -> float | None:
    try:
        date = datetime.fromisoformat(text) if re.match(r"\d{4}-\d\d-\d\d", text) else None
    except ValueError:
        return None
    return None if date is None else date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _duration_s(row: Row, column: str, otherwise: str = "") -> float:
    text = row.numeral(column)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest = (float(part or 0) for part in clock.groups())
        return min(((days * 24 + hours) * 60 + minutes) * 60 + rest, MAX_DURATION_S)
    try:
        return parse_duration(re.sub(r"(?<=\d) (?=[a-z])|(?<=[a-z]) ", "", text))
    except ValueError:
        row.refuse(column, f"expected seconds, or a duration such as 1h30m or 01:30:00{otherwise}")


def _label(row: Row, column: str) -> str:
    if row.given(column) and qualified_name(row.text(column)):
        row.refuse(column, "expected a node label such as cortex/topology-rack")
    return row.text(column) if row.given(column) else ""
