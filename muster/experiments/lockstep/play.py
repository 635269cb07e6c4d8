"""Jumps to whatever is due next, and runs that moment's steps."""

import math
from functools import partial

from muster.client.client import BATCH_OPERATIONS
from muster.experiments.load.effects import Effect, in_batches
from muster.experiments.load.submitter import CLOCK_STEP_S, Submitter
from muster.experiments.lockstep.ledger import Ledger, Write
from muster.experiments.lockstep.link import Link
from muster.experiments.lockstep.loop import Loop, StepSignal
from muster.experiments.lockstep.queue_side import QueueSide
from muster.experiments.lockstep.scheduler_side import SchedulerSide
from muster.experiments.results.collector import Collector
from muster_core.config import ClusterConfig
from muster_core.model.bulk_write import BulkWrite
from muster_core.model.resources import POD_GROUPS
from muster_core.rpc.clock import SHORTEST_WAIT_S
from scheduler.queue.entry import BACKOFF


class Lockstep:
    def __init__(
        self,
        config: ClusterConfig,
        ledger: Ledger,
        submitter: Submitter,
        collector: Collector,
        start_s: float,
    ) -> None:
        """`start_s` is the Unix time of the jobs' time 0."""
        self._submitter, self._collector, self._start_s = submitter, collector, start_s
        self._loop = loop = Loop(start_s)
        self._link = link = Link(ledger, loop)
        self._queue = QueueSide(config, link, loop)
        self._scheduler = SchedulerSide(config, self._queue, link, loop)
        self._load_changed = StepSignal(loop, self._submit)
        self._unsent: list[list[Effect]] = []  # the next batch last
        self.changed_s = start_s  # the time of the last write
        link.watchers.append(self._observe)

    @property
    def now_s(self) -> float:
        return self._loop.now_s

    @property
    def backing_off(self) -> bool:
        return bool(self._queue.watched.queue.counts[BACKOFF])

    def begin(self) -> None:
        """Runs the first moment."""
        self._link.begin()
        self._scheduler.ask_for_work()
        self._submitter.begin()
        self._load_changed.notify()
        self._loop.run()

    def advance(self, limit_s: float) -> bool:
        """Runs the next moment. False if there is none up to the limit.

        The limit may be infinite only while something is sure to be due.
        """
        loop = self._loop
        alarm_s, step_s = self._queue.set_alarm(), self._start_s + self._submitter.next_s()
        if (next_s := min(alarm_s, step_s)) > limit_s:
            return False
        assert next_s < math.inf
        loop.now_s = max(next_s, loop.now_s + SHORTEST_WAIT_S)
        if alarm_s <= loop.now_s + CLOCK_STEP_S:
            loop.soon(self._queue.tick)
        if step_s <= loop.now_s + CLOCK_STEP_S:
            self._load_changed.notify()
        loop.run()
        return True

    def metrics(self) -> str:
        """The queue's. A scheduler's would time its cycles and binds, which take no virtual time."""
        return self._queue.watched.render_metrics()

    def _submit(self, version: int = 0) -> None:
        submitter, now_s = self._submitter, self._loop.now_s
        if not self._unsent:
            submitter.step(now_s - self._start_s)
            if submitter.outbox:
                self._unsent = in_batches(submitter.outbox, BATCH_OPERATIONS)[::-1]
                submitter.outbox.clear()
        if self._unsent:
            self._link.call(partial(self._link.ledger.carry_out, self._unsent.pop(), now_s), self._submit)
        else:
            self._load_changed.append(self._submit)

    def _observe(self, writes: list[Write]) -> None:
        self.changed_s = self._loop.now_s
        time_s = self.changed_s - self._start_s
        for write in writes:
            if isinstance(write, BulkWrite):
                self._collector.take_bulk_write(time_s, write)
                self._submitter.take_bulk_write(write, time_s)
            elif write.resource != POD_GROUPS:  # The submissions have told of those.
                self._collector.take_object(time_s, *write)
        if self._submitter.conclude(time_s):
            self._load_changed.notify()
