"""The extension points. A plugin subclasses one or more of them; docs/plugins.md is the guide."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.shape import Shape
from muster_core.rpc.generated.apiserver_pb2 import Refusal
from muster_core.rpc.plans import Plan
from scheduler.cache.columns import Domains, Ints, Mask, Resident, amounts_of
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.wake import Wake

if TYPE_CHECKING:
    from scheduler.framework.unit import Unit
    from scheduler.placement.placer import Placer

MAX_SCORE = 100
ALL_ROWS = slice(None)


class Reads(Enum):
    """What a filter's or scorer's answer depends on, which decides how long it is reused."""

    NODES = 1  # the pod's shape and the Node objects
    ROOM = 2  # those, and `Nodes.requested` of the one node. Such a score is not normalized.
    CLUSTER = 3  # anything: asked again for every pod


class Nodes:
    """The nodes that a plugin is asked about. Every array in or out has one element for each."""

    __slots__ = ("_allocatable", "_amounts", "_extra", "rows", "snapshot")

    def __init__(
        self, snapshot: Snapshot, rows: Ints | slice = ALL_ROWS, plus: tuple[Shape, Ints | int] | None = None
    ) -> None:
        """`plus` imagines that many more pods of a shape on each node."""
        self.snapshot = snapshot
        self.rows = rows
        self._allocatable: dict[str, Ints] = {}  # Several plugins ask for the same few columns.
        self._amounts, self._extra = (amounts_of(plus[0]), plus[1]) if plus else ({}, 0)

    def allocatable(self, resource: str) -> Ints:
        column = self._allocatable.get(resource)
        if column is None:
            column = self._allocatable[resource] = self.snapshot.allocatable(resource)[self.rows]
        return column

    def requested(self, resource: str) -> Ints:
        column = self.snapshot.requested(resource)[self.rows]
        amount = self._amounts.get(resource)
        return column + amount * self._extra if amount else column

    def map_label(self, key: str, judge: Callable[[str | None], Any]) -> Ints:
        """Asks `judge` once for each value of a node label, and with None for nodes that lack it."""
        return self.by_domain(self.snapshot.label(key), judge)

    def by_domain(self, domains: Domains, judge: Callable[[Any], Any]) -> Ints:
        return np.array([judge(name) for name in domains.names])[domains.codes[self.rows]]


class Rejection(NamedTuple):
    nodes: Mask  # True where the pod may not go
    reason: str
    resolvable: bool = False  # whether evicting pods could help


class Plugin:
    name: ClassVar[str]
    reads: ClassVar[Reads] = Reads.CLUSTER
    wake_on: ClassVar[Wake] = Wake.ANYTHING  # what could make it change its mind about a rejection

    def __init__(self, args: Mapping[str, Any]) -> None:
        """`args` comes from the profile's pluginConfig. Raise ValueError to refuse it."""


class QueuedEntry(msgspec.Struct, frozen=True, gc=False):
    """What QueueSort knows about a pod or group."""

    priority: int
    pods: int
    running: bool  # a gang that has lost members, or is partly bound
    age: tuple[str, int]  # sorts oldest first


class PreEnqueue(Plugin):
    def pre_enqueue(self, pod: Pod) -> str | None:
        """A message keeps the pod gated until it changes."""
        raise NotImplementedError


class QueueSort(Plugin):
    def sort_key(self, entry: QueuedEntry) -> tuple[Any, ...]:
        """The smallest key goes first."""
        raise NotImplementedError


class PreFilter(Plugin):
    def pre_filter(self, pod: Pod, snapshot: Snapshot) -> str | None:
        """A message rejects every node."""
        raise NotImplementedError


class Filter(Plugin):
    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        """False skips `filter` for every pod with this shape and labels."""
        return True

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        raise NotImplementedError

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints | None:
        """An upper bound on how many such pods each node takes, whatever else is placed meanwhile."""
        return None


class Score(Plugin):
    def scores(self, pod: Pod, snapshot: Snapshot) -> bool:
        """PreScore: False skips `score` for every pod with this shape and labels."""
        return True

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        raise NotImplementedError

    def normalize(self, scores: Ints) -> Ints:
        """Brings the feasible nodes' scores into 0 to 100."""
        return scores


def scaled_to_max(scores: Ints) -> Ints:
    """The usual normalization: the highest score becomes 100."""
    scaled: Ints = scores * MAX_SCORE // max(int(scores.max()), 1)
    return scaled


class Preemption(NamedTuple):
    placement: list[Resident]
    victims: list[Pod]
    whole: bool = True  # whether the placement brings the unit to its minimum
    budget_violations: int = 0


class PostFilter(Plugin):
    def post_filter(self, unit: "Unit", placer: "Placer", gone_by_s: float) -> Preemption | str:
        """A way to make room, or why there is none. Leaves the snapshot as it found it.

        A pod that should have terminated by `gone_by_s` is stuck, and frees nothing.
        """
        raise NotImplementedError


class Reserve(Plugin):
    def reserve(self, pod: Pod, node: str) -> str | None:
        """Runs in the cycle. A message rejects the whole placement."""
        raise NotImplementedError

    def unreserve(self, pod: Pod, node: str) -> None:
        """Runs when a placement is given up. Must be safe to repeat."""


class Permit(Plugin):
    async def permit(self, pod: Pod, node: str) -> str | None:
        """May wait, while other cycles go on. A message rejects the whole placement."""
        raise NotImplementedError


Commit = Callable[[Plan], Awaitable[Refusal | None]]


class Bind(Plugin):
    async def bind(self, plan: Plan, commit: Commit) -> Refusal | None:
        """Carries a plan out through one or more calls of `commit`."""
        raise NotImplementedError


class Candidates(NamedTuple):
    """The domains of one topology level that might hold a group, as parallel arrays."""

    codes: Ints
    capacity: Ints  # how many of the group's pods each could take, at most
    wanted: int  # how many pods wait


class PlacementGenerate(Plugin):
    def placements(
        self, unit: "Unit", rows: Ints | None, wanted: int, placer: "Placer"
    ) -> Iterator[Ints | None]:
        """The subsets of `rows` to try for `wanted` of a group's pods, best first. None is every row."""
        raise NotImplementedError


class PlacementScore(Plugin):
    def score_placements(self, candidates: Candidates) -> Ints:
        """From 0 to 100 for each candidate; fractions count."""
        raise NotImplementedError
