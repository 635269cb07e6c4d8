"""Keeps a deleted PodGroup until every pod that names it has ended."""

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.admission import PROTECTION_FINALIZER
from muster_core.model.json_search import mentioning
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_mentions_deletion = mentioning("deletionTimestamp")


class GroupProtection(Controller):
    watches = (resources.POD_GROUPS, resources.PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._blocked: dict[str, str] = {}  # a pod that a deleted group waits for -> the group

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == resources.POD_GROUPS:
            for _, key, data, _ in changes:
                if _mentions_deletion(data):
                    self.mark(key)
        elif self._blocked:
            for _, key, _, _ in changes:
                if key in self._blocked:
                    self.mark(self._blocked.pop(key))

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        metadata = (self.view.get(resources.POD_GROUPS, key) or {}).get("metadata", {})
        finalizers = metadata.get("finalizers") or []
        if not metadata.get("deletionTimestamp") or PROTECTION_FINALIZER not in finalizers:
            return []
        for pod in self.view.pods_of(f"{resources.POD_GROUPS}/{key}"):
            if not pod.finished:
                self._blocked[pod.key] = key
                return []
        rest = [finalizer for finalizer in finalizers if finalizer != PROTECTION_FINALIZER]
        changes = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": rest or None}}
        return [operations.patch(resources.POD_GROUPS, key, changes, metadata["uid"])]
