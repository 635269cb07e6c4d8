"""Cuts a real object down to what scheduling reads.

What goes is large (managedFields), or differs between equal pods and would defeat the shape cache (the
name of the service account's volume, the environment), or changes often to no effect (heartbeats).
What stays is put as scheduling expects it: see `_count_resize`, `_merge_label_keys` and `_trim_other`.
"""

from typing import Any

import msgspec
from msgspec import Raw

from muster.kube.resizing import Granted, held_resources, is_infeasible
from muster_core.model.admission import to_storage
from muster_core.model.budget import STATUS_IS_TRUTH
from muster_core.model.pod import ROOM_HELD
from muster_core.model.resources import BUDGETS, NODES, POD_OWNERS, PODS, VOLCANO_GROUPS, Manifest, Resource
from muster_core.model.state import SCHEDULING_RESOURCES

_CONDITIONS = ("PodScheduled", ROOM_HELD, "DisruptionTarget")
_CONTAINERS = ("containers", "initContainers")
_UNREAD_SPEC = ("ephemeralContainers", "hostAliases", "imagePullSecrets", "subdomain")


class _Part(msgspec.Struct, omit_defaults=True, gc=False):
    pass


class _Metadata(_Part):
    name: str
    namespace: str = ""
    uid: str = ""
    generation: int | None = None
    creationTimestamp: str | None = None
    deletionTimestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    ownerReferences: list[Manifest] | None = None


class _Container(_Part):
    name: str = ""
    image: str = ""
    restartPolicy: str = ""
    ports: Any = None
    resources: Any = None


class _Volume(_Part):
    name: str = ""
    persistentVolumeClaim: Any = None
    ephemeral: Any = None
    awsElasticBlockStore: Any = None
    gcePersistentDisk: Any = None
    iscsi: Any = None
    rbd: Any = None


class _PodStatus(_Part):
    phase: str | None = None
    nominatedNodeName: str | None = None
    startTime: str | None = None
    conditions: list[dict[str, Any]] | None = None
    resourceClaimStatuses: Any = None
    # The rest is read for a resize, and then dropped.
    containerStatuses: list[Granted] | None = None
    initContainerStatuses: list[Granted] | None = None
    resources: Manifest | None = None
    allocatedResources: Manifest | None = None
    resize: str | None = None


class _Pod(_Part):
    metadata: _Metadata
    spec: dict[str, Raw]
    status: _PodStatus = msgspec.field(default_factory=_PodStatus)


class _NodeStatus(_Part):
    allocatable: Any = None
    capacity: Any = None
    images: Any = None


class _Node(_Part):
    metadata: _Metadata
    spec: Any = None
    status: _NodeStatus | None = None


class _Other(_Part):
    metadata: _Metadata
    spec: Any = None
    status: Any = None
    value: Any = None  # of a WorkloadPriorityClass


class _OwnerSpec(_Part):
    selector: Any = None


class _Owner(_Part):
    metadata: _Metadata
    spec: _OwnerSpec


_encode = msgspec.json.Encoder().encode
_pod = msgspec.json.Decoder(_Pod).decode
_containers = msgspec.json.Decoder(list[_Container] | None).decode
_volumes = msgspec.json.Decoder(list[_Volume] | None).decode


def trim(resource: Resource, version: str, data: Raw | bytes) -> bytes:
    """The object in Muster's storage version, without its resourceVersion."""
    if resource.name == PODS:
        return _trim_pod(_pod(data))
    if resource.name == NODES:
        node = msgspec.json.decode(data, type=_Node)
        node.metadata.annotations = None
        return _encode(node)
    if resource.name in POD_OWNERS:
        owner = msgspec.json.decode(data, type=_Owner)
        owner.metadata = _Metadata(owner.metadata.name, owner.metadata.namespace, owner.metadata.uid)
        return _encode(owner)
    manifest = _trim_other(resource.name, data)
    return _encode(to_storage(resource, manifest | {"apiVersion": resource.api_version(version)}))


def _trim_other(resource: str, data: Raw | bytes) -> Manifest:
    other = msgspec.json.decode(data, type=_Other)
    if resource == BUDGETS:
        other.metadata.annotations = {STATUS_IS_TRUTH: "true"}
    elif resource == VOLCANO_GROUPS:
        other.metadata.generation = None  # It has no status subresource, so this counts status writes too.
    manifest: Manifest = msgspec.to_builtins(other)
    if resource in SCHEDULING_RESOURCES:
        return manifest
    whole: Manifest = msgspec.json.decode(data)  # A plugin watches it, and may read any field.
    if finalizers := whole["metadata"].get("finalizers"):  # A claim that adds one must keep the others.
        manifest["metadata"]["finalizers"] = finalizers
    return whole | manifest


def _trim_pod(pod: _Pod) -> bytes:
    spec, status = pod.spec, pod.status
    if pod.metadata.annotations:
        pod.metadata.annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
    for name in _UNREAD_SPEC:
        spec.pop(name, None)
    containers = {name: _containers(spec[name]) or [] for name in _CONTAINERS if name in spec}
    _count_resize(pod, containers)
    for name, listed in containers.items():
        spec[name] = Raw(_encode(listed))
    if "topologySpreadConstraints" in spec:
        constraints = msgspec.json.decode(spec["topologySpreadConstraints"])
        for constraint in constraints or ():
            _merge_label_keys(constraint, pod.metadata.labels or {})
        spec["topologySpreadConstraints"] = Raw(_encode(constraints))
    volumes = _volumes(spec.pop("volumes", b"null")) or ()
    if claims := [volume for volume in volumes if volume != _Volume(volume.name)]:
        spec["volumes"] = Raw(_encode(claims))
    if "nodeName" in spec:
        status.nominatedNodeName = None  # Kubernetes leaves it in place when it binds.
    if status.conditions:
        status.conditions = [item for item in status.conditions if item.get("type") in _CONDITIONS]
    pod.status = _PodStatus(
        status.phase,
        status.nominatedNodeName,
        status.startTime,
        status.conditions,
        status.resourceClaimStatuses,
    )
    return _encode(pod)


def _count_resize(pod: _Pod, containers: dict[str, list[_Container]]) -> None:
    """Puts in the spec what the pod holds."""
    status = pod.status
    infeasible = is_infeasible(status.conditions or [], status.resize)
    granted = {
        item.name: item for item in (status.containerStatuses or []) + (status.initContainerStatuses or [])
    }
    sidecars = [item for item in containers.get("initContainers", ()) if item.restartPolicy == "Always"]
    for container in (*containers.get("containers", ()), *sidecars):
        container.resources = held_resources(container.resources, granted.get(container.name), infeasible)
    if status.resources and (wanted := msgspec.json.decode(pod.spec.get("resources", b"null"))):
        whole = Granted("", status.resources, status.allocatedResources)
        pod.spec["resources"] = Raw(_encode(held_resources(wanted, whole, infeasible)))


def _merge_label_keys(constraint: Manifest, labels: dict[str, str]) -> None:
    """Servers do this from 1.34 on. For affinity terms, every server that has the field does."""
    if (selector := constraint.get("labelSelector")) is None:
        return
    for key in constraint.get("matchLabelKeys") or ():
        expressions = selector.get("matchExpressions") or []
        if key in labels and all(item["key"] != key for item in expressions):
            selector["matchExpressions"] = [
                *expressions,
                {"key": key, "operator": "In", "values": [labels[key]]},
            ]
