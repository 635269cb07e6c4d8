"""A scenario's player that takes orders besides the timeline, and ends only when it is told to."""

import asyncio

from muster.checker.history import Ending
from muster.client.client import Client
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.player import Player
from muster.faults.table import FaultTable
from muster.runtime.simulation import Simulation
from muster_core.model.resources import Manifest
from muster_core.rpc.faults import Fault


class SteeredPlayer(Player):
    def __init__(self, cluster: Simulation, table: FaultTable, scenario: Scenario, seed: int) -> None:
        super().__init__(cluster, table, scenario, seed)
        self.cluster = cluster
        self._finishing = asyncio.Event()
        self._ending_orders: asyncio.Task[None] | None = None
        self._ordered: dict[int, asyncio.Task[None]] = {}  # the task that will heal each fault, by its id
        self._healing = asyncio.TaskGroup()

    @property
    def client(self) -> Client:
        """The checker hears of what it was told."""
        return self._client

    async def play(self, interrupt: asyncio.Event) -> Ending:
        async with self._healing:
            ending = await super().play(interrupt)
            for task in self._ordered.values():
                task.cancel()
        return ending

    async def inject(self, fault: Fault, nodes: list[Manifest]) -> int:
        active = await self.injector.inject(fault, nodes)
        self._injected.append(active)
        self._ordered[active.id] = self._healing.create_task(self.injector.heal_when_due(active))
        return active.id

    def finish(self) -> None:
        if self._ordered and not self._finishing.is_set():
            self._ending_orders = self._healing.create_task(self._heal_ordered())
        self._finishing.set()

    async def _heal_ordered(self) -> None:
        await self._finish_timed(self._ordered)
        self._note_unfired(*self._ordered)
        await self.injector.heal(*self._ordered)

    async def _heal_all(self) -> None:
        """The timeline's, for those that were ordered last until they are healed."""
        if not self._ordered:
            await super()._heal_all()
        elif planned := [one.id for one in self._table.read().active if one.id not in self._ordered]:
            self._note_unfired(*planned)
            await self.injector.heal(*planned)

    async def _settle(self) -> Ending:
        await self._finishing.wait()
        if self._ending_orders is not None:
            await self._ending_orders
        return await super()._settle()
