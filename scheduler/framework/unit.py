"""A unit is what one cycle places: a lone pod, a group, or a tree of groups."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from operator import attrgetter

from muster_core.model.group import Group
from muster_core.model.pod import Pod
from muster_core.model.state import NO_MEMBERS
from scheduler.cache.snapshot import Snapshot
from scheduler.cache.topology import Topology

_KEY = attrgetter("key")


@dataclass(slots=True)
class Unit:
    key: str
    group: Group | None  # None for a lone pod
    need: int  # how many more pods, or children if it has any, bring it to its minimum
    waiting: list[Pod] = field(default_factory=list)  # of a leaf
    children: list["Unit"] = field(default_factory=list)  # only those that have enough pods to be placed
    bound_rows: list[int] = field(default_factory=list)  # of the members at or below it
    required_topology: str = ""
    preferred_topology: str = ""
    pods: list[Pod] = field(init=False)  # all that wait, at or below it
    min_pods: int = field(init=False)  # no placement that meets `need` has fewer

    def __post_init__(self) -> None:
        if self.children:
            self.pods = [pod for child in self.children for pod in child.pods]
            self.min_pods = sum(sorted(child.min_pods for child in self.children if child.need)[: self.need])
        else:
            self.pods, self.min_pods = self.waiting, self.need

    @property
    def priority(self) -> int:
        return self.pods[0].shape.priority

    @property
    def may_preempt(self) -> bool:
        return self.pods[0].shape.may_preempt and (self.group is None or self.group.may_preempt)

    @property
    def optional(self) -> bool:
        """Whether any one of its waiting pods, or children, may go without the others."""
        return self.need == 0 or self.group is None or self.group.min_count == 0

    @property
    def viable(self) -> bool:
        """Whether enough pods exist."""
        available = sum(1 for child in self.children if child.need) if self.children else len(self.waiting)
        return bool(self.pods) and available >= self.need

    def needing(self, count: int) -> "Unit":
        """The same unit, which must now place `count` of its pods or children."""
        children = [child if child.need else child.needing(1) for child in self.children]
        return replace(self, need=count, children=children)

    def walk(self) -> Iterator["Unit"]:
        yield self
        for child in self.children:
            yield from child.walk()


def lone_unit(key: str, pod: Pod) -> Unit:
    return Unit(key, None, 1, [pod])


def group_unit(
    key: str, snapshot: Snapshot, topology: Topology, gate: Callable[[Pod], object]
) -> Unit | None:
    """The unit of a group's waiting pods that `gate` does not hold back. None if the group is undefined."""
    state = snapshot.state
    group = state.group(key)
    if group is None:
        return None
    minimum = max(group.min_count, 1)
    waiting: list[Pod] = []
    children: list[Unit] = []
    if group.composite:
        below = [
            unit
            for child in state.children.get(key, ())
            if (unit := group_unit(child, snapshot, topology, gate))
        ]
        need = max(0, minimum - sum(state.reaches_minimum(child.key) for child in below))
        children = sorted((child for child in below if child.viable), key=lambda child: -child.min_pods)
        bound_rows = [row for child in below for row in child.bound_rows]
    else:
        members = state.members.get(key, NO_MEMBERS)
        need = max(0, minimum - members.placed)
        waiting = sorted(filterfalse(gate, members.waiting.values()), key=_KEY)
        bound_rows = []
        for pod in members.bound.values():
            if snapshot.nodes[row := snapshot.row_of[pod.node]] is not None:
                bound_rows.append(row)
        if group.slice_topology and group.slice_size and len(waiting) >= max(need, 1):
            children = _slices(group, waiting, need, bound_rows, topology)
            need = len(children) if need else 0
    return Unit(
        key, group, need, waiting, children, bound_rows, group.required_topology, group.preferred_topology
    )


def _slices(
    group: Group, waiting: list[Pod], need: int, bound_rows: list[int], topology: Topology
) -> list[Unit]:
    """Kueue's slices as children: first the gaps in slices that have lost members, then whole ones."""
    codes = topology.domains(topology.level(group.slice_topology)).codes
    a_row_in = {int(codes[row]): row for row in bound_rows if codes[row]}
    counts = Counter(int(codes[row]) for row in bound_rows)
    gaps = [(gap, [row]) for code, row in a_row_in.items() if (gap := -counts[code] % group.slice_size)]
    pods = sorted(waiting, key=lambda pod: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), pod.key))
    slices: list[Unit] = []
    start = 0
    while start < (need or len(pods)):
        size, pinned = gaps.pop() if gaps else (group.slice_size, [])
        members = pods[start : start + size]
        slices.append(Unit(group.key, group, len(members), members, [], pinned, group.slice_topology))
        start += size
    return slices
