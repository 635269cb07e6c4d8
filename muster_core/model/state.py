"""The cluster as scheduling sees it: typed objects, and who belongs to which group."""

from typing import TypeVar

import msgspec

from muster_core.model import resources, waves
from muster_core.model.budget import Budget, Budgets
from muster_core.model.bulk_write import BOUND, LEFT, BulkWrite
from muster_core.model.dialects import parse_group, parse_workload
from muster_core.model.group import MAX_TREE_DEPTH, Group, group_name
from muster_core.model.members import NO_MEMBERS as NO_MEMBERS
from muster_core.model.members import Members as Members
from muster_core.model.node import Node, parse_node
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import Alike
from muster_core.model.quota.quotas import Quotas
from muster_core.model.quota.record import ADMISSION
from muster_core.model.resources import Manifest
from muster_core.model.selectors import equality_selector
from muster_core.model.services import Services

T = TypeVar("T")

GROUP_RESOURCES = (
    resources.COMPOSITES,
    resources.POD_GROUPS,
    resources.COSCHEDULING_GROUPS,
    resources.VOLCANO_GROUPS,
    resources.KAI_GROUPS,
)
# In the order to list them: what a pod refers to comes before the pod.
SCHEDULING_RESOURCES = (
    resources.NAMESPACES,
    resources.NODES,
    resources.SERVICES,
    resources.BUDGETS,
    *resources.QUOTA_KINDS,
    resources.WORKLOADS,
    *GROUP_RESOURCES,
    resources.PODS,
)
_OF_A_WORKLOAD = f"{resources.WORKLOADS}/"


class BrokenTree(Exception):
    """A group's chain of composites is missing a link, loops, or is too deep."""

    def __init__(self, message: str, invalid: bool) -> None:
        super().__init__(message)
        self.invalid = invalid  # otherwise creating the missing parent mends it


