"""What a queue entry is. The queue and the schedulers agree on this, and exchange only keys."""

from enum import Enum

from muster_core.config import FeatureGates
from muster_core.model.pod import Pod
from muster_core.model.state import ClusterState

POD_PREFIX = "pods/"


class Generation(Enum):
    """Upstream's generations of gang scheduling."""

    PLAIN = 1  # groups mean nothing
    PERMIT = 2  # 1.35: members are placed one at a time and wait at Permit
    GROUP_CYCLE = 3  # a group, or a tree of groups, is one entry

    @classmethod
    def of(cls, gates: FeatureGates) -> "Generation":
        if not (gates.generic_workload and gates.gang_scheduling):
            return cls.PLAIN
        return cls.GROUP_CYCLE if gates.workload_scheduling_cycle else cls.PERMIT

    def entry_of(self, pod: Pod, state: ClusterState) -> str:
        if pod.group and self is _GROUP_CYCLE:
            return state.root_of(pod.group)
        return POD_PREFIX + pod.key


_GROUP_CYCLE = Generation.GROUP_CYCLE


def waiting_pods(entry: str, state: ClusterState) -> list[Pod]:
    if not entry.startswith(POD_PREFIX):
        return state.waiting_under(entry)
    pod = state.pods.get(entry[len(POD_PREFIX) :])
    return [pod] if pod is not None and pod.waiting else []
