"""Gangs are bound whole and inside their domains, and do not stay broken."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from muster.checker.case import Case, Transaction
from muster.checker.objects import Group, GroupId, Pod
from muster.checker.wishes import Placement
from muster.checker.world import Domain


def enclosing(case: Case, pods: Iterable[Pod]) -> dict[GroupId, list[Pod]]:
    """The groups whose promises cover these pods, each with its share of them."""
    direct: dict[GroupId, list[Pod]] = {}
    for pod in pods:
        if pod.group:
            direct.setdefault(pod.group, []).append(pod)
    found: dict[GroupId, list[Pod]] = {}
    for name, members in direct.items():
        line = case.world.groups.lineage(name) if case.promises.group_cycle else {}
        missing = [group.parent for group in line.values() if group.parent and group.parent not in line]
        for around in dict.fromkeys([name, *line, *missing]):
            found.setdefault(around, []).extend(members)
    return found


def topology_objection(
    case: Case,
    name: GroupId,
    key: str,
    pods: list[Pod],
    transaction: Transaction,
    *,
    nominal: bool = False,
    peer: Callable[[Pod], bool] = lambda _: True,
) -> str:
    """What is wrong with where `pods` go, given the members that already run."""
    world, past = case.world, case.past(transaction)

    def domains(node: str) -> set[Domain]:
        found = (world.domain(version, key) for version in world.node_versions(node, past))
        return {domain for domain in found if domain is not None}

    nodes = dict.fromkeys(pod.nominated if nominal else pod.node for pod in pods)
    if bare := next((node for node in nodes if not domains(node)), None):
        return f"node {bare} has no label {key}"
    shared = set.intersection(*map(domains, nodes))
    if not shared:
        return f"nodes {', '.join(list(nodes)[:8])} are not in one domain of {key}"
    # Relabelled nodes can leave the running members in several domains; any of them will do.
    fresh, stranger = {pod.key for pod in pods}, None
    for member in world.groups.running_under(name):
        if member.key not in fresh and peer(member) and (theirs := domains(member.node)):
            if theirs & shared:
                return ""
            if None not in world.node_versions(member.node, past):
                stranger = member
    if stranger is None:
        return ""
    return f"node {next(iter(nodes))} is in another domain of {key} than {stranger.key} on {stranger.node}"


def _has_role(name: str, placement: Placement | None, pod: Pod) -> bool:
    return pod.wishes.role == name and placement in (None, pod.wishes.placement)


class Gangs:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._groups = case.world.groups
        self._report = case.report
        # The binds that have left each gang below its minimum since it was last whole: pod key to uid.
        self._partial: dict[GroupId, dict[str, str]] = {}
        self._whole: set[GroupId] = set()  # groups with disruptionMode all that have reached their minimum
        self._broken: set[GroupId] = set()
        # For sliced groups whose running members all come from one plan: its writer and snapshot.
        self._one_plan: dict[GroupId, tuple[str, int]] = {}

    def judge(self, transaction: Transaction) -> None:
        if not self._case.promises.gangs:
            return
        for pod in transaction.lost:
            if pod.group:
                self._one_plan.pop(pod.group, None)
        for pod in transaction.rolled_back:
            self._judge_rollback(pod)
        for name, pods in enclosing(self._case, transaction.bound).items():
            self._judge_bind(name, pods, transaction)
        for pod in transaction.lost if self._whole else ():
            if (unit := self._groups.disruption_unit(pod)) in self._whole and unit is not None:
                self._watch_broken(unit)
        if self._partial or self._broken or self._whole:
            for name in transaction.groups:
                for around in self._groups.lineage(name) or [name]:
                    self._review(around)

    def _judge_bind(self, name: GroupId, pods: list[Pod], transaction: Transaction) -> None:
        case, group = self._case, self._groups.get(name)
        atomic = transaction.plan is not None and case.promises.atomic
        if group is None:
            if atomic:
                message = f"pod {pods[0].key} was bound, but its group {name} does not exist"
                self._report.violation("whole-gang", message, pods[0].subject, name.subject)
            return
        if atomic and (objection := self._start_objection(name, group, pods)):
            self._report.violation("whole-gang", f"group {name} {objection}", *case.cast(name))
        if self._groups.is_whole(name):
            self._report.counts["gang binds"] += group.minimum > 1
            if group.all_or_none:
                self._whole.add(name)
        elif atomic:
            message = f"a bind left group {name} with {self._groups.standing(name)} of {group.minimum or 1}"
            self._report.violation("whole-gang", message, *case.cast(name))
        else:
            self._report.counts["partial binds"] += 1
            self._partial.setdefault(name, {}).update({pod.key: pod.uid for pod in pods})
            limit_s = case.config.scheduling.partial_gang_timeout
            case.queue_clock.stop(("partial", name))  # The limit runs from the latest bind.
            case.queue_clock.start(
                ("partial", name), self._report.now_s, limit_s, partial(self._overdue, name)
            )
        if not case.promises.group_cycle:
            return
        if group.topology:
            self._report.counts["topology binds"] += 1
            objection = topology_objection(case, name, group.topology, pods, transaction)
            if objection and not self._redefined(name, transaction):
                self._report.violation("topology", f"group {name}: {objection}", *case.cast(name))
        if pods[0].group == name and not self._redefined(name, transaction):
            self._judge_roles(name, group, pods, transaction)
        one_role = len({wishes.role for wishes in self._groups.members(name).wishes}) == 1
        if group.slice_topology and group.slice_size and pods[0].group == name and one_role:
            self._judge_slices(name, group, pods, transaction)

    def _start_objection(self, name: GroupId, group: Group, pods: list[Pod]) -> str:
        """What a bind lacks, besides the minimum: the rest of its wave, or of a role."""
        members = self._groups.members(name)
        starts = len(members.running) == len(pods)
        if starts and members.succeeded:
            self._report.counts["later waves"] += 1
            if len(pods) < (wave := members.wave(group.minimum)):
                return f"started a wave with {len(pods)} of {wave}"
        if members.completions_left() is None:
            placed = Counter(pod.wishes.role for pod in members.all() if pod.node or pod.outcome)
            for role in group.roles:
                if placed[role.name] < role.minimum:
                    return f"was bound with {placed[role.name]} of {role.minimum} in its role {role.name}"
        return ""

    def _judge_roles(self, name: GroupId, group: Group, pods: list[Pod], transaction: Transaction) -> None:
        case, members = self._case, self._groups.members(name)

        def judge(key: str, peer: Callable[[Pod], bool]) -> None:
            if key and (own := list(filter(peer, pods))):
                self._report.counts["role topology binds"] += 1
                if objection := topology_objection(case, name, key, own, transaction, peer=peer):
                    self._report.violation(
                        "topology", f"a role of group {name}: {objection}", *case.cast(name)
                    )

        for role in group.roles:
            judge(role.topology, partial(_has_role, role.name, None))
        past = case.past(transaction)
        had_others = any(old and old.group == name and old.node for v in past.pods.values() for old in v)
        one_plan = case.promises.atomic and transaction.plan is not None and len(members.running) == len(pods)
        for task, placement in dict.fromkeys((pod.wishes.role, pod.wishes.placement) for pod in pods):
            peer = partial(_has_role, task, placement)
            judge(placement.topology, peer)
            nodes = [pod.node for pod in pods if peer(pod)]
            if not one_plan or had_others or any(node in past.nodes for node in nodes):
                continue
            for key, size in placement.layers or (group.layers if len(nodes) == len(pods) else ()):
                counts = Counter(case.world.domain(case.world.nodes.get(node), key) for node in nodes)
                needed = sum(math.ceil(count / size) for count in counts.values())
                if None in counts or needed > math.ceil(len(nodes) / size):
                    message = f"a role of group {name} cannot be cut into slices of {size}, each in one {key}"
                    self._report.violation("slices", message, *case.cast(name))

    def _judge_rollback(self, pod: Pod) -> None:
        """A rollback must not be what breaks a gang."""
        around = enclosing(self._case, [pod])
        if pod.group and all(self._would_be_whole(name, pod.group) for name in around):
            message = f"pod {pod.key} was rolled back, although group {pod.group} was whole"
            self._report.violation("partial-gang", message, pod.subject, *self._case.cast(pod.group))

    def _would_be_whole(self, name: GroupId, home: GroupId) -> bool:
        """Beyond doubt, with one more pod in `home`."""
        for part in self._groups.tree(name):
            group = self._groups.get(part)
            if group is None or not self._groups.needs_are_known(part, group, atomic=False):
                return False
        return self._groups.is_whole(name, {home: 1})

    def _redefined(self, name: GroupId, transaction: Transaction) -> bool:
        """Only an outside scheduler's binds are not refused when their group has changed meanwhile."""
        return transaction.plan is None and name.subject in self._case.past(transaction).others

    def _judge_slices(self, name: GroupId, group: Group, pods: list[Pod], transaction: Transaction) -> None:
        """Pods carry no slice number, so the test is whether the domains' counts can be cut into slices."""
        world, members = self._case.world, self._groups.members(name)
        past = self._case.past(transaction)
        plan = (transaction.writer, transaction.plan.snapshot_version if transaction.plan else 0)
        had_others = any(old and old.group == name and old.node for v in past.pods.values() for old in v)
        if len(members.running) == len(pods) and not members.succeeded and not had_others:
            self._one_plan[name] = plan
        elif self._one_plan.get(name) != plan:
            self._one_plan.pop(name, None)
        atomic = transaction.plan is not None and self._case.promises.atomic
        complete = name in self._one_plan and (atomic or not members.waiting)
        judged = list(members.running.values()) if complete else pods
        if any(pod.node in past.nodes for pod in judged) or self._redefined(name, transaction):
            return
        self._report.counts["slice binds"] += 1
        counts = Counter(world.domain(world.nodes.get(pod.node), group.slice_topology) for pod in judged)
        needed = sum(math.ceil(count / group.slice_size) for count in counts.values())
        if None in counts:
            message = f"group {name} has a member on a node without the label {group.slice_topology}"
            self._report.violation("slices", message, *self._case.cast(name))
        elif complete and needed > math.ceil(len(judged) / group.slice_size):
            message = (
                f"group {name} has {sorted(counts.values())} members in the domains of "
                f"{group.slice_topology}, which cannot be cut into slices of {group.slice_size}"
            )
            self._report.violation("slices", message, *self._case.cast(name))

    def _watch_broken(self, name: GroupId) -> None:
        if self._case.promises.own_scheduler and not self._groups.is_whole(name):
            self._broken.add(name)
            limit_s = self._case.config.scheduling.broken_gang_timeout
            overdue = partial(self._not_released, name)
            self._case.queue_clock.start(("broken", name), self._report.now_s, limit_s, overdue)

    def _review(self, name: GroupId) -> None:
        if name not in self._partial and name not in self._whole:
            return
        gone, whole = self._groups.get(name) is None, self._groups.is_whole(name)
        if name in self._partial and (gone or whole or not self._stranded(name)):
            del self._partial[name]
            self._case.queue_clock.stop(("partial", name))
        empty = name in self._whole and not any(self._groups.running_under(name))
        if gone or whole or empty:
            self._broken.discard(name)
            self._case.queue_clock.stop(("broken", name))
        if gone or empty:
            self._whole.discard(name)

    def _stranded(self, name: GroupId) -> Pod | None:
        for key, uid in self._partial[name].items():
            if (pod := self._case.world.pods.get(key)) and pod.uid == uid and pod.live:
                return pod
        return None

    def _overdue(self, name: GroupId) -> None:
        group = self._groups.get(name)
        if group is not None and (pod := self._stranded(name)):
            message = (
                f"group {name} has had {self._groups.standing(name)} of {group.minimum or 1} bound, pod "
                f"{pod.key} among them, for over {self._case.config.scheduling.partial_gang_timeout:g}s"
            )
            self._report.violation("partial-gang", message, pod.subject, *self._case.cast(name))

    def _not_released(self, name: GroupId) -> None:
        if any(
            pod.spec.scheduler not in self._case.promises.scheduler_names
            for pod in self._groups.running_under(name)
        ):
            return  # It is not ours to release.
        message = (
            f"group {name} has disruptionMode all, yet has run below its minimum"
            f" for over {self._case.config.scheduling.broken_gang_timeout:g}s"
        )
        self._report.violation("whole-disruption", message, *self._case.cast(name))
