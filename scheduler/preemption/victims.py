"""Who may be evicted, what it costs, and who can be spared once the preemptor's place is known."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from muster_core.model.pod import Pod
from muster_core.model.state import NO_MEMBERS
from muster_core.model.times import parse_time
from scheduler.cache.columns import HELD, RUNNING, TERMINATING, Resident
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.evaluator import Evaluator
from scheduler.framework.unit import Unit

LOWEST = -(2**62)
_NOT_STARTED = "~"  # sorts after every timestamp


@dataclass(eq=False, slots=True)
class Victim:
    """One pod, or every running member of a group that is disrupted whole."""

    residents: list[Resident]
    priority: int  # LOWEST for a pod that is leaving anyway
    pods: int  # how many would be evicted
    standing: int  # 0 spare member, 1 lone pod, 2 member that its gang needs, 3 whole group, 4 composite
    started: str
    budgets: Counter[str] | None  # how many of its pods each disruption budget covers
    protected: bool = False  # evicting it would probably violate a budget

    def here(self, row: int) -> list[Resident]:
        return (
            self.residents
            if len(self.residents) == 1
            else [item for item in self.residents if item.row == row]
        )


class Cost(NamedTuple):
    """Compared field by field. Adding a victim never lowers it."""

    budget_violations: int
    top_priority: int
    pods: int
    needed_members: int  # taken from `single` gangs beyond their spare ones
    priority_sum: int


class VictimFinder:
    def __init__(self, snapshot: Snapshot, unit: Unit, gone_by_s: float, *, groups: bool) -> None:
        self._snapshot = snapshot
        self._state = snapshot.state
        self._groups = groups
        self._gone_by_s = gone_by_s
        self.priority = unit.priority
        self._units: dict[str, str] = {}
        self._wholes: dict[str, Victim | None] = {}  # Such a victim is in the snapshot whole, or not at all.
        self._spare: dict[str, int] = {}
        self._allowed: dict[str, int] = {}

    def any_lower(self) -> bool:
        return any(priority < self.priority for priority in self._snapshot.priorities)

    def on_rows(self, rows: Iterable[int]) -> list[Victim]:
        """The possible victims that have a pod on these rows, the most important first."""
        victims: list[Victim] = []
        units: dict[str, None] = {}
        for row in rows:
            for resident in self._snapshot.on_node[row].values():
                pod = resident.pod
                if resident.role == HELD or pod.shape.priority >= self.priority:
                    continue
                if resident.role == TERMINATING:
                    if not pod.deletion or parse_time(pod.deletion) > self._gone_by_s:
                        victims.append(Victim([resident], LOWEST, 0, 0, "", None))
                elif unit := self._unit_of(pod):
                    units[unit] = None
                else:
                    standing = 1 if not self._in_gang(pod) else 0 if self._spare_in(pod.group) > 0 else 2
                    victims.append(self._victim([resident], standing))
        victims += filter(None, map(self._whole, units))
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
            if victim.pods and victim.standing in (0, 2):
                group = victim.residents[0].pod.group
                members[group] = members.get(group, 0) + 1
        violations = sum(max(0, count - self._allowed_by(key)) for key, count in budgets.items())
        needed = sum(max(0, count - self._spare_in(group)) for group, count in members.items())
        return Cost(violations, top, pods, needed, priority_sum)

    def _whole(self, unit: str) -> Victim | None:
        if unit not in self._wholes:
            subtree, residents = self._state.subtree(unit), self._snapshot.residents
            members = (pod.key for key in subtree for pod in self._state.members.get(key, NO_MEMBERS))
            found = [item for key in members if (item := residents.get(key)) and item.role == RUNNING]
            evictable = all(item.pod.shape.priority < self.priority for item in found)
            self._wholes[unit] = self._victim(found, 3 if len(subtree) == 1 else 4) if evictable else None
        return self._wholes[unit]

    def _victim(self, residents: list[Resident], standing: int) -> Victim:
        pods = [resident.pod for resident in residents]
        budgets = None
        if self._state.budgets:
            budgets = Counter(
                key for key, budget in self._state.budgets.items() for pod in pods if budget.covers(pod)
            )
        priority = max(pod.shape.priority for pod in pods)
        return Victim(
            residents,
            priority,
            len(pods),
            standing,
            min(pod.started or _NOT_STARTED for pod in pods),
            budgets,
        )

    def _unit_of(self, pod: Pod) -> str:
        if not (pod.group and self._groups):
            return ""
        if pod.group not in self._units:
            self._units[pod.group] = self._state.disruption_unit(pod.group)
        return self._units[pod.group]

    def _in_gang(self, pod: Pod) -> bool:
        return bool(pod.group and self._groups)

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
        for resident in victim.residents:
            snapshot.remove(resident.pod.key)


def put_back(snapshot: Snapshot, victim: Victim) -> None:
    for resident in victim.residents:
        snapshot.add(resident.pod, resident.row, resident.role)


def pods_of(victims: list[Victim]) -> list[Pod]:
    return [resident.pod for victim in victims for resident in victim.residents]


def reprieve(evaluator: Evaluator, placement: list[Resident], victims: list[Victim]) -> list[Victim]:
    """Puts back, in order, each victim that leaves the placement valid. Returns those that must go.

    The victims are out of the snapshot when it starts, and the placement is not in it.
    """
    snapshot = evaluator.snapshot
    demand: dict[int, Counter[str]] = {}
    for item in placement:
        demand.setdefault(item.row, Counter()).update(item.pod.shape.requests)
    kinds = list({item.pod.shape: item.pod for item in placement}.values())
    ports = any(pod.shape.host_ports for pod in kinds)
    rules = [pod for pod in kinds if pod.shape.has_pod_rules]
    # With a filter of the user's, only the filters themselves can tell what a victim changes.
    opaque = evaluator.profile.has_users_plugins

    def has_room(row: int) -> bool:
        return all(
            snapshot.allocatable(name).item(row) - snapshot.requested(name).item(row) >= amount
            for name, amount in demand[row].items()
        )

    def interferes(pod: Pod, row: int) -> bool:
        clashes = ports and pod.shape.host_ports and row in demand
        return bool(
            clashes or pod.shape.anti_affinity or any(other.shape.cares_about(pod.labels) for other in rules)
        )

    evicted = []
    for victim in victims:
        mark = snapshot.mark()
        put_back(snapshot, victim)
        stays = all(has_room(item.row) for item in victim.residents if item.row in demand)
        if stays and (opaque or any(interferes(item.pod, item.row) for item in victim.residents)):
            before_trial = snapshot.mark()
            stays = evaluator.place_as_given([(item.pod, item.row) for item in placement])
            snapshot.rollback(before_trial)
        if not stays:
            snapshot.rollback(mark)
            evicted.append(victim)
    return evicted
