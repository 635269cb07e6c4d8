"""Microsoft's Philly trace as it was published: `cluster_job_log`, a JSON list of jobs and their attempts."""

import msgspec

from muster.experiments.load.gangs import Gangs
from muster.experiments.traces.times import date_s
from muster.experiments.traces.trace import GPU, Trace, seconds
from muster.inputs.documents import brief
from muster_core.model.errors import BadInput
from muster_core.model.times import MAX_DURATION_S

FORMAT = "philly"


class _Server(msgspec.Struct):
    gpus: list[str] = []


class _Attempt(msgspec.Struct):
    start_time: str | None = None
    end_time: str | None = None
    detail: list[_Server] = []


class _Job(msgspec.Struct):
    jobid: str
    submitted_time: str
    attempts: list[_Attempt]
    vc: str = ""


def looks_like(text: str) -> bool:
    start = text[:10_000].lstrip()
    return start.startswith("[") and '"attempts"' in start


def read(text: str, source: str) -> Trace:
    try:
        jobs = msgspec.json.decode(text, type=list[_Job])
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{source}: is not Philly's cluster_job_log: {error}") from None
    trace = Trace(source, FORMAT)
    for job in jobs:
        _add(trace, job)
    return trace


def _add(trace: Trace, job: _Job) -> None:
    place = brief(job.jobid)
    if (at_s := date_s(job.submitted_time)) is None:
        value = brief(job.submitted_time)
        raise BadInput(f"{trace.source}: {place}: submitted_time: invalid value {value}: expected a date")
    runs = []  # when each attempt started, how long it took, and its GPUs on each server
    for attempt in job.attempts:
        start_s, end_s = date_s(attempt.start_time or ""), date_s(attempt.end_time or "")
        gpus = [len(server.gpus) for server in attempt.detail if server.gpus]
        if gpus and start_s is not None and end_s is not None and 0 <= end_s - start_s <= MAX_DURATION_S:
            runs.append((start_s, end_s - start_s, gpus))
    if not runs:
        trace.notes.add("skipped: no attempt with a start, an end and GPUs", place)
        return
    if len(runs) < len(job.attempts):
        trace.notes.add("with attempts that lack a start, an end or GPUs, which were left out", place)
    if len(runs) > 1:
        trace.notes.add("with several attempts, which run as one", place)
    run_s = min(sum(took_s for _, took_s, _ in runs), MAX_DURATION_S)
    # The servers were the scheduler's choice. The job asked only for a number of GPUs.
    requests = {GPU: sum(runs[-1][2])}
    gang = Gangs(
        name=trace.next_name(), size=1, requests=dict(requests), run_for=seconds(run_s), disrupt_all=True
    )
    trace.add(job.jobid, "jobs", at_s, gang, team=job.vc, waited_s=runs[0][0] - at_s, is_total=True)
