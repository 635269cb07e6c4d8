"""The Ray driver: creates the actors, waits until they are ready, and records their processes."""

import asyncio
import logging
import signal
import socket
from contextlib import suppress
from pathlib import Path

import msgspec

from muster.client.client import Client
from muster.inputs.cluster_config import node_manifests
from muster.inputs.documents import convert
from muster.runtime.errors import ClusterFailed
from muster.runtime.launcher.assignment import Assignment
from muster.runtime.launcher.messages import StartRequest, StartResult
from muster.runtime.launcher.ports import LOOPBACK, hold_rest_port
from muster.runtime.launcher.ray_runtime import Actor, RayRuntime
from muster.runtime.launcher.state import Member, Running, StateDir, write_private
from muster.runtime.launcher.worker import LOG_FORMAT
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from muster_core.rpc import operations
from muster_core.rpc.grpc_transport import GrpcTransport
from muster_core.rpc.transport import APISERVER, Unavailable, component_names

_START_TIMEOUT_S = 300.0
_POLL_S = 0.05

log = logging.getLogger(__name__)


def supervise(
    state: StateDir, request: StartRequest, scratch: Path, caller: socket.socket, reaper: socket.socket
) -> None:
    """Returns when the cluster should end: on a signal, a failure, or the death of the reaper."""
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
    runtime = RayRuntime(state, scratch)
    try:
        runtime.start(request.ray_address)
        asyncio.run(_Supervisor(state, request, runtime).run(caller, reaper))
    except asyncio.CancelledError:
        log.info("stopping")
    except Exception as error:
        log.exception("the cluster failed")
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        known = isinstance(cause, BadInput | ClusterFailed)
        message = str(cause) if known else f"{cause!r:.300}; see {state.log('supervisor')}"
        if request.temporary and not isinstance(cause, BadInput):
            state.keep_file.touch()
        _report(caller, StartResult(message, bad_input=isinstance(cause, BadInput)))
    runtime.end_remote_actors()


def _report(caller: socket.socket, result: StartResult) -> None:
    with suppress(OSError):  # The caller may be gone.
        caller.sendall(msgspec.json.encode(result) + b"\n")


class _Supervisor:
    def __init__(self, state: StateDir, request: StartRequest, runtime: RayRuntime) -> None:
        self._state = state
        self._runtime = runtime
        self._config = convert(request.config, ClusterConfig, "the cluster's settings")
        self._rest_port = hold_rest_port(self._config.api_server.port)
        url = f"https://{LOOPBACK}:{self._rest_port.getsockname()[1]}"
        self._running = Running(request.config, url, {})
        self._ready = False

    async def run(self, caller: socket.socket, reaper: socket.socket) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        loop.add_signal_handler(signal.SIGTERM, task.cancel)
        loop.add_reader(reaper, task.cancel)
        state, members = self._state, self._running.members
        members |= await self._runtime.place(component_names(self._config))
        addresses = {name: (member.host, member.port) for name, member in members.items()}
        assignment = Assignment(
            config=self._running.config,
            addresses=addresses,
            rest_port=self._rest_port.getsockname()[1],
            keys=state.server_keys([member.host for member in members.values()]),
            authority=state.ca_file.read_bytes(),
            token=state.token(),
            state_dir=str(state.path),
        )
        transport = GrpcTransport(addresses, assignment.authority, assignment.token)
        client = Client(transport, "launcher")
        async with asyncio.TaskGroup() as tasks:
            for name, member in members.items():
                tasks.create_task(self._follow(name, member, self._runtime.create(name, assignment)))
            await self._wait_for(client, APISERVER)
            await self._create_pools(client)
            for name in members:
                await self._wait_for(client, name)
            await transport.close()
            state.announce(self._running.url)
            self._ready = True
            self._publish()
            log.info("ready at %s", self._running.url)
            _report(caller, StartResult())

    async def _follow(self, name: str, member: Member, actor: Actor) -> None:
        """Ray restarts the actor. Each new process is put on record, and then set to work."""
        while True:
            process = await actor.process()
            if process != member.process:
                member.restarts += member.process is not None
                member.process = process
                log.info("%s is process %d on %s", name, process.pid, member.host)
                self._publish()
            await actor.run(process)
            if not self._ready:
                raise self._failure(name, member)

    def _failure(self, name: str, member: Member) -> Exception:
        if not member.local:
            return ClusterFailed(f"{name} failed to start; see Ray's worker logs on {member.host}")
        path = self._state.log(name)
        last_line = path.read_text(errors="replace").strip().rpartition("\n")[2].strip(" |")
        if refusal := last_line.partition(f"{BadInput.__name__}: ")[2]:
            return BadInput(refusal)
        return ClusterFailed(f"{name} failed to start: {last_line[:300]}; see {path}")

    def _publish(self) -> None:
        if self._ready:
            write_private(self._state.running_file, msgspec.json.encode(self._running), durable=False)

    async def _wait_for(self, client: Client, name: str) -> None:
        for _ in range(int(_START_TIMEOUT_S / _POLL_S)):
            with suppress(Unavailable):
                if self._running.members[name].process and (await client.inspect(name))["ready"]:
                    return
            await asyncio.sleep(_POLL_S)
        raise ClusterFailed(f"{name} did not become ready; see {self._state.log(name)}")

    async def _create_pools(self, client: Client) -> None:
        """Once in a state directory's life: a node that the user deletes stays deleted."""
        saved = self._state.saved()
        if not saved.pools_created:
            refusals = await client.try_write(map(operations.create, node_manifests(self._config)))
            for refusal in refusals.values():
                if refusal.reason != "AlreadyExists":  # as after a start that was interrupted
                    raise BadInput(f"nodePools: {refusal.message}")
            saved.pools_created, saved.node_pools = True, self._running.config["nodePools"]
        saved.config = self._running.config
        self._state.save(saved)
