"""Kubernetes' LimitRange: the defaults that it gives containers, and the bounds that it holds objects to."""

from collections.abc import Iterator, Mapping

from muster_core.model.quantity import amounts, format_amount, parse_quantity
from muster_core.model.requests import effective_limits, effective_requests
from muster_core.model.resources import PODS, Manifest

_CONTAINERS = ("containers", "initContainers")


def with_defaults(pod: Manifest, limits: list[Manifest]) -> Manifest:
    """`limits` are the items of the LimitRanges in the pod's namespace."""
    defaults: dict[str, Manifest] = {"limits": {}, "requests": {}}
    for item in reversed(limits):
        if item["type"] == "Container":
            defaults["limits"] |= item.get("default", {})
            defaults["requests"] |= item.get("defaultRequest", {})

    def completed(container: Manifest) -> Manifest:
        given = container.get("resources", {})
        sides = {side: values | given.get(side, {}) for side, values in defaults.items() if values}
        return container | {"resources": given | sides}

    spec = pod["spec"]
    return pod | {
        "spec": spec | {name: list(map(completed, spec[name])) for name in _CONTAINERS if name in spec}
    }


def objections(resource: str, manifest: Manifest, limits: list[Manifest]) -> list[str]:
    """To a pod or a PersistentVolumeClaim, in Kubernetes' words."""
    spec, found = manifest["spec"], list[str]()
    for item in limits:
        if resource != PODS:
            if item["type"] == "PersistentVolumeClaim":
                requests = amounts(spec.get("resources", {}).get("requests"))
                found += _out_of_bounds(item, requests, requests)
        elif item["type"] == "Pod":
            found += _out_of_bounds(item, effective_requests(spec), effective_limits(spec))
        elif item["type"] == "Container":
            for container in (one for name in _CONTAINERS for one in spec.get(name, ())):
                given = container.get("resources", {})
                found += _out_of_bounds(item, amounts(given.get("requests")), amounts(given.get("limits")))
    return list(dict.fromkeys(found))


def _out_of_bounds(item: Manifest, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
    kind = item["type"]
    for name, least in amounts(item.get("min")).items():
        rule = f"minimum {name} usage per {kind} is {item['min'][name]}"
        if name not in requests:
            yield f"{rule}.  No request is specified"
        elif requests[name] < least:
            yield f"{rule}, but request is {format_amount(name, requests[name])}"
    for name, most in amounts(item.get("max")).items():
        rule = f"maximum {name} usage per {kind} is {item['max'][name]}"
        if name not in limits:
            yield f"{rule}.  No limit is specified"
        elif limits[name] > most:
            yield f"{rule}, but limit is {format_amount(name, limits[name])}"
    for name, ratio in item.get("maxLimitRequestRatio", {}).items():
        rule = f"{name} max limit to request ratio per {kind} is {ratio}"
        if not (requests.get(name) and limits.get(name)):
            yield f"{rule}, but no {'limit' if requests.get(name) else 'request'} is specified"
        elif limits[name] > requests[name] * parse_quantity(ratio):
            yield f"{rule}, but provided ratio is {limits[name] / requests[name]:f}"
