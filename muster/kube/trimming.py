"""Cuts a real object down to what scheduling reads.

What goes is large (managedFields), or differs between equal pods and would defeat the shape cache (the
name of the service account's volume, the environment), or changes often to no effect (heartbeats).
"""

from typing import Any

import msgspec
from msgspec import Raw

from muster_core.model.admission import to_storage
from muster_core.model.pod import ROOM_HELD
from muster_core.model.resources import NODES, PODS, Resource

_CONDITIONS = ("PodScheduled", ROOM_HELD, "DisruptionTarget")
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


class _Container(_Part):
    name: str = ""
    image: str = ""
    restartPolicy: str = ""
    ports: Any = None
    resources: Any = None


class _Volume(_Part):
    persistentVolumeClaim: Any = None
    ephemeral: Any = None


class _PodStatus(_Part):
    phase: str | None = None
    nominatedNodeName: str | None = None
    startTime: str | None = None
    conditions: list[dict[str, Any]] | None = None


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
    manifest = msgspec.to_builtins(msgspec.json.decode(data, type=_Other))
    return _encode(to_storage(resource, manifest | {"apiVersion": resource.api_version(version)}))


def _trim_pod(pod: _Pod) -> bytes:
    spec, status = pod.spec, pod.status
    if pod.metadata.annotations:
        pod.metadata.annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
    for name in _UNREAD_SPEC:
        spec.pop(name, None)
    for name in ("containers", "initContainers"):
        if name in spec:
            spec[name] = Raw(_encode(_containers(spec[name])))
    volumes = _volumes(spec.pop("volumes", b"null")) or ()
    if claims := [volume for volume in volumes if volume != _Volume()]:
        spec["volumes"] = Raw(_encode(claims))
    if "nodeName" in spec:
        status.nominatedNodeName = None  # Kubernetes leaves it in place when it binds.
    if status.conditions:
        status.conditions = [item for item in status.conditions if item.get("type") in _CONDITIONS]
    return _encode(pod)
