"""What is bound and nominated on each node, as far as the queue needs it to see a shortage."""

import math
from collections import Counter
from operator import sub
from typing import NamedTuple, TypeVar

from muster_core.model.pod import NominationReason, Pod
from muster_core.model.selectors import Toleration, repels
from muster_core.model.state import ClusterState
from scheduler.cache.lifetimes import Lifetimes
from scheduler.cache.nominator import leaves_in_time

T = TypeVar("T")


class Standpoint(NamedTuple):
    """Whose room counts as taken."""

    priority: float  # Bound pods below it could be evicted.
    has_evicted: bool  # Preemptors' nominations count too.
    tolerations: tuple[Toleration, ...] | None = None  # If given, nodes with other taints have no room.
    with_tickets: bool = False  # It changes no sum. Such units are woken in another order: see scouts.py.


class Occupancy:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._lifetimes = Lifetimes()
        self._bound: dict[str, dict[str, Pod]] = {}  # by node, then key
        self._nominated: dict[str, dict[str, tuple[Pod, NominationReason]]] = {}
        self._reservations: Counter[tuple[int, float]] = Counter()  # pods, by priority and expected start
        for pod in state.pods.values():
            self.add(pod)

    def add(self, pod: Pod) -> str:
        """Returns the node on which that makes a difference, or ""."""
        if pod.holds_room:
            self._bound.setdefault(pod.node, {})[pod.key] = pod
            return pod.node
        if not (pod.waiting and pod.nominated_node):
            return ""
        reason = pod.nomination_reason()
        self._nominated.setdefault(pod.nominated_node, {})[pod.key] = (pod, reason)
        if reason.reservation:
            self._reservations[pod.shape.priority, reason.expected_start_s] += 1
        return pod.nominated_node

    def remove(self, pod: Pod) -> str:
        """Likewise."""
        if pod.holds_room:
            _pop(self._bound, pod.node, pod.key)
            self._lifetimes.forget(pod.key)
            return pod.node
        if not (pod.waiting and pod.nominated_node):
            return ""
        _, reason = _pop(self._nominated, pod.nominated_node, pod.key)
        if reason.reservation:
            self._reservations -= Counter([(pod.shape.priority, reason.expected_start_s)])
        return pod.nominated_node

    def free(self, name: str, resources: list[str], standpoint: Standpoint) -> tuple[list[int], list[int]]:
        """Upper bounds on a node's room: for work that may use reserved room, and for work that may not."""
        node = self._state.nodes.get(name)
        if node is None or (
            standpoint.tolerations is not None and repels(node.taints, standpoint.tolerations)
        ):
            return [0] * len(resources), [0] * len(resources)
        nominated = self._nominated.get(name, {}).values()
        bound = [
            pod for pod in self._bound.get(name, {}).values() if pod.shape.priority >= standpoint.priority
        ]
        preempting = [pod for pod, reason in nominated if standpoint.has_evicted and not reason.reservation]
        taken = _sums(bound + preempting, resources)
        free = [
            node.allocatable.get(resource, 0) - amount
            for resource, amount in zip(resources, taken, strict=True)
        ]
        reserving = [item for item in nominated if item[1].reservation]
        if not reserving:
            return free, free
        members = {(pod.shape, reason.expected_start_s): (pod, reason) for pod, reason in reserving}.values()
        leaving = [
            pod
            for pod in bound
            if any(
                leaves_in_time(pod, self._lifetimes.of(pod), member, node, reason)
                for member, reason in members
            )
        ]
        kept = map(sub, _sums([pod for pod, _ in reserving], resources), _sums(leaving, resources))
        return free, [room - max(amount, 0) for room, amount in zip(free, kept, strict=True)]

    def reservations(self) -> tuple[float, float]:
        """The priority that all reservations have, or NaN, and the latest of their expected starts."""
        priorities = {priority for priority, _ in self._reservations}
        latest_s = max((start_s for _, start_s in self._reservations), default=0.0)
        return priorities.pop() if len(priorities) == 1 else math.nan, latest_s


def _sums(pods: list[Pod], resources: list[str]) -> list[int]:
    return [sum([pod.shape.requests.get(resource, 0) for pod in pods]) for resource in resources]


def _pop(by_node: dict[str, dict[str, T]], node: str, key: str) -> T:
    item = by_node[node].pop(key)
    if not by_node[node]:
        del by_node[node]
    return item
