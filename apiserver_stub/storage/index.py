"""Keeps the cluster index in step with the store."""

from apiserver_stub.storage.stored import Stored
from muster_core.commit.index import ClusterIndex, Undo
from muster_core.model.pod import Progress
from muster_core.model.resources import DEFINITIONS, NAMESPACES, PODS, PRIORITY_CLASSES


class StoreIndex(ClusterIndex):
    def __init__(self) -> None:
        super().__init__()
        self.admission_changes = 0  # to the namespaces and classes that admission reads
        self.definition_changes = 0

    def observe(
        self, resource: str, key: str, stored: Stored | None, writer: str, progress: Progress
    ) -> Undo | None:
        """The store's `Observer`."""
        if resource == PODS:
            if stored is None:
                return self.set_pod(key, None, 0, writer)
            return self.set_pod(key, stored.pod, stored.version, writer)
        self.admission_changes += resource in (NAMESPACES, PRIORITY_CLASSES)
        self.definition_changes += resource == DEFINITIONS
        if stored is None:
            return self.set_object(resource, key, None, 0)
        if progress:
            return None  # Only a group's status was written.
        return self.set_object(resource, key, stored.manifest, stored.version)
