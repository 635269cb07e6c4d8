from collections.abc import Iterator

from muster_core.model.pod import Pod
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.interface import Filter, Nodes, Rejection
from scheduler.framework.wake import Wake


class NodePorts(Filter):
    """Rejects nodes where one of the pod's host ports is taken."""

    name = "NodePorts"
    wake_on = Wake.ROOM

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        return bool(pod.shape.host_ports)

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        reason = "node(s) didn't have free ports for the requested pod ports"
        yield Rejection(_taken(pod, nodes), reason, resolvable=True)

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints:
        return ~_taken(pod, nodes)


def _taken(pod: Pod, nodes: Nodes) -> Mask:
    ports = pod.shape.host_ports
    users = nodes.snapshot.counter(
        ("ports", ports),
        lambda kind: any(port.clashes(used) for used in kind.shape.host_ports for port in ports),
    )
    return users.per_node[nodes.rows] > 0
