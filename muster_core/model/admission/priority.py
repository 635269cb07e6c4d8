"""PriorityClasses, and the priority that pods and groups take from them."""

from collections.abc import Mapping

from muster_core.model.admission.groups import MAX_USER_PRIORITY
from muster_core.model.admission.schema import Problems
from muster_core.model.resources import Manifest

PRIORITY_FIELDS = ("priorityClassName", "priority", "preemptionPolicy")
SYSTEM_CLASSES: dict[str, Manifest] = {
    name: {"metadata": {"name": name}, "value": value, "preemptionPolicy": "PreemptLowerPriority"}
    for name, value in (("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000))
}


class Refused(Exception):
    """The object is well formed, but the PriorityClasses do not allow it."""


def _default_class(classes: Mapping[str, Manifest]) -> Manifest | None:
    defaults = (item for item in classes.values() if item.get("globalDefault"))
    return min(defaults, key=lambda item: item["value"], default=None)


def priority_fields(spec: Manifest, classes: Mapping[str, Manifest]) -> Manifest:
    """What a spec takes from its class. Unlike in Kubernetes, one without a class may set `priority`."""
    name = spec.get("priorityClassName")
    if name is None:
        chosen = _default_class(classes) if classes and "priority" not in spec else None
        if chosen is None:
            return {}
    elif (chosen := classes.get(name) or SYSTEM_CLASSES.get(name)) is None:
        raise Refused(f"no PriorityClass with name {name} was found")
    fields = {
        "priorityClassName": chosen["metadata"]["name"],
        "priority": chosen["value"],
        "preemptionPolicy": chosen["preemptionPolicy"],
    }
    for field, value in fields.items():
        if spec.get(field, value) != value:
            raise Refused(f"spec.{field} is {spec[field]}, but its PriorityClass gives {value}")
    return fields


def check_class(manifest: Manifest, classes: Mapping[str, Manifest], problems: Problems) -> None:
    name, value = manifest["metadata"]["name"], manifest["value"]
    if name.startswith("system-"):
        if value != SYSTEM_CLASSES.get(name, {}).get("value"):
            why = "priority class names with 'system-' prefix are reserved for system use only"
            problems.forbidden("metadata.name", why)
    elif value > MAX_USER_PRIORITY:
        problems.forbidden(
            "value", f"maximum allowed value of a user defined priority is {MAX_USER_PRIORITY}"
        )
    other = _default_class(classes) if manifest.get("globalDefault") else None
    if other is not None and (taken := other["metadata"]["name"]) != name:
        raise Refused(f"PriorityClass {taken} is already marked as default. Only one default can exist")
