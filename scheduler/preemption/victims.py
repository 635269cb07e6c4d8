"""Who may be evicted, what it costs, and who can be spared once the preemptor's place is known."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from muster_core.model.pod import Pod
from muster_core.model.state import NO_MEMBERS
from muster_core.model.times import parse_time
from scheduler.cache.columns import NOMINATED, RUNNING, TERMINATING, PlacedPod
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Unit
from scheduler.framework.evaluator import Evaluator

LOWEST = -(2**62)
_NOT_STARTED = "~"  # sorts after every timestamp


class Standing(IntEnum):
    """Among victims of one priority, those that stand lower are evicted first."""

    SPARE_MEMBER = 0  # its gang stays at its minimum without it
    LONE_POD = 1
    NEEDED_MEMBER = 2
    WHOLE_GROUP = 3
    WHOLE_COMPOSITE = 4


@dataclass(eq=False, slots=True)
class Victim:
    """One pod, or every running member of a group that is disrupted whole."""

    placed: list[PlacedPod]
    priority: int  # LOWEST for a pod that is leaving anyway
    pods: int  # how many would be evicted: 0 if it is leaving anyway
    standing: Standing
    started: str
    budgets: Counter[str] | None  # how many of its pods each disruption budget covers
    protected: bool = False  # evicting it would probably violate a budget

    def here(self, row: int) -> list[PlacedPod]:
        return self.placed if len(self.placed) == 1 else [item for item in self.placed if item.row == row]


class Cost(NamedTuple):
    """A group's preemption compares these field by field. Adding a victim never lowers the cost."""

    budget_violations: int
    top_priority: int
    pods: int
    needed_members: int  # taken from `single` gangs beyond their spare ones
    priority_sum: int

    def for_lone_pod(self) -> tuple[int, ...]:
        """kube-scheduler's order, which weighs the victims' priorities before their number."""
        return self.budget_violations, self.top_priority, self.priority_sum, self.pods, self.needed_members


class VictimFinder:
    def __init__(self, snapshot: Snapshot, unit: Unit, gone_by_s: float) -> None:
        self._snapshot = snapshot
        self._state = snapshot.state

        self._gone_by_s = gone_by_s
        self.priority = unit.priority
        self._whole_groups: dict[str, str] = {}
        self._wholes: dict[str, Victim | None] = {}  # Such a victim is in the snapshot whole, or not at all.
        self._spare: dict[str, int] = {}
        self._allowed: dict[str, int] = {}

    def any_lower(self) -> bool:
        return any(priority < self.priority for priority in self._snapshot.priorities)

    def on_rows(self, rows: Iterable[int]) -> list[Victim]:
        """The possible victims that have a pod on these rows, the most important first."""
        victims: list[Victim] = []
        whole_groups: dict[str, None] = {}
        for row in rows:
            for item in self._snapshot.on_node[row].values():
                pod = item.pod
                if item.presence == NOMINATED or pod.shape.priority >= self.priority:
                    continue
                if item.presence == TERMINATING:
                    if not pod.deletion or parse_time(pod.deletion) > self._gone_by_s:
                        victims.append(Victim([item], LOWEST, 0, Standing.SPARE_MEMBER, "", None))
                elif group := self._whole_group_of(pod):
                    whole_groups[group] = None
                else:
                    victims.append(self._victim([item], self._standing(pod)))
        victims += filter(None, map(self._whole, whole_groups))
        victims.sort(key=lambda victim: (-victim.priority, -victim.standing, -victim.pods, victim.started))
        return victims

    def protect(self, victims: Iterable[Victim]) -> None:
        """Marks those that exceed a budget when the victims are taken in this order."""
        used: Counter[str] = Counter()
        for victim in victims if self._state.budgets else ():
            if victim.budgets:
                used += victim.budgets
                victim.protected = any(used[key] > self._allowed_by(key) for key in victim.budgets)

    def cost(self, victims: list[Victim]) -> Cost:
        budgets: Counter[str] = Counter()
        members: dict[str, int] = {}
        top, pods, priority_sum = LOWEST, 0, 0
        for victim in victims:
            top = max(top, victim.priority)
            pods += victim.pods
            priority_sum += victim.pods * (victim.priority + 2**31)
            if victim.budgets:
                budgets += victim.budgets
            if victim.pods and victim.standing in (Standing.SPARE_MEMBER, Standing.NEEDED_MEMBER):
                group = victim.placed[0].pod.group
                members[group] = members.get(group, 0) + 1
        violations = sum(max(0, count - self._allowed_by(key)) for key, count in budgets.items())
        needed = sum(max(0, count - self._spare_in(group)) for group, count in members.items())
        return Cost(violations, top, pods, needed, priority_sum)

    def _whole(self, group: str) -> Victim | None:
        if group not in self._wholes:
            subtree, placed = self._state.subtree(group), self._snapshot.placed
            members = (pod.key for key in subtree for pod in self._state.members.get(key, NO_MEMBERS))
            found = [item for key in members if (item := placed.get(key)) and item.presence == RUNNING]
            evictable = all(item.pod.shape.priority < self.priority for item in found)
            standing = Standing.WHOLE_GROUP if len(subtree) == 1 else Standing.WHOLE_COMPOSITE
            self._wholes[group] = self._victim(found, standing) if evictable else None
        return self._wholes[group]

    def _victim(self, placed: list[PlacedPod], standing: Standing) -> Victim:
        pods = [item.pod for item in placed]
        budgets = None
        if self._state.budgets:
            budgets = Counter(
                key for key, budget in self._state.budgets.items() for pod in pods if budget.covers(pod)
            )
        priority = max(pod.shape.priority for pod in pods)
        return Victim(
            placed,
            priority,
            len(pods),
            standing,
            min(pod.started or _NOT_STARTED for pod in pods),
            budgets,
        )

    def _whole_group_of(self, pod: Pod) -> str:
        if not pod.group:
            return ""
        if pod.group not in self._whole_groups:
            self._whole_groups[pod.group] = self._state.disruption_group(pod.group)
        return self._whole_groups[pod.group]

    def _standing(self, pod: Pod) -> Standing:
        if not pod.group:
            return Standing.LONE_POD
        return Standing.SPARE_MEMBER if self._spare_in(pod.group) else Standing.NEEDED_MEMBER

    def _spare_in(self, key: str) -> int:
        if key not in self._spare:
            group = self._state.group(key)
            self._spare[key] = max(
                0, self._state.members.get(key, NO_MEMBERS).placed - (group.min_count if group else 0)
            )
        return self._spare[key]

    def _allowed_by(self, key: str) -> int:
        if key not in self._allowed:
            self._allowed[key] = self._state.budgets[key].tally(self._state.pods.values()).disruptions_allowed
        return self._allowed[key]


