"""The extension points that work on a whole unit, by trying placements out."""

from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple, Protocol

from muster_core.model.pod import Pod
from scheduler.cache.columns import Ints, PlacedPod
from scheduler.cache.topology import Topology
from scheduler.framework.evaluator import Evaluator
from scheduler.framework.interface import Plugin
from scheduler.framework.unit import Unit


class Candidates(NamedTuple):
    """The domains of one topology level that might hold a group, as parallel arrays."""

    codes: Ints
    capacity: Ints  # how many of the group's pods each could take, at most
    wanted: int  # how many pods wait


class Handle(Protocol):
    """What these plugins may ask of the scheduler. placement/placer.py implements and describes it."""

    evaluator: Evaluator
    topology: Topology
    gave_up: bool

    def try_out(self, unit: Unit, rows: Ints | None = None) -> list[PlacedPod] | None: ...

    def kinds_of(self, pods: list[Pod]) -> list[list[Pod]]: ...

    def depends_on_other_nodes(self, kinds: list[list[Pod]]) -> bool: ...

    def hardest_first(self, pods: list[Pod], rows: Ints | None) -> list[list[Pod]]: ...

    def capacities(self, unit: Unit, rows: Ints | None) -> list[tuple[int, Ints]]: ...

    def score_placements(self, candidates: Candidates) -> Ints: ...


class PlacementGenerate(Plugin):
    def narrows(self, unit: Unit) -> bool:
        """False skips `placements` for this group."""
        return True

    def placements(self, unit: Unit, rows: Ints | None, wanted: int, placer: Handle) -> Iterator[Ints | None]:
        """The subsets of `rows` to try for `wanted` of a group's pods, best first. None is every row."""
        raise NotImplementedError


class PlacementScore(Plugin):
    def score_placements(self, candidates: Candidates) -> Ints:
        """From 0 to 100 for each candidate; fractions count."""
        raise NotImplementedError


class Preemption(NamedTuple):
    placement: list[PlacedPod]
    victims: list[Pod]
    whole: bool = True  # whether the placement brings the unit to its minimum
    budget_violations: int = 0
    reasons: Mapping[str, str] = {}  # by pod key, for the victims that do not go for their lower priority


class PostFilter(Plugin):
    # True if it evicts any lower priority, and only once the unit will fit. Pods of a lower priority may then
    # borrow the room that is reserved for the unit.
    clears_lower_priorities: ClassVar[bool] = False

    def post_filter(self, unit: Unit, placer: Handle, gone_by_s: float) -> Preemption | str:
        """A way to make room, or why there is none. Leaves the snapshot as it found it.

        A pod that should have terminated by `gone_by_s` is stuck, and frees nothing.
        """
        raise NotImplementedError
