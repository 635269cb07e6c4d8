"""The fields of a pod's spec and status."""

from muster_core.model.admission.meta import (
    CONDITIONS,
    DNS_LABEL,
    EFFECT,
    LABEL_KEY,
    LABEL_SELECTOR,
    LABEL_VALUE,
    LABELS,
    PREEMPTION_POLICY,
    QUANTITIES,
    SUBDOMAIN,
)
from muster_core.model.admission.node_selector import NODE_SELECTOR as NODE_SELECTOR
from muster_core.model.admission.node_selector import NODE_TERM
from muster_core.model.admission.schema import (
    BOOLEAN,
    COUNT,
    INT32,
    INT32_MAX,
    INT64,
    TEXT,
    TIME,
    Cached,
    Choice,
    Field,
    Integer,
    List,
    Object,
    Problems,
)
from muster_core.model.admission.volumes import SOURCES
from muster_core.model.quantity import parse_quantity
from muster_core.model.resources import Manifest

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_STANDARD = ("cpu", "memory", "ephemeral-storage")


def _check_resources(resources: Manifest, path: str, problems: Problems) -> None:
    requests, limits = resources.get("requests", {}), resources.get("limits", {})
    for side, quantities in (("limits", limits), ("requests", requests)):
        for name, value in quantities.items():
            if "/" not in name and name not in _STANDARD and not name.startswith("hugepages-"):
                problems.invalid(f"{path}.{side}[{name}]", name, "must be a standard resource for containers")
            elif "/" in name and "kubernetes.io/" not in name and parse_quantity(value).denominator != 1:
                problems.invalid(f"{path}.{side}[{name}]", value, "must be an integer")
    for name, value in requests.items():
        limit = limits.get(name, value)
        if name in _STANDARD or "kubernetes.io/" in name:
            if parse_quantity(value) > parse_quantity(limit):
                why = f"must be less than or equal to {name} limit of {limit}"
                problems.invalid(f"{path}.requests", value, why)
        elif parse_quantity(value) != parse_quantity(limit):
            problems.invalid(f"{path}.requests", value, f"must be equal to {name} limit of {limit}")


def _check_toleration(item: Manifest, path: str, problems: Problems) -> None:
    operator = item.get("operator", "")
    if "key" not in item and operator != "Exists":
        why = 'operator must be Exists when `key` is empty, which means "match all values and all keys"'
        problems.invalid(f"{path}.operator", operator, why)
    if operator == "Exists" and "value" in item:
        problems.invalid(f"{path}.operator", item["value"], "value must be empty when `operator` is 'Exists'")
    if "tolerationSeconds" in item and item.get("effect") != "NoExecute":
        why = "effect must be 'NoExecute' when `tolerationSeconds` is set"
        problems.invalid(f"{path}.effect", item.get("effect", ""), why)


def _check_label_keys(item: Manifest, path: str, problems: Problems) -> None:
    for name in ("matchLabelKeys", "mismatchLabelKeys"):
        if item.get(name) and "labelSelector" not in item:
            problems.forbidden(f"{path}.{name}", "must not be specified when labelSelector is not set")


def _check_spread(item: Manifest, path: str, problems: Problems) -> None:
    _check_label_keys(item, path, problems)
    if "minDomains" in item and item["whenUnsatisfiable"] != "DoNotSchedule":
        why = "can only use minDomains if whenUnsatisfiable=DoNotSchedule, not ScheduleAnyway"
        problems.invalid(f"{path}.minDomains", item["minDomains"], why)


def _check_spec(spec: Manifest, path: str, problems: Problems) -> None:
    names = {container["name"] for container in spec["containers"]}
    for index, container in enumerate(spec.get("initContainers", ())):
        if container["name"] in names:
            problems.duplicate(f"{path}.initContainers[{index}].name", container["name"])
    seen = set()
    for index, item in enumerate(spec.get("topologySpreadConstraints", ())):
        pair = f"{{{item['topologyKey']}, {item['whenUnsatisfiable']}}}"
        if pair in seen:
            where = f"{path}.topologySpreadConstraints[{index}].{{topologyKey, whenUnsatisfiable}}"
            problems.duplicate(where, pair)
        seen.add(pair)
    check_placement(spec, path, problems)


def check_placement(spec: Manifest, path: str, problems: Problems) -> None:
    if "nodeName" in spec and spec.get("schedulingGates"):
        problems.forbidden(f"{path}.nodeName", "cannot be set until all schedulingGates have been cleared")
    if "workloadRef" in spec and "schedulingGroup" in spec:
        problems.forbidden(f"{path}.workloadRef", "may not be set together with schedulingGroup")


def _weighted(name: str, term: Field) -> List:
    return List(Object({"weight": Integer(1, 100), name: term}, required=("weight", name)))


def _named(fields: dict[str, Field], name: Field = TEXT, *, unique: bool = True) -> List:
    return List(Object({"name": name, **fields}, required=("name",)), merge_key="name", unique=unique)


