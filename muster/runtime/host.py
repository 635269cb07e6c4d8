"""What surrounds a component in a Ray actor and in a simulation alike: its faults and the Control service."""

import asyncio
import os
import signal
from collections.abc import Callable
from functools import partial
from random import Random

import msgspec

from apiserver_stub.service import ApiServer
from apiserver_stub.storage.disk import Disk
from muster.controllers.service import Controllers
from muster.faults.network import FaultyTransport
from muster.faults.server import FaultyDisk, RequestFaults
from muster.faults.table import Faults, FaultTable, Firing, decode_faults, encode_faults
from muster_core.config import ClusterConfig
from muster_core.model.errors import bad_request
from muster_core.rpc import methods
from muster_core.rpc.clock import now_s
from muster_core.rpc.direct_transport import DirectTransport
from muster_core.rpc.faults import (
    ActiveFault,
    ExpireWatches,
    Kill,
    Pause,
    ProcessFault,
    SlowCycles,
    matches_name,
    names,
    role_of,
    strikes_control_plane,
)
from muster_core.rpc.generated.control_pb2 import (
    CheckTracingRequest,
    CheckTracingResponse,
    InspectRequest,
    InspectResponse,
    SetFaultsRequest,
    SetFaultsResponse,
)
from muster_core.rpc.stalls import Stalls
from muster_core.rpc.tracing import Sink
from muster_core.rpc.transport import (
    Component,
    Context,
    Handlers,
    Transport,
    component_names,
)
from nodeagent.service import NodeAgent

__all__ = ["ComponentHost", "component_names", "role_of", "wait_while_held_down"]


async def wait_while_held_down(name: str, table: FaultTable) -> None:
    """Call before building a host: a kill with `for` keeps its target from starting."""

    def held() -> bool:
        faults = table.read()
        for active in faults.active:
            fault, firing = active.fault, faults.fired.get(active.id)
            if isinstance(fault, Kill) and fault.duration and names(fault.target, name):
                struck = not fault.point or (firing is not None and firing.component == name)
                if struck:
                    return True
        return False

    while held():
        await table.changed()


def _signal_this_process(number: signal.Signals) -> None:
    os.kill(os.getpid(), number)


