"""Where the claims that wait for a consumer could get storage, and what placed pods have taken for theirs.

A pod that is only tried out takes its volumes too. So the next member of its gang finds fewer, and a gang
fits only if there is storage for all of it.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.resources import CSI_DRIVERS, STORAGE_CAPACITIES, VOLUME_CLAIMS, VOLUMES, Manifest
from muster_core.model.volumes import Capacity, Demand, Volume, VolumeClaim, parse_capacity, reaches
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.plugins.volumes.free_volumes import FreeVolumes
from scheduler.plugins.volumes.storage import Storage, unfile

_MAX_COUNTED_SIZES = 64


@dataclass(slots=True)
class Choice:
    """What a claim gets: a static volume, or else one that is made for a node."""

    claim: VolumeClaim
    node: str
    volume: Volume | None
    capacity: str = ""  # the CSIStorageCapacity that it would come from
    pods: dict[str, None] = field(default_factory=dict)


class Supply:
    watches: ClassVar[tuple[str, ...]] = (CSI_DRIVERS, STORAGE_CAPACITIES, VOLUMES, VOLUME_CLAIMS)

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.storage = snapshot.accounts(Storage)  # It is older, so it hears of each change first.
        self.choices: dict[str, Choice] = {}  # by claim
        self._chosen_for: dict[str, str] = {}  # claims, by volume
        self._free: dict[str, FreeVolumes] = {}  # by class
        self._offered: dict[str, Volume] = {}  # those that are in `_free`
        self._capacities: dict[str, Capacity] = {}
        self._promised_bytes: Counter[str] = Counter()  # by capacity
        self._of_class: dict[str, dict[str, None]] = {}  # capacities
        self._roomy: dict[tuple[str, int], Ints] = {}  # by class and size: how many capacities take it
        self._counted_at = -1

    def set_object(self, resource: str, key: str, manifest: Manifest | None) -> None:
        if resource == VOLUMES:
            if (choice := self.choices.get(self._chosen_for.get(key, ""))) is not None:
                volume = choice.volume = self.storage.volumes.get(key, choice.volume)
                if not (manifest and volume and (volume.free or volume.is_kept_for(choice.claim))):
                    self._drop(choice)
            self._offer(key)
        elif resource == VOLUME_CLAIMS and (choice := self.choices.get(key)) is not None:
            claim = self.storage.claims.get(key)
            same = claim is not None and claim.uid == choice.claim.uid and not claim.volume
            if not (same and claim and claim.selected_node in ("", choice.node)):
                self._drop(choice)
        elif resource == STORAGE_CAPACITIES:
            if key in self._capacities:
                self._count_room(key, -1)
                unfile(self._of_class, self._capacities.pop(key).storage_class, key)
            if manifest is not None:
                capacity = self._capacities[key] = parse_capacity(manifest)
                self._of_class.setdefault(capacity.storage_class, {})[key] = None
                self._count_room(key, 1)

    def add_pod(self, pod: Pod, node: str) -> None:
        if pod.shape.has_volumes and not pod.node and node in self._snapshot.state.nodes:
            for claim in self.storage.needs(pod).pending:
                (self.choices.get(claim.key) or self._choose(claim, node)).pods[pod.key] = None

    def remove_pod(self, pod: Pod, node: str) -> None:
        if pod.shape.has_volumes and self.choices:
            for key in self.storage.volumes_of(pod).claims:
                if (choice := self.choices.get(key)) is not None:
                    choice.pods.pop(pod.key, None)
                    if not choice.pods:
                        self._drop(choice)

    def free(self, demand: Demand) -> FreeVolumes | None:
        return self._free.get(demand.storage_class)

    def without_room(self, demand: Demand) -> Mask | None:
        """The rows where the class's driver reports too little space. None if it reports nothing."""
        if not self._reports_capacity(demand):
            return None
        key, node_sets = (demand.storage_class, demand.size_bytes), self.storage.node_sets
        counts = self._current_room().get(key)
        if counts is None:
            if len(self._roomy) >= _MAX_COUNTED_SIZES:
                del self._roomy[next(iter(self._roomy))]
            counts = self._roomy[key] = np.zeros(self._snapshot.size, np.int32)
            for name in self._of_class.get(demand.storage_class, ()):
                if self._takes(name, demand.size_bytes):
                    counts[node_sets.rows(self._capacities[name].reach)] += 1
        lacking: Mask = counts == 0
        return lacking

    def _choose(self, claim: VolumeClaim, node: str) -> Choice:
        labels, demand = self._snapshot.state.nodes[node].labels, claim.demand
        choice = self.choices[claim.key] = Choice(claim, claim.selected_node or node, None)
        if not claim.selected_node:
            if (kept := self.storage.kept_for(claim)) is not None:
                choice.volume = kept if reaches(kept.reach, labels) else None
            elif free := self.free(demand):
                choice.volume = free.smallest(demand, labels, ())
        if choice.volume is not None:
            self._chosen_for[choice.volume.name] = claim.key
            self._offer(choice.volume.name)
        elif self._reports_capacity(demand):
            for name in self._of_class.get(demand.storage_class, ()):
                if reaches(self._capacities[name].reach, labels) and self._takes(name, demand.size_bytes):
                    choice.capacity = name
                    self._promise(name, demand.size_bytes)
                    break
        return choice

    def _drop(self, choice: Choice) -> None:
        del self.choices[choice.claim.key]
        if choice.volume is not None:
            del self._chosen_for[choice.volume.name]
            self._offer(choice.volume.name)
        elif choice.capacity:
            self._promise(choice.capacity, -choice.claim.demand.size_bytes)

    def _offer(self, name: str) -> None:
        """Files a volume as free, or as not."""
        if (old := self._offered.pop(name, None)) is not None:
            self._free[old.storage_class].remove(old)
        volume = self.storage.volumes.get(name)
        if volume is not None and volume.free and name not in self._chosen_for:
            if volume.storage_class not in self._free:
                self._free[volume.storage_class] = FreeVolumes(self._snapshot, self.storage.node_sets)
            self._free[volume.storage_class].add(volume)
            self._offered[name] = volume

    def _reports_capacity(self, demand: Demand) -> bool:
        driver = self._snapshot.objects(CSI_DRIVERS).get(
            self.storage.classes[demand.storage_class].provisioner
        )
        return bool(driver and (driver.get("spec") or {}).get("storageCapacity"))

    def _takes(self, name: str, size_bytes: int) -> bool:
        return self._capacities[name].takes(size_bytes, self._promised_bytes[name])

    def _promise(self, name: str, size_bytes: int) -> None:
        self._count_room(name, -1)
        self._promised_bytes[name] += size_bytes
        if not self._promised_bytes[name]:
            del self._promised_bytes[name]
        self._count_room(name, 1)

    def _count_room(self, name: str, step: int) -> None:
        capacity = self._capacities.get(name)
        for (storage_class, size_bytes), counts in self._current_room().items():
            if capacity and capacity.storage_class == storage_class and self._takes(name, size_bytes):
                counts[self.storage.node_sets.rows(capacity.reach)] += step

    def _current_room(self) -> dict[tuple[str, int], Ints]:
        if self._counted_at != (version := self.storage.node_sets.version()):
            self._roomy, self._counted_at = {}, version
        return self._roomy
