from collections.abc import Hashable, Iterator

import numpy as np

from muster_core.model.node import ZONE
from muster_core.model.pod import Pod
from muster_core.model.selectors import Requirement
from muster_core.model.volumes import OLD_ZONE_LABELS, REGION, Reach
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Nodes, Rejection
from scheduler.plugins.volumes.base import VolumeFilter
from scheduler.plugins.volumes.storage import Storage

_UNLABELLED = tuple(Requirement(key, "DoesNotExist") for key in (*OLD_ZONE_LABELS, ZONE, REGION))


class VolumeZone(VolumeFilter):
    """Holds a pod to the zone and region labels of its bound volumes. A node that has none passes."""

    name = "VolumeZone"

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        storage = nodes.snapshot.accounts(Storage)
        if zones := _zones(pod, storage):
            outside = np.any([storage.node_sets.outside(_reach(zone)) for zone in zones], axis=0)
            yield Rejection(outside[nodes.rows], "node(s) had no available volume zone")

    def signature(self, pod: Pod, snapshot: Snapshot) -> Hashable:
        return frozenset(_zones(pod, snapshot.accounts(Storage))) if pod.shape.has_volumes else None

    def could_block(self, other: Pod, pod: Pod) -> bool:
        return False


def _zones(pod: Pod, storage: Storage) -> list[Requirement]:
    """kube-scheduler does not look at ephemeral volumes here."""
    return [
        zone
        for claim, volume in storage.needs(pod).bound
        if volume is not None and volume.zones and not storage.volumes_of(pod).claims[claim.key]
        for zone in volume.zones
    ]


def _reach(zone: Requirement) -> Reach:
    """A node that lacks one of the old labels is judged by its successor."""
    if zone.key not in OLD_ZONE_LABELS:
        return _UNLABELLED, (zone,)
    successor = zone._replace(key=OLD_ZONE_LABELS[zone.key])
    return _UNLABELLED, (zone,), (Requirement(zone.key, "DoesNotExist"), successor)
