"""Jumps to whatever is due next, and runs that moment's steps."""

import math
from collections.abc import Callable, Iterator

from muster.experiments.failures.crashes import Crashes
from muster.experiments.failures.settings import Failures
from muster.experiments.load.submitter import CLOCK_STEP_S, Submitter
from muster.experiments.lockstep.failure_side import FailureSide
from muster.experiments.lockstep.ledger import Ledger
from muster.experiments.lockstep.link import Link
from muster.experiments.lockstep.load_side import LoadSide, OnRefusal
from muster.experiments.lockstep.loop import Loop
from muster.experiments.lockstep.queue_side import QueueSide
from muster.experiments.lockstep.scheduler_side import SchedulerSide
from muster.experiments.lockstep.writes import Write
from muster.experiments.results.collector import Collector
from muster_core.config import ClusterConfig
from muster_core.model.bulk_write import BulkWrite
from muster_core.model.resources import POD_GROUPS
from muster_core.rpc.clock import SHORTEST_WAIT_S
from scheduler.queue.entry import BACKOFF

Moments = Iterator[None]  # Taking an item runs a moment.


class Lockstep:
    def __init__(
        self,
        config: ClusterConfig,
        ledger: Ledger,
        submitter: Submitter,
        on_refusal: OnRefusal,
        collector: Collector,
        start_s: float,
    ) -> None:
        """`start_s` is the Unix time of the jobs' time 0."""
        self._config, self._submitter, self._collector, self._start_s = config, submitter, collector, start_s
        self._loop = loop = Loop(start_s)
        self._link = link = Link(ledger, loop)
        self._queue = QueueSide(config, link, loop)
        self._scheduler = SchedulerSide(config, self._queue, link, loop)
        self._load = LoadSide(submitter, on_refusal, link, loop)
        self._failures: FailureSide | None = None
        self.changed_s = start_s  # the time of the last write
        link.watchers.append(self._collect)

    @property
    def now_s(self) -> float:
        return self._loop.now_s

    @property
    def backing_off(self) -> bool:
        return bool(self._queue.watched.queue.counts[BACKOFF])

    def add_failures(self, failures: Failures, seed: int) -> Crashes:
        """Before `begin`."""
        crashes = Crashes(failures, self._config, seed, self._load)
        self._failures = FailureSide(crashes, self._link, self._loop)
        return crashes

    def begin(self) -> None:
        """Runs the first moment."""
        self._link.begin()
        self._scheduler.ask_for_work()
        if self._failures is None:
            self._loop.soon(self._load.begin)
        else:
            self._failures.begin(lambda: self._loop.soon(self._load.begin))
        self._loop.run()

    def until(self, limit_s: Callable[[], float]) -> Moments:
        """Leaves the clock at the limit, which may be infinite only while something is sure to be due."""
        while self._advance(end_s := limit_s()):
            yield
        self._loop.move_to(max(end_s, self.now_s))

    def until_time(self, end_s: float) -> Moments:
        return self.until(lambda: end_s)

    def until_arrived(self) -> Moments:
        return self.until(lambda: math.inf if self._submitter.arriving else -math.inf)

    def until_drained(self, patience_s: float) -> Moments:
        """Until every job has ended, or for `patience_s` none has run and none has been due."""
        submitter, give_up_s = self._submitter, math.inf

        def limit_s() -> float:
            nonlocal give_up_s
            if submitter.busy:
                give_up_s = math.inf
            else:
                give_up_s = min(give_up_s, self.now_s + patience_s) if submitter.wanting else -math.inf
            return give_up_s

        return self.until(limit_s)

    def stop_failures(self, *, repair: bool) -> None:
        assert self._failures is not None
        self._failures.stop(repair=repair)
        self._loop.run()

    def metrics(self) -> str:
        """The queue's. A scheduler's would time its cycles and binds, which take no virtual time."""
        return self._queue.watched.render_metrics()

    def _advance(self, limit_s: float) -> bool:
        """Runs the next moment. False if there is none up to the limit."""
        loop, failures = self._loop, self._failures
        alarm_s, step_s = self._queue.set_alarm(), self._start_s + self._submitter.next_s()
        failure_s = math.inf if failures is None else self._start_s + failures.next_s()
        if (next_s := min(alarm_s, step_s, failure_s)) > limit_s:
            return False
        assert next_s < math.inf
        loop.move_to(max(next_s, loop.now_s + SHORTEST_WAIT_S))
        due_s = loop.now_s + CLOCK_STEP_S
        if alarm_s <= due_s:
            loop.soon(self._queue.tick)
        if failures is not None and failure_s <= due_s:
            failures.wake()
        if step_s <= due_s:
            self._load.wake()
        loop.run()
        return True

    def _collect(self, writes: list[Write]) -> None:
        self.changed_s, time_s = self._loop.now_s, self._loop.elapsed_s
        for write in writes:
            if isinstance(write, BulkWrite):
                self._collector.take_bulk_write(time_s, write)
            elif write.resource != POD_GROUPS:  # The submissions have told of those.
                self._collector.take_object(time_s, *write)
