"""Whether a job could ever start. One that cannot would hold up a strict queue for good."""

from collections import Counter
from collections.abc import Iterable

from muster.experiments.load.gangs import Gangs
from muster.experiments.traces.alibaba import MODEL, models_of
from muster.experiments.traces.trace import GPU
from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.quantity import amounts

# A node's domain of the required topology, its GPU model, and what it has free.
_Kind = tuple[str | None, str | None, tuple[tuple[str, int], ...]]


class FreeCapacity:
    """What the nodes have, less what the pods that are there from the start never give up."""

    def __init__(self, nodes: Iterable[Node], bound_pods: Iterable[Pod]) -> None:
        self._nodes = [node for node in nodes if not node.unschedulable]
        self._bound_pods = [pod for pod in bound_pods if pod.holds_room]
        self._kinds: dict[tuple[str, int], Counter[_Kind]] = {}
        self._most: dict[str, int] = {}

    def holds(self, gang: Gangs) -> bool:
        key = repr((gang.requests, gang.pod_spec, gang.required_topology, gang.priority))
        if key not in self._most:
            self._most[key] = self._most_pods(gang)
        return gang.size <= self._most[key]

    def _most_pods(self, gang: Gangs) -> int:
        wanted = {name: amount for name, amount in amounts(gang.requests).items() if amount} | {"pods": 1}
        models, domains = models_of(gang), Counter[str]()
        priority = (gang.priority or 0) if self._bound_pods else 0
        for (domain, model, free), count in self._node_kinds(gang.required_topology, priority).items():
            if domain is not None and (not models or model in models):
                room = dict(free)
                domains[domain] += count * max(
                    min(room.get(name, 0) // one for name, one in wanted.items()), 0
                )
        return max(domains.values(), default=0)

    def _node_kinds(self, topology: str, priority: int) -> Counter[_Kind]:
        if (topology, priority) not in self._kinds:
            free = {node.name: Counter(node.allocatable) for node in self._nodes}
            for pod in self._bound_pods:
                if pod.node in free and pod.shape.priority >= priority:
                    free[pod.node].subtract(pod.shape.requests)
            self._kinds[topology, priority] = Counter(
                (
                    node.labels.get(topology) if topology else "",
                    node.labels.get(MODEL),
                    (*free[node.name].items(),),
                )
                for node in self._nodes
                if all(_tolerable(taint.key, taint.effect) for taint in node.taints)
            )
        return self._kinds[topology, priority]


def _tolerable(key: str, effect: str) -> bool:
    return effect == "PreferNoSchedule" or key == GPU
