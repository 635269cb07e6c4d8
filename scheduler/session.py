"""One scheduler session: lease, cycle, permit, bind, report. It ends when a peer drops it or stays away."""

import asyncio
from collections.abc import Awaitable, Coroutine
from functools import partial
from typing import Any

from muster_core.rpc.clock import Signal, now_s, stopwatch
from muster_core.rpc.generated.apiserver_pb2 import Refusal
from muster_core.rpc.generated.queue_pb2 import Failure, LeaseResponse
from muster_core.rpc.informer import Informer
from muster_core.rpc.plans import Plan
from muster_core.rpc.transport import Context
from scheduler.binding.commit_pipeline import CommitPipeline
from scheduler.binding.waiting_pods import MAX_PERMIT_WAIT_S, Verdicts, WaitingRoom
from scheduler.cache.cache import Cache
from scheduler.conditions import Conditions
from scheduler.cycle.cycle import Cycle
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.outcome import Decision, Miss
from scheduler.entries import POD_PREFIX, Generation, waiting_pods
from scheduler.placement.diagnosis import GANG_PLUGIN
from scheduler.plugins.default_binder import AtomicBinder
from scheduler.queue.client import QueueClient

MAX_ASSUMED_PODS = 20_000
# Gangs bound pod by pod advance side by side, so a long line would keep each partly bound for long.
MAX_ASSUMED_PODS_PER_POD = 1_000
_YIELD_AFTER_S = 0.02


