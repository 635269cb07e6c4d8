"""Workloads under a LocalQueue: the labels that they hand down, and the end of their suspension."""

from muster.controllers.controller import Controller
from muster_core.model import resources
from muster_core.model.dialects.kueue import PRIORITY_CLASS, QUEUE_NAME
from muster_core.model.resources import CLUSTER_QUEUES, Manifest
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_IN_SPEC = (resources.JOBS, resources.JOB_SETS, resources.RAY_CLUSTERS, resources.RAY_JOBS)
_IN_RUN_POLICY = (resources.PYTORCH_JOBS, resources.TF_JOBS, resources.MPI_JOBS)
_MULTI_KUEUE = "kueue.x-k8s.io/multikueue"
UNMODELLED = "muster/Unmodelled"  # the condition that names the fields which have no effect
_NOT_DISPATCHED = {
    "conditions": [
        {
            "type": UNMODELLED,
            "status": "True",
            "reason": "MultiKueue",
            "message": "Muster does not model MultiKueue, so nothing runs a workload that is managedBy it",
        }
    ]
}
_RESUMED = {"suspend": False}


def queue_labels(manifest: Manifest) -> dict[str, str]:
    """Those that the pods, the groups and the other children of a workload take from it."""
    labels = manifest.get("metadata", {}).get("labels") or {}
    return {key: labels[key] for key in (QUEUE_NAME, PRIORITY_CLASS) if key in labels}


class QueuedWorkloads(Controller):
    """Kueue's users submit a workload suspended, to hand it over. Here it waits as pods, so it is resumed."""

    watches = (CLUSTER_QUEUES, *_IN_SPEC, *_IN_RUN_POLICY)
    _has_queues = False

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource != CLUSTER_QUEUES:
            if self._has_queues:
                for _, key, _, _ in changes:
                    self.mark(f"{resource}/{key}")
        elif self._has_queues != bool(self.view.objects[CLUSTER_QUEUES]):
            self._has_queues = not self._has_queues
            for kind in (*_IN_SPEC, *_IN_RUN_POLICY):
                for key in self.view.objects[kind]:
                    self.mark(f"{kind}/{key}")

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        resource, _, key = key.partition("/")
        manifest = self.view.get(resource, key)
        if manifest is None or not self._has_queues:
            return []
        spec, nested = manifest["spec"], resource in _IN_RUN_POLICY
        policy, uid = spec["runPolicy"] if nested else spec, manifest["metadata"]["uid"]
        if policy.get("managedBy") == _MULTI_KUEUE:
            conditions = (manifest.get("status") or {}).get("conditions") or ()
            is_told = any(item["type"] == UNMODELLED for item in conditions)
            return [] if is_told else [operations.set_status(resource, key, _NOT_DISPATCHED, uid)]
        if not policy.get("suspend") or QUEUE_NAME not in queue_labels(manifest):
            return []
        changes = {"spec": {"runPolicy": _RESUMED} if nested else _RESUMED}
        return [operations.patch(resource, key, changes, uid)]
