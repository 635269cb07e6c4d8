"""A scenario's figures, from its history."""

from typing import Any

import msgspec

from muster.checker.history import Write, parse_history
from muster.experiments.results.collector import Collector
from muster.experiments.results.summary import Run, summarise, team_series
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.runner import Controls, Result, run_simulated
from muster.experiments.scenario.study import MAX_CHECKED_PODS
from muster.inputs.documents import to_plain
from muster_core.model import resources
from muster_core.model.devices.gpus import is_gpu_driver
from muster_core.model.pod import decode_pod
from muster_core.model.quantity import ANY_GPU, measured_resource
from muster_core.model.secrets import without_secrets
from muster_core.rpc.virtual_loop import run_virtual

_OVERRUN = 1.1

NOTHING_MEASURED = "NOTHING WAS MEASURED: none of the scenario's jobs started, so its figures say nothing"


def simulate_and_measure(scenario: Scenario, seed: int) -> Run:
    return measure(scenario, run_virtual(run_simulated(scenario, seed, Controls(measure=True))))


def _collect(scenario: Scenario, result: Result) -> Collector:
    writes = [record for record in parse_history(result.history) if isinstance(record, Write)]
    shapes = {
        decode_pod(bytes(write.object)).shape
        for write in writes
        if write.verb == "create" and write.resource == resources.PODS
    }
    slices = (
        msgspec.json.decode(write.object) for write in writes if write.resource == resources.RESOURCE_SLICES
    )
    as_devices = any(shape.needs_devices for shape in shapes) and any(
        is_gpu_driver(one["spec"]["driver"]) for one in slices
    )
    requested = [name for shape in shapes for name in shape.requests] + [ANY_GPU] * as_devices
    collector = Collector(measured_resource(requested), scenario.cluster.topology.levels)
    for submission in result.submissions:
        collector.expect(submission)
    for write in writes:
        time_s = write.time - result.start_s
        collector.observe(time_s, write.resource, write.key, bytes(write.object), write.deleted)
    collector.close(result.ending.time - result.start_s)
    return collector


def measure(scenario: Scenario, result: Result) -> Run:
    collector = result.collector or _collect(scenario, result)
    failures = {} if result.failures is None else {"failures": result.failures}
    measured = _started_a_job(scenario, collector)
    notes = [*([] if measured else [NOTHING_MEASURED]), *result.notes, result.why_waiting]
    if result.collector and scenario.check is None:
        notes.append(
            f"with over {MAX_CHECKED_PODS:,} pods and failures, the checker runs only with check: true"
        )
    if scenario.failures and scenario.duration and collector.usage.time_s > _OVERRUN * scenario.duration + 60:
        notes.append("the run went on well past its duration, and no node failed after that")
    return Run(
        name=scenario.name,
        virtual=result.header.seed is not None,
        seed=result.seed,
        settings=without_secrets(to_plain(scenario)),
        results=summarise(collector, result.metrics) | failures,
        jobs=collector.jobs,
        levels=collector.levels,
        series=collector.usage.series(),
        teams=team_series(collector),
        checker=None if result.collector else result.verdict.to_plain(),
        faults=_faults(result),
        notes=list(filter(None, notes)),
        measured=measured,
        unmet=result.unmet,
        interrupted=result.interrupted,
        trace=result.trace,
    )


def run_json(run: Run, result: Result) -> dict[str, Any]:
    """What `muster run --json` prints, unless it kept a history or searched for a rate."""
    own = {
        "ok": result.ok,
        "interrupted": result.interrupted,
        "pods": result.pods,
        "refusals": result.refusals,
    }
    return run.to_plain() | own | {"history": None, "search": None}


def _started_a_job(scenario: Scenario, collector: Collector) -> bool:
    """A dump's pods do not count. A scenario with expectations, or no load, is not there to measure."""
    classes = {one.name for one in scenario.jobs} | {one.name for one in scenario.gangs}
    if not classes or scenario.expect or any(step.expect for step in scenario.timeline):
        return True
    return any(job.start_s is not None and job.job_class in classes for job in collector.jobs)


def _faults(result: Result) -> list[dict[str, Any]]:
    return [
        {
            "kind": mark.kind,
            "target": mark.target,
            "at_s": round(mark.time - result.start_s, 3),
            "until_s": None if mark.until is None else round(mark.until - result.start_s, 3),
        }
        for mark in result.marks
    ]
