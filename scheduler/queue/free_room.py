"""An upper bound on the free room of the whole cluster. A unit that needs more is not worth an attempt.

Unlike shortages.py it knows nothing of single nodes, so a whole gang's coming or going costs one sum. To stay
an upper bound, it takes off only what was checked to fit: no pod that came with its node, and no lost node.
Without it, NASA's log takes 17% more instructions under fifo.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import representatives
from muster_core.model.shape import Shape
from muster_core.model.state import ClusterState
from scheduler.framework.profile import Profile
from scheduler.queue.entry import Entry


class FreeRoom:
    def __init__(self, state: ClusterState, profiles: Mapping[str, Profile]) -> None:
        self._state = state
        # Those in which a failed attempt evicts only lower priorities, and gives back only named claims.
        self._profiles = {
            name: profile
            for name, profile in profiles.items()
            if profile.evicts_only_lower_priorities and not any(one.needs_recheck for one in profile.claimers)
        }
        self._free: defaultdict[str, int] = defaultdict(int)
        self._lowest_priority = math.inf  # of the pods that have held room
        self._leased: dict[Entry, tuple[Shape, int]] = {}

    def node_changed(self, old: Node | None, node: Node | None) -> None:
        if node is not None:
            for resource, amount in node.allocatable.items():
                self._free[resource] += max(amount - (old.allocatable.get(resource, 0) if old else 0), 0)

    def pods_changed(self, old: list[Pod], pods: list[Pod]) -> None:
        """Each list is empty, or has the pods of one write."""
        held = old[0].shape if old and old[0].holds_room else None
        holds = pods[0].shape if pods and pods[0].holds_room else None
        if held is not None and held is not holds:
            self._add(held, len(old))
        if holds is not None and holds is not held:
            self._lowest_priority = min(self._lowest_priority, holds.priority)
            if old and old[0].waiting:
                self._add(holds, -len(pods))

    def set_leased(self, entry: Entry, leased: bool) -> None:
        """Its room counts as taken until its report comes. Those behind it are asked again then."""
        if leased and _are_plain_equals(entry.pods):
            self._leased[entry] = shape, count = entry.pods[0].shape, _fewest_pods(entry)
            self._add(shape, -count)
        elif entry in self._leased:
            self._add(*self._leased.pop(entry))

    def rules_out(self, entry: Entry) -> bool:
        """True if an attempt would be sure to fail, and to write nothing."""
        shape, count = entry.pods[0].shape, _fewest_pods(entry)
        for resource, amount in shape.requests.items():
            if amount * count > self._free[resource]:
                return _are_plain_equals(entry.pods) and not self._may_evict(shape)
        return False

    def _may_evict(self, shape: Shape) -> bool:
        profile = self._profiles.get(shape.scheduler_name)
        return profile is None or shape.priority > self._lowest_priority or profile.governs_any(self._state)

    def _add(self, shape: Shape, count: int) -> None:
        for resource, amount in shape.requests.items():
            self._free[resource] += amount * count


def _fewest_pods(entry: Entry) -> int:
    return len(entry.pods) if entry.needs_gang and not entry.has_extras else 1


def _are_plain_equals(pods: list[Pod]) -> bool:
    """False if they differ, or may have room to give back."""
    shape = pods[0].shape
    for pod in representatives(pods):
        if pod.shape is not shape or pod.nominated_node:
            return False
    return not shape.has_claims
