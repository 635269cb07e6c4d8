"""What an object would do in Kubernetes, and does not do here. Each line becomes a warning."""

from collections.abc import Iterator
from typing import Any

import msgspec

from muster_core.model import resources
from muster_core.model.admission.limits import UNMODELLED_SCOPES
from muster_core.model.definitions import definition_warnings
from muster_core.model.json_search import mentioning
from muster_core.model.resources import Manifest, Resource

_MAX_CAVEATS = 10
_NO_RUNTIMES = "pods get neither the overhead, the node selector nor the tolerations of a RuntimeClass"

# By resource, or by API group.
_STORED_ONLY = {
    "rbac.authorization.k8s.io": "RBAC is not enforced, and the one token has every right",
    "admissionregistration.k8s.io": "no webhook is called, and no admission policy is evaluated",
    "volumeattributesclasses.storage.k8s.io": "no volume is modified",
    "runtimeclasses.node.k8s.io": _NO_RUNTIMES,
    "apiservices.apiregistration.k8s.io": "the API that it names is not served",
    resources.AUTOSCALERS: "it scales nothing",
    resources.CRON_JOBS: "Muster has no controller that starts its Jobs",
    resources.REPLICATION_CONTROLLERS: "Muster has no controller that makes its pods",
}
_POD_FIELDS = {"runtimeClassName": _NO_RUNTIMES}
_NOT_MIGRATED = "an in-tree disk does not count toward its CSI driver's attach limit"
_VOLUME_FIELDS = dict.fromkeys(
    ("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "portworxVolume"), _NOT_MIGRATED
)
_POD_MARKS = [mentioning(name) for name in (*_POD_FIELDS, "volumes")]
_NO_COPIES = "the volume is made whether or not its source exists"

_NO_SURGE = "an update replaces pods without making extra ones first"
_NO_AUTOSCALER = "nothing changes the number of workers"
_NO_SUBGROUPS = "subgroups are not placed together; use Kueue's slice annotations"
_KEPT_CLAIMS = "the claims are kept"
_NO_TIMEOUTS = "the action is taken at once"
# Fields, by resource. A * stands for each item of a list, and a last part with = for one value.
_WORKLOAD_FIELDS = {
    resources.DEPLOYMENTS: {"spec.minReadySeconds": "a pod is available as soon as it runs"},
    resources.STATEFUL_SETS: {"spec.persistentVolumeClaimRetentionPolicy.whenScaled.=Delete": _KEPT_CLAIMS},
    resources.VOLUME_CLAIMS: {"spec.dataSource": _NO_COPIES, "spec.dataSourceRef": _NO_COPIES},
    resources.DEVICE_CLASSES: {
        "spec.extendedResourceName": "a pod that requests this resource gets no device"
    },
    resources.RESOURCE_SLICES: {
        "spec.devices.*.bindingConditions": "such a device is never allocated",
        "spec.devices.*.taints.*.effect.=NoExecute": "it keeps new claims off the device, and evicts no pod",
        "spec.devices.*.nodeAllocatableResourceMappings": "a device takes nothing of its node's resources",
    },
    resources.STORAGE_CLASSES: {"allowVolumeExpansion": "no volume is resized"},
    resources.VOLUMES: {f"spec.{name}": why for name, why in _VOLUME_FIELDS.items()}
    | {"spec.nodeAffinity.required.nodeSelectorTerms.*.matchFields": "as in Kubernetes, every node passes"},
    resources.DAEMON_SETS: {"spec.updateStrategy.rollingUpdate.maxSurge": _NO_SURGE},
    resources.JOB_SETS: {"spec.volumeClaimPolicies": "its claims are not made"},
    resources.PYTORCH_JOBS: {"spec.elasticPolicy": _NO_AUTOSCALER},
    resources.RAY_CLUSTERS: {
        "spec.enableInTreeAutoscaling": f"{_NO_AUTOSCALER}, and the head gets no sidecar"
    },
    resources.RAY_JOBS: {
        "spec.rayClusterSpec.enableInTreeAutoscaling": f"{_NO_AUTOSCALER}, and the head gets no sidecar",
        "spec.deletionStrategy": "only shutdownAfterJobFinishes removes the cluster",
    },
    resources.VOLCANO_JOBS: {
        "spec.volumes": "its pods get no claims",
        "spec.networkTopology.highestTierAllowed": "Muster does not read HyperNodes",
        "spec.tasks.*.partitionPolicy": _NO_SUBGROUPS,
        "spec.tasks.*.topologyPolicy": "NUMA is not modelled",
        "spec.policies.*.timeout": _NO_TIMEOUTS,
        "spec.tasks.*.policies.*.timeout": _NO_TIMEOUTS,
    },
    resources.LEADER_WORKER_SETS: {
        "spec.leaderWorkerTemplate.subGroupPolicy": _NO_SUBGROUPS,
        "spec.leaderWorkerTemplate.persistentVolumeClaimRetentionPolicy": _KEPT_CLAIMS,
        "spec.rolloutStrategy.rollingUpdateConfiguration.maxSurge": _NO_SURGE,
    },
}
_OPERATOR_FIELDS = {
    "spec.runPolicy.schedulingPolicy.minResources": "the gang's minimum is counted in pods",
    "spec.scheduling": "the gang is the whole workload, or each replica of a LeaderWorkerSet",
}
_WORKLOAD_ANNOTATIONS = {
    "alpha.jobset.sigs.k8s.io/node-selector": "exclusive placement uses pod affinity instead",
}


def caveats(resource: Resource, manifest: Manifest) -> list[str]:
    """Of an object, or a part of one, that admission has accepted."""
    spec = manifest.get("spec") or {}
    if resource.name == resources.PODS:
        return _of_pod_spec(spec, "spec")
    if resource.name == resources.DEFINITIONS:
        return definition_warnings(manifest)
    if resource.name == resources.RESOURCE_QUOTAS:
        tests = (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
        scopes = [*(spec.get("scopes") or ()), *(test.get("scopeName") for test in tests)]
        return [f"the scope {name} selects nothing" for name in UNMODELLED_SCOPES if name in scopes]
    if resources.is_custom(resource.name):
        return []  # What looks like a pod template in it may be anything.
    if why := _STORED_ONLY.get(resource.name) or _STORED_ONLY.get(resource.group):
        return [f"this kind is only stored: {why}"]
    found = [line for path, pod_spec in _pod_specs(spec, "spec") for line in _of_pod_spec(pod_spec, path)]
    if resource.name == resources.JOBS and _acts_on_disruption(spec):
        found.append(
            "spec.podFailurePolicy: a pod that is evicted or preempted is always replaced and never counted"
        )
    shared = _OPERATOR_FIELDS if resource.name in resources.OPERATOR_KINDS else {}
    for path, why in (_WORKLOAD_FIELDS.get(resource.name, {}) | shared).items():
        if _is_set(manifest, path.split(".")):
            found.append(f"{path.replace('.*', '[*]').partition('.=')[0]}: {why}")
    annotations = manifest.get("metadata", {}).get("annotations") or {}
    found += [
        f"metadata.annotations[{key}]: {why}"
        for key, why in _WORKLOAD_ANNOTATIONS.items()
        if key in annotations
    ]
    return found[:_MAX_CAVEATS]


def pod_caveats(data: bytes) -> list[str]:
    """Of a stored pod's JSON."""
    for mentions in _POD_MARKS:
        if mentions(data):
            return _of_pod_spec(msgspec.json.decode(data)["spec"], "spec")
    return []


def _acts_on_disruption(job_spec: Manifest) -> bool:
    return any(
        rule.get("action") != "Ignore" and condition.get("type") == "DisruptionTarget"
        for rule in (job_spec.get("podFailurePolicy") or {}).get("rules") or ()
        for condition in rule.get("onPodConditions") or ()
    )


def _is_set(value: Any, path: list[str]) -> bool:
    if not path:
        return bool(value)
    if path[0].startswith("="):
        return bool(value == path[0][1:])
    if path[0] == "*":
        return isinstance(value, list) and any(_is_set(item, path[1:]) for item in value)
    return isinstance(value, dict) and _is_set(value.get(path[0]), path[1:])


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
