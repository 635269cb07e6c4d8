"""What is bound and nominated on each node, as far as the queue needs it to see a shortage."""

import math
from collections import Counter
from functools import lru_cache
from operator import sub
from typing import Any, NamedTuple, TypeVar

from muster_core.model.pod import NominationReason, Pod
from muster_core.model.pod_lists import nominated_nodes, total_requests
from muster_core.model.selectors import Toleration, repels
from muster_core.model.shape import Shape
from muster_core.model.state import ClusterState
from scheduler.cache.lifetimes import Lifetimes
from scheduler.cache.nominator import leaves_in_time

T = TypeVar("T")

_NO_PODS: dict[str, Any] = {}


class RoomView(NamedTuple):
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
            self.add([pod])

    def add(self, pods: list[Pod]) -> list[str]:
        """For the pods of one write. Returns the nodes on which that makes a difference."""
        if pods and pods[0].holds_room:
            for pod in pods:
                self._bound.setdefault(pod.node, {})[pod.key] = pod
            return [pod.node for pod in pods]
        if not (pods and pods[0].nominated_node and pods[0].waiting):
            return []
        reason = pods[0].nomination_reason()
        for pod in pods:
            self._nominated.setdefault(pod.nominated_node, {})[pod.key] = (pod, reason)
        if reason.reservation:
            self._reservations[pods[0].shape.priority, reason.expected_start_s] += len(pods)
        return nominated_nodes(pods)

    def remove(self, pods: list[Pod]) -> list[str]:
        """Likewise."""
        if pods and pods[0].holds_room:
            _remove(self._bound, nodes := [pod.node for pod in pods], pods)
            self._lifetimes.forget_all([pod.key for pod in pods])
            return nodes
        if not (pods and pods[0].nominated_node and pods[0].waiting):
            return []
        _, reason = self._nominated[pods[0].nominated_node][pods[0].key]
        _remove(self._nominated, nodes := nominated_nodes(pods), pods)
        if reason.reservation:
            self._reservations[kind := (pods[0].shape.priority, reason.expected_start_s)] -= len(pods)
            if not self._reservations[kind]:
                del self._reservations[kind]
        return nodes

    def free(self, name: str, resources: tuple[str, ...], view: RoomView) -> tuple[int, ...]:
        """Upper bounds on a node's room: each resource's for work that may use reserved room, then for work
        that may not.
        """
        node = self._state.nodes.get(name)
        if node is None or (
            node.taints and view.tolerations is not None and repels(node.taints, view.tolerations)
        ):
            return (0, 0) * len(resources)
        taken: list[Shape] = []
        reserved: list[Shape] = []
        freed: list[Shape] = []  # in time for a reservation
        members = {}
        for pod, reason in self._nominated.get(name, _NO_PODS).values():
            if reason.reservation:
                members[pod.shape, reason.expected_start_s] = pod, reason
                reserved.append(pod.shape)
            elif view.has_evicted:
                taken.append(pod.shape)
        for pod in self._bound.get(name, _NO_PODS).values():
            if pod.shape.priority >= view.priority:
                taken.append(pod.shape)
                for member, reason in members.values():
                    if leaves_in_time(pod, self._lifetimes, member, node, reason):
                        freed.append(pod.shape)
                        break
        allocatable = tuple(map(node.allocatable.get, resources))
        return _room(resources, allocatable, tuple(taken), tuple(reserved), tuple(freed))

    def reservations(self) -> tuple[float, float]:
        """The priority that all reservations have, or NaN, and the latest of their expected starts."""
        if not self._reservations:
            return math.nan, 0.0
        priorities, starts_s = zip(*self._reservations, strict=True)
        return priorities[0] if len(set(priorities)) == 1 else math.nan, max(starts_s)


@lru_cache(maxsize=1024)
def _room(
    resources: tuple[str, ...],
    allocatable: tuple[int | None, ...],
    taken: tuple[Shape, ...],
    reserved: tuple[Shape, ...],
    freed: tuple[Shape, ...],
) -> tuple[int, ...]:
    used, wanted, leaving = (total_requests(*shapes) for shapes in (taken, reserved, freed))
    free = [(amount or 0) - used.get(name, 0) for name, amount in zip(resources, allocatable, strict=True)]
    kept = [max(wanted.get(name, 0) - leaving.get(name, 0), 0) for name in resources]
    return (*free, *map(sub, free, kept))


def _remove(by_node: dict[str, dict[str, T]], nodes: list[str], pods: list[Pod]) -> None:
    for node, pod in zip(nodes, pods, strict=True):
        del by_node[node][pod.key]
        if not by_node[node]:
            del by_node[node]
