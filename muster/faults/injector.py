"""Starts and heals faults, the same way on real processes and in a simulation."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from muster.checker.history import FaultMark
from muster.client.client import Client
from muster.faults.table import Faults, FaultTable, Firing, encode_faults
from muster.faults.validation import matching_nodes
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.errors import ApiError
from muster_core.model.pod import decode_pod
from muster_core.model.resources import Manifest
from muster_core.rpc import faults, methods, operations
from muster_core.rpc.clock import now_s
from muster_core.rpc.faults import ActiveFault, Fault, ProcessFault
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.generated.control_pb2 import SetFaultsRequest
from muster_core.rpc.transport import Transport, Unavailable, component_names

_ANSWER_TIMEOUT_S = 2.0
_SIGNAL_TIMEOUT_S = 0.5
_READY_POLL_S = 0.05
_READY_TIMEOUT_S = 120.0
_EVICTION_RETRY_S = 5.0
_MOMENT_S = 1.0  # how long a fault lasts that is over as soon as everyone has noticed it


class Cluster(Protocol):
    """What a simulation and a real cluster have in common."""

    @property
    def config(self) -> ClusterConfig: ...

    @property
    def transport(self) -> Transport: ...

    @property
    def client(self) -> Client: ...

    async def send_signal(self, name: str, number: signal.Signals, /) -> None: ...


def ends_by_itself(fault: Fault) -> bool:
    if isinstance(fault, faults.Kill) and not fault.point:
        return True
    return fault.duration is not None or isinstance(
        fault, faults.Restart | faults.ExpireWatches | faults.CrashPods
    )


def target_of(fault: Fault) -> str:
    """In a few words, for people."""
    if isinstance(fault, faults.LinkFault):
        return f"{fault.source} -> {fault.target}"
    if isinstance(fault, faults.ProcessFault | faults.WatchFault | faults.SlowCycles):
        return fault.target
    parts = [fault.name] if isinstance(fault, faults.RequestFault | faults.PodFault) else []
    if isinstance(fault, faults.NodeFault):
        parts += [
            fault.node,
            fault.rack,
            fault.zone,
            *(f"{key}={value}" for key, value in fault.labels.items()),
        ]
    default = "*" if isinstance(fault, faults.NodeFault) else "apiserver"
    return " ".join(part for part in parts if part not in ("", "*")) or default


class Injector:
    """Takes faults that `check_fault` has passed."""

    def __init__(
        self,
        cluster: Cluster,
        table: FaultTable,
        on_change: Callable[[list[ActiveFault]], None] = lambda faults: None,
    ) -> None:
        self._on_change = on_change
        self._cluster = cluster
        self._table = table
        self._components = component_names(cluster.config)
        self.marks: list[FaultMark] = []  # of the faults that this injector has healed

    async def run(self, fault: Fault, nodes: Sequence[Manifest] | None = None) -> None:
        """Injects a fault, and returns once it has ended, or somebody has healed it."""
        await self.heal_when_due(await self.inject(fault, nodes))

    async def inject(self, fault: Fault, nodes: Sequence[Manifest] | None = None) -> ActiveFault:
        """Starts a fault, which then lasts until `heal`. `nodes` saves asking the API server for them."""
        struck = None
        if isinstance(fault, faults.NodeFault):
            nodes = await self._cluster.client.list(resources.NODES) if nodes is None else nodes
            if (
                fault.node != "*"
                or fault.rack
                or fault.zone
                or fault.labels
                or isinstance(fault, faults.DrainNodes | faults.CrashNodes)
            ):
                struck = frozenset(
                    node["metadata"].get("name") or "" for node in matching_nodes(fault, nodes)
                )
        with self._table.edit() as table:
            table.last_id += 1
            active = ActiveFault(id=table.last_id, since_s=now_s(), fault=fault, nodes=struck)
            table.active.append(active)
        if isinstance(fault, faults.Kill | faults.Pause) and not fault.point:
            for name in self._targets(active, table):
                await self._signal(name, signal.SIGKILL if isinstance(fault, faults.Kill) else signal.SIGSTOP)
        await self._announce()
        return active

    async def heal_when_due(self, active: ActiveFault) -> None:
        fault, since_s = active.fault, active.since_s
        if isinstance(fault, faults.Restart):
            for name in self._targets(active, self._table.read()):
                await self._signal(name, signal.SIGKILL)
                await self._wait_ready(name)
        elif isinstance(fault, ProcessFault) and fault.point:
            await self._wait(active, None, lambda table: active.id in table.fired)
            if (firing := self._table.read().fired.get(active.id)) is not None:
                since_s = firing.time_s
        end_s = None if fault.duration is None else since_s + fault.duration
        if end_s is None and isinstance(fault, faults.Kill | faults.Restart):
            end_s = since_s
        elif end_s is None and ends_by_itself(fault):
            end_s = since_s + _MOMENT_S
        if isinstance(fault, faults.DrainNodes):
            with suppress(TimeoutError):
                async with asyncio.timeout(None if end_s is None else end_s - now_s()):
                    while self._is_active(active) and not await self.drain(active):
                        await asyncio.sleep(_EVICTION_RETRY_S)
            if not self._is_active(active):
                await self._uncordon(active)  # The last round may have landed after the healing.
        await self._wait(active, end_s, lambda table: False)
        await self.heal(active.id)

    async def drain(self, active: ActiveFault) -> bool:
        """One round of cordoning and evicting. Returns whether nothing is left to evict."""
        try:
            if not await self._cordon(active.nodes or (), True):
                return False
            pods = map(decode_pod, (await self._cluster.client.list_json(resources.PODS)).values())
            evictions = [
                Operation(verb=Operation.EVICT, resource=resources.PODS, key=pod.key, uid=pod.uid)
                for pod in pods
                if pod.node in (active.nodes or ()) and pod.holds_room and not pod.deletion
            ]
            return not await self._cluster.client.try_write(evictions)
        except (Unavailable, ApiError):
            return False

    async def heal(self, *fault_ids: int) -> list[ActiveFault]:
        """Ends these faults or, given none, all. Returns once killed components are ready again."""
        with self._table.edit() as table:
            before = Faults(active=table.active, fired=dict(table.fired))
            healed = [active for active in table.active if not fault_ids or active.id in fault_ids]
            table.active = [active for active in table.active if active not in healed]
            for active in healed:
                table.fired.pop(active.id, None)
        struck = [
            active
            for active in healed
            if self._targets(active, before) or not isinstance(active.fault, ProcessFault)
        ]
        first_mark = len(self.marks)
        self.marks += [mark_of(active, before.fired.get(active.id), None) for active in struck]
        still_paused = self._paused(table)
        for name in self._paused(before):
            if name not in still_paused:
                await self._signal(name, signal.SIGCONT)
        if healed:
            await self._announce()
        for index, active in enumerate(struck, first_mark):
            await self._wait_recovered(active, before)
            self.marks[index] = mark_of(active, before.fired.get(active.id), now_s())
        return healed

    async def _wait_recovered(self, active: ActiveFault, before: Faults) -> None:
        if isinstance(active.fault, faults.Kill):
            for name in self._targets(active, before):
                await self._wait_ready(name)
        elif isinstance(active.fault, faults.DrainNodes) and not await self._uncordon(active):
            with self._table.edit() as table:
                table.active.append(active)  # Its nodes are still cordoned, so it is not over.

    async def _uncordon(self, drain: ActiveFault) -> bool:
        deadline_s = now_s() + _READY_TIMEOUT_S
        while now_s() < deadline_s:
            others = [one for one in self._table.read().active if isinstance(one.fault, faults.DrainNodes)]
            freed = (drain.nodes or frozenset()).difference(*(one.nodes or () for one in others))
            with suppress(Unavailable, ApiError):
                if await self._cordon(freed, False):
                    return True
            await asyncio.sleep(1)
        return False

    async def _cordon(self, nodes: frozenset[str] | tuple[()], cordoned: bool) -> bool:
        changes = {"spec": {"unschedulable": cordoned or None}}
        patches = [operations.patch(resources.NODES, name, changes) for name in sorted(nodes)]
        return all(error.code == 404 for error in (await self._cluster.client.try_write(patches)).values())

    def _targets(self, active: ActiveFault, table: Faults) -> list[str]:
        fault, firing = active.fault, table.fired.get(active.id)
        if not isinstance(fault, ProcessFault):
            return []
        if fault.point:
            return [] if firing is None else [firing.component]
        return [name for name in self._components if faults.names(fault.target, name)]

    def _paused(self, table: Faults) -> list[str]:
        pauses = (active for active in table.active if isinstance(active.fault, faults.Pause))
        return [name for active in pauses for name in self._targets(active, table)]

    def _is_active(self, active: ActiveFault) -> bool:
        return any(other.id == active.id for other in self._table.read().active)

    async def _wait(self, active: ActiveFault, end_s: float | None, done: Callable[[Faults], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None if end_s is None else end_s - now_s()):
                while self._is_active(active) and not done(self._table.read()):
                    await self._table.changed()

    async def _signal(self, name: str, number: signal.Signals) -> None:
        with suppress(TimeoutError):  # It is down already.
            async with asyncio.timeout(_SIGNAL_TIMEOUT_S):
                await self._cluster.send_signal(name, number)

    async def _announce(self) -> None:
        """One that is down reads the table when it starts, and a paused one is told when it resumes."""
        table = self._table.read()
        self._on_change(table.in_force())
        request, paused = SetFaultsRequest(json=encode_faults(table)), self._paused(table)

        async def tell(name: str) -> None:
            with suppress(Unavailable):
                await self._cluster.transport.call(name, methods.SET_FAULTS, request, _ANSWER_TIMEOUT_S)

        await asyncio.gather(*(tell(name) for name in self._components if name not in paused))

    async def _wait_ready(self, name: str) -> None:
        deadline_s = now_s() + _READY_TIMEOUT_S
        while now_s() < deadline_s:
            await asyncio.sleep(_READY_POLL_S)
            with suppress(Unavailable):
                if (await self._cluster.client.inspect(name, timeout_s=_ANSWER_TIMEOUT_S))["ready"]:
                    return


def mark_of(active: ActiveFault, firing: Firing | None, until_s: float | None) -> FaultMark:
    fault, since_s, target = active.fault, active.since_s, target_of(active.fault)
    if firing is not None and isinstance(fault, ProcessFault):
        since_s, target = firing.time_s, firing.component
    control_plane = not isinstance(fault, faults.NodeFault)
    return FaultMark(time=since_s, until=until_s, kind=fault.kind, target=target, control_plane=control_plane)
