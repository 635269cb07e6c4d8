"""The cluster as the recheck reads it: what is on each node, and what changed at which version."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from muster_core.model import resources
from muster_core.model.devices.ledger import DeviceLedger
from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.model.state import GROUP_RESOURCES, ClusterState

_MAX_RECENT_PLACEMENTS = 100_000
QUEUES = "queues"

Undo = Callable[[], None]
_Key = TypeVar("_Key")


class Occupancy:
    __slots__ = ("pods", "used")

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.used: dict[str, int] = {}


EMPTY_NODE = Occupancy()


class ClusterIndex:
    """To take back a write, set the old object again with no writer, then call the write's `Undo`, if any."""

    def __init__(self) -> None:
        self.state = ClusterState()
        self.occupancy: dict[str, Occupancy] = {}  # by node name
        self.devices = DeviceLedger()
        # The version at which a node, group or pod last changed in a way that could spoil a plan.
        self.node_changed_at: dict[str, int] = {}
        self.group_changed_at: dict[str, int] = {}
        self.pod_changed_at: dict[str, int] = {}
        # When pods last came within reach of a rule without a bind: their node returned or was relabelled,
        # or a namespace was. By whether one of them may have anti-affinity of its own.
        self.regrouped_at: dict[bool, int] = {}
        self.changed_at: dict[str, int] = {}  # of QUEUES: what decides which queue admits a pod, and how
        self.complete_after = 0  # placements are known for every version after this
        # A pod was bound, nominated, or relabelled while bound: the version, the writer and the pod.
        self._placements: deque[tuple[int, str, Pod]] = deque()

    def set_object(self, resource: str, key: str, manifest: Manifest | None, version: int) -> Undo | None:
        """Stores or, given None, removes anything but a pod."""
        generation = self.state.quotas.generation
        undo = self._set_object(resource, key, manifest, version)
        if self.state.quotas.generation == generation:
            return undo
        undo_queues = _note(self.changed_at, QUEUES, max(version, self.changed_at.get(QUEUES, 0)))
        return undo_queues if undo is None else partial(_undo_all, undo, undo_queues)

    def _set_object(self, resource: str, key: str, manifest: Manifest | None, version: int) -> Undo | None:
        labels_before = self._labels(resource, key)
        if not self.state.set_object(resource, key, manifest):
            return None
        self.devices.set_object(resource, key, manifest)
        changed_at = None if manifest is None else version
        relabelled = self._labels(resource, key) not in (None, labels_before)
        if resource == resources.NODES:
            undo = _note(self.node_changed_at, key, changed_at)
            if relabelled and key in self.occupancy:
                repelling = any(pod.shape.anti_affinity for pod in self.occupancy[key].pods.values())
                return partial(_undo_all, undo, self._regroup(repelling, version))
            return undo
        if resource == resources.NAMESPACES and relabelled and labels_before is not None:
            return self._regroup(True, version)
        if resource in GROUP_RESOURCES:
            return _note(self.group_changed_at, f"{resource}/{key}", changed_at)
        return None

    def set_pod(self, key: str, pod: Pod | None, version: int, writer: str = "") -> Undo | None:
        """Stores or, given None, removes a pod. Only a known writer's placement is remembered."""
        old = self.state.set_pod(key, pod)
        if old is not None and old.node and old.holds_room:
            if pod is not None and _differs_only_in_status(old, pod) and writer:
                self.occupancy[pod.node].pods[key] = pod
                return None
            self._count(old, -1)
        if not writer and self._placements and self._placements[-1][2] is old:
            self._placements.pop()  # The write that placed it is being undone.
        if pod is None:
            return _note(self.pod_changed_at, key, None) if key in self.pod_changed_at else None
        changed = old is not None and (old.shape is not pod.shape or old.label_key != pod.label_key)
        if pod.node or pod.nominated_node:
            if pod.holds_room:
                self._count(pod, 1)
            moved = old is None or old.node != pod.node or old.nominated_node != pod.nominated_node
            if writer and (moved or changed):
                self._placements.append((version, writer, pod))
                if len(self._placements) > _MAX_RECENT_PLACEMENTS:
                    self.complete_after = self._placements.popleft()[0]
        return _note(self.pod_changed_at, key, version) if changed else None

    def placed_after(self, version: int, but_by: str) -> list[Pod]:
        """The pods that were bound or nominated after a version, by any writer but one."""
        found = []
        for placed_at, writer, pod in reversed(self._placements):
            if placed_at <= version:
                break
            if writer != but_by:
                found.append(pod)
        return found

    def _regroup(self, repelling: bool, version: int) -> Undo:
        latest = max(version, self.regrouped_at.get(repelling, 0))  # An undone write sets an old version.
        return _note(self.regrouped_at, repelling, latest)

    def _labels(self, resource: str, key: str) -> Mapping[str, str] | None:
        if resource == resources.NODES:
            return self.state.nodes[key].labels if key in self.state.nodes else None
        return self.state.namespace_labels.get(key) if resource == resources.NAMESPACES else None

    def _count(self, pod: Pod, sign: int) -> None:
        occupancy = self.occupancy.get(pod.node)
        if occupancy is None:
            occupancy = self.occupancy[pod.node] = Occupancy()
        used = occupancy.used
        for resource, amount in pod.shape.requests.items():
            used[resource] = used.get(resource, 0) + sign * amount
        if sign > 0:
            occupancy.pods[pod.key] = pod
        else:
            del occupancy.pods[pod.key]
            if not occupancy.pods:
                del self.occupancy[pod.node]


def _differs_only_in_status(running: Pod, pod: Pod) -> bool:
    """And still holds its room."""
    same = running.shape is pod.shape and running.label_key == pod.label_key and running.node == pod.node
    return same and running.nominated_node == pod.nominated_node and pod.holds_room


def _undo_all(*undos: Undo) -> None:
    for undo in undos:
        undo()


def _note(changed_at: dict[_Key, int], key: _Key, version: int | None) -> Undo:
    undo = partial(_set, changed_at, key, changed_at.get(key))
    _set(changed_at, key, version)
    return undo


def _set(changed_at: dict[_Key, int], key: _Key, version: int | None) -> None:
    if version is None:
        changed_at.pop(key, None)
    else:
        changed_at[key] = version
