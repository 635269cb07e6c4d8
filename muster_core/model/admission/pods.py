"""What a pod gets on creation, which a pod template does not, and what may change afterwards."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from muster_core.model.admission.pod_spec import IDENTITY, POD_SPEC, PREFERRED, REQUIRED, check_placement
from muster_core.model.admission.schema import Cached, Field, Object, Problems
from muster_core.model.quantity import format_amount, parse_quantity
from muster_core.model.requests import effective_requests
from muster_core.model.resources import Manifest

_GATED = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "SchedulingGated",
    "message": "Scheduling is blocked due to non-empty scheduling gates",
}
_MUTABLE = ("activeDeadlineSeconds", "tolerations", "schedulingGates")
_FROZEN = (
    "pod updates may not change fields other than `spec.containers[*].image`,"
    "`spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,"
    "`spec.tolerations` (only additions to existing tolerations),`spec.schedulingGates` (only deletions)"
)


class _Template(Field):
    """Cleans a spec without its identity into (spec, first status, whether it uses matchLabelKeys)."""

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        before = len(problems)
        spec = POD_SPEC.clean(value, path, problems)
        if len(problems) > before:
            return spec, {}, False
        _default_resources(spec)
        status = _first_status(_qos_class(spec), bool(spec.get("schedulingGates")))
        keyed = any(item.get("matchLabelKeys") or item.get("mismatchLabelKeys") for item in _selecting(spec))
        return spec, status, keyed


_TEMPLATE = Cached(_Template())
# Pods of one template often have claims of their own.
_IDENTITY = Object(IDENTITY | {"volumes": Cached(POD_SPEC.fields["volumes"])})


def clean_pod_spec(given: Any, labels: Mapping[str, str], problems: Problems) -> tuple[Manifest, Manifest]:
    """The defaulted spec, whose top level alone is the caller's to change, and the pod's first status."""
    if type(given) is not dict:
        return POD_SPEC.clean({} if given is None else given, "spec", problems), {}
    rest = given.copy()
    identity = {name: rest.pop(name) for name in _IDENTITY.fields if name in rest}
    shared, status, keyed = _TEMPLATE.clean(rest, "spec", problems)
    if keyed:
        shared = POD_SPEC.clean(shared, "spec", problems)  # a deep enough copy
        for item in _selecting(shared):
            _merge_label_keys(item, labels)
    if not identity:
        return shared.copy(), status
    spec = shared | _IDENTITY.clean(identity, "spec", problems)
    check_placement(spec, "spec", problems)
    return spec, status


def _default_resources(spec: Manifest) -> None:
    for container in _containers(spec):
        resources = container.get("resources", {})
        if resources.get("limits"):
            resources["requests"] = resources["limits"] | resources.get("requests", {})
        if spec.get("hostNetwork"):
            for port in container.get("ports", ()):
                port["hostPort"] = port.get("hostPort") or port["containerPort"]
    whole = spec.get("resources", {})
    if whole.get("limits"):
        asked = effective_requests({name: spec.get(name) for name in ("containers", "initContainers")})
        summed = {name: format_amount(name, asked[name]) for name in ("cpu", "memory") if name in asked}
        whole["requests"] = whole["limits"] | summed | whole.get("requests", {})


def _containers(spec: Manifest) -> list[Manifest]:
    return [*spec.get("initContainers", ()), *spec["containers"]]


def _qos_class(spec: Manifest) -> str:
    parts = (
        [spec["resources"]] if spec.get("resources") else [c.get("resources", {}) for c in _containers(spec)]
    )
    pairs = [
        [parse_quantity(part.get(side, {}).get(name, 0)) for side in ("requests", "limits")]
        for part in parts
        for name in ("cpu", "memory")
    ]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(limit and request == limit for request, limit in pairs) else "Burstable"


@lru_cache
def _first_status(qos_class: str, gated: bool) -> Manifest:
    return {"phase": "Pending", "qosClass": qos_class} | ({"conditions": [_GATED]} if gated else {})


def _selecting(spec: Manifest) -> Iterator[Manifest]:
    """The affinity terms and spread constraints: whatever selects other pods."""
    for name in ("podAffinity", "podAntiAffinity"):
        rules = spec.get("affinity", {}).get(name, {})
        yield from rules.get(REQUIRED, ())
        yield from (item["podAffinityTerm"] for item in rules.get(PREFERRED, ()))
    yield from spec.get("topologySpreadConstraints", ())


def _merge_label_keys(item: Manifest, labels: Mapping[str, str]) -> None:
    for name, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        for key in item.get(name, ()):
            if key in labels:
                expression = {"key": key, "operator": operator, "values": [labels[key]]}
                expressions = item["labelSelector"].setdefault("matchExpressions", [])
                if expression not in expressions:
                    expressions.append(expression)


def check_pod_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    gates = old.get("schedulingGates", ())
    for index, gate in enumerate(new.get("schedulingGates", ())):
        if gate not in gates:
            why = f"only deletion is allowed, but found new scheduling gate '{gate['name']}'"
            problems.forbidden(f"spec.schedulingGates[{index}].name", why)
    kept = [item | {"tolerationSeconds": 0} for item in new.get("tolerations", ())]
    if any(item | {"tolerationSeconds": 0} not in kept for item in old.get("tolerations", ())):
        why = "existing toleration can not be modified except its tolerationSeconds"
        problems.forbidden("spec.tolerations", why)
    before, after = old.get("activeDeadlineSeconds"), new.get("activeDeadlineSeconds")
    if before is not None and (after is None or after > before):
        problems.invalid("spec.activeDeadlineSeconds", after, "must be less than or equal to previous value")
    if gates and not old.get("nodeSelector", {}).items() <= new.get("nodeSelector", {}).items():
        why = "only additions to spec.nodeSelector are allowed (no mutations or deletions)"
        problems.invalid("spec.nodeSelector", new.get("nodeSelector"), why)
    frozen_before, frozen_after = _frozen(old, bool(gates)), _frozen(new, bool(gates))
    changed = [
        name for name in frozen_before | frozen_after if frozen_before.get(name) != frozen_after.get(name)
    ]
    if changed:
        problems.forbidden("spec", f"{_FROZEN}; this one changes spec.{changed[0][:64]}")


def _frozen(spec: Manifest, gated: bool) -> Manifest:
    """The part of a spec that cannot change. A gated pod may still be steered to nodes."""
    frozen = {name: value for name, value in spec.items() if name not in _MUTABLE and value not in ([], {})}
    for name in ("containers", "initContainers"):
        frozen[name] = [
            container | {"image": "", "resources": container.get("resources", {})}
            for container in spec.get(name, ())
        ]
    if gated:
        frozen["nodeSelector"] = None
        frozen["affinity"] = spec.get("affinity", {}) | {"nodeAffinity": None}
    return frozen
