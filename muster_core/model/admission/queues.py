"""Kueue's kinds, and Volcano's Queue.

An object is refused only for what is wrong within it. What it lacks elsewhere, such as a flavor or a cohort,
makes its queue inactive instead.
"""

from muster_core.model.admission.meta import (
    CONDITIONS,
    EFFECT,
    LABEL_KEY,
    LABEL_SELECTOR,
    LABEL_VALUE,
    LABELS,
    QUANTITIES,
    SUBDOMAIN,
)
from muster_core.model.admission.pod_spec import POD_SPEC
from muster_core.model.admission.schema import (
    ANY_OBJECT,
    BOOLEAN,
    COUNT,
    INT32,
    INT64,
    TEXT,
    TIME,
    Choice,
    Integer,
    List,
    Object,
    Problems,
    Quantity,
)
from muster_core.model.quantity import parse_quantity
from muster_core.model.resources import Manifest

_HOSTNAME = "kubernetes.io/hostname"


def _check_lending_limit(quota: Manifest, path: str, problems: Problems) -> None:
    if parse_quantity(quota.get("lendingLimit", 0)) > parse_quantity(quota["nominalQuota"]):
        why = "must be less than or equal to the nominalQuota"
        problems.invalid(f"{path}.lendingLimit", quota["lendingLimit"], why)


def _check_group(group: Manifest, path: str, problems: Problems) -> None:
    for index, flavor in enumerate(group["flavors"]):
        names = [item["name"] for item in flavor["resources"]]
        if sorted(names) != sorted(group["coveredResources"]):
            problems.invalid(f"{path}.flavors[{index}].resources", names, "must match the coveredResources")


def _check_groups(spec: Manifest, path: str, problems: Problems) -> None:
    """A resource or a flavor belongs to one group."""
    seen = set()
    for index, group in enumerate(spec.get("resourceGroups", ())):
        members = [("coveredResources", name) for name in group["coveredResources"]]
        members += [("flavors", flavor["name"]) for flavor in group["flavors"]]
        for field, name in members:
            if (field, name) in seen:
                problems.duplicate(f"{path}.resourceGroups[{index}].{field}", name)
            seen.add((field, name))


def _check_cluster_queue(spec: Manifest, path: str, problems: Problems) -> None:
    _check_groups(spec, path, problems)
    if "cohort" in spec:
        problems.forbidden(f"{path}.cohort", "it is called cohortName in v1beta2")


def _check_preemption(preemption: Manifest, path: str, problems: Problems) -> None:
    if preemption["reclaimWithinCohort"] == "Never" and preemption["borrowWithinCohort"]["policy"] != "Never":
        problems.forbidden(f"{path}.borrowWithinCohort", "its policy must be Never if reclaimWithinCohort is")


def _check_fungibility(given: Manifest, path: str, problems: Problems) -> None:
    if "preference" in given and {given["whenCanBorrow"], given["whenCanPreempt"]} != {"TryNextFlavor"}:
        why = "can only be set when both whenCanBorrow and whenCanPreempt are TryNextFlavor"
        problems.forbidden(f"{path}.preference", why)


def _check_flavor(spec: Manifest, path: str, problems: Problems) -> None:
    if "topologyName" in spec and not spec.get("nodeLabels"):
        problems.required(f"{path}.nodeLabels", "at least one is required when topologyName is set")


def _check_levels(spec: Manifest, path: str, problems: Problems) -> None:
    if {"nodeLabel": _HOSTNAME} in spec["levels"][:-1]:
        problems.forbidden(f"{path}.levels", f"{_HOSTNAME} can only be the lowest level")


def _check_volcano_amounts(spec: Manifest, path: str, problems: Problems) -> None:
    amounts = {
        "guarantee.resource": spec.get("guarantee", {}).get("resource", {}),
        "deserved": spec.get("deserved", {}),
    }
    for field, given in amounts.items():
        for name, most in spec.get("capability", {}).items():
            if parse_quantity(given.get(name, 0)) > parse_quantity(most):
                problems.invalid(f"{path}.{field}[{name}]", given[name], "must not exceed the capability")


def check_local_queue_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    problems.immutable("spec", old, new, ("clusterQueue",))


