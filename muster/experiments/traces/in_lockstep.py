"""Plays a trace in lockstep, which is several times faster than on the services."""

import asyncio
import math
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
    if plan.gpu_shares or not plan.direct or any(failing_of(plan.failures, plan.changes)):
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
    lockstep = Lockstep(config, ledger_of(server, config, _START_S, refuse), submitter, collector, _START_S)
    _play_out(lockstep, submitter, patience_s(config))
    collector.close(collector.usage.time_s)
    return Played(jobs, collector, lockstep.metrics(), submitter.notes())


def _play_out(lockstep: Lockstep, submitter: Submitter, patience_s: float) -> None:
    """Until every job has ended, or for `patience_s` none has run and none has been due."""
    lockstep.begin()
    give_up_s = math.inf
    while (busy := submitter.busy) or submitter.wanting:
        give_up_s = math.inf if busy else min(give_up_s, lockstep.now_s + patience_s)
        if not lockstep.advance(give_up_s):
            return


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
