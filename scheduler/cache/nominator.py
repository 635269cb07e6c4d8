"""The one owner of nominations: the nodes that are kept for a unit's pods while they wait.

A unit is nominated for its victims' room (preemption), or for room that will free up (a reservation).
The nomination is stored in its pods' status, so it outlives any process. The Nominator overlays that with
the changes that this scheduler has decided and not yet seen stored, and shows the result to the snapshot.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec

from muster_core.model.node import Node
from muster_core.model.pod import NominationReason, Pod
from muster_core.model.pod_lists import total_requests
from muster_core.model.quota.outlook import STUCK_AFTER_S as STUCK_AFTER_S
from muster_core.model.shape import Shape
from scheduler.cache.columns import NOMINATED
from scheduler.cache.lifetimes import Lifetimes
from scheduler.cache.snapshot import Snapshot

_Amounts = tuple[tuple[str, int], ...]  # by resource


def expires_at_s(reason: NominationReason, timeout_s: float, victims_gone_by_s: float) -> float:
    """When a preemptor stops waiting for its victims: never while one is within its grace period."""
    return max(reason.since_s + timeout_s, victims_gone_by_s + STUCK_AFTER_S)


def leaves_in_time(pod: Pod, lifetimes: Lifetimes, member: Pod, node: Node, reason: NominationReason) -> bool:
    """Whether a pod will have left the node by the time that a reserving member starts there."""
    return not can_share(pod, member, node) or lifetimes.of(pod).ends_by(reason.expected_start_s)


def can_share(pod: Pod, other: Pod, node: Node) -> bool:
    """Whether the node would have room for both, if it were empty."""
    for name, amount in other.shape.requests.items():
        if amount + pod.shape.requests.get(name, 0) > node.allocatable.get(name, 0):
            return False
    return True


@dataclass
class Nomination:
    priority: int
    may_preempt: bool
    reason: NominationReason
    pods: dict[str, tuple[Pod, str]] = field(default_factory=dict)  # by key, with the node
    in_snapshot: bool = False
    counts_on: list[str] = field(default_factory=list)  # while in the snapshot: see `_still_to_keep`

    @property
    def nodes(self) -> list[str]:
        return [node for _, node in self.pods.values()]


class Viewer(NamedTuple):
    """What decides whose room a unit may use."""

    unit_key: str
    priority: int
    ends_at_s: float | None = None  # when its pods would be done, if that is known
    evictable: bool = False  # by a higher priority, with no disruption budget in the way
    only_behind: tuple[str, ...] | None = None  # if given, only these units' reservations bind it
    has_evicted: bool = False  # It then takes no other preemptor's room, whatever that one's priority.

    def must_leave_room_for(self, owner: str, nomination: Nomination) -> bool:
        reason = nomination.reason
        if owner == self.unit_key:
            return False
        if not reason.reservation:
            return self.has_evicted or self.priority <= nomination.priority
        if self.priority > nomination.priority or (
            self.only_behind is not None and owner not in self.only_behind
        ):
            return False
        borrows = self.evictable and nomination.may_preempt and self.priority < nomination.priority
        backfills = self.ends_at_s is not None and self.ends_at_s <= reason.expected_start_s
        return not (borrows or backfills)


class Nominator:
    def __init__(self, snapshot: Snapshot, lifetimes: Lifetimes) -> None:
        self._snapshot = snapshot
        self._lifetimes = lifetimes
        self.nominations: dict[str, Nomination] = {}  # by unit key
        self.unit_of: dict[str, str] = {}  # by pod key
        self.assumed: dict[str, tuple[str, NominationReason]] = {}  # by pod key; the node "" clears one
        self.counted_on: dict[str, Nomination] = {}  # by the key of a running pod
        self.reservations = 0
        self._shown_to = Viewer("", 0)
        self._to_review: dict[
            str, None
        ] = {}  # the nominations that are not yet shown as `_shown_to` sees them
        self._lowest_priority = math.inf  # at most that of any nomination

    def add(self, unit_key: str, pod: Pod) -> None:
        """Takes in a waiting pod's nomination: the assumed one, or else the stored one."""
        node, reason = self.assumed.get(pod.key) or (pod.nominated_node, pod.nomination_reason())
        if not node:
            return
        nomination = self.nominations.get(unit_key)
        if nomination is None:
            nomination = self.nominations[unit_key] = Nomination(
                self._snapshot.state.priority_of(pod), True, reason
            )
        else:
            self._hide(nomination)
            self.reservations -= nomination.reason.reservation
        group = self._snapshot.state.group(unit_key) if pod.group else None
        nomination.may_preempt &= pod.shape.may_preempt and (group is None or group.may_preempt)
        nomination.priority = min(nomination.priority, pod.shape.priority)
        nomination.reason = reason
        self.reservations += reason.reservation
        nomination.pods[pod.key] = (pod, node)
        self.unit_of[pod.key] = unit_key
        self._to_review[unit_key] = None
        self._lowest_priority = min(self._lowest_priority, nomination.priority)

    def replace(self, unit_key: str, pods: Collection[Pod]) -> None:
        """`remove` and `add` for each of some `Alike` pods. No other pod of the unit may be nominated."""
        if (old := self.nominations.get(unit_key)) is not None:
            self._hide(old)
            while len(old.pods) > 1:
                del self.unit_of[old.pods.popitem()[0]]
            self.remove(*old.pods)
        assumed = self.assumed
        nodes = [assumed[pod.key][0] if pod.key in assumed else pod.nominated_node for pod in pods]
        if nominated := {pod.key: (pod, node) for pod, node in zip(pods, nodes, strict=True) if node}:
            self.add(unit_key, next(iter(nominated.values()))[0])
            self.nominations[unit_key].pods = nominated
            self.unit_of |= dict.fromkeys(nominated, unit_key)

    def remove(self, pod_key: str) -> None:
        unit_key = self.unit_of.pop(pod_key)
        nomination = self.nominations[unit_key]
        self._hide(nomination)
        del nomination.pods[pod_key]
        self._to_review[unit_key] = None
        if not nomination.pods:
            del self.nominations[unit_key], self._to_review[unit_key]
            self.reservations -= nomination.reason.reservation
        if not self.nominations:
            self._lowest_priority = math.inf

    def recount(self, pod_key: str) -> None:
        """For when a pod in `counted_on` changes."""
        nomination = self.counted_on[pod_key]
        self._hide(nomination)
        self._to_review[self.unit_of[next(iter(nomination.pods))]] = None

    def show_to(self, viewer: Viewer) -> bool:
        """Puts in the snapshot the nominated pods whose room the viewer may not use, and no others.

        Returns whether a reservation is among them.
        """
        if not self.reservations:
            viewer = Viewer(
                viewer.unit_key,
                viewer.priority,
                has_evicted=viewer.has_evicted and viewer.priority > self._lowest_priority,
            )
        # In a run of units that differ only in name, just their own nominations need another look.
        alike = viewer[1:] == self._shown_to[1:]
        owners = [*self._to_review, self._shown_to.unit_key, viewer.unit_key] if alike else self.nominations
        self._shown_to, self._to_review = viewer, {}
        for owner in owners:
            if (nomination := self.nominations.get(owner)) is None:
                continue
            if not viewer.must_leave_room_for(owner, nomination):
                self._hide(nomination)
            elif not nomination.in_snapshot:
                self._show(nomination)
        return self.reservations > 0 and any(
            item.in_snapshot and item.reason.reservation for item in self.nominations.values()
        )

    def _show(self, nomination: Nomination) -> None:
        nomination.in_snapshot = True
        pods = self._still_to_keep(nomination) if nomination.reason.reservation else nomination.pods.values()
        self._snapshot.put_on(pods, NOMINATED)

    def _hide(self, nomination: Nomination) -> None:
        if nomination.in_snapshot:
            nomination.in_snapshot = False
            self._snapshot.take_off(nomination.pods)
            while nomination.counts_on:
                del self.counted_on[nomination.counts_on.pop()]

    def _still_to_keep(self, nomination: Nomination) -> list[tuple[Pod, str]]:
        """A reservation's pods, with their requests cut by the room that they will take over.

        Say a node has 8 GPUs, a pod that ends in time uses 4, and the gang needs 6. Only 2 of the 4 free
        ones need to be kept. Pods that a viewer could evict do not count: it would get their room twice.
        """
        kept: list[tuple[Pod, str]] = []
        freed: dict[str, _Amounts] = {}
        for pod, node in nomination.pods.values():
            if node not in freed:
                freed[node] = self._freed_on(node, pod, nomination)
            if freed[node]:
                shape, freed[node] = _take_over(pod.shape, freed[node])
                pod = msgspec.structs.replace(pod, shape=shape)
            kept.append((pod, node))
        return kept

    def _freed_on(self, node: str, member: Pod, nomination: Nomination) -> _Amounts:
        """The requests of the pods that will have left the node when the reserving unit starts."""
        snapshot = self._snapshot
        leaving: list[Shape] = []
        found = snapshot.state.nodes.get(node)
        if found is None:
            return ()
        for key, item in snapshot.on_node[snapshot.row_of[node]].items():
            shape = item.pod.shape
            if item.presence is NOMINATED or shape.priority < nomination.priority or key in self.counted_on:
                continue
            if leaves_in_time(item.pod, self._lifetimes, member, found, nomination.reason):
                leaving.append(shape)
                nomination.counts_on.append(key)
                self.counted_on[key] = nomination
        return tuple(total_requests(*leaving).items())


@lru_cache(maxsize=1024)
def _take_over(shape: Shape, freed: _Amounts) -> tuple[Shape, _Amounts]:
    """A member's shape less the room that it takes over, and the room that is left.

    The members of a gang thus share a few shapes, where each of its own would be a kind in the snapshot.
    """
    requests, room = Counter(shape.requests), Counter(dict(freed))
    if not requests & room:
        return shape, freed
    return dataclasses.replace(shape, requests=dict(requests - room)), tuple((room - requests).items())
