"""Plays a trace on the real services, in virtual time."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

import msgspec

from muster.checker import check
from muster.checker.history import Ending, history_lines, parse_history
from muster.client import metrics
from muster.controllers.service import Controllers
from muster.experiments.failures.crasher import Crasher
from muster.experiments.failures.settings import Failures
from muster.experiments.load.driver import Driver
from muster.experiments.load.job import Job
from muster.experiments.results.collector import Collector
from muster.experiments.results.meter import DEVICE_KINDS
from muster.experiments.scenario.runner import header_of
from muster.experiments.traces.failing import failing_of
from muster.experiments.traces.fit import FreeCapacity
from muster.experiments.traces.loading import Site
from muster.experiments.traces.plan import Replay, jobs_of, patience_s
from muster.experiments.traces.playing import (
    LINGER_S,
    Played,
    announcer,
    create_site,
    is_at_rest,
    new_collector,
    refuse,
)
from muster.experiments.traces.shares import share_gpus
from muster.experiments.traces.trace import ROUNDED_SHARE, Notes
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.node import parse_node
from muster_core.model.pod import decode_pod
from muster_core.rpc.clock import now_s
from muster_core.rpc.informer import Change, Informer, with_progress
from muster_core.rpc.transport import CONTROLLERS, component_names

_TIDY_EVERY_S = 7 * 86400.0


async def play_on_services(
    plan: Replay, config: ClusterConfig, seed: int, notes: Notes, say: Callable[[str], None]
) -> Played:
    async with Simulation(config, seed, direct=plan.direct, explains=plan.checked) as sim:
        controllers = sim.component(CONTROLLERS)
        assert isinstance(controllers, Controllers)
        if is_at_rest(plan.site) and not (config.autoscaled_pools or plan.gpu_shares):
            controllers.act_every(_TIDY_EVERY_S)
        jobs = jobs_of(plan, await _build_site(sim, plan.site), notes)
        collector = new_collector(jobs, config)
        failures = failing_of(plan.failures, plan.changes).failures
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
    return Played(jobs, collector, page.decode(), remarks, failed, verdict)


async def _build_site(sim: Simulation, site: Site) -> FreeCapacity:
    if sim.config.node_pools:  # The simulation has made their first nodes.
        return FreeCapacity(map(parse_node, site.largest()), ())
    await create_site(sim.client, site)
    nodes, pods = [await sim.client.list_json(name) for name in (resources.NODES, resources.PODS)]
    return FreeCapacity(
        [parse_node(msgspec.json.decode(data)) for data in nodes.values()], map(decode_pod, pods.values())
    )


async def _play(
    sim: Simulation,
    jobs: list[Job],
    failures: Failures | None,
    collector: Collector,
    say: Callable[[str], None],
) -> tuple[dict[str, Any] | None, list[str]]:
    """Returns what the failures did, and notes."""

    def on_changes(changes: list[Change]) -> None:
        time_s = now_s() - start_s
        for (resource, key, data, deleted), progress in with_progress(changes, informer.progress):
            collector.observe(time_s, resource, key, data, deleted, progress)
        driver.on_changes(changes, informer.progress)
        if crasher is not None:
            crasher.on_changes(changes, informer.progress)

    # On a whole second, because Kubernetes' timestamps have no finer ones and backfill compares them.
    await asyncio.sleep(math.ceil(now_s()) - now_s())
    start_s = now_s()
    on_submit = announcer(collector, len(jobs), say)
    driver = Driver(sim.client, jobs, kubelets=False, on_submit=on_submit, on_refusal=refuse)
    crasher = None if failures is None else Crasher(sim.client, failures, sim.config, sim.seed, driver)
    followed = (resources.NODES, *DEVICE_KINDS, resources.PODS, *resources.QUOTA_KINDS)
    informer = Informer(sim.transport, followed, on_changes)
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(informer.run())]
        await informer.reach(0)
        wait_s = patience_s(sim.config)
        if crasher is not None:
            await crasher.begin(start_s)
            running.append(tasks.create_task(crasher.run()))
            wait_s += crasher.patience_s()
        running.append(tasks.create_task(driver.run(start_s)))
        await driver.wait_drained(wait_s)
        if crasher is not None:
            crasher.stop(repair=False)
        await asyncio.sleep(LINGER_S)
        for task in running:
            task.cancel()
    collector.close(collector.usage.time_s)
    if crasher is None:
        return None, driver.notes()
    return crasher.crashes.results(), driver.notes() + crasher.crashes.notes()
