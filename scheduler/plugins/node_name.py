from collections.abc import Iterator

import numpy as np

from muster_core.model.pod import Pod
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Filter, Nodes, Reads, Rejection, Wake


class NodeName(Filter):
    """Rejects every node but the one that the pod names. As upstream, such a pod is bound from the start."""

    name = "NodeName"
    reads = Reads.NODES
    ignores_pod_rules = True
    wake_on = Wake.ROOM

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        return bool(pod.shape.node_name)

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        row = nodes.snapshot.row_of.get(pod.shape.node_name, -1)
        others = np.arange(nodes.snapshot.size)[nodes.rows] != row
        yield Rejection(others, "node(s) didn't match the requested node name")
