"""Muster's queue and scheduler in one process, as a second scheduler of a real Kubernetes cluster."""

import asyncio
import logging
import secrets
import socket
from random import Random

from msgspec.structs import replace

from muster.kube.election import Election
from muster.kube.rest import Rest
from muster.kube.transport import KubeTransport
from muster_core.config import ClusterConfig
from muster_core.model.errors import ApiError, BadInput
from muster_core.rpc.transport import QUEUE, Checkpoint, Context, no_faults
from scheduler.configuration import load_profiles
from scheduler.queue.service import QueueService
from scheduler.service import SchedulerService

SCHEDULER_NAME = "muster"

log = logging.getLogger(__name__)


def for_real_cluster(config: ClusterConfig) -> ClusterConfig:
    """Raises BadInput. Kubernetes has no atomic bind, and `default-scheduler` is somebody else."""
    config = replace(
        config,
        feature_gates=replace(config.feature_gates, atomic_gang_bind=False),
        scheduling=replace(config.scheduling, names=(SCHEDULER_NAME,)),
    )
    if others := [name for name in load_profiles(config) if name != SCHEDULER_NAME]:
        raise BadInput(
            f"scheduling.configuration: profile {others[0]!r}: only {SCHEDULER_NAME!r} is served here"
        )
    return config


async def serve(
    rest: Rest, config: ClusterConfig, lease: str, lease_duration_s: int, checkpoint: Checkpoint = no_faults
) -> None:
    """Runs until cancelled. Each term as the active copy starts from nothing but the cluster's state."""
    election = Election(rest, lease, f"{socket.gethostname()}_{secrets.token_hex(4)}", lease_duration_s)
    try:
        while True:
            await election.acquire()
            await _serve_one_term(
                KubeTransport(rest, config, election.is_leader), config, election, checkpoint
            )
            log.warning("lost the Lease; standing by")
    except* ApiError as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise BadInput(f"{rest.url}: {error}") from None
    finally:
        await election.release()


async def _serve_one_term(
    transport: KubeTransport, config: ClusterConfig, election: Election, checkpoint: Checkpoint
) -> None:
    queue = QueueService(Context(QUEUE, config, transport, Random()))
    scheduler = SchedulerService(Context("scheduler-0", config, transport, Random(), checkpoint))
    transport.serve(QUEUE, queue.handlers())
    async with asyncio.TaskGroup() as tasks:
        running = [tasks.create_task(part.run()) for part in (transport, queue, scheduler)]
        running.append(tasks.create_task(_announce(transport)))
        await election.keep()
        for task in running:
            task.cancel()


async def _announce(transport: KubeTransport) -> None:
    await transport.wait_synced()
    state = transport.view.state
    log.info("scheduling as %r: %d nodes, %d pods", SCHEDULER_NAME, len(state.nodes), len(state.pods))
