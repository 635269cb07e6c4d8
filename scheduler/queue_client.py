"""A session's side of the queue protocol: it takes leases, and reports how each one ended."""

import asyncio

from muster_core.rpc import methods
from muster_core.rpc.clock import Signal
from muster_core.rpc.generated.queue_pb2 import Failure, LeaseRequest, LeaseResponse, ReportRequest
from muster_core.rpc.retry import call_with_retries
from muster_core.rpc.stalls import Heartbeat
from muster_core.rpc.transport import QUEUE, Context
from scheduler.binding.attempt import Attempt
from scheduler.cycle.outcome import Outcome, Status

LEASE_PODS = 1024


class SessionExpired(Exception):
    """The queue presumed this session dead, and has given its work to others."""


class QueueClient:
    def __init__(self, context: Context, session: str) -> None:
        self._context = context
        self._session = session
        self._sequence = 0
        self._scheduled: list[int] = []
        self._failures: list[Failure] = []
        self._version = 0
        self._news = Signal()
        self._room_freed = False  # to go with the next report
        self.leases = 0
        interval_s = context.config.queue.lease_timeout / 8
        self.heartbeat = Heartbeat(QUEUE, methods.REPORT, ReportRequest(session=session), interval_s)

    async def lease(self) -> LeaseResponse:
        """Failures ride along, so the queue knows of them before it picks the next entries."""
        self._sequence += 1
        request = LeaseRequest(report=self._take_report(), sequence=self._sequence, max_pods=LEASE_PODS)
        grant = await call_with_retries(
            self._context.transport, QUEUE, methods.LEASE, request, timeout_s=None
        )
        if grant.expired:
            raise SessionExpired
        self.leases += len(grant.entries)
        self._news.notify()
        return grant

    def note_room_freed(self) -> None:
        """Pods that were assumed have been forgotten, which no watch shows."""
        self._room_freed = True

    def end(self, attempt: Attempt[Outcome], status: Status | None, version: int) -> None:
        """The queue waits to see `version`, so it must be that of a write which the queue watches."""
        if not (self._scheduled or self._failures):
            self._news.notify()
        if status is None:
            self._scheduled += attempt.leases
        else:
            self._failures += [failure_of(attempt.outcome, status, lease) for lease in attempt.leases]
        if version > self._version:
            self._version = version
        self.leases -= len(attempt.leases)

    async def run(self) -> None:
        """Carries what ends while a lease call waits, and shows that a session with leases is alive."""
        clock, interval_s = asyncio.get_running_loop().time, self._context.config.queue.lease_timeout / 4
        due_s = 0.0
        while True:
            unreported = self._scheduled or self._failures
            if not (unreported or self.leases):
                await self._news.wait()
                due_s = clock() + interval_s
            elif not unreported and clock() < due_s:
                await self._news.wait(due_s - clock())
            else:
                answer = await call_with_retries(
                    self._context.transport, QUEUE, methods.REPORT, self._take_report()
                )
                if answer.expired:
                    raise SessionExpired
                due_s = clock() + interval_s

    def _take_report(self) -> ReportRequest:
        report = ReportRequest(
            session=self._session,
            scheduled=self._scheduled,
            failures=self._failures,
            version=self._version,
            room_freed=self._room_freed,
        )
        self._scheduled, self._failures, self._room_freed = [], [], False
        return report


def failure_of(outcome: Outcome, status: Status, lease: int = 0) -> Failure:
    return Failure(
        lease=lease,
        result=status.result,
        snapshot_version=outcome.version,
        wake_on=status.wake_on,
        plugins=status.plugins,
        message=status.message,
        retry_after_s=status.retry_after_s,
        never_fits=status.never_fits,
        costly=status.costly,
        min_pods=status.min_pods,
        slow_s=status.slow_s,
    )
