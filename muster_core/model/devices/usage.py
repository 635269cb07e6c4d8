"""Which devices are taken, and whether one more claim fits on a device."""

from collections.abc import Iterable
from typing import NamedTuple

from muster_core.model.devices.slices import Device, DeviceId

Share = tuple[tuple[str, int], ...]  # how much of each capacity

PLENTY = 2**20


class Holding(NamedTuple):
    device: DeviceId
    share: Share | None  # None is the whole device


class Usage:
    """It counts, so it stays right when a device is given twice and one holder then leaves."""

    def __init__(self) -> None:
        self.holders: dict[DeviceId, int] = {}
        self._whole: dict[DeviceId, int] = {}
        self._consumed: dict[DeviceId, dict[str, int]] = {}

    def count(self, holdings: Iterable[Holding], sign: int) -> None:
        for device, share in holdings:
            if share is None:
                self._whole[device] = self._whole.get(device, 0) + sign
            else:
                consumed = self._consumed.setdefault(device, {})
                for name, amount in share:
                    consumed[name] = consumed.get(name, 0) + sign * amount
            if holders := self.holders.get(device, 0) + sign:
                self.holders[device] = holders
            else:
                del self.holders[device]
                self._whole.pop(device, None)
                self._consumed.pop(device, None)

    def consumed(self, device: DeviceId) -> dict[str, int]:
        return self._consumed.get(device, {})

    def room(self, device: Device, share: Share | None) -> int:
        """How many more such holdings the device takes."""
        if device.id not in self.holders:
            if device.draws and not self._has_counters(device):
                return 0
            if share is None:
                return 1
        elif share is None or self._whole.get(device.id):
            return 0
        consumed, most = self.consumed(device.id), PLENTY
        for name, amount in share:
            if amount:
                has = device.capacity[name].value if name in device.capacity else 0
                most = min(most, (has - consumed.get(name, 0)) // amount)
        return max(most, 0)

    def fullness(self, device: Device) -> float:
        """From 0 to 1, by the capacity that is scarcest."""
        if device.id not in self.holders:
            return 0.0
        return 1.0 if self._whole.get(device.id) else part_of(device, self.consumed(device.id).items())

    def _has_counters(self, device: Device) -> bool:
        for counters, wanted in device.draws:
            drawn = [amounts for user, amounts in counters.users if user.id in self.holders]
            for name, amount in wanted.items():
                if amount + sum(amounts.get(name, 0) for amounts in drawn) > counters.totals.get(name, 0):
                    return False
        return True


def part_of(device: Device, share: Iterable[tuple[str, int]]) -> float:
    """The largest part that the share is of any capacity."""
    parts = (amount / has.value for name, amount in share if (has := device.capacity.get(name)) and has.value)
    return min(max(parts, default=0.0), 1.0)
