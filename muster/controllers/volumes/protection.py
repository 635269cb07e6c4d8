"""Keeps a deleted claim while a pod with a node uses it, and a deleted volume while it is bound."""

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster.controllers.volumes.binder import revise
from muster_core.config import ClusterConfig
from muster_core.model.json_search import mentioning
from muster_core.model.pod import decode_pod
from muster_core.model.resources import PODS, VOLUME_CLAIMS, VOLUMES
from muster_core.model.volumes import CLAIM_PROTECTION, VOLUME_PROTECTION, volumes_of
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_mentions_deletion = mentioning("deletionTimestamp")
_mentions_volumes = mentioning("volumes")


class VolumeProtection(Controller):
    """Its keys are the names of volumes and the keys of claims, which have a slash."""

    watches = (PODS, VOLUME_CLAIMS, VOLUMES)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._follows_pods = False  # not before a claim is deleted
        self._claims_of: dict[str, list[str]] = {}  # by pod
        self._users: dict[str, int] = {}  # by claim

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource != PODS:
            self.marked |= {key: None for _, key, data, _ in changes if _mentions_deletion(data)}
        elif self._follows_pods:
            for _, key, data, deleted in changes:
                self._follow(key, b"" if deleted else data)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        resource, finalizer = (
            (VOLUME_CLAIMS, CLAIM_PROTECTION) if "/" in key else (VOLUMES, VOLUME_PROTECTION)
        )
        manifest = self.view.get(resource, key)
        if manifest is None or "deletionTimestamp" not in manifest["metadata"]:
            return []
        finalizers = manifest["metadata"].get("finalizers", [])
        in_use = self._is_used(key) if "/" in key else manifest["status"].get("phase") == "Bound"
        if in_use or finalizer not in finalizers:
            return []
        rest = [item for item in finalizers if item != finalizer]
        return [revise(resource, key, manifest, {"metadata": {"finalizers": rest or None}})]

    def _is_used(self, claim: str) -> bool:
        if not self._follows_pods:
            self._follows_pods = True
            for key, data in self.view.objects[PODS].items():
                self._follow(key, data)
        return claim in self._users

    def _follow(self, key: str, data: bytes) -> None:
        for claim in self._claims_of.pop(key, ()):
            self._users[claim] -= 1
            if not self._users[claim]:
                del self._users[claim]
                self.mark(claim)
        if _mentions_volumes(data) and (pod := decode_pod(data)).node:
            # A pod that only waits for its own claims to go has stopped.
            stopped = pod.deletion and not pod.manifest()["metadata"].get("deletionGracePeriodSeconds")
            named = volumes_of(pod).claims
            self._claims_of[key] = [
                claim for claim, ephemeral in named.items() if not (ephemeral and stopped)
            ]
            for claim in self._claims_of[key]:
                self._users[claim] = self._users.get(claim, 0) + 1
