"""Turns watch events into what the queue needs: which entries changed, and what could help the rest."""

from collections.abc import Sequence

import msgspec

from muster_core.model import resources
from muster_core.model.bulk_write import ADVANCED, ARRIVED, BOUND, IN_BULK, LEFT, RESERVED, BulkWrite
from muster_core.model.devices.references import references
from muster_core.model.pod import Pod, Progress
from muster_core.model.state import GROUP_RESOURCES, NO_MEMBERS, SCHEDULING_RESOURCES, ClusterState
from muster_core.rpc.informer import Change, with_progress
from scheduler.cache.grouping import LONE_POD, Grouping
from scheduler.framework import ClusterEvents
from scheduler.framework.events import Revision
from scheduler.queue.cleanup import Cleanup
from scheduler.queue.core import SchedulingQueue
from scheduler.queue.watchdog import Watchdog


class Observed(msgspec.Struct):
    # Lone pods' entry keys and group keys, in order of arrival. True if the change deserves a new attempt.
    touched: dict[str, bool] = {}
    entries: dict[str, bool] = {}  # the same, as the entries that they belong to
    roots: dict[str, None] = {}  # of the groups, now and before
    events: ClusterEvents = msgspec.field(default_factory=ClusterEvents)


class Observer:
    def __init__(
        self,
        state: ClusterState,
        grouping: Grouping,
        watchdog: Watchdog,
        cleanup: Cleanup,
        queue: SchedulingQueue,
    ) -> None:
        self._unschedulables, self._free_room = queue.unschedulables, queue.free_room
        self._state = state
        self._grouping = grouping
        self._watchdog = watchdog
        self._cleanup = cleanup

    def take_changes(self, changes: list[Change], progress: Sequence[Progress], seen: Observed) -> None:
        pods, next_pod = self._state.pods, self._grouping.next_pod
        for (resource, key, data, deleted), news in with_progress(changes, progress):
            if resource == resources.PODS:
                pod = None if deleted else next_pod(pods.get(key), data, news)
                self._take_pod(key, pod, bool(news), seen)
            elif not news:  # Otherwise only a group's status was written.
                self.take_object(resource, key, None if deleted else msgspec.json.decode(data), seen)

    def take_bulk_write(self, write: BulkWrite, seen: Observed) -> None:
        state, move, pods, group = self._state, write.move, write.pods, write.first.group
        if move not in IN_BULK:
            for key, pod in pods.items():
                self._take_pod(key, None if write.deleted else pod, move is ADVANCED, seen)
            return
        if move is ARRIVED:
            state.move_members(write)
            self._member_arrived(group, seen, len(pods))
            return
        given = list(pods.values())
        old, new = (given, []) if move is LEFT else (list(map(state.pods.__getitem__, pods)), given)
        state.move_members(write)
        self._room_changed(old, new)
        seen.touched[group] = move is not RESERVED or seen.touched.get(group, False)
        if move is BOUND:
            seen.events.arrived += new
        if move is LEFT:
            self._room_freed(old, seen)
            if group in state.members or state.children:  # Otherwise nothing is left to be short.
                self._watchdog.member_lost(group)
        elif old[0].nominated_node:
            moved_on = _has_moved_on(old[0], new[0])
            pairs = zip(old, new, strict=True)
            self._room_freed([was for was, pod in pairs if moved_on or _has_left_its_node(was, pod)], seen)

    def _room_changed(self, old: list[Pod], pods: list[Pod]) -> None:
        if (shortages := self._unschedulables.shortages) is not None:
            shortages.pods_changed(old, pods)
        if self._free_room is not None:
            self._free_room.pods_changed(old, pods)

    def _room_freed(self, pods: list[Pod], seen: Observed) -> None:
        """The pods are as they were when they had it."""
        seen.events.left += pods
        nodes, room_on = self._state.nodes, seen.events.room_on
        for pod in pods:
            if (name := pod.node or pod.nominated_node) in nodes:
                room_on[name] = nodes[name]

    def conclude(self, seen: Observed, version: int) -> None:
        """Call once a batch has been taken."""
        state, seen.events.version = self._state, version
        seen.roots = {state.root_of(key): None for key in seen.touched if not key.startswith(LONE_POD)}
        seen.entries = self._grouping.units_of(seen.touched, state) if seen.roots else seen.touched

    def _take_pod(self, key: str, pod: Pod | None, only_progress: bool, seen: Observed) -> None:
        old = self._state.set_pod(key, pod)
        if self._unschedulables.shortages or self._free_room:
            self._room_changed([old] if old else [], [pod] if pod else [])
        if pod is not None and not pod.nominated_node and self._as_expected(old, pod, only_progress, seen):
            return
        if (old is not None and old.deletion) or (pod is not None and pod.deletion):
            self._cleanup.termination_changed(key, pod)
        if (old is not None and old.nominated_node) or (pod is not None and pod.nominated_node):
            self._cleanup.nomination_changed(key, pod)
        if old is not None and pod is not None and (old.uid != pod.uid or old.group != pod.group):
            self._pod_changed(old, None, seen)
            old = None
        self._pod_changed(old, pod, seen)

    def _as_expected(self, old: Pod | None, pod: Pod, only_progress: bool, seen: Observed) -> bool:
        """`_pod_changed` in short, for the two changes that most pods have: they arrive, and are bound."""
        if pod.group and self._grouping.members_are_lone:
            return False
        if old is None and pod.waiting and not pod.group:
            seen.touched[LONE_POD + pod.key] = True
        elif old is None and pod.waiting:
            self._member_arrived(pod.group, seen)
        elif only_progress and old is not None and not (old.node or old.nominated_node) and pod.holds_room:
            seen.events.arrived.append(pod)
            if pod.group and pod.annotations:
                self._watchdog.member_bound(pod)
            seen.touched[pod.group or LONE_POD + pod.key] = True
        else:
            return False
        return True

    def _member_arrived(self, group: str, seen: Observed, count: int = 1) -> None:
        if group in seen.touched and len(self._state.members.get(group, NO_MEMBERS).waiting) == count:
            del seen.touched[group]  # A group is as old as its first pod.
        seen.touched[group] = True

    def _pod_changed(self, old: Pod | None, pod: Pod | None, seen: Observed) -> None:
        either = pod or old
        if either is None:
            return
        was_placed, placed = old is not None and old.holds_room, pod is not None and pod.holds_room
        if old is None or pod is None:
            relabelled = retry = True
        else:
            relabelled = old.label_key != pod.label_key or old.deletion != pod.deletion
            retry = (
                relabelled
                or was_placed != placed
                or old.shape is not pod.shape
                or old.finished != pod.finished
            )
            retry = retry or (old.annotations is not pod.annotations and old.annotations != pod.annotations)
            retry = retry or (pod.shape.needs_devices and pod.waiting and references(old) != references(pod))
            if not (retry or old.nominated_node or pod.nominated_node):
                return  # Only its status moved on.
        events = seen.events
        if old is not None:
            released = old.nominated_node and (
                pod is None
                or _has_left_its_node(old, pod)
                or _has_moved_on(old, pod)
                or not (placed or pod.waiting)
            )
            resized = pod is not None and old.shape.requests != pod.shape.requests
            if (was_placed and (not placed or relabelled or resized)) or released:
                self._room_freed([old], seen)
        if pod is not None and placed and (relabelled or not was_placed):
            events.arrived.append(pod)
        if self._grouping.is_lone(either):
            if not (was_placed and (placed or pod is None)):
                key = LONE_POD + either.key
                seen.touched[key] = retry or seen.touched.get(key, False)
            if not either.group:
                return
        if old is None:
            self._member_arrived(either.group, seen)
        else:
            seen.touched[either.group] = retry or seen.touched.get(either.group, False)
        if pod is not None and pod.node and pod.annotations:
            self._watchdog.member_bound(pod)
        if (
            old is not None
            and was_placed
            and not old.deletion
            and (pod is None or pod.deletion or pod.phase == "Failed")
        ):
            self._watchdog.member_lost(old.group)

    def take_object(
        self, resource: str, key: str, manifest: resources.Manifest | None, seen: Observed
    ) -> None:
        state, group = self._state, f"{resource}/{key}"
        root_before = state.root_of(group) if resource in GROUP_RESOURCES else ""
        old, old_node = state.objects.get(resource, {}).get(key), state.nodes.get(key)
        if not state.set_object(resource, key, manifest):
            return
        if resource == resources.NODES:
            seen.events.nodes_changed.add(key)
            if self._unschedulables.shortages is not None:
                self._unschedulables.shortages.nodes_changed([key])
            if self._free_room is not None:
                self._free_room.node_changed(old_node, state.nodes.get(key))
            if manifest is not None:
                seen.events.room_on[key] = state.nodes[key]
        elif resource in (resources.NAMESPACES, resources.SERVICES) or resource in resources.QUOTA_KINDS:
            seen.events.selectors_changed = True
        elif resource not in SCHEDULING_RESOURCES:
            seen.events.objects.setdefault(resource, []).append(key)
            seen.events.revisions.append(Revision(resource, old, manifest))
        elif resource in GROUP_RESOURCES:
            seen.touched.update(dict.fromkeys([root_before, *state.subtree(group)], True))
            # A victim that had to go with its whole group may now go alone.
            seen.events.everything |= manifest is None and bool(state.bound_under(group))
        elif resource == resources.WORKLOADS:
            seen.touched.update((name, True) for name in state.members if name.startswith(f"{group}/"))


def _has_left_its_node(nominated: Pod, pod: Pod) -> bool:
    return nominated.nominated_node != (pod.node or pod.nominated_node)


def _has_moved_on(nominated: Pod, pod: Pod) -> bool:
    """A reservation that expects a later start admits more backfill."""
    return bool(pod.nominated_node) and nominated.nomination_reason() != pod.nomination_reason()