_RESOURCES = Object({"requests": QUANTITIES, "limits": QUANTITIES}, rule=_check_resources)
_PORT = Object(
    {
        "name": TEXT,
        "containerPort": Integer(1, 65535),
        "hostPort": Integer(0, 65535),
        "hostIP": TEXT,
        "protocol": Choice("SCTP", "TCP", "UDP"),
    },
    required=("containerPort",),
    defaults={"protocol": "TCP"},
)
_CONTAINER = Object(
    {
        "name": DNS_LABEL,
        "image": TEXT,
        "command": List(TEXT),
        "args": List(TEXT),
        "env": _named({"value": TEXT}, unique=False),
        "volumeMounts": List(Object({"mountPath": TEXT}, required=("mountPath",)), merge_key="mountPath"),
        "ports": List(_PORT, merge_key="containerPort"),
        "resources": _RESOURCES,
        "restartPolicy": Choice("Always", "Never", "OnFailure"),
    },
    required=("name", "image"),
)
_BY_LABELS: dict[str, Field] = {
    "topologyKey": LABEL_KEY,
    "labelSelector": LABEL_SELECTOR,
    "matchLabelKeys": List(LABEL_KEY),
    "mismatchLabelKeys": List(LABEL_KEY),
}
_POD_TERM = Object(
    _BY_LABELS | {"namespaces": List(DNS_LABEL), "namespaceSelector": LABEL_SELECTOR},
    required=("topologyKey",),
    rule=_check_label_keys,
)
_POD_RULES = Object({REQUIRED: List(_POD_TERM), PREFERRED: _weighted("podAffinityTerm", _POD_TERM)})
_NODE_RULES = Object(
    {
        REQUIRED: NODE_SELECTOR,
        PREFERRED: _weighted("preference", NODE_TERM),
    }
)
_SPREAD = Object(
    _BY_LABELS
    | {
        "maxSkew": Integer(1),
        "minDomains": Integer(1),
        "whenUnsatisfiable": Choice("DoNotSchedule", "ScheduleAnyway"),
        "nodeAffinityPolicy": Choice("Honor", "Ignore"),
        "nodeTaintsPolicy": Choice("Honor", "Ignore"),
    },
    required=("maxSkew", "topologyKey", "whenUnsatisfiable"),
    rule=_check_spread,
)
_TOLERATION = Object(
    {
        "key": LABEL_KEY,
        "operator": Choice("Equal", "Exists"),
        "value": LABEL_VALUE,
        "effect": EFFECT,
        "tolerationSeconds": INT64,
    },
    rule=_check_toleration,
)

# What differs between the pods of one template.
IDENTITY: dict[str, Field] = {
    "schedulingGroup": Object({"podGroupName": SUBDOMAIN}, required=("podGroupName",)),
    "workloadRef": Object(
        {"name": SUBDOMAIN, "podGroup": DNS_LABEL, "podGroupReplicaKey": DNS_LABEL},
        required=("name", "podGroup"),
    ),
    "nodeName": SUBDOMAIN,
    "hostname": DNS_LABEL,
    "activeDeadlineSeconds": Integer(1, INT32_MAX, bits=64),
}
POD_SPEC = Object(
    IDENTITY
    | {
        "containers": List(_CONTAINER, merge_key="name", unique=True),
        "initContainers": List(_CONTAINER, merge_key="name", unique=True),
        "resources": _RESOURCES,
        "overhead": QUANTITIES,
        "nodeSelector": LABELS,
        "affinity": Object(
            {"nodeAffinity": _NODE_RULES, "podAffinity": _POD_RULES, "podAntiAffinity": _POD_RULES}
        ),
        "topologySpreadConstraints": List(_SPREAD, merge_key="topologyKey"),
        "tolerations": List(_TOLERATION),
        "schedulingGates": _named({}, LABEL_KEY),
        "schedulerName": TEXT,
        "priority": INT32,
        "priorityClassName": SUBDOMAIN,
        "preemptionPolicy": PREEMPTION_POLICY,
        "restartPolicy": Choice("Always", "OnFailure", "Never"),
        "terminationGracePeriodSeconds": Integer(0, INT32_MAX, bits=64),
        "hostNetwork": BOOLEAN,
        "volumes": _named(SOURCES),
        "resourceClaims": _named({"resourceClaimName": SUBDOMAIN, "resourceClaimTemplateName": SUBDOMAIN}),
    },
    required=("containers",),
    defaults={
        "schedulerName": "default-scheduler",
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
    },
    rule=_check_spec,
)

_STATE = Object(
    {
        "waiting": Object({"reason": TEXT}),
        "running": Object({"startedAt": TIME}),
        "terminated": Object({"reason": TEXT, "exitCode": INT32, "startedAt": TIME, "finishedAt": TIME}),
    }
)
_CONTAINER_STATUSES = Cached(
    List(Object({"name": TEXT, "ready": BOOLEAN, "restartCount": COUNT, "state": _STATE}))
)
POD_STATUS = Object(
    {
        **dict.fromkeys(("reason", "message", "qosClass", "hostIP", "podIP"), TEXT),
        "phase": Choice("Pending", "Running", "Succeeded", "Failed", "Unknown"),
        "conditions": CONDITIONS,
        "nominatedNodeName": SUBDOMAIN,
        "startTime": TIME,
        "containerStatuses": _CONTAINER_STATUSES,
        "initContainerStatuses": _CONTAINER_STATUSES,
        "resourceClaimStatuses": _named({"resourceClaimName": SUBDOMAIN}),
    },
    defaults={"phase": "Pending"},
)
