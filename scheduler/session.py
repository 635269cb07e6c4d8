"""A scheduler's main loop: lease units, run a cycle for each, start its binding, and report how it ended.

A session ends when the queue or the API server drops it, or stays away. The next one starts afresh.
"""

import asyncio
import dataclasses
from collections.abc import Callable

from muster_core.rpc.clock import now_s, stopwatch
from muster_core.rpc.generated.queue_pb2 import Failure, LeaseResponse
from muster_core.rpc.informer import Informer
from muster_core.rpc.tracing import Kind
from muster_core.rpc.transport import Context
from scheduler.binding.attempt import Attempt
from scheduler.binding.binding_cycle import BindingCycle
from scheduler.binding.commit_pipeline import CommitPipeline
from scheduler.cache.grouping import LONE_POD, waiting_pods
from scheduler.conditions import Conditions
from scheduler.cycle.cycle import Terms
from scheduler.cycle.outcome import Bind, Fail, Outcome, Status
from scheduler.cycle.scheduler import Scheduler
from scheduler.queue_client import QueueClient

# Called when an attempt ends, with the cycle's outcome and a status that is None if the pods are bound.
OnDecision = Callable[[Outcome, Status | None], None]

_YIELD_AFTER_S = 0.02
_SLOW_AFTER_S = 1.0
_REST_PER_S = 0.02  # of a second's work. A call needs several turns of the loop, and a bare yield gives one.


