"""A table with one job a row: Muster's own columns, a published trace's, or those that a user names."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from muster.experiments.load.distributions import PRIORITIES
from muster.experiments.load.gangs import MAX_SIZE, Gangs, Requests
from muster.experiments.traces.table import IGNORE, Row, Table
from muster.experiments.traces.times import date_s, duration_s
from muster.experiments.traces.trace import GPU, Trace, seconds
from muster.inputs.cluster_config import is_amount
from muster.inputs.documents import brief, nearest
from muster_core.model.admission.meta import qualified_name
from muster_core.model.errors import BadInput
from muster_core.model.quantity import parse_quantity
from muster_core.model.times import MAX_DURATION_S

FORMAT = "jobs"
COLUMNS = {
    "submit": ("submit_s", "submit_time", "arrival", "arrival_s"),
    "submit_days": (),
    "runtime": ("runtime_s", "duration", "duration_s"),
    "start": ("start_time",),
    "end": ("end_time",),
    "wait": (),
    "name": ("job", "job_id", "id"),
    "class": (),
    "team": (),
    "pods": ("size",),
    "gpus": ("gpu",),
    "cpu": ("cpus",),
    "memory": (),
    "memory_gib": (),
    "nodes": ("node_num", "num_node", "num_nodes"),
    "total_gpus": ("num_gpu", "num_gpus", "gpu_num"),
    "total_cpu": ("total_cpus", "num_cpu", "num_cpus", "cpu_num"),
    "total_memory": (),
    "priority": (),
    "expected_runtime": ("expected_runtime_s",),
    "required_topology": (),
    "preferred_topology": (),
}


class _Layout(NamedTuple):
    format: str
    marks: tuple[str, ...]  # the headers that it is known by
    columns: dict[str, str]  # by header, where that is not among the usual names


_PUBLISHED = (
    _Layout(
        "acme",
        ("gpu_num", "node_num", "gpu_time", "type", "queue"),
        {"type": "class", "user": "team", "queue": "wait", "mem_per_pod_GB": "memory_gib"},
    ),
    _Layout("helios", ("gpu_num", "node_num", "vc", "queue"), {"vc": "team", "queue": "wait"}),
    _Layout(
        "philly",
        ("num_gpu", "submit_time", "iterations", "model_name"),
        {"submit_time": "submit", "user": "team"},
    ),
    _Layout(
        "alibaba-2020",
        ("num_inst", "num_gpu", "submit_time"),
        {"submit_time": "submit", "num_inst": "pods", "num_gpu": "total_gpus", "num_cpu": "total_cpu"},
    ),
)

_OF_A_POD = ("gpus", "cpu", "memory")
_OF_A_JOB = ("total_gpus", "total_cpu", "total_memory")
_OR_A_DATE = ", or a date such as 2026-03-01 14:00:00"
_SERIAL_DATES = (36_526, 54_789)  # the years 2000 to 2049
_DAY_S = 86400


def parse_columns(assignments: list[str]) -> dict[str, str]:
    """From --column's COLUMN=HEADER: the columns by header."""
    chosen = {}
    for text in assignments:
        key, _, header = (part.strip() for part in text.partition("="))
        if not header:
            raise BadInput(f"--column {brief(text)}: expected COLUMN=HEADER, as in total_gpus=Cards")
        if key not in (*COLUMNS, IGNORE):
            raise BadInput(f"--column: unknown column {brief(key)}; {nearest(key, (*COLUMNS, IGNORE))}")
        chosen[header] = key
    return chosen


def read(text: str, source: str, chosen: Mapping[str, str]) -> Trace:
    """`chosen` has the columns that the user has named, by header."""
    table = Table(text, source, COLUMNS, chosen)
    if missing := next((header for header in chosen if not table.has(header)), None):
        raise BadInput(
            f"--column: {source} has no header {brief(missing)}; {nearest(missing, table.headers)}"
        )
    layout = next((one for one in _PUBLISHED if all(map(table.has, one.marks))), _Layout(FORMAT, (), {}))
    preset = {header: key for header, key in layout.columns.items() if key not in chosen.values()}
    table = Table(text, source, COLUMNS, preset | dict(chosen))
    _check_header(table, source)
    trace = Trace(source, layout.format)
    if unknown := table.unknown():
        trace.remarks.append(f"columns that were ignored: {', '.join(map(brief, unknown[:10]))}")
    reader = _Reader(trace, table)
    by_moments = "runtime" not in table.found and {"start", "end"} <= {*table.found}
    for row in table.rows((reader.submit, *(("start", "end") if by_moments else ("runtime",)))):
        reader.add(row)
    if reader.all_like_serial_dates and trace.jobs and not _is_in_seconds(table):
        header = table.header_of("submit")
        raise BadInput(
            f"{source}: {brief(header)} looks like a spreadsheet's serial dates. If so, add"
            f" --column submit_days={header}; if it holds seconds, --column submit={header}"
        )
    return trace


