"""What is bound and nominated on each node, as far as the queue needs it to see a shortage."""

import math
from collections import Counter
from itertools import repeat
from operator import sub
from typing import NamedTuple, TypeVar

from muster_core.model.pod import NominationReason, Pod
from muster_core.model.selectors import Toleration, repels
from muster_core.model.state import ClusterState
from scheduler.cache.lifetimes import Lifetimes
from scheduler.cache.nominator import leaves_in_time

T = TypeVar("T")

_NO_PODS: dict[str, Pod] = {}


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
            self._reservations[kind := (pod.shape.priority, reason.expected_start_s)] -= 1
            if not self._reservations[kind]:
                del self._reservations[kind]
        return pod.nominated_node

    def free(self, name: str, resources: list[str], standpoint: Standpoint) -> tuple[int, ...]:
        """Upper bounds on a node's room: each resource's for work that may use reserved room, then for work
        that may not.
        """
        node = self._state.nodes.get(name)
        if node is None or (
            node.taints and standpoint.tolerations is not None and repels(node.taints, standpoint.tolerations)
        ):
            return (0, 0) * len(resources)
        free, bound = list(map(node.allocatable.get, resources, repeat(0))), []
        for pod in self._bound.get(name, _NO_PODS).values():
            if pod.shape.priority >= standpoint.priority:
                bound.append(pod)
                _subtract(free, pod, resources)
        if name not in self._nominated:
            return (*free, *free)
        kept, members = [0] * len(resources), {}
        for pod, reason in self._nominated[name].values():
            if reason.reservation:
                members[pod.shape, reason.expected_start_s] = pod, reason
                _subtract(kept, pod, resources, -1)
            elif standpoint.has_evicted:
                _subtract(free, pod, resources)
        for pod in bound:
            for member, reason in members.values():
                if leaves_in_time(pod, self._lifetimes.of(pod), member, node, reason):
                    _subtract(kept, pod, resources)
                    break
        return (*free, *map(sub, free, map(max, kept, repeat(0))))

    def reservations(self) -> tuple[float, float]:
        """The priority that all reservations have, or NaN, and the latest of their expected starts."""
        priorities = {priority for priority, _ in self._reservations}
        latest_s = max((start_s for _, start_s in self._reservations), default=0.0)
        return priorities.pop() if len(priorities) == 1 else math.nan, latest_s


def _subtract(amounts: list[int], pod: Pod, resources: list[str], sign: int = 1) -> None:
    requests = pod.shape.requests
    for index, resource in enumerate(resources):
        amounts[index] -= sign * requests.get(resource, 0)


def _pop(by_node: dict[str, dict[str, T]], node: str, key: str) -> T:
    item = by_node[node].pop(key)
    if not by_node[node]:
        del by_node[node]
    return item
