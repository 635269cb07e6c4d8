"""Which queue a pod is under, as its labels and those of its groups say."""

from typing import NamedTuple

from muster_core.model import resources
from muster_core.model.dialects.kueue import PRIORITY_CLASS, QUEUE_NAME, QUEUED_SINCE
from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest

VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
# Kueue itself has admitted a pod with this label or this annotation.
_MANAGED, _WORKLOAD = "kueue.x-k8s.io/managed", "kueue.x-k8s.io/workload"


class Marks(NamedTuple):
    """What a pod, a group or a Workload says about quota."""

    local_queue: str = ""
    priority_class: str = ""
    volcano_queue: str = ""
    created: str = ""


class Route(NamedTuple):
    """Where a workload asks for quota, and on what terms."""

    queue: str  # "" if the `problem` is that there is none
    local_queue: str
    priority: int
    workload: str  # as in `Admission`
    created: str
    problem: str = ""  # why it cannot be admitted, whatever quota is free
    local_weight: float = 1.0  # of the LocalQueue


def marks_of_group(resource: str, manifest: Manifest) -> Marks | None:
    metadata, volcano_queue = manifest["metadata"], ""
    labels = metadata.get("labels") or {}
    if resource == resources.VOLCANO_GROUPS:
        volcano_queue = str((manifest.get("spec") or {}).get("queue") or "default")
    named = (labels.get(QUEUE_NAME, ""), labels.get(PRIORITY_CLASS, ""), volcano_queue)
    return Marks(*named, metadata.get("creationTimestamp") or "") if any(named) else None


def marks_of_pod(pod: Pod, above: list[Marks]) -> Marks:
    """With the gaps filled from its groups, nearest first. It is as old as the last of those."""
    labels = pod.labels
    if _MANAGED in labels or _WORKLOAD in pod.annotations:
        return Marks()
    local_queue, priority_class = labels.get(QUEUE_NAME, ""), labels.get(PRIORITY_CLASS, "")
    volcano_queue, created = "", pod.created
    for marks in above:
        local_queue, priority_class = local_queue or marks.local_queue, priority_class or marks.priority_class
        volcano_queue, created = volcano_queue or marks.volcano_queue, marks.created or created
    created = pod.annotations.get(QUEUED_SINCE, created)
    return Marks(
        local_queue, priority_class, volcano_queue or pod.annotations.get(VOLCANO_QUEUE, ""), created
    )