def _is_in_seconds(table: Table) -> bool:
    return table.is_chosen("submit") or table.has("submit_s") or table.has("arrival_s")


def _check_header(table: Table, source: str) -> None:
    """A job's size in a column that is not read would give a replay of other jobs."""
    found = set(table.found)
    if found & {"gpus", "total_gpus"}:
        return
    sized = found & {*_OF_A_POD, *_OF_A_JOB, "nodes"}
    words = "gpu|gres" if sized else "gpu|gres|tres|cpu|cores|node"
    if suspect := next((one for one in table.unknown() if re.search(words, one, re.IGNORECASE)), None):
        raise BadInput(
            f"{source}: the column {brief(suspect)} may hold the jobs' size. Say what it is with"
            f" --column COLUMN={suspect}, where COLUMN is total_gpus, gpus (of each pod), total_cpu,"
            f" nodes or {IGNORE}"
        )


class _Reader:
    def __init__(self, trace: Trace, table: Table) -> None:
        self._trace = trace
        self._table = table
        self._dated: bool | None = None
        self.submit = "submit_days" if "submit_days" in table.found else "submit"
        self.all_like_serial_dates = True

    def add(self, row: Row) -> None:
        trace, at_s = self._trace, self._submit_s(row)
        if (run_s := self._run_s(row)) is None:
            return
        pods = row.whole("pods", 1, MAX_SIZE, default=0)
        nodes = max(row.whole("nodes", 0, MAX_SIZE, default=0), row.given("nodes"))
        # Without `pods`, a job is split once the nodes are known.
        is_total = not pods and not any(map(row.given, _OF_A_POD))
        is_total &= bool(nodes) or any(map(row.given, _OF_A_JOB))
        self._refuse_if_unclear(row, pods, nodes, is_total)
        requests = self._totals(row, nodes) if is_total else self._of_a_pod(row, pods or 1)
        if not requests and not (is_total and nodes and not any(map(row.given, _OF_A_JOB))):
            trace.notes.add("without gpus, cpu or memory, so given one CPU a pod", row.place)
            requests, is_total = {"cpu": 1}, False
        gang = Gangs(
            name=trace.next_name(),
            size=pods or nodes or 1,
            requests=requests,
            priority=row.whole("priority", int(PRIORITIES.low), int(PRIORITIES.high), default=0) or None,
            run_for=seconds(run_s),
            expected_runtime=seconds(
                duration_s(row, "expected_runtime") if row.given("expected_runtime") else None
            ),
            required_topology=_label(row, "required_topology"),
            preferred_topology=_label(row, "preferred_topology"),
            disrupt_all=True,
        )
        trace.add(
            row.text("name") or gang.name,
            row.text("class") or "jobs",
            at_s,
            gang,
            team=row.text("team"),
            waited_s=self._waited_s(row, at_s),
            is_total=is_total,
            on_nodes=nodes,
        )

    def _submit_s(self, row: Row) -> float:
        dated = date_s(row.text(self.submit)) is not None
        if self._dated not in (None, dated):
            row.refuse(
                self.submit, f"expected {'a date' if self._dated else 'a duration'}, as in the rows above"
            )
        self._dated = dated
        at_s = self._moment_s(row, self.submit)
        bare = not re.search("[:a-df-z]", row.text(self.submit))
        self.all_like_serial_dates &= bare and _SERIAL_DATES[0] < at_s < _SERIAL_DATES[1]
        return at_s

    def _moment_s(self, row: Row, column: str) -> float:
        """In the form that `submit` has."""
        if self._dated:
            if (at_s := date_s(row.text(column))) is None:
                row.refuse(column, "expected a date such as 2026-03-01 14:00:00")
            return at_s
        if self.submit == "submit_days":
            return round(row.number(column, high=10**5) * _DAY_S, 3)
        return duration_s(row, column, _OR_A_DATE)

    def _run_s(self, row: Row) -> float | None:
        """None for a job that is skipped."""
        has_moments = row.given("start") and row.given("end")
        # In Acme's Kalos file, `duration` also counts the wait.
        if "runtime" in self._table.found and not (self._trace.format == "acme" and has_moments):
            if row.given("runtime") or self._trace.format == FORMAT:
                return duration_s(row, "runtime")
        elif has_moments:
            if 0 <= (run_s := self._moment_s(row, "end") - self._moment_s(row, "start")) <= MAX_DURATION_S:
                return run_s
            self._trace.notes.add("skipped: ended before the start, or 100 years after it", row.place)
            return None
        self._trace.notes.add("skipped: never started, or had not ended", row.place)
        return None

    def _waited_s(self, row: Row, at_s: float) -> float | None:
        try:
            if row.given("wait"):
                return duration_s(row, "wait")
            return self._moment_s(row, "start") - at_s if row.given("start") else None
        except BadInput:  # The replay does not depend on it.
            self._trace.notes.add("whose recorded wait cannot be read", row.place)
            return None

    def _refuse_if_unclear(self, row: Row, pods: int, nodes: int, is_total: bool) -> None:
        header_of = self._table.header_of
        if nodes > 1 and not pods and not is_total:
            column = next(filter(row.given, _OF_A_POD))
            total, header = _OF_A_JOB[_OF_A_POD.index(column)], header_of(column)
            row.refuse(
                column,
                f"add --column pods={header_of('nodes')} if that is each node's,"
                f" or --column {total}={header} if it is the whole job's",
            )
        for column, total in zip(_OF_A_POD, _OF_A_JOB, strict=True):
            if pods > 1 and row.given(total) and not row.given(column):
                header = header_of(total)
                if not (self._table.is_chosen(total) or header.lower().startswith("total")):
                    row.refuse(
                        total,
                        f"add --column {column}={header} if that is each pod's,"
                        f" or --column {total}={header} if it is the whole job's",
                    )

    def _totals(self, row: Row, nodes: int) -> Requests:
        requests = self._whole_gpus(row, row.number("total_gpus", high=10**6, default=0))
        for name in ("cpu", "memory"):
            if row.given(f"total_{name}") and parse_quantity(text := _quantity(row, f"total_{name}")):
                requests[name] = text
        if gib := row.number("memory_gib", high=10**6, default=0):
            requests["memory"] = f"{math.ceil(gib * 1024) * max(nodes, 1)}Mi"
        return requests

    def _of_a_pod(self, row: Row, pods: int) -> Requests:
        gpus = row.number("gpus" if row.given("gpus") else "total_gpus", high=10**6, default=0)
        requests = self._whole_gpus(row, gpus if row.given("gpus") else gpus / pods)
        for name in ("cpu", "memory"):
            if row.given(name):
                requests[name] = _quantity(row, name)
            elif row.given(f"total_{name}"):
                each = parse_quantity(_quantity(row, f"total_{name}")) / pods
                requests[name] = f"{math.ceil(each * 1000)}m" if name == "cpu" else math.ceil(each)
        if gib := row.number("memory_gib", high=10**6, default=0):
            requests["memory"] = f"{math.ceil(gib * 1024)}Mi"
        return requests

    def _whole_gpus(self, row: Row, gpus: float) -> Requests:
        if gpus % 1:
            self._trace.notes.add("rounded up to whole GPUs", row.place)
        return {GPU: math.ceil(gpus)} if gpus else {}


def _quantity(row: Row, column: str) -> str:
    text = row.numeral(column)
    if not is_amount(text):
        row.refuse(column, "expected a quantity such as 500m, 2 or 16Gi")
    if column.endswith("memory") and 0 < parse_quantity(text) < 2**20:
        row.refuse(column, "that is a number of bytes; add a unit, as in 16Gi")
    return text


def _label(row: Row, column: str) -> str:
    if row.given(column) and qualified_name(row.text(column)):
        row.refuse(column, "expected a node label such as cortex/topology-rack")
    return row.text(column) if row.given(column) else ""
