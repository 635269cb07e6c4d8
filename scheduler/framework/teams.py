"""Whose work a pod is."""

from muster_core.model.pod import Pod
from muster_core.model.state import ClusterState

_QUEUE = "kueue.x-k8s.io/queue-name"
_QUEUE_BYTES = _QUEUE.encode()


def team_of(pod: Pod, state: ClusterState) -> str:
    """The queue that the pod names or, failing that, its namespace."""
    named = pod.labels.get(_QUEUE) if _QUEUE_BYTES in pod.label_key else None
    return named or pod.namespace
