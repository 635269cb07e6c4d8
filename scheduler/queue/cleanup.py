"""The writes that no scheduling attempt comes to make: tearing gangs down, and clearing stale nominations.

The queue makes them, so that they happen even while every scheduler is dead or cannot bind.
"""

from collections.abc import Container, Hashable, Iterable

from muster_core.model.pod import BINDING, RELEASED, Pod
from muster_core.model.resources import PODS
from muster_core.model.state import ClusterState
from muster_core.model.times import parse_time
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from scheduler.cache.nominator import STUCK_AFTER_S, expires_at_s
from scheduler.heap import Heap
from scheduler.queue.watchdog import SETTLED, Watchdog

Write = tuple[Hashable, Operation]  # with its slot in the Writer

# A nomination's start is known to the second, and the unit's own attempt at the timeout should come first.
_MARGIN_S = 2.0
RETRY_AFTER_S = 2.0


class Cleanup:
    def __init__(
        self,
        state: ClusterState,
        watchdog: Watchdog,
        scheduler_names: Container[str],
        preemption_timeout_s: float,
    ) -> None:
        self._state = state
        self._watchdog = watchdog
        self._scheduler_names = scheduler_names
        self._preemption_timeout_s = preemption_timeout_s
        self._expiries: Heap[str] = Heap()  # of nominations, by pod key
        self._terminating: dict[str, Pod] = {}
        self._extended: dict[str, None] = {}  # past the timeout, for a victim that has grace left
        self._refused: Heap[tuple[str, str]] = Heap()  # a pod's key and, if it was to be deleted, the cause
        self.timers = (watchdog.deadlines, self._expiries, self._refused)  # each says when `due` has work

    def nomination_changed(self, key: str, pod: Pod | None) -> None:
        """A preemptor that waits at Permit, cannot bind, or is stuck in line still gives its room back."""
        reason = pod.nomination_reason() if pod is not None and pod.waiting and pod.nominated_node else None
        self._extended.pop(key, None)
        if reason is None or reason.reservation:
            self._expiries.discard(key)
        else:
            expiry_s = expires_at_s(reason, self._preemption_timeout_s, 0.0)
            self._expiries.push(key, expiry_s + _MARGIN_S)

    def termination_changed(self, key: str, pod: Pod | None) -> None:
        if pod is not None and pod.deletion and pod.holds_room:
            self._terminating[key] = pod
        elif self._terminating.pop(key, None) is not None:
            for extended in list(self._extended):
                self.nomination_changed(extended, self._state.pods[extended])

    def groups_changed(self, roots: Iterable[str], now_s: float, *, relisted: bool) -> list[Write]:
        settled: list[Pod] = []
        for root in roots:
            settled += self._watchdog.review(root, now_s, relisted=relisted)
        return _settle(settled) if settled else []

    def refused(self, operation: Operation, now_s: float) -> None:
        """The write is decided afresh a little later, for it may no longer be needed."""
        if operation.resource == PODS:
            self._refused.push((operation.key, operation.cause), now_s + RETRY_AFTER_S)

    def due(self, now_s: float) -> list[Write]:
        writes = self._reconsider_refused(now_s)
        for pods, cause, message in self._watchdog.due(now_s):
            for pod in pods:
                delete = operations.delete(PODS, pod.key, pod.uid, cause=cause, message=message)
                writes.append((("delete", pod.key), delete))
        graces: dict[str, float] = {}  # by unit
        for key in self._expiries.pop_through(now_s):
            pod = self._state.pods[key]
            unit_key = self._state.root_of(pod.group) if pod.group else key
            if unit_key not in graces:
                graces[unit_key] = self._victims_gone_by_s(self._state.waiting_under(unit_key) or [pod])
            if (expiry_s := graces[unit_key] + STUCK_AFTER_S + _MARGIN_S) > now_s:
                self._expiries.push(key, expiry_s)
                self._extended[key] = None
            elif pod.shape.scheduler_name in self._scheduler_names:
                clear = operations.set_status(PODS, key, RELEASED, pod.uid, if_unbound=True)
                writes.append((("nomination", key), clear))
        return writes

    def _victims_gone_by_s(self, pods: list[Pod]) -> float:
        """When the last grace period ends, of the pods that these may be waiting for."""
        nodes, priority = {pod.nominated_node for pod in pods}, max(pod.shape.priority for pod in pods)
        rules = any(pod.shape.has_pod_rules for pod in pods)
        quotas = self._state.quotas
        holding = quotas.ledger.holdings.get(pods[0].key) if quotas.enabled else None
        for_quota = quotas.accounts[holding.admission.queue].root.leaving if holding else {}
        victims = (
            other
            for other in self._terminating.values()
            if other.key in for_quota
            or (
                other.shape.priority < priority
                and (other.node in nodes or rules or other.shape.anti_affinity)
            )
        )
        return max((parse_time(victim.deletion) for victim in victims), default=0.0)

    def _reconsider_refused(self, now_s: float) -> list[Write]:
        trees: dict[tuple[str, str], None] = {}
        for key, cause in self._refused.pop_through(now_s):
            if (pod := self._state.pods.get(key)) is not None:
                self.nomination_changed(key, pod)
                if pod.group:
                    trees[self._state.root_of(pod.group), cause] = None
        return _settle(
            [pod for root, cause in trees for pod in self._watchdog.review(root, now_s, overdue=cause)]
        )


def _settle(pods: list[Pod]) -> list[Write]:
    mark = {"metadata": {"annotations": {BINDING: SETTLED}}}
    return [(("mark", pod.key), operations.patch(PODS, pod.key, mark, pod.uid)) for pod in pods]
