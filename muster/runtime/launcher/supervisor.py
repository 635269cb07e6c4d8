"""The Ray driver: creates the actors, waits until they are ready, and records their processes."""

import asyncio
import errno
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
from muster.runtime.launcher.worker import LOG_FORMAT
from muster.runtime.state_dir import Member, Running, StateDir, write_private
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from muster_core.model.volumes import built_in_class
from muster_core.rpc import operations
from muster_core.rpc.grpc_transport import GrpcTransport
from muster_core.rpc.transport import APISERVER, Unavailable, component_names

_RETRY_S = 2.0  # while the state directory has a problem
_POLL_S = 0.05

log = logging.getLogger(__name__)


def supervise(
    state: StateDir, request: StartRequest, scratch: Path, caller: socket.socket, reaper: socket.socket
) -> None:
    """Returns when the cluster should end: on a signal, a failure, or the death of the reaper."""
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
    runtime = RayRuntime(state, scratch)
    try:
        runtime.start(request.ray_address, lambda stage: _enter(caller, stage))
        asyncio.run(_Supervisor(state, request, runtime).run(caller, reaper))
    except asyncio.CancelledError:
        log.info("stopping")
    except Exception as error:
        log.exception("the cluster failed")
        cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        known = isinstance(cause, BadInput | ClusterFailed)
        message = str(cause) if known else f"{cause!r:.300}; see {state.log('supervisor')}"
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            message = f"the cluster cannot start, because a disk is full: {cause}"
        if request.temporary and not isinstance(cause, BadInput):
            with suppress(OSError):
                state.keep_file.touch()
        _report(caller, StartResult(message, bad_input=isinstance(cause, BadInput)))
    runtime.end_remote_actors()


def _enter(caller: socket.socket, stage: str) -> None:
    """The caller shows the stage, and ends the cluster if one lasts too long."""
    log.info(stage)
    _report(caller, StartResult(stage=stage))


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
        self._unpublished = False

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
        keys = assignment.keys  # Written now, so that the API server needs no room on the disk to restart.
        write_private(state.server_keys_file, keys.certificate + keys.key, durable=False)
        transport = GrpcTransport(addresses, assignment.authority, assignment.token)
        client = Client(transport, "launcher")
        async with asyncio.TaskGroup() as tasks:
            for name, member in members.items():
                tasks.create_task(self._follow(name, member, self._runtime.create(name, assignment)))
            _enter(caller, f"Starting {APISERVER}")
            await self._wait_for(client, APISERVER)
            _enter(caller, "Creating the nodes")
            await self._create_pools(client)
            for name in members:
                if name != APISERVER:
                    _enter(caller, f"Starting {name}")
                    await self._wait_for(client, name)
            await transport.close()
            state.announce(self._running.url)
            state.set_running(self._running)
            self._ready = True
            tasks.create_task(self._watch_state_dir())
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
            if name == APISERVER and self._problem():
                await asyncio.sleep(_RETRY_S)  # It may be failing as fast as it can start.

    async def _watch_state_dir(self) -> None:
        """Logs each problem as it comes and goes, and catches up on what could not be written meanwhile."""
        known = ""
        while True:
            await asyncio.sleep(_RETRY_S)
            if (problem := self._problem()) != known:
                log.warning(problem or f"no longer so: {known}")
                known = problem
            if self._unpublished:
                self._publish()

    def _problem(self) -> str:
        try:
            return self._state.problem()
        except OSError as error:
            return f"{self._state} cannot be read: {error.strerror}"

    def _failure(self, name: str, member: Member) -> Exception:
        if not member.local:
            return ClusterFailed(f"{name} failed to start; see Ray's worker logs on {member.host}")
        if problem := self._problem():
            return BadInput(f"{name} failed to start: {problem}")
        path = self._state.log(name)
        last_line = path.read_text(errors="replace").strip().rpartition("\n")[2].strip(" |")
        if refusal := last_line.partition(f"{BadInput.__name__}: ")[2]:
            return BadInput(refusal)
        return ClusterFailed(f"{name} failed to start: {last_line[:300]}; see {path}")

    def _publish(self) -> None:
        if self._ready:
            try:
                self._state.set_running(self._running)
            except OSError as error:
                if not self._unpublished:
                    log.warning("%s cannot be written: %s", self._state.running_file, error.strerror)
                self._unpublished = True
            else:
                self._unpublished = False

    async def _wait_for(self, client: Client, name: str) -> None:
        while True:
            with suppress(Unavailable):
                if self._running.members[name].process and (await client.inspect(name))["ready"]:
                    return
            await asyncio.sleep(_POLL_S)

    async def _create_pools(self, client: Client) -> None:
        """Once in a state directory's life: a node that the user deletes stays deleted."""
        saved = self._state.saved()
        if not saved.pools_created:
            manifests = node_manifests(self._config)
            if manifests and (name := self._config.volumes.default_class):
                manifests.append(built_in_class(name))  # A copy of another cluster brings its own.
            refusals = await client.try_write(map(operations.create, manifests))
            for refusal in refusals.values():
                if refusal.reason != "AlreadyExists":  # as after a start that was interrupted
                    raise BadInput(f"nodePools: {refusal.message}")
            saved.pools_created, saved.node_pools = True, self._running.config["nodePools"]
        saved.config = self._running.config
        self._state.save(saved)
