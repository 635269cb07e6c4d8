"""Keeps the status of PodDisruptionBudgets, for kubectl and for other schedulers. Evictions count afresh."""

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.budget import Budget
from muster_core.model.pod import Pod, decode_pod
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change


class BudgetStatus(Controller):
    watches = (resources.BUDGETS, resources.PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._covered: dict[str, tuple[Budget, dict[str, Pod]]] = {}

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == resources.BUDGETS:
            for _, key, _, _ in changes:
                self.mark(key)
        elif self._covered:
            for _, pod_key, data, deleted in changes:
                pod = decode_pod(data)
                for key, (budget, pods) in self._covered.items():
                    if not deleted and budget.covers(pod):
                        pods[pod_key] = pod
                    elif pods.pop(pod_key, None) is None:
                        continue
                    self.mark(key)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        manifest = self.view.get(resources.BUDGETS, key)
        if manifest is None:
            self._covered.pop(key, None)
            return []
        budget = Budget.parse(manifest)
        if key not in self._covered or self._covered[key][0] != budget:
            stored, prefix = self.view.objects[resources.PODS], f"{budget.namespace}/"
            near = (decode_pod(data) for pod_key, data in stored.items() if pod_key.startswith(prefix))
            self._covered[key] = (budget, {pod.key: pod for pod in near if budget.covers(pod)})
        count = budget.tally(self._covered[key][1].values())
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
