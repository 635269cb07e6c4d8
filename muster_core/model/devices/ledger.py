"""The devices that exist, and those that the stored claims hold."""

from collections.abc import Mapping

from muster_core.model.devices.claims import parse_claim
from muster_core.model.devices.inventory import Inventory
from muster_core.model.devices.usage import Holding, Usage
from muster_core.model.resources import RESOURCE_CLAIMS, RESOURCE_SLICES, Manifest


class DeviceLedger:
    def __init__(self) -> None:
        self.inventory = Inventory()
        self.usage = Usage()
        self.held: dict[str, tuple[Holding, ...]] = {}  # by claim

    def set_object(self, resource: str, key: str, manifest: Manifest | None) -> None:
        if resource == RESOURCE_SLICES:
            self.inventory.set_slice(key, manifest)
        elif resource == RESOURCE_CLAIMS:
            self.usage.count(self.held.pop(key, ()), -1)
            if manifest is not None and manifest.get("status") and (held := parse_claim(manifest).holdings):
                self.held[key] = held
                self.usage.count(held, 1)

    def first_unavailable(self, claims: Mapping[str, Manifest]) -> Holding | None:
        """If the claims were like this: a device that one of them gains, though it is gone or taken."""
        after = {key: parse_claim(manifest).holdings for key, manifest in claims.items()}
        changed = [key for key, holdings in after.items() if holdings != self.held.get(key, ())]
        freed = [holding for key in changed for holding in self.held.get(key, ())]
        taken: list[Holding] = []
        self.usage.count(freed, -1)
        try:
            for holding in (holding for key in changed for holding in after[key]):
                device = self.inventory.device(holding.device)
                if device is None or not self.usage.room(device, holding.share):
                    return holding
                self.usage.count([holding], 1)
                taken.append(holding)
            return None
        finally:
            self.usage.count(taken, -1)
            self.usage.count(freed, 1)
