"""Conversion between the versions of a kind. Round trips lose nothing.

Input may not have been validated yet: what has an unexpected type is left for validation to refuse.
"""

from collections.abc import Callable
from typing import Any

from muster_core.model.resources import (
    AUTOSCALERS,
    CLUSTER_QUEUES,
    LOCAL_QUEUES,
    POD_GROUPS,
    WORKLOADS,
    Manifest,
    Resource,
)

_Convert = Callable[[Any], Any]


def _at(name: str, convert: _Convert = lambda value: value, rename: str = "") -> _Convert:
    def apply(value: Any) -> Any:
        if not isinstance(value, dict) or value.get(name) is None:
            return value
        return {key: item for key, item in value.items() if key != name} | {
            rename or name: convert(value[name])
        }

    return apply


def _each(convert: _Convert) -> _Convert:
    return lambda value: [convert(item) for item in value] if isinstance(value, list) else value


def _both(first: _Convert, second: _Convert) -> _Convert:
    return lambda value: second(first(value))


def _swap(*pairs: tuple[Any, Any]) -> _Convert:
    return lambda value: next((after for before, after in pairs if before == value), value)


def _condition(before: str, after: str) -> _Convert:
    return _at("status", _at("conditions", _each(_at("type", _swap((before, after))))))


def _link_up(link: Any) -> Any:
    inner = link.get("workload", link) if isinstance(link, dict) else link
    return _at("podGroupTemplateName", rename="templateName")(inner)


def _link_down(link: Any) -> Any:
    return {"workload": _at("templateName", rename="podGroupTemplateName")(link)}


def _cpu_metrics(percent: Any) -> Any:
    target = {"type": "Utilization", "averageUtilization": percent}
    return [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]


def _cpu_target(spec: Any) -> Any:
    """Metrics that v1 has no field for stay as they are."""
    match spec:
        case {"metrics": [{"resource": {"name": "cpu", "target": {"averageUtilization": percent}}}]}:
            return _at("metrics", lambda _: percent, _CPU_TARGET)(spec)
    return spec


def _checks_up(names: Any) -> Any:
    return {"admissionChecks": _each(lambda name: {"name": name})(names)}


_FUNGIBILITY_UP = _both(
    _at("whenCanBorrow", _swap(("Borrow", "MayStopSearch"))),
    _at("whenCanPreempt", _swap(("Preempt", "MayStopSearch"))),
)
_QUEUE_UP = _both(
    _both(_at("cohort", rename="cohortName"), _at("flavorFungibility", _FUNGIBILITY_UP)),
    _at("admissionChecks", _checks_up, "admissionChecksStrategy"),
)
_CPU_TARGET = "targetCPUUtilizationPercentage"
_MODE_UP = _at("disruptionMode", _swap(("Pod", {"single": {}}), ("PodGroup", {"all": {}})))
_MODE_DOWN = _at("disruptionMode", lambda mode: "PodGroup" if "all" in mode else "Pod")

# (to the storage version, from it). Versions that are not listed differ in apiVersion alone.
_CONVERSIONS: dict[tuple[str, str], tuple[_Convert, _Convert]] = {
    (AUTOSCALERS, "v1"): (_at("spec", _at(_CPU_TARGET, _cpu_metrics, "metrics")), _at("spec", _cpu_target)),
    (CLUSTER_QUEUES, "v1beta1"): (_at("spec", _QUEUE_UP), _at("spec", _at("cohortName", rename="cohort"))),
    (LOCAL_QUEUES, "v1beta1"): (
        _at("status", _at("flavorUsage", rename="flavorsUsage")),
        _at("status", _at("flavorsUsage", rename="flavorUsage")),
    ),
    (WORKLOADS, "v1alpha1"): (
        _at("spec", _at("podGroups", _each(_at("policy", rename="schedulingPolicy")), "podGroupTemplates")),
        _at("spec", _at("podGroupTemplates", _each(_at("schedulingPolicy", rename="policy")), "podGroups")),
    ),
    (WORKLOADS, "v1alpha2"): (
        _at("spec", _at("podGroupTemplates", _each(_MODE_UP))),
        _at("spec", _at("podGroupTemplates", _each(_MODE_DOWN))),
    ),
    (POD_GROUPS, "v1alpha2"): (
        _both(
            _at("spec", _both(_MODE_UP, _at("podGroupTemplateRef", _link_up, "workloadRef"))),
            _condition("PodGroupScheduled", "PodGroupInitiallyScheduled"),
        ),
        _both(
            _at("spec", _both(_MODE_DOWN, _at("workloadRef", _link_down, "podGroupTemplateRef"))),
            _condition("PodGroupInitiallyScheduled", "PodGroupScheduled"),
        ),
    ),
}


def version_of(resource: Resource, manifest: Manifest) -> str:
    return str(manifest.get("apiVersion") or resource.versions[0]).rpartition("/")[2]


def to_storage(resource: Resource, manifest: Manifest) -> Manifest:
    version = version_of(resource, manifest)
    if version not in resource.versions[1:]:
        return manifest
    if conversion := _CONVERSIONS.get((resource.name, version)):
        manifest = conversion[0](manifest)
    return manifest | {"apiVersion": resource.api_version()}


def to_version(resource: Resource, stored: Manifest, version: str) -> Manifest:
    if version == resource.versions[0]:
        return stored
    if conversion := _CONVERSIONS.get((resource.name, version)):
        stored = conversion[1](stored)
    return stored | {"apiVersion": resource.api_version(version)}
