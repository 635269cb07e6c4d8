"""Plays a trace in lockstep, which is several times faster than on the services."""

import asyncio
from collections import deque
from collections.abc import Callable
from random import Random

from apiserver_stub.service import ApiServer
from apiserver_stub.storage.disk import MemoryDisk
from muster.client.client import Client
from muster.experiments.load.submitter import Submitter
from muster.experiments.lockstep.play import Lockstep
from muster.experiments.lockstep.setting_up import ledger_of, suits_lockstep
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
from muster.experiments.traces.trace import Notes
from muster_core.config import ClusterConfig
from muster_core.rpc.memory_transport import MemoryTransport
from muster_core.rpc.transport import APISERVER, Context
from muster_core.rpc.virtual_loop import EPOCH_S, run_virtual

_START_S = EPOCH_S + 1  # the first whole second after the services would be ready


def may_play_in_lockstep(plan: Replay, config: ClusterConfig) -> bool:
    if plan.gpu_shares or not plan.direct:
        return False
    return suits_lockstep(config) and is_at_rest(plan.site)


def play_in_lockstep(
    plan: Replay, config: ClusterConfig, seed: int, notes: Notes, say: Callable[[str], None]
) -> Played:
    server = run_virtual(_server_with(plan.site, config, seed))
    state = server.index.state
    jobs = jobs_of(plan, FreeCapacity(state.nodes.values(), state.pods.values()), notes)
    collector = new_collector(jobs, config)
    submitter = Submitter(jobs, kubelets=False, on_submit=announcer(collector, len(jobs), say))
    failures, training = failing_of(plan.failures, plan.changes)
    ledger = ledger_of(server, config, _START_S, rechecks=training is not None)
    lockstep = Lockstep(config, ledger, submitter, refuse, collector, _START_S)
    crashes = None if failures is None else lockstep.add_failures(failures, seed)
    wait_s = patience_s(config) + (0.0 if crashes is None else crashes.patience_s(0.0))
    lockstep.begin()
    deque(lockstep.until_drained(wait_s), 0)
    if crashes is not None:
        lockstep.stop_failures(repair=False)
    deque(lockstep.until_time(lockstep.now_s + LINGER_S), 0)
    collector.close(collector.usage.time_s)
    if crashes is None:
        return Played(jobs, collector, lockstep.metrics(), submitter.notes())
    return Played(jobs, collector, lockstep.metrics(), submitter.notes() + crashes.notes(), crashes.results())


async def _server_with(site: Site, config: ClusterConfig, seed: int) -> ApiServer:
    transport = MemoryTransport()
    server = ApiServer(Context(APISERVER, config, transport, Random(seed)), MemoryDisk())
    transport.serve(APISERVER, server.handlers())
    running = asyncio.create_task(server.run())
    try:
        await create_site(Client(transport), site)
    finally:
        running.cancel()
    return server