_QUOTA = Object(
    {"name": LABEL_KEY} | dict.fromkeys(("nominalQuota", "borrowingLimit", "lendingLimit"), Quantity()),
    required=("name", "nominalQuota"),
    rule=_check_lending_limit,
)
_FLAVOR_QUOTAS = Object(
    {"name": SUBDOMAIN, "resources": List(_QUOTA, most=64)}, required=("name", "resources")
)
_GROUP = Object(
    {"coveredResources": List(LABEL_KEY, most=64), "flavors": List(_FLAVOR_QUOTAS, most=64)},
    required=("coveredResources", "flavors"),
    rule=_check_group,
)
_GROUPS = List(_GROUP, most=16)
_FAIR_SHARING = Object({"weight": Quantity()}, defaults={"weight": "1"})
_STOP_POLICY = Choice("None", "Hold", "HoldAndDrain")
_PREEMPTION = Object(
    {
        "reclaimWithinCohort": Choice("Never", "LowerPriority", "Any"),
        "withinClusterQueue": Choice("Never", "LowerPriority", "LowerOrNewerEqualPriority"),
        "borrowWithinCohort": Object(
            {"policy": Choice("Never", "LowerPriority"), "maxPriorityThreshold": INT32},
            defaults={"policy": "Never"},
        ),
    },
    defaults={"reclaimWithinCohort": "Never", "withinClusterQueue": "Never", "borrowWithinCohort": {}},
    rule=_check_preemption,
)
_SEARCH = ("MayStopSearch", "TryNextFlavor")
_FUNGIBILITY = Object(
    {
        **dict.fromkeys(("whenCanBorrow", "whenCanPreempt"), Choice(*_SEARCH)),
        "preference": Choice("BorrowingOverPreemption", "PreemptionOverBorrowing"),
    },
    defaults={"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
    rule=_check_fungibility,
)
_ADMISSION_CHECK = Object({"name": SUBDOMAIN, "onFlavors": List(SUBDOMAIN, most=64)}, required=("name",))
CLUSTER_QUEUE_SPEC = Object(
    {
        "cohortName": SUBDOMAIN,
        "resourceGroups": _GROUPS,
        "namespaceSelector": LABEL_SELECTOR,
        "queueingStrategy": Choice("StrictFIFO", "BestEffortFIFO"),
        "stopPolicy": _STOP_POLICY,
        "preemption": _PREEMPTION,
        "flavorFungibility": _FUNGIBILITY,
        "fairSharing": _FAIR_SHARING,
        "admissionScope": Object(
            {"admissionMode": Choice("UsageBasedAdmissionFairSharing", "NoAdmissionFairSharing")},
            required=("admissionMode",),
        ),
        "admissionChecksStrategy": Object({"admissionChecks": List(_ADMISSION_CHECK, most=64)}),
        "concurrentAdmissionPolicy": ANY_OBJECT,
    },
    defaults={
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
        "preemption": {},
        "flavorFungibility": {},
    },
    rule=_check_cluster_queue,
)
V1BETA1_CLUSTER_QUEUE_SPEC = Object(
    {name: field for name, field in CLUSTER_QUEUE_SPEC.fields.items() if name != "cohortName"}
    | {
        "cohort": SUBDOMAIN,
        "admissionChecks": List(SUBDOMAIN, most=64),
        "flavorFungibility": Object(
            {
                **_FUNGIBILITY.fields,
                "whenCanBorrow": Choice(*_SEARCH, "Borrow"),
                "whenCanPreempt": Choice(*_SEARCH, "Preempt"),
            }
        ),
    },
)
LOCAL_QUEUE_SPEC = Object(
    {"clusterQueue": SUBDOMAIN, "stopPolicy": _STOP_POLICY, "fairSharing": _FAIR_SHARING},
    defaults={"stopPolicy": "None"},
)
COHORT_SPEC = Object(
    {"parentName": SUBDOMAIN, "resourceGroups": _GROUPS, "fairSharing": _FAIR_SHARING}, rule=_check_groups
)
_TAINT = Object(
    {"key": LABEL_KEY, "value": LABEL_VALUE, "effect": EFFECT, "timeAdded": TIME}, required=("key", "effect")
)
FLAVOR_SPEC = Object(
    {
        "nodeLabels": LABELS,
        "nodeTaints": List(_TAINT, most=8),
        "tolerations": POD_SPEC.fields["tolerations"],
        "topologyName": SUBDOMAIN,
    },
    rule=_check_flavor,
)
WORKLOAD_PRIORITY_CLASS = Object({"value": INT32, "description": TEXT}, required=("value",))
_LEVEL = Object({"nodeLabel": LABEL_KEY}, required=("nodeLabel",))
TOPOLOGY_SPEC = Object(
    {"levels": List(_LEVEL, merge_key="nodeLabel", unique=True, most=16)},
    required=("levels",),
    rule=_check_levels,
)

_USED = Object({"name": TEXT, "total": Quantity(), "borrowed": Quantity()}, required=("name",))
_USAGE = List(Object({"name": TEXT, "resources": List(_USED)}, required=("name", "resources")))
STATUS = Object(
    {
        "conditions": CONDITIONS,
        **dict.fromkeys(("pendingWorkloads", "reservingWorkloads", "admittedWorkloads"), COUNT),
        **dict.fromkeys(("flavorsReservation", "flavorsUsage"), _USAGE),
        "fairSharing": Object({"weightedShare": INT64}),
    }
)

VOLCANO_QUEUE_SPEC = Object(
    {
        "weight": Integer(1, 65535),
        "priority": INT32,
        "reclaimable": BOOLEAN,
        "parent": SUBDOMAIN,
        "capability": QUANTITIES,
        "deserved": QUANTITIES,
        "guarantee": Object({"resource": QUANTITIES}),
    },
    defaults={"weight": 1, "reclaimable": True},
    rule=_check_volcano_amounts,
)
VOLCANO_QUEUE_STATUS = Object(
    {"state": TEXT, "allocated": QUANTITIES, "conditions": CONDITIONS, "pending": COUNT, "running": COUNT}
)
