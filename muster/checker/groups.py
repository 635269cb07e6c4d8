"""Who belongs to which group, and whether a group is whole."""

from collections import Counter
from collections.abc import Iterator, Mapping

from muster.checker.objects import Group, GroupId, Pod
from muster.checker.verdict import Subject
from muster.checker.wishes import MANY, NO_OBJECT, OWNER, Wishes
from muster_core.model import resources

_MAX_LEVELS = 4


class Members:
    """Failed and terminating pods are no members."""

    def __init__(self) -> None:
        self.waiting: dict[str, Pod] = {}
        self.running: dict[str, Pod] = {}  # bound, whether or not a kubelet has started them
        self.succeeded: dict[str, Pod] = {}
        self.wishes: Counter[Wishes] = Counter()

    def shelf(self, pod: Pod) -> dict[str, Pod]:
        return self.succeeded if pod.outcome else self.running if pod.node else self.waiting

    def all(self) -> list[Pod]:
        return [*self.waiting.values(), *self.running.values(), *self.succeeded.values()]

    def completions_left(self) -> int | None:
        """What the Jobs of the waiting and running members say, if any does."""
        by_job: dict[str | None, list[int]] = {}
        for pod in (*self.waiting.values(), *self.running.values()):
            by_job.setdefault(pod.labels.get("batch.kubernetes.io/controller-uid"), []).append(
                pod.completions_left
            )
        if not any(map(any, by_job.values())):
            return None
        return sum(max(len(said), min(filter(None, said), default=0)) for said in by_job.values())

    def wave(self, minimum: int) -> int:
        """The fewest pods with which a wave may start."""
        left, live = self.completions_left(), len(self.waiting) + len(self.running)
        if left is None:
            left = max(live, minimum - len(self.succeeded))
        return min(minimum, left)


_NOBODY = Members()


def _is_member(pod: Pod) -> bool:
    return not pod.terminating and pod.outcome != "Failed"


class Groups:
    def __init__(self) -> None:
        self.defined: dict[Subject, dict[str, Group]] = {}
        self._members: dict[GroupId, Members] = {}
        self._children: dict[GroupId, dict[GroupId, None]] = {}

    def define(self, subject: Subject, groups: dict[str, Group] | None) -> None:
        for group in self.defined.pop(subject, {}).values():
            if group.parent:
                del self._children[group.parent][GroupId(*subject)]
                if not self._children[group.parent]:
                    del self._children[group.parent]
        if groups is not None:
            self.defined[subject] = groups
            for group in groups.values():
                if group.parent:
                    self._children.setdefault(group.parent, {})[GroupId(*subject)] = None

    def join(self, pod: Pod) -> None:
        if pod.group and _is_member(pod):
            members = self._members.get(pod.group) or self._members.setdefault(pod.group, Members())
            members.shelf(pod)[pod.key] = pod
            members.wishes[pod.wishes] += 1

    def leave(self, pod: Pod) -> None:
        if pod.group and _is_member(pod):
            members = self._members[pod.group]
            del members.shelf(pod)[pod.key]
            members.wishes[pod.wishes] -= 1
            if not members.wishes[pod.wishes]:
                del members.wishes[pod.wishes]
                if not members.wishes:
                    del self._members[pod.group]

    def members(self, name: GroupId) -> Members:
        return self._members.get(name, _NOBODY)

    def children(self, name: GroupId) -> list[GroupId]:
        return list(self._children.get(name, ()))

    def named_by(self, subject: Subject) -> list[GroupId]:
        """The groups that an object stands for, whether or not it exists."""
        if subject[0] == resources.WORKLOADS:
            return [name for name in self._members if name.subject == subject]
        return [GroupId(*subject)]

    def get(self, name: GroupId) -> Group | None:
        """Where members' annotations disagree, the group is held only to what all of them ask."""
        wishes = list(self.members(name).wishes)
        if name.resource in NO_OBJECT:
            size = min((wish.size for wish in wishes if wish.size), default=0)
            roles = next((wish.roles for wish in wishes if wish.roles), ())
            defined = size or (wishes and name.resource == OWNER)
            group = Group(size or 1, roles=roles, unread=not size) if defined else None
        else:
            group = self.defined.get(name.subject, {}).get(name.template)
        if group is not None and wishes and all(wish.placement == wishes[0].placement for wish in wishes):
            return group.granting(wishes[0])
        return group

    def needs_are_known(self, name: GroupId, group: Group, atomic: bool) -> bool:
        """Whether `minimum` less `standing` is all that a group needs, and not only the least."""
        members = self.members(name)
        if group.unread or group.roles:
            return False
        if not members.succeeded:
            return True
        if group.parent or (members.running and not atomic):
            return False
        said = members.completions_left() is not None
        enough = len(members.waiting) >= group.minimum or len(members.succeeded) < group.minimum
        return bool(members.running) or said or enough

    def lineage(self, name: GroupId) -> dict[GroupId, Group]:
        """A group and the composites above it, nearest first, as far as they exist."""
        found: dict[GroupId, Group] = {}
        step: GroupId | None = name
        while step is not None and step not in found and (group := self.get(step)) is not None:
            found[step] = group
            step = group.parent
        return found

    def root(self, name: GroupId) -> GroupId | None:
        """The top of a group's tree. None if a link is missing or the tree is not a valid one."""
        line = self.lineage(name)
        if not 0 < len(line) <= _MAX_LEVELS or len({group.workload for group in line.values()}) > 1:
            return None
        top = next(reversed(line))
        return None if line[top].parent else top

    def tree(self, name: GroupId) -> list[GroupId]:
        found = {name: None}
        pending = [name]
        while pending:
            fresh = [child for child in self._children.get(pending.pop(), ()) if child not in found]
            found.update(dict.fromkeys(fresh))
            pending += fresh
        return list(found)

    def running_under(self, name: GroupId) -> Iterator[Pod]:
        for part in self.tree(name):
            yield from self.members(part).running.values()

    def standing(self, name: GroupId, more: Mapping[GroupId, int] | None = None, depth: int = 0) -> int:
        """How many pods, or whole children, count toward a group's minimum, given `more` pods by group."""
        if name.resource == resources.COMPOSITES:
            children = self._children.get(name, ()) if depth < _MAX_LEVELS else ()
            return sum(self.is_whole(child, more, depth + 1) for child in children)
        members, group = self.members(name), self.get(name)
        added, done = more.get(name, 0) if more else 0, len(members.succeeded)
        minimum = max(group.minimum, 1) if group else 1
        is_new_wave = len(members.running) + min(added, 0) == 0 and (members.waiting or members.running)
        if done and is_new_wave:
            done = minimum - members.wave(minimum)
        elif len(members.running) + done + min(added, 0) < minimum:
            done = max(done, minimum - (members.completions_left() or MANY))
        return len(members.running) + done + added

    def is_whole(self, name: GroupId, more: Mapping[GroupId, int] | None = None, depth: int = 0) -> bool:
        group = self.get(name)
        return group is not None and self.standing(name, more, depth) >= max(group.minimum, 1)

    def disruption_unit(self, pod: Pod) -> GroupId | None:
        """The widest group around a pod that may only be disrupted whole, as a queue's gang may."""
        if pod.group is None:
            return None
        line = self.lineage(pod.group)
        names = list(line) if self.root(pod.group) else list(line)[:1]
        queued = bool(pod.traits.admission)
        if queued and pod.group.resource in NO_OBJECT:  # It is undefined once its members are all leaving.
            return pod.group
        whole = (
            name for name in reversed(names) if line[name].all_or_none or (queued and line[name].minimum)
        )
        return next(whole, None)
