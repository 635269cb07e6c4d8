"""Which of a node's devices each request may choose from. It holds until a slice, class or node changes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from muster_core.model.devices.claims import ClaimSpec, Constraint, DeviceClass, Request
from muster_core.model.devices.inventory import Shelf
from muster_core.model.devices.slices import Device
from muster_core.model.devices.usage import Share
from muster_core.model.selectors import tolerated
from scheduler.plugins.dynamic_resources.selectors import SelectorError, compiled

Demand = tuple[ClaimSpec, ...]  # the claims that are to be allocated together


class Unallocatable(Exception):
    """For another reason than that the devices are taken."""


class Candidate(NamedTuple):
    device: Device
    share: Share | None  # what the request would take of it
    tolerated: bool


class Option(NamedTuple):
    """One way to meet a request."""

    claim: int  # its place in the demand
    rank: int  # among the request's alternatives
    request: Request
    constraints: tuple[Constraint, ...]
    candidates: list[Candidate]
    wanted: int


class Choices(NamedTuple):
    requests: list[list[Option]]
    unmodelled: bool  # whether devices with binding conditions were left out


class Matcher:
    """For one demand, with the classes as they are now."""

    def __init__(self, demand: Demand, classes: Mapping[str, DeviceClass]) -> None:
        self._demand, self._classes = demand, classes
        self._matches: WeakKeyDictionary[Shelf, dict[Request, list[Candidate]]] = WeakKeyDictionary()

    def of_use(self, shelf: Shelf) -> bool:
        """Raises Unallocatable."""
        return any(self._on(shelf).values())

    def choices(self, shelves: Sequence[Shelf]) -> Choices:
        """Raises Unallocatable."""
        matches, requests, unmodelled = list(map(self._on, shelves)), [], False
        for claim, spec in enumerate(self._demand):
            for alternatives in spec.requests:
                options = []
                for rank, request in enumerate(alternatives):
                    found = [candidate for on_shelf in matches for candidate in on_shelf[request]]
                    usable = [one for one in found if not one.device.has_binding_conditions]
                    unmodelled |= len(usable) < len(found)
                    bound_by = tuple(one for one in dict.fromkeys(spec.constraints) if one.binds(request))
                    options.append(
                        Option(claim, rank, request, bound_by, usable, request.devices or len(usable))
                    )
                requests.append(options)
        return Choices(requests, unmodelled)

    def _on(self, shelf: Shelf) -> dict[Request, list[Candidate]]:
        found = self._matches.get(shelf)
        if found is None:
            requests = (request for spec in self._demand for options in spec.requests for request in options)
            found = self._matches[shelf] = {request: self._match(request, shelf) for request in requests}
        return found

    def _match(self, request: Request, shelf: Shelf) -> list[Candidate]:
        pool, device_class = shelf.pool, self._classes.get(request.device_class)
        if device_class is None:
            raise Unallocatable(missing_class(request))
        found = []
        for device in shelf.devices:
            if not (
                _selects(device_class.selectors, device, f"class {request.device_class}")
                and _selects(request.selectors, device, f"request {request.name}")
            ):
                continue
            if (share := _share(request, device)) is not None:
                allowed = all(tolerated(taint, request.tolerations) for taint in device.taints)
                found.append(Candidate(device, share if device.shareable else None, allowed))
        if found and pool.problem:
            raise Unallocatable(f"pool {pool.name} is invalid: {pool.problem}")
        if found and request.devices is None and not pool.complete:
            why = f"asks for all devices, but resource pool {pool.name} is currently being updated"
            raise Unallocatable(f"request {request.name}: {why}")
        return found


def missing_class(request: Request) -> str:
    return f"request {request.name}: device class {request.device_class} does not exist"


def _selects(expressions: tuple[str, ...], device: Device, owner: str) -> bool:
    for index, expression in enumerate(expressions):
        try:
            if not compiled(expression).matches(device):
                return False
        except SelectorError as error:
            raise Unallocatable(f"{owner}: selector #{index}: {error}") from None
    return True


def _share(request: Request, device: Device) -> Share | None:
    """None if the device could never give what the request asks for."""
    wanted = dict(request.capacity)
    if not wanted.keys() <= device.capacity.keys():
        return None
    share = []
    for name, capacity in device.capacity.items():
        portion = capacity.portion(wanted.get(name))
        if portion is None or portion > capacity.value:
            return None
        share.append((name, portion))
    return tuple(share)
