from collections.abc import Iterator

import numpy as np

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.selectors import UNSCHEDULABLE_TAINT, tolerated
from scheduler.framework import Filter, Nodes, Reads, Rejection, Wake


class NodeUnschedulable(Filter):
    """Rejects cordoned nodes."""

    name = "NodeUnschedulable"
    reads = Reads.NODES
    wake_on = Wake.ROOM

    def could_use(self, pod: Pod, node: Node) -> bool:
        return not node.unschedulable or tolerated(UNSCHEDULABLE_TAINT, pod.shape.tolerations)

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        if not tolerated(UNSCHEDULABLE_TAINT, pod.shape.tolerations):
            rows = nodes.snapshot.nodes
            cordoned = nodes.snapshot.memo(
                self, lambda: np.array([node is not None and node.unschedulable for node in rows], dtype=bool)
            )
            yield Rejection(cordoned[nodes.rows], "node(s) were unschedulable")