def take_out(snapshot: Snapshot, victims: Iterable[Victim]) -> None:
    for victim in victims:
        for item in victim.placed:
            snapshot.remove(item.pod.key)


def put_back(snapshot: Snapshot, victim: Victim) -> None:
    for item in victim.placed:
        snapshot.add(item.pod, item.row, item.presence)


def pods_of(victims: list[Victim]) -> list[Pod]:
    return [item.pod for victim in victims for item in victim.placed]


def reprieve(evaluator: Evaluator, placement: list[PlacedPod], victims: list[Victim]) -> list[Victim]:
    """Puts back, in order, each victim that leaves the placement valid. Returns those that must go.

    The victims are out of the snapshot when it starts, and the placement is not in it.
    """
    snapshot = evaluator.snapshot
    demand: dict[int, Counter[str]] = {}
    for item in placement:
        demand.setdefault(item.row, Counter()).update(item.pod.shape.requests)
    kinds = list({(item.pod.shape, item.pod.label_key): item.pod for item in placement}.values())
    if not evaluator.plugins.read_anything:
        kinds = list({pod.shape: pod for pod in kinds}.values())

    def has_room(row: int) -> bool:
        return all(
            snapshot.allocatable(name).item(row) - snapshot.requested(name).item(row) >= amount
            for name, amount in demand[row].items()
        )

    def could_block(other: Pod) -> bool:
        return any(
            plugin.could_block(other, pod) for plugin in evaluator.plugins.blockable_filters for pod in kinds
        )

    evicted = []
    for victim in victims:
        mark = snapshot.mark()
        put_back(snapshot, victim)
        stays = all(has_room(item.row) for item in victim.placed if item.row in demand)
        if stays and any(could_block(item.pod) for item in victim.placed):
            before_trial = snapshot.mark()
            stays = evaluator.place_as_given([(item.pod, item.row) for item in placement])
            snapshot.rollback(before_trial)
        if not stays:
            snapshot.rollback(mark)
            evicted.append(victim)
    return evicted
