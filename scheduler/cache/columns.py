"""What the snapshot is made of: the placed pods, their kinds, and columns with one element a row."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache, reduce
from itertools import compress
from random import Random
from typing import Any, ClassVar, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.model.shape import PodTerm, Shape

Ints = NDArray[Any]
Mask = NDArray[np.bool_]

# Amounts are clamped, but their sums are not. A column with a sum above this holds Python's integers
# instead of int64, which is slower and still exact. Three such values add up within int64.
MAX_INT64_SUM = 2**61

_FEW_ROWS = 24  # are quicker to change one by one

# Pseudo-resources: cpu and memory requests with the scoring stand-ins.
SCORING_CPU = "scoring cpu"
SCORING_MEMORY = "scoring memory"


class Presence(IntEnum):
    RUNNING = 0  # bound or assumed
    TERMINATING = 1
    NOMINATED = 2  # not there yet: the node is nominated


# Python 3.11 takes as long to find a member on its enum as to call a function.
RUNNING, TERMINATING, NOMINATED = Presence


class PodKind:
    """The pods in the snapshot that have one shape, one presence, and agree on the labels that rules read."""

    __slots__ = ("amounts", "counters", "fingerprint", "key", "labels", "presence", "rows", "shape", "tags")

    def __init__(self, key: "PodKindKey", labels: dict[str, str]) -> None:
        self.key = key
        self.shape, _, self.presence = key
        self.labels = labels
        self.amounts = amounts_of(self.shape)
        self.fingerprint = fingerprint_of(self.shape)
        self.tags: list[Hashable] = []  # see kinds.py
        self.rows: dict[str, int] = {}  # by pod key
        self.counters: dict[Counter, int] = {}  # with this kind's weight in each


LabelView = tuple[tuple[str, str], ...]
PodKindKey = tuple[Shape, LabelView, Presence]
Term = tuple[str, int, PodTerm]  # the relation, the weight and the term


class PlacedPod(msgspec.Struct, frozen=True, gc=False):
    pod: Pod
    row: int
    presence: Presence = RUNNING


class Tracker(Protocol):
    def add_pod(self, pod: Pod, node: str) -> None: ...

    def remove_pod(self, pod: Pod, node: str) -> None: ...


class Accounts(Tracker, Protocol):
    """What plugins derive from watched objects and placed pods: see `Snapshot.accounts`."""

    watches: ClassVar[tuple[str, ...]]

    def set_object(self, resource: str, key: str, manifest: Manifest | None) -> None: ...


class Domains:
    """A partition of the rows, usually by the value of a label. Code 0 is "in no domain"."""

    def __init__(self, codes: Ints, names: list[Any]) -> None:
        self.codes = codes
        self.names = names  # by code
        self._sorted: tuple[Ints, Ints] | None = None  # the rows by code, and where each code's rows start
        self._code_of: dict[Any, int] | None = None

    @classmethod
    def of(cls, values: Iterable[Hashable]) -> "Domains":
        index: dict[Hashable, int] = {None: 0}
        codes = [index.setdefault(value, len(index)) for value in values]
        return cls(np.array(codes, dtype=np.intp), list(index))

    def changed(self, values: Mapping[int, Hashable]) -> "Domains":
        """With these rows in other domains; itself if they are there already."""
        moved = {row: value for row, value in values.items() if self.names[self.codes[row]] != value}
        if not moved:
            return self
        codes, names = self.codes.copy(), self.names.copy()
        added: dict[Hashable, int] = {}
        for row, value in moved.items():
            code = self.code_of(value)
            codes[row] = added.setdefault(value, len(names) + len(added)) if code is None else code
        names += added
        kept = np.bincount(codes, minlength=len(names)) > 0
        kept[0] = True
        return Domains((np.cumsum(kept) - 1)[codes], list(compress(names, kept.tolist())))

    @cached_property
    def outside(self) -> Mask:
        """The rows that are in no domain. It is shared: never change it."""
        rows: Mask = self.codes == 0
        return rows

    @cached_property
    def are_single_rows(self) -> bool:
        """As those of the hostname are."""
        return bool(np.bincount(self.codes)[1:].max(initial=0) <= 1)

    def code_of(self, name: Hashable) -> int | None:
        if self._code_of is None:
            self._code_of = dict(zip(self.names, range(len(self.names)), strict=True))
        return self._code_of.get(name)

    def rows(self, code: int) -> Ints:
        if self._sorted is None:
            starts = np.cumsum(np.bincount(self.codes + 1, minlength=len(self.names) + 1))
            self._sorted = (np.argsort(self.codes, kind="stable"), starts)
        rows, starts = self._sorted
        return rows[starts[code] : starts[code + 1]]

    def total(self, values: Ints, rows: Ints | None = None) -> Ints:
        """Sums by domain of `values`, which holds one element for each of `rows`."""
        codes = self.codes if rows is None else self.codes[rows]
        if values.dtype != object:
            sums = np.bincount(codes, values, len(self.names))
            if not len(sums) or sums.max() < 2**53:  # which float64 adds exactly
                return sums.astype(np.int64)
        exact = np.zeros(len(self.names), object)
        np.add.at(exact, codes, values.astype(object))
        return exact


class Counter:
    """A weighted count of pods per node and per domain, kept up to date as pods come and go."""

    __slots__ = ("by_domains", "per_node", "tags", "weigh")

    def __init__(self, weigh: Callable[[PodKind], int], tags: Sequence[Hashable], per_node: Ints) -> None:
        self.tags = tags
        self.weigh = weigh
        self.per_node = per_node
        self.by_domains: dict[Domains, Ints] = {}

    def per_domain(self, domains: Domains) -> Ints:
        totals = self.by_domains.get(domains)
        if totals is None:
            if len(self.by_domains) >= 8:
                self.by_domains.clear()
            totals = self.by_domains[domains] = domains.total(self.per_node)
        return totals

    def add(self, rows: list[int], weight: int) -> None:
        self.per_node = add_at(self.per_node, rows, weight)
        if self.per_node.dtype.hasobject:
            self.by_domains.clear()
        for domains, totals in self.by_domains.items():
            for row in rows:
                totals[domains.codes[row]] += weight


def least(column: Ints) -> Any:
    """0 if it is empty. For 1,000 rows it takes 0.4 µs, and `min` 2.5."""
    return column.item(column.argmin()) if column.size else 0


def how_many_fit(shape: Shape, free: Callable[[str], Ints]) -> Ints:
    """For each row, given what it has free of a resource."""
    fits = [free(resource) // amount for resource, amount in shape.requests.items()]
    room: Ints = np.maximum(reduce(np.minimum, fits), 0)
    return room


def add_at(column: Ints, rows: list[int], amount: int) -> Ints:
    """A row may come several times. Returns the column, which is another if a sum has outgrown it."""
    if len(rows) > _FEW_ROWS and not column.dtype.hasobject:
        index = np.array(rows)
        if amount < 0 or int(column.take(index).max()) + amount * len(rows) <= MAX_INT64_SUM:
            np.add.at(column, index, amount)
            return column
    for row in rows:
        if (total := column.item(row) + amount) > MAX_INT64_SUM:
            column = column.astype(object, copy=False)
        column[row] = total
    return column


@lru_cache(maxsize=4096)
def amounts_of(shape: Shape) -> Mapping[str, int]:
    return {**shape.requests, SCORING_CPU: shape.scoring_cpu, SCORING_MEMORY: shape.scoring_memory}


@lru_cache(maxsize=4096)
def fingerprint_of(shape: Shape) -> int:
    return fingerprint("requested", amounts_of(shape))


def fingerprint(what: str, amounts: Mapping[str, int]) -> int:
    """The fingerprint of a sum is the sum of the fingerprints. Two agree by chance as seldom as UUIDs do."""
    return sum([amount * _factor(what, resource) for resource, amount in amounts.items()])


@lru_cache(maxsize=256)
def _factor(what: str, resource: str) -> int:
    return Random(f"{what} {resource}").getrandbits(128)


def terms_of(shape: Shape) -> list[Term]:
    if not (shape.has_pod_rules or shape.preferred_terms):
        return []
    return [
        *(("affinity", 0, term) for term in shape.affinity),
        *(("anti-affinity", 0, term) for term in shape.anti_affinity),
        *(("preference", weight, term) for weight, term in shape.preferred_terms),
    ]
