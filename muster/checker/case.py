"""What every invariant is given: the settings, the world, the clock and the current transaction."""

import bisect
import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from muster.checker.history import FaultMark, PlanNote
from muster.checker.objects import GroupId, Pod
from muster.checker.storage import Storage
from muster.checker.verdict import Reporter, Subject
from muster.checker.world import Past, World
from muster_core.config import ClusterConfig

# On top of every time limit: a component needs a moment to notice it and to write.
GRACE_S = 5.0
# Writes closer together than this may have raced, however idle the cluster is.
REACTION_S = 0.9
# A scheduler whose binds name no snapshot is taken to be at most this far behind.
OUTSIDE_LAG_S = 30.0
_OF_ONE_COMPONENT = ("kill", "pause", "restart", "cut-watch", "lag-watch")
_OF_REQUESTS = ("api-error", "fail-binds")  # Their target is an object's name.
_NOT_SCHEDULING = ("nodeagent", "controllers", "client")
_NOT_THE_QUEUE = ("scheduler", "nodeagent", "controllers")
# Plugins at these points choose among nodes that fit, or only look on.
_HARMLESS_POINTS = ("preScore", "score", "placementScore", "trackPods", "followPods")


@dataclass
class Transaction:
    first_version: int
    writer: str
    plan: PlanNote | None  # None unless one of Muster's schedulers wrote it
    bound: list[Pod] = field(default_factory=list)
    nominated: list[Pod] = field(default_factory=list)
    victims: list[Pod] = field(default_factory=list)  # as they were before
    lost: list[Pod] = field(default_factory=list)  # running members that failed or were deleted
    rolled_back: list[Pod] = field(default_factory=list)
    groups: dict[GroupId, None] = field(default_factory=dict)  # whose object or members changed
    may_conflict: bool = False  # it changed something for which the API server refuses an older plan
    past: Past | None = None


class Promises:
    """Which guarantees the settings make."""

    def __init__(self, config: ClusterConfig, multi_points: Mapping[str, list[str]]) -> None:
        gates = config.feature_gates
        self.own_scheduler = config.schedulers > 0
        self.gangs = gates.generic_workload and gates.gang_scheduling
        self.group_cycle = self.gangs and gates.workload_scheduling_cycle  # topology and composites too
        self.permit_stalls = self.gangs and not self.group_cycle
        self.atomic = gates.atomic_gang_bind
        self.delayed_preemption = self.group_cycle and gates.delayed_preemption
        self.scheduler_names = set(config.scheduling.names)
        # Profiles may drop the default filters or add rules that the checker does not know.
        document = config.scheduling.configuration
        self.default_filters = self.no_other_filters = not isinstance(document, str)
        self.default_order = True
        for profile in (document.get("profiles") or ()) if isinstance(document, dict) else ():
            self.scheduler_names.add(profile.get("schedulerName") or "default-scheduler")
            for point, verb in _changes(profile, multi_points):
                if point == "queueSort":
                    self.default_order = False
                elif point not in _HARMLESS_POINTS:
                    self.no_other_filters = False
                    self.default_filters &= verb != "disabled"
            for item in profile.get("pluginConfig") or ():
                if {"addedAffinity", "defaultConstraints"} & set(item.get("args") or ()):
                    self.no_other_filters = False


