"""Plays a scenario on a cluster, real or simulated: the timeline, then healing, then the wait for rest."""

import asyncio
import math
import sys
from contextlib import suppress
from itertools import groupby
from random import Random
from typing import Any

from muster.checker.history import Ending
from muster.client.client import Client
from muster.client.manifests import apply_items, read_items
from muster.client.metrics import scrape
from muster.experiments.failures.crasher import Crasher
from muster.experiments.load.driver import Driver
from muster.experiments.load.job import Submission
from muster.experiments.load.synthetic import draw_jobs
from muster.experiments.scenario.acks import AckRecorder
from muster.experiments.scenario.format import Expectation, Scenario
from muster.experiments.scenario.observer import Observer
from muster.experiments.scenario.study import LiveCollector, is_checked
from muster.experiments.scenario.workload import Action, actions, gang_submissions, inline_warnings
from muster.faults.injector import Cluster, Injector, ends_by_itself, target_of
from muster.faults.network import FaultyTransport
from muster.faults.table import Faults, FaultTable
from muster.runtime.host import role_of
from muster_core.model import resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.pod import Pod
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.faults import CLIENT, ActiveFault, NodeFault, ProcessFault, crashed_nodes
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.transport import APISERVER, CONTROLLERS, Unavailable, component_names

_QUIET_S = 2.0
_QUIET_AFTER_FAULTS_S = 6.0  # longer than a component waits before it repeats a refused write
_OPEN_FAULTS_S = 60.0  # past the timeline, the longest that a fault without `for` waits for quiet
_BUSY_POLL_S = 1.0
_MAX_REFUSALS = 100


