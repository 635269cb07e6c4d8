"""The tables that `kubectl get` prints."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from muster_core.model import resources
from muster_core.model.dialects import parse_group
from muster_core.model.group import SCHEDULED_CONDITIONS, Group, group_name
from muster_core.model.pod import decode_pod
from muster_core.model.resources import Manifest
from muster_core.model.times import parse_time

_NONE = "<none>"
_ROLE = "node-role.kubernetes.io/"
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "y": 365 * 86400}
# Up to which age each pair of units is used.
_AGES = (
    (120, "s"),
    (600, "ms"),
    (3 * 3600, "m"),
    (8 * 3600, "hm"),
    (48 * 3600, "h"),
    (8 * 86400, "dh"),
    (730 * 86400, "d"),
)


class _Row(NamedTuple):
    manifest: Manifest  # in the storage version
    resource: str
    now_s: float

    def at(self, path: str, default: Any = _NONE) -> Any:
        found: Any = self.manifest
        for name in path.split("."):
            found = found.get(name) if isinstance(found, dict) else None
        return default if found is None else found

    def condition(self, kind: str) -> Manifest:
        return next((item for item in self.at("status.conditions", ()) if item["type"] == kind), {})

    def since(self, *paths: str) -> str:
        times = (self.at(path, "") for path in (*paths, "metadata.creationTimestamp"))
        return format_age(self.now_s - parse_time(next(filter(None, times))))

    @property
    def group(self) -> Group:
        return parse_group(self.resource, self.manifest)


class _Column(NamedTuple):
    name: str
    cell: str | Callable[[_Row], object]  # a path, or how to work it out
    wide: bool = False


def format_age(seconds: float) -> str:
    whole = max(0, int(seconds))
    units = next((units for limit, units in _AGES if whole < limit), "yd")
    large, rest = divmod(whole, _UNITS_S[units[0]])
    small = rest // _UNITS_S[units[-1]]
    return f"{large}{units[0]}" + (f"{small}{units[-1]}" if small else "")


def _pod_ready(row: _Row) -> str:
    sidecars = sum(item.get("restartPolicy") == "Always" for item in row.at("spec.initContainers", ()))
    total = len(row.at("spec.containers")) + sidecars
    ready = sum(bool(item.get("ready")) for item in row.at("status.containerStatuses", ()))
    return f"{total if row.condition('Ready').get('status') == 'True' else ready}/{total}"


def _pod_status(row: _Row) -> object:
    phase = row.at("status.phase")
    if phase in ("Succeeded", "Failed"):
        return row.at("status.reason", "") or ("Completed" if phase == "Succeeded" else "Error")
    if row.at("metadata.deletionTimestamp", ""):
        return "Terminating"
    return "SchedulingGated" if row.at("spec.schedulingGates", ()) else row.at("status.reason", "") or phase


def _pod_group(row: _Row) -> str:
    """In any dialect."""
    group = decode_pod(msgspec.json.encode(row.manifest)).group
    return group_name(group) if group else _NONE


def _node_status(row: _Row) -> str:
    ready = row.condition("Ready").get("status")
    state = "Unknown" if ready is None else "Ready" if ready == "True" else "NotReady"
    return f"{state},SchedulingDisabled" if row.at("spec.unschedulable", False) else state


def _node_roles(row: _Row) -> str:
    labels = row.at("metadata.labels", ())
    return ",".join(sorted(key.removeprefix(_ROLE) for key in labels if key.startswith(_ROLE))) or _NONE


def _node_address(row: _Row) -> object:
    addresses = row.at("status.addresses", ())
    return next((item.get("address") for item in addresses if item.get("type") == "InternalIP"), _NONE)


def _group_status(row: _Row) -> object:
    if row.at("metadata.deletionTimestamp", ""):
        return "Terminating"
    condition = row.condition(SCHEDULED_CONDITIONS.get(row.resource, ""))
    return condition.get("reason") or row.at("status.phase", "Pending")


def _job_status(row: _Row) -> str:
    states = (
        kind for kind in ("Complete", "Failed", "Suspended") if row.condition(kind).get("status") == "True"
    )
    return next(states, "Terminating" if row.at("metadata.deletionTimestamp", "") else "Running")


def _job_duration(row: _Row) -> str:
    start = row.at("status.startTime", "")
    end = row.at("status.completionTime", "") or row.condition("Failed").get("lastTransitionTime")
    return format_age((parse_time(end) if end else row.now_s) - parse_time(start)) if start else ""


def _each(path: str, field: str) -> Callable[[_Row], str]:
    return lambda row: ",".join(str(item[field]) for item in row.at(path, ())) or _NONE


def _template_names(row: _Row) -> str:
    name = "podGroupTemplates" if row.at("spec.podGroupTemplates", ()) else "compositePodGroupTemplates"
    return _each(f"spec.{name}", "name")(row)


def _count(name: str, path: str) -> _Column:
    return _Column(name, lambda row: row.at(path, 0))


def _labels(path: str) -> Callable[[_Row], str]:
    return lambda row: ",".join(f"{key}={value}" for key, value in row.at(path, {}).items()) or _NONE


def _template(path: str = "spec.template") -> list[_Column]:
    return [
        _Column("Containers", _each(f"{path}.spec.containers", "name"), wide=True),
        _Column("Images", _each(f"{path}.spec.containers", "image"), wide=True),
    ]


def _active(row: _Row) -> object:
    condition = row.condition("Active")
    return "True" if condition.get("status") == "True" else condition.get("reason", "Unknown")


def _quota_use(row: _Row) -> str:
    """Such as "cpu: 6/9", for each resource of each flavor."""
    used = {
        (flavor["name"], item["name"]): item.get("total", "0")
        for flavor in row.at("status.flavorsUsage", ())
        for item in flavor["resources"]
    }
    cells = []
    for group in row.at("spec.resourceGroups", ()):
        for flavor in group["flavors"]:
            prefix = f"{flavor['name']} " if len(group["flavors"]) > 1 else ""
            for item in flavor["resources"]:
                total = used.get((flavor["name"], item["name"]), "0")
                cells.append(f"{prefix}{item['name']}: {total}/{item['nominalQuota']}")
    return ", ".join(cells) or _NONE


def _hard_limits(row: _Row) -> str:
    used = row.at("status.used", {})
    return ", ".join(f"{name}: {used.get(name, 0)}/{hard}" for name, hard in row.at("spec.hard", {}).items())


def _claim_state(row: _Row) -> str:
    paths = {
        "deleted": "metadata.deletionTimestamp",
        "allocated": "status.allocation",
        "reserved": "status.reservedFor",
    }
    return ",".join(word for word, path in paths.items() if row.at(path, None)) or "pending"


_NAME = _Column("Name", "metadata.name")
_AGE = _Column("Age", lambda row: row.since())
_GROUP = [
    _NAME,
    _Column("Policy", lambda row: "Gang" if row.group.min_count else "Basic"),
    _Column("Min", lambda row: row.group.min_count or _NONE),
    _Column("Status", _group_status),
    _AGE,
    _Column("Workload", lambda row: row.group.workload or _NONE, wide=True),
    _Column("Topology", lambda row: row.group.required_topology or _NONE, wide=True),
]
_READY = _Column("Ready", lambda row: f"{row.at('status.readyReplicas', 0)}/{row.at('spec.replicas')}")
_REPLICATED = [
    _NAME,
    _count("Desired", "spec.replicas"),
    _count("Current", "status.replicas"),
    _count("Ready", "status.readyReplicas"),
    _AGE,
    *_template(),
]
_STORAGE_CLASS = _Column("StorageClass", "spec.storageClassName")
_DATA = _Column("Data", lambda row: len(row.at("data", ())) + len(row.at("binaryData", ())))
_BINDING = [_NAME, _Column("Role", lambda row: f"{row.at('roleRef.kind')}/{row.at('roleRef.name')}"), _AGE]
_WORKLOAD_COUNTS = [
    _count("Pending Workloads", "status.pendingWorkloads"),
    _count("Admitted Workloads", "status.admittedWorkloads"),
]
_COLUMNS = {
    resources.PODS: [
        _NAME,
        _Column("Ready", _pod_ready),
        _Column("Status", _pod_status),
        _Column(
            "Restarts",
            lambda row: sum(c.get("restartCount", 0) for c in row.at("status.containerStatuses", ())),
        ),
        _AGE,
        _Column("IP", "status.podIP", wide=True),
        _Column("Node", "spec.nodeName", wide=True),
        _Column("Nominated Node", "status.nominatedNodeName", wide=True),
        _Column("Pod Group", _pod_group, wide=True),
    ],
    resources.NODES: [
        _NAME,
        _Column("Status", _node_status),
        _Column("Roles", _node_roles),
        _AGE,
        _Column("Version", "status.nodeInfo.kubeletVersion"),
        _Column("Internal-IP", _node_address, wide=True),
        _Column("CPU", "status.allocatable.cpu", wide=True),
        _Column("Memory", "status.allocatable.memory", wide=True),
    ],
    resources.NAMESPACES: [_NAME, _Column("Status", "status.phase"), _AGE],
    resources.SERVICES: [
        _NAME,
        _Column("Type", "spec.type"),
        _Column("Port(s)", _each("spec.ports", "port")),
        _AGE,
    ],
    resources.EVENTS: [
        _Column("Last Seen", lambda row: row.since("series.lastObservedTime", "lastTimestamp", "eventTime")),
        _Column("Type", "type"),
        _Column("Reason", "reason"),
        _Column(
            "Object", lambda row: f"{row.at('involvedObject.kind').lower()}/{row.at('involvedObject.name')}"
        ),
        _Column("Message", "message"),
        _NAME._replace(wide=True),
    ],
    resources.PRIORITY_CLASSES: [
        _NAME,
        _Column("Value", "value"),
        _Column("Global-Default", lambda row: str(row.at("globalDefault", False)).lower()),
        _AGE,
        _Column("PreemptionPolicy", "preemptionPolicy"),
    ],
    resources.WORKLOADS: [_NAME, _Column("Templates", _template_names), _AGE],
    resources.POD_GROUPS: _GROUP,
    resources.COMPOSITES: _GROUP,
    resources.COSCHEDULING_GROUPS: _GROUP,
    resources.VOLCANO_GROUPS: _GROUP,
    resources.KAI_GROUPS: _GROUP,
    resources.POD_GROUP_SETS: [
        _NAME,
        _Column("Pods", lambda row: sum(group["spec"]["replicas"] for group in row.at("spec.podGroups"))),
        _Column("Phase", _group_status),
        _AGE,
    ],
    resources.BUDGETS: [
        _NAME,
        _Column("Min Available", lambda row: row.at("spec.minAvailable", "N/A")),
        _Column("Max Unavailable", lambda row: row.at("spec.maxUnavailable", "N/A")),
        _Column("Allowed Disruptions", lambda row: row.at("status.disruptionsAllowed", 0)),
        _AGE,
    ],
    resources.JOBS: [
        _NAME,
        _Column("Status", _job_status),
        _Column(
            "Completions", lambda row: f"{row.at('status.succeeded', 0)}/{row.at('spec.completions', 1)}"
        ),
        _Column("Duration", _job_duration),
        _AGE,
        *_template(),
    ],
    resources.CLUSTER_QUEUES: [
        _NAME,
        _Column("Cohort", "spec.cohortName"),
        _Column("Active", _active),
        *_WORKLOAD_COUNTS,
        _Column("Used/Quota", _quota_use),
        _AGE,
        _Column("Strategy", "spec.queueingStrategy", wide=True),
        _Column("Share", "status.fairSharing.weightedShare", wide=True),
    ],
    resources.LOCAL_QUEUES: [
        _NAME,
        _Column("ClusterQueue", "spec.clusterQueue"),
        _Column("Active", _active),
        *_WORKLOAD_COUNTS,
        _AGE,
    ],
    resources.COHORTS: [_NAME, _Column("Parent", "spec.parentName"), _AGE],
    resources.RESOURCE_FLAVORS: [
        _NAME,
        _Column("Node Labels", _labels("spec.nodeLabels")),
        _Column("Topology", "spec.topologyName"),
        _AGE,
    ],
    resources.WORKLOAD_PRIORITY_CLASSES: [_NAME, _Column("Value", "value"), _AGE],
    resources.TOPOLOGIES: [_NAME, _Column("Levels", _each("spec.levels", "nodeLabel")), _AGE],
    resources.VOLCANO_QUEUES: [
        _NAME,
        _Column("Parent", "spec.parent"),
        _Column("State", "status.state"),
        _Column("Weight", "spec.weight"),
        _count("Pending", "status.pending"),
        _count("Running", "status.running"),
        _Column("Allocated", _labels("status.allocated")),
        _AGE,
    ],
    resources.RESOURCE_QUOTAS: [_NAME, _Column("Used/Hard", _hard_limits), _AGE],
    resources.LEASES: [_NAME, _Column("Holder", "spec.holderIdentity"), _AGE],
    resources.DEPLOYMENTS: [
        _NAME,
        _READY,
        _count("Up-to-date", "status.updatedReplicas"),
        _count("Available", "status.availableReplicas"),
        _AGE,
        *_template(),
    ],
    resources.REPLICA_SETS: _REPLICATED,
    resources.REPLICATION_CONTROLLERS: _REPLICATED,
    resources.STATEFUL_SETS: [_NAME, _READY, _AGE, *_template()],
    resources.DAEMON_SETS: [
        _NAME,
        _count("Desired", "status.desiredNumberScheduled"),
        _count("Current", "status.currentNumberScheduled"),
        _count("Ready", "status.numberReady"),
        _count("Up-to-date", "status.updatedNumberScheduled"),
        _count("Available", "status.numberAvailable"),
        _Column("Node Selector", _labels("spec.template.spec.nodeSelector")),
        _AGE,
        *_template(),
    ],
    resources.CONTROLLER_REVISIONS: [_NAME, _Column("Revision", "revision"), _AGE],
    resources.CRON_JOBS: [
        _NAME,
        _Column("Schedule", "spec.schedule"),
        _Column("Timezone", "spec.timeZone"),
        _Column("Suspend", "spec.suspend"),
        _Column("Active", lambda row: len(row.at("status.active", ()))),
        _AGE,
        *_template("spec.jobTemplate.spec.template"),
    ],
    resources.AUTOSCALERS: [
        _NAME,
        _Column(
            "Reference",
            lambda row: f"{row.at('spec.scaleTargetRef.kind')}/{row.at('spec.scaleTargetRef.name')}",
        ),
        _Column("MinPods", lambda row: row.at("spec.minReplicas", 1)),
        _Column("MaxPods", "spec.maxReplicas"),
        _count("Replicas", "status.currentReplicas"),
        _AGE,
    ],
    resources.CONFIG_MAPS: [_NAME, _DATA, _AGE],
    resources.SECRETS: [
        _NAME,
        _Column("Type", "type"),
        _Column("Data", lambda row: len(row.at("data", ()))),
        _AGE,
    ],
    resources.VOLUMES: [
        _NAME,
        _Column("Capacity", "spec.capacity.storage"),
        _Column("Reclaim Policy", "spec.persistentVolumeReclaimPolicy"),
        _Column("Status", "status.phase"),
        _Column("Claim", "spec.claimRef.name"),
        _STORAGE_CLASS,
        _AGE,
    ],
    resources.VOLUME_CLAIMS: [
        _NAME,
        _Column("Status", "status.phase"),
        _Column("Volume", "spec.volumeName"),
        _Column("Requested", "spec.resources.requests.storage"),
        _STORAGE_CLASS,
        _AGE,
    ],
    resources.RESOURCE_CLAIMS: [_NAME, _Column("State", _claim_state), _AGE],
    resources.RESOURCE_SLICES: [
        _NAME,
        _Column("Node", "spec.nodeName"),
        _Column("Driver", "spec.driver"),
        _Column("Pool", "spec.pool.name"),
        _AGE,
    ],
    resources.STORAGE_CLASSES: [
        _NAME,
        _Column("Provisioner", "provisioner"),
        _Column("ReclaimPolicy", "reclaimPolicy"),
        _Column("VolumeBindingMode", "volumeBindingMode"),
        _AGE,
    ],
    "rolebindings.rbac.authorization.k8s.io": _BINDING,
    "clusterrolebindings.rbac.authorization.k8s.io": _BINDING,
}


def table(
    resource: str, objects: list[tuple[Manifest, object]], metadata: Manifest, now_s: float
) -> Manifest:
    """`objects` pairs each stored manifest with what its row is to carry."""
    columns = _COLUMNS.get(resource, [_NAME, _AGE])
    rows = []
    for manifest, carried in objects:
        row = _Row(manifest, resource, now_s)
        cells = [row.at(item.cell) if isinstance(item.cell, str) else item.cell(row) for item in columns]
        rows.append({"cells": list(map(str, cells)), "object": carried})
    definitions = [
        {
            "name": column.name,
            "type": "string",
            "format": "name" if column.name == _NAME.name else "",
            "description": "",
            "priority": int(column.wide),
        }
        for column in columns
    ]
    header = {"kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": metadata}
    return header | {"columnDefinitions": definitions, "rows": rows}
