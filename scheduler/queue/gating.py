"""PreEnqueue: what keeps a pod or a group out of the active queue."""

from collections.abc import Mapping
from typing import NamedTuple

from muster_core.model.dialects import why_undefined
from muster_core.model.group import Group
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import shapes_of
from muster_core.model.shape import Shape
from muster_core.model.state import NO_MEMBERS, BrokenTree, ClusterState
from scheduler.framework.profile import Profile

_TOO_FEW = "waiting for minCount pods from a gang to appear in scheduling queue"
# A larger gang that is still being created is not asked about each member whenever one arrives.
_MAX_COUNTED_ONE_BY_ONE = 16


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
            return Gate(why_undefined(key))
        if group.problem:
            return Gate(group.problem, invalid=True)
        if group.deleting:
            return Gate(f'pod group "{group.name}" is being deleted')
        if group.parent:
            try:
                state.ancestors(key)
            except BrokenTree as error:
                return Gate(str(error), error.invalid)
        if group.composite:
            return self._for_composite(key, group.min_count)
        return self._for_members(group)

    def _may_gate(self, shape: Shape) -> bool:
        profile = self._profiles.get(shape.scheduler_name)
        return profile is not None and profile.may_gate(shape)

    def _for_members(self, group: Group) -> Gate | None:
        members = self._state.members.get(group.key, NO_MEMBERS)
        if (count := len(members.waiting)) > _MAX_COUNTED_ONE_BY_ONE:
            need = members.need(group)
            if count < need.pods and not need.roles:
                return Gate(f"{_TOO_FEW} ({group.min_count - need.pods + count} of {group.min_count})")
        ready = members.waiting_pods()
        if any(map(self._may_gate, shapes_of(ready))):
            ready = [pod for pod in ready if not self.for_pod(pod)]
        if members.waiting and not ready:
            return self.for_pod(next(iter(members.waiting.values())))
        lacking = members.need(group, ready)
        if ready and not lacking.pods:
            return None
        message = f"{_TOO_FEW} ({max(0, group.min_count - lacking.pods)} of {group.min_count})"
        roles = ", ".join(f'{count} more of "{name}"' for name, count in list(lacking.roles.items())[:8])
        return Gate(f"{message}: it needs {roles}" if roles else message)

    def _for_composite(self, key: str, minimum: int) -> Gate | None:
        gates = {child: self.for_group(child) for child in self._state.children.get(key, ())}
        if invalid := next((gate for gate in gates.values() if gate and gate.invalid), None):
            return invalid
        whole = set(self._state.whole_children(key))
        count = sum(gate is None or child in whole for child, gate in gates.items())
        if None in gates.values() and count >= minimum:
            return None
        return Gate(f"waiting for minGroupCount groups to have enough pods ({count} of {max(minimum, 1)})")
