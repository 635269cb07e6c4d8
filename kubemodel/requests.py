"""What a pod asks of its node: containers, sidecars, init containers, pod-level requests and overhead."""

from collections.abc import Mapping

from kubemodel.quantity import amounts
from kubemodel.resources import Manifest

# In scores only, a container that names no cpu or memory request counts as this much.
SCORING_STAND_INS = {"cpu": 100, "memory": 200 * 2**20}


def effective_requests(spec: Manifest, stand_ins: Mapping[str, int] | None = None) -> dict[str, int]:
    """The request per resource of a defaulted pod spec."""

    def of(container: Manifest) -> dict[str, int]:
        return {**(stand_ins or {}), **amounts((container.get("resources") or {}).get("requests"))}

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
    for resource, value in amounts((spec.get("resources") or {}).get("requests")).items():
        if resource in ("cpu", "memory") or resource.startswith("hugepages-"):
            total[resource] = value
    return _sum(total, amounts(spec.get("overhead")))


def _sum(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    return {name: left.get(name, 0) + right.get(name, 0) for name in left | right}


def _max(left: dict[str, int], right: dict[str, int]) -> dict[str, int]:
    return {name: max(left.get(name, 0), right.get(name, 0)) for name in left | right}
