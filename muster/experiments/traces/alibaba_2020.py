"""Alibaba's 2020 GPU trace: tables of tasks, jobs and machines, which are published without headers."""

import math
import re
from pathlib import Path

from muster.experiments.load.gangs import MAX_SIZE, Gangs, Requests
from muster.experiments.traces.alibaba import nodes_of
from muster.experiments.traces.table import Row, Table, read_lines
from muster.experiments.traces.trace import GPU, ROUNDED_SHARE, Trace, seconds
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest
from muster_core.model.times import MAX_DURATION_S

FORMAT = "alibaba-2020"
NODE_LIST = "pai_machine_spec.csv"

_JOB_LIST = "pai_job_table.csv"
_TASKS = "job_name,task_name,inst_num,status,start_time,end_time,plan_cpu,plan_mem,plan_gpu,gpu_type"
_JOBS = "job_name,inst_id,user,status,start_time,end_time"
_MACHINES = "machine,gpu_type,cap_cpu,cap_mem,cap_gpu"
_STATUS = "(Terminated|Failed|Running|Waiting)"
# By header: how a table starts when it has none.
_FIRST_ROWS = {
    _TASKS: rf"\w+,[^,\n]*,[\d.]*,{_STATUS}(,[\d.]*){{5}},\w*\n",
    _JOBS: rf"\w+,\w+,\w+,{_STATUS}(,[\d.]*){{2}}\n",
    _MACHINES: r"[0-9a-f]{24},\w*(,[\d.]+){3}\n",
}


def tasks_table(text: str, source: str) -> Table | None:
    if _table(text, source, _JOBS):
        raise BadInput(f"{source}: has no requests; replay pai_task_table.csv, and keep this file beside it")
    return _table(text, source, _TASKS)


def read(table: Table, source: str) -> Trace:
    trace, jobs = Trace(source, FORMAT), _jobs_beside(source)
    if not jobs:
        trace.remarks.append(f"{_JOB_LIST} is not beside it, so each task arrives when it started")
    seen: set[str] = set()
    for row in table.rows(("job_name", "inst_num", "start_time", "end_time")):
        if not (row.given("start_time") and row.given("end_time") and row.given("inst_num")):
            trace.notes.add("skipped: never started, or had not ended", row.place)
            continue
        name, start_s = row.text("job_name"), row.number("start_time")
        if not 0 <= (run_s := row.number("end_time") - start_s) <= MAX_DURATION_S:
            trace.notes.add("skipped: ended before the start, or 100 years after it", row.place)
            continue
        if name in seen:
            trace.notes.add("that are further tasks of a job, and start apart from its first", row.place)
        seen.add(name)
        gang = Gangs(
            name=trace.next_name(),
            size=row.whole("inst_num", 1, MAX_SIZE),
            requests=_requests(trace, row),
            run_for=seconds(run_s),
            disrupt_all=True,
        )
        at_s, user = jobs.get(name, (start_s, ""))
        task = row.text("task_name") or "jobs"
        trace.add(f"{name}/{task}", task, at_s, gang, team=user, waited_s=start_s - at_s if user else None)
    return trace


def read_nodes(text: str, source: str) -> list[Manifest] | None:
    """None for another kind of file."""
    if (table := _table(text, source, _MACHINES)) is None:
        return None

    def amounts(row: Row) -> Requests:
        room: Requests = {"cpu": row.whole("cap_cpu"), "memory": f"{row.whole('cap_mem')}Gi"}
        return room | ({GPU: gpus} if (gpus := row.whole("cap_gpu")) else {})

    return nodes_of(table.rows(_MACHINES.split(",")), source, "machine", "gpu_type", amounts)


def _table(text: str, source: str, header: str) -> Table | None:
    names = header.split(",")
    if re.match(_FIRST_ROWS[header], text[:1000] + "\n", re.ASCII):
        return Table.without_header(text, source, names)
    table = Table(text, source, dict.fromkeys(names, ()))
    return table if len(table.found) == len(names) else None


def _jobs_beside(source: str) -> dict[str, tuple[float, str]]:
    """By name: when each was submitted, and by whom."""
    path = Path(source).parent / _JOB_LIST
    if not path.exists():
        return {}
    if (table := _table(read_lines(path), str(path), _JOBS)) is None:
        raise BadInput(f"{path}: expected the columns {_JOBS}")
    rows = (row for row in table.rows(("job_name", "start_time")) if row.given("start_time"))
    return {row.text("job_name"): (row.number("start_time"), row.text("user")) for row in rows}


def _requests(trace: Trace, row: Row) -> Requests:
    """CPUs and GPUs are given in percent."""
    cpu, gib, gpu = (row.number(f"plan_{name}", high=10**6, default=0) for name in ("cpu", "mem", "gpu"))
    if 0 < gpu < 100:
        trace.notes.add(ROUNDED_SHARE, row.place)
        trace.gpu_shares[trace.next_name()] = math.ceil(gpu * 10)
    elif gpu % 100:
        trace.notes.add("rounded up to whole GPUs", row.place)
    requests: Requests = {"cpu": f"{math.ceil(cpu * 10)}m", "memory": f"{math.ceil(gib * 1024)}Mi"}
    return requests | ({GPU: math.ceil(gpu / 100)} if gpu else {})
