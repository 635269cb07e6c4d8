from collections.abc import Iterator

from muster_core.model.pod import Pod
from muster_core.model.shape import HostPort
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.kinds import HOST_PORTS
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Filter, Nodes, Reads, Rejection, Wake


class NodePorts(Filter):
    """Rejects nodes where one of the pod's host ports is taken."""

    name = "NodePorts"
    reads = Reads.PODS
    wake_on = Wake.ROOM

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        return bool(pod.shape.host_ports)

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        reason = "node(s) didn't have free ports for the requested pod ports"
        yield Rejection(_taken(pod, nodes), reason, resolvable=True)

    def could_block(self, other: Pod, pod: Pod) -> bool:
        return _clash(other.shape.host_ports, pod.shape.host_ports)

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints:
        return ~_taken(pod, nodes)


def _clash(used: tuple[HostPort, ...], wanted: tuple[HostPort, ...]) -> bool:
    return any(port.clashes(other) for other in used for port in wanted)


def _taken(pod: Pod, nodes: Nodes) -> Mask:
    ports = pod.shape.host_ports
    users = nodes.snapshot.counter(
        ("ports", ports), lambda kind: _clash(kind.shape.host_ports, ports), [HOST_PORTS]
    )
    return users.per_node[nodes.rows] > 0
