"""What scheduler/queue/service.py does for the queue: its watch, its leases, its reports and its clock."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from muster.experiments.load.effects import Effect
from muster.experiments.lockstep.link import Link
from muster.experiments.lockstep.loop import Loop, StepSignal
from muster.experiments.lockstep.writes import Write, written_pods
from muster_core.config import ClusterConfig
from muster_core.model.bulk_write import BulkWrite
from muster_core.model.pod import RELEASED
from muster_core.model.resources import PODS
from muster_core.rpc import operations
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cycle.cycle import Terms
from scheduler.queue.entry import Entry
from scheduler.queue.observer import Observed
from scheduler.queue.watched import WatchedQueue
from scheduler.queue_client import LEASE_PODS

Granted = Callable[[list[Entry], Terms], None]


class QueueSide:
    def __init__(self, config: ClusterConfig, link: Link, loop: Loop) -> None:
        self._link, self._loop = link, loop
        self.watched = WatchedQueue(config, explains=False)
        self._queue = self.watched.queue
        self.strict = self._queue.strict
        self._work = StepSignal(loop)
        self._alarm_s = math.inf  # as of the start of the moment, or of the last tick
        link.watchers.append(self._observe)

    def lease(self, granted: Granted) -> None:
        queue = self._queue
        if entries := queue.lease(LEASE_PODS, self._loop.now_s):
            reservers = tuple([entry.key for entry in queue.reserving.reservers])
            terms = Terms(reservers, frozenset(queue.leasing.minimum_only()))
            self._loop.answer(partial(granted, entries, terms))
        else:
            self._work.append(partial(self.lease, granted))

    def report(self, scheduled: list[Entry], failures: list[tuple[Entry, Failure]], room_freed: bool) -> None:
        queue, now_s = self._queue, self._loop.now_s
        for entry in scheduled:
            queue.scheduled(entry, now_s)
        for entry, failure in failures:
            queue.failed(entry, failure, now_s)
        if room_freed:
            queue.room_freed(now_s)
        queue.reports_ended(now_s)
        self._changed()

    def set_alarm(self) -> float:
        """Call between two moments. Returns when `tick` is due."""
        self._alarm_s = self.watched.next_deadline_s() or math.inf
        return self._alarm_s

    def tick(self) -> None:
        now_s = self._loop.now_s
        # Nobody is told why they wait, but those that are gated give up their nominated nodes.
        released = [pod for entry in self._queue.tick(now_s) for pod in entry.pods if pod.nominated_node]
        effects = [operations.set_status(PODS, pod.key, RELEASED, if_unbound=True) for pod in released]
        self._write(effects + [operation for _, operation in self.watched.cleanup.due(now_s)])
        self._changed()
        self.set_alarm()

    def _observe(self, writes: list[Write]) -> None:
        observer, seen = self.watched.observer, Observed()
        for write in writes:
            if isinstance(write, BulkWrite):
                observer.take_bulk_write(write, seen)
            else:
                observer.take_object(*write, seen)
        observer.conclude(seen, self._link.seen)
        if marks := self.watched.act_on(seen, written_pods(writes), self._loop.now_s):
            self._write([operation for _, operation in marks])
        self._changed()

    def _write(self, effects: Sequence[Effect]) -> None:
        if effects:
            self._loop.soon(partial(self._link.write, effects, lambda refusals: None))

    def _changed(self) -> None:
        now_s = self._loop.now_s
        if self._work and self._queue.leasing.has_work(now_s):
            self._work.notify()
        if any(self.watched.timers) and (self.watched.next_deadline_s() or math.inf) <= now_s < self._alarm_s:
            self._alarm_s = now_s
            self._loop.soon(self.tick)
