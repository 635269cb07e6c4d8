"""What an object would do in Kubernetes, and does not do here. Each line becomes a warning."""

from collections.abc import Iterator
from typing import Any

from muster_core.model import resources
from muster_core.model.definitions import definition_warnings
from muster_core.model.resources import Manifest, Resource

_MAX_CAVEATS = 10
_NO_VOLUMES = "volumes are not modelled, so a pod that needs a claim is not scheduled"
_NO_DEVICES = "DRA is not modelled, so a pod that needs a claim is not scheduled"
_NO_RUNTIMES = "pods get neither the overhead, the node selector nor the tolerations of a RuntimeClass"

# By resource, or by API group.
_STORED_ONLY = {
    "rbac.authorization.k8s.io": "RBAC is not enforced, and the one token has every right",
    "admissionregistration.k8s.io": "no webhook is called, and no admission policy is evaluated",
    "resource.k8s.io": _NO_DEVICES,
    "storage.k8s.io": _NO_VOLUMES,
    resources.VOLUMES: _NO_VOLUMES,
    resources.VOLUME_CLAIMS: _NO_VOLUMES,
    "resourcequotas": "it limits nothing",
    "limitranges": "pods get no default requests from it, and are not held to it",
    "runtimeclasses.node.k8s.io": _NO_RUNTIMES,
    "apiservices.apiregistration.k8s.io": "the API that it names is not served",
    resources.AUTOSCALERS: "it scales nothing",
    resources.CRON_JOBS: "Muster has no controller that starts its Jobs",
    resources.REPLICATION_CONTROLLERS: "Muster has no controller that makes its pods",
}
_POD_FIELDS = {"runtimeClassName": _NO_RUNTIMES, "resourceClaims": _NO_DEVICES}
_VOLUME_FIELDS = dict.fromkeys(("persistentVolumeClaim", "ephemeral"), _NO_VOLUMES) | dict.fromkeys(
    ("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "iscsi", "rbd"),
    "neither a node's limit of disks nor two pods' use of one disk is modelled",
)


def caveats(resource: Resource, manifest: Manifest) -> list[str]:
    """Of an object, or a part of one, that admission has accepted."""
    spec = manifest.get("spec") or {}
    if resource.name == resources.PODS:
        return _of_pod_spec(spec, "spec")
    if resource.name == resources.DEFINITIONS:
        return definition_warnings(manifest)
    if why := _STORED_ONLY.get(resource.name) or _STORED_ONLY.get(resource.group):
        return [f"a {resource.kind} is only stored: {why}"]
    found = [line for path, pod_spec in _pod_specs(spec, "spec") for line in _of_pod_spec(pod_spec, path)]
    if resource.name == resources.STATEFUL_SETS and spec.get("volumeClaimTemplates"):
        found.append(f"spec.volumeClaimTemplates: {_NO_VOLUMES}")
    return found[:_MAX_CAVEATS]


def _of_pod_spec(spec: Manifest, path: str) -> list[str]:
    found = [f"{path}.{name}: {why}" for name, why in _POD_FIELDS.items() if spec.get(name)]
    if isinstance(volumes := spec.get("volumes"), list):
        sources = (name for volume in volumes if isinstance(volume, dict) for name in volume)
        for name in dict.fromkeys(filter(_VOLUME_FIELDS.__contains__, sources)):
            found.append(f"{path}.volumes[*].{name}: {_VOLUME_FIELDS[name]}")
    return found


def _pod_specs(value: Any, path: str) -> Iterator[tuple[str, Manifest]]:
    """Wherever the kind keeps them."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _pod_specs(item, f"{path}[{index}]")
    elif isinstance(value, dict) and isinstance(value.get("containers"), list):
        yield path[:300], value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _pod_specs(item, f"{path}.{name}")
