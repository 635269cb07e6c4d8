"""Evictions in a history that was recorded from watches, which show a victim but not its plan."""

from collections.abc import Iterator

from muster.checker.case import Case, Transaction
from muster.checker.gangs import enclosing
from muster.checker.objects import Condition, Pod

_NAMING = "preempting to make room for "  # as `muster schedule` says; kube-scheduler names no preemptor


class RecordedEvictions:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._world = case.world
        self._report = case.report

    def judge(self, victim: Pod, verb: str, conditions: list[Condition], transaction: Transaction) -> None:
        """For a running pod that has just been deleted. The writer is the scheduler, if that is known."""
        mark = next((item for item in conditions if item.type == "DisruptionTarget"), Condition())
        if verb == "preempt":
            self._judge_victim(victim, (mark.message or "").partition(_NAMING)[2], transaction)

    def _judge_victim(self, victim: Pod, named: str, transaction: Transaction) -> None:
        evictor = transaction.writer
        known = evictor != "unknown"
        if known and evictor != victim.spec.scheduler:
            self._report.counts["evictions of another scheduler's pods"] += 1
        self._report.note(
            "no watch shows a plan: victims are judged by priority, not by whether the plan fitted"
        )
        rivals = (
            pod for pod in self._lately_waiting(transaction) if pod.spec.scheduler == evictor or not known
        )
        for pod in rivals:
            if (
                pod.spec.priority > victim.spec.priority
                and pod.spec.may_preempt
                and self._goes_by(pod, named)
            ):
                return
        if not self._case.past(transaction).complete:
            return
        message = (
            f"pod {victim.key} of priority {victim.spec.priority} was evicted by {evictor}, but no pod of"
            f" {named or 'that scheduler'} that may preempt waited with a higher priority"
        )
        self._report.violation("victim-priority", message, victim.subject)

    def _lately_waiting(self, transaction: Transaction) -> Iterator[Pod]:
        yield from self._world.waiting.values()
        for versions in self._case.past(transaction).pods.values():
            yield from (old for old in versions if old is not None and old.waiting)

    def _goes_by(self, pod: Pod, name: str) -> bool:
        keys = (pod.key, *(group.key for group in enclosing(self._case, [pod])))
        return not name or "/".join(name.split("/")[:2]) in keys
