"""Removes pods that are bound to a node that does not exist, since no kubelet will."""

import msgspec

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_SWEEP = ""  # the key of the search for pods whose node was never seen
_QUARANTINE_S = 40.0  # such a node may be about to be created


class _Spec(msgspec.Struct, gc=False):
    nodeName: str | None = None


class _Pod(msgspec.Struct, gc=False):
    spec: _Spec


_decode = msgspec.json.Decoder(_Pod).decode


class OrphanedPods(Controller):
    """Its keys are node names."""

    watches = (resources.NODES, resources.PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._unswept: dict[str, None] = {}

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == resources.NODES:
            for _, name, _, deleted in changes:
                if deleted:
                    self.mark(name)
            return
        for _, key, _, deleted in changes:
            if deleted:
                self._unswept.pop(key, None)
            else:
                self._unswept[key] = None
        if self._unswept:
            self.mark_at(_SWEEP, now_s + _QUARANTINE_S / 2)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        nodes = self.view.objects[resources.NODES]
        if key == _SWEEP:
            pods = self.view.objects[resources.PODS]
            for pod_key in self._unswept:
                if (node := _decode(pods[pod_key]).spec.nodeName) and node not in nodes:
                    self.mark_at(node, now_s + _QUARANTINE_S)
            self._unswept.clear()
            return []
        writes = []
        for pod in () if key in nodes else self.view.pods_on(key):
            metadata = pod.manifest()["metadata"]
            if metadata.get("finalizers") and not pod.finished:
                writes.append(operations.set_status(resources.PODS, pod.key, {"phase": "Failed"}, pod.uid))
            if metadata.get("deletionGracePeriodSeconds") != 0:
                message = "PodGC: node no longer exists"
                writes.append(
                    operations.delete(
                        resources.PODS,
                        pod.key,
                        pod.uid,
                        grace_period_s=0,
                        cause="DeletionByPodGC",
                        message=message,
                    )
                )
        return writes