def _changes(profile: dict[str, Any], multi_points: Mapping[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Each extension point at which a plugin is "enabled" or "disabled". An unknown one may be a filter."""
    for point, plugins in (profile.get("plugins") or {}).items():
        for verb in ("enabled", "disabled"):
            for item in (plugins or {}).get(verb) or ():
                points = multi_points.get(item["name"], ["filter"]) if point == "multiPoint" else [point]
                yield from ((one, verb) for one in points)


class Clock:
    """Time limits, which start again after each fault that the clock is told of."""

    def __init__(self, recovery_s: float) -> None:
        self._recovery_s = recovery_s
        self._outages: list[tuple[float, float]] = []  # by end, each with the time to recover from it
        self._open: dict[Hashable, tuple[int, Callable[[], None]]] = {}
        self._due: list[tuple[float, int, Hashable]] = []
        self._tickets = itertools.count()

    def add_fault(self, mark: FaultMark) -> None:
        end_s = math.inf if mark.until is None else mark.until + self._recovery_s
        bisect.insort(self._outages, (end_s, mark.time))

    def calm_for(self, since_s: float, length_s: float) -> float:
        """When the control plane has first been left alone for `length_s`, counting from `since_s`."""
        later = self._outages[bisect.bisect_left(self._outages, (since_s,)) :]
        for start_s, end_s in sorted((start_s, end_s) for end_s, start_s in later):
            if start_s > since_s + length_s:
                break
            since_s = max(since_s, end_s)
        return since_s + length_s

    def is_calm(self, since_s: float, until_s: float) -> bool:
        """Whether the control plane was left alone, and had recovered, all that time."""
        first = bisect.bisect_left(self._outages, (since_s,))
        return all(start_s > until_s for _, start_s in itertools.islice(self._outages, first, None))

    def start(self, key: Hashable, now_s: float, limit_s: float, overdue: Callable[[], None]) -> None:
        """Does nothing if this limit is already running."""
        if key not in self._open:
            ticket = next(self._tickets)
            self._open[key] = (ticket, overdue)
            heapq.heappush(self._due, (self.calm_for(now_s, limit_s + GRACE_S), ticket, key))

    def stop(self, key: Hashable) -> None:
        self._open.pop(key, None)

    def advance(self, now_s: float) -> None:
        while self._due and self._due[0][0] < now_s:
            _, ticket, key = heapq.heappop(self._due)
            if key in self._open and self._open[key][0] == ticket:
                self._open.pop(key)[1]()


class Case:
    def __init__(self, config: ClusterConfig, multi_points: Mapping[str, list[str]]) -> None:
        self.config = config
        self.promises = Promises(config, multi_points)
        self.world = World(config.topology.levels)
        self.storage = Storage()
        self.report = Reporter()
        self.gave_up: set[str] = set()  # pods whose condition says that the search gave up
        recovery_s = config.queue.lease_timeout + config.queue.max_backoff
        self.clock = Clock(recovery_s)
        # For what the queue enforces by itself, and so owes even while no scheduler can bind.
        self.queue_clock = Clock(recovery_s)
        # Tells when scheduling was left alone: faults of controllers, kubelets and clients do not count.
        self.scheduling_clock = Clock(recovery_s)

    def add_fault(self, mark: FaultMark) -> None:
        if mark.control_plane:
            self.clock.add_fault(mark)
            if not mark.target.startswith(_NOT_SCHEDULING) or mark.kind in _OF_REQUESTS:
                self.scheduling_clock.add_fault(mark)
            elsewhere = mark.kind in _OF_ONE_COMPONENT and mark.target.startswith(_NOT_THE_QUEUE)
            if not (self.promises.own_scheduler and (elsewhere or mark.kind == "fail-binds")):
                self.queue_clock.add_fault(mark)

    def advance(self, now_s: float) -> None:
        self.report.now_s = now_s
        self.clock.advance(now_s)
        self.queue_clock.advance(now_s)

    def past(self, transaction: Transaction) -> Past:
        """What has changed since the state that a transaction was planned on, itself included."""
        if transaction.past is None:
            version = transaction.plan.snapshot_version if transaction.plan else None
            transaction.past = self.world.past(version, self.report.now_s - OUTSIDE_LAG_S)
        return transaction.past

    def cast(self, name: GroupId) -> list[Subject]:
        """The objects whose stories explain a group."""
        groups = self.world.groups
        members = (pod.subject for part in groups.tree(name) for pod in groups.members(part).all())
        return [name.subject, *itertools.islice(members, 8)]
