"""Who may be evicted, and what it costs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from muster_core.model.pod import Pod
from muster_core.model.state import NO_MEMBERS
from muster_core.model.times import parse_time
from scheduler.cache.columns import NOMINATED, RUNNING, TERMINATING, PlacedPod
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Unit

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

    @property
    def gang(self) -> str:
        """The group that this eviction could break, or ""."""
        member = self.pods and self.standing in (Standing.SPARE_MEMBER, Standing.NEEDED_MEMBER)
        return self.placed[0].pod.group if member else ""

    def here(self, row: int) -> list[PlacedPod]:
        return self.placed if len(self.placed) == 1 else [item for item in self.placed if item.row == row]


class Gang(NamedTuple):
    running: int
    spare: int  # how many it can lose and stay whole


class Cost(NamedTuple):
    """A group's preemption compares these field by field. Adding a victim never lowers the cost."""

    budget_violations: int
    top_priority: int
    more_broken_gangs: int  # beyond the first. A gang is broken when evictions leave it below its minimum.
    lost_pods: int  # whose work is lost: the victims, and the other members of broken gangs
    pods: int
    broken_gangs: int
    priority_sum: int

    def for_lone_pod(self) -> tuple[int, ...]:
        """kube-scheduler's order, which weighs the victims' priorities before their number."""
        return *self[:3], self.priority_sum, self.pods, self.lost_pods, self.broken_gangs


class VictimFinder:
    def __init__(self, snapshot: Snapshot, unit: Unit, gone_by_s: float) -> None:
        self._snapshot = snapshot
        self._state = snapshot.state
        self._gone_by_s = gone_by_s
        self.priority = unit.priority
        self.spared = unit.spared or ()
        self._whole_groups: dict[str, str] = {}
        self._wholes: dict[str, Victim | None] = {}  # Such a victim is in the snapshot whole, or not at all.
        self._gangs: dict[str, Gang] = {}
        self._stamps: dict[str, object] = {}
        self._allowed: dict[str, int] = {}

    @cached_property
    def _evicting_by_budget(self) -> Counter[str]:
        """What earlier cycles' victims have used up, though the watch does not show it yet."""
        pods = (self._state.pods[key] for key in self._state.evicting)
        return Counter(key for pod in pods if not pod.deletion for key in self._budgets_of(pod))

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
                elif pod.key in self.spared:
                    continue
                elif pod.group and (group := self._whole_group_of(pod.group)):
                    whole_groups[group] = None
                else:
                    victims.append(self._victim([item], self._standing(pod)))
        victims += filter(None, map(self._whole, whole_groups))
        victims.sort(key=_most_important_first)
        return victims

    def protect(self, victims: Iterable[Victim]) -> None:
        """Marks those that exceed a budget when the victims are taken in this order."""
        used: Counter[str] = Counter()
        for victim in victims:
            if victim.budgets:
                used.update(victim.budgets)
                victim.protected = any(used[key] > self.allowed_by(key) for key in victim.budgets)

    def cost(self, victims: list[Victim]) -> Cost:
        budgets: Counter[str] = Counter()
        members: dict[str, int] = {}
        top, pods, priority_sum = LOWEST, 0, 0
        for victim in victims:
            top = max(top, victim.priority)
            pods += victim.pods
            priority_sum += victim.pods * (victim.priority + 2**31)
            if victim.budgets:
                budgets.update(victim.budgets)
            if group := victim.gang:
                members[group] = members.get(group, 0) + 1
        violations = sum(max(0, count - self.allowed_by(key)) for key, count in budgets.items())
        stranded = [
            gang.running - count for key, count in members.items() if count > (gang := self.gang(key)).spare
        ]
        broken = len(stranded)
        return Cost(violations, top, max(broken - 1, 0), pods + sum(stranded), pods, broken, priority_sum)

    def gang(self, key: str) -> Gang:
        if key not in self._gangs:
            group, members = self._state.group(key), self._state.members.get(key, NO_MEMBERS)
            placed = (self._snapshot.placed.get(pod_key) for pod_key in members.waiting)
            assumed = sum(item is not None and item.presence is RUNNING for item in placed)
            change = assumed - len(members.bound.keys() & self._state.evicting.keys())
            running, spare = (
                len(members.bound) + change,
                members.placed + change - (group.min_count if group else 0),
            )
            self._gangs[key] = Gang(running, spare if spare >= 0 else running)  # It cannot break twice.
        return self._gangs[key]

    def stamp(self, group: str) -> object:
        """All that evicting one of its pods depends on, without budgets. Equal for as long as that is."""
        if group not in self._stamps:
            if not (around := self._whole_group_of(group)):
                self._stamps[group] = self.gang(group)
            else:
                whole = self._whole(around)
                self._stamps[group] = whole and (around, whole.standing, whole.placed)
        return self._stamps[group]

    def allowed_by(self, key: str) -> int:
        if key not in self._allowed:
            self._allowed[key] = max(
                0, self._state.budgets.disruptions_allowed(key) - self._evicting_by_budget[key]
            )
        return self._allowed[key]

    def _budgets_of(self, pod: Pod) -> list[str]:
        budgets = self._state.budgets
        return [key for key in budgets.covering(pod) if pod.name not in budgets[key].disrupted]

    def _whole(self, group: str) -> Victim | None:
        if group not in self._wholes:
            subtree, placed = self._state.subtree(group), self._snapshot.placed
            members = (pod.key for key in subtree for pod in self._state.members.get(key, NO_MEMBERS))
            found = [item for key in members if (item := placed.get(key)) and item.presence == RUNNING]
            evictable = all(
                item.pod.shape.priority < self.priority and item.pod.key not in self.spared for item in found
            )
            standing = Standing.WHOLE_GROUP if len(subtree) == 1 else Standing.WHOLE_COMPOSITE
            self._wholes[group] = self._victim(found, standing) if evictable else None
        return self._wholes[group]

    def _victim(self, placed: list[PlacedPod], standing: Standing) -> Victim:
        pods = [item.pod for item in placed]
        budgets = (
            Counter(key for pod in pods for key in self._budgets_of(pod)) if self._state.budgets else None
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

    def _whole_group_of(self, group: str) -> str:
        if group not in self._whole_groups:
            self._whole_groups[group] = self._state.disruption_group(group)
        return self._whole_groups[group]

    def _standing(self, pod: Pod) -> Standing:
        if not pod.group:
            return Standing.LONE_POD
        return Standing.SPARE_MEMBER if self.gang(pod.group).spare else Standing.NEEDED_MEMBER


def _most_important_first(victim: Victim) -> tuple[int, int, int, str, str, str]:
    """It leaves no tie, for trials shuffle the pods of a row. Without kubelets, no pod has started."""
    pod = victim.placed[0].pod
    bound_at = pod.started or pod.scheduled_at() or _NOT_STARTED
    return -victim.priority, -victim.standing, -victim.pods, victim.started, bound_at, pod.key


def take_out(snapshot: Snapshot, victims: Iterable[Victim]) -> None:
    for victim in victims:
        for item in victim.placed:
            snapshot.remove(item.pod.key)


def put_back(snapshot: Snapshot, victim: Victim) -> None:
    for item in victim.placed:
        snapshot.add(item.pod, item.row, item.presence)


def pods_of(victims: list[Victim]) -> list[Pod]:
    return [item.pod for victim in victims for item in victim.placed]
