"""Whose work a pod is."""

from muster_core.model.dialects.kueue import QUEUE_NAME
from muster_core.model.json_search import mentioning
from muster_core.model.pod import Pod
from muster_core.model.state import ClusterState

_mentions_queue = mentioning(QUEUE_NAME)


def team_of(pod: Pod, state: ClusterState) -> str:
    """The queue that the pod or its groups name or, failing that, its namespace."""
    named = pod.labels.get(QUEUE_NAME) if _mentions_queue(pod.label_key) else None
    return named or state.quotas.queue_named(pod) or pod.shape.namespace
