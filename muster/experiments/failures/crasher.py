"""Plays a failure model on a cluster, real or simulated."""

import asyncio
import math
from collections.abc import Sequence
from typing import Any

import msgspec

from muster.client.client import Client
from muster.experiments.failures.fleet import Fleet
from muster.experiments.failures.outages import Outages
from muster.experiments.failures.recorded import load_fault_trace
from muster.experiments.failures.settings import Failures, mean_s
from muster.experiments.load.driver import Driver
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.pod import Progress
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.informer import Change, with_progress
from muster_core.rpc.timers import Timers

_CLOCK_STEP_S = 1e-6
_RETRY_S = 0.05  # for the watch to bring the version of a node that a write conflicted with
_REPAIRS_OF_PATIENCE = 50


class Crasher:
    """Feed `on_changes` from a watch on nodes and pods. Then `begin`, and `run`."""

    def __init__(
        self, client: Client, failures: Failures, config: ClusterConfig, seed: int, driver: Driver
    ) -> None:
        self._client = client
        self._failures = failures
        self._seed = seed
        self._driver = driver
        self._trace = None if failures.trace is None else load_fault_trace(failures.trace)
        given_s = failures.notice_takes
        self._notice_s = config.node_lifecycle.grace_period if given_s is None else given_s
        self._fleet = Fleet(failures)
        self._outages = Outages(failures, seed, {})
        self._new: dict[str, dict[str, str]] = {}  # nodes that have no outages planned yet, with their labels
        self._notices = Timers()  # by node
        self._work = Signal()
        self._start_s = now_s()
        self._begun = asyncio.Event()
        self._stopped = self._stalled = False

    def patience_s(self) -> float:
        """How long jobs may stand still and yet be waiting for a repair."""
        if self._trace is not None:
            return max(self._trace.end_s - self._now_s(), 0.0)
        repairs = [
            takes for one in self._failures.groups().values() for takes in (one.repair_takes, one.rack_repair)
        ]
        return _REPAIRS_OF_PATIENCE * max(mean_s(takes) for takes in repairs if takes is not None)

    def results(self) -> dict[str, Any]:
        """Once it has stopped."""
        return {"outages": self._outages.count, "node_down_s": round(self._outages.down_s(0.0), 3)}

    def notes(self) -> list[str]:
        if self._stalled:
            return [f"the run ended because no job had run for {_REPAIRS_OF_PATIENCE} times the repair time"]
        recorded = 0 if self._trace is None else sum(map(len, self._trace.outages.values()))
        if (left := recorded - self._outages.count) <= 0:
            return []
        return [f"{left:,} of the fault trace's {recorded:,} outages come after the end, and are left out"]

    def on_changes(self, changes: list[Change], progress: Sequence[Progress] = ()) -> None:
        fleet = self._fleet
        for (resource, key, data, deleted), moved in with_progress(changes, progress):
            if resource == resources.PODS:
                fleet.set_pod(key, data, deleted, moved)
            elif resource == resources.NODES and deleted:
                self._remove(key)
            elif resource == resources.NODES and (labels := fleet.set_node(key, data)) is not None:
                self._new[key] = labels
        if fleet.has_writes or self._new:
            self._work.notify()

    async def begin(self, start_s: float) -> None:
        """`start_s` is the Unix time of time 0. Returns once the spares are set aside. Raises BadInput."""
        self._start_s = start_s
        if self._trace is not None:
            nodes = [msgspec.json.decode(data) for data in self._fleet.nodes.values()]
            self._outages = Outages(self._failures, self._seed, self._trace.on(nodes))
        self._add_new_nodes(0.0)
        self._fleet.choose_spares()
        await self._write()
        self._begun.set()

    async def run(self) -> None:
        while True:
            self._take_due()
            if self._fleet.has_writes:
                await self._write()
                continue
            next_s = min(self._outages.next_s(), self._notices.next_s() or math.inf)
            await self._work.wait(None if next_s == math.inf else next_s - self._now_s())

    async def play_out(self, duration_s: float | None) -> None:
        """Stops at the duration; without one at the end of the trace; and without that after the last job."""
        await self._begun.wait()
        if duration_s is None and self._trace is None:
            await self._driver.wait_drained(self.patience_s())
            self._stalled = self._driver.wanting
            self.stop(repair=False)
            return
        if duration_s is None and self._trace is not None:
            duration_s = self._trace.end_s + _RETRY_S
        await asyncio.sleep(max((duration_s or 0.0) - self._now_s(), 0.0))
        self.stop(repair=True)

    def stop(self, *, repair: bool) -> None:
        """No node fails after this. With `repair`, those that are down come back now."""
        if self._begun.is_set():
            self._take_due()
        self._stopped = True
        for node in self._outages.stop(self._now_s()):
            if repair:
                self._repair(node)
        self._work.notify()

    def _now_s(self) -> float:
        return now_s() - self._start_s

    def _take_due(self) -> None:
        now = self._now_s()
        self._add_new_nodes(now)
        for node, down in self._outages.pop_due(now + _CLOCK_STEP_S):
            if down:
                self._driver.node_crashed(node)
                self._notices.set(node, now + self._notice_s)
            else:
                self._repair(node)
        for node in self._notices.pop_due(now + _CLOCK_STEP_S):
            self._fleet.notice(node)

    def _add_new_nodes(self, at_s: float) -> None:
        if self._new and not self._stopped:
            self._outages.add_nodes(self._new, at_s)
        self._new = {}

    def _repair(self, node: str) -> None:
        self._notices.cancel(node)
        self._fleet.repair(node)
        self._driver.node_repaired(node)

    def _remove(self, node: str) -> None:
        if node in self._outages.down:
            self._driver.node_repaired(node)
        self._new.pop(node, None)
        self._notices.cancel(node)
        self._outages.remove_node(node, self._now_s())
        self._fleet.remove_node(node)

    async def _write(self) -> None:
        patches = self._fleet.node_writes(now_s())
        refusals = await self._client.try_write(patches)
        for index in refusals:
            self._fleet.refused(patches[index].key)
        await self._client.try_write(self._fleet.pod_writes())  # One that is refused has gone meanwhile.
        if refusals:
            await asyncio.sleep(_RETRY_S)
