"""The queue component: leases for schedulers, and the clock and the writes that the core asks for."""

import asyncio
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import msgspec

from muster_core.model.errors import ApiError
from muster_core.model.times import format_time
from muster_core.rpc import methods
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.generated import queue_pb2 as pb
from muster_core.rpc.generated.apiserver_pb2 import FenceRequest, Operation, Refusal
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.retry import call_with_retries
from muster_core.rpc.transport import APISERVER, Context, Handlers, Unavailable
from muster_core.rpc.writer import Writer
from scheduler.conditions import Conditions
from scheduler.configuration import watched_resources
from scheduler.queue import listing
from scheduler.queue.cleanup import Write
from scheduler.queue.entry import ACTIVE, Entry
from scheduler.queue.spans import trace_entries
from scheduler.queue.watched import WatchedQueue

_MAX_EXPIRED_SESSIONS = 4096
_MAX_LISTED = 500
_LAST_CHANCE = 0.1  # of the lease timeout


@dataclass(eq=False)
class _Session:
    id: str
    suspect_at_s: float = 0.0  # if it is still silent then
    suspected: bool = False
    leases: dict[int, Entry] = field(default_factory=dict)
    sequence: int = 0
    grant: pb.LeaseResponse = field(default_factory=pb.LeaseResponse)  # the answer to `sequence`


