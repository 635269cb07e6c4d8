"""What Slurm's `sacct` prints, with --parsable2 or in columns."""

import math
import re
from itertools import pairwise

from muster.experiments.load.gangs import MAX_SIZE, Gangs, Requests
from muster.experiments.traces.table import Row, Table
from muster.experiments.traces.times import date_s, duration_s
from muster.experiments.traces.trace import GPU, Trace, seconds
from muster.inputs.documents import brief
from muster_core.model.errors import BadInput
from muster_core.model.times import MAX_DURATION_S

FORMAT = "sacct"

_TRES = ("AllocTRES", "ReqTRES")
_GRES = ("AllocGRES", "ReqGRES")  # of versions before 20.11
_CPUS = ("AllocCPUS", "NCPUS", "ReqCPUS")
_NODES = ("AllocNodes", "NNodes", "ReqNodes")
_IDS = ("JobID", "JobIDRaw")
_TIMES = ("Submit", "Eligible", "Start", "End", "Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw")
_OTHERS = ("ReqMem", "Partition", "Account", "User", "JobName", "State", "ExitCode")
_COLUMNS = dict.fromkeys((*_TRES, *_GRES, *_CPUS, *_NODES, *_IDS, *_TIMES, *_OTHERS), ())
_COMMAND = "sacct -aXP -o JobID,Account,Partition,Submit,Eligible,Start,End,Timelimit,AllocTRES"
_NO_TIME = ("unknown", "unlimited", "partition_limit", "invalid")
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d+)?)([KMGTP]?)", re.ASCII)


def table_of(text: str, source: str) -> Table | None:
    """None unless it has a job's id and one of Slurm's own names for its size."""
    table = Table(_with_bars(text), source, _COLUMNS)
    found = set(table.found)
    return table if found & {*_IDS} and found & {*_TRES, *_GRES, *_CPUS, *_NODES} else None


def read(table: Table, source: str) -> Trace:
    found = set(table.found)
    if "Submit" not in found or not (found & {"Elapsed", "ElapsedRaw"} or {"Start", "End"} <= found):
        raise BadInput(f"{source}: lacks the jobs' submit or run times; this prints them: {_COMMAND}")
    trace = Trace(source, FORMAT)
    if not found & {*_TRES, *_GRES}:
        trace.remarks.append("it has no AllocTRES, so no job asks for GPUs")
    if unknown := table.unknown():
        trace.remarks.append(f"columns that were ignored: {', '.join(map(brief, unknown[:10]))}")
    for row in table.rows(("Submit",)):
        if "." not in _first(row, _IDS):  # Otherwise it is a step, within its job's allocation.
            _add(trace, row)
    return trace


def _with_bars(text: str) -> str:
    """Without --parsable2, a line of dashes below the header shows how wide each column is."""
    rule = re.match(r"\s*.*\n(-+(?: -+)+) *\n", text[:20_000])
    if rule is None:
        return text
    edges = [*(found.start() for found in re.finditer("-+", rule[1])), None]
    lines = ("" if line.rstrip() == rule[1] else line for line in text.split("\n"))
    return "\n".join(
        "|".join(re.sub('[|"]', " ", line[start:end]) for start, end in pairwise(edges)) for line in lines
    )


def _add(trace: Trace, row: Row) -> None:
    submit_s, start_s, end_s = (_moment_s(row, column) for column in ("Submit", "Start", "End"))
    if submit_s is None:
        row.refuse("Submit", "expected a date such as 2026-03-01T14:00:00")
    # Until then it waited for another job or for a time of its own, and not for room.
    at_s = _moment_s(row, "Eligible") or submit_s
    run_s = _length_s(row, "Elapsed", 1)
    if run_s is None and start_s is not None and end_s is not None:
        run_s = end_s - start_s
    state = row.text("State").upper()
    if (row.text("Start") and start_s is None) or state.startswith("PENDING") or row.text("AllocCPUS") == "0":
        trace.notes.add("skipped: never started", row.place)
        return
    if run_s is None or not 0 <= run_s <= MAX_DURATION_S:
        trace.notes.add("skipped: had not ended, or ended before the start", row.place)
        return
    if state.startswith("RUNNING") or (row.text("End") and end_s is None):
        trace.notes.add("still running, so replayed for as long as they had run", row.place)
    requests, nodes = _size(row)
    gang = Gangs(
        name=trace.next_name(),
        size=nodes or 1,
        requests=requests,
        run_for=seconds(run_s),
        expected_runtime=seconds(_length_s(row, "Timelimit", 60)),
        disrupt_all=True,
    )
    trace.add(
        _first(row, _IDS) or gang.name,
        row.text("Partition") or "jobs",
        at_s,
        gang,
        team=_first(row, ("Account", "User")),
        waited_s=None if start_s is None else start_s - at_s,
        is_total=True,
        on_nodes=nodes,
    )


