"""A ResourceClaim: what it asks for, what it was given, and for whom."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import msgspec

from muster_core.model.devices.amounts import Quantity, each_in_thousandths
from muster_core.model.devices.references import references
from muster_core.model.devices.slices import node_terms
from muster_core.model.devices.usage import Holding, Share
from muster_core.model.pod import Pod
from muster_core.model.resources import CLAIM_TEMPLATES, RESOURCE_CLAIMS, Manifest
from muster_core.model.selectors import NodeTerm, Toleration

FINALIZER = "resource.kubernetes.io/delete-protection"
MAX_DEVICES = 32  # in one claim
MAX_CONSUMERS = 256
DEALLOCATED: Manifest = {"allocation": None, "reservedFor": None, "devices": None}  # a patch of the status

_MALFORMED = (ValueError, msgspec.ValidationError, LookupError, TypeError, AttributeError)


class Request(NamedTuple):
    """An `exactly`, or one item of a `firstAvailable`."""

    name: str  # "<request>" or "<request>/<subrequest>"
    device_class: str
    selectors: tuple[str, ...]
    devices: int | None  # how many; None is all
    capacity: Share
    tolerations: tuple[Toleration, ...]
    admin_access: bool


class Constraint(NamedTuple):
    attribute: str
    distinct: bool  # otherwise the devices must agree in it
    requests: tuple[str, ...]

    def binds(self, request: Request) -> bool:
        return not self.requests or any(
            name in self.requests for name in (request.name, request.name.partition("/")[0])
        )


@dataclass(frozen=True, eq=False, slots=True)
class ClaimSpec:
    """Compared by identity: equal specs share one, for as long as a cache remembers it."""

    requests: tuple[tuple[Request, ...], ...] = ()  # each with its alternatives, the preferred one first
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Manifest, ...] = ()
    problem: str = ""  # why it cannot be allocated


class Consumer(msgspec.Struct, frozen=True, rename="camel"):
    resource: str
    name: str
    uid: str
    api_group: str = ""

    @property
    def is_pod(self) -> bool:
        return self.resource == "pods" and not self.api_group


class ResourceClaim(NamedTuple):
    manifest: Manifest
    spec: ClaimSpec
    allocated: bool = False
    holdings: tuple[Holding, ...] = ()  # without those for admin access, which take nothing
    terms: tuple[NodeTerm, ...] | None = None  # the nodes on which they can be used
    consumers: tuple[Consumer, ...] = ()


class _Part(msgspec.Struct, rename="camel", kw_only=True):
    pass


class _Expression(_Part):
    expression: str


class _Selector(_Part):
    cel: _Expression


class _Toleration(_Part):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class _Capacity(_Part):
    requests: dict[str, Quantity] | None = None


class _Exactly(_Part):
    device_class_name: str
    name: str = ""
    selectors: list[_Selector] = []
    allocation_mode: str = "ExactCount"
    count: int = 1
    capacity: _Capacity | None = None
    tolerations: list[_Toleration] = []
    admin_access: bool = False


class _Request(_Part):
    name: str
    exactly: _Exactly | None = None
    first_available: list[_Exactly] = []


class _Constraint(_Part):
    requests: list[str] = []
    match_attribute: str = ""
    distinct_attribute: str = ""


class _Devices(_Part):
    requests: list[_Request] | None = None
    constraints: list[_Constraint] = []
    config: list[Manifest] = []


class _Spec(_Part):
    devices: _Devices | None = None


class _Result(_Part):
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None
    share_id: str | None = msgspec.field(default=None, name="shareID")
    consumed_capacity: dict[str, Quantity] | None = None


class _Results(_Part):
    results: list[_Result] | None = None


class _Allocation(_Part):
    devices: _Results | None = None
    node_selector: Manifest | None = None


class _Status(_Part):
    allocation: _Allocation | None = None
    reserved_for: tuple[Consumer, ...] | None = None


class _ClassSpec(_Part):
    selectors: list[_Selector] | None = None
    config: list[Manifest] | None = None


class DeviceClass(NamedTuple):
    selectors: tuple[str, ...]
    config: tuple[Manifest, ...]


def parse_class(manifest: Manifest) -> DeviceClass | None:
    """None for one that makes no sense."""
    try:
        spec = msgspec.convert(manifest.get("spec") or {}, _ClassSpec)
    except msgspec.ValidationError:
        return None
    return DeviceClass(tuple(item.cel.expression for item in spec.selectors or ()), tuple(spec.config or ()))


def parse_claim(manifest: Manifest) -> ResourceClaim:
    spec = parse_spec(manifest.get("spec"))
    if not manifest.get("status"):
        return ResourceClaim(manifest, spec)
    try:
        status = msgspec.convert(manifest["status"], _Status)
        if (allocation := status.allocation) is None:
            return ResourceClaim(manifest, spec)
        holdings = tuple(
            Holding(
                (result.driver, result.pool, result.device),
                None if result.share_id is None else each_in_thousandths(result.consumed_capacity),
            )
            for result in (allocation.devices and allocation.devices.results) or ()
            if not result.admin_access
        )
        terms = node_terms(allocation.node_selector)
    except _MALFORMED as error:
        return ResourceClaim(manifest, ClaimSpec(problem=f"its status is malformed: {error}"))
    return ResourceClaim(manifest, spec, True, holdings, terms, status.reserved_for or ())


def parse_spec(spec: object) -> ClaimSpec:
    return _parse_spec(msgspec.json.encode(spec or {}))


@lru_cache(maxsize=4096)
def _parse_spec(data: bytes) -> ClaimSpec:
    try:
        devices = msgspec.json.decode(data, type=_Spec).devices or _Devices()
        requests = tuple(map(_alternatives, devices.requests or ()))
        constraints = tuple(map(_constraint, devices.constraints))
    except _MALFORMED as error:
        return ClaimSpec(problem=str(error))
    return ClaimSpec(requests, constraints, tuple(devices.config))


def _alternatives(request: _Request) -> tuple[Request, ...]:
    if request.exactly is not None:
        return (_request(request.name, request.exactly),)
    if not request.first_available:
        raise ValueError(f"request {request.name} is of a kind that Muster does not model")
    return tuple(_request(f"{request.name}/{item.name}", item) for item in request.first_available)


def _request(name: str, given: _Exactly) -> Request:
    if given.allocation_mode not in ("ExactCount", "All"):
        raise ValueError(f"request {name} has an allocationMode that Muster does not model")
    return Request(
        name,
        given.device_class_name,
        tuple(item.cel.expression for item in given.selectors),
        None if given.allocation_mode == "All" else max(given.count, 1),
        each_in_thousandths(given.capacity.requests if given.capacity else None),
        tuple(
            Toleration(item.key, item.operator, item.value, item.effect, None) for item in given.tolerations
        ),
        given.admin_access,
    )


def _constraint(given: _Constraint) -> Constraint:
    if not (attribute := given.match_attribute or given.distinct_attribute):
        raise ValueError("it has a kind of constraint that Muster does not model")
    return Constraint(attribute, not given.match_attribute, tuple(given.requests))


def specs_of(pod: Pod, objects: Mapping[str, Mapping[str, Manifest]]) -> list[ClaimSpec]:
    """Those of the pod's claims or, until they are made, of their templates. `objects` are by resource."""
    found = []
    for reference in references(pod):
        if claim := objects.get(RESOURCE_CLAIMS, {}).get(reference.key):
            found.append(parse_spec(claim.get("spec")))
        elif template := objects.get(CLAIM_TEMPLATES, {}).get(f"{pod.namespace}/{reference.template}"):
            spec = template.get("spec")
            found.append(parse_spec(spec.get("spec") if isinstance(spec, dict) else None))
    return found


def most_devices(specs: list[ClaimSpec], counted_as: Callable[[str], str]) -> Counter[str]:
    """The most that the claims can be given, by the name that each class is counted as."""
    total = Counter[str]()
    for spec in specs:
        for alternatives in spec.requests:
            most = Counter[str]()
            for request in alternatives:
                if not request.admin_access:
                    most |= Counter({counted_as(request.device_class): request.devices or MAX_DEVICES})
            total += most
    return total
