"""Replays a trace on the real services, in virtual time.

There are no kubelets: the driver deletes a job's pods when its time is up, which spares two writes a pod.
"""

import asyncio
import dataclasses
import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from muster.checker import check
from muster.checker.history import Ending, history_lines, parse_history
from muster.client import metrics
from muster.client.manifests import apply_items
from muster.controllers.service import Controllers
from muster.experiments.failures.crasher import Crasher
from muster.experiments.failures.settings import Failures, check_failures, check_slowdown
from muster.experiments.load.driver import Driver
from muster.experiments.load.job import Job, Submission
from muster.experiments.load.overrides import overridden
from muster.experiments.load.policies import BACKFILL, policy_settings
from muster.experiments.results.collector import Collector
from muster.experiments.results.meter import DEVICE_KINDS
from muster.experiments.results.summary import Run, summarise, team_series
from muster.experiments.scenario.runner import header_of
from muster.experiments.traces.failing import failing_of, is_about_failing
from muster.experiments.traces.fit import FreeCapacity
from muster.experiments.traces.loading import Site
from muster.experiments.traces.recorded import compare_waits
from muster.experiments.traces.shares import share_gpus
from muster.experiments.traces.trace import GPU, ROUNDED_SHARE, Notes, Trace
from muster.inputs.cluster_config import parse_config
from muster.inputs.documents import brief, to_plain
from muster.runtime.garbage import lazy_collection
from muster.runtime.simulation import Simulation, without_heartbeats
from muster_core.config import ClusterConfig, Duration
from muster_core.model import resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.node import parse_node
from muster_core.model.pod import decode_pod
from muster_core.model.quantity import measured_resource
from muster_core.model.times import MAX_DURATION_S
from muster_core.rpc.clock import now_s
from muster_core.rpc.informer import Change, Informer, with_progress
from muster_core.rpc.transport import CONTROLLERS, component_names
from muster_core.rpc.virtual_loop import run_virtual

MAX_CHECKED_PODS = 500_000

_SAY_EVERY_JOBS = 20
_STALL_S = 3600.0  # longer than any timeout or backoff of the scheduler
_START_ATTEMPTS = 200
_TIDY_EVERY_S = 7 * 86400.0  # The controllers' only work here is to let deleted groups go.


class NothingFits(BadInput):
    """No job of the trace could start on the nodes."""


@dataclass(frozen=True, kw_only=True)
class Replay:
    trace: Trace
    site: Site
    config: ClusterConfig = field(default_factory=ClusterConfig)
    policy: str | None = None  # None: as `config` says
    changes: Mapping[str, Any] = field(default_factory=dict)  # to the settings, by path, after the policy's
    arrival_scale: float = 1.0
    failures: Path | None = None  # a trace of node faults
    gpu_shares: bool = False  # False: a share of a GPU is rounded up
    checked: bool = False  # keep the history, and have the checker judge it
    direct: bool = True  # False: with all the plumbing that faults need, for the same results


def replay(plan: Replay, seed: int = 0, say: Callable[[str], None] = lambda text: None) -> Run:
    with lazy_collection():
        return run_virtual(
            _replay(dataclasses.replace(plan, site=site_of(plan)), settings_of(plan), seed, say)
        )


def site_of(plan: Replay) -> Site:
    """With the plan's changes to `nodePools`. Raises BadInput."""
    site, changes = plan.site, {path: value for path, value in plan.changes.items() if _is_about_pools(path)}
    if not changes:
        return site
    if not site.pools:
        raise BadInput(
            f"{next(iter(changes))}: cannot be changed, for the nodes come from {site.description}"
        )
    given = overridden({"nodePools": to_plain(site.pools)}, changes, in_scenario=False)
    changed = Site.of_pools(site.description, parse_config(given, "--set").node_pools or [])
    return dataclasses.replace(changed, notes=site.notes)


def _is_about_pools(path: str) -> bool:
    return path.removeprefix("cluster.").partition(".")[0] == "nodePools"


