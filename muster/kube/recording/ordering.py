"""Merges the watches of several kinds into the order in which their writes were made.

A resourceVersion is a revision of etcd, which all these kinds share in nearly every cluster. Where they do
not, each kind still keeps its own order, and the kinds are out of step by no more than the time held.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from muster_core.model.resources import Manifest


class Changed(NamedTuple):
    resource: str
    time_s: float  # when it arrived
    key: str
    manifest: Manifest
    deleted: bool


class Listed(NamedTuple):
    resource: str
    time_s: float
    manifests: dict[str, Manifest]  # by key


class Ordering:
    def __init__(self) -> None:
        self._held: dict[str, deque[tuple[int, Changed | Listed]]] = {}  # by resource

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def add(self, revision: int, news: Changed | Listed) -> None:
        self._held.setdefault(news.resource, deque()).append((revision, news))

    def release(self, arrived_by_s: float) -> Iterator[Changed | Listed]:
        """All that arrived by then, and whatever was written before any of that."""
        while lines := [line for line in self._held.values() if line]:
            oldest_s = min(line[0][1].time_s for line in lines)
            if oldest_s > arrived_by_s:
                return
            _, news = min(lines, key=lambda line: line[0][0]).popleft()
            yield news._replace(time_s=oldest_s)  # What overtakes another was written before that arrived.
