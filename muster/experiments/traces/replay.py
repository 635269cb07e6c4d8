"""Replays a trace in virtual time: in lockstep if it may, and otherwise on the services.

There are no kubelets: a job's pods are deleted when its time is up, which spares two writes a pod.
"""

import dataclasses
from collections.abc import Callable
from copy import deepcopy

from muster.experiments.results.summary import Run, summarise, team_series
from muster.experiments.traces.failing import failing_of, is_about_failing
from muster.experiments.traces.in_lockstep import may_play_in_lockstep, play_in_lockstep
from muster.experiments.traces.plan import Replay, settings_of, site_of
from muster.experiments.traces.playing import Played
from muster.experiments.traces.recorded import compare_waits
from muster.experiments.traces.trace import Notes
from muster.inputs.documents import brief, to_plain
from muster.runtime.garbage import lazy_collection
from muster_core.config import ClusterConfig
from muster_core.rpc.virtual_loop import UnixTimeLoop, run_virtual


def replay(plan: Replay, seed: int = 0, say: Callable[[str], None] = lambda text: None) -> Run:
    plan, config = dataclasses.replace(plan, site=site_of(plan)), settings_of(plan)
    notes = deepcopy(plan.trace.notes)
    with lazy_collection():
        if may_play_in_lockstep(plan, config):
            played = play_in_lockstep(plan, config, seed, notes, say)
        else:
            # The services and the checker take a fifth of a second to import.
            from muster.experiments.traces.on_services import play_on_services

            played = run_virtual(play_on_services(plan, config, seed, notes, say), UnixTimeLoop)
        return _run_of(plan, config, seed, notes, played)


def _run_of(plan: Replay, config: ClusterConfig, seed: int, notes: Notes, played: Played) -> Run:
    collector, failures = played.collector, failing_of(plan.failures, plan.changes).failures
    for record in collector.jobs:
        if record.start_s is None:
            notes.add("never started, and left out of the waits", brief(record.name))
    results = summarise(collector, played.metrics)
    if played.failures is not None:
        results["failures"] = played.failures
    if recorded := compare_waits(played.jobs, collector.jobs, plan.trace.recorded_waits_s):
        results["recorded_wait_s"] = recorded
    return Run(
        name=plan.trace.source,
        virtual=True,
        seed=seed,
        settings={
            "format": plan.trace.format,
            "policy": plan.policy,
            "arrivalScale": plan.arrival_scale,
            "nodes": f"{len(plan.site.nodes):,} ({plan.site.description})",
            "cluster": to_plain(config),
        }
        | ({"gpuShares": True} if plan.gpu_shares else {})
        | ({} if failures is None else {"failures": to_plain(failures)})
        | {path: value for path, value in plan.changes.items() if is_about_failing(path)},
        results=results,
        jobs=collector.jobs,
        levels=collector.levels,
        series=collector.usage.series(),
        teams=team_series(collector),
        checker=played.verdict,
        notes=plan.trace.remarks + plan.site.notes + notes.lines() + played.remarks,
    )