def settings_of(plan: Replay) -> ClusterConfig:
    """Raises BadInput."""
    if not 0 <= plan.arrival_scale <= 1e6:
        raise BadInput(f"--arrival-scale: invalid value {plan.arrival_scale}: expected 0 to 1,000,000")
    changes = {**(policy_settings(plan.policy) if plan.policy else {}), **plan.changes}
    _check_failing(plan)
    changes = {path: value for path, value in changes.items() if not is_about_failing(path)}
    changes = {path: value for path, value in changes.items() if not _is_about_pools(path)}
    pools = site_of(plan).pools
    config = parse_config(overridden(to_plain(plan.config), changes, in_scenario=False), "--set")
    if not config.schedulers:
        raise BadInput("schedulers: invalid value 0: a replay needs a scheduler")
    return replace(
        without_heartbeats(config),
        node_pools=pools if any(pool.autoscale for pool in pools) else [],
        node_agents=0,
        queue=replace(config.queue, flush_after=Duration(0)),
        api_server=replace(config.api_server, history=plan.checked, watch_window=5000),
    )


def _check_failing(plan: Replay) -> None:
    failures, training = failing_of(plan.failures, plan.changes)
    if training is not None:
        check_slowdown(training.slowdown_across, plan.site.nodes, "--set slowdownAcross")
    if failures is not None:
        times_s = [job.at_s for job in plan.trace.jobs]
        check_failures(failures, plan.site.nodes, (), (max(times_s) - min(times_s)) * plan.arrival_scale)


async def _replay(plan: Replay, config: ClusterConfig, seed: int, say: Callable[[str], None]) -> Run:
    notes = deepcopy(plan.trace.notes)
    async with Simulation(config, seed, direct=plan.direct, explains=plan.checked or not plan.direct) as sim:
        controllers = sim.component(CONTROLLERS)
        assert isinstance(controllers, Controllers)
        if not (config.autoscaled_pools or plan.gpu_shares):
            controllers.act_every(_TIDY_EVERY_S)
        jobs = _prepare(plan, await _build_site(sim, plan.site), notes)
        failures, training = failing_of(plan.failures, plan.changes)
        if training is not None:
            jobs = [replace(job, training=training) for job in jobs]
        requested = (name for job in jobs for name in job.gang.requests)
        collector = Collector(measured_resource(requested), config.topology.levels)
        if plan.gpu_shares:
            jobs = await share_gpus(sim, plan.trace, jobs)
            notes.discard(ROUNDED_SHARE)
        failed, remarks = await _play(sim, jobs, failures, collector, say)
        page = await metrics.scrape(sim.client, component_names(config))
        # Pods that never started may still be retried, so only a replay that has drained is at rest.
        ending = Ending(time=now_s(), settled=not collector.usage.waiting)
    verdict = None
    if plan.checked:
        lines = history_lines(header_of(config, seed=seed), (), (), sim.disk.history, ending)
        verdict = check(parse_history(lines)).to_plain()
    for record in collector.jobs:
        if record.start_s is None:
            notes.add("never started, and left out of the waits", brief(record.name))
    results = summarise(collector, page.decode())
    if failed is not None:
        results["failures"] = failed
    if recorded := compare_waits(jobs, collector.jobs, plan.trace.recorded_waits_s):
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
        checker=verdict,
        notes=plan.trace.remarks + plan.site.notes + notes.lines() + remarks,
    )


async def _build_site(sim: Simulation, site: Site) -> FreeCapacity:
    if sim.config.node_pools:  # The simulation has made their first nodes.
        return FreeCapacity(map(parse_node, site.largest()), ())
    if site.dump:
        items = deepcopy(site.dump)
        # Pods that were waiting have no run time, and are no part of the trace.
        await apply_items(sim.client, [item for item in items if not _waits(item.manifest)])
    else:
        await sim.client.create(*site.nodes)
    nodes, pods = [await sim.client.list_json(name) for name in (resources.NODES, resources.PODS)]
    return FreeCapacity(
        [parse_node(msgspec.json.decode(data)) for data in nodes.values()], map(decode_pod, pods.values())
    )


def _waits(manifest: dict[str, Any]) -> bool:
    spec = manifest.get("spec")
    return manifest["kind"] == "Pod" and isinstance(spec, dict) and not spec.get("nodeName")


