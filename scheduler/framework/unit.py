"""A unit is what one cycle places: a lone pod, a group, or a tree of groups."""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace

from muster_core.model.amendment import Amendment
from muster_core.model.group import Group, Role, Slice
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import in_key_order
from muster_core.model.state import NO_MEMBERS, Members
from scheduler.cache.snapshot import Snapshot
from scheduler.cache.topology import Topology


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
    role: str = ""  # if it is only a part of its group
    lowest_priority: int | None = None  # if the members may differ: see `ClusterState.priority_of`
    # These two are for an Admit plugin to set, by pod key.
    amendments: Mapping[str, Amendment] | None = None  # what the plan writes to its pods
    spared: Container[str] | None = None  # the running pods that its priority gives it no right to evict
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
        return self.pods[0].shape.priority if self.lowest_priority is None else self.lowest_priority

    @property
    def may_preempt(self) -> bool:
        pods = self.pods[:1] if self.lowest_priority is None else self.pods
        return all(pod.shape.may_preempt for pod in pods) and (self.group is None or self.group.may_preempt)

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
    key: str, snapshot: Snapshot, topology: Topology, ungated: Callable[[list[Pod]], list[Pod]]
) -> Unit | None:
    """The unit of a group's waiting pods that are `ungated`. None if the group is undefined."""
    state = snapshot.state
    group = state.group(key)
    if group is None:
        return None
    if group.composite:
        below = [
            unit
            for child in state.children.get(key, ())
            if (unit := group_unit(child, snapshot, topology, ungated))
        ]
        need = max(0, max(group.min_count, 1) - len(state.whole_children(key)))
        children = sorted((child for child in below if child.viable), key=lambda child: -child.min_pods)
        rows = [row for child in below for row in child.bound_rows]
        return Unit(key, group, need, [], children, rows, group.required_topology, group.preferred_topology)
    members = state.members.get(key, NO_MEMBERS)
    waiting = [] if group.problem else in_key_order(ungated(members.waiting_pods()))
    if group.roles or group.member_roles or group.slices or members.bound:
        unit = _Parts(group, members, snapshot, topology).whole(waiting)
    else:
        need = members.need(group).pods
        unit = Unit(key, group, need, waiting, [], [], group.required_topology, group.preferred_topology)
    if group.mixed_priorities and waiting:
        unit.lowest_priority = state.priority_of(waiting[0])
    return unit


@dataclass
class _Share:
    """The members that have a role."""

    role: Role
    waiting: list[Pod] = field(default_factory=list)  # those that have no narrower role
    bound_rows: list[int] = field(default_factory=list)
    own_rows: list[int] = field(default_factory=list)  # of those that have no narrower role
    parts: dict[Role, "_Share"] = field(default_factory=dict)
    available: int = 0  # how many wait, at or below it
    need: int = 0


class _Parts:
    """Makes the unit of a group of pods, whose children are its roles and slices."""

    def __init__(self, group: Group, members: Members, snapshot: Snapshot, topology: Topology) -> None:
        self._group, self._members = group, members
        self._snapshot, self._topology = snapshot, topology
        self._need = members.need(group)

    def whole(self, waiting: list[Pod]) -> Unit:
        group, snapshot = self._group, self._snapshot
        bound = self._members.bound.items()
        rows = {
            key: row for key, pod in bound if snapshot.nodes[row := snapshot.row_of[pod.node]] is not None
        }
        role = Role("", 0, group.required_topology, group.preferred_topology)
        if not group.has_roles or self._members.need(group, waiting).pods:
            need = len(waiting) + 1 if group.has_roles else self._need.pods  # With roles, it is not viable.
            return self._leaf(role, waiting, need, list(rows.values()), group.slices)
        top = _Share(role)
        for pod in waiting:
            path = self._path(top, pod)
            path[-1].waiting.append(pod)
            for share in path:
                share.available += 1
        for key, row in rows.items():
            path = self._path(top, self._members.bound[key])
            path[-1].own_rows.append(row)
            for share in path:
                share.bound_rows.append(row)
        self._count_needs(top)
        return self._unit(top, self._need.pods, group.slices)

    def _path(self, top: _Share, pod: Pod) -> list[_Share]:
        path = [top]
        for role in self._group.roles_of(self._members.wishes_of(pod)):
            path.append(path[-1].parts.get(role) or path[-1].parts.setdefault(role, _Share(role)))
        return path

    def _count_needs(self, share: _Share) -> int:
        own = self._need.roles.get(share.role.name, 0) if share.role.min_count else 0
        share.need = max(own, sum(map(self._count_needs, share.parts.values())))
        return share.need

    def _unit(self, share: _Share, need: int, slices: tuple[Slice, ...]) -> Unit:
        """What no role's minimum accounts for is asked first of the pods that may go anywhere."""
        role, slices = share.role, share.role.slices or slices
        if not share.parts:
            return self._leaf(role, share.waiting, need, share.bound_rows, slices)
        anywhere, tied, children = list(share.waiting), [], []
        for part in share.parts.values():
            if slices or part.parts or part.role.has_topology:
                tied.append(part)
            elif part.waiting:
                alike = len({pod.shape for pod in part.waiting}) == 1
                kept = part.need if alike or not part.need else len(part.waiting)
                anywhere += part.waiting[kept:]
                tied.append(replace(part, waiting=part.waiting[:kept], available=kept))
        slack = need - sum(part.need for part in tied)
        loose = min(slack, len(anywhere))
        slack -= loose
        for part in tied:
            more = min(slack, part.available - part.need)
            slack -= more
            if part.available:
                children.append(self._unit(part, part.need + more, slices))
        children.sort(key=lambda child: (not child.required_topology, -child.min_pods))
        if anywhere:
            children.append(self._leaf(Role(""), anywhere, loose, share.own_rows, slices))
        needed = sum(1 for child in children if child.need)
        return self._part(role, needed, [], children, share.bound_rows)

    def _leaf(
        self, role: Role, waiting: list[Pod], need: int, rows: list[int], slices: tuple[Slice, ...]
    ) -> Unit:
        if not slices or len(waiting) < max(need, 1):
            return self._part(role, need, waiting, [], rows)
        children = self._slices(role.name, waiting, need, rows, slices)
        return self._part(role, len(children) if need else 0, waiting, children, rows)

    def _part(self, role: Role, need: int, waiting: list[Pod], children: list[Unit], rows: list[int]) -> Unit:
        group, required, preferred = self._group, role.required_topology, role.preferred_topology
        return Unit(group.key, group, need, waiting, children, rows, required, preferred, role.name)

    def _slices(
        self, name: str, waiting: list[Pod], need: int, bound_rows: list[int], layers: tuple[Slice, ...]
    ) -> list[Unit]:
        """First the gaps in slices that have lost members, then whole ones. Each holds the next layer."""
        key, full = layers[0]
        codes = self._topology.domains(self._topology.level(key)).codes
        rows_in: dict[int, list[int]] = {}
        for row in bound_rows:
            rows_in.setdefault(int(codes[row]), []).append(row)
        gaps = [(gap, rows) for code, rows in rows_in.items() if code and (gap := -len(rows) % full)]
        pods = sorted(waiting, key=lambda pod: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), pod.key))
        slices: list[Unit] = []
        start = 0
        while start < (need or len(pods)):
            size, pinned = gaps.pop() if gaps else (full, [])
            members = pods[start : start + size]
            slices.append(self._leaf(Role(name, 0, key), members, len(members), pinned, layers[1:]))
            start += size
        return slices
