"""What is bound and nominated on each node, as far as the queue needs it to see a shortage."""

import math
from collections import Counter
from typing import NamedTuple, TypeVar

from muster_core.model.pod import Pod
from muster_core.model.shape import Shape
from muster_core.model.state import ClusterState

T = TypeVar("T")

BOUND, PREEMPTING, RESERVING = range(3)


class Standpoint(NamedTuple):
    """Whose room counts as taken."""

    priority: float  # Bound pods below it could be evicted.
    has_evicted: bool  # Preemptors' nominations count too.


class Occupancy:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._on_node: dict[str, Counter[tuple[Shape, int]]] = {}
        self._reservations: Counter[tuple[int, float]] = Counter()  # pods, by priority and expected start
        for pod in state.pods.values():
            self.count(pod, 1)

    def count(self, pod: Pod, sign: int) -> str:
        """Returns the node on which that makes a difference, or ""."""
        if pod.holds_room:
            node, how = pod.node, BOUND
        elif pod.waiting and pod.nominated_node:
            reason = pod.nomination_reason()
            node, how = pod.nominated_node, RESERVING if reason.reservation else PREEMPTING
            if reason.reservation:
                _add(self._reservations, (pod.shape.priority, reason.expected_start_s), sign)
        else:
            return ""
        _add(self._on_node.setdefault(node, Counter()), (pod.shape, how), sign)
        if not self._on_node[node]:
            del self._on_node[node]
        return node

    def free(self, name: str, resources: list[str], standpoint: Standpoint) -> tuple[list[int], list[int]]:
        """Upper bounds on a node's room: for work that may use reserved room, and for work that may not."""
        node = self._state.nodes.get(name)
        left = [node.allocatable.get(resource, 0) if node else 0 for resource in resources]
        unreserved = left.copy()
        for (shape, how), count in self._on_node.get(name, {}).items():
            if how == RESERVING:
                amounts = unreserved
            elif standpoint.has_evicted if how == PREEMPTING else shape.priority >= standpoint.priority:
                amounts = left
            else:
                continue
            for index, resource in enumerate(resources):
                amounts[index] -= count * shape.requests.get(resource, 0)
        # At best, the reserving pods will take over all the room of those that run.
        return left, list(map(min, left, unreserved))

    def reservations(self) -> tuple[float, float]:
        """The priority that all reservations have, or NaN, and the latest of their expected starts."""
        priorities = {priority for priority, _ in self._reservations}
        latest_s = max((start_s for _, start_s in self._reservations), default=0.0)
        return priorities.pop() if len(priorities) == 1 else math.nan, latest_s


def _add(counts: Counter[T], key: T, amount: int) -> None:
    counts[key] += amount
    if not counts[key]:
        del counts[key]
