"""A worked plugin: keeps pods off hot nodes, and prefers cool ones.

muster run examples/plugin/scenario.yaml --sim
"""

from collections.abc import Iterator, Mapping
from typing import Any

from muster.plugins import Filter, Ints, Nodes, Pod, Reads, Rejection, Score, Wake

LABEL = "example.com/celsius"


class CoolNodes(Filter, Score):
    name = "CoolNodes"
    reads = Reads.NODES  # Its answers are reused for equal pods until a node changes.
    wake_on = Wake.ROOM

    def __init__(self, args: Mapping[str, Any]) -> None:
        self.limit = int(args.get("maxCelsius", 80))
        if self.limit <= 0:
            raise ValueError("maxCelsius must be positive")

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        yield Rejection(nodes.map_label(LABEL, _celsius) > self.limit, "node(s) were too hot")

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        return nodes.map_label(LABEL, lambda value: 100 - min(100 * _celsius(value) // self.limit, 100))


def _celsius(value: str | None) -> int:
    return int(value) if value and value.isdecimal() else 0
