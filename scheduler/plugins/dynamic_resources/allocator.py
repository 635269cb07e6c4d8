"""The search for devices that meet all of a pod's requests on one node. It is exact, within its budget."""

from collections.abc import Hashable
from typing import NamedTuple

from muster_core.model.devices.claims import MAX_DEVICES, Constraint
from muster_core.model.devices.slices import Device
from muster_core.model.devices.usage import PLENTY, Holding, Usage
from scheduler.placement.packing import OutOfSteps, Steps
from scheduler.plugins.dynamic_resources.candidates import Candidate, Option

_MAX_PICKS = 200  # for one pod. The search recurses for each.


class Pick(NamedTuple):
    option: Option
    candidate: Candidate


def holdings_of(picks: list[Pick]) -> tuple[Holding, ...]:
    return tuple(
        Holding(candidate.device.id, candidate.share)
        for option, candidate in picks
        if not option.request.admin_access
    )


def allocate(requests: list[list[Option]], usage: Usage, steps: Steps) -> list[Pick] | None:
    """The first alternatives that work, on the fullest devices. Raises OutOfSteps. `usage` is kept."""
    search = _Search(requests, usage, steps)
    if len(requests) > 1 and not all(any(map(search.free_for, options)) for options in requests):
        return None
    try:
        return search.picks if search.meet(0) else None
    finally:
        usage.count(holdings_of(search.picks), -1)


def at_most(requests: list[list[Option]], usage: Usage) -> int:
    """An upper bound on how many times the requests can be met."""
    most = PLENTY
    for options in requests:
        if not any(option.request.admin_access for option in options):
            rooms = (
                sum(usage.room(device, share) for device, share, _ in option.candidates) // option.wanted
                for option in options
                if option.wanted
            )
            most = min(most, sum(rooms))
    return most


class _Search:
    def __init__(self, requests: list[list[Option]], usage: Usage, steps: Steps) -> None:
        self._requests, self._usage, self._steps = requests, usage, steps
        self.picks: list[Pick] = []
        self._roles: dict[Device, list[object]] = {}

    def free_for(self, option: Option) -> list[Candidate]:
        """Empty if there are too few."""
        free = [candidate for candidate in option.candidates if self._has_room(option, candidate)]
        return free if len(free) >= option.wanted else []

    def meet(self, index: int) -> bool:
        """The requests from this one on."""
        if index == len(self._requests):
            return True
        for option in self._requests[index]:
            self._steps.spend(1 + len(option.candidates) // 8)
            free = self.free_for(option)
            if (
                free
                and option.wanted + sum(pick.option.claim == option.claim for pick in self.picks)
                <= MAX_DEVICES
            ):
                if any(candidate.share for candidate in free):
                    free.sort(key=lambda candidate: -self._usage.fullness(candidate.device))
                if self._pick(index, option, free, 0, option.wanted):
                    return True
        return False

    def _pick(self, index: int, option: Option, free: list[Candidate], start: int, left: int) -> bool:
        if not left:
            return self.meet(index + 1)
        if len(self.picks) + index >= _MAX_PICKS:
            raise OutOfSteps
        failed: set[Hashable] = set()
        for position in range(start, len(free) - left + 1):
            self._steps.spend()
            candidate = free[position]
            if not (self._has_room(option, candidate) and self._agrees(option, candidate.device)):
                continue
            if failed and self._kind(candidate.device) in failed:
                continue
            pick = Pick(option, candidate)
            self.picks.append(pick)
            self._usage.count(holdings_of([pick]), 1)
            if self._pick(index, option, free, position + 1, left - 1):
                return True
            self._usage.count(holdings_of([self.picks.pop()]), -1)
            failed.add(self._kind(candidate.device))
        return False

    def _has_room(self, option: Option, candidate: Candidate) -> bool:
        return candidate.tolerated and (
            option.request.admin_access or self._usage.room(candidate.device, candidate.share) > 0
        )

    def _agrees(self, option: Option, device: Device) -> bool:
        """With the claim's constraints, and with the devices that the claim has so far."""
        earlier = [pick for pick in self.picks if pick.option.claim == option.claim]
        if not device.shareable and any(pick.candidate.device is device for pick in earlier):
            return False  # Only admin access gets here, for it takes no room.
        return all(_allows(constraint, device, earlier) for constraint in option.constraints)

    def _kind(self, device: Device) -> Hashable:
        """Where one device has failed, so will another of its kind."""
        if not self._roles:
            options = (option for options in self._requests for option in options)
            for number, option in enumerate(options):
                for one, share, tolerated in option.candidates:
                    values = (one.attributes.get(constraint.attribute) for constraint in option.constraints)
                    self._roles.setdefault(one, []).append((number, share, tolerated, *values))
        if device.draws or any(pick.candidate.device is device for pick in self.picks):
            return device
        consumed = self._usage.consumed(device.id)
        left = (capacity.value - consumed.get(name, 0) for name, capacity in device.capacity.items())
        return *self._roles[device], device.id in self._usage.holders, *left


def _allows(constraint: Constraint, device: Device, earlier: list[Pick]) -> bool:
    value = device.attributes.get(constraint.attribute)
    return value is not None and all(
        (pick.candidate.device.attributes[constraint.attribute] == value) != constraint.distinct
        for pick in earlier
        if constraint in pick.option.constraints
    )
