"""A scheduler that was presumed dead commits nothing for a unit that has been given to another."""

from collections import OrderedDict
from typing import NamedTuple

from muster.checker.case import Case, Clock, Transaction
from muster.checker.history import FaultMark

_REMEMBERED_UNITS = 50_000
_KNOW_NO_LEASES = ("scheduler", "nodeagent", "controllers")


class _Commit(NamedTuple):
    session: str
    snapshot_version: int
    time_s: float


class Fencing:
    """The log shows no lease. But a unit's next holder plans on a newer snapshot, and much later."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._last: OrderedDict[str, _Commit] = OrderedDict()  # by unit key
        # Of every fault but a scheduler's pause: it may make the rightful holder's snapshot look old.
        self._clock = Clock(case.config.queue.lease_timeout)
        self._forgotten_s: list[float] = []  # when the queue lost its leases, or the API server its fences

    def fault(self, mark: FaultMark) -> None:
        if mark.kind in ("kill", "restart") and not mark.target.startswith(_KNOW_NO_LEASES):
            self._forgotten_s.append(mark.time)
        if mark.control_plane and not (mark.kind == "pause" and mark.target.startswith("scheduler")):
            self._clock.add_fault(mark)

    def judge(self, transaction: Transaction) -> None:
        plan = transaction.plan
        if plan is None:
            return
        commit = _Commit(transaction.writer, plan.snapshot_version, self._case.report.now_s)
        before = self._last.pop(plan.entry, None)
        self._last[plan.entry] = commit
        if len(self._last) > _REMEMBERED_UNITS:
            self._last.popitem(last=False)
        if before is not None and self._was_replaced(commit, before):
            message = (
                f"{commit.session} committed a plan for {plan.entry} from version {commit.snapshot_version},"
                f" although the unit had since been given to {before.session}"
            )
            pods = (*transaction.bound, *transaction.nominated, *transaction.victims)
            self._case.report.violation("fencing", message, *(pod.subject for pod in pods))

    def _was_replaced(self, commit: _Commit, before: _Commit) -> bool:
        if before.session == commit.session or before.snapshot_version <= commit.snapshot_version:
            return False
        stale_since_s = self._case.world.time_after(commit.snapshot_version)
        return (
            before.time_s - stale_since_s > self._case.config.queue.lease_timeout / 2
            and self._clock.is_calm(stale_since_s, commit.time_s)
            and all(time_s > commit.time_s for time_s in self._forgotten_s)
        )
