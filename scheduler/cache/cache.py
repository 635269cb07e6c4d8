"""A scheduler's picture of the cluster: what the watch says, overlaid with what it has decided since.

waiting --assume--> assumed --the watch shows it bound--> bound --deleted--> terminating --> gone
   ^                   |                                    |                     ^
   +------forget-------+                                    +--chosen as victim---+
"""

from collections.abc import Mapping, Sequence

import msgspec

from muster_core.model import resources
from muster_core.model.amendment import NO_AMENDMENT, Amendment
from muster_core.model.bulk_write import ADVANCED, BOUND, IN_BULK, LEFT, RESERVED, BulkWrite
from muster_core.model.pod import NominationReason, Pod, Progress
from muster_core.model.quota.accounts import Stage
from muster_core.model.quota.record import admission_of
from muster_core.model.state import NO_MEMBERS, SCHEDULING_RESOURCES, ClusterState
from muster_core.rpc.informer import Change, with_progress
from scheduler.cache.assumed_claims import AssumedClaims
from scheduler.cache.columns import NOMINATED, RUNNING, TERMINATING
from scheduler.cache.grouping import Grouping
from scheduler.cache.lifetimes import Lifetimes
from scheduler.cache.nominator import Nominator
from scheduler.cache.placed_table import PlacedTable
from scheduler.cache.snapshot import Snapshot


