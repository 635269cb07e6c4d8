"""Binds claims to volumes, and reclaims a volume when its claim is gone.

As in Kubernetes the volume is written first: its `claimRef` decides who has it, and the claim follows.
"""

import msgspec

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model.resources import STORAGE_CLASSES, VOLUME_CLAIMS, VOLUMES, Manifest
from muster_core.model.uids import is_local
from muster_core.model.volumes import (
    BIND_COMPLETED,
    BOUND_BY_CONTROLLER,
    PROVISIONED_BY,
    TO_PROVISION,
    Volume,
    VolumeClaim,
    built_in_class,
    claim_reference,
    default_class,
    names_no_class,
    parse_claim,
    parse_class,
    parse_volume,
)
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_Names = dict[str, dict[str, None]]


def revise(resource: str, key: str, manifest: Manifest, changes: Manifest) -> Operation:
    """A patch that holds only for this version of the object."""
    metadata = changes.get("metadata", {}) | {"resourceVersion": manifest["metadata"]["resourceVersion"]}
    return operations.patch(resource, key, changes | {"metadata": metadata}, manifest["metadata"]["uid"])


class VolumeBinder(Controller):
    """Its keys are the names of volumes and the keys of claims, which have a slash."""

    watches = (STORAGE_CLASSES, VOLUMES, VOLUME_CLAIMS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._claims: dict[str, VolumeClaim] = {}
        self._volumes: dict[str, Volume] = {}
        self._referring: _Names = {}  # volumes, by claim
        self._naming: _Names = {}  # claims, by volume
        self._free: _Names = {}  # volumes, by class
        self._unbound: _Names = {}  # claims, by class
        self._offered: dict[str, str] = {}  # by free volume: the claim for which a write is on its way

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        freed: dict[str, None] = {}
        for _, key, data, deleted in changes:
            if resource == STORAGE_CLASSES:
                freed |= dict.fromkeys((key, ""))
                continue
            manifest = None if deleted else msgspec.json.decode(data)
            if resource == VOLUME_CLAIMS:
                self._set_claim(key, manifest and parse_claim(manifest))
            elif volume := self._set_volume(key, manifest and parse_volume(manifest)):
                freed[volume.storage_class] = None
        for name in freed:
            if resource == STORAGE_CLASSES or not self._waits(name):
                self.marked |= self._unbound.get(name, {})

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        if "/" in key:
            claim = self.view.get(VOLUME_CLAIMS, key)
            return self._for_claim(self._claims[key], claim) if claim else []
        volume = self.view.get(VOLUMES, key)
        return self._for_volume(self._volumes[key], volume) if volume else []

    def _set_claim(self, key: str, claim: VolumeClaim | None) -> None:
        if (old := self._claims.pop(key, None)) is not None:
            self._naming.get(old.volume, {}).pop(key, None)
            self._unbound.get(old.demand.storage_class, {}).pop(key, None)
            _prune(self._naming, old.volume)
        if claim is not None:
            self._claims[key] = claim
            index = self._naming if claim.volume else self._unbound
            index.setdefault(claim.volume or claim.demand.storage_class, {})[key] = None
        self.mark(key)
        self.marked |= self._referring.get(key, {})

    def _set_volume(self, name: str, volume: Volume | None) -> Volume | None:
        """Returns the volume if it is free."""
        if (old := self._volumes.pop(name, None)) is not None:
            self._referring.get(old.claim_key, {}).pop(name, None)
            self._free.get(old.storage_class, {}).pop(name, None)
            _prune(self._referring, old.claim_key)
        if offered := self._offered.pop(name, ""):
            self.mark(offered)
        self.mark(name)
        self.marked |= self._naming.get(name, {})
        if volume is None:
            return None
        if not is_local(volume.claim_uid):  # A copy from another cluster belongs to the copy of its claim.
            volume = msgspec.structs.replace(volume, claim_uid="")
        self._volumes[name] = volume
        if volume.claim_key:
            self._referring.setdefault(volume.claim_key, {})[name] = None
            self.mark(volume.claim_key)
        elif volume.free:
            self._free.setdefault(volume.storage_class, {})[name] = None
        return volume if volume.free else None

    def _waits(self, storage_class: str) -> bool:
        manifest = self.view.get(STORAGE_CLASSES, storage_class)
        return manifest is not None and parse_class(manifest).waits

    def _for_claim(self, claim: VolumeClaim, manifest: Manifest) -> list[Operation]:
        volume = self._volume_for(claim)
        if volume is not None and volume.claim_uid == claim.uid:
            return self._complete(claim, manifest, volume)
        if volume is not None:
            changes: Manifest = {"spec": {"claimRef": claim_reference(claim)}}
            if not volume.claim_key:
                changes["metadata"] = {"annotations": {BOUND_BY_CONTROLLER: "yes"}}
            return [revise(VOLUMES, volume.name, self.view.get(VOLUMES, volume.name) or {}, changes)]
        if claim.bound and not claim.lost:
            return [revise(VOLUME_CLAIMS, claim.key, manifest, {"status": {"phase": "Lost"}})]
        return [] if claim.volume or claim.deleting else self._ask_for_volume(claim, manifest)

    def _volume_for(self, claim: VolumeClaim) -> Volume | None:
        if claim.volume:
            named = self._volumes.get(claim.volume)
            suits = named and not named.claim_key and named.meets(claim.demand._replace(selector=()))
            return named if named and (suits or named.is_kept_for(claim)) else None
        kept = [self._volumes[name] for name in self._referring.get(claim.key, ())]
        if kept := [item for item in kept if item.is_kept_for(claim) and item.could_hold(claim.demand)]:
            return max(kept, key=lambda item: claim.choice.endswith(f"/{item.name}"))
        if claim.deleting or self._waits(claim.demand.storage_class):
            return None
        free = (
            self._volumes[name]
            for name in self._free.get(claim.demand.storage_class, ())
            if self._offered.get(name, claim.key) == claim.key
        )
        suitable = (item for item in free if item.meets(claim.demand))
        found = min(suitable, key=lambda item: (item.size_bytes, item.name), default=None)
        if found is not None:
            self._offered[found.name] = claim.key
        return found

    def _complete(self, claim: VolumeClaim, manifest: Manifest, volume: Volume) -> list[Operation]:
        if claim.bound and manifest["status"].get("phase") == "Bound":
            return []
        spec = (self.view.get(VOLUMES, volume.name) or {})["spec"]
        marks = {BIND_COMPLETED: "yes"} | ({} if claim.volume else {BOUND_BY_CONTROLLER: "yes"})
        status = {"phase": "Bound", "accessModes": spec["accessModes"], "capacity": spec["capacity"]}
        changes = {"metadata": {"annotations": marks}, "spec": {"volumeName": volume.name}, "status": status}
        return [revise(VOLUME_CLAIMS, claim.key, manifest, changes)]

    def _ask_for_volume(self, claim: VolumeClaim, manifest: Manifest) -> list[Operation]:
        """Gives the claim a class if it needs one, and hands it to the provisioner unless it is to wait."""
        classes, built_in = self.view.objects[STORAGE_CLASSES], self.config.volumes.default_class
        name, unnamed = claim.demand.storage_class, names_no_class(manifest)
        if unnamed and (default := default_class(map(msgspec.json.decode, classes.values()))):
            return [revise(VOLUME_CLAIMS, claim.key, manifest, {"spec": {"storageClassName": default}})]
        if built_in and built_in not in classes and (unnamed or name == built_in):
            is_default = not default_class(map(msgspec.json.decode, classes.values()))
            return [operations.create(built_in_class(built_in, is_default=is_default))]
        if name not in classes or TO_PROVISION in manifest["metadata"].get("annotations", ()):
            return []
        kind = parse_class(msgspec.json.decode(classes[name]))
        if kind.waits or not kind.provisioner:
            return []
        changes = {"metadata": {"annotations": {TO_PROVISION: kind.provisioner}}}
        return [revise(VOLUME_CLAIMS, claim.key, manifest, changes)]

    def _for_volume(self, volume: Volume, manifest: Manifest) -> list[Operation]:
        claim, marks = self._claims.get(volume.claim_key), manifest["metadata"].get("annotations", {})
        policy = manifest["spec"]["persistentVolumeReclaimPolicy"]
        orphaned = claim is None or claim.uid != volume.claim_uid
        changes: Manifest = {"status": {"phase": "Released"}}
        if not volume.claim_uid:
            changes = {"status": {"phase": "Available"}}
        elif claim and not orphaned and claim.volume in ("", volume.name):
            changes = {"status": {"phase": "Bound"}}
        elif policy == "Delete" and (orphaned or PROVISIONED_BY in marks):
            if volume.phase == "Released" and not volume.deleting:
                return [operations.delete_unchanged(VOLUMES, manifest)]  # Its policy may become Retain.
        elif policy == "Recycle" or not orphaned:
            kept = None if BOUND_BY_CONTROLLER in marks else {"uid": None}
            changes = {"spec": {"claimRef": kept}, "metadata": {"annotations": {BOUND_BY_CONTROLLER: None}}}
        if changes == {"status": {"phase": volume.phase}}:
            return []
        return [revise(VOLUMES, volume.name, manifest, changes)]


def _prune(index: _Names, key: str) -> None:
    if not index.get(key, True):
        del index[key]