class Session:
    def __init__(
        self,
        context: Context,
        informer: Informer,
        scheduler: Scheduler,
        conditions: Conditions,
        max_committing_pods: int,
        on_decision: OnDecision | None,
    ) -> None:
        self.id = f"{context.name}/{context.random.randbytes(4).hex()}"
        self._context, self._informer, self._scheduler = context, informer, scheduler
        self._conditions, self._metrics = conditions, scheduler.metrics
        self._max_committing_pods = max_committing_pods
        self._on_decision = on_decision
        self._tracer = context.tracer
        self._pipeline = CommitPipeline(context, self.id)
        self._tasks = asyncio.TaskGroup()
        self.queue = QueueClient(context, self.id)
        self.binding = BindingCycle(
            context,
            informer,
            scheduler,
            self._pipeline,
            self._tasks,
            self._finish,
            self.queue.note_room_freed,
        )

    async def run(self) -> None:
        try:
            with self._context.stalls.covered_by(self.queue.heartbeat):
                async with self._tasks:
                    self._tasks.create_task(self._pipeline.run())
                    self._tasks.create_task(self.queue.run())
                    self._tasks.create_task(self.binding.time_permits())
                    self._tasks.create_task(self.binding.time_claims())
                    while True:
                        await self.binding.drain_to(self._max_committing_pods)
                        await self._schedule(await self.queue.lease())
        finally:
            self.binding.forget_all()
            if self._tracer.on:
                self._tracer.end_all(result="the session ended")

    async def _schedule(self, grant: LeaseResponse) -> None:
        clock = stopwatch()
        skipping = not await self._catch_up(grant.version)
        terms = Terms(tuple(grant.reservers), frozenset(grant.minimum_only))
        hooks, stop_at_failure = self._context.cycle_hooks, grant.stop_at_failure
        now, started_s, assumed = now_s(), clock(), False
        yield_at_s = started_s + _YIELD_AFTER_S
        entries, position = list(grant.entries), 0

        def has_time() -> bool:
            return clock() <= yield_at_s

        while position < len(entries):
            unit_key, lease = entries[position], grant.first_lease + position
            position += 1
            if skipping:
                skipped = Fail(unit_key, 0, [], None, None, Status(Failure.SKIPPED))
                self._finish(Attempt(skipped, (lease,), started_s), skipped.status, 0)
                continue
            if self._tracer.on:
                self._tracer.begin(lease, Kind.CYCLE, unit_key)
            for hook in hooks:
                await hook(unit_key)
                now = now_s()
            outcome, following = self._scheduler.schedule(unit_key, now, terms), []
            if isinstance(outcome, Bind) and not (outcome.pods[0].group or hooks or self._tracer.on):
                keys = map(entries.__getitem__, range(position, len(entries)))
                following = self._scheduler.bind_following(outcome, keys, has_time)
            ended_s = clock()
            if ended_s - started_s > _SLOW_AFTER_S:
                (following[-1] if following else outcome).slow_s = ended_s - started_s
            self._metrics.cycles_ended(unit_key, ended_s - started_s, 1 + len(following))
            if self._tracer.on:
                why = "" if isinstance(outcome, Bind) else outcome.status.message
                self._tracer.end(lease, result=type(outcome).__name__, message=why)
            self._carry_out(outcome, lease, started_s)
            for bind in following:
                self.binding.start(Attempt(bind, (grant.first_lease + position,), started_s))
                position += 1
            started_s = ended_s
            assumed |= outcome.plan is not None
            skipping = stop_at_failure and not isinstance(outcome, Bind)
            if ended_s > yield_at_s:  # Let commits and the watch move during a slow batch.
                overdue_s = ended_s - yield_at_s
                await asyncio.sleep(overdue_s * _REST_PER_S if overdue_s > 10 * _YIELD_AFTER_S else 0)
                now, started_s = now_s(), clock()
                yield_at_s = started_s + _YIELD_AFTER_S
        if assumed:
            await self._context.checkpoint("after-assume")
        if stop_at_failure:
            # A preemptor is out of the line until it is reported, and the next lease would pass it.
            await self.binding.last_nomination_ended()

    async def _catch_up(self, version: int) -> bool:
        """False if the watch lags so far that another scheduler had better take the work."""
        if self._informer.version < version:
            try:
                async with asyncio.timeout(self._context.config.queue.lease_timeout):
                    await self._informer.reach(version)
            except TimeoutError:
                return False
        return True

    def _carry_out(self, outcome: Outcome, lease: int, started_s: float) -> None:
        if isinstance(outcome, Bind):
            self.binding.start(Attempt(outcome, (lease,), started_s))
        elif outcome.plan is not None:
            self.binding.start_nomination(Attempt(outcome, (lease,), started_s), outcome.plan)
        else:
            self._finish(
                Attempt(outcome, (lease,), started_s), outcome.status, self._informer.relevant_version
            )

    def _finish(self, attempt: Attempt[Outcome], status: Status | None, version: int) -> None:
        if status is not None and attempt.outcome.slow_s:
            status = _after_slow_cycle(status, attempt.outcome.slow_s)
        if (
            self._context.explains
            and status is not None
            and status.message
            and status.result != Failure.CONFLICT
        ):
            self._say_why(attempt.outcome, status)
        self._metrics.attempt_ended(attempt.outcome, status, attempt.started_s)
        if self._tracer.on:
            result = "bound" if status is None else Failure.Result.Name(status.result).lower()
            for lease in attempt.leases:
                self._tracer.end(lease, result=result, message=status.message if status else "")
        if self._on_decision is not None:
            self._on_decision(attempt.outcome, status)
        self.queue.end(attempt, status, version)

    def _say_why(self, outcome: Outcome, status: Status) -> None:
        state = self._scheduler.cache.state
        reason = "SchedulerError" if status.result == Failure.ERROR else status.reason
        if outcome.unit_key.startswith(LONE_POD):
            pods = [pod for member in outcome.pods for pod in waiting_pods(LONE_POD + member.key, state)]
            groups = [pods[0].group] if pods and pods[0].group else []
        else:
            pods, groups = waiting_pods(outcome.unit_key, state), state.subtree(outcome.unit_key)
        self._conditions.mark_pods(pods, reason, status.message)
        self._conditions.mark_groups(groups, reason, status.message)


def _after_slow_cycle(status: Status, seconds: float) -> Status:
    note = f"The attempt was slow: it took {seconds:.0f}s, so others go first for as long."
    return dataclasses.replace(status, message=f"{status.message} {note}".lstrip(), slow_s=seconds)
