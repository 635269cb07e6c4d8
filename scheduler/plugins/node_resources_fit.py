from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from scheduler.cache.columns import SCORING_CPU, SCORING_MEMORY, Ints, how_many_fit, least
from scheduler.framework import MAX_SCORE, Filter, Nodes, Reads, Rejection, Score, Wake

DEFAULT_RESOURCES = ({"name": "cpu"}, {"name": "memory"})
_STRATEGIES = ("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio")


class NodeResourcesFit(Filter, Score):
    """Rejects nodes that lack room for the pod's requests, and scores by how full they would be."""

    name = "NodeResourcesFit"
    reads = Reads.ROOM
    ignores_pod_rules = True
    reads_only_amounts = True
    wake_on = Wake.ROOM
    checks_only_room = True

    def __init__(self, args: Mapping[str, Any]) -> None:
        if args.get("ignoredResources") or args.get("ignoredResourceGroups"):
            raise ValueError("ignoredResources is not supported: the API server rechecks every resource")
        strategy = args.get("scoringStrategy") or {}
        self._strategy = strategy.get("type", "LeastAllocated")
        if self._strategy not in _STRATEGIES:
            raise ValueError(
                f"scoringStrategy.type: {self._strategy!r} is not one of {', '.join(_STRATEGIES)}"
            )
        listed = strategy.get("resources") or DEFAULT_RESOURCES
        self._weights = {str(item["name"]): int(item.get("weight") or 1) for item in listed}
        if not all(1 <= weight <= 100 for weight in self._weights.values()):
            raise ValueError("scoringStrategy.resources: a weight must be from 1 to 100")
        if self._strategy == "RequestedToCapacityRatio":
            self._curve = _curve(strategy["requestedToCapacityRatio"]["shape"])

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        # An overcommitted resource must not repel a pod that asks for none of it.
        for resource, amount in pod.shape.requests.items():
            short = nodes.allocatable(resource) - nodes.requested(resource) < amount
            yield Rejection(
                short, "Too many pods" if resource == "pods" else f"Insufficient {resource}", True
            )

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints:
        return how_many_fit(pod.shape, lambda name: nodes.allocatable(name) - nodes.requested(name))

    def could_use(self, pod: Pod, node: Node) -> bool:
        return all(node.allocatable.get(name, 0) >= amount for name, amount in pod.shape.requests.items())

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        shape = pod.shape
        total: Any = 0
        weights: Any = 0
        for resource, weight in self._weights.items():
            if resource == "cpu":
                requested = nodes.requested(SCORING_CPU) + shape.incoming_cpu
            elif resource == "memory":
                requested = nodes.requested(SCORING_MEMORY) + shape.incoming_memory
            elif counts_in_scores(resource, pod):
                requested = nodes.requested(resource) + shape.requests.get(resource, 0)
            else:
                continue
            allocatable = nodes.allocatable(resource)
            used, (divisor, counted) = np.minimum(requested, allocatable), as_divisor(allocatable)
            if self._strategy == "LeastAllocated":
                scores = (allocatable - used) * MAX_SCORE // divisor
            else:
                scores = used * MAX_SCORE // divisor
            if self._strategy == "RequestedToCapacityRatio":
                scores = self._curve[scores] * counted
                counted = scores > 0
            total = total + (scores if weight == 1 else scores * weight)
            weights = weights + (counted if weight == 1 else counted * weight)
        divisor = np.maximum(weights, 1)
        mean: Ints = (
            (2 * total + divisor) // (2 * divisor) if self._strategy == _STRATEGIES[2] else total // divisor
        )
        return mean


def as_divisor(allocatable: Ints) -> tuple[Ints, Any]:
    """Without zeros, and which nodes have the resource: a mask or, which is quicker, just True."""
    if least(allocatable) > 0:
        return allocatable, True
    return np.maximum(allocatable, 1), allocatable > 0


def counts_in_scores(resource: str, pod: Pod) -> bool:
    """An extended resource counts only for the pods that ask for it."""
    return resource in ("cpu", "memory", "ephemeral-storage") or resource in pod.shape.requests


def _curve(points: list[dict[str, int]]) -> Ints:
    """The score at each whole percentage of utilisation, from points whose scores run from 0 to 10."""
    xs = [int(point.get("utilization", 0)) for point in points]
    ys = [int(point.get("score", 0)) * MAX_SCORE // 10 for point in points]
    if not xs or xs != sorted(set(xs)) or not all(0 <= value <= 100 for value in xs + ys):
        raise ValueError(
            "requestedToCapacityRatio.shape: utilization must rise within 0-100, with scores 0-10"
        )
    curve = []
    for percent in range(MAX_SCORE + 1):
        right = next((index for index, x in enumerate(xs) if percent <= x), None)
        if not right:
            curve.append(ys[-1] if right is None else ys[0])
        else:
            rise, run = ys[right] - ys[right - 1], xs[right] - xs[right - 1]
            curve.append(ys[right - 1] + int(rise * (percent - xs[right - 1]) / run))
    return np.array(curve)
