"""What a history may hold of a real object. Whatever is not named here is left out.

A history is made to be passed around, and a secret may sit in a pod's environment, its command, or any
annotation. This is not `trimming`: a mistake in the scheduler's reading of a pod must not hide itself.
"""

from typing import Any

import msgspec

from muster_core.model.admission import to_storage
from muster_core.model.pod import ROOM_HELD
from muster_core.model.resources import NAMESPACES, NODES, PODS, Manifest, Resource

# By field: True keeps all of it, and a dict keeps those fields of it, or of each of its items.
_Kept = dict[str, Any]


def _whole(*fields: str) -> _Kept:
    return dict.fromkeys(fields, True)


_ANNOTATION_PREFIXES = (
    "muster/",
    "kueue.x-k8s.io/",
    "scheduling.k8s.io/",
    "scheduling.volcano.sh/",
    "volcano.sh/task-spec",
    "volcano.sh/network-topology-",
    "kai.scheduler/",
    "pod-group-name",
    "gang.scheduling.koordinator.sh/",
    "yunikorn.apache.org/app-id",
    "yunikorn.apache.org/task-group",
)
_CONDITIONS = ("PodScheduled", "DisruptionTarget", "PodResizePending", ROOM_HELD)
_METADATA = {
    **_whole("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "labels", "annotations"),
    "ownerReferences": _whole("kind", "name", "uid", "controller"),
}
_CONTAINER = _whole("name", "restartPolicy", "resources") | {
    "ports": _whole("hostPort", "hostIP", "protocol")
}
_CONTAINER_STATUS = _whole("name", "resources")
_POD_SPEC = {
    **_whole("nodeName", "schedulerName", "priority", "priorityClassName", "preemptionPolicy"),
    **_whole("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "schedulingGates"),
    **_whole("resources", "overhead", "schedulingGroup", "workloadRef", "activeDeadlineSeconds"),
    "containers": _CONTAINER,
    "initContainers": _CONTAINER,
    "resourceClaims": _whole("name"),
    "volumes": {"persistentVolumeClaim": _whole("claimName"), "ephemeral": {}},
}
_POD_STATUS = _whole("phase", "nominatedNodeName", "startTime") | {
    "conditions": _whole("type", "status", "reason", "message", "lastTransitionTime", "lastProbeTime"),
    "containerStatuses": _CONTAINER_STATUS,
    "initContainerStatuses": _CONTAINER_STATUS,
}
_BODIES: dict[str, _Kept] = {
    PODS: {"spec": _POD_SPEC, "status": _POD_STATUS},
    NODES: {"spec": _whole("taints", "unschedulable"), "status": _whole("allocatable", "capacity")},
    NAMESPACES: {},
}
_GROUP = _whole("spec")  # No kind of group has a pod template in it.


def redact(resource: Resource, version: str, data: msgspec.Raw | bytes) -> Manifest:
    """The object in Muster's storage version."""
    manifest = _keep(msgspec.json.decode(data), {"metadata": _METADATA} | _BODIES.get(resource.name, _GROUP))
    metadata = manifest["metadata"]
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {
            name: value for name, value in annotations.items() if name.startswith(_ANNOTATION_PREFIXES)
        }
    if resource.name == PODS:
        spec, status = manifest["spec"], manifest.setdefault("status", {})
        spec["volumes"] = [volume for volume in spec.get("volumes") or () if volume]
        status["conditions"] = [
            item for item in status.get("conditions") or () if item["type"] in _CONDITIONS
        ]
    return to_storage(
        resource, {"apiVersion": resource.api_version(version), "kind": resource.kind} | manifest
    )


def _keep(value: Any, kept: _Kept | bool) -> Any:
    if not isinstance(kept, dict) or value is None:
        return value
    if isinstance(value, list):
        return [_keep(item, kept) for item in value]
    return {field: _keep(value[field], part) for field, part in kept.items() if field in value}
