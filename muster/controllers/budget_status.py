"""Keeps the status of PodDisruptionBudgets, for kubectl and for other schedulers. Evictions count afresh."""

import msgspec

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.budget import Budget, Budgets
from muster_core.model.pod import Pod, decode_pod
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change


class BudgetStatus(Controller):
    watches = (resources.BUDGETS, resources.PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._pods: dict[str, Pod] = {}  # decoded only while there is a budget
        self._budgets = Budgets(self._pods)

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == resources.BUDGETS:
            if not self._budgets:
                stored = self.view.objects[resources.PODS]
                self._pods.update((key, decode_pod(data)) for key, data in stored.items())
            for _, key, data, deleted in changes:
                self._budgets.replace(key, None if deleted else Budget.parse(msgspec.json.decode(data)))
                self.mark(key)
            if not self._budgets:
                self._pods.clear()
        elif self._budgets:
            for _, key, data, deleted in changes:
                self._set_pod(key, None if deleted else decode_pod(data))

    def _set_pod(self, key: str, pod: Pod | None) -> None:
        old = self._pods.pop(key, None)
        if pod is not None:
            self._pods[key] = pod
        if self._budgets.counting:
            self._budgets.pod_changed(old, pod)
        for version in (old, pod):
            if version is not None:
                for budget in self._budgets.covering(version):
                    self.mark(budget)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        manifest = self.view.get(resources.BUDGETS, key)
        if manifest is None:
            return []
        count = self._budgets.count(key)
        status = {
            "observedGeneration": manifest["metadata"]["generation"],
            "expectedPods": count.expected,
            "currentHealthy": count.healthy,
            "desiredHealthy": count.desired,
            "disruptionsAllowed": count.disruptions_allowed,
        }
        if status.items() <= manifest["status"].items():
            return []
        return [operations.set_status(resources.BUDGETS, key, status, manifest["metadata"]["uid"])]
