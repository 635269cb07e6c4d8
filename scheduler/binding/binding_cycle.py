"""The binding cycle: sees a scheduling cycle's plan through Permit and Bind to the commit.

It runs in tasks and callbacks, while the next scheduling cycles go on.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.generated.apiserver_pb2 import Particulars, Refusal
from muster_core.rpc.generated.queue_pb2 import Failure
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.plans import Plan
from muster_core.rpc.tracing import Kind
from muster_core.rpc.transport import Context
from scheduler.binding.attempt import Attempt
from scheduler.binding.awaited_claims import REVIEW_EVERY_S, AwaitedClaims, Verdict
from scheduler.binding.commit_pipeline import CommitPipeline
from scheduler.binding.waiting_pods import MAX_PERMIT_WAIT_S, Verdicts, WaitingPods
from scheduler.cache.grouping import LONE_POD
from scheduler.cycle.outcome import Bind, Fail, Nominate, Outcome, Reserve, Status
from scheduler.cycle.planner import forget
from scheduler.cycle.scheduler import Scheduler
from scheduler.placement.diagnosis import GANG_PLUGIN

# Called with the status, which is None if the pods are bound, and the version that shows how it ended.
Finish = Callable[[Attempt[Outcome], Status | None, int], None]


class BindingCycle:
    def __init__(
        self,
        context: Context,
        informer: Informer,
        scheduler: Scheduler,
        pipeline: CommitPipeline,
        tasks: asyncio.TaskGroup,
        finish: Finish,
        room_freed: Callable[[], None],
    ) -> None:
        self._context, self._informer, self._pipeline, self._tasks = context, informer, pipeline, tasks
        self._cache, self._metrics = scheduler.cache, scheduler.metrics
        self._finish, self._room_freed = finish, room_freed
        self._tracer = context.tracer
        self._waiting_pods = WaitingPods(self._cache, context.config.scheduling.permit_timeout)
        self._awaited_claims = AwaitedClaims(self._cache)
        self._reserved: dict[int, Bind] = {}  # the placements that Reserve plugins know of, by lease
        self._committing_pods = 0
        self._nominating: asyncio.Task[None] | None = None
        self._drained = Signal()
        self._permit_changed = Signal()
        self._claims_awaited = Signal()

    async def drain_to(self, pods: int) -> None:
        while self._committing_pods > pods:
            await self._drained.wait()

    def forget_all(self) -> None:
        for bind in self._reserved.values():
            forget(bind, self._cache)
        self._cache.forget_all()

    def _trace(self, attempt: Attempt[Outcome], kind: Kind, plan: Plan) -> None:
        for lease in attempt.leases[1:]:
            self._tracer.end(lease)
        action = Particulars.Action.Name(plan.action).lower()
        self._tracer.begin(
            attempt.leases[0], kind, plan.entry, action=action, size=len(plan.pods), victims=len(plan.victims)
        )

    # Permit

    def start(self, attempt: Attempt[Bind]) -> None:
        profile = attempt.outcome.profile
        if profile.reserve:
            self._reserved[attempt.leases[0]] = attempt.outcome
        if profile.permit:
            self._tasks.create_task(self._run_permit_plugins(attempt))
        else:
            self._permitted(attempt)

    async def _run_permit_plugins(self, attempt: Attempt[Bind]) -> None:
        bind, started_s, plugin, why = attempt.outcome, now_s(), None, None
        if self._tracer.on:
            self._trace(attempt, Kind.PERMIT_WAIT, bind.plan)
        await self._context.checkpoint("permit-wait")
        try:
            async with asyncio.timeout(MAX_PERMIT_WAIT_S):
                for plugin in bind.profile.permit:
                    asked = [plugin.permit(*pair) for pair in zip(bind.pods, bind.plan.nodes, strict=True)]
                    if why := next(filter(None, await asyncio.gather(*asked)), None):
                        break
        except TimeoutError:
            why = f"rejected due to timeout after waiting {MAX_PERMIT_WAIT_S:g}s"
        self._metrics.permit_ended(why is None, now_s() - started_s, len(bind.pods))
        if why and plugin:
            self._reject(attempt, why, plugin.name)
        else:
            self._permitted(attempt)

    def _permitted(self, attempt: Attempt[Bind]) -> None:
        bind = attempt.outcome
        if bind.pods[0].group and bind.unit_key.startswith(LONE_POD):  # A member that was placed by itself.
            if self._tracer.on:
                self._trace(attempt, Kind.PERMIT_WAIT, bind.plan)
            self._act_on(self._waiting_pods.enter(attempt, now_s()))
            self._permit_changed.notify()
        else:
            self._bind(attempt)

    async def time_permits(self) -> None:
        while True:
            if (deadline_s := self._waiting_pods.next_deadline_s()) is None:
                await self._permit_changed.wait()
                continue
            await self._context.checkpoint("permit-wait")
            await self._permit_changed.wait(
                min(deadline_s, self._waiting_pods.next_deadline_s() or 0) - now_s()
            )
            self._act_on(self._waiting_pods.review(now_s()))

    def cluster_changed(self, changes: list[Change]) -> None:
        if len(self._waiting_pods):
            self._act_on(self._waiting_pods.review(now_s()))
        if len(self._awaited_claims):
            self._go_on(self._awaited_claims.objects_changed((change[:2] for change in changes), now_s()))

    def _act_on(self, verdicts: Verdicts) -> None:
        for attempt, waits_s in verdicts.allowed:
            for waited_s in waits_s:
                self._metrics.permit_ended(True, waited_s, 1)
            self._bind(attempt)
        for attempt, why, waited_s in verdicts.rejected:
            self._metrics.permit_ended(False, waited_s, 1)
            self._reject(attempt, why, GANG_PLUGIN)

    def _reject(self, attempt: Attempt[Bind], why: str, plugin: str) -> None:
        """After a backoff the unit tries again, whatever happens meanwhile."""
        self._give_up(attempt.outcome)
        self._end(attempt, Status(Failure.REJECTED, why, plugins=[plugin]), self._informer.relevant_version)

    # Claims that cannot share a transaction with the binds go ahead of them.

    def _claims_written(self, attempt: Attempt[Bind], refusal: Refusal | None, version: int) -> None:
        if refusal is not None:
            self._bound(attempt, refusal, version)
            return
        self._committing_pods -= len(attempt.outcome.pods)
        self._drained.notify()
        self._cache.claims.confirm(attempt.outcome.plan.claims, version)
        if self._tracer.on:
            self._trace(attempt, Kind.CLAIM_WAIT, attempt.outcome.plan)
        self._tasks.create_task(self._await_claims(attempt, version))

    async def _await_claims(self, attempt: Attempt[Bind], version: int) -> None:
        await self._informer.reach(version)  # What is only assumed must not pass for ready.
        self._go_on(self._awaited_claims.enter(attempt, now_s()))
        self._claims_awaited.notify()

    async def time_claims(self) -> None:
        while True:
            while not len(self._awaited_claims):
                await self._claims_awaited.wait()
            await asyncio.sleep(REVIEW_EVERY_S)
            self._go_on(self._awaited_claims.review(now_s()))

    def _go_on(self, verdicts: list[Verdict]) -> None:
        for attempt, why, plugin in verdicts:
            if why:
                self._reject(attempt, why, plugin or attempt.outcome.profile.binder.name)
            else:
                attempt.outcome.plan.claims = ()
                self._bind(attempt)

    # Bind

    def _bind(self, attempt: Attempt[Bind]) -> None:
        bind = attempt.outcome
        self._committing_pods += len(bind.pods)
        if self._tracer.on:
            self._trace(attempt, Kind.COMMIT, bind.plan)
        claims, only_commits = bind.plan.claims, bind.profile.binder.only_commits
        if claims and (not only_commits or any(claim.slow for claim in claims)):
            ahead = msgspec.structs.replace(bind.plan, action=Plan.CLAIM)
            self._pipeline.submit(ahead, partial(self._claims_written, attempt))
        elif only_commits:
            self._pipeline.submit(bind.plan, partial(self._bound, attempt))
        else:
            self._tasks.create_task(self._run_binder(attempt))

    async def _run_binder(self, attempt: Attempt[Bind]) -> None:
        done = 0

        async def commit(plan: Plan) -> Refusal | None:
            nonlocal done
            if done:
                await self._context.checkpoint("between-binds")
            refusal = await self._pipeline.commit(plan)
            done += refusal is None
            return refusal

        refusal = await attempt.outcome.profile.binder.bind(attempt.outcome.plan, commit)
        if refusal is not None and done:
            await self._informer.reach(self._pipeline.version)  # Those that did bind must not be forgotten.
        self._bound(attempt, refusal, self._pipeline.version)

    def _bound(self, attempt: Attempt[Bind], refusal: Refusal | None, version: int) -> None:
        self._committing_pods -= len(attempt.outcome.pods)
        self._drained.notify()
        if refusal is not None:
            self._give_up(attempt.outcome)
        elif attempt.outcome.plan.claims:
            self._cache.claims.confirm(attempt.outcome.plan.claims, version)
        self._end(attempt, None if refusal is None else status_after(refusal), version)

    def _end(self, attempt: Attempt[Bind], status: Status | None, version: int) -> None:
        if self._reserved:
            for lease in attempt.leases:
                self._reserved.pop(lease, None)
        self._finish(attempt, status, version)

    # Evictions and nominations

    def start_nomination(self, attempt: Attempt[Nominate | Reserve | Fail], plan: Plan) -> None:
        """For a plan that makes, moves or clears a nomination."""
        outcome = attempt.outcome
        if isinstance(outcome, Nominate) and outcome.victims and (self._waiting_pods or self._awaited_claims):
            # A victim that only waits, at Permit or for its claims, is turned out rather than evicted.
            self._act_on(self._waiting_pods.review(now_s(), outcome.victims))
            self._go_on(self._awaited_claims.turn_out(outcome.victims))
            plan.victims = [victim for victim in plan.victims if victim.pod in self._cache.snapshot.placed]
        if self._tracer.on:
            self._trace(attempt, Kind.COMMIT, plan)
        # Sent at once: later plans count on its evictions, and must not overtake it.
        self._nominating = self._tasks.create_task(
            self._await_nomination(attempt, self._pipeline.commit(plan))
        )

    async def last_nomination_ended(self) -> None:
        if self._nominating is not None and not self._nominating.done():
            await asyncio.wait([self._nominating])

    async def _await_nomination(
        self, attempt: Attempt[Nominate | Reserve | Fail], answer: Awaitable[Refusal | None]
    ) -> None:
        outcome, started_s = attempt.outcome, now_s()
        refusal = await answer
        version = self._pipeline.version
        if refusal is None:
            await self._informer.reach(version)
            forget(outcome, self._cache)  # The watch now says the same as was assumed.
        else:
            self._give_up(outcome)
        if isinstance(outcome, Nominate) and outcome.victims:
            self._metrics.evictions_ended(outcome, refusal is None, now_s() - started_s)
        self._finish(attempt, outcome.status if refusal is None else status_after(refusal), version)

    def _give_up(self, outcome: Outcome) -> None:
        forget(outcome, self._cache)
        self._room_freed()


def status_after(refusal: Refusal) -> Status:
    if refusal.reason == "Conflict":
        return Status(Failure.CONFLICT, refusal.message)
    return Status(Failure.ERROR, f'running Bind plugin "DefaultBinder": {refusal.message}')
