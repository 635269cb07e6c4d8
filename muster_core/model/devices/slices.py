"""The devices of one ResourceSlice."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from muster_core.model.devices.amounts import Quantity, thousandths
from muster_core.model.resources import Manifest
from muster_core.model.selectors import NodeTerm, Taint

PoolId = tuple[str, str]  # the driver and the pool
DeviceId = tuple[str, str, str]  # those, and the device
Attribute = tuple[str, object]  # "bool", "int", "string" or "version", and the value


class Capacity(NamedTuple):
    """How much a device has of something, and in which portions it hands that out."""

    value: int
    default: int  # what a claim takes that does not say
    least: int = 0
    most: int | None = None
    step: int = 0
    choices: tuple[int, ...] = ()

    def portion(self, wanted: int | None) -> int | None:
        """What a request is rounded up to. None if the policy allows nothing that large."""
        if wanted is None:
            return self.default
        if self.choices:
            return next((choice for choice in self.choices if choice >= wanted), None)
        amount = max(wanted, self.least)
        if self.step:
            amount += (self.least - amount) % self.step
        return amount if self.most is None or amount <= self.most else None


@dataclass(eq=False, slots=True)
class CounterSet:
    """What the partitions of one physical device draw on."""

    totals: dict[str, int]
    users: list[tuple["Device", dict[str, int]]] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Device:
    id: DeviceId
    attributes: dict[str, Attribute]  # by full name, "<domain>/<name>"
    capacity: dict[str, Capacity]  # by the name that the driver gave
    shareable: bool
    consumes: dict[str, dict[str, int]]  # by the name of a counter set
    taints: tuple[Taint, ...]
    node: str  # "" if several nodes reach it
    selector: Manifest | None  # which those are. None is all.
    binds_to_node: bool
    has_binding_conditions: bool
    draws: list[tuple[CounterSet, dict[str, int]]] = field(default_factory=list)  # its pool fills this in


class Slice(NamedTuple):
    pool: PoolId
    generation: int
    slices_in_pool: int
    devices: list[Device]
    counter_sets: dict[str, dict[str, int]]


class _Part(msgspec.Struct, rename="camel", kw_only=True):
    pass


class _Range(_Part):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0


class _Policy(_Part):
    default: Quantity | None = None
    valid_values: list[Quantity] = []
    valid_range: _Range = msgspec.field(default_factory=_Range)


class _Amount(_Part):
    value: Quantity
    request_policy: _Policy | None = None


class _Counters(_Part):
    name: str = ""
    counter_set: str = ""
    counters: dict[str, _Amount] = {}

    def amounts(self) -> dict[str, int]:
        return {name: thousandths(counter.value) for name, counter in self.counters.items()}


class _Taint(_Part):
    key: str
    effect: str
    value: str = ""


class _Reach(_Part, kw_only=True):
    node_name: str = ""
    node_selector: Manifest | None = None


class _Device(_Reach, kw_only=True):
    name: str
    attributes: dict[str, dict[str, bool | int | str | list[object]]] = {}
    capacity: dict[str, _Amount] = {}
    consumes_counters: list[_Counters] = []
    taints: list[_Taint] = []
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: list[str] = []


class _Pool(_Part):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _Spec(_Reach, kw_only=True):
    driver: str
    pool: _Pool
    per_device_node_selection: bool = False
    devices: list[_Device] | None = None
    shared_counters: list[_Counters] = []


def parse_slice(manifest: Manifest) -> Slice | None:
    """None for one that makes no sense, which only another API server admits."""
    try:
        spec = msgspec.convert(manifest.get("spec"), _Spec)
        return Slice(
            (spec.driver, spec.pool.name),
            spec.pool.generation,
            spec.pool.resource_slice_count,
            [_device(device, spec) for device in spec.devices or ()],
            {item.name: item.amounts() for item in spec.shared_counters},
        )
    except (ValueError, msgspec.ValidationError, LookupError, TypeError, AttributeError):
        return None


def node_terms(selector: Manifest | None) -> tuple[NodeTerm, ...] | None:
    """One must accept a node. None accepts all."""
    return None if selector is None else tuple(map(NodeTerm.parse, selector.get("nodeSelectorTerms") or ()))


def full_name(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def _device(device: _Device, spec: _Spec) -> Device:
    reach = device if spec.per_device_node_selection else spec
    node_terms(reach.node_selector)  # It raises here, if at all.
    return Device(
        (spec.driver, spec.pool.name, device.name),
        {
            full_name(name, spec.driver): (kind, value)
            for name, attribute in device.attributes.items()
            for kind, value in attribute.items()
            if not isinstance(value, list)
        },
        {name: _capacity(amount) for name, amount in device.capacity.items()},
        device.allow_multiple_allocations,
        {item.counter_set: item.amounts() for item in device.consumes_counters},
        tuple(Taint(item.key, item.value, item.effect) for item in device.taints if item.effect != "None"),
        reach.node_name,
        reach.node_selector,
        device.binds_to_node,
        bool(device.binding_conditions),
    )


def _capacity(amount: _Amount) -> Capacity:
    value, policy = thousandths(amount.value), amount.request_policy
    if policy is None:
        return Capacity(value, value)
    limits = policy.valid_range
    return Capacity(
        value,
        value if policy.default is None else thousandths(policy.default),
        thousandths(limits.min),
        None if limits.max is None else thousandths(limits.max),
        thousandths(limits.step),
        tuple(sorted(map(thousandths, policy.valid_values))),
    )
