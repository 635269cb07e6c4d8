"""The CSI volumes on each node, and how many more its drivers can attach."""

from typing import ClassVar, NamedTuple

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.resources import (
    CSI_NODES,
    STORAGE_CLASSES,
    VOLUME_ATTACHMENTS,
    VOLUME_CLAIMS,
    VOLUMES,
    Manifest,
)
from scheduler.cache.columns import Ints
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.capacity import UNLIMITED
from scheduler.plugins.volumes.storage import Storage, unfile


class Disk(NamedTuple):
    driver: str
    handle: str


class Attachments:
    watches: ClassVar[tuple[str, ...]] = (CSI_NODES, VOLUME_ATTACHMENTS, *Storage.watches)

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.storage = snapshot.accounts(Storage)  # It is older, so it hears of each change first.
        self.used_on: dict[Disk, dict[str, int]] = {}  # by pods, on each node
        self._limits: dict[str, dict[str, int]] = {}  # by driver, then node
        self._counts: dict[
            tuple[str, str], dict[str, int]
        ] = {}  # by driver and node: reasons for each handle
        self._of_claim: dict[str, tuple[Disk | None, str, dict[str, int]]] = {}  # with its volume and nodes
        self._attached: dict[str, tuple[Disk | None, str, str]] = {}  # by attachment, with volume and node
        self._by_volume: dict[str, dict[tuple[str, str], None]] = {}  # those claims and attachments
        self._room: dict[str, Ints] = {}  # by driver
        self._seen = (-1, 0)

    def set_object(self, resource: str, key: str, manifest: Manifest | None) -> None:
        if resource == CSI_NODES:
            self._set_limits(key, (manifest or {}).get("spec", {}).get("drivers") or [])
        elif resource == VOLUME_ATTACHMENTS:
            self._set_attachment(key, manifest)
        elif resource == VOLUME_CLAIMS:
            self._review_claim(key)
        elif resource == STORAGE_CLASSES:
            for claim in list(self._of_claim):
                self._review_claim(claim)
        elif resource == VOLUMES:
            for kind, name in list(self._by_volume.get(key, ())):
                self.set_object(kind, name, self._snapshot.objects(kind).get(name))

    def add_pod(self, pod: Pod, node: str) -> None:
        if pod.shape.has_volumes:
            for key in self.storage.volumes_of(pod).claims:
                self._use(key, node, 1)

    def remove_pod(self, pod: Pod, node: str) -> None:
        if pod.shape.has_volumes:
            for key in self.storage.volumes_of(pod).claims:
                self._use(key, node, -1)

    def disk_of(self, key: str) -> Disk | None:
        """A claim without a volume counts for its class's provisioner."""
        storage = self.storage
        if (claim := storage.claims.get(key)) is None:
            return None
        if (volume := storage.volumes.get(claim.volume)) is not None:
            return Disk(volume.driver, volume.handle) if volume.driver else None
        kind = storage.classes.get(claim.demand.storage_class)
        return Disk(kind.provisioner, f"claim {key}") if kind and kind.provisioner else None

    def room(self, driver: str) -> Ints | None:
        """For each row. None if the driver has a limit on no node."""
        if driver not in self._limits:
            return None
        snapshot, (epoch, seen) = self._snapshot, self._seen
        self._seen = (snapshot.epoch, len(snapshot.changed_nodes))
        if epoch != snapshot.epoch:
            self._room.clear()
        for row in snapshot.changed_nodes[seen:] if self._room else ():
            for name in self._room:
                self._recount(name, snapshot.names[row])
        if driver not in self._room:
            self._room[driver] = np.full(snapshot.size, UNLIMITED)
            for node in self._limits[driver]:
                self._recount(driver, node)
        return self._room[driver]

    def _set_limits(self, node: str, drivers: list[Manifest]) -> None:
        for driver in list(self._limits):
            unfile(self._limits, driver, node)
        for item in drivers:
            if (count := (item.get("allocatable") or {}).get("count")) is not None:
                self._limits.setdefault(item["name"], {})[node] = count
        for driver in self._room:
            self._recount(driver, node)

    def _set_attachment(self, key: str, manifest: Manifest | None) -> None:
        if key in self._attached:
            disk, name, node = self._attached.pop(key)
            unfile(self._by_volume, name, (VOLUME_ATTACHMENTS, key))
            self._count(disk, node, -1)
        if manifest is not None:
            spec = manifest["spec"]
            name, node = spec["source"].get("persistentVolumeName", ""), spec["nodeName"]
            volume = self.storage.volumes.get(name)
            disk = Disk(spec["attacher"], volume.handle) if volume and volume.driver else None
            self._attached[key] = disk, name, node
            self._by_volume.setdefault(name, {})[VOLUME_ATTACHMENTS, key] = None
            self._count(disk, node, 1)

    def _review_claim(self, key: str) -> None:
        if key in self._of_claim:
            uses = list(self._of_claim[key][2].items())
            for sign in (-1, 1):
                for node, count in uses:
                    self._use(key, node, sign * count)

    def _use(self, key: str, node: str, step: int) -> None:
        if key not in self._of_claim:
            volume = claim.volume if (claim := self.storage.claims.get(key)) else ""
            self._of_claim[key] = self.disk_of(key), volume, {}
            self._by_volume.setdefault(volume, {})[VOLUME_CLAIMS, key] = None
        disk, volume, nodes = self._of_claim[key]
        if not _add(nodes, node, step):
            del self._of_claim[key]
            unfile(self._by_volume, volume, (VOLUME_CLAIMS, key))
        if disk is not None and not _add(self.used_on.setdefault(disk, {}), node, step):
            del self.used_on[disk]
        self._count(disk, node, step)

    def _count(self, disk: Disk | None, node: str, step: int) -> None:
        if disk is not None:
            if not _add(self._counts.setdefault((disk.driver, node), {}), disk.handle, step):
                del self._counts[disk.driver, node]
            self._recount(disk.driver, node)

    def _recount(self, driver: str, node: str) -> None:
        room, row = self._room.get(driver), self._snapshot.row_of.get(node)
        if room is not None and row is not None and row < len(room):
            limit = self._limits.get(driver, {}).get(node)
            room[row] = UNLIMITED if limit is None else limit - len(self._counts.get((driver, node), ()))


def _add(counter: dict[str, int], key: str, step: int) -> bool:
    """Returns whether anything is left in the counter."""
    if count := counter.get(key, 0) + step:
        counter[key] = count
    else:
        del counter[key]
    return bool(counter)
