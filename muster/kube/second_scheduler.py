"""Muster's queue and scheduler in one process, as a second scheduler of a real Kubernetes cluster."""

import asyncio
import logging
import secrets
import socket
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from muster.kube.decisions import DecisionLog
from muster.kube.election import Election
from muster.kube.endpoints import ON_LOOPBACK, Address, endpoints, why_behind
from muster.kube.failures import first_failure
from muster.kube.rest import Rest
from muster.kube.transport import KubeTransport
from muster_core.config import ClusterConfig
from muster_core.instruments import exposition, gauge
from muster_core.model.errors import BadInput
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
    rest: Rest,
    config: ClusterConfig,
    lease: str,
    lease_duration_s: int,
    checkpoint: Checkpoint = no_faults,
    *,
    listen: Address = ON_LOOPBACK,
) -> None:
    """Runs until cancelled. Raises BadInput."""
    copy = _Copy(rest, config, lease, lease_duration_s, checkpoint)
    with first_failure(rest.url):
        async with endpoints(listen, copy):
            await copy.run()


class _Term(NamedTuple):
    transport: KubeTransport
    queue: QueueService
    scheduler: SchedulerService


class _Copy:
    """Each term as the active copy starts from nothing but the cluster's state."""

    def __init__(
        self, rest: Rest, config: ClusterConfig, lease: str, duration_s: int, checkpoint: Checkpoint
    ) -> None:
        self._rest, self._config, self._lease, self._checkpoint = rest, config, lease, checkpoint
        self._election = Election(rest, lease, f"{socket.gethostname()}_{secrets.token_hex(4)}", duration_s)
        self._decisions = DecisionLog(dry_run=False)
        self._term: _Term | None = None

    def why_not_ready(self) -> str:
        """A standby is ready, or a rolling update would wait for it for ever."""
        if self._term is not None:
            return why_behind(self._term.transport.mirror)
        return "" if self._election.holder else f"has not read the Lease {self._lease}"

    def metrics(self) -> str:
        name, active = self._lease.partition("/")[2], self._election.is_leader()
        text = "1 for the active copy, and 0 for one that stands by."
        status = gauge("leader_election_master_status", text, ("name",), {(name,): float(active)})
        parts = (self._term.queue, self._term.scheduler) if self._term else ()
        return exposition(self._decisions, [status]) + "".join(part.inspect("metrics", "") for part in parts)

    async def run(self) -> None:
        try:
            while True:
                await self._election.acquire()
                await self._serve_one_term()
                self._term = None
                log.warning("lost the Lease; standing by")
        finally:
            await self._election.release()

    async def _serve_one_term(self) -> None:
        config = self._config
        transport = KubeTransport(self._rest, config, self._election.is_leader)
        queue = QueueService(Context(QUEUE, config, transport, Random()))
        context = Context("scheduler-0", config, transport, Random(), self._checkpoint)
        self._term = _Term(transport, queue, SchedulerService(context, self._decisions.attempt_ended))
        transport.serve(QUEUE, queue.handlers())
        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(part.run()) for part in (transport, queue, self._term.scheduler)]
            running.append(tasks.create_task(_announce(transport)))
            await self._election.keep()
            for task in running:
                task.cancel()


async def _announce(transport: KubeTransport) -> None:
    await transport.wait_synced()
    state = transport.view.state
    log.info("scheduling as %r: %d nodes, %d pods", SCHEDULER_NAME, len(state.nodes), len(state.pods))
