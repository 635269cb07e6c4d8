"""The checker's own reading of ResourceSlices and ResourceClaims, and its count of what is taken."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from muster.checker.objects import Node
from muster.checker.specs import Plain, Test, passes, read_amounts

Name = tuple[str, str, str]  # driver, pool and device

# The checker has no CEL. It understands a selector that compares the driver or an attribute with a constant.
_SIMPLE = re.compile(r'device\.(?:driver|attributes\["([-.\w]+)"\]\.(\w+)) == ("[-.\w]*"|[0-9]+|true|false)')


def _thousandths(quantities: Plain | None) -> dict[str, int]:
    return {name: read_amounts({"cpu": value})["cpu"] for name, value in (quantities or {}).items()}


def _values(amounts: Plain | None) -> dict[str, int]:
    return _thousandths({name: amount["value"] for name, amount in (amounts or {}).items()})


@dataclass(frozen=True, eq=False)
class Device:
    name: Name
    attributes: dict[str, object]  # by "<domain>/<name>"
    capacity: dict[str, int]
    shareable: bool
    counters: dict[tuple[str, str], int]  # that it consumes, by set and name
    reach: Plain  # what holds its nodeName or nodeSelector
    plain: bool  # it has no taint, condition or policy, so that a selector alone says who may have it

    def serves(self, node: Node) -> bool:
        if self.reach.get("nodeName"):
            return bool(self.reach["nodeName"] == node.name)
        return accepts(self.reach.get("nodeSelector"), node)

    def matches(self, selectors: list[Plain]) -> bool | None:
        """None if the checker cannot tell."""
        for selector in selectors:
            if (simple := _SIMPLE.fullmatch(selector["cel"]["expression"])) is None:
                return None
            value = self.attributes.get(f"{simple[1]}/{simple[2]}") if simple[1] else self.name[0]
            if value is None:
                return None
            if json.dumps(value) != simple[3]:
                return False
        return True


def accepts(selector: Plain | None, node: Node) -> bool:
    def holds(expressions: list[Plain] | None, labels: dict[str, str]) -> bool:
        tests = (Test(it["key"], it["operator"], tuple(it.get("values") or ())) for it in expressions or ())
        return passes(tuple(tests), labels)

    return selector is None or any(
        holds(term.get("matchExpressions"), node.labels)
        and holds(term.get("matchFields"), {"metadata.name": node.name})
        for term in selector["nodeSelectorTerms"]
    )


class Grant(NamedTuple):
    """One result of an allocation."""

    request: str
    device: Name
    share: dict[str, int] | None  # None: the whole device
    takes_room: bool = True


class Claim(NamedTuple):
    uid: str
    deleting: bool
    spec: Plain
    grants: list[Grant] | None  # None unless it is allocated
    selector: Plain | None
    consumers: dict[str, str]  # pod keys by uid; "" for what is no pod


def read_claim(key: str, manifest: Plain) -> Claim:
    status, namespace = manifest.get("status") or {}, key.partition("/")[0]
    allocation, grants = status.get("allocation"), None
    if allocation is not None:
        grants = [
            Grant(
                it["request"],
                (it["driver"], it["pool"], it["device"]),
                _thousandths(it.get("consumedCapacity")) if it.get("shareID") else None,
                not it.get("adminAccess"),
            )
            for it in (allocation.get("devices") or {}).get("results") or ()
        ]
    return Claim(
        manifest["metadata"]["uid"],
        "deletionTimestamp" in manifest["metadata"],
        manifest["spec"].get("devices") or {},
        grants,
        (allocation or {}).get("nodeSelector"),
        {
            it["uid"]: f"{namespace}/{it['name']}" * (it["resource"] == "pods")
            for it in status.get("reservedFor") or ()
        },
    )


def wanted_share(request: Plain, device: Device) -> dict[str, int]:
    """Of a device without a policy."""
    return device.capacity | _thousandths((request.get("capacity") or {}).get("requests"))


class Stock:
    def __init__(self) -> None:
        self.classes: dict[str, list[Plain]] = {}  # their selectors
        self.claims: dict[str, Claim] = {}
        self._pools: dict[tuple[str, str], dict[str, Plain]] = {}  # specs by slice
        self._read: dict[tuple[str, str], dict[str, Device]] = {}
        self._grants: dict[Name, list[Grant]] = {}

    def set_slice(self, key: str, spec: Plain, deleted: bool) -> None:
        pool = spec["driver"], spec["pool"]["name"]
        self._read.pop(pool, None)
        if deleted:
            self._pools.get(pool, {}).pop(key, None)
        else:
            self._pools.setdefault(pool, {})[key] = spec

    def set_claim(self, key: str, claim: Claim | None) -> None:
        if (old := self.claims.pop(key, None)) is not None:
            self.give_back(old.grants or [])
        if claim is not None:
            self.claims[key] = claim
            self.take(claim.grants or [])

    def take(self, grants: list[Grant]) -> None:
        for grant in grants:
            if grant.takes_room:
                self._grants.setdefault(grant.device, []).append(grant)

    def give_back(self, grants: list[Grant]) -> None:
        for grant in grants:
            if grant.takes_room:
                self._grants[grant.device].remove(grant)

    def device(self, name: Name) -> Device | None:
        return self._devices(name[:2]).get(name[2])

    def devices(self) -> Iterator[Device]:
        return (device for pool in self._pools for device in self._devices(pool).values())

    def is_complete(self) -> bool:
        """Whether every pool has all its slices."""
        pools = map(self._current, self._pools)
        return all(spec["pool"].get("resourceSliceCount") == len(specs) for specs in pools for spec in specs)

    def excess(self, device: Device) -> str:
        """In what way more has been given of the device than it has."""
        grants = self._grants.get(device.name, [])
        if len(grants) > 1 and (not device.shareable or any(grant.share is None for grant in grants)):
            return f"is given to {len(grants)} requests"
        for name, has in device.capacity.items():
            if sum((grant.share or {}).get(name, 0) for grant in grants) > has:
                return f"is given out beyond its {name}"
        if not device.counters:
            return ""
        drawn, totals = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for other in self._devices(device.name[:2]).values():
            drawn.update(other.counters if self._grants.get(other.name) else {})
        for spec in self._current(device.name[:2]):
            totals.update(_counters(spec.get("sharedCounters"), "name"))
        over = next((name for name in device.counters if drawn[name] > totals[name]), None)
        return f"overdraws the counter {'/'.join(over)}" if over else ""

    def _current(self, pool: tuple[str, str]) -> list[Plain]:
        specs = self._pools.get(pool, {}).values()
        newest = max((spec["pool"].get("generation", 0) for spec in specs), default=0)
        return [spec for spec in specs if spec["pool"].get("generation", 0) == newest]

    def _devices(self, pool: tuple[str, str]) -> dict[str, Device]:
        if pool not in self._read:
            specs = self._current(pool)
            listed = [(spec, one) for spec in specs for one in spec.get("devices") or ()]
            sound = len({one["name"] for _, one in listed}) == len(listed)
            self._read[pool] = {one["name"]: _device(pool, spec, one, sound) for spec, one in listed}
        return self._read[pool]


def _counters(sets: list[Plain] | None, name_field: str) -> dict[tuple[str, str], int]:
    return {
        (it[name_field], name): value
        for it in sets or ()
        for name, value in _values(it.get("counters")).items()
    }


def _device(pool: tuple[str, str], spec: Plain, one: Plain, sound: bool) -> Device:
    attributes = {
        name if "/" in name else f"{pool[0]}/{name}": next(iter(value.values()), None)
        for name, value in (one.get("attributes") or {}).items()
    }
    policies = any("requestPolicy" in amount for amount in (one.get("capacity") or {}).values())
    return Device(
        (*pool, one["name"]),
        attributes,
        _values(one.get("capacity")),
        bool(one.get("allowMultipleAllocations")),
        _counters(one.get("consumesCounters"), "counterSet"),
        one if spec.get("perDeviceNodeSelection") else spec,
        sound and not (policies or one.get("taints") or one.get("bindingConditions")),
    )


def claims_of(key: str, pod: Plain) -> list[str]:
    """Their keys. "" for one that has not been made yet."""
    made = {
        it["name"]: it.get("resourceClaimName")
        for it in pod.get("status", {}).get("resourceClaimStatuses") or ()
    }
    names = (it.get("resourceClaimName") or made.get(it["name"], "") for it in pod["spec"]["resourceClaims"])
    return [name and f"{key.partition('/')[0]}/{name}" for name in names if name is not None]


def alternatives(request: Plain) -> dict[str, Plain]:
    """By the name that a result gives."""
    if request.get("exactly"):
        return {request["name"]: request["exactly"]}
    return {f"{request['name']}/{it['name']}": it for it in request.get("firstAvailable") or ()}
