"""Every stored kind: its fields, the form of its name, and its rule for updates."""

from collections.abc import Callable
from typing import NamedTuple

from muster_core.model import resources
from muster_core.model.admission import (
    apps,
    devices,
    groups,
    jobs,
    limits,
    operators,
    pods,
    queues,
    stored_data,
    volumes,
)
from muster_core.model.admission.meta import (
    CONDITIONS,
    EFFECT,
    LABEL_KEY,
    LABEL_SELECTOR,
    LABEL_VALUE,
    LABELS,
    METADATA,
    PREEMPTION_POLICY,
    QUANTITIES,
    dns_label,
    label_value,
    path_segment,
    subdomain,
)
from muster_core.model.admission.pod_spec import POD_SPEC, POD_STATUS
from muster_core.model.admission.schema import (
    ANY_OBJECT,
    BOOLEAN,
    COUNT,
    INT32,
    TEXT,
    TIME,
    Cached,
    CountOrPercent,
    Field,
    Format,
    Integer,
    List,
    Object,
    Problems,
)
from muster_core.model.resources import Manifest


class Kind(NamedTuple):
    body: Object  # everything but metadata and status
    status: Field | None = None
    name: Format = subdomain
    check_change: Callable[[Manifest, Manifest, Problems], None] | None = None  # of the spec
    check_object_change: Callable[[Manifest, Manifest, Problems], None] | None = None  # if it has no spec
    first_status: Manifest = {}


def _spec(spec: Field) -> Object:
    return Object({"spec": spec}, defaults={"spec": {}})


def _frozen(old: Manifest, new: Manifest, problems: Problems) -> None:
    problems.immutable("spec", old, new, old | new)


def _check_taints(spec: Manifest, path: str, problems: Problems) -> None:
    seen = set()
    for index, taint in enumerate(spec.get("taints", ())):
        if (pair := (taint["key"], taint["effect"])) in seen:
            problems.duplicate(f"{path}.taints[{index}]", taint)
        seen.add(pair)


def _default_allocatable(status: Manifest, path: str, problems: Problems) -> None:
    if "capacity" in status and not status.get("allocatable"):
        status["allocatable"] = status["capacity"]


def _check_budget(spec: Manifest, path: str, problems: Problems) -> None:
    if "minAvailable" in spec and "maxUnavailable" in spec:
        problems.invalid(path, spec, "minAvailable and maxUnavailable cannot be both set")


_TAINT = Object(
    {"key": LABEL_KEY, "value": LABEL_VALUE, "effect": EFFECT, "timeAdded": TIME}, required=("key", "effect")
)
_NODE_SPEC = Object({"unschedulable": BOOLEAN, "taints": List(_TAINT)}, rule=_check_taints)
_NODE_STATUS = Object(
    {
        "capacity": QUANTITIES,
        "allocatable": QUANTITIES,
        "conditions": CONDITIONS,
        "phase": TEXT,
        "images": List(Object({"names": List(TEXT), "sizeBytes": Integer(0, 2**50, bits=64)})),
        "addresses": List(Object({"type": TEXT, "address": TEXT}), merge_key="type"),
        "nodeInfo": Object(
            dict.fromkeys(("kubeletVersion", "osImage", "kernelVersion", "containerRuntimeVersion"), TEXT)
        ),
    },
    rule=_default_allocatable,
)
_SERVICE_PORT = Object({"port": Integer(1, 65535), "protocol": TEXT}, required=("port",))
_SERVICE_SPEC = Object(
    {"selector": LABELS, "type": TEXT, "clusterIP": TEXT, "ports": List(_SERVICE_PORT, merge_key="port")},
    defaults={"type": "ClusterIP"},
)
_EVENT = Object(
    {
        **dict.fromkeys(("reason", "message", "type", "action"), TEXT),
        **dict.fromkeys(("reportingComponent", "reportingInstance"), TEXT),
        **dict.fromkeys(("firstTimestamp", "lastTimestamp", "eventTime"), TIME),
        "count": COUNT,
        "involvedObject": Object(dict.fromkeys(("apiVersion", "kind", "namespace", "name", "uid"), TEXT)),
        "source": Object({"component": TEXT, "host": TEXT}),
        "series": Object({"count": COUNT, "lastObservedTime": TIME}),
    },
    defaults={"involvedObject": {}},
)
_PRIORITY_CLASS = Object(
    {"value": INT32, "globalDefault": BOOLEAN, "description": TEXT, "preemptionPolicy": PREEMPTION_POLICY},
    defaults={"value": 0, "preemptionPolicy": "PreemptLowerPriority"},
)
_BUDGET_SPEC = Object(
    {"selector": LABEL_SELECTOR, "minAvailable": CountOrPercent(), "maxUnavailable": CountOrPercent()},
    rule=_check_budget,
)
_BUDGET_STATUS = Object(
    dict.fromkeys(("currentHealthy", "desiredHealthy", "disruptionsAllowed", "expectedPods"), COUNT)
    | {"conditions": CONDITIONS}
)
_LEASE_SPEC = Object(
    {
        "holderIdentity": TEXT,
        "leaseDurationSeconds": Integer(1),
        "leaseTransitions": COUNT,
        "acquireTime": TIME,
        "renewTime": TIME,
    }
)
_DIALECT = Kind(_spec(groups.DIALECT_SPEC), groups.GROUP_STATUS)
_ANY_STATUS = Object({"conditions": CONDITIONS})
_PENDING = {"phase": "Pending"}


