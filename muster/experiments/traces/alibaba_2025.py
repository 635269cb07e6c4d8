"""Alibaba's 2025 trace of recommendation models: serving instances, many of which outlast the trace."""

import math

from muster.experiments.load.gangs import Gangs, Requests
from muster.experiments.traces.table import Table
from muster.experiments.traces.trace import GPU, Trace, seconds
from muster_core.model.times import MAX_DURATION_S

FORMAT = "alibaba-2025"

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
_NEEDS = ("instance_sn", "cpu_request", "gpu_request", "memory_request", *_TIMES)
_COLUMNS = dict.fromkeys((*_NEEDS, "role", "app_name"), ())


def table_of(text: str, source: str) -> Table | None:
    table = Table(text, source, _COLUMNS)
    return table if {"instance_sn", "gpu_request"} <= {*table.found} else None


def read(table: Table, source: str) -> Trace:
    trace = Trace(source, FORMAT)
    trace.remarks.append("requests for RDMA and disk, and max_instance_per_node, are not replayed")
    # An empty time lies before the trace's start or, for a deletion, after its end.
    rows = [
        (row, [row.number(one, 0, MAX_DURATION_S, default=0) for one in _TIMES]) for row in table.rows(_NEEDS)
    ]
    last_s = max((max(times) for _, times in rows), default=0)
    for row, (created_s, scheduled_s, deleted_s) in rows:
        if not row.given("creation_time"):
            trace.notes.add("older than the trace, so submitted at its start", row.place)
        if not row.given("deletion_time"):
            trace.notes.add("not deleted within the trace, so run until its end", row.place)
            deleted_s = last_s
        if (run_s := deleted_s - max(scheduled_s, created_s)) < 0:
            trace.notes.add("skipped: deleted before the start", row.place)
            continue
        requests: Requests = {
            "cpu": f"{math.ceil(row.number('cpu_request') * 1000)}m",
            "memory": f"{math.ceil(row.number('memory_request') * 1024)}Mi",
        }
        if gpus := row.whole("gpu_request"):
            requests[GPU] = gpus
        gang = Gangs(name=trace.next_name(), size=1, lone=True, requests=requests, run_for=seconds(run_s))
        is_recorded = row.given("creation_time") and row.given("scheduled_time")
        trace.add(
            row.text("instance_sn"),
            row.text("role") or "jobs",
            created_s,
            gang,
            team=row.text("app_name"),
            waited_s=scheduled_s - created_s if is_recorded else None,
            on_nodes=1,
        )
    return trace