def _prepare(plan: Replay, room: FreeCapacity, notes: Notes) -> list[Job]:
    """In order of arrival from time 0, without those that can never start."""
    ordered = sorted(plan.trace.jobs, key=lambda job: job.at_s)
    first_s, jobs = ordered[0].at_s, []
    if (ordered[-1].at_s - first_s) * plan.arrival_scale > MAX_DURATION_S:
        raise BadInput(f"{plan.trace.source}: its arrivals span more than 100 years")
    # As GKE and other clouds do, whoever asks for GPUs is let on to nodes that are tainted for them.
    tainted = any(GPU in str(node.get("spec")) for node in plan.site.largest())
    toleration = {"tolerations": [{"key": GPU, "operator": "Exists"}]} if tainted else {}
    for job in ordered:
        gang = job.gang
        if gang.name in plan.trace.totals:
            gang = room.split(gang)
            if gang.size > job.gang.size:
                notes.add("split into pods that fit the nodes", brief(job.name))
        if not room.holds(gang):
            notes.add("skipped: too large for these nodes even with no other job there", brief(job.name))
            continue
        if plan.policy == BACKFILL:
            run_s = gang.run_for or 0.0
            if gang.expected_runtime is None:
                notes.add("without an estimate, so backfilled by their true run time", brief(job.name))
            elif gang.expected_runtime < run_s:
                notes.add("with an estimate below their run time, which was raised to it", brief(job.name))
            gang = replace(gang, expected_runtime=Duration(max(gang.expected_runtime or 0, run_s)))
        if toleration and GPU in gang.requests:
            gang = replace(gang, pod_spec=gang.pod_spec | toleration)
        jobs.append(replace(job, at_s=(job.at_s - first_s) * plan.arrival_scale, gang=gang))
    if not jobs:
        raise NothingFits(
            f"{plan.trace.source}: none of its jobs fits on the nodes ({plan.site.description})"
        )
    if plan.checked and (pods := sum(job.gang.size for job in jobs)) > MAX_CHECKED_PODS:
        raise BadInput(
            f"--check: keeps every write in memory, for up to {MAX_CHECKED_PODS:,} pods and not {pods:,}"
        )
    return jobs


def _patience_s(config: ClusterConfig) -> float:
    """How long jobs may wait while none runs. A node may need many tries to start."""
    scales = (pool.autoscale for pool in config.autoscaled_pools if pool.autoscale)
    starts_s = (_START_ATTEMPTS * (one.startup_takes + one.startup_jitter + 2) for one in scales)
    return max(_STALL_S, 4 * config.scheduling.permit_timeout, *starts_s)


async def _play(
    sim: Simulation,
    jobs: list[Job],
    failures: Failures | None,
    collector: Collector,
    say: Callable[[str], None],
) -> tuple[dict[str, Any] | None, list[str]]:
    """Returns what the failures did, and notes."""

    def refuse(error: ApiError) -> None:
        raise BadInput(f"the API server refused a job: {error.message}")

    def on_changes(changes: list[Change]) -> None:
        time_s = now_s() - start_s
        for (resource, key, data, deleted), progress in with_progress(changes, informer.progress):
            collector.observe(time_s, resource, key, data, deleted, progress)
        driver.on_changes(changes, informer.progress)
        if crasher is not None:
            crasher.on_changes(changes, informer.progress)

    def on_submit(submission: Submission) -> None:
        collector.expect(submission)
        if driver.submitted % _SAY_EVERY_JOBS == 0 or driver.submitted == len(jobs):
            say(
                f"{driver.submitted:,} of {len(jobs):,} jobs submitted, {collector.usage.waiting:,} pods wait"
            )

    # On a whole second, because Kubernetes' timestamps have no finer ones and backfill compares them.
    await asyncio.sleep(math.ceil(now_s()) - now_s())
    start_s = now_s()
    driver = Driver(sim.client, jobs, kubelets=False, on_submit=on_submit, on_refusal=refuse)
    crasher = None if failures is None else Crasher(sim.client, failures, sim.config, sim.seed, driver)
    followed = (resources.NODES, *DEVICE_KINDS, resources.PODS, *resources.QUOTA_KINDS)
    informer = Informer(sim.transport, followed, on_changes)
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(informer.run())]
        await informer.reach(0)
        patience_s = _patience_s(sim.config)
        if crasher is not None:
            await crasher.begin(start_s)
            running.append(tasks.create_task(crasher.run()))
            patience_s += crasher.patience_s()
        running.append(tasks.create_task(driver.run(start_s)))
        await driver.wait_drained(patience_s)
        if crasher is not None:
            crasher.stop(repair=False)
        await asyncio.sleep(1)  # for the last deletions to be seen
        for task in running:
            task.cancel()
    collector.close(collector.usage.time_s)
    if crasher is None:
        return None, driver.notes()
    return crasher.results(), driver.notes() + crasher.notes()
