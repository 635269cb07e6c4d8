"""The nodes as columns. A change to one node costs one row of each column that is in use.

Every column has one element a row. A row is a node, an absent node that pods are still bound to, or
unused: `present` tells them apart. Columns are built when first asked for.
"""

from array import array
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np

from muster_core.model.node import Node
from scheduler.cache.columns import Domains, Ints, Mask

T = TypeVar("T")

MAX_RESOURCE_COLUMNS = 64
_MAX_MEMOS = 512
_MAX_LOGGED_CHANGES = 10_000


class NodeTable:
    def __init__(self) -> None:
        self.nodes: list[Node | None] = []
        self.names: list[str] = []
        self.row_of: dict[str, int] = {}
        self.image_bytes: dict[str, dict[int, int]] = {}  # by image, then row
        self.epoch = 0  # moves on when nothing that was derived from the rows can be kept
        self.changed_nodes = array("q")  # the rows whose nodes changed since `epoch` began
        self._unused: list[int] = []
        self._amounts: dict[str, dict[int, int]] = {}  # allocatable: by resource, then row
        self._allocatable: dict[str, Ints] = {}
        self._partitions: dict[
            Hashable, tuple[Domains, int]
        ] = {}  # with how much of `changed_nodes` each has
        self._memos: dict[Hashable, Any] = {}

    @property
    def size(self) -> int:
        return len(self.nodes)

    def set_node(self, name: str, node: Node | None) -> None:
        row = self.row_for(name)
        old, self.nodes[row] = self.nodes[row], node
        amounts = node.allocatable if node else {}
        _refile(self._amounts, row, old.allocatable if old else {}, amounts)
        _refile(self.image_bytes, row, old.image_bytes if old else {}, node.image_bytes if node else {})
        for resource, column in self._allocatable.items():
            column[row] = amounts.get(resource, 0)
        self._memos.clear()
        self.changed_nodes.append(row)
        if len(self.changed_nodes) > _MAX_LOGGED_CHANGES:
            self._start_epoch()

    def row_for(self, name: str) -> int:
        row = self.row_of.get(name)
        if row is None:
            if not self._unused:
                self._grow(max(4, self.size // 16))
            row = self.row_of[name] = self._unused.pop()
            self.names[row] = name
        return row

    def allocatable(self, resource: str) -> Ints:
        column = self._allocatable.get(resource)
        if column is None:
            if len(self._allocatable) >= MAX_RESOURCE_COLUMNS:
                self._allocatable.popitem()  # the newest: the common resources came first
            column = self._allocatable[resource] = np.zeros(self.size, np.int64)
            amounts = self._amounts.get(resource, {})
            column[list(amounts)] = list(amounts.values())
        return column

    def partition(self, key: Hashable, value_of: Callable[[Node], Hashable]) -> Domains:
        """The rows, sorted by something about their nodes. It stays the same object until that changes."""
        domains, seen = self._partitions.get(key, (None, 0))
        if domains is not None and seen == len(self.changed_nodes):
            return domains
        nodes = self.nodes
        if domains is None or len(self.changed_nodes) - seen > self.size // 4:
            if len(self._partitions) >= _MAX_MEMOS:
                self._partitions.popitem()
            domains = Domains.of([node and value_of(node) for node in nodes])
        else:
            changed = {row: nodes[row] for row in self.changed_nodes[seen:]}
            domains = domains.changed({row: node and value_of(node) for row, node in changed.items()})
        self._partitions[key] = (domains, len(self.changed_nodes))
        return domains

    def label(self, key: str) -> Domains:
        return self.partition(("label", key), lambda node: node.labels.get(key))

    @property
    def present(self) -> Mask:
        return self.memo("present", lambda: self.partition("present", lambda node: True).codes.astype(bool))

    def memo(self, key: Hashable, build: Callable[[], T]) -> T:
        """Something derived from other columns, kept until any node changes. It must not loop over nodes."""
        if key not in self._memos:
            value = build()
            if len(self._memos) >= _MAX_MEMOS:
                del self._memos[next(iter(self._memos))]
            self._memos[key] = value
        found: T = self._memos[key]
        return found

    def _release(self, row: int) -> None:
        del self.row_of[self.names[row]]
        self._unused.append(row)

    def _grow(self, extra: int) -> None:
        self._unused = list(reversed(range(self.size, self.size + extra)))
        self.nodes += [None] * extra
        self.names += [""] * extra
        self._allocatable.clear()
        self._start_epoch()

    def _start_epoch(self) -> None:
        self.epoch += 1
        self.changed_nodes = array("q")
        self._partitions.clear()
        self._memos.clear()


def _refile(
    index: dict[str, dict[int, int]], row: int, old: Mapping[str, int], new: Mapping[str, int]
) -> None:
    for name in old.keys() - new.keys():
        del index[name][row]
        if not index[name]:
            del index[name]
    for name, value in new.items():
        index.setdefault(name, {})[row] = value
