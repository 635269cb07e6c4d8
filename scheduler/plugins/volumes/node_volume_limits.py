from collections.abc import Hashable, Iterator

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.resources import CSI_NODES, VOLUME_ATTACHMENTS
from scheduler.cache.columns import Ints
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import ClusterEvents, Nodes, Rejection, Wake
from scheduler.plugins.volumes.attachments import Attachments, Disk
from scheduler.plugins.volumes.base import VolumeFilter


class NodeVolumeLimits(VolumeFilter):
    """Rejects nodes where a CSI driver would have more volumes than its CSINode allows."""

    name = "NodeVolumeLimits"
    watches = Attachments.watches
    wake_on = Wake.OBJECTS | Wake.ROOM

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        return pod.shape.has_volumes and bool(snapshot.objects(CSI_NODES))

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        attachments, row_of, full = nodes.snapshot.accounts(Attachments), nodes.snapshot.row_of, None
        for driver, disks in _disks(pod, attachments).items():
            if (room := attachments.room(driver)) is None:
                continue
            over = room < len(disks)
            if (
                used := [attachments.used_on[disk] for disk in disks if disk in attachments.used_on]
            ) and over.any():
                new = np.full(len(room), len(disks))
                for on_nodes in used:
                    new[[row_of[node] for node in on_nodes]] -= 1
                over = (room < new) & (new > 0)
            full = over if full is None else full | over
        if full is not None:
            yield Rejection(full[nodes.rows], "node(s) exceed max volume count", resolvable=True)

    def signature(self, pod: Pod, snapshot: Snapshot) -> Hashable:
        if not self.filters(pod, snapshot):
            return None
        attachments = snapshot.accounts(Attachments)
        return tuple(
            disk.driver if attachments.storage.is_private(key) else disk
            for key in attachments.storage.volumes_of(pod).claims
            if (disk := attachments.disk_of(key))
        )

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints:
        attachments, most = nodes.snapshot.accounts(Attachments), super().capacity(pod, nodes)
        for driver, disks in _disks(pod, attachments).items():
            own = sum(disk not in attachments.used_on and private for disk, private in disks.items())
            if own and (room := attachments.room(driver)) is not None:
                most = np.minimum(most, np.maximum(room[nodes.rows], 0) // own)
        return most

    def helped_claims(self, events: ClusterEvents) -> set[str] | None:
        """Of the writes to a VolumeAttachment, only its deletion frees anything."""
        for resource, _, new in events.revisions:
            if resource == CSI_NODES or (resource == VOLUME_ATTACHMENTS and new is None):
                return None
        return set()


def _disks(pod: Pod, attachments: Attachments) -> dict[str, dict[Disk, bool]]:
    """By driver, with whether the pod has each to itself."""
    found: dict[str, dict[Disk, bool]] = {}
    for key in attachments.storage.volumes_of(pod).claims:
        if (disk := attachments.disk_of(key)) is not None:
            found.setdefault(disk.driver, {})[disk] = attachments.storage.is_private(key)
    return found
