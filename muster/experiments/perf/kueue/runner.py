"""Submits the workloads on time, ends each after its run time, and submits an evicted one again."""

import asyncio
import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.client.client import Client
from muster.experiments.load.pod_summary import pod_summary
from muster.experiments.perf.kueue import objects
from muster.experiments.perf.kueue.generator import Generator, Queue, Template, WorkloadSet, millicores
from muster.experiments.perf.kueue.results import Totals
from muster.runtime.errors import ClusterFailed
from muster_core.model.resources import PODS, key_of
from muster_core.rpc import operations
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change, Informer, with_progress
from muster_core.rpc.timers import Timers


class _Workload(NamedTuple):
    due_s: float  # since the first could be submitted
    name: str
    queue: Queue
    template: Template


@dataclass(eq=False)
class _Attempt:
    workload: _Workload
    evictions: int  # before it
    unbound: dict[str, None] = field(default_factory=dict)
    unfinished: dict[str, None] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)
    admitted_s: float = 0.0
    is_over: bool = False  # it has finished or been evicted, and its pods are being deleted


class Runner:
    """Without kubelets it ends pods by deleting them, as Kueue's runner ends its workloads itself."""

    def __init__(self, generator: Generator, client: Client, *, kubelets: bool, timeout_s: float) -> None:
        self._generator, self._client = generator, client
        self._kubelets, self._timeout_s = kubelets, timeout_s
        self._informer = Informer(client.transport, [PODS], self._on_changes, brief=True)
        self._attempts: dict[str, _Attempt] = {}  # by the key of each pod that is not known to be gone
        self._holding_since_s: dict[str, float] = {}  # by pod key
        self._ends = Timers()  # by the key of an attempt's first pod
        self._outbox: list[Operation] = []
        self._work = Signal()
        self._totals = Totals()
        self._submitted = self._finished = 0
        self._zero_s = self._progressed_s = 0.0

    async def run(self, report: Callable[[str], None] = lambda text: None) -> Totals:
        """Raises ApiError for an object that is refused, and ClusterFailed on a timeout."""
        start_s = now_s()
        try:
            async with asyncio.TaskGroup() as tasks:
                watch = tasks.create_task(self._informer.run())
                await self._client.create(*objects.setting(self._generator))
                await self._informer.reach(0)
                await self._drive(report)
                watch.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        self._totals.seconds = now_s() - start_s
        return self._totals

    async def _drive(self, report: Callable[[str], None]) -> None:
        self._zero_s = self._progressed_s = now_s()
        arrivals = _arrivals(self._generator)
        coming = next(arrivals, None)
        while coming or self._attempts:
            now = now_s()
            for key in self._ends.pop_due(now):
                self._finish(self._attempts[key], now)
            while coming and self._zero_s + coming.due_s <= now:
                self._submit(_Attempt(coming, 0))
                self._submitted += 1
                coming, self._progressed_s = next(arrivals, None), now
            if self._outbox:
                await self._send()
                continue
            state = f"{self._finished:,} of the {self._submitted:,} workloads so far have ended"
            report(state)
            if coming or self._holding_since_s:
                self._progressed_s = now
            elif now >= self._progressed_s + self._timeout_s:
                raise ClusterFailed(f"gave up after {self._timeout_s:g}s in which nothing ran: {state}")
            times = (coming and self._zero_s + coming.due_s, self._ends.next_s(), now + 1)
            await self._work.wait(min(filter(None, times)) - now)

    async def _send(self) -> None:
        batch, self._outbox = self._outbox, []
        for index, error in (await self._client.try_write(batch)).items():
            if not (batch[index].verb == Operation.DELETE and error.code == 404):
                raise error

    def _submit(self, attempt: _Attempt) -> None:
        _, name, queue, template = attempt.workload
        pods = objects.pods(queue, template, f"{name}-{attempt.evictions}", kubelets=self._kubelets)
        attempt.keys = list(map(key_of, pods))
        attempt.unbound, attempt.unfinished = dict.fromkeys(attempt.keys), dict.fromkeys(attempt.keys)
        self._attempts.update(dict.fromkeys(attempt.keys, attempt))
        self._outbox += map(operations.create, pods)

    def _on_changes(self, changes: list[Change]) -> None:
        now, first_end_s = now_s(), self._ends.next_s()
        for (_, key, data, deleted), progress in with_progress(changes, self._informer.progress):
            if (attempt := self._attempts.get(key)) is None:
                continue
            node, phase, _, terminating = pod_summary(data, progress)
            if node and key in attempt.unbound:
                self._bound(attempt, key, now)
            if deleted or phase in ("Succeeded", "Failed"):
                self._stopped(attempt, key, now)
            if deleted:
                del self._attempts[key]
            if attempt.is_over:
                continue
            if phase == "Succeeded":
                attempt.unfinished.pop(key, None)
                if not attempt.unfinished:
                    self._finish(attempt, now)
            elif deleted or terminating or phase == "Failed":
                self._clear_away(attempt)
                self._submit(_Attempt(attempt.workload, attempt.evictions + 1))
        if self._outbox or not self._attempts or self._ends.next_s() != first_end_s:
            self._work.notify()

    def _bound(self, attempt: _Attempt, key: str, now: float) -> None:
        del attempt.unbound[key]
        self._holding_since_s[key] = now
        if not attempt.unbound and not attempt.is_over:
            attempt.admitted_s = now
            if not self._kubelets:
                self._ends.set(attempt.keys[0], now + attempt.workload.template.runtime_ms / 1000)

    def _stopped(self, attempt: _Attempt, key: str, now: float) -> None:
        held_s = now - self._holding_since_s.pop(key, now)
        _, _, queue, template = attempt.workload
        self._totals.held[queue.kind.class_name] += held_s * millicores(template.request)

    def _finish(self, attempt: _Attempt, now: float) -> None:
        created_s, template = self._zero_s + attempt.workload.due_s, attempt.workload.template
        totals = self._totals.classes[template.class_name]
        totals.workloads += 1
        totals.evictions += attempt.evictions
        totals.to_admission_s += attempt.admitted_s - created_s
        totals.to_finish_s += now - created_s
        self._totals.pods += template.pods
        self._finished += 1
        self._clear_away(attempt)

    def _clear_away(self, attempt: _Attempt) -> None:
        attempt.is_over = True
        self._ends.cancel(attempt.keys[0])
        self._outbox += [operations.delete(PODS, key) for key in attempt.keys if key in self._attempts]


def _arrivals(generator: Generator) -> Iterator[_Workload]:
    """In order of time. Each set of each queue has a pace of its own."""

    def of_set(queue: Queue, number: int, given: WorkloadSet) -> Iterator[_Workload]:
        for turn in range(given.count * len(given.workloads)):
            template = given.workloads[turn % len(given.workloads)]
            due_s = (turn + 1) * given.creation_interval_ms / 1000
            yield _Workload(due_s, f"{template.class_name}-{number}-{turn}", queue, template)

    sets = (
        of_set(queue, number, given)
        for queue in generator.queues()
        for number, given in enumerate(queue.kind.workloads_sets)
    )
    return heapq.merge(*sets, key=lambda workload: workload.due_s)
