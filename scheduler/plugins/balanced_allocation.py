from collections.abc import Mapping
from typing import Any

import numpy as np

from muster_core.model.pod import Pod
from scheduler.cache.columns import Ints
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import MAX_SCORE, Nodes, Reads, Score
from scheduler.plugins.node_resources_fit import DEFAULT_RESOURCES, as_divisor, counts_in_scores


class BalancedAllocation(Score):
    """Prefers nodes whose resources would be used in equal shares, as in Kubernetes 1.34."""

    name = "NodeResourcesBalancedAllocation"
    reads = Reads.ROOM
    ignores_pod_rules = True
    reads_only_amounts = True

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._resources = [str(item["name"]) for item in args.get("resources") or DEFAULT_RESOURCES]

    def scores(self, pod: Pod, snapshot: Snapshot) -> bool:
        return any(resource in pod.shape.requests for resource in self._resources)

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        shares, counted = [], []
        for resource in self._resources:
            if counts_in_scores(resource, pod):
                allocatable = nodes.allocatable(resource)
                requested = nodes.requested(resource) + pod.shape.requests.get(resource, 0)
                divisor, present = as_divisor(allocatable)
                shares.append(np.minimum(requested, allocatable) / divisor)
                counted.append(present)
        if len(shares) == 2:
            deviation = np.abs(shares[0] - shares[1]) * ((counted[0] & counted[1]) / 2)
        else:
            table = np.array(shares)
            present = np.array([np.broadcast_to(one, table.shape[1:]) for one in counted])
            count = np.maximum(present.sum(axis=0), 1)
            deviation = np.sqrt((present * (table - table.sum(axis=0) / count) ** 2).sum(axis=0) / count)
        scores: Ints = ((1 - deviation) * MAX_SCORE).astype(np.int32)
        return scores
