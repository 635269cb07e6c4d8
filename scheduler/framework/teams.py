"""Whose work a pod is."""

from muster_core.model.json_search import mentioning
from muster_core.model.pod import Pod
from muster_core.model.state import ClusterState

_QUEUE = "kueue.x-k8s.io/queue-name"
_mentions_queue = mentioning(_QUEUE)


def team_of(pod: Pod, state: ClusterState) -> str:
    """The queue that the pod names or, failing that, its namespace."""
    named = pod.labels.get(_QUEUE) if _mentions_queue(pod.label_key) else None
    return named or pod.shape.namespace
