from collections.abc import Hashable, Iterator

from muster_core.model.pod import Pod
from muster_core.model.volumes import volumes_of
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import ClusterEvents, Nodes, Rejection, Wake
from scheduler.plugins.volumes.base import VolumeFilter
from scheduler.plugins.volumes.storage import Storage

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    " already in-use by another pod"
)


class VolumeRestrictions(VolumeFilter):
    """One pod for a ReadWriteOncePod claim, and on a node one writer for a disk that pods name themselves."""

    name = "VolumeRestrictions"
    wake_on = Wake.OBJECTS | Wake.PODS

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        storage = nodes.snapshot.accounts(Storage)
        clashing = [
            node
            for disk, exclusive in storage.volumes_of(pod).disks.items()
            for node, other in storage.disk_users.get(disk, {}).values()
            if exclusive or other
        ]
        if clashing:
            clash = storage.node_sets.named(*clashing)[nodes.rows]
            yield Rejection(clash, "node(s) had no available disk", resolvable=True)
        if holders := [
            node for key in _exclusive(pod, storage) for node in storage.users.get(key, {}).values()
        ]:
            at_holder = storage.node_sets.named(*holders)[nodes.rows]
            rest = ~clash if clashing else True
            yield Rejection(at_holder & rest, _IN_USE, resolvable=True)
            yield Rejection(~at_holder & rest, _IN_USE)

    def signature(self, pod: Pod, snapshot: Snapshot) -> Hashable:
        if not pod.shape.has_volumes:
            return None
        storage = snapshot.accounts(Storage)
        contested = (key for key in _exclusive(pod, storage) if not storage.is_private(key))
        return *storage.volumes_of(pod).disks.items(), *contested

    def helped_claims(self, events: ClusterEvents) -> set[str] | None:
        """Also those of the pods that have left, wherever they ran."""
        keys = super().helped_claims(events)
        if keys is not None:
            keys.update(key for pod in events.left if pod.shape.has_volumes for key in volumes_of(pod).claims)
        return keys


def _exclusive(pod: Pod, storage: Storage) -> list[str]:
    return [
        key
        for key in storage.volumes_of(pod).claims
        if (claim := storage.claims.get(key)) and "ReadWriteOncePod" in claim.demand.access_modes
    ]