class Cache:
    def __init__(self, grouping: Grouping) -> None:
        self.grouping = grouping
        self.state = ClusterState()
        self.snapshot = Snapshot(self.state)
        self.lifetimes = Lifetimes()
        self.nominator = Nominator(self.snapshot, self.lifetimes)
        self.placed_table = PlacedTable(self.snapshot, self.lifetimes)
        self.version = 0
        self.group_changes = 0  # and those of budgets: either may change who can be evicted
        # The overlays, by pod key. Each goes when the pod's uid does.
        self.assumed: dict[str, str] = {}  # the node
        self._victims = self.state.evicting
        self.claims = AssumedClaims(self.state, self._set_object)

    def apply(
        self, changes: list[Change], version: int, progress: Sequence[Progress] = (), now_s: float = 0.0
    ) -> None:
        pods, next_pod = self.state.pods, self.grouping.next_pod
        for (resource, key, data, deleted), news in with_progress(changes, progress):
            if resource == resources.PODS:
                pod = None if deleted else next_pod(pods.get(key), data, news)
                self._take_pod(key, pod, bool(news), now_s)
            elif not news:  # Otherwise only a group's status was written.
                self.claims.observe(resource, key, None if deleted else msgspec.json.decode(data))
        self.advance(version)

    def take_bulk_write(self, write: BulkWrite, now_s: float) -> None:
        move, pods = write.move, write.pods
        if move not in IN_BULK or (move is BOUND and not self.snapshot.renew(write.first)):
            for key, pod in pods.items():
                self._take_pod(key, None if write.deleted else pod, move is ADVANCED, now_s)
            return
        self.state.move_members(write)
        if move is BOUND:
            for key in pods:
                del self.assumed[key]
            self.snapshot.renew_all(pods)
            self.placed_table.pods_changed(pods)
        elif move is RESERVED:
            self.nominator.replace(self.grouping.unit_key(write.first, self.state), pods.values())
        elif move is LEFT:
            if self._victims or self.nominator.counted_on:
                for key in pods:
                    self._victims.pop(key, None)
                    if key in self.nominator.counted_on:
                        self.nominator.recount(key)
            self.lifetimes.forget_all(pods)
            self.placed_table.pods_changed(pods)
            self.snapshot.take_off(pods)

    def advance(self, version: int) -> None:
        """Call once the changes up to a version have been taken."""
        self.claims.advance(version)
        self.version = version

    def _take_pod(self, key: str, pod: Pod | None, only_progress: bool, now_s: float) -> None:
        old = self.state.set_pod(key, pod)
        if old is None and pod is not None and not pod.node and not pod.nominated_node:
            return  # New and waiting: it is nowhere yet.
        if pod is None or old is None or old.uid != pod.uid:
            self._victims.pop(key, None)
            self.lifetimes.forget(key)
            self._drop_placement(key)
        elif pod.node or not pod.waiting:
            self._drop_placement(key)
            if only_progress and pod.holds_room and self.snapshot.renew(pod):
                self.placed_table.pod_changed(key)
                return  # It was bound as assumed, or has started.
            if pod.finished and not old.finished:
                self.lifetimes.ended(pod, now_s)
        self._sync(key, pod)

    def _set_object(self, resource: str, key: str, manifest: resources.Manifest | None) -> None:
        state, had_trees = self.state, bool(self.state.children)
        if not state.set_object(resource, key, manifest):
            return
        if resource == resources.NODES:
            self.snapshot.set_node(key, state.nodes.get(key))
        elif resource == resources.NAMESPACES:
            self.snapshot.forget_counters()
        elif resource == resources.SERVICES:
            self.snapshot.rules_changed()
            self.snapshot.read_labels(state.services.get(key))
        elif resource in SCHEDULING_RESOURCES:
            self.group_changes += 1
            if had_trees or state.children:
                self._sync_all(list(self.nominator.unit_of))  # A tree may have a new root.
        else:
            self.snapshot.object_changed(resource, key, manifest)  # A plugin watches it.

    def assume(self, keys: list[str], nodes: list[str]) -> None:
        """Keeps the trial that is in the snapshot, which placed these pods."""
        self.snapshot.keep()
        self.placed_table.pods_changed(keys)
        self.assumed.update(zip(keys, nodes, strict=True))
        if self.nominator.nominations:
            for key in filter(self.nominator.unit_of.__contains__, keys):
                self.nominator.remove(key)

    def assume_nominated(
        self, pods: list[Pod], nodes: list[str], reason: NominationReason, victims: list[Pod]
    ) -> None:
        """The node "" clears a pod's nomination."""
        for pod, node in zip(pods, nodes, strict=True):
            self.nominator.assumed[pod.key] = (node, reason)
        self._victims.update((victim.key, None) for victim in victims)
        self._sync_all([pod.key for pod in pods + victims])

    def assume_quota(
        self, pods: list[Pod], amendments: Mapping[str, Amendment], stage: Stage, victims: Sequence[Pod] = ()
    ) -> None:
        """What the pods hold once the plan is written. A pod without an amendment holds nothing."""
        quotas = self.state.quotas
        for pod in pods:
            quotas.assume(pod, admission_of(amendments.get(pod.key, NO_AMENDMENT)), stage)
        for victim in victims:
            quotas.assume_evicted(victim.key)

    def forget(self, pods: list[Pod]) -> None:
        """Takes back whatever was assumed about these pods. Safe to repeat."""
        keys = [
            pod.key
            for pod in pods
            if (now := self.state.pods.get(pod.key)) is not None and now.uid == pod.uid
        ]
        for key in keys:
            self._victims.pop(key, None)
            self._drop_placement(key)
            self.state.quotas.forget(key)
        self._sync_all(keys)

    def forget_all(self) -> None:
        keys = (*self.assumed, *self.nominator.assumed, *self._victims)
        self.forget([self.state.pods[key] for key in keys])
        self.claims.forget_all()

    def _drop_placement(self, key: str) -> None:
        self.assumed.pop(key, None)
        self.nominator.assumed.pop(key, None)

    def _sync_all(self, keys: list[str]) -> None:
        pods = list(map(self.state.pods.__getitem__, keys))
        if pods and self._are_alike_and_wait(pods[0], keys):
            self.nominator.replace(pods[0].group, pods)
        else:
            for pod in pods:
                self._sync(pod.key, pod)

    def _are_alike_and_wait(self, first: Pod, keys: list[str]) -> bool:
        """Whether the keys are those of a whole unit, whose pods are `Alike` and have no node yet."""
        members, placed = self.state.members.get(first.group, NO_MEMBERS), self.snapshot.placed.get(first.key)
        if members.alike is None or self.state.children or (placed and placed.presence is not NOMINATED):
            return False
        return members.waiting.keys() == set(keys)

    def _sync(self, key: str, pod: Pod | None) -> None:
        """Makes the snapshot and the nominator agree with a pod's state and overlays."""
        if key in self.nominator.unit_of:
            self.nominator.remove(key)
        if key in self.nominator.counted_on:
            self.nominator.recount(key)
        node = "" if pod is None or pod.finished else pod.node or self.assumed.get(key, "")
        if node or key in self.snapshot.placed:
            self.placed_table.pod_changed(key)
        if pod is not None and node:
            leaving = pod.deletion or key in self._victims
            self.snapshot.settle(key, pod, node, TERMINATING if leaving else RUNNING)
            return
        self.snapshot.settle(key, None, "")
        if pod is not None and pod.waiting and (pod.nominated_node or key in self.nominator.assumed):
            self.nominator.add(self.grouping.unit_key(pod, self.state), pod)
