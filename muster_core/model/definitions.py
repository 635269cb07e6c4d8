"""What clients and controllers read of a CustomResourceDefinition."""

from typing import Any

from muster_core.model.resources import RESOURCES, Manifest, Resource


def defined_resource(definition: Manifest) -> Resource | None:
    """With its served versions, the stored one first. None if it is built in, or malformed."""
    try:
        spec = definition["spec"]
        served = [version for version in spec["versions"] if version.get("served")]
        served.sort(key=lambda version: not version.get("storage"))
        resource = Resource(
            f"{spec['names']['plural']}.{spec['group']}",
            str(spec["names"]["kind"]),
            tuple(str(version["name"]) for version in served),
            spec["scope"] == "Namespaced",
            tuple(map(str, [*(spec["names"].get("shortNames") or ()), spec["names"].get("singular") or ""])),
            "status" in (served[0].get("subresources") or ()),
        )
    except (LookupError, TypeError, AttributeError):
        return None
    return None if resource.name in RESOURCES else resource


def is_established(definition: Manifest) -> bool:
    conditions = definition["status"].get("conditions", ())
    return any(item["type"] == "Established" and item["status"] == "True" for item in conditions)


def definition_warnings(definition: Manifest) -> list[str]:
    """What a definition asks for and Muster does not do."""
    if (resource := defined_resource(definition)) is None:
        return []
    spec, name, found = definition["spec"], resource.name, []
    if isinstance(conversion := spec.get("conversion"), dict) and conversion.get("strategy") == "Webhook":
        found.append(f"{name}: Muster calls no conversion webhook: only apiVersion changes between versions")
    if _has_rules(spec["versions"]):
        found.append(f"{name}: Muster does not evaluate the CEL rules in x-kubernetes-validations")
    return found


def _has_rules(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value.get("x-kubernetes-validations")) or any(map(_has_rules, value.values()))
    return isinstance(value, list) and any(map(_has_rules, value))
