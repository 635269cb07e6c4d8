"""A whole cluster in one process and in virtual time: the real services, with the in-memory transport."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from random import Random
from types import TracebackType
from typing import Self

from apiserver_stub.service import ApiServer
from apiserver_stub.storage.disk import MemoryDisk
from muster.client.client import Client
from muster.faults.injector import Injector
from muster.faults.table import MemoryFaultTable
from muster.inputs.cluster_config import node_manifests
from muster.runtime.host import ComponentHost, wait_while_held_down
from muster_core.config import ClusterConfig
from muster_core.rpc.direct_transport import DirectTransport
from muster_core.rpc.generated.apiserver_pb2 import WatchRequest
from muster_core.rpc.memory_transport import MemoryTransport
from muster_core.rpc.shared_watch import Poll
from muster_core.rpc.stalls import Heartbeat, Stalls
from muster_core.rpc.tracing import Mark
from muster_core.rpc.transport import APISERVER, Component, Unavailable, component_names
from muster_core.rpc.virtual_loop import Callback, VirtualLoop

RESTART_DELAY_S = 1.0  # about what Ray needs
_READY_POLL_S = 0.01
_READY_TIMEOUT_S = 300.0
_PAUSE, _STALL = "pause", "stall"


class _Process:
    """One life of a component."""

    def __init__(self) -> None:
        self.host: ComponentHost | None = None
        self.task: asyncio.Task[None] | None = None
        self.parked: list[Callback] | None = None  # while stopped: what it would have run
        self.stopped_by: set[str] = set()  # a pause, a stall, or both


_PROCESS: ContextVar[_Process | None] = ContextVar("process", default=None)


def _parked_if_paused(context: Context) -> list[Callback] | None:
    """Every task and timer inherits the context of the process that made it, so none escapes a pause."""
    process = context.get(_PROCESS)
    return None if process is None else process.parked


class _SimulatedStalls(Stalls):
    """Stops the process for the stall, and plays the thread that sends its heartbeat meanwhile."""

    def __init__(
        self, process: _Process, transport: MemoryTransport, stop: Callable[[_Process, str, bool], None]
    ) -> None:
        self._process, self._transport, self._stop = process, transport, stop
        self._heartbeat: Heartbeat | None = None
        self._outside = copy_context()

    @contextmanager
    def covered_by(self, heartbeat: Heartbeat) -> Iterator[None]:
        self._heartbeat = heartbeat
        try:
            yield
        finally:
            self._heartbeat = None

    async def stall(self, seconds: float, lasts: Callable[[], bool]) -> None:
        await asyncio.create_task(self._sit_out(seconds, lasts), context=self._outside)

    async def _sit_out(self, seconds: float, lasts: Callable[[], bool]) -> None:
        clock, heartbeat = asyncio.get_running_loop().time, self._heartbeat
        end_s = clock() + seconds
        self._stop(self._process, _STALL, True)
        try:
            while clock() < end_s - 1e-6 and lasts():
                await asyncio.sleep(min(end_s - clock(), heartbeat.interval_s if heartbeat else 1.0))
                if heartbeat and _PAUSE not in self._process.stopped_by:
                    with suppress(Unavailable):
                        await self._transport.call(*heartbeat)
        finally:
            self._stop(self._process, _STALL, False)


class Simulation:
    """Use with `async with`, under `run_virtual`. An exception in any component ends the block."""

    def __init__(
        self,
        config: ClusterConfig,
        seed: int = 0,
        *,
        direct: bool = False,
        explains: bool = True,
        traced: bool = False,
    ) -> None:
        """A `direct` one writes the same history sooner, but its control plane can have no faults.

        Unless it `explains`, pods and groups are not told why they wait. A `traced` one keeps `marks`.
        """
        self.config = config
        self.seed = seed
        self.transport = DirectTransport(self._open_watch) if direct else MemoryTransport()
        self._explains = explains
        self._traced = traced
        self.marks: list[Mark] = []
        self.client = Client(self.transport)
        self.disk = MemoryDisk()
        self.fault_table = MemoryFaultTable()
        self.faults = Injector(self, self.fault_table)
        self._processes: dict[str, _Process] = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        if not isinstance(loop, VirtualLoop):
            raise RuntimeError("a Simulation needs muster_core.rpc.virtual_loop.run_virtual")
        self._loop = loop
        tasks = await self._stack.enter_async_context(asyncio.TaskGroup())
        self._stack.callback(self._stop_all)
        self._supervisors = [
            tasks.create_task(self._supervise(name, tasks)) for name in component_names(self.config)
        ]
        try:
            await self.client.create(*node_manifests(self.config))
            await self.wait_ready()
        except BaseException as error:
            await self.__aexit__(type(error), error, error.__traceback__)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        first: BaseException | None = None
        try:
            await self._stack.__aexit__(kind, error, trace)
        except BaseExceptionGroup as group:
            first = group
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        first = self.transport.bugs[0] if self.transport.bugs else first
        if first is not None and first is not error:
            first.add_note(f"in a simulation with seed {self.seed}, at {self._loop.time():.3f} s")
            raise first

    def component(self, name: str) -> Component:
        """The service object itself, in its present life."""
        host = self._processes[name].host
        if host is None:
            raise LookupError(f"{name} is down")
        return host.component

    def _open_watch(self, request: WatchRequest) -> Poll:
        server = self.component(APISERVER)
        assert isinstance(server, ApiServer)
        return server.open_watch(request)

    async def wait_ready(self) -> None:
        def ready(name: str) -> bool:
            process = self._processes.get(name)
            return process is not None and process.host is not None and process.host.component.ready

        async with asyncio.timeout(_READY_TIMEOUT_S):
            while not all(map(ready, component_names(self.config))):
                await asyncio.sleep(_READY_POLL_S)

    def kill(self, name: str) -> None:
        """Like SIGKILL. The component is started again after RESTART_DELAY_S."""
        process = self._processes[name]
        if process.host is not None and process.task is not None:
            process.host.close()
            process.host = None
            self.transport.stop(name)
            process.task.cancel()
            self._set_stopped(process, _STALL, False)
            self.resume(name)

    async def restart(self, name: str) -> None:
        self.kill(name)
        await self.wait_ready()

    def pause(self, name: str) -> None:
        self._set_stopped(self._processes[name], _PAUSE, True)

    def resume(self, name: str) -> None:
        self._set_stopped(self._processes[name], _PAUSE, False)

    def _set_stopped(self, process: _Process, cause: str, stopped: bool) -> None:
        if stopped and process.host is not None:
            process.stopped_by.add(cause)
        else:
            process.stopped_by.discard(cause)
        if process.stopped_by and process.parked is None:
            process.parked = []
            self._loop.set_parking_rule(_parked_if_paused)
        elif not process.stopped_by and process.parked is not None:
            parked, process.parked = process.parked, None
            self._loop.unpark(parked)
            if all(other.parked is None for other in self._processes.values()):
                self._loop.set_parking_rule(None)

    async def send_signal(self, name: str, number: signal.Signals) -> None:
        self._deliver(name, number)

    def _deliver(self, name: str, number: signal.Signals) -> None:
        {signal.SIGKILL: self.kill, signal.SIGSTOP: self.pause, signal.SIGCONT: self.resume}[number](name)

    async def _supervise(self, name: str, tasks: asyncio.TaskGroup) -> None:
        random = Random(f"{self.seed}/{name}")
        while True:
            process = self._processes[name] = _Process()
            await wait_while_held_down(name, self.fault_table)
            context = copy_context()
            context.run(_PROCESS.set, process)
            process.host = host = context.run(
                ComponentHost,
                name,
                self.config,
                self.transport,
                Random(random.getrandbits(64)),
                self.fault_table,
                _SimulatedStalls(process, self.transport, self._set_stopped),
                self.disk if name == APISERVER else None,
                partial(self._deliver, name),
                explains=self._explains,
                trace_sink=lambda name: self._keep_mark if self._traced else None,
            )
            process.task = tasks.create_task(host.run(), name=name, context=context)
            context.run(self.transport.serve, name, host.handlers())
            await asyncio.wait([process.task])
            await asyncio.sleep(RESTART_DELAY_S)

    def _keep_mark(self, mark: Mark) -> bool:
        self.marks.append(mark)
        return True

    def _stop_all(self) -> None:
        for supervisor in self._supervisors:
            supervisor.cancel()
        for name in self._processes:
            self.kill(name)
