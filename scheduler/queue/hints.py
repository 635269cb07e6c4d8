"""Queueing hints: whether what happened in the cluster could help those that wait."""

from collections import deque
from dataclasses import dataclass, field

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.selectors import matches
from scheduler.framework.wake import Wake

_MAX_REMEMBERED = 256


@dataclass
class Happenings:
    """One batch of watch events, reduced to what could help."""

    version: int = 0
    room_on: dict[str, Node] = field(default_factory=dict)  # nodes that are new, changed or less full
    nodes_changed: bool = False  # also by deletion
    arrived: list[Pod] = field(default_factory=list)  # bound, or relabelled
    left: list[Pod] = field(default_factory=list)
    selectors_changed: bool = False  # a namespace's labels, or a service
    everything: bool = False

    def __bool__(self) -> bool:
        return bool(self.room_on or self.arrived or self.left) or self._broad or self.everything

    @property
    def _broad(self) -> bool:
        return self.nodes_changed or self.selectors_changed

    def could_help(self, kinds: list[Pod], wake_on: Wake) -> bool:
        if self.everything or wake_on & Wake.ANYTHING:
            return bool(wake_on)
        if wake_on & Wake.ROOM and any(
            pod.shape.could_use(node) for pod in kinds for node in self.room_on.values()
        ):
            return True
        if not wake_on & Wake.PODS:
            return False
        moved = {pod.label_key: pod.labels for pod in self.arrived + self.left}.values()
        terms = [
            term for shape in dict.fromkeys(pod.shape for pod in self.left) for term in shape.anti_affinity
        ]
        return self._broad or any(
            any(map(pod.shape.cares_about, moved))
            or any(matches(term.selector, pod.labels) for term in terms)
            for pod in kinds
        )


class RecentHappenings:
    """Kept for attempts that are under way: what their snapshot missed must still wake them."""

    def __init__(self) -> None:
        self._batches: deque[Happenings] = deque()
        self._complete_after = 0

    def add(self, happenings: Happenings) -> None:
        self._batches.append(happenings)
        if len(self._batches) > _MAX_REMEMBERED:
            self._complete_after = self._batches.popleft().version

    def forget(self) -> None:
        """For when no attempt is under way: a later one will have seen all of this."""
        self._batches.clear()

    def could_help(self, version: int, kinds: list[Pod], wake_on: Wake) -> bool:
        for batch in reversed(self._batches):
            if batch.version <= version:
                return False
            if batch.could_help(kinds, wake_on):
                return True
        return version < self._complete_after
