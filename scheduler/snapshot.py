"""The nodes as columns, and the pods on them. Updated in place; trials are reverted through an undo log.

Every column has one element a row. A row is a node, an absent node that pods are still bound to, or
unused: `present` tells them apart. Columns are built when first asked for.
"""

from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kubemodel.node import Node
from kubemodel.pod import Pod
from kubemodel.selectors import Selector
from kubemodel.shape import PodTerm, Shape
from kubemodel.state import ClusterState

T = TypeVar("T")
Ints = NDArray[Any]
Mask = NDArray[np.bool_]

# Pseudo-resources: cpu and memory requests with the scoring stand-ins.
SCORING_CPU = "scoring cpu"
SCORING_MEMORY = "scoring memory"

_MAX_MEMOS = 512
_MAX_COUNTERS = 256
_MAX_RESOURCE_COLUMNS = 64


class Role(IntEnum):
    RUNNING = 0  # bound or assumed
    TERMINATING = 1
    HELD = 2  # not there yet: the node is nominated


class Kind:
    """The pods in the snapshot that have one shape, one role, and agree on the labels that rules read."""

    __slots__ = ("amounts", "counters", "key", "labels", "role", "rows", "shape")

    def __init__(self, key: "KindKey", labels: dict[str, str]) -> None:
        self.key = key
        self.shape, _, self.role = key
        self.labels = labels
        self.amounts = amounts_of(self.shape)
        self.rows: dict[int, int] = {}
        self.counters: dict[Counter, int] = {}  # with this kind's weight in each


KindKey = tuple[Shape, tuple[str | None, ...], Role]


class Resident(NamedTuple):
    pod: Pod
    row: int
    role: Role


class Domains:
    """A partition of the rows, usually by the value of a label. Code 0 is "in no domain"."""

    def __init__(self, codes: Ints, names: list[Any]) -> None:
        self.codes = codes
        self.names = names  # by code
        self._rows: list[Ints] | None = None
        self._code_of: dict[Any, int] | None = None

    @classmethod
    def of(cls, values: Iterable[Hashable]) -> "Domains":
        index: dict[Hashable, int] = {None: 0}
        codes = [index.setdefault(value, len(index)) for value in values]
        return cls(np.array(codes, dtype=np.intp), list(index))

    def code_of(self, name: Hashable) -> int | None:
        if self._code_of is None:
            self._code_of = {value: code for code, value in enumerate(self.names)}
        return self._code_of.get(name)

    def rows(self, code: int) -> Ints:
        if self._rows is None:
            ends = np.cumsum(np.bincount(self.codes, minlength=len(self.names)))
            self._rows = np.split(np.argsort(self.codes, kind="stable"), ends[:-1])
        return self._rows[code]

    def total(self, values: Ints, rows: Ints | None = None) -> Ints:
        """Sums by domain of `values`, which holds one element for each of `rows`."""
        codes = self.codes if rows is None else self.codes[rows]
        return np.bincount(codes, values, len(self.names)).astype(np.int64)


class Counter:
    """A weighted count of pods per node and per domain, kept up to date as pods come and go."""

    __slots__ = ("by_domains", "per_node", "weigh")

    def __init__(self, weigh: Callable[[Kind], int], size: int) -> None:
        self.weigh = weigh
        self.per_node: Ints = np.zeros(size, np.int64)
        self.by_domains: dict[Domains, Ints] = {}

    def per_domain(self, domains: Domains) -> Ints:
        totals = self.by_domains.get(domains)
        if totals is None:
            if len(self.by_domains) >= 8:
                self.by_domains.clear()
            totals = self.by_domains[domains] = domains.total(self.per_node)
        return totals

    def add(self, row: int, weight: int) -> None:
        self.per_node[row] += weight
        for domains, totals in self.by_domains.items():
            totals[domains.codes[row]] += weight


