"""The simulated provisioner's account of each CSIStorageCapacity that it makes volumes from."""

from collections import Counter

import msgspec

from muster.controllers.view import View
from muster.controllers.volumes.binder import revise
from muster_core.model.json_search import mentioning
from muster_core.model.quantity import format_amount
from muster_core.model.resources import STORAGE_CAPACITIES, VOLUMES
from muster_core.model.selectors import Selector
from muster_core.model.volumes import Capacity, Demand, parse_capacity, parse_volume, reaches
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

DRAWN_FROM = "muster/storage-capacity"  # on a volume
_SUBTRACTED = "muster/provisioned-bytes"  # on a capacity: how much has been taken off it so far
_mentions_capacity = mentioning(DRAWN_FROM)


class Capacities:
    def __init__(self, view: View) -> None:
        self._view = view
        self._capacities: dict[str, tuple[Capacity, int]] = {}  # with what has been subtracted
        self._volumes: dict[str, tuple[str, int]] = {}  # made or about to be: the capacity and the size
        self._used_bytes: Counter[str] = Counter()

    def observe(self, resource: str, changes: list[Change]) -> list[str]:
        """Returns the capacities whose report may be out of date."""
        touched = []
        for _, key, data, deleted in changes:
            if resource == STORAGE_CAPACITIES:
                self._capacities.pop(key, None)
                if not deleted:
                    manifest = msgspec.json.decode(data)
                    text = manifest["metadata"].get("annotations", {}).get(_SUBTRACTED, "")
                    subtracted = int(text) if text.isascii() and text.isdigit() and len(text) < 20 else 0
                    self._capacities[key] = parse_capacity(manifest), subtracted
                    touched.append(key)
            elif _mentions_capacity(data):
                manifest = msgspec.json.decode(data)
                touched.append(manifest["metadata"].get("annotations", {}).get(DRAWN_FROM, ""))
                self._set(key, None if deleted else (touched[-1], parse_volume(manifest).size_bytes))
        return touched

    def draw(self, volume: str, demand: Demand, labels: dict[str, str] | None) -> tuple[str, Selector] | None:
        """Takes room for a volume, for the node with these labels if any. Returns where."""
        for key, (capacity, _) in self._capacities.items():
            if capacity.storage_class != demand.storage_class or not capacity.reach:
                continue
            now = capacity._replace(free_bytes=self._free_bytes(key))
            fits = now.takes(demand.size_bytes) and (
                now.free_bytes is None or now.free_bytes >= demand.size_bytes
            )
            if fits and (labels is None or reaches(capacity.reach, labels)):
                self._set(volume, (key, demand.size_bytes))
                return key, capacity.reach[0]
        return None

    def forget(self, volume: str) -> None:
        """Gives back what was drawn for a volume, unless it was made."""
        if volume not in self._view.objects[VOLUMES]:
            self._set(volume, None)

    def report(self, key: str) -> list[Operation]:
        manifest, used = self._view.get(STORAGE_CAPACITIES, key), self._used_bytes[key]
        if manifest is None or (free := self._free_bytes(key)) is None or used == self._capacities[key][1]:
            return []
        marks = {_SUBTRACTED: str(used)}
        changes = {"capacity": format_amount("memory", free), "metadata": {"annotations": marks}}
        return [revise(STORAGE_CAPACITIES, key, manifest, changes)]

    def _free_bytes(self, key: str) -> int | None:
        capacity, subtracted = self._capacities[key]
        if capacity.free_bytes is None:
            return None
        return max(0, capacity.free_bytes + subtracted - self._used_bytes[key])

    def _set(self, volume: str, drawn: tuple[str, int] | None) -> None:
        if volume in self._volumes:
            key, size_bytes = self._volumes.pop(volume)
            self._used_bytes[key] -= size_bytes
        if drawn is not None:
            self._volumes[volume] = drawn
            self._used_bytes[drawn[0]] += drawn[1]
