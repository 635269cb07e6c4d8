"""Reads Kueue's kinds, in the version that Muster stores."""

from msgspec.structs import replace

from muster_core.model.quantity import amount, parse_quantity
from muster_core.model.quota.specs import (
    HOLD,
    HOLD_AND_DRAIN,
    NEVER,
    Flavor,
    FlavorResource,
    Inactive,
    Limits,
    LocalQueue,
    QueueSpec,
    ResourceGroup,
)
from muster_core.model.resources import Manifest
from muster_core.model.selectors import Taint, Toleration, label_selector

_UNMODELLED = ("admissionChecksStrategy", "concurrentAdmissionPolicy")


def read_cluster_queue(manifest: Manifest) -> QueueSpec:
    spec = manifest.get("spec") or {}
    preemption, fungibility = spec.get("preemption") or {}, spec.get("flavorFungibility") or {}
    to_borrow, scope = preemption.get("borrowWithinCohort") or {}, spec.get("admissionScope") or {}
    return replace(
        _read_quota(spec, spec.get("cohortName") or ""),
        namespaces=label_selector(spec.get("namespaceSelector")),
        strict=spec.get("queueingStrategy") == "StrictFIFO",
        stop=_stop(spec),
        within_queue=preemption.get("withinClusterQueue") or NEVER,
        reclaim=preemption.get("reclaimWithinCohort") or NEVER,
        preempts_to_borrow=to_borrow.get("policy") == "LowerPriority",
        borrow_threshold=to_borrow.get("maxPriorityThreshold"),
        stops_at_borrowing=fungibility.get("whenCanBorrow") != "TryNextFlavor",
        stops_at_preempting=fungibility.get("whenCanPreempt") == "MayStopSearch",
        prefers_preempting=fungibility.get("preference") == "PreemptionOverBorrowing",
        by_recent_use=scope.get("admissionMode") == "UsageBasedAdmissionFairSharing",
        unmodelled=tuple(f"spec.{name}" for name in _UNMODELLED if spec.get(name)),
    )


def read_cohort(manifest: Manifest) -> QueueSpec:
    spec = manifest.get("spec") or {}
    return _read_quota(spec, spec.get("parentName") or "")


def read_local_queue(manifest: Manifest) -> LocalQueue:
    spec = manifest.get("spec") or {}
    return LocalQueue(spec.get("clusterQueue") or "", _stop(spec), _weight(spec))


def read_flavor(manifest: Manifest) -> Flavor:
    spec = manifest.get("spec") or {}
    return Flavor(
        spec.get("nodeLabels") or {},
        tuple(
            Taint(item["key"], item.get("value") or "", item["effect"])
            for item in spec.get("nodeTaints") or ()
        ),
        tuple(map(Toleration.parse, spec.get("tolerations") or ())),
        spec.get("topologyName") or "",
    )


def read_topology(manifest: Manifest) -> tuple[str, ...]:
    """Its label keys, widest first."""
    return tuple(level["nodeLabel"] for level in (manifest.get("spec") or {}).get("levels") or ())


def read_priority_class(manifest: Manifest) -> int:
    return int(manifest.get("value") or 0)


def _read_quota(spec: Manifest, parent: str) -> QueueSpec:
    limits: dict[FlavorResource, Limits] = {}
    groups = []
    for group in spec.get("resourceGroups") or ():
        flavors = group.get("flavors") or ()
        names = tuple(flavor["name"] for flavor in flavors)
        groups.append(ResourceGroup(tuple(group.get("coveredResources") or ()), names))
        for flavor in flavors:
            for item in flavor.get("resources") or ():
                limits[flavor["name"], item["name"]] = _read_limits(item)
    invalid = None
    if not parent and any((item.borrowing, item.lending) != (None, None) for item in limits.values()):
        invalid = Inactive("LimitWithoutCohort", "a borrowingLimit or a lendingLimit needs a cohort above it")
    return QueueSpec(parent, limits, tuple(groups), _weight(spec), invalid=invalid)


def _read_limits(item: Manifest) -> Limits:
    nominal, borrowing, lending = (
        None if item.get(field) is None else amount(item["name"], item[field])
        for field in ("nominalQuota", "borrowingLimit", "lendingLimit")
    )
    return Limits(nominal or 0, borrowing, lending)


def _weight(spec: Manifest) -> float:
    weight = (spec.get("fairSharing") or {}).get("weight")
    return 1.0 if weight is None else float(parse_quantity(weight))


def _stop(spec: Manifest) -> str:
    return str(spec["stopPolicy"]) if spec.get("stopPolicy") in (HOLD, HOLD_AND_DRAIN) else ""