class ComponentHost:
    """Serve `handlers()`, then await `run()`. Only the API server needs a `disk`."""

    def __init__(
        self,
        name: str,
        config: ClusterConfig,
        transport: Transport,
        random: Random,
        table: FaultTable,
        stalls: Stalls,
        disk: Disk | None = None,
        signal_self: Callable[[signal.Signals], None] = _signal_this_process,
        *,
        explains: bool = True,
        trace_sink: Callable[[str], Sink | None] = lambda name: None,
    ) -> None:
        self._name = name
        self._table = table
        self._signal_self = signal_self
        self._trace_sink = trace_sink
        # Faults draw from a generator of their own, so that they leave the component's choices alone.
        chance = Random(random.getrandbits(64))
        self._transport = FaultyTransport(name, transport, chance)
        self._disk = None if disk is None else FaultyDisk(disk)
        self._requests = RequestFaults(chance, self._fire)
        self._revision = 0
        self._faults: list[ActiveFault] = []
        self._traps: list[ActiveFault] = []
        self._direct = isinstance(transport, DirectTransport)
        link = transport if self._direct else self._transport
        self._context = Context(name, config, link, random, self._checkpoint, stalls, explains=explains)
        self.component = _build(self._context, self._disk)
        self._load_faults()

    def handlers(self) -> Handlers:
        return {
            **self.component.handlers(),
            methods.INSPECT: self._inspect,
            methods.SET_FAULTS: self._set_faults,
            methods.CHECK_TRACING: self._check_tracing,
        }

    async def run(self) -> None:
        # Again, for a fault that was announced before the handlers were served.
        self._load_faults()
        self._context.tracer.connect(self._name, self._trace_sink(self._name))
        try:
            await self.component.run()
        finally:
            self.close()

    def close(self) -> None:
        """Cuts the component off from the network and the disk, whatever its tasks still try."""
        self._traps = []
        self._context.tracer.connect(self._name, None)
        self._transport.close()
        if self._disk is not None:
            self._disk.close()

    def _load_faults(self) -> None:
        self._apply(self._table.read())

    def _apply(self, table: Faults) -> None:
        if table.revision <= self._revision:
            return  # An announcement that waited out a pause can come after a newer one.
        self._revision, faults = table.revision, table.in_force()
        if self._direct and any(strikes_control_plane(active.fault) for active in faults):
            raise RuntimeError("a fault of the control plane needs a simulation that is not direct")
        fresh = [active for active in faults if active not in self._faults]
        self._faults = faults
        self._traps = [
            active for active in faults if isinstance(active.fault, ProcessFault) and active.fault.point
        ]
        self._context.cycle_hooks[:] = [
            partial(self._slow_cycle, active, active.fault)
            for active in faults
            if isinstance(active.fault, SlowCycles) and names(active.fault.target, self._name)
        ]
        self._transport.set_faults(faults)
        if isinstance(self.component, NodeAgent | Controllers):
            self.component.set_faults(faults)
        elif isinstance(self.component, ApiServer) and self._disk is not None:
            self._disk.set_faults(faults)
            self._requests.set_faults(faults)
            self.component.intercept = self._requests.intercept
            if any(isinstance(active.fault, ExpireWatches) for active in fresh):
                self.component.store.compact()

    def _fire(self, active: ActiveFault) -> bool:
        """Claims a fault's one firing, unless it was healed or another component came first."""
        with self._table.edit() as faults:
            if active.id in faults.fired or all(other.id != active.id for other in faults.active):
                return False
            faults.fired[active.id] = Firing(self._name, now_s())
        return True

    async def _slow_cycle(self, active: ActiveFault, fault: SlowCycles, unit_key: str) -> None:
        if matches_name(fault.name, unit_key.partition("/")[2]):
            await self._context.stalls.stall(fault.delay, lambda: active in self._table.read().active)

    async def _checkpoint(self, point: str, /) -> None:
        for active in self._traps:
            fault = active.fault
            if isinstance(fault, ProcessFault) and fault.point == point and names(fault.target, self._name):
                self._traps = [other for other in self._traps if other is not active]
                if self._fire(active):
                    if self._context.tracer.on:
                        self._context.tracer.end(point)  # A last mark, to say how far it came.
                    self._signal_self(signal.SIGSTOP if isinstance(fault, Pause) else signal.SIGKILL)
                    # A simulated process stops only where it awaits.
                    await (asyncio.sleep(0) if isinstance(fault, Pause) else asyncio.Future())

    async def _inspect(self, request: InspectRequest) -> InspectResponse:
        if request.topic == "faults":
            return InspectResponse(json=encode_faults(self._faults))
        answer = self.component.inspect(request.topic, request.argument)
        if request.topic == "status":
            answer = {"ready": self.component.ready} | (answer or {})
        return InspectResponse(json=msgspec.json.encode(answer))

    async def _set_faults(self, request: SetFaultsRequest) -> SetFaultsResponse:
        try:
            self._apply(decode_faults(request.json))
        except msgspec.DecodeError as error:
            raise bad_request(f"faults: {error}") from None
        return SetFaultsResponse()

    async def _check_tracing(self, request: CheckTracingRequest) -> CheckTracingResponse:
        self._context.tracer.connect(self._name, self._trace_sink(self._name))
        return CheckTracingResponse()


def _build(context: Context, disk: Disk | None) -> Component:
    # The scheduler's modules bring numpy with them, which the other processes can do without.
    match role_of(context.name):
        case "apiserver" if disk is not None:
            return ApiServer(context, disk)
        case "queue":
            from scheduler.queue.service import QueueService

            return QueueService(context)
        case "scheduler":
            from scheduler.service import SchedulerService

            return SchedulerService(context)
        case "nodeagent":
            return NodeAgent(context, int(context.name.partition("-")[2]))
        case "controllers" if context.config.autoscaled_pools:
            from muster.autoscaler.controller import Autoscaler

            return Controllers(context, [partial(Autoscaler, config=context.config, random=context.random)])
        case "controllers":
            return Controllers(context)
    raise ValueError(f"{context.name!r} is no component, or is the API server and has no disk")
