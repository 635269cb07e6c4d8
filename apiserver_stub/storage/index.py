"""Keeps the cluster index in step with the store."""

from apiserver_stub.storage.stored import Stored
from muster_core.commit.index import ClusterIndex, Undo
from muster_core.model.pod import Progress
from muster_core.model.resource_quota import Ledgers
from muster_core.model.resources import (
    DEFINITIONS,
    LIMIT_RANGES,
    NAMESPACES,
    PODS,
    PRIORITY_CLASSES,
    RESOURCE_QUOTAS,
)

_READ_BY_ADMISSION = (NAMESPACES, PRIORITY_CLASSES, LIMIT_RANGES, RESOURCE_QUOTAS)


class StoreIndex(ClusterIndex):
    def __init__(self) -> None:
        super().__init__()
        self.admission_changes = 0  # to the objects that admission reads
        self.resource_quotas = Ledgers()
        self.definition_changes = 0

    def observe(
        self, resource: str, key: str, stored: Stored | None, writer: str, progress: Progress
    ) -> Undo | None:
        """The store's `Observer`."""
        if self.resource_quotas.by_namespace or resource == RESOURCE_QUOTAS:
            self.resource_quotas.follow(resource, key, stored.data if stored else None)
        if resource == PODS:
            if stored is None:
                return self.set_pod(key, None, 0, writer)
            return self.set_pod(key, stored.pod, stored.version, writer)
        self.admission_changes += resource in _READ_BY_ADMISSION
        self.definition_changes += resource == DEFINITIONS
        if stored is None:
            return self.set_object(resource, key, None, 0)
        if progress:
            return None  # Only a group's status was written.
        return self.set_object(resource, key, stored.manifest, stored.version)
