"""What a pod asks of its node: containers, sidecars, init containers, pod-level requests and overhead."""

from collections.abc import Mapping

from muster_core.model.quantity import MAX_AMOUNT, amounts
from muster_core.model.resources import Manifest

# In scores only, a container that names no cpu or memory request counts as this much.
SCORING_STAND_INS = {"cpu": 100, "memory": 200 * 2**20}


def effective_requests(spec: Manifest, stand_ins: Mapping[str, int] | None = None) -> dict[str, int]:
    """The request per resource of a defaulted pod spec."""
    return _effective(spec, "requests", stand_ins)


def effective_limits(spec: Manifest) -> dict[str, int]:
    return _effective(spec, "limits", None)


def _effective(spec: Manifest, side: str, stand_ins: Mapping[str, int] | None) -> dict[str, int]:
    def of(container: Manifest) -> dict[str, int]:
        return {**(stand_ins or {}), **amounts((container.get("resources") or {}).get(side))}

    sidecars: dict[str, int] = {}
    startup: dict[str, int] = {}
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars = _sum(sidecars, of(container))
        else:
            startup = _max(startup, _sum(sidecars, of(container)))
    running = sidecars
    for container in spec.get("containers") or ():
        running = _sum(running, of(container))
    total = _max(running, startup)
    for resource, value in amounts((spec.get("resources") or {}).get(side)).items():
        if resource in ("cpu", "memory") or resource.startswith("hugepages-"):
            total[resource] = value
    return _sum(total, amounts(spec.get("overhead")))


def scoring_requests(spec: Manifest) -> tuple[dict[str, int], dict[str, int]]:
    """What a pod counts as in NodeResourcesFit's score: while it is being placed, and once it is on a node.

    The two differ only with pod-level requests, which 1.34 leaves out of the first. In the second they
    limit the stand-ins to resources that nothing in the pod asks for.
    """
    incoming = effective_requests({**spec, "resources": None}, SCORING_STAND_INS)
    if not (spec.get("resources") or {}).get("requests"):
        return incoming, incoming
    named = effective_requests(spec)
    missing = {name: amount for name, amount in SCORING_STAND_INS.items() if name not in named}
    return incoming, effective_requests(spec, missing)


def _sum(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    return {name: min(left.get(name, 0) + right.get(name, 0), MAX_AMOUNT) for name in left | right}


def _max(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    return {name: max(left.get(name, 0), right.get(name, 0)) for name in left | right}
