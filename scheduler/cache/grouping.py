"""Which pods are scheduled together, as one unit. The feature gates choose one of three ways.

A unit's key is its group's key, or "pods/<namespace>/<name>" for a pod that is scheduled alone. The queue
and the schedulers group pods alike, so they exchange only keys.
"""

import msgspec

from muster_core.model.pod import Pod, Progress, next_pod
from muster_core.model.resources import COMPOSITES
from muster_core.model.state import NO_MEMBERS, ClusterState

LONE_POD = "pods/"


class Grouping:
    """A group, or a tree of groups, is one unit."""

    members_are_lone = False  # If they are, they must meet in one scheduler's process.
    reserves = True  # The others stand for Kubernetes, which has no reservations.
    next_pod = staticmethod(next_pod)

    def is_lone(self, pod: Pod) -> bool:
        return not pod.group or self.members_are_lone

    def unit_key(self, pod: Pod, state: ClusterState) -> str:
        return state.root_of(pod.group) if pod.group else LONE_POD + pod.key

    def guaranteed_groups(self, root: str, state: ClusterState) -> list[str]:
        """The groups of a tree whose minimums the scheduler keeps."""
        return state.subtree(root)

    def units_of(self, changed: dict[str, bool], state: ClusterState) -> dict[str, bool]:
        """From the keys of lone pods and groups that changed to those of their units.

        The value says whether the change deserves a new attempt.
        """
        if not state.children:
            return changed
        units: dict[str, bool] = {}
        for key, retry in changed.items():
            # A group that has just found its parent is no longer a unit itself.
            for unit_key in (key, state.root_of(key)):
                units[unit_key] = retry or units.get(unit_key, False)
        return units


class MembersOneByOne(Grouping):
    """Kubernetes 1.35: each member is a unit, and waits at Permit for the others."""

    members_are_lone = True
    reserves = False

    def unit_key(self, pod: Pod, state: ClusterState) -> str:
        return LONE_POD + pod.key

    def guaranteed_groups(self, root: str, state: ClusterState) -> list[str]:
        return [key for key in state.subtree(root) if not key.startswith(f"{COMPOSITES}/")]

    def units_of(self, changed: dict[str, bool], state: ClusterState) -> dict[str, bool]:
        units = {key: retry for key, retry in changed.items() if key.startswith(LONE_POD)}
        for key in changed:
            for pod_key in state.members.get(key, NO_MEMBERS).waiting:
                units.setdefault(LONE_POD + pod_key, False)
        return units


class NoGroups(Grouping):
    """Groups mean nothing: a pod is read as if it named none."""

    reserves = False

    @staticmethod
    def next_pod(old: Pod | None, data: bytes, progress: Progress) -> Pod:
        pod = next_pod(old, data, progress)
        return msgspec.structs.replace(pod, group="") if pod.group else pod


def waiting_pods(unit_key: str, state: ClusterState) -> list[Pod]:
    if not unit_key.startswith(LONE_POD):
        return state.waiting_under(unit_key)
    pod = state.pods.get(unit_key[len(LONE_POD) :])
    return [pod] if pod is not None and pod.waiting else []
