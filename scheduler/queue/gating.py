"""PreEnqueue: what keeps a pod or a group out of the active queue."""

from collections.abc import Mapping
from typing import NamedTuple

from muster_core.model.group import KUEUE_COUNT, group_name
from muster_core.model.pod import KUEUE_GROUPS, Pod
from muster_core.model.state import NO_MEMBERS, BrokenTree, ClusterState
from scheduler.framework.profile import Profile

_TOO_FEW = "waiting for minCount pods from a gang to appear in scheduling queue"


class Gate(NamedTuple):
    message: str
    invalid: bool = False


class Gating:
    def __init__(self, state: ClusterState, profiles: Mapping[str, Profile]) -> None:
        self._state = state
        self._profiles = profiles

    def for_pod(self, pod: Pod) -> Gate | None:
        profile = self._profiles.get(pod.shape.scheduler_name)
        return Gate(message) if profile and (message := profile.gate(pod)) else None

    def for_group(self, key: str) -> Gate | None:
        """None if the group has a pod to place, and enough pods to reach its minimum."""
        state = self._state
        group = state.group(key)
        if group is None:
            name = group_name(key)
            if key.startswith(f"{KUEUE_GROUPS}/"):
                return Gate(f'pod group "{name}" needs a positive {KUEUE_COUNT} annotation on its pods')
            return Gate(f'waiting for pods\'s pod group "{name}" to appear in scheduling queue')
        if group.deleting:
            return Gate(f'pod group "{group.name}" is being deleted')
        if group.parent:
            try:
                state.ancestors(key)
            except BrokenTree as error:
                return Gate(str(error), error.invalid)
        if group.composite:
            return self._for_composite(key, group.min_count)
        members = state.members.get(key, NO_MEMBERS)
        gates = [gate for pod in members.waiting.values() if (gate := self.for_pod(pod))]
        ready = len(members.waiting) - len(gates)
        if ready and ready + members.placed >= group.min_count:
            return None
        return (
            gates[0]
            if gates and not ready
            else Gate(f"{_TOO_FEW} ({ready + members.placed} of {group.min_count})")
        )

    def _for_composite(self, key: str, minimum: int) -> Gate | None:
        gates = {child: self.for_group(child) for child in self._state.children.get(key, ())}
        if invalid := next((gate for gate in gates.values() if gate and gate.invalid), None):
            return invalid
        count = sum(gate is None or self._state.reaches_minimum(child) for child, gate in gates.items())
        if None in gates.values() and count >= minimum:
            return None
        return Gate(f"waiting for minGroupCount groups to have enough pods ({count} of {max(minimum, 1)})")