def _unread(resource: resources.Resource) -> Kind:
    """A kind of which nothing reads more than the metadata. Names such as system:node are RBAC's."""
    free_name = resource.group in ("rbac.authorization.k8s.io", "certificates.k8s.io")
    name = path_segment if free_name or resource.kind in ("IPAddress", "APIService") else subdomain
    return Kind(ANY_OBJECT, _ANY_STATUS if resource.has_status else None, name)


KINDS = {name: _unread(resource) for name, resource in resources.RESOURCES.items()} | {
    resources.NAMESPACES: Kind(
        _spec(Object({"finalizers": List(TEXT)})),
        groups.GROUP_STATUS,
        dns_label,
        first_status={"phase": "Active"},
    ),
    resources.NODES: Kind(_spec(_NODE_SPEC), _NODE_STATUS),
    resources.PODS: Kind(_spec(POD_SPEC), POD_STATUS, check_change=pods.check_pod_change),
    resources.SERVICES: Kind(_spec(_SERVICE_SPEC), groups.GROUP_STATUS, dns_label),
    resources.EVENTS: Kind(_EVENT, name=path_segment),
    resources.PRIORITY_CLASSES: Kind(_PRIORITY_CLASS),
    resources.WORKLOADS: Kind(_spec(Cached(groups.WORKLOAD_SPEC)), check_change=groups.check_workload_change),
    resources.POD_GROUPS: Kind(
        _spec(Cached(groups.POD_GROUP_SPEC)), groups.GROUP_STATUS, check_change=groups.check_pod_group_change
    ),
    resources.COMPOSITES: Kind(_spec(groups.COMPOSITE_SPEC), groups.GROUP_STATUS, check_change=_frozen),
    resources.COSCHEDULING_GROUPS: _DIALECT,
    resources.VOLCANO_GROUPS: _DIALECT,
    resources.KAI_GROUPS: _DIALECT,
    resources.POD_GROUP_SETS: Kind(
        _spec(groups.POD_GROUP_SET_SPEC),
        groups.POD_GROUP_SET_STATUS,
        # Its pods are called <set>-<group>-<index>, which has to be a name too.
        lambda name: subdomain(name) or ("must be no more than 180 characters" if len(name) > 180 else ""),
    ),
    resources.BUDGETS: Kind(_spec(_BUDGET_SPEC), _BUDGET_STATUS),
    resources.JOBS: Kind(
        _spec(jobs.JOB_SPEC),
        jobs.JOB_STATUS,
        lambda name: subdomain(name) or label_value(name),
        jobs.check_job_change,
    ),
    resources.LEASES: Kind(_spec(_LEASE_SPEC)),
    resources.DEPLOYMENTS: Kind(
        _spec(apps.DEPLOYMENT_SPEC), apps.STATUS, check_change=apps.check_selector_change
    ),
    resources.REPLICA_SETS: Kind(
        _spec(apps.REPLICA_SET_SPEC),
        apps.STATUS,
        check_change=apps.check_selector_change,
        first_status=apps.NO_REPLICAS,
    ),
    resources.STATEFUL_SETS: Kind(
        _spec(apps.STATEFUL_SET_SPEC),
        apps.STATUS,
        dns_label,
        apps.check_stateful_set_change,
        first_status=apps.NO_REPLICAS,
    ),
    resources.DAEMON_SETS: Kind(
        _spec(apps.DAEMON_SET_SPEC),
        apps.STATUS,
        check_change=apps.check_selector_change,
        first_status=apps.NO_DAEMONS,
    ),
    resources.REPLICATION_CONTROLLERS: Kind(
        _spec(apps.REPLICATION_CONTROLLER_SPEC), apps.STATUS, first_status=apps.NO_REPLICAS
    ),
    **{
        # Their names become the values of labels.
        name: Kind(_spec(spec), operators.STATUSES[name], lambda name: subdomain(name) or label_value(name))
        for name, spec in operators.SPECS.items()
    },
    resources.CLUSTER_QUEUES: Kind(_spec(queues.CLUSTER_QUEUE_SPEC), queues.STATUS),
    resources.LOCAL_QUEUES: Kind(
        _spec(queues.LOCAL_QUEUE_SPEC), queues.STATUS, check_change=queues.check_local_queue_change
    ),
    resources.COHORTS: Kind(_spec(queues.COHORT_SPEC), queues.STATUS),
    resources.RESOURCE_FLAVORS: Kind(_spec(queues.FLAVOR_SPEC)),
    resources.WORKLOAD_PRIORITY_CLASSES: Kind(queues.WORKLOAD_PRIORITY_CLASS),
    resources.TOPOLOGIES: Kind(_spec(queues.TOPOLOGY_SPEC)),
    resources.VOLCANO_QUEUES: Kind(_spec(queues.VOLCANO_QUEUE_SPEC), queues.VOLCANO_QUEUE_STATUS),
    resources.RESOURCE_QUOTAS: Kind(_spec(limits.RESOURCE_QUOTA_SPEC), limits.RESOURCE_QUOTA_STATUS),
    resources.LIMIT_RANGES: Kind(_spec(limits.LIMIT_RANGE_SPEC)),
    resources.CONTROLLER_REVISIONS: Kind(Object({"revision": Integer(0, bits=64)}, defaults={"revision": 0})),
    resources.CRON_JOBS: Kind(_spec(apps.CRON_JOB_SPEC), apps.CRON_JOB_STATUS),
    resources.CONFIG_MAPS: Kind(stored_data.CONFIG_MAP, check_object_change=stored_data.check_immutable),
    resources.SECRETS: Kind(stored_data.SECRET, check_object_change=stored_data.check_secret_change),
    resources.VOLUMES: Kind(
        _spec(volumes.VOLUME_SPEC),
        volumes.STATUS,
        check_change=volumes.check_volume_change,
        first_status=_PENDING,
    ),
    resources.VOLUME_CLAIMS: Kind(
        _spec(volumes.CLAIM_SPEC),
        volumes.STATUS,
        check_change=volumes.check_claim_change,
        first_status=_PENDING,
    ),
    resources.STORAGE_CLASSES: Kind(volumes.STORAGE_CLASS),
    resources.DEVICE_CLASSES: Kind(_spec(devices.CLASS_SPEC)),
    resources.RESOURCE_CLAIMS: Kind(_spec(devices.CLAIM_SPEC), devices.CLAIM_STATUS, check_change=_frozen),
    resources.CLAIM_TEMPLATES: Kind(_spec(devices.TEMPLATE_SPEC), check_change=_frozen),
    resources.RESOURCE_SLICES: Kind(_spec(devices.SLICE_SPEC), check_change=devices.check_slice_change),
    resources.CSI_DRIVERS: Kind(_spec(volumes.DRIVER_SPEC)),
    resources.CSI_NODES: Kind(_spec(volumes.CSI_NODE_SPEC)),
    resources.STORAGE_CAPACITIES: Kind(volumes.CAPACITY),
    resources.VOLUME_ATTACHMENTS: Kind(_spec(volumes.ATTACHMENT_SPEC), _ANY_STATUS),
}

# Versions whose fields differ from the storage version's. In these, nothing of a policy may change.
OLD_BODIES = {
    (resources.CLUSTER_QUEUES, "v1beta1"): _spec(queues.V1BETA1_CLUSTER_QUEUE_SPEC),
    (resources.WORKLOADS, "v1alpha1"): _spec(groups.V1ALPHA1_WORKLOAD_SPEC),
    (resources.WORKLOADS, "v1alpha2"): _spec(groups.V1ALPHA2_WORKLOAD_SPEC),
    (resources.POD_GROUPS, "v1alpha2"): _spec(groups.V1ALPHA2_POD_GROUP_SPEC),
}


def schema_of(resource: str, version: str) -> Object:
    """All described fields of a kind in one version, for OpenAPI and for strategic merge patches."""
    kind = KINDS[resource]
    body = OLD_BODIES.get((resource, version), kind.body)
    fields = {"apiVersion": TEXT, "kind": TEXT, "metadata": METADATA, **body.fields}
    return Object(fields | ({"status": kind.status} if kind.status else {}))