class Player:
    def __init__(self, cluster: Cluster, table: FaultTable, scenario: Scenario, seed: int) -> None:
        self._cluster = cluster
        self._table = table
        self._scenario = scenario
        self.seed = seed
        self._link = FaultyTransport(CLIENT, cluster.transport, Random(f"{seed}/{CLIENT}"))
        self.recorder = AckRecorder(self._link)
        # Every fault is healed in the end, so the client never has to give up.
        self.live = None if is_checked(scenario) else LiveCollector(scenario, cluster.transport)
        self._client = Client(self._link if self.live else self.recorder, attempts=sys.maxsize)
        self.injector = Injector(cluster, table, self._on_faults)
        self._crashed: set[str] = set()  # by the timeline's faults
        self.observer = Observer(cluster.transport)
        self.submissions: list[Submission] = []
        for submission in gang_submissions(scenario):
            self._on_submit(submission)
        self._driver = Driver(
            self._client,
            draw_jobs(scenario.jobs, seed, scenario.rate_scale),
            kubelets=cluster.config.node_agents > 0,
            on_submit=self._on_submit,
            on_refusal=self._job_refused,
        )
        self.crasher = None
        if scenario.failures is not None:
            self.crasher = Crasher(self._client, scenario.failures, cluster.config, seed, self._driver)
        self._staged = asyncio.Event()  # set once the writes of time 0 are made
        self._injected: list[ActiveFault] = []
        self._next_step_s = 0.0  # writes wait for the faults of their own time
        self._stepped = Signal()
        self.start_s = now_s()
        self.stage = "starting"
        self.unmet: list[str] = []
        self.refusals: list[str] = []
        self.notes = inline_warnings(scenario)
        self.last_version: int | None = None  # the write that the ending describes

    async def play(self, interrupt: asyncio.Event) -> Ending:
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self.observer.informer.run())
            playing = tasks.create_task(self._play())
            driving = tasks.create_task(self._drive())
            collecting = tasks.create_task(self._collect())
            interrupted = tasks.create_task(interrupt.wait())
            await asyncio.wait([playing, interrupted], return_when=asyncio.FIRST_COMPLETED)
            for task in (watching, playing, driving, collecting, interrupted):
                task.cancel()
        self._link.close()
        self.notes += self._driver.notes()
        if self.crasher is not None:
            self.crasher.stop(repair=False)
            self.notes += self.crasher.crashes.notes()
        if not playing.cancelled():
            return playing.result()
        await self.injector.heal()
        return await self._ending(settled=False)

    def pods(self) -> list[Pod]:
        return self.observer.pods()

    def failures(self) -> dict[str, Any] | None:
        """What the failure model did."""
        return self.crasher.crashes.results() if self.crasher else None

    async def metrics(self) -> str:
        """The Prometheus page."""
        return (await scrape(self._cluster.client, component_names(self._cluster.config))).decode()

    async def _play(self) -> Ending:
        await self.observer.informer.reach(0)
        if self.live is not None:
            await self.live.informer.reach(0)
            self.live.start_s = now_s()
        self.start_s, self.stage = now_s(), "running"
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._feed())
            faults = await self._follow_timeline(tasks)
            await self._wait_until_healing(faults)
            self.stage = "healing"
            await self._heal_all()
        if self.crasher is not None:
            self.stage = "running"
            await self.crasher.play_out(self._scenario.duration)
        if self._scenario.jobs:
            await self._driver.wait_arrived()
        self.stage = "settling"
        ending = await self._settle()
        self._expect(self._scenario.expect, "at the end")
        return ending

    async def _heal_all(self) -> None:
        self._note_unfired()
        await self.injector.heal()

    async def _drive(self) -> None:
        def on_changes(changes: list[Change]) -> None:
            self._driver.on_changes(changes, informer.progress)
            if self.crasher is not None:
                self.crasher.on_changes(changes, informer.progress)

        if self._scenario.jobs or self.crasher is not None:
            await self._staged.wait()
            informer = Informer(self._cluster.transport, [resources.NODES, resources.PODS], on_changes)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(informer.run())
                await informer.reach(0)
                if self.crasher is not None:
                    await self.crasher.begin(self.start_s)
                    tasks.create_task(self.crasher.run())
                await self._driver.run(self.start_s)

    async def _collect(self) -> None:
        if self.live is not None:
            await self.live.informer.run()

    def _on_submit(self, submission: Submission) -> None:
        (self.submissions.append if self.live is None else self.live.collector.expect)(submission)

    def _on_faults(self, faults: list[ActiveFault]) -> None:
        self._link.set_faults(faults)
        before, self._crashed = self._crashed, crashed_nodes(faults)
        for node in sorted(self._crashed - before):
            self._driver.node_crashed(node)
        for node in sorted(before - self._crashed):
            self._driver.node_repaired(node)

    async def _follow_timeline(self, tasks: asyncio.TaskGroup) -> dict[int, asyncio.Task[None]]:
        """Returns the task that will heal each fault, by its id."""
        faults = {}
        for step in sorted(self._scenario.timeline, key=lambda step: step.at):
            self._reach_step(step.at)
            await self._sleep_until(step.at)
            self._expect(step.expect, f"at {step.at:g}s")
            if step.heal and (ids := [active.id for active in self._table.read().active]):
                self._note_unfired()
                tasks.create_task(self.injector.heal(*ids))
                await asyncio.sleep(0)
            if step.fault is not None:
                active = await self.injector.inject(step.fault, self._nodes(step.fault, step.at))
                self._injected.append(active)
                faults[active.id] = tasks.create_task(self.injector.heal_when_due(active))
        self._reach_step(math.inf)
        return faults

    def _nodes(self, fault: object, at_s: float) -> list[dict[str, Any]]:
        """As observed, for the API server may be away, and with those that are due this very moment."""
        if not isinstance(fault, NodeFault):
            return []
        scenario = self._scenario
        due = [item for step in scenario.timeline if step.at == at_s for item in step.apply]
        manifests = []
        for item in due + (scenario.manifests if at_s == 0 else []):
            manifests += [one.manifest for one in read_items([item])] if isinstance(item, str) else [item]
        return self.observer.nodes() + [manifest for manifest in manifests if manifest["kind"] == "Node"]

    def _reach_step(self, at_s: float) -> None:
        self._next_step_s = at_s
        self._stepped.notify()

    async def _feed(self) -> None:
        for at_s, due in groupby(actions(self._scenario), key=lambda action: action.at_s):
            if at_s:
                self._staged.set()
            await self._sleep_until(at_s)
            while self._next_step_s <= at_s:
                await self._stepped.wait()
            for is_file, run in groupby(due, key=lambda action: isinstance(action.writes, str)):
                await (self._apply_files if is_file else self._write)(list(run))
        self._staged.set()

    async def _write(self, due: list[Action]) -> None:
        writes = [
            (action.field, write)
            for action in due
            if not isinstance(action.writes, str)
            for write in action.writes
        ]
        for index, error in (await self._client.try_write(write for _, write in writes)).items():
            self._refused(writes[index][0], error.message)

    async def _apply_files(self, due: list[Action]) -> None:
        for action in due:
            try:
                await apply_items(self._client, read_items([str(action.writes)]), self.notes.append)
            except BadInput as error:
                self._refused(action.field, str(error))

    def _job_refused(self, error: ApiError) -> None:
        self._refused("jobs", error.message)

    def _refused(self, field: str, message: str) -> None:
        if len(self.refusals) < _MAX_REFUSALS:
            self.refusals.append(f"{field}: {message}")

    async def _wait_until_healing(self, faults: dict[int, asyncio.Task[None]]) -> None:
        """Returns when it is time to heal whatever is still active."""
        scenario = self._scenario
        if scenario.duration is not None:
            return await self._sleep_until(scenario.duration)
        await self._sleep_until(
            max((one.at + (one.count - 1) * one.every for one in scenario.gangs), default=0)
        )
        if scenario.jobs:
            await self._driver.wait_arrived()
        await self._finish_timed(faults)
        if self._table.read().active:
            await self._wait_quiet(_OPEN_FAULTS_S)
        return await self._finish_timed(faults)  # A crash point may have been reached meanwhile.

    async def _wait_quiet(self, longest_s: float) -> None:
        since_s = now_s()
        while True:
            end_s = min(max(self.observer.changed_s, since_s) + self._quiet_s(), since_s + longest_s)
            if end_s <= now_s():
                return
            await self.observer.changed.wait(end_s - now_s())

    async def _finish_timed(self, faults: dict[int, asyncio.Task[None]]) -> None:
        for active in self._injected:
            timed = active.id in faults and ends_by_itself(active.fault)
            if timed and not _awaits_crash_point(active, self._table.read()):
                await asyncio.wait([faults[active.id]])

    def _note_unfired(self, *fault_ids: int) -> None:
        """Of these faults or, given none, of all."""
        table = self._table.read()
        for active in table.active:
            if fault_ids and active.id not in fault_ids:
                continue
            if isinstance(fault := active.fault, ProcessFault) and _awaits_crash_point(active, table):
                self.notes.append(
                    f"the {fault.kind} never struck: {target_of(fault)} did not reach {fault.point}"
                )

    def _quiet_s(self) -> float:
        if self._scenario.quiet_for is not None:
            return self._scenario.quiet_for
        return _QUIET_AFTER_FAULTS_S if self._injected else _QUIET_S

    async def _settle(self) -> Ending:
        since_s = now_s()
        deadline_s = since_s + self._scenario.settle_timeout
        while True:
            changed_s = self.observer.changed_s
            quiet_s = now_s() - max(changed_s, since_s)
            if quiet_s < self._quiet_s() and now_s() < deadline_s:
                await asyncio.sleep(max(self._quiet_s() - quiet_s, 1e-3))
                continue
            if self._scenario.until_finished and self._scenario.jobs and self._driver.busy:
                await self._driver.wait_drained(0)
                deadline_s = now_s() + self._scenario.settle_timeout
                continue
            if self._scenario.until_finished and (run_s := self.observer.longest_run_s()) is not None:
                await self.observer.changed.wait(run_s + self._scenario.settle_timeout)
                if self.observer.changed_s != changed_s:
                    deadline_s = max(deadline_s, now_s() + self._scenario.settle_timeout)
                    continue
            ending = await self._ending(settled=True)
            if busy_s := (ending.components[CONTROLLERS] or {}).get("busyFor"):  # as while nodes start
                await self.observer.changed.wait(busy_s + _BUSY_POLL_S)
                deadline_s = max(deadline_s, now_s() + self._scenario.settle_timeout)
                continue
            # The ending is taken in several calls. It holds only if nothing was written meanwhile.
            await asyncio.sleep(0.2)
            if self.observer.changed_s == changed_s and self._at_rest(ending, quiet_s):
                return ending
            if now_s() >= deadline_s:
                self._note_no_rest()
                # One that stands still is judged as it is. One that still moves has no final state.
                still = self.observer.changed_s == changed_s and quiet_s >= self._quiet_s()
                return ending if still else await self._ending(settled=False)
            await asyncio.sleep(_BUSY_POLL_S)

    def _note_no_rest(self) -> None:
        self.notes.append(f"the cluster did not come to rest in {self._scenario.settle_timeout:g}s")

    def _at_rest(self, ending: Ending, quiet_s: float) -> bool:
        config = self._cluster.config
        for status in ending.components.values():
            if not (status and status["ready"]) or any(map(status.get, ("leased", "assumed", "unsent"))):
                return False
            if status.get("active") and not status.get("blocked"):
                return False
            if status.get("backoff") and quiet_s < 2 * config.queue.max_backoff:
                return False
        may_be_partial = self._injected and config.schedulers and not config.feature_gates.atomic_gang_bind
        if may_be_partial and quiet_s < config.scheduling.partial_gang_timeout + _QUIET_S:
            return False
        return not self.observer.has_stopping_pods()

    async def _ending(self, settled: bool) -> Ending:
        async def ask(name: str, topic: str) -> Any:
            with suppress(Unavailable):
                return await self._cluster.client.inspect(name, topic)

        names = component_names(self._cluster.config)
        components = {name: await ask(name, "status") for name in names}
        caches = {name: await ask(name, "cache") for name in names if role_of(name) == "scheduler"}
        self.last_version = (components[APISERVER] or {}).get("version") if settled else None
        caches = {name: cache for name, cache in caches.items() if cache is not None}
        return Ending(time=now_s(), settled=settled, components=components, caches=caches)

    def _expect(self, expectations: list[Expectation], when: str) -> None:
        self.unmet += [f"{when}: {text}" for one in expectations for text in self.observer.unmet(one)]

    async def _sleep_until(self, at_s: float) -> None:
        if (delay_s := self.start_s + at_s - now_s()) > 0:
            await asyncio.sleep(delay_s)


def _awaits_crash_point(active: ActiveFault, table: Faults) -> bool:
    waits = isinstance(active.fault, ProcessFault) and bool(active.fault.point)
    return waits and active in table.active and active.id not in table.fired
