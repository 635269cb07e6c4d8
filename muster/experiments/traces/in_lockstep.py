"""Plays a trace in lockstep, which is several times faster than on the services."""

import asyncio
from collections.abc import Callable
from functools import partial
from random import Random

from apiserver_stub.service import ApiServer
from apiserver_stub.storage.disk import MemoryDisk
from apiserver_stub.storage.store import Origin
from muster.client.client import Client
from muster.experiments.load.submitter import Submitter
from muster.experiments.lockstep.ledger import Ledger, ObjectWrite
from muster.experiments.lockstep.play import Lockstep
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
from muster_core.model import resources
from muster_core.model.errors import ApiError
from muster_core.model.resources import Manifest
from muster_core.rpc.memory_transport import MemoryTransport
from muster_core.rpc.transport import APISERVER, Context
from muster_core.rpc.virtual_loop import EPOCH_S, run_virtual
from scheduler.configuration import load_profiles, watched_resources
from scheduler.registry import default_plugins

_START_S = EPOCH_S + 1  # the first whole second after the services would be ready


def may_play_in_lockstep(plan: Replay, config: ClusterConfig) -> bool:
    """False if the replay needs a history, a controller, a second scheduler, a wait or a recheck."""
    if plan.checked or plan.gpu_shares or config.autoscaled_pools or config.schedulers > 1 or not plan.direct:
        return False
    if any(failing_of(plan.failures, plan.changes)):
        return False
    gates = config.feature_gates
    if not (gates.generic_workload and gates.gang_scheduling and gates.workload_scheduling_cycle):
        return False
    built_in = default_plugins(config)
    for profile in load_profiles(config).values():
        # The ledger writes no claims, and only the recheck can vouch for the victims of a user's plugin.
        planners = (*profile.claimers, *profile.admit, *profile.post_filters)
        if (
            profile.permit
            or not profile.binder.only_commits
            or any(type(one) not in built_in for one in planners)
        ):
            return False
    return is_at_rest(plan.site)


def play_in_lockstep(
    plan: Replay, config: ClusterConfig, seed: int, notes: Notes, say: Callable[[str], None]
) -> Played:
    server = run_virtual(_server_with(plan.site, config, seed))
    state = server.index.state
    jobs = jobs_of(plan, FreeCapacity(state.nodes.values(), state.pods.values()), notes)
    collector = new_collector(jobs, config)
    submitter = Submitter(jobs, kubelets=False, on_submit=announcer(collector, len(jobs), say))

    objects = [
        ObjectWrite(resource, key, stored.manifest)
        for resource in watched_resources(load_profiles(config))
        for key, stored in server.store.objects.get(resource, {}).items()
        if resource != resources.PODS
    ]
    ledger = Ledger(objects, list(state.pods.values()), partial(_admitted, server))
    lockstep = Lockstep(config, ledger, submitter, collector, _START_S)
    lockstep.play(patience_s(config))
    collector.close(collector.usage.time_s)
    return Played(jobs, collector, lockstep.metrics(), submitter.notes())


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


def _admitted(server: ApiServer, resource: str, manifest: Manifest) -> Manifest:
    server.store.begin(Origin("client", _START_S))
    try:
        stored = server.registry.create(resource, manifest)
    except ApiError as error:
        refuse(error)
    server.store.rollback()
    return stored.manifest
