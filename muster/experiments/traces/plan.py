"""What to replay: a trace, a site and settings, and the jobs and the cluster that follow from them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from muster.experiments.failures.settings import check_failures, check_slowdown
from muster.experiments.load.job import Job
from muster.experiments.load.overrides import overridden
from muster.experiments.load.policies import BACKFILL, policy_settings
from muster.experiments.traces.failing import failing_of, is_about_failing
from muster.experiments.traces.fit import FreeCapacity
from muster.experiments.traces.loading import Site
from muster.experiments.traces.trace import GPU, Notes, Trace
from muster.inputs.cluster_config import parse_config
from muster.inputs.documents import brief, to_plain
from muster_core.config import ClusterConfig, Duration, without_heartbeats
from muster_core.model.errors import BadInput
from muster_core.model.times import MAX_DURATION_S

MAX_CHECKED_PODS = 500_000

_STALL_S = 3600.0  # longer than any timeout or backoff of the scheduler
_START_ATTEMPTS = 200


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
    direct: bool = (
        True  # False: on the services, with all the plumbing that faults need, for the same results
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


def jobs_of(plan: Replay, room: FreeCapacity, notes: Notes) -> list[Job]:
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
    training = failing_of(plan.failures, plan.changes).training
    return jobs if training is None else [replace(job, training=training) for job in jobs]


def patience_s(config: ClusterConfig) -> float:
    """How long jobs may wait while none runs. A node may need many tries to start."""
    scales = (pool.autoscale for pool in config.autoscaled_pools if pool.autoscale)
    starts_s = (_START_ATTEMPTS * (one.startup_takes + one.startup_jitter + 2) for one in scales)
    return max(_STALL_S, 4 * config.scheduling.permit_timeout, *starts_s)
