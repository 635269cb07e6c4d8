"""When each node is down. That depends on the seed and the node's name alone, and never on the load."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from random import Random

from muster.experiments.failures.recorded import Outage
from muster.experiments.failures.settings import Failures
from muster.experiments.load.classes import Varying
from muster.experiments.load.distributions import SECONDS, Draw, numbers
from muster.inputs.cluster_config import RACK


class Outages:
    """A node has several sources of faults, and is down while any has one open."""

    def __init__(self, failures: Failures, seed: int, recorded: Mapping[str, Sequence[Outage]]) -> None:
        self._failures = failures
        self._groups = failures.groups()
        self._seed = seed
        self._recorded = recorded
        self._repairs: dict[tuple[str, bool], Draw[float]] = {}
        # The time, a ticket, the node, which of its lives, the outage's end (None: this is it), the source.
        self._agenda: list[tuple[float, int, str, int, float | None, Iterator[Outage]]] = []
        self._tickets = count()
        self._lives: dict[str, int] = {}
        self._open: Counter[str] = Counter()
        self.down: dict[str, float] = {}  # since when
        self.count = 0
        self._down_s = 0.0

    def down_s(self, now_s: float) -> float:
        return self._down_s + sum(now_s - since_s for since_s in self.down.values())

    def next_s(self) -> float:
        return self._agenda[0][0] if self._agenda else math.inf

    def add_nodes(self, nodes: Mapping[str, dict[str, str]], now_s: float) -> None:
        """With their labels. The bad ones are among the first that are added."""
        bad = set() if self._lives else self._choose_bad(nodes)
        for name, labels in nodes.items():
            self._lives[name] = life = next(self._tickets)
            for source in self._sources(name, labels, name in bad):
                self._plan(name, life, (outage for outage in source if outage[0] >= now_s))

    def remove_node(self, name: str, now_s: float) -> None:
        self._lives[name] = -1
        self._open.pop(name, None)
        self._down_s += now_s - self.down.pop(name, now_s)

    def pop_due(self, now_s: float) -> Iterator[tuple[str, bool]]:
        """Each node that goes down or comes back, and which."""
        while self.next_s() <= now_s:
            time_s, _, node, life, until_s, source = heapq.heappop(self._agenda)
            if self._lives[node] != life:
                continue
            if until_s is None:
                self._plan(node, life, source)
                self._open[node] -= 1
                if not self._open[node]:
                    self._down_s += time_s - self.down.pop(node)
                    yield node, False
            else:
                heapq.heappush(self._agenda, (until_s, next(self._tickets), node, life, None, source))
                self._open[node] += 1
                if self._open[node] == 1:
                    self.down[node] = time_s
                    self.count += 1
                    yield node, True

    def stop(self, now_s: float) -> list[str]:
        """Ends every outage. Returns the nodes that were down."""
        self._down_s, down = self.down_s(now_s), list(self.down)
        self._agenda, self.down = [], {}
        return down

    def _plan(self, node: str, life: int, source: Iterator[Outage]) -> None:
        if (outage := next(source, None)) is not None:
            heapq.heappush(self._agenda, (outage[0], next(self._tickets), node, life, outage[1], source))

    def _choose_bad(self, nodes: Mapping[str, dict[str, str]]) -> set[str]:
        bad: set[str] = set()
        for group, rates in self._groups.items():
            if rates.bad_nodes:
                names = (name for name, labels in nodes.items() if self._failures.group_of(labels) == group)
                bad.update(heapq.nsmallest(rates.bad_nodes.count, names, key=self._badness))
        return bad

    def _badness(self, name: str) -> float:
        return Random(f"{self._seed}/bad/{name}").random()

    def _sources(self, name: str, labels: dict[str, str], bad: bool) -> list[Iterator[Outage]]:
        group = self._failures.group_of(labels)
        rates, sources = self._groups[group], [iter(self._recorded.get(name, ()))]
        mtbf_s = rates.bad_nodes.node_mtbf if bad and rates.bad_nodes else rates.node_mtbf
        if mtbf_s is not None:
            sources.append(self._draw(f"node/{name}", mtbf_s, self._repair(group, False, rates.repair_takes)))
        if rates.rack_mtbf is not None and RACK in labels:
            # Each node of the rack draws the same outages.
            repair = self._repair(group, True, rates.rack_repair)
            sources.append(self._draw(f"rack/{labels[RACK]}", rates.rack_mtbf, repair))
        return sources

    def _repair(self, group: str, of_rack: bool, takes: Varying | None) -> Draw[float]:
        if (group, of_rack) not in self._repairs:
            assert takes is not None
            self._repairs[group, of_rack] = numbers(takes, SECONDS, "failures")
        return self._repairs[group, of_rack]

    def _draw(self, subject: str, mtbf_s: float, repair: Draw[float]) -> Iterator[Outage]:
        until_s = 0.0
        for index in count():
            # A generator takes 2.5 kB, which is too much to keep for each node.
            random = Random(f"{self._seed}/{subject}/{index}")
            from_s = until_s + random.expovariate(1) * mtbf_s
            until_s = from_s + repair(random)
            del random
            yield from_s, until_s
