"""What the four volume filters have in common."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.resources import VOLUME_CLAIMS, VOLUMES
from muster_core.model.volumes import volumes_of
from scheduler.cache.columns import Ints
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import ClusterEvents, Filter, Nodes, Reads, Wake
from scheduler.framework.capacity import UNLIMITED
from scheduler.plugins.volumes.storage import Storage


class VolumeFilter(Filter):
    reads = Reads.PODS
    watches: ClassVar[tuple[str, ...]] = Storage.watches
    wake_on = Wake.OBJECTS

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._events: ClusterEvents | None = None
        self._helped: set[str] | None = None

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        return pod.shape.has_volumes

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints:
        """Placing more pods opens no node that is closed now."""
        most = np.full(len(nodes), UNLIMITED)
        for rejection in self.filter(pod, nodes):
            most[rejection.nodes] = 0
        return most

    def could_block(self, other: Pod, pod: Pod) -> bool:
        return other.shape.has_volumes and pod.shape.has_volumes

    def could_help(self, pod: Pod, events: ClusterEvents) -> bool:
        if not pod.shape.has_volumes:
            return False
        if events is not self._events:
            self._events, self._helped = events, self.helped_claims(events)
        return self._helped is None or bool(
            self._helped and not self._helped.isdisjoint(volumes_of(pod).claims)
        )

    def helped_claims(self, events: ClusterEvents) -> set[str] | None:
        """The claims whose pods may fit now. None if any pod with a claim may."""
        keys = set()
        for resource, _, new in events.revisions:
            if resource == VOLUMES and new is not None:
                if (claim := new["spec"].get("claimRef")) is None:
                    return None
                keys.add(f"{claim.get('namespace')}/{claim.get('name')}")
            elif resource in self.watches and resource not in (VOLUMES, VOLUME_CLAIMS):
                return None
        return keys.union(events.objects.get(VOLUME_CLAIMS, ()))
