"""Whether a job could ever start. One that cannot would hold up a strict queue for good."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property, reduce
from operator import or_

from msgspec.json import encode
from msgspec.structs import replace

from muster.experiments.load.gangs import MAX_SIZE, Gangs, Requests
from muster.experiments.traces.alibaba import MODEL, models_of
from muster.experiments.traces.trace import GPU
from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.quantity import amounts, format_amount

# A node's domain of the required topology, its GPU model, and what it has free.
_Kind = tuple[str | None, str | None, tuple[tuple[str, int], ...]]


class FreeCapacity:
    """What the nodes have, less what the pods that are there from the start never give up."""

    def __init__(self, nodes: Iterable[Node], bound_pods: Iterable[Pod]) -> None:
        self._nodes = [node for node in nodes if not node.unschedulable]
        self._bound_pods = [pod for pod in bound_pods if pod.holds_room]
        self._kinds: dict[tuple[str, int], Counter[_Kind]] = {}
        self._most: dict[bytes, int] = {}
        self._splits: dict[str, tuple[int, Requests]] = {}

    @cached_property
    def _largest(self) -> Counter[str]:
        return reduce(or_, (Counter(node.allocatable) for node in self._nodes), Counter[str]())

    def split(self, whole: Gangs) -> Gangs:
        """The fewest equal pods that fit and hold exactly the job's GPUs. See `Trace.totals`."""
        key = repr((whole.requests, whole.size, whole.required_topology, whole.priority))
        if key not in self._splits:
            ways = self._ways_to_split(whole)
            best = next(filter(self.holds, ways), ways[0])
            self._splits[key] = best.size, best.requests
        size, requests = self._splits[key]
        return replace(whole, size=size, requests=requests)

    def _ways_to_split(self, whole: Gangs) -> list[Gangs]:
        total = amounts(whole.requests)
        if not total:
            name = GPU if self._largest[GPU] else "cpu"
            return [replace(whole, requests={name: format_amount(name, self._largest[name] or 1)})]
        if gpus := total.get(GPU):
            low = [size for size in range(1, math.isqrt(gpus) + 1) if gpus % size == 0]
            divisors = {*low, *(gpus // size for size in low)}
            sizes = sorted(size for size in divisors if size >= min(whole.size, gpus))
        else:
            fewest = max(
                math.ceil(amount / (self._largest[name] or amount or 1)) for name, amount in total.items()
            )
            sizes = [max(fewest, whole.size) * factor for factor in (1, 2, 4, 8)]
        return [
            replace(
                whole,
                size=size,
                requests={name: format_amount(name, math.ceil(one / size)) for name, one in total.items()},
            )
            for size in sizes
            if size <= MAX_SIZE
        ] or [whole]

    def holds(self, gang: Gangs) -> bool:
        key = encode((gang.requests, gang.pod_spec, gang.required_topology, gang.priority))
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
