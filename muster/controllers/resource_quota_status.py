"""Keeps the status of ResourceQuotas, for kubectl. The API server counts for itself."""

from collections.abc import Iterable

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model.resource_quota import Ledgers, quantity
from muster_core.model.resources import ANY_CUSTOM, EVENTS, RESOURCE_QUOTAS, RESOURCES
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change


class ResourceQuotaStatus(Controller):
    watches = (*(name for name, kind in RESOURCES.items() if kind.namespaced and name != EVENTS), ANY_CUSTOM)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._ledgers = Ledgers()

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource != RESOURCE_QUOTAS and not self._ledgers.by_namespace:
            return
        for changed, key, data, deleted in changes:
            self._ledgers.follow(changed, key, None if deleted else data)
            for quota, ledger in self._ledgers.by_namespace.get(key.partition("/")[0], {}).items():
                if changed in ledger.resources or (changed, key) == (RESOURCE_QUOTAS, quota):
                    self.mark(quota)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        manifest = self.view.get(RESOURCE_QUOTAS, key)
        ledger = self._ledgers.by_namespace.get(key.partition("/")[0], {}).get(key)
        if manifest is None or ledger is None:
            return []
        used = ledger.used(self._list)
        status = {
            "hard": manifest.get("spec", {}).get("hard", {}),
            "used": {name: quantity(name, used[name]) for name in ledger.hard},
        }
        if status.items() <= manifest["status"].items():
            return []
        return [operations.set_status(RESOURCE_QUOTAS, key, status, manifest["metadata"]["uid"])]

    def _list(self, resource: str) -> Iterable[tuple[str, bytes]]:
        return self.view.objects.get(resource, {}).items()
