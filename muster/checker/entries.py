"""Waiting work as the queue sees it, and which of it the scheduler owes a place."""

from dataclasses import dataclass

from muster.checker.case import Case
from muster.checker.objects import GroupId, Pod
from muster.checker.verdict import Subject


@dataclass
class Entry:
    """A lone pod or a tree of groups, with its waiting pods."""

    root: GroupId | None
    pods: list[Pod]

    def __str__(self) -> str:
        return f"group {self.root}" if self.root else f"pod {self.pods[0].key}"

    @property
    def priority(self) -> int:
        return self.pods[0].spec.priority

    @property
    def keys(self) -> set[str]:
        return {pod.key for pod in self.pods}

    @property
    def plain(self) -> bool:
        """Whether any order of first-fit places it if it can be placed."""
        first = self.pods[0]
        alike = all(pod.spec is first.spec and pod.group == first.group for pod in self.pods)
        return alike and not first.spec.has_pod_rules


def root_of(case: Case, pod: Pod) -> GroupId | None:
    """The group that a pod is queued with."""
    if pod.group is None or not case.promises.gangs:
        return None
    return (case.promises.group_cycle and case.world.groups.root(pod.group)) or pod.group


def entry_of(case: Case, pod: Pod) -> Entry:
    """For a pod that waits."""
    groups, root = case.world.groups, root_of(case, pod)
    if root is None:
        return Entry(None, [pod])
    return Entry(root, [it for name in groups.tree(root) for it in groups.members(name).waiting.values()])


def cast(case: Case, entry: Entry) -> list[Subject]:
    return case.cast(entry.root) if entry.root else [entry.pods[0].subject]


def is_extra(case: Case, root: GroupId | None) -> bool:
    """Whether an entry's pods are members beyond a minimum. A `basic` group has no minimum to be beyond."""
    groups = case.world.groups
    group = groups.get(root) if root else None
    return bool(root and group and group.minimum and groups.is_whole(root))


def may_preempt(case: Case, pod: Pod) -> bool:
    around = case.world.groups.lineage(pod.group).values() if pod.group and case.promises.gangs else ()
    return pod.spec.may_preempt and all(group.may_preempt for group in around)


def may_evict(case: Case, priority: int, pod: Pod) -> bool:
    """Whether a pod, and all who would have to go with it, are below a preemptor's priority."""
    if pod.spec.priority >= priority:
        return False
    groups = case.world.groups
    unit = groups.disruption_unit(pod) if case.promises.gangs else None
    return unit is None or all(other.spec.priority < priority for other in groups.running_under(unit))


def is_owed(case: Case, entry: Entry, *, with_volumes: bool = False) -> bool:
    """Whether the scheduler must place it if it fits. What is under a queue needs quota as well."""
    queues = case.world.queues
    return is_sound(case, entry, with_volumes=with_volumes) and not (
        queues and any(map(queues.claim, entry.pods))
    )


def is_sound(case: Case, entry: Entry, *, with_volumes: bool = False) -> bool:
    """Whether nothing in the entry itself keeps it from being scheduled."""
    promises, groups, first = case.promises, case.world.groups, entry.pods[0].spec
    if first.scheduler not in promises.scheduler_names:
        return False
    if any(pod.spec.gated or pod.spec.needs_devices or pod.spec.has_disks for pod in entry.pods):
        return False
    if not with_volumes and any(pod.spec.claims for pod in entry.pods):
        return False
    if entry.root is None:
        return True
    if (with_volumes or not entry.plain) and any(pod.key in case.gave_up for pod in entry.pods):
        return False
    for name in groups.tree(entry.root):
        group, members = groups.get(name), groups.members(name)
        if group is None or groups.root(name) != entry.root or group.deleting or group.has_claims:
            return False
        if group.priority not in (None, first.priority) or len(members.wishes) > 1:
            return False
        if not groups.needs_are_known(name, group, promises.atomic):
            return False
        if not promises.group_cycle and (group.topology or group.slice_topology):
            return False
        if any(
            (pod.spec.scheduler, pod.spec.priority, pod.spec.may_preempt)
            != (first.scheduler, first.priority, first.may_preempt)
            for pod in members.all()
        ):
            return False
    return True
