"""What scheduler/session.py does for a scheduler: it leases, runs cycles, commits their plans and reports."""

from functools import partial

from muster.experiments.lockstep.link import Link
from muster.experiments.lockstep.loop import Loop, Step, StepSignal
from muster.experiments.lockstep.queue_side import QueueSide
from muster.experiments.lockstep.writes import Write, written_pods
from muster_core.config import ClusterConfig
from muster_core.model.bulk_write import BulkWrite
from muster_core.rpc.generated.apiserver_pb2 import Refusal
from muster_core.rpc.generated.queue_pb2 import Failure
from muster_core.rpc.plans import Plan
from scheduler.binding.binding_cycle import status_after
from scheduler.binding.commit_pipeline import FALLEN, batch_size
from scheduler.configuration import load_profiles
from scheduler.cycle.cycle import Terms
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.outcome import Bind, Fail, Nominate, Outcome, Reserve
from scheduler.cycle.planner import forget
from scheduler.cycle.scheduler import Scheduler
from scheduler.framework.followers import Followers
from scheduler.gates import choose_parts
from scheduler.queue.entry import Entry
from scheduler.queue_client import failure_of

_SKIPPED = Failure(result=Failure.SKIPPED)
_Planned = tuple[Entry, Outcome, Plan]


class SchedulerSide:
    def __init__(self, config: ClusterConfig, queue: QueueSide, link: Link, loop: Loop) -> None:
        self._queue, self._link, self._loop = queue, link, loop
        profiles, metrics = load_profiles(config), SchedulerMetrics(lambda: loop.now_s)
        self._parts = choose_parts(config.feature_gates)
        self._scheduler = Scheduler(config, self._parts, profiles, metrics, explains=False)
        self._cache = self._scheduler.cache
        self._followers = Followers(profiles.values(), self._cache.state)
        self._planned: list[_Planned] = []  # and not yet sent
        self._in_flight = 0  # batches of plans
        self._committing_pods = 0
        self._nominating = 0  # plans
        self._scheduled: list[Entry] = []  # these four: for the next report
        self._failures: list[tuple[Entry, Failure]] = []
        self._version = 0
        self._room_freed = False
        self._plans_changed = StepSignal(loop, self._send_plans)
        self._news = StepSignal(loop, self._send_report)
        self._nominated, self._drained = StepSignal(loop), StepSignal(loop)
        self._lease = partial(queue.lease, self._schedule)
        link.watchers.append(self._observe)

    def ask_for_work(self) -> None:
        if self._committing_pods > self._parts.max_committing_pods:
            self._drained.append(self.ask_for_work)
        else:
            self._report(self._lease)

    def _observe(self, writes: list[Write]) -> None:
        cache, now_s = self._cache, self._loop.now_s
        for write in writes:
            if isinstance(write, BulkWrite):
                cache.take_bulk_write(write, now_s)
            else:
                cache.claims.observe(*write)
        cache.advance(self._link.seen)
        self._followers.follow(written_pods(writes), now_s)

    def _schedule(self, entries: list[Entry], terms: Terms) -> None:
        self._news.notify()
        skipping = False
        for entry in entries:
            if skipping:
                self._end(entry, _SKIPPED, 0)
                continue
            outcome = self._scheduler.schedule(entry.key, self._loop.now_s, terms)
            if isinstance(outcome, Bind):
                self._committing_pods += len(outcome.pods)
                self._submit((entry, outcome, outcome.plan))
                continue
            skipping = self._queue.strict
            if outcome.plan is None:
                self._end(entry, failure_of(outcome, outcome.status), self._link.seen)
            else:
                self._nominating += 1
                self._submit((entry, outcome, outcome.plan))
        if self._queue.strict and self._nominating:
            self._nominated.append(partial(self._loop.soon, self.ask_for_work))
        else:
            self.ask_for_work()

    # Commits

    def _submit(self, planned: _Planned) -> None:
        if not self._planned:
            self._plans_changed.notify()
        self._planned.append(planned)

    def _send_plans(self) -> None:
        while self._planned:
            plans = [one[2] for one in self._planned]
            if not (count := batch_size(plans, self._in_flight)):
                break
            batch, self._planned = self._planned[:count], self._planned[count:]
            self._in_flight += 1
            refusals: dict[int, Refusal] = {}
            commit = partial(self._link.ledger.commit, plans[:count], self._loop.now_s, refusals)
            self._loop.soon(partial(self._link.call, commit, partial(self._committed, batch, refusals)))
        self._plans_changed.append(self._send_plans)

    def _committed(self, batch: list[_Planned], refusals: dict[int, Refusal], version: int) -> None:
        if refusals:
            fallen = [one for one in self._planned if one[2].dependent]
            self._planned = [one for one in self._planned if not one[2].dependent]
            for entry, outcome, _ in fallen:
                self._answered(entry, outcome, FALLEN, version)
        for index, (entry, outcome, _) in enumerate(batch):
            self._answered(entry, outcome, refusals.get(index), version)
        self._in_flight -= 1
        self._plans_changed.notify()

    def _answered(self, entry: Entry, outcome: Outcome, refusal: Refusal | None, version: int) -> None:
        if isinstance(outcome, Bind):
            self._committing_pods -= len(outcome.pods)
            self._drained.notify()
            self._end(entry, None if refusal is None else self._give_up(outcome, refusal), version)
        else:
            ended = partial(self._nomination_ended, entry, outcome, refusal, version)
            self._loop.soon(partial(self._link.when_seen, version, ended) if refusal is None else ended)

    def _nomination_ended(
        self, entry: Entry, outcome: Nominate | Reserve | Fail, refusal: Refusal | None, version: int
    ) -> None:
        if refusal is None:
            forget(outcome, self._cache)  # The watch now says the same as was assumed.
            self._end(entry, failure_of(outcome, outcome.status), version)
        else:
            self._end(entry, self._give_up(outcome, refusal), version)
        self._nominating -= 1
        self._nominated.notify()

    def _give_up(self, outcome: Outcome, refusal: Refusal) -> Failure:
        forget(outcome, self._cache)
        self._room_freed = True
        return failure_of(outcome, status_after(refusal))

    # Reports

    def _end(self, entry: Entry, failure: Failure | None, version: int) -> None:
        if not (self._scheduled or self._failures):
            self._news.notify()
        if failure is None:
            self._scheduled.append(entry)
        else:
            self._failures.append((entry, failure))
        self._version = max(self._version, version)

    def _send_report(self) -> None:
        if self._scheduled or self._failures:
            self._report(partial(self._loop.answer, self._send_report))
        else:
            self._news.append(self._send_report)

    def _report(self, then: Step) -> None:
        scheduled, failures, room_freed = self._scheduled, self._failures, self._room_freed
        self._scheduled, self._failures, self._room_freed = [], [], False

        def take() -> None:
            self._queue.report(scheduled, failures, room_freed)
            then()

        self._loop.soon(partial(self._link.when_seen, self._version, take))