class Session:
    def __init__(
        self,
        context: Context,
        informer: Informer,
        cache: Cache,
        cycle: Cycle,
        conditions: Conditions,
        metrics: SchedulerMetrics,
    ) -> None:
        self.id = f"{context.name}/{context.random.randbytes(4).hex()}"
        self._context, self._informer, self._cache, self._cycle = context, informer, cache, cycle
        self._conditions, self._metrics = conditions, metrics
        self._permit_gangs = Generation.of(context.config.feature_gates) is Generation.PERMIT
        self._waiting_room = WaitingRoom(cache, context.config.scheduling.permit_timeout)
        self._pipeline = CommitPipeline(context, self.id)
        self._tasks = asyncio.TaskGroup()
        self.queue = QueueClient(context, self.id)
        self._reserved: dict[int, Decision] = {}  # placements that Reserve plugins know of, by first lease
        self._committing_pods = 0
        self._drained = Signal()
        self._permit_changed = Signal()

    async def run(self) -> None:
        try:
            async with self._tasks:
                self._tasks.create_task(self._pipeline.run())
                self._tasks.create_task(self.queue.run())
                if self._permit_gangs:
                    self._tasks.create_task(self._watch_permits())
                await self._lease_and_schedule()
        finally:
            for decision in self._reserved.values():
                self._cycle.give_up(decision)
            self._cache.forget_all()

    def cluster_changed(self) -> None:
        if len(self._waiting_room):
            self._act_on(self._waiting_room.review(now_s()))

    # Cycles

    async def _lease_and_schedule(self) -> None:
        atomic = self._context.config.feature_gates.atomic_gang_bind
        while True:
            while self._committing_pods > (MAX_ASSUMED_PODS if atomic else MAX_ASSUMED_PODS_PER_POD):
                await self._drained.wait()
            await self._schedule(await self.queue.lease())

    async def _schedule(self, grant: LeaseResponse) -> None:
        clock = stopwatch()
        skipping = not await self._catch_up(grant.version)
        reserving, stop_at_failure = grant.reserving, grant.stop_at_failure
        now, started_s, assumed = now_s(), clock(), False
        yield_at_s = started_s + _YIELD_AFTER_S
        for lease, entry in enumerate(grant.entries, grant.first_lease):
            if skipping:
                self._finish(Decision(entry, 0, [], leases=(lease,)), Miss(Failure.SKIPPED), 0)
                continue
            decision = self._cycle.attempt(entry, now, reserving=entry == reserving)
            decision.leases, decision.started_s = (lease,), started_s
            ended_s = clock()
            self._metrics.cycle_ended(decision, ended_s - started_s)
            started_s = ended_s
            if decision.plan is None:
                self._finish(decision, decision.miss, self._informer.relevant_version)
            else:
                assumed = True
                self._start_binding(decision)
            skipping = stop_at_failure and decision.miss is not None
            if ended_s > yield_at_s:  # Let commits and the watch move during a slow batch.
                await asyncio.sleep(0)
                now, started_s = now_s(), clock()
                yield_at_s = started_s + _YIELD_AFTER_S
        if assumed:
            await self._context.checkpoint("after-assume")

    async def _catch_up(self, version: int) -> bool:
        """False if the watch lags so far that another scheduler had better take the work."""
        if self._informer.version < version:
            try:
                async with asyncio.timeout(self._context.config.queue.lease_timeout):
                    await self._informer.reach(version)
            except TimeoutError:
                return False
        return True

    # Permit and Bind

    def _start_binding(self, decision: Decision) -> None:
        plan, profile = decision.plan, decision.profile
        assert plan is not None and profile is not None
        if decision.miss is not None:
            if len(self._waiting_room) and decision.victims:
                self._turn_out_victims_at_permit(decision)
            # Sent at once: later plans count on its evictions, and must not overtake it.
            self._spawn(self._hold_room(decision, self._pipeline.commit(plan)))
            return
        if profile.reserve:
            self._reserved[decision.leases[0]] = decision
        if profile.permit:
            self._spawn(self._ask_permit_plugins(decision))
        else:
            self._permitted(decision)

    async def _ask_permit_plugins(self, decision: Decision) -> None:
        assert decision.plan is not None and decision.profile is not None
        started_s, plugin, why = now_s(), None, None
        await self._context.checkpoint("permit-wait")
        try:
            async with asyncio.timeout(MAX_PERMIT_WAIT_S):
                for plugin in decision.profile.permit:
                    asked = [
                        plugin.permit(*pair) for pair in zip(decision.pods, decision.plan.nodes, strict=True)
                    ]
                    if why := next(filter(None, await asyncio.gather(*asked)), None):
                        break
        except TimeoutError:
            why = f"rejected due to timeout after waiting {MAX_PERMIT_WAIT_S:g}s"
        self._metrics.permit_ended(why is None, now_s() - started_s, len(decision.pods))
        if why and plugin:
            self._reject(decision, why, plugin.name)
        else:
            self._permitted(decision)

    def _permitted(self, decision: Decision) -> None:
        if self._permit_gangs and decision.pods[0].group:
            self._act_on(self._waiting_room.enter(decision, now_s()))
            self._permit_changed.notify()
        else:
            self._bind(decision)

    async def _watch_permits(self) -> None:
        while True:
            if (deadline_s := self._waiting_room.next_deadline_s()) is None:
                await self._permit_changed.wait()
                continue
            await self._context.checkpoint("permit-wait")
            await self._permit_changed.wait(
                min(deadline_s, self._waiting_room.next_deadline_s() or 0) - now_s()
            )
            self._act_on(self._waiting_room.review(now_s()))

    def _turn_out_victims_at_permit(self, decision: Decision) -> None:
        assert decision.plan is not None
        self._act_on(self._waiting_room.review(now_s(), decision.victims))
        residents = self._cache.snapshot.residents
        decision.plan.victims = [victim for victim in decision.plan.victims if victim.pod in residents]

    def _act_on(self, verdicts: Verdicts) -> None:
        for decision, waited_s in verdicts.allowed:
            self._metrics.permit_ended(True, waited_s, len(decision.pods))
            self._bind(decision)
        for decision, why, waited_s in verdicts.rejected:
            self._metrics.permit_ended(False, waited_s, 1)
            self._reject(decision, why, GANG_PLUGIN)

    def _reject(self, decision: Decision, why: str, plugin: str) -> None:
        """After a backoff the entry tries again, whatever happens meanwhile."""
        self._give_up(decision)
        self._finish(decision, Miss(Failure.REJECTED, why, plugins=[plugin]), self._informer.relevant_version)

    def _bind(self, decision: Decision) -> None:
        assert decision.plan is not None and decision.profile is not None
        self._committing_pods += len(decision.pods)
        if type(decision.profile.binder) is AtomicBinder:  # Spares a task for each plan.
            self._pipeline.submit(decision.plan, partial(self._bound, decision))
        else:
            self._spawn(self._run_binder(decision))

    async def _run_binder(self, decision: Decision) -> None:
        assert decision.plan is not None and decision.profile is not None
        done = 0

        async def commit(plan: Plan) -> Refusal | None:
            nonlocal done
            if done:
                await self._context.checkpoint("between-binds")
            refusal = await self._pipeline.commit(plan)
            done += refusal is None
            return refusal

        refusal = await decision.profile.binder.bind(decision.plan, commit)
        if refusal is not None and done:
            await self._informer.reach(self._pipeline.version)  # Those that did bind must not be forgotten.
        self._bound(decision, refusal, self._pipeline.version)

    def _bound(self, decision: Decision, refusal: Refusal | None, version: int) -> None:
        self._committing_pods -= len(decision.pods)
        self._drained.notify()
        if refusal is not None:
            self._give_up(decision)
        self._finish(decision, None if refusal is None else _refused(refusal), version)

    async def _hold_room(self, decision: Decision, answer: Awaitable[Refusal | None]) -> None:
        """Sees through evictions and nominations, or a reservation, or the release of either."""
        started_s = now_s()
        refusal = await answer
        version = self._pipeline.version
        if refusal is None:
            await self._informer.reach(version)
            self._cycle.give_up(decision)  # The watch now says the same as the overlay did.
        else:
            self._give_up(decision)
        self._metrics.evictions_ended(decision, refusal is None, now_s() - started_s)
        self._finish(decision, decision.miss if refusal is None else _refused(refusal), version)

    def _give_up(self, decision: Decision) -> None:
        self._cycle.give_up(decision)
        self.queue.room_freed = True

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.create_task(work)

    # Reports

    def _finish(self, decision: Decision, miss: Miss | None, version: int) -> None:
        if miss is not None and miss.message and miss.result != Failure.CONFLICT:
            self._say_why(decision, miss)
        if self._reserved:
            for lease in decision.leases:
                self._reserved.pop(lease, None)
        self._metrics.attempt_ended(decision, miss)
        self.queue.end(decision, miss, version)

    def _say_why(self, decision: Decision, miss: Miss) -> None:
        state = self._cache.state
        reason = "SchedulerError" if miss.result == Failure.ERROR else "Unschedulable"
        if decision.entry.startswith(POD_PREFIX):
            pods = [pod for member in decision.pods for pod in waiting_pods(POD_PREFIX + member.key, state)]
            groups = [pods[0].group] if self._permit_gangs and pods and pods[0].group else []
        else:
            pods, groups = waiting_pods(decision.entry, state), state.subtree(decision.entry)
        self._conditions.mark_pods(pods, reason, miss.message)
        self._conditions.mark_groups(groups, reason, miss.message)


def _refused(refusal: Refusal) -> Miss:
    if refusal.reason == "Conflict":
        return Miss(Failure.CONFLICT, refusal.message)
    return Miss(Failure.ERROR, f'running Bind plugin "DefaultBinder": {refusal.message}')