def _first(row: Row, columns: tuple[str, ...]) -> str:
    return next((row.text(column) for column in columns if row.given(column)), "")


def _has_time(row: Row, column: str) -> bool:
    return row.given(column) and row.text(column).lower() not in _NO_TIME


def _moment_s(row: Row, column: str) -> float | None:
    if not _has_time(row, column):
        return None
    if re.fullmatch(r"[0-9]{9,10}", row.text(column)):  # with SLURM_TIME_FORMAT=%s
        return float(row.text(column))
    if (at_s := date_s(row.text(column))) is None:
        row.refuse(column, "expected a date such as 2026-03-01T14:00:00")
    return at_s


def _length_s(row: Row, column: str, raw_unit_s: int) -> float | None:
    if _has_time(row, f"{column}Raw"):
        return row.number(f"{column}Raw", high=MAX_DURATION_S / raw_unit_s) * raw_unit_s
    if not _has_time(row, column):
        return None
    if short := re.fullmatch(r"([0-5]\d):([0-5]\d)", row.text(column), re.ASCII):
        return int(short[1]) * 60 + int(short[2])
    if ":" not in row.text(column) or row.text(column).endswith("+"):
        row.refuse(column, "expected a length such as 1-02:30:00")
    return duration_s(row, column)


def _size(row: Row) -> tuple[Requests, int]:
    """What the whole job held, and on how many nodes. That is 0 if the row does not say."""
    held = _tres(row)
    for name, columns in (("cpu", _CPUS), ("node", _NODES)):
        if name not in held and (column := next(filter(row.given, columns), None)):
            held[name] = _amount(row, column, row.text(column))
    if "gres/gpu" not in held and (column := next(filter(row.given, _GRES), None)):
        counts = re.findall(r"(?:^|,)gpu(?::[^,:]+)?:(\d{1,6})(?=,|\(|$)", row.text(column))
        held["gres/gpu"] = sum(map(int, counts)) * (max(held.get("node", 1), 1) if column == "ReqGRES" else 1)
    if "mem" not in held and row.given("ReqMem") and (text := row.text("ReqMem").rstrip("?")):
        each = {"c": held.get("cpu", 1), "n": held.get("node", 1)}.get(text[-1], 1)
        held["mem"] = _amount(row, "ReqMem", text.rstrip("cn"), "M") * each
    if held.get("node", 0) > MAX_SIZE or held.get("gres/gpu", 0) > 10**6:
        row.refuse(next(filter(row.given, (*_TRES, *_NODES, *_GRES))), "that is more than a job can have")
    names = {"gres/gpu": GPU, "cpu": "cpu", "mem": "memory"}
    return {resource: held[name] for name, resource in names.items() if held.get(name)}, held.get("node", 0)


def _tres(row: Row) -> dict[str, int]:
    if (column := next(filter(row.given, _TRES), None)) is None:
        return {}
    if row.text(column).endswith("+"):
        row.refuse(column, "sacct has cut it short; print it with --parsable2")
    held, typed_gpus = {}, 0
    for item in row.text(column).split(","):
        name, equals, amount = item.strip().partition("=")
        if not equals:
            row.refuse(column, "expected a list such as cpu=8,gres/gpu=2,mem=64G,node=1")
        if name in ("cpu", "mem", "node", "gres/gpu"):
            held[name] = _amount(row, column, amount, "M" if name == "mem" else "")
        elif name.startswith("gres/gpu:"):
            typed_gpus += _amount(row, column, amount)
    return ({"gres/gpu": typed_gpus} if typed_gpus else {}) | held


def _amount(row: Row, column: str, text: str, default_unit: str = "") -> int:
    """Slurm shortens counts as it does bytes: 2K is 2,048."""
    if (found := _AMOUNT.fullmatch(text)) is None:
        row.refuse(column, "expected amounts such as 8, 2K or 64G")
    unit = found[2] or default_unit
    return math.ceil(float(found[1]) * (1 << 10 * ("KMGTP".index(unit) + 1) if unit else 1))
