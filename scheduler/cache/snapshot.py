"""The nodes as columns, and the pods on them. Updated in place; trials are reverted through an undo log.

Every column has one element a row. A row is a node, an absent node that pods are still bound to, or
unused: `present` tells them apart. Columns are built when first asked for.
"""

from array import array
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.model.selectors import Selector
from muster_core.model.shape import PodTerm, Shape
from muster_core.model.state import ClusterState
from scheduler.cache.columns import (
    MAX_INT64_SUM,
    NOMINATED,
    RUNNING,
    Counter,
    Domains,
    Ints,
    Mask,
    PlacedPod,
    PodKind,
    PodKindKey,
    Presence,
    Tracker,
    terms_of,
)

T = TypeVar("T")

_MAX_MEMOS = 512
_MAX_COUNTERS = 256
_MAX_RESOURCE_COLUMNS = 64


class Snapshot:
    def __init__(self, state: ClusterState) -> None:
        self.state = state  # for namespaces and services
        self.nodes: list[Node | None] = []
        self.names: list[str] = []
        self.row_of: dict[str, int] = {}
        self.placed: dict[str, PlacedPod] = {}  # by pod key
        self.on_node: list[dict[str, PlacedPod]] = []
        self.terms: dict[tuple[str, int, PodTerm], int] = {}  # of placed pods: see `terms_of`
        self.priorities: dict[int, int] = {}  # of bound and assumed pods, with how many kinds have each
        self.touched = array("q")  # rows whose pods changed since `epoch` began
        self.epoch = 0  # moves on when a node changes or `touched` starts again
        self.rules_epoch = 0  # moves on when `terms`, a namespace or a service changes
        self.trackers: list[Tracker] = []  # told of every pod that comes or goes
        self._unused: list[int] = []
        self._label_keys: tuple[str, ...] = ()  # that some selector reads
        self._kinds: dict[PodKindKey, PodKind] = {}
        self._requested: dict[str, Ints] = {}
        self._requested_cells: dict[str, Any] = {}  # the same memory, quicker to change one cell of
        self._counters: dict[Hashable, Counter] = {}
        self._memos: dict[Hashable, Any] = {}
        self._undo: list[tuple[PlacedPod, bool]] = []  # True: it was added

    @property
    def size(self) -> int:
        return len(self.nodes)

    def objects(self, resource: str) -> dict[str, Manifest]:
        """By key, for a resource that a plugin `watches`."""
        return self.state.objects.get(resource, {})

    # Nodes

    def set_node(self, name: str, node: Node | None) -> None:
        row = self.row_for(name)
        self.nodes[row] = node
        self._release_if_unused(row)
        self._nodes_changed()

    def row_for(self, name: str) -> int:
        row = self.row_of.get(name)
        if row is None:
            if not self._unused:
                self._grow()
            row = self.row_of[name] = self._unused.pop()
            self.names[row] = name
        return row

    def memo(self, key: Hashable, build: Callable[[], T]) -> T:
        """Something derived from the nodes alone, kept until one changes."""
        if key not in self._memos:
            value = build()
            if len(self._memos) >= _MAX_MEMOS:
                del self._memos[next(iter(self._memos))]
            self._memos[key] = value
        found: T = self._memos[key]
        return found

    @property
    def present(self) -> Mask:
        return self.memo("present", lambda: np.array([node is not None for node in self.nodes], dtype=bool))

    def allocatable(self, resource: str) -> Ints:
        column: Ints | None = self._memos.get(resource)
        if column is None:
            amounts = [node.allocatable.get(resource, 0) if node else 0 for node in self.nodes]
            column = self.memo(resource, lambda: np.array(amounts, dtype=np.int64))
        return column

    def label(self, key: str) -> Domains:
        return self.memo(
            ("label", key), lambda: Domains.of(node.labels.get(key) if node else None for node in self.nodes)
        )

    # Pods

    def requested(self, resource: str) -> Ints:
        column = self._requested.get(resource)
        if column is None:
            if len(self._requested) >= _MAX_RESOURCE_COLUMNS:
                newest = next(reversed(self._requested))  # the common resources came first
                del self._requested[newest], self._requested_cells[newest]
            kinds = self._kinds.values()
            column = self._sums({kind: kind.amounts[resource] for kind in kinds if resource in kind.amounts})
            self._set_requested(resource, column)
        return column

    def label_view(self, pod: Pod) -> tuple[str | None, ...]:
        """The pod's labels, as far as any selector reads them. An index label thus costs nothing."""
        return tuple(map(pod.labels.get, self._label_keys)) if self._label_keys else ()

    def read_labels(self, selector: Selector | None) -> None:
        """Makes kinds differ in the selector's keys from now on."""
        if fresh := [term.key for term in selector or () if term.key not in self._label_keys]:
            self._label_keys += tuple(dict.fromkeys(fresh))
            self.forget_counters()
            self._kinds, self.terms, self.priorities = {}, {}, {}
            for item in self.placed.values():
                pod, row, presence = item.pod, item.row, item.presence
                kind = self._kinds.get((pod.shape, self.label_view(pod), presence)) or self._new_kind(
                    pod, presence
                )
                kind.rows[row] = kind.rows.get(row, 0) + 1

    def read_labels_of(self, shape: Shape) -> None:
        for _, _, term in terms_of(shape):
            self.read_labels(term.selector)
        for constraint in shape.spread:
            self.read_labels(constraint.selector)

    def counter(self, key: Hashable, weigh: Callable[[PodKind], int]) -> Counter:
        """Counts placed pods by `weigh`, which must give the same answers for the same key.

        It may read the labels that pods' rules and services read, and those given to `read_labels`.
        """
        counter = self._counters.get(key)
        if counter is None:
            if len(self._counters) >= _MAX_COUNTERS:
                oldest = self._counters.pop(next(iter(self._counters)))
                for kind in self._kinds.values():
                    kind.counters.pop(oldest, None)
            weights = {kind: weight for kind in self._kinds.values() if (weight := int(weigh(kind)))}
            counter = self._counters[key] = Counter(weigh, self._sums(weights))
            for kind, weight in weights.items():
                kind.counters[counter] = weight
        return counter

    def forget_counters(self) -> None:
        """For when namespaces or services change what selectors select."""
        self.rules_epoch += 1
        self._counters.clear()
        for kind in self._kinds.values():
            kind.counters.clear()

    def add(self, pod: Pod, row: int, presence: Presence = RUNNING) -> None:
        item = PlacedPod(pod, row, presence)
        self._undo.append((item, True))
        self._count(item, 1)

    def remove(self, key: str) -> PlacedPod:
        item = self.placed[key]
        self._undo.append((item, False))
        self._count(item, -1)
        return item

    def settle(self, key: str, pod: Pod | None, node: str, presence: Presence = RUNNING) -> None:
        """Outside any trial: puts `pod` on `node`, or takes it off given None."""
        old = self.placed.get(key)
        new = None if pod is None else PlacedPod(pod, self.row_for(node), presence)
        if old is not None and new is not None and old.row == new.row and old.presence is presence:
            was, now = old.pod, new.pod
            if was.shape is now.shape and was.label_key == now.label_key and not self.trackers:
                self.placed[key] = self.on_node[new.row][key] = new  # Nothing that is counted changed.
                return
        if old is not None:
            self._count(old, -1)
        if new is not None:
            self._count(new, 1)
        if old is not None:
            self._release_if_unused(old.row)

    def renew(self, pod: Pod) -> bool:
        """Swaps in a pod's next version, which has the same shape and labels. False if it has moved."""
        old = self.placed.get(pod.key)
        if old is None or old.presence is NOMINATED or self.names[old.row] != pod.node:
            return False
        self.placed[pod.key] = self.on_node[old.row][pod.key] = PlacedPod(pod, old.row, old.presence)
        return True

    # Trials

    def mark(self) -> int:
        return len(self._undo)

    def rollback(self, mark: int) -> None:
        while len(self._undo) > mark:
            item, added = self._undo.pop()
            self._count(item, -1 if added else 1)

    def added_since(self, mark: int) -> list[PlacedPod]:
        return [item for item, added in self._undo[mark:] if added]

    def keep(self) -> None:
        """Makes the trial permanent."""
        self._undo.clear()

    def _count(self, item: PlacedPod, sign: int) -> None:
        pod, row, presence = item.pod, item.row, item.presence
        kind = self._kinds.get((pod.shape, self.label_view(pod) if self._label_keys else (), presence))
        if kind is None:
            self.read_labels_of(pod.shape)
            kind = self._new_kind(pod, presence)
        cells = self._requested_cells
        for resource, amount in kind.amounts.items():
            if resource in cells:
                total = cells[resource][row] + sign * amount
                if total > MAX_INT64_SUM:
                    self._set_requested(resource, self._requested[resource].astype(object, copy=False))
                cells[resource][row] = total
        if kind.counters:
            for counter, weight in kind.counters.items():
                counter.add(row, sign * weight)
        if sign > 0:
            self.placed[pod.key] = self.on_node[row][pod.key] = item
        else:
            del self.placed[pod.key], self.on_node[row][pod.key]
        if count := kind.rows.get(row, 0) + sign:
            kind.rows[row] = count
        else:
            del kind.rows[row]
            if not kind.rows:
                del self._kinds[kind.key]
                self._register(kind, -1)
        for tracker in self.trackers:
            (tracker.add_pod if sign > 0 else tracker.remove_pod)(pod, self.names[row])
        self.touched.append(row)
        if len(self.touched) > 100_000:
            self.touched = array("q")
            self.epoch += 1

    def _sums(self, weights: dict[PodKind, int]) -> Ints:
        """For each row, the weights of its pods."""
        may_overflow = max(weights.values(), default=0) * len(self.placed) > MAX_INT64_SUM
        column = np.zeros(self.size, object if may_overflow else np.int64)
        for kind, weight in weights.items():
            column[list(kind.rows)] += np.fromiter(kind.rows.values(), column.dtype) * weight
        return column.astype(np.int64) if may_overflow and column.max() <= MAX_INT64_SUM else column

    def _set_requested(self, resource: str, column: Ints) -> None:
        self._requested[resource] = column
        self._requested_cells[resource] = column if column.dtype == object else column.data

    def _new_kind(self, pod: Pod, presence: Presence) -> PodKind:
        kind = PodKind((pod.shape, self.label_view(pod), presence), pod.labels)
        self._kinds[kind.key] = kind
        for counter in self._counters.values():
            if weight := int(counter.weigh(kind)):
                kind.counters[counter] = weight
        self._register(kind, 1)
        return kind

    def _register(self, kind: PodKind, sign: int) -> None:
        if kind.presence != NOMINATED:
            _reference(self.priorities, kind.shape.priority, sign)
        for term in terms_of(kind.shape):
            self.rules_epoch += _reference(self.terms, term, sign)

    def _release_if_unused(self, row: int) -> None:
        if self.nodes[row] is None and not self.on_node[row]:
            del self.row_of[self.names[row]]
            self._unused.append(row)

    def _grow(self) -> None:
        start, extra = self.size, max(4, self.size // 16)
        self.nodes += [None] * extra
        self.names += [""] * extra
        self.on_node += [{} for _ in range(extra)]
        self._unused = list(reversed(range(start, start + extra)))
        self._requested.clear()
        self._requested_cells.clear()
        self.forget_counters()
        self._nodes_changed()

    def _nodes_changed(self) -> None:
        self._memos.clear()
        self.touched = array("q")
        self.epoch += 1
        for counter in self._counters.values():
            counter.by_domains.clear()


def _reference(counts: dict[T, int], key: T, sign: int) -> bool:
    """Counts a reference up or down. Returns whether the key appeared or vanished."""
    before = counts.get(key, 0)
    if before + sign:
        counts[key] = before + sign
    else:
        del counts[key]
    return before == 0 or before + sign == 0
