"""The room that is held for waiting pods, and who may use it all the same."""

import math
from dataclasses import dataclass, field

from muster.checker.case import Case
from muster.checker.entries import may_preempt
from muster.checker.objects import GroupId, Pod


@dataclass(eq=False)
class Hold:
    """The nominations, or the reservation, of one group or lone pod."""

    owner: GroupId | str
    pods: dict[str, Pod] = field(default_factory=dict)
    version: int = 0  # when it was last planned
    since_s: float = 0.0
    snapshot_version: int = 0  # of that plan

    @property
    def first(self) -> Pod:
        return next(iter(self.pods.values()))


class Holds:
    def __init__(self, case: Case) -> None:
        self._case = case
        self.pods: dict[str, Pod] = {}
        self.by_owner: dict[GroupId | str, Hold] = {}
        self.by_node: dict[str, dict[str, Pod]] = {}

    def owner_of(self, pod: Pod) -> GroupId | str:
        return pod.group if pod.group and self._case.promises.group_cycle else pod.key

    def of(self, pod: Pod) -> Hold:
        return self.by_owner[self.owner_of(pod)]

    def set_pod(self, key: str, pod: Pod | None, snapshot_version: int | None) -> None:
        """`snapshot_version`: of the plan, if a scheduler has just written this nomination."""
        old = self.pods.pop(key, None)
        if old is not None:
            del self.of(old).pods[key]
            del self.by_node[old.nominated][key]
            if not self.by_node[old.nominated]:
                del self.by_node[old.nominated]
        if pod is not None and pod.waiting and pod.nominated:
            owner, report = self.owner_of(pod), self._case.report
            fresh = owner not in self.by_owner
            hold = self.by_owner.setdefault(owner, Hold(owner))
            if fresh or snapshot_version is not None:
                hold.version, hold.since_s = report.version, report.now_s
                hold.snapshot_version = report.version if snapshot_version is None else snapshot_version
            self.pods[key] = hold.pods[key] = self.by_node.setdefault(pod.nominated, {})[key] = pod
        if old is not None and not self.of(old).pods:
            del self.by_owner[self.owner_of(old)]


def runtime_s(pod: Pod) -> float:
    """How long a pod runs at most, as a scheduler may know it. Infinite if nothing says."""
    return min(pod.traits.expected_runtime_s, pod.spec.deadline_s)


def says_when_it_ends(pod: Pod) -> bool:
    return pod.terminating or min(runtime_s(pod), pod.traits.run_for_s) < math.inf


def never_ends(pod: Pod) -> bool:
    return (pod.spec.restarts or pod.traits.service) and not says_when_it_ends(pod)


def may_borrow(case: Case, pod: Pod, holder: Pod) -> bool:
    """Reserved room is lent to what its holder can evict without breaking a budget."""
    lower = pod.spec.priority < holder.spec.priority
    evicts = case.promises.delayed_preemption and may_preempt(case, holder)
    return lower and evicts and not case.world.budgets.covering(pod)