class Snapshot:
    def __init__(self, state: ClusterState) -> None:
        self.state = state  # for namespaces and services
        self.nodes: list[Node | None] = []
        self.names: list[str] = []
        self.row_of: dict[str, int] = {}
        self.residents: dict[str, Resident] = {}  # by pod key
        self.on_node: list[dict[str, Resident]] = []
        self.terms: dict[tuple[str, int, PodTerm], int] = {}  # of residents: see `terms_of`
        self.priorities: dict[int, int] = {}  # of residents that are not held, with how many kinds have each
        self.touched: list[int] = []  # rows whose pods changed since `epoch` began
        self.epoch = 0  # moves on when a node changes or `touched` starts again
        self.rules_epoch = 0  # moves on when `terms`, a namespace or a service changes
        self._unused: list[int] = []
        self._label_keys: tuple[str, ...] = ()  # that some selector reads
        self._kinds: dict[KindKey, Kind] = {}
        self._requested: dict[str, Ints] = {}
        self._requested_cells: dict[str, Any] = {}  # the same memory, quicker to change one cell of
        self._counters: dict[Hashable, Counter] = {}
        self._memos: dict[Hashable, Any] = {}
        self._undo: list[tuple[Resident, bool]] = []  # True: it was added

    @property
    def size(self) -> int:
        return len(self.nodes)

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
            column = self._requested[resource] = np.zeros(self.size, np.int64)
            self._requested_cells[resource] = column.data
            for kind in self._kinds.values():
                if resource in kind.amounts:
                    _spread(column, kind, kind.amounts[resource])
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
            for pod, row, role in self.residents.values():
                kind = self._kinds.get((pod.shape, self.label_view(pod), role)) or self._new_kind(pod, role)
                kind.rows[row] = kind.rows.get(row, 0) + 1

    def read_labels_of(self, shape: Shape) -> None:
        for _, _, term in terms_of(shape):
            self.read_labels(term.selector)
        for constraint in shape.spread:
            self.read_labels(constraint.selector)

    def counter(self, key: Hashable, weigh: Callable[[Kind], int]) -> Counter:
        """Counts residents by `weigh`, which must give the same answers for the same key.

        It may read the labels that pods' rules and services read, and those given to `read_labels`.
        """
        counter = self._counters.get(key)
        if counter is None:
            if len(self._counters) >= _MAX_COUNTERS:
                oldest = self._counters.pop(next(iter(self._counters)))
                for kind in self._kinds.values():
                    kind.counters.pop(oldest, None)
            counter = self._counters[key] = Counter(weigh, self.size)
            for kind in self._kinds.values():
                if weight := int(weigh(kind)):
                    kind.counters[counter] = weight
                    _spread(counter.per_node, kind, weight)
        return counter

    def forget_counters(self) -> None:
        """For when namespaces or services change what selectors select."""
        self.rules_epoch += 1
        self._counters.clear()
        for kind in self._kinds.values():
            kind.counters.clear()

    def add(self, pod: Pod, row: int, role: Role = Role.RUNNING) -> None:
        resident = Resident(pod, row, role)
        self._undo.append((resident, True))
        self._count(resident, 1)

    def remove(self, key: str) -> Resident:
        resident = self.residents[key]
        self._undo.append((resident, False))
        self._count(resident, -1)
        return resident

    def settle(self, key: str, pod: Pod | None, node: str, role: Role = Role.RUNNING) -> None:
        """Outside any trial: makes `pod` a resident of `node`, or of none given None."""
        old = self.residents.get(key)
        new = None if pod is None else Resident(pod, self.row_for(node), role)
        if old is not None and new is not None and old.row == new.row and old.role is role:
            was, now = old.pod, new.pod
            if was.shape is now.shape and was.label_key == now.label_key:
                self.residents[key] = self.on_node[new.row][key] = new  # Nothing that is counted changed.
                return
        if old is not None:
            self._count(old, -1)
        if new is not None:
            self._count(new, 1)
        if old is not None:
            self._release_if_unused(old.row)

    # Trials

    def mark(self) -> int:
        return len(self._undo)

    def rollback(self, mark: int) -> None:
        while len(self._undo) > mark:
            resident, added = self._undo.pop()
            self._count(resident, -1 if added else 1)

    def added_since(self, mark: int) -> list[Resident]:
        return [resident for resident, added in self._undo[mark:] if added]

    def keep(self) -> None:
        """Makes the trial permanent."""
        self._undo.clear()

    def _count(self, resident: Resident, sign: int) -> None:
        pod, row, role = resident
        kind = self._kinds.get((pod.shape, self.label_view(pod), role))
        if kind is None:
            self.read_labels_of(pod.shape)
            kind = self._new_kind(pod, role)
        cells = self._requested_cells
        for resource, amount in kind.amounts.items():
            if resource in cells:
                cells[resource][row] += sign * amount
        if kind.counters:
            for counter, weight in kind.counters.items():
                counter.add(row, sign * weight)
        if sign > 0:
            self.residents[pod.key] = self.on_node[row][pod.key] = resident
        else:
            del self.residents[pod.key], self.on_node[row][pod.key]
        if count := kind.rows.get(row, 0) + sign:
            kind.rows[row] = count
        else:
            del kind.rows[row]
            if not kind.rows:
                del self._kinds[kind.key]
                self._register(kind, -1)
        self.touched.append(row)
        if len(self.touched) > 100_000:
            self.touched = []
            self.epoch += 1

    def _new_kind(self, pod: Pod, role: Role) -> Kind:
        kind = Kind((pod.shape, self.label_view(pod), role), pod.labels)
        self._kinds[kind.key] = kind
        for counter in self._counters.values():
            if weight := int(counter.weigh(kind)):
                kind.counters[counter] = weight
        self._register(kind, 1)
        return kind

    def _register(self, kind: Kind, sign: int) -> None:
        if kind.role != Role.HELD:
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
        self.touched = []
        self.epoch += 1
        for counter in self._counters.values():
            counter.by_domains.clear()


def amounts_of(shape: Shape) -> dict[str, int]:
    return {**shape.requests, SCORING_CPU: shape.scoring_cpu, SCORING_MEMORY: shape.scoring_memory}


def terms_of(shape: Shape) -> list[tuple[str, int, PodTerm]]:
    """A shape's inter-pod terms as (relation, weight, term)."""
    if not (shape.has_pod_rules or shape.preferred_terms):
        return []
    return [
        *(("affinity", 0, term) for term in shape.affinity),
        *(("anti-affinity", 0, term) for term in shape.anti_affinity),
        *(("preference", weight, term) for weight, term in shape.preferred_terms),
    ]


def _spread(column: Ints, kind: Kind, weight: int) -> None:
    column[list(kind.rows)] += np.fromiter(kind.rows.values(), np.int64) * weight


def _reference(counts: dict[T, int], key: T, sign: int) -> bool:
    """Counts a reference up or down. Returns whether the key appeared or vanished."""
    before = counts.get(key, 0)
    if before + sign:
        counts[key] = before + sign
    else:
        del counts[key]
    return before == 0 or before + sign == 0
