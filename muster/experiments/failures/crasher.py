"""Plays a failure model on a cluster, real or simulated."""

import asyncio
import math
from collections.abc import Sequence

from muster.client.client import Client
from muster.experiments.failures.crashes import RETRY_S, Crashes
from muster.experiments.failures.settings import Failures
from muster.experiments.load.driver import Driver
from muster_core.config import ClusterConfig
from muster_core.model.pod import Progress
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.informer import Change


class Crasher:
    """Feed `on_changes` from a watch on nodes and pods. Then `begin`, and `run`."""

    def __init__(
        self, client: Client, failures: Failures, config: ClusterConfig, seed: int, driver: Driver
    ) -> None:
        self._client = client
        self._driver = driver
        self.crashes = Crashes(failures, config, seed, driver)
        self._work = Signal()
        self._start_s = now_s()
        self._begun = asyncio.Event()

    def patience_s(self) -> float:
        return self.crashes.patience_s(self._now_s())

    def on_changes(self, changes: list[Change], progress: Sequence[Progress] = ()) -> None:
        self.crashes.take_changes(changes, progress, self._now_s())
        if self.crashes.has_work:
            self._work.notify()

    async def begin(self, start_s: float) -> None:
        """`start_s` is the Unix time of time 0. Returns once the spares are set aside. Raises BadInput."""
        self._start_s = start_s
        self.crashes.begin()
        await self._write()
        self._begun.set()

    async def run(self) -> None:
        while True:
            self.crashes.step(self._now_s())
            if self.crashes.fleet.has_writes:
                await self._write()
                continue
            next_s = self.crashes.next_s()
            await self._work.wait(None if next_s == math.inf else next_s - self._now_s())

    async def play_out(self, duration_s: float | None) -> None:
        await self._begun.wait()
        if (end_s := self.crashes.end_s(duration_s)) is None:
            await self._driver.wait_drained(self.patience_s())
            self.crashes.stalled = self._driver.wanting
        else:
            await asyncio.sleep(max(end_s - self._now_s(), 0.0))
        self.stop(repair=end_s is not None)

    def stop(self, *, repair: bool) -> None:
        if self._begun.is_set():
            self.crashes.step(self._now_s())
        self.crashes.stop(self._now_s(), repair=repair)
        self._work.notify()

    def _now_s(self) -> float:
        return now_s() - self._start_s

    async def _write(self) -> None:
        fleet = self.crashes.fleet
        patches = fleet.node_writes(now_s())
        refusals = await self._client.try_write(patches)
        for index in refusals:
            fleet.refused(patches[index].key)
        await self._client.try_write(fleet.pod_writes())  # One that is refused has gone meanwhile.
        if refusals:
            await asyncio.sleep(RETRY_S)