class QueueService:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._watched = watched = WatchedQueue(context.config, context.explains)
        self._state, self._profiles = watched.state, watched.profiles
        self._queue, self._cleanup = watched.queue, watched.cleanup
        trace_entries(context.tracer, self._queue)
        self._informer = Informer(
            context.transport, watched_resources(self._profiles), self._on_changes, brief=True
        )
        self._lists = 0
        self._writer = Writer(context, self._on_refusal)
        self._conditions = Conditions(self._informer, self._writer, self._profiles)
        # Strict order, and members that must meet at one scheduler's Permit, allow one session at a time.
        self._exclusive = self._queue.strict or watched.grouping.members_are_lone
        self._sessions: dict[str, _Session] = {}  # by scheduler name
        self._expired: dict[str, None] = {}
        self._to_fence: list[_Session] = []
        # Lease numbers from before a restart must not be mistaken for new ones.
        self._next_lease = context.random.getrandbits(24) << 36
        self._work = Signal()
        self._fencing = Signal()
        self._rearm = Signal()
        self._alarm_s: float | None = None

    @property
    def ready(self) -> bool:
        return self._informer.synced

    def handlers(self) -> Handlers:
        return {methods.LEASE: self._lease, methods.REPORT: self._report}

    def inspect(self, topic: str, argument: str) -> Any:
        queue = self._queue
        match topic:
            case "status":
                counts = {state.value: count for state, count in queue.counts.items()}
                return counts | ({"blocked": queue.counts[ACTIVE]} if queue.leasing.is_blocked() else {})
            case "metrics":
                return self._watched.render_metrics()
            case "waiting":
                entries = listing.in_order(queue.entries.values())
                return [self._describe(entry) for entry in entries[:_MAX_LISTED]]
            case "waiting-page" if self.ready:
                request = msgspec.json.decode(argument, type=listing.PageRequest)
                rows, where = listing.page(queue.entries.values(), request)
                return where | {"entries": [self._describe(one) | {"place": place} for place, one in rows]}
            case "explain":
                entry = queue.entries.get(argument)
                return entry and self._describe(entry) | {
                    "attempts": entry.attempts,
                    "waitedSeconds": round(now_s() - entry.first_seen_s, 3),
                    "recentAttempts": [
                        {"time": format_time(item.time_s), "result": item.result, "message": item.message}
                        for item in entry.history
                    ],
                }
        return None

    def _describe(self, entry: Entry) -> dict[str, Any]:
        if entry.awaits_turn:
            self._queue.turns.explain(entry, now_s())
        priority = entry.pods[0].shape.priority
        return {
            "entry": entry.key,
            "state": str(entry.state),
            "pods": len(entry.pods),
            "priority": priority,
            "message": entry.message,
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            tasks.create_task(self._writer.run())
            tasks.create_task(self._fence_expired())
            await self._keep_time()

    def _on_changes(self, changes: list[Change]) -> None:
        informer = self._informer
        relisted, self._lists = self._lists != informer.lists, informer.lists
        self._write(
            self._watched.observe(changes, informer.relevant_version, informer.progress, now_s(), relisted)
        )
        self._changed()

    def _write(self, writes: list[Write]) -> None:
        for slot, operation in writes:
            self._writer.submit(slot, operation)

    def _on_refusal(self, operation: Operation, refusal: Refusal) -> None:
        if refusal.code != HTTPStatus.NOT_FOUND:
            self._cleanup.refused(operation, now_s())
            self._changed()

    def _changed(self) -> None:
        if self._queue.leasing.has_work(now_s()):
            self._work.notify()
        self._check_alarm()

    def _check_alarm(self) -> None:
        deadline_s = self._next_deadline_s()
        if deadline_s is not None and (self._alarm_s is None or deadline_s < self._alarm_s):
            self._rearm.notify()

    # Schedulers

    async def _report(self, request: pb.ReportRequest) -> pb.ReportResponse:
        return pb.ReportResponse(expired=await self._take_report(request) is None)

    async def _lease(self, request: pb.LeaseRequest) -> pb.LeaseResponse:
        session = await self._take_report(request.report)
        while session is not None and session.id not in self._expired:
            if request.sequence <= session.sequence:
                return session.grant if request.sequence == session.sequence else pb.LeaseResponse()
            others = [*self._sessions.values(), *self._to_fence] if self._exclusive else []
            if not any(other.leases for other in others if other is not session) and (
                entries := self._queue.lease(request.max_pods, now_s())
            ):
                return self._grant(session, request.sequence, entries)
            self._check_alarm()  # Even a lease of nothing may have started a backoff.
            await self._work.wait()
        return pb.LeaseResponse(expired=True)

    def _grant(self, session: _Session, sequence: int, entries: list[Entry]) -> pb.LeaseResponse:
        first, reservers = self._next_lease, [entry.key for entry in self._queue.reserving.reservers]
        self._next_lease += len(entries)
        session.leases.update(enumerate(entries, first))
        session.sequence = sequence
        self._heard(session)
        session.grant = pb.LeaseResponse(
            entries=[entry.key for entry in entries],
            first_lease=first,
            version=self._informer.relevant_version,
            reserving=reservers[0] if reservers else "",
            reservers=reservers,
            minimum_only=self._queue.leasing.minimum_only(),
            stop_at_failure=self._queue.strict,
        )
        self._changed()
        return session.grant

    async def _take_report(self, report: pb.ReportRequest) -> _Session | None:
        """Returns None if the session has expired."""
        if report.session in self._expired:
            return None
        name = report.session.partition("/")[0]
        session = self._sessions.get(name)
        if session is None or session.id != report.session:
            if session is not None:
                self._expire(session)  # Its process has restarted: no need to wait for the timeout.
            session = self._sessions[name] = _Session(report.session)
        self._heard(session)
        await self._informer.reach(report.version)
        if session.id in self._expired:
            return None
        queue, now = self._queue, now_s()
        for lease in report.scheduled:
            if (entry := session.leases.pop(lease, None)) is not None:
                queue.scheduled(entry, now)
        for failure in report.failures:
            if (entry := session.leases.pop(failure.lease, None)) is not None:
                queue.failed(entry, failure, now)
        if report.room_freed:
            queue.room_freed(now)
        queue.reports_ended(now)
        self._changed()
        return session

    def _heard(self, session: _Session) -> None:
        session.suspected = False
        session.suspect_at_s = now_s() + self._context.config.queue.lease_timeout * (1 - _LAST_CHANCE)

    def _judge_silence(self, session: _Session, now: float) -> None:
        """The queue itself may have stalled, with heartbeats unread. So it must be awake at the end."""
        last_chance_s = self._context.config.queue.lease_timeout * _LAST_CHANCE
        if session.suspected and now < session.suspect_at_s + last_chance_s / 2:
            self._expire(session)
        else:
            session.suspected, session.suspect_at_s = True, now + last_chance_s

    def _expire(self, session: _Session) -> None:
        del self._sessions[session.id.partition("/")[0]]
        self._expired[session.id] = None
        if len(self._expired) > _MAX_EXPIRED_SESSIONS:
            del self._expired[next(iter(self._expired))]
        self._to_fence = [*(other for other in self._to_fence if other.leases), session]
        self._fencing.notify()
        self._work.notify()

    async def _fence_expired(self) -> None:
        """A dead session's leases come back only once the API server would refuse its plans."""
        while True:
            while not self._to_fence:
                await self._fencing.wait()
            session = self._to_fence[0]
            try:
                await call_with_retries(
                    self._context.transport, APISERVER, methods.FENCE, FenceRequest(session=session.id)
                )
            except (Unavailable, ApiError):
                await asyncio.sleep(1)  # Nothing can be scheduled without the API server anyway.
                continue
            self._to_fence = [other for other in self._to_fence if other is not session]
            self._queue.metrics.session_expired(session.leases.values(), self._state, now_s())
            for entry in session.leases.values():
                self._queue.failed(entry, pb.Failure(result=pb.Failure.SKIPPED), now_s())
            self._queue.room_freed(now_s())
            self._changed()

    # Time

    def _next_deadline_s(self) -> float | None:
        deadlines = [session.suspect_at_s for session in self._sessions.values() if session.leases]
        if deadline_s := self._watched.next_deadline_s():
            deadlines.append(deadline_s)
        return min(deadlines, default=None)

    async def _keep_time(self) -> None:
        while True:
            self._alarm_s = self._next_deadline_s()
            await self._rearm.wait(None if self._alarm_s is None else self._alarm_s - now_s())
            now = now_s()
            for session in list(self._sessions.values()):
                if session.leases and session.suspect_at_s <= now:
                    self._judge_silence(session, now)
            for entry in self._queue.tick(now):
                self._tell_gated(entry)
            self._write(self._cleanup.due(now))
            self._changed()

    def _tell_gated(self, entry: Entry) -> None:
        reason = self._queue.turns.reason if entry.awaits_turn else "Unschedulable"
        if not self._context.explains:
            nominated = [pod for pod in entry.pods if pod.nominated_node]
            self._conditions.mark_pods(nominated, reason, entry.message, release=True)
            return
        groups = [entry.pods[0].group] if entry.lone else self._state.subtree(entry.key)
        self._conditions.mark_pods(entry.pods, reason, entry.message, release=True)
        self._conditions.mark_groups(groups, "Invalid" if entry.invalid else reason, entry.message)
