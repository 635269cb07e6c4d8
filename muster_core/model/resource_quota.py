"""Kubernetes' ResourceQuota: what the objects of a namespace count as, and their sums."""

from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from muster_core.model import resources
from muster_core.model.devices.claims import most_devices, parse_spec
from muster_core.model.quantity import amount, format_amount
from muster_core.model.requests import effective_limits, effective_requests
from muster_core.model.resources import PODS, RESOURCE_QUOTAS, Manifest

# The key and the JSON of each stored object of a resource.
Lister = Callable[[str], Iterable[tuple[str, bytes]]]

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_MUST_SPECIFY = tuple(f"{side}{name}" for side in ("", "requests.", "limits.") for name in ("cpu", "memory"))
_COUNTED_BY_PLURAL = (
    *(resources.SERVICES, resources.CONFIG_MAPS, resources.SECRETS, resources.VOLUME_CLAIMS),
    *(resources.REPLICATION_CONTROLLERS, RESOURCE_QUOTAS),
)
_BY_CLASS = ".storageclass.storage.k8s.io/"
_DEVICES = ".deviceclass.resource.k8s.io/devices"


class Ledger:
    """One ResourceQuota. It reads its namespace when it is first asked, and follows each change from then."""

    def __init__(self, manifest: Manifest) -> None:
        self.spec: Manifest | None = manifest.get("spec")
        spec = self.spec or {}
        self.name: str = manifest["metadata"]["name"]
        self.hard = {name: amount(_unit(name), value) for name, value in (spec.get("hard") or {}).items()}
        self.resources = dict.fromkeys(map(_resource_of, self.hard))
        self._prefix = f"{manifest['metadata']['namespace']}/"
        self._scopes = [{"scopeName": name, "operator": "Exists"} for name in spec.get("scopes") or ()]
        self._scopes += (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
        self._charges: dict[tuple[str, str], dict[str, int]] = {}
        self._used: Counter[str] | None = None

    def used(self, list_objects: Lister) -> Counter[str]:
        if self._used is None:
            self._used = Counter()
            for resource in self.resources:
                for key, data in list_objects(resource):
                    if key.startswith(self._prefix):
                        self.follow(resource, key, data)
        return self._used

    def follow(self, resource: str, key: str, data: bytes | None) -> None:
        if self._used is None or resource not in self.resources:
            return
        self._used.subtract(self._charges.pop((resource, key), {}))
        if data is not None and (charge := self._charge(resource, msgspec.json.decode(data))):
            self._charges[resource, key] = charge
            self._used.update(charge)

    def objection(self, resource: str, new: Manifest, list_objects: Lister) -> str:
        """Why an object may not be created, in Kubernetes' words. Empty if it may."""
        if resource not in self.resources or not self._selects(resource, new):
            return ""
        if resource == PODS and (unspecified := self._unspecified(new["spec"])):
            return f"failed quota: {self.name}: must specify {unspecified}"
        charge, used = self._charge(resource, new), self.used(list_objects)
        over = sorted(name for name in charge if used[name] + charge[name] > self.hard[name])
        if not over:
            return ""
        parts = (
            f"{title}: {','.join(f'{name}={quantity(name, amounts[name])}' for name in over)}"
            for title, amounts in (("requested", charge), ("used", used), ("limited", self.hard))
        )
        return f"exceeded quota: {self.name}, {', '.join(parts)}"

    def _charge(self, resource: str, manifest: Manifest) -> dict[str, int]:
        usage = _usage(resource, manifest) if self._selects(resource, manifest) else {}
        return {name: value for name, value in usage.items() if value and name in self.hard}

    def _selects(self, resource: str, manifest: Manifest) -> bool:
        return all(resource == PODS and _in_scope(scope, manifest) for scope in self._scopes)

    def _unspecified(self, spec: Manifest) -> str:
        lacking = []
        for name in sorted(self.hard.keys() & _MUST_SPECIFY):
            side = "limits" if name.startswith("limits.") else "requests"
            containers = [
                container["name"]
                for container in (*spec["containers"], *spec.get("initContainers", ()))
                if not any(
                    _unit(name) in part.get("resources", {}).get(side, ()) for part in (container, spec)
                )
            ]
            if containers:
                lacking.append(f"{name} for: {','.join(containers)}")
        return "; ".join(lacking)


class Ledgers:
    def __init__(self) -> None:
        self.by_namespace: dict[str, dict[str, Ledger]] = {}  # then by key

    def follow(self, resource: str, key: str, data: bytes | None) -> None:
        """Call for each change to a ResourceQuota and, while there is one, to anything."""
        namespace = key.partition("/")[0]
        if resource == RESOURCE_QUOTAS:
            self._set_quota(namespace, key, data)
        for ledger in self.by_namespace.get(namespace, {}).values():
            ledger.follow(resource, key, data)

    def _set_quota(self, namespace: str, key: str, data: bytes | None) -> None:
        ledgers = self.by_namespace.setdefault(namespace, {})
        manifest = None if data is None else msgspec.json.decode(data)
        if manifest is None:
            ledgers.pop(key, None)
        elif key not in ledgers or ledgers[key].spec != manifest.get("spec"):
            ledgers[key] = Ledger(manifest)
        if not ledgers:
            del self.by_namespace[namespace]


def quantity(name: str, value: int) -> str:
    unit = _unit(name)
    return format_amount("memory" if unit.endswith("requests.storage") or unit == "storage" else unit, value)


def _unit(name: str) -> str:
    return name.removeprefix("requests.").removeprefix("limits.")


def _resource_of(name: str) -> str:
    """The kind of object that a name in `hard` limits."""
    if name.startswith("count/"):
        return name.removeprefix("count/")
    if name == "requests.storage" or _BY_CLASS in name:
        return resources.VOLUME_CLAIMS
    if name.endswith(_DEVICES):
        return resources.RESOURCE_CLAIMS
    plural = name.partition(".")[0]
    return plural if plural in _COUNTED_BY_PLURAL else PODS


def _usage(resource: str, manifest: Manifest) -> dict[str, int]:
    usage, spec = {f"count/{resource}": 1}, manifest.get("spec") or {}
    if resource in _COUNTED_BY_PLURAL:
        usage[resource] = 1
    if resource == PODS and manifest["status"].get("phase") not in ("Succeeded", "Failed"):
        requests = effective_requests(spec)
        usage[PODS] = 1
        usage |= {f"requests.{name}": value for name, value in requests.items()}
        usage |= {
            name: requests[name] for name in requests if name in _COMPUTE or name.startswith("hugepages-")
        }
        usage |= {
            f"limits.{name}": value for name, value in effective_limits(spec).items() if name in _COMPUTE
        }
    elif resource == resources.VOLUME_CLAIMS:
        asked = ((spec.get("resources") or {}).get("requests") or {}).get("storage", 0)
        own = {"requests.storage": amount("storage", asked), resource: 1}
        usage |= own | {f"{spec.get('storageClassName')}{_BY_CLASS}{name}": own[name] for name in own}
    elif resource == resources.RESOURCE_CLAIMS:
        usage |= most_devices([parse_spec(spec)], lambda device_class: device_class + _DEVICES)
    elif resource == resources.SERVICES and spec.get("type") in ("NodePort", "LoadBalancer"):
        usage["services.nodeports"] = len(spec.get("ports") or ())
        usage["services.loadbalancers"] = int(spec["type"] == "LoadBalancer")
    return usage


def _in_scope(scope: Manifest, pod: Manifest) -> bool:
    spec = pod["spec"]
    kind: str = scope["scopeName"]
    match kind:
        case "Terminating" | "NotTerminating":
            return ("activeDeadlineSeconds" in spec) == (kind == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return bool(pod["status"].get("qosClass") == "BestEffort") == (kind == "BestEffort")
        case "PriorityClass":
            name, operator = spec.get("priorityClassName"), scope["operator"]
            holds = name in (scope.get("values") or ()) if operator.endswith("In") else bool(name)
            return holds == (operator in ("In", "Exists"))
    return False