class ClusterState:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, Pod] = {}
        self.namespace_labels: dict[str, dict[str, str]] = {}
        self.services = Services()
        self.budgets = Budgets(self.pods)
        self.quotas = Quotas(self)
        self.evicting: dict[str, None] = {}  # in a scheduler: pods whose eviction is on its way
        self.members: dict[str, Members] = {}
        self.children: dict[str, dict[str, None]] = {}  # ordered sets of group keys
        self.objects: dict[str, dict[str, Manifest]] = {}  # of any other resource, by resource and key
        self._groups: dict[str, Group] = {}
        self._group_sources: dict[str, object] = {}
        self._workloads: dict[str, dict[str, Group]] = {}

    def set_pod(self, key: str, pod: Pod | None) -> Pod | None:
        """Stores or, given None, removes a pod. Returns the version that it replaces."""
        if pod is None:
            old = self.pods.pop(key, None)
        else:
            old = self.pods.get(key)
            self.pods[key] = pod
        if self.budgets.counting:
            self.budgets.pod_changed(old, pod)
        if old is not None and old.group and (pod is None or pod.group != old.group):
            self._remove_member(old)
        if pod is not None and (group := pod.group):
            members = self.members.get(group) or self.members.setdefault(group, Members(group))
            if not members.set_pod(key, pod):
                del self.members[group]
        if self.quotas.enabled:
            self.quotas.pod_changed(key, old, pod)
        return old

    def move_members(self, write: BulkWrite) -> None:
        """`set_pod` for each of the pods that have ARRIVED, have RESERVED, are BOUND or have LEFT."""
        move, pods, group = write.move, write.pods, write.first.group
        members = self.members.get(group) or self.members.setdefault(group, Members(group))
        if self.budgets.counting or self.quotas.enabled:
            for key, pod in pods.items():
                self.set_pod(key, None if move is LEFT else pod)
        elif move is LEFT:
            _remove(self.pods, pods)
            _remove(members.bound, pods)
            if not (members.waiting or members.bound or members.succeeded):
                del self.members[group]
        else:
            self.pods.update(pods)
            (members.bound if move is BOUND else members.waiting).update(pods)
            if move is BOUND:
                _remove(members.waiting, pods)
        alike = move is not LEFT and move is not BOUND and len(pods) == len(members.waiting)
        members.alike = Alike(members.waiting.values()) if alike else None

    def _remove_member(self, pod: Pod) -> None:
        if pod.group in self.members and not self.members[pod.group].set_pod(pod.key, None):
            del self.members[pod.group]

    def set_object(self, resource: str, key: str, manifest: Manifest | None) -> bool:
        """Stores or removes anything but a pod. Returns whether scheduling could tell the difference."""
        if resource in GROUP_RESOURCES:
            marked = self.quotas.set_group(resource, key := f"{resource}/{key}", manifest)
            return self._set_group(resource, key, manifest) or marked
        if resource in resources.QUOTA_KINDS:
            return self.quotas.set_object(resource, key, manifest)
        match resource:
            case resources.NODES:
                node = parse_node(manifest) if manifest else None
                self.quotas.node_changed(self.nodes.get(key), node)
                return _replace(self.nodes, key, node)
            case resources.NAMESPACES:
                labels = (manifest["metadata"].get("labels") or {}) if manifest else None
                if labels != self.namespace_labels.get(key):
                    self.quotas.namespace_changed()
                return _replace(self.namespace_labels, key, labels)
            case resources.WORKLOADS:
                marked = self.quotas.set_group(resource, f"{resource}/{key}", manifest)
                return (
                    _replace(self._workloads, key, parse_workload(manifest) if manifest else None) or marked
                )
            case resources.BUDGETS:
                return self.budgets.replace(key, Budget.parse(manifest) if manifest else None)
            case resources.SERVICES:
                labels = (manifest.get("spec") or {}).get("selector") if manifest else None
                return self.services.replace(key, equality_selector(labels) if labels else None)
        return _replace(self.objects.setdefault(resource, {}), key, manifest)

    def _set_group(self, resource: str, key: str, manifest: Manifest | None) -> bool:
        source = None
        if manifest is not None:
            get = manifest["metadata"].get
            source = (
                get("uid"),
                get("generation") or manifest.get("spec"),
                get("annotations"),
                get("deletionTimestamp"),
            )
            if source == self._group_sources.get(key):
                return False  # Only its status was written.
        _replace(self._group_sources, key, source)
        old, group = self._groups.get(key), parse_group(resource, manifest) if manifest else None
        if old is not None and old.parent and (group is None or group.parent != old.parent):
            del self.children[old.parent][key]
            if not self.children[old.parent]:
                del self.children[old.parent]
        if group is not None and group.parent:
            self.children.setdefault(group.parent, {})[key] = None
        return _replace(self._groups, key, group)

    def group(self, key: str) -> Group | None:
        """The group with this key, with what its members' annotations ask. None if it is undefined."""
        group = self._groups.get(key)
        if group is None and key.startswith(_OF_A_WORKLOAD):
            _, namespace, workload, template, _ = key.split("/")
            found = self._workloads.get(f"{namespace}/{workload}", {}).get(template)
            group = found and msgspec.structs.replace(found, key=key, priority=None)
        members = self.members.get(key, NO_MEMBERS)
        return members.grant(key, group) if members.wishes else group

    def priority_of(self, pod: Pod) -> int:
        """That of the pod's unit. A gang whose members differ has the lowest of theirs.

        So it evicts only what none of its members could be evicted by, and never one of its own.
        """
        group = self.group(pod.group) if pod.group else None
        if group is None or not group.mixed_priorities:
            return pod.shape.priority
        members = self.members.get(pod.group, NO_MEMBERS).live()
        return min((member.shape.priority for member in members), default=pod.shape.priority)

    def ancestors(self, key: str) -> list[Group]:
        """The composites above a group, nearest first. Raises BrokenTree."""
        found: list[Group] = []
        group = self._groups.get(key)
        while group is not None and group.parent:
            parent = self._groups.get(group.parent)
            if parent is None:
                message = f'waiting for parent composite pod group "{group_name(group.parent)}" to appear'
                raise BrokenTree(message, invalid=False)
            if parent.key == key or parent in found:
                names = " -> ".join([group_name(key), *(item.name for item in found), parent.name])
                raise BrokenTree(f"composite pod groups form a cycle: {names}", invalid=True)
            if parent.workload != group.workload:
                message = f'"{group.name}" belongs to workload "{group.workload}", but its parent'
                raise BrokenTree(f'{message} "{parent.name}" to "{parent.workload}"', invalid=True)
            found.append(parent)
            group = parent
        if len(found) >= MAX_TREE_DEPTH:
            message = f'the tree under "{found[-1].name}" is deeper than {MAX_TREE_DEPTH} levels'
            raise BrokenTree(message, invalid=True)
        return found

    def root_of(self, key: str) -> str:
        """The top of a group's tree; the group itself when the tree is broken."""
        group = self._groups.get(key)
        if group is None or not group.parent:
            return key
        try:
            return self.ancestors(key)[-1].key
        except BrokenTree:
            return key

    def subtree(self, key: str) -> list[str]:
        """A group's key and those of all groups below it, parents first."""
        if key not in self.children:
            return [key]
        keys, seen = [key], {key}
        for parent in keys:
            fresh = [child for child in self.children.get(parent, ()) if child not in seen]
            keys += fresh
            seen.update(fresh)
        return keys

    def reaches_minimum(self, key: str, extra: dict[str, list[Pod]] | None = None) -> bool:
        """Whether a group is whole with its placed members, plus `extra` waiting ones by group key."""
        group = self.group(key)
        if group is None:
            return False
        if group.composite:
            return len(self.whole_children(key, extra)) >= max(group.min_count, 1)
        return not self.members.get(key, NO_MEMBERS).need(group, extra.get(key, ()) if extra else ()).pods

    def whole_children(self, key: str, extra: dict[str, list[Pod]] | None = None) -> list[str]:
        """Those that count toward a composite's minimum. One that has finished sits out no new wave."""
        whole = [child for child in self.children.get(key, ()) if self.reaches_minimum(child, extra)]
        below = {name: self.members[name] for name in self.subtree(key) if name in self.members}
        succeeded = [pod for members in below.values() for pod in members.succeeded.values()]
        if not succeeded or waves.is_running(self.bound_under(key), succeeded):
            return whole
        again = [
            waves.is_used_again(group.min_count, members.live(), members.succeeded.values())
            for name, members in below.items()
            if (members.waiting or members.bound) and (group := self.group(name))
        ]

        def is_awaited(child: str) -> bool:
            parts = [below[name] for name in self.subtree(child) if name in below]
            if not again or any(members.waiting or members.bound for members in parts):
                return False
            return all(again) or any(waves.expects_another_wave(part.succeeded.values()) for part in parts)

        return [child for child in whole if not is_awaited(child)]

    def lineage(self, key: str) -> list[Group]:
        """A group and, unless its tree is broken, the composites above it. Empty if it is undefined."""
        group = self.group(key)
        try:
            return [group, *self.ancestors(key)] if group else []
        except BrokenTree:
            return [group] if group else []

    def disruption_group(self, key: str) -> str:
        """The widest group around this one that must be disrupted whole, or "". A queue's gang must be."""
        holdings = self.quotas.ledger.holdings if self.quotas.enabled else {}
        members = self.members.get(key, NO_MEMBERS)
        queued = bool(holdings) and any(pod.key in holdings for pod in members)
        if members.bound and not queued:  # Its queue may have been deleted since.
            queued = ADMISSION in next(iter(members.bound.values())).annotations
        whole = (
            item for item in reversed(self.lineage(key)) if item.disrupt_all or (queued and item.min_count)
        )
        return next((item.key for item in whole), "")

    def bound_under(self, key: str) -> list[Pod]:
        if key not in self.children:
            return list(self.members.get(key, NO_MEMBERS).bound.values())
        return [
            pod for group in self.subtree(key) for pod in self.members.get(group, NO_MEMBERS).bound.values()
        ]

    def waiting_under(self, key: str) -> list[Pod]:
        if key not in self.children:
            return self.members.get(key, NO_MEMBERS).waiting_pods()
        return [
            pod for group in self.subtree(key) for pod in self.members.get(group, NO_MEMBERS).waiting.values()
        ]


def _remove(table: dict[str, Pod], some: dict[str, Pod]) -> None:
    if len(some) == len(table):
        table.clear()
    else:
        for key in some:
            del table[key]


def _replace(table: dict[str, T], key: str, value: T | None) -> bool:
    if value is None:
        return table.pop(key, None) is not None
    changed = table.get(key) != value
    table[key] = value
    return changed
