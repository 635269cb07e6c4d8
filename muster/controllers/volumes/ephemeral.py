"""Makes the claim of each generic ephemeral volume. Its pod owns it, so it goes when the pod does."""

from muster.controllers.controller import Controller
from muster.controllers.ownership import owned, refusal_event
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model.json_search import mentioning
from muster_core.model.resources import PODS, VOLUME_CLAIMS
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.informer import Change

_mentions_template = mentioning("volumeClaimTemplate")


class EphemeralVolumes(Controller):
    watches = (PODS, VOLUME_CLAIMS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._wanted: dict[str, list[str]] = {}  # claims, by pod
        self._pod_of: dict[str, str] = {}  # the same, the other way round
        self._refusals: dict[str, str] = {}  # by pod

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == PODS and not (self._wanted or _mentions_template(self.view.changed_pods)):
            return
        for _, key, data, _ in changes:
            if resource == PODS and (key in self._wanted or _mentions_template(data)):
                self.mark(key)
            elif resource == VOLUME_CLAIMS and key in self._pod_of:
                self.mark(self._pod_of[key])

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        for claim in self._wanted.pop(key, ()):
            self._pod_of.pop(claim, None)
        pod, refusal, writes = self.view.get(PODS, key), self._refusals.pop(key, ""), []
        if pod is None or "deletionTimestamp" in pod["metadata"]:
            return []
        for volume in pod["spec"].get("volumes", ()):
            if template := volume.get("ephemeral", {}).get("volumeClaimTemplate"):
                claim = f"{key}-{volume.get('name')}"
                self._wanted.setdefault(key, []).append(claim)
                self._pod_of[claim] = key
                if claim not in self.view.objects[VOLUME_CLAIMS]:
                    marks = {
                        name: template.get("metadata", {}).get(name) for name in ("labels", "annotations")
                    }
                    made = owned(pod, VOLUME_CLAIMS, claim.partition("/")[2], template.get("spec"), **marks)
                    writes.append(operations.create(made))
        if refusal and writes:
            event = refusal_event(pod, refusal, pod["metadata"]["creationTimestamp"])
            writes.append(operations.create(event | {"reason": "FailedBinding"}))
        return writes

    def refused(self, key: str, operation: Operation, refusal: Refusal) -> None:
        if operation.resource == VOLUME_CLAIMS and refusal.reason != "AlreadyExists":
            self._refusals[key] = refusal.message
            self.mark(key)
