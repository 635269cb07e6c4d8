"""What the active faults mean for one node or pod."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from muster_core.model.pod import Pod
from muster_core.rpc.faults import (
    ActiveFault,
    CrashNodes,
    FlapNodes,
    LoseNodes,
    PodFault,
    crashed_nodes,
    matches_name,
)

F = TypeVar("F", bound=PodFault)


class NodeFaults:
    def __init__(self, faults: Sequence[ActiveFault] = ()) -> None:
        silencing = (LoseNodes, CrashNodes, FlapNodes)
        self._of_nodes = [active for active in faults if isinstance(active.fault, silencing)]
        self.crashed = crashed_nodes(faults)
        self.of_pods = [active for active in faults if isinstance(active.fault, PodFault)]

    def silent(self, nodes: Iterable[str], now_s: float) -> set[str]:
        down = [active.nodes for active in self._of_nodes if _phase(active, now_s)[0]]
        if not down:
            return set()
        return {node for node in nodes if any(lost is None or node in lost for lost in down)}

    def next_flap_s(self, now_s: float) -> float | None:
        edges = (_phase(active, now_s)[1] for active in self._of_nodes)
        return min((edge for edge in edges if edge is not None), default=None)

    def striking(self, kind: type[F], pod: Pod) -> Iterator[F]:
        for active in self.of_pods:
            fault = active.fault
            if (
                isinstance(fault, kind)
                and (active.nodes is None or pod.node in active.nodes)
                and matches_name(fault.name, pod.key)
                and _draw(active.id, pod.uid) < fault.rate
            ):
                yield fault


def _phase(active: ActiveFault, now_s: float) -> tuple[bool, float | None]:
    """Whether the nodes are down, and when that changes."""
    fault = active.fault
    if not isinstance(fault, FlapNodes):
        return True, None
    into_s = (now_s - active.since_s) % (fault.down + fault.up)
    down = into_s < fault.down
    # Just past the edge, so that rounding cannot leave the clock on this side of it.
    return down, now_s - into_s + fault.down + (0 if down else fault.up) + 1e-4


def _draw(fault_id: int, uid: str) -> float:
    """In [0, 1). The same for a pod each time that it is asked, and after a restart."""
    return int.from_bytes(hashlib.blake2b(f"{fault_id}/{uid}".encode(), digest_size=4).digest()) / 2**32
