from collections.abc import Iterator

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.selectors import UNSCHEDULABLE_TAINT, tolerated
from scheduler.framework import Filter, Nodes, Reads, Rejection, Wake


class NodeUnschedulable(Filter):
    """Rejects cordoned nodes."""

    name = "NodeUnschedulable"
    reads = Reads.NODES
    ignores_pod_rules = True
    wake_on = Wake.ROOM

    def could_use(self, pod: Pod, node: Node) -> bool:
        return not node.unschedulable or tolerated(UNSCHEDULABLE_TAINT, pod.shape.tolerations)

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        if not tolerated(UNSCHEDULABLE_TAINT, pod.shape.tolerations):
            cordoned = nodes.snapshot.partition("cordoned", lambda node: node.unschedulable or None)
            yield Rejection(cordoned.codes[nodes.rows] != 0, "node(s) were unschedulable")
