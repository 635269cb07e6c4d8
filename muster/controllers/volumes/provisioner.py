"""Stands in for the driver of every storage class that has one: it makes volumes that hold nothing."""

from dataclasses import dataclass
from random import Random

import msgspec

from muster.controllers.controller import Controller
from muster.controllers.ownership import refusal_event
from muster.controllers.view import View
from muster.controllers.volumes.binder import revise
from muster.controllers.volumes.capacities import DRAWN_FROM, Capacities
from muster_core.config import ClusterConfig
from muster_core.model.node import ZONE
from muster_core.model.resources import (
    CSI_DRIVERS,
    CSI_NODES,
    NODES,
    STORAGE_CAPACITIES,
    STORAGE_CLASSES,
    VOLUME_CLAIMS,
    VOLUMES,
    Manifest,
)
from muster_core.model.selectors import Selector, equality_selector, matches
from muster_core.model.times import format_time
from muster_core.model.volumes import (
    PROVISIONED_BY,
    SELECTED_NODE,
    TO_PROVISION,
    StorageClass,
    VolumeClaim,
    claim_reference,
    parse_claim,
    parse_class,
)
from muster_core.rpc import operations
from muster_core.rpc.faults import FailProvisioning, matches_name
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change

_RETRY_S = 10.0  # for a claim that no scheduler will hand in again


@dataclass(slots=True)
class _Attempt:
    uid: str
    node: str
    due_s: float
    volume: Manifest | None = None
    failure: str = ""


class Provisioner(Controller):
    watches = (STORAGE_CLASSES, CSI_DRIVERS, CSI_NODES, STORAGE_CAPACITIES, VOLUMES, VOLUME_CLAIMS, NODES)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._attempts: dict[str, _Attempt] = {}  # by claim
        self._capacities = Capacities(view)

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == VOLUME_CLAIMS:
            for _, key, _, _ in changes:
                if key in self._attempts and self._attempts[key].failure:
                    del self._attempts[key]
                self.mark(key)
        elif resource == STORAGE_CLASSES:
            self.marked |= dict.fromkeys(self.view.objects[VOLUME_CLAIMS])
        elif resource in (VOLUMES, STORAGE_CAPACITIES):
            for key in self._capacities.observe(resource, changes):
                self.mark(f"{STORAGE_CAPACITIES}:{key}")

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        if key.startswith(f"{STORAGE_CAPACITIES}:"):
            return self._capacities.report(key.partition(":")[2])
        manifest = self.view.get(VOLUME_CLAIMS, key)
        claim = None if manifest is None or manifest["spec"].get("volumeName") else parse_claim(manifest)
        kind = self._class_if_asked(claim, manifest) if claim and manifest else None
        attempt = self._attempts.get(key)
        if attempt and not (
            kind and claim and (attempt.uid, attempt.node) == (claim.uid, claim.selected_node)
        ):
            self._capacities.forget(f"pvc-{self._attempts.pop(key).uid}")
        if not (kind and claim and manifest):
            return []
        due_s = now_s + self.config.volumes.provision_takes
        attempt = self._attempts.setdefault(key, _Attempt(claim.uid, claim.selected_node, due_s))
        if now_s < attempt.due_s:
            self.mark_at(key, attempt.due_s)
            return []
        if attempt.volume is None and not (attempt.failure and attempt.node):
            made = self._provision(claim, manifest, kind, attempt)
            attempt.volume, attempt.failure = (None, made) if isinstance(made, str) else (made, "")
        if attempt.volume is not None:
            return [operations.create(attempt.volume)]
        writes = [operations.create(_failure_event(manifest, claim, attempt))]
        if attempt.node:  # That tells the scheduler to choose again.
            changes = {"metadata": {"annotations": {SELECTED_NODE: None}}}
            return [*writes, revise(VOLUME_CLAIMS, key, manifest, changes)]
        attempt.due_s = now_s + _RETRY_S
        return writes

    def _class_if_asked(self, claim: VolumeClaim, manifest: Manifest) -> Manifest | None:
        kind = self.view.get(STORAGE_CLASSES, claim.demand.storage_class)
        if kind is None or claim.deleting or f"pvc-{claim.uid}" in self.view.objects[VOLUMES]:
            return None
        provisioner, waits, _ = parse_class(kind)
        asked = claim.selected_node if waits else TO_PROVISION in manifest["metadata"].get("annotations", ())
        return kind if provisioner and asked else None

    def _provision(
        self, claim: VolumeClaim, manifest: Manifest, kind: Manifest, attempt: _Attempt
    ) -> Manifest | str:
        """The volume, or why there is none."""
        if self._is_struck(claim, attempt):
            return "the fault fail-provisioning is active"
        if claim.demand.selector:
            return "claim Selector is not supported"
        node, parsed = self.view.get(NODES, attempt.node), parse_class(kind)
        if attempt.node and node is None:
            return f'node "{attempt.node}" not found'
        labels = node["metadata"].get("labels", {}) if node else None
        name, where = f"pvc-{claim.uid}", self._topology(claim, parsed, labels)
        if where is None:
            return f'node "{attempt.node}" is not among the allowedTopologies'
        marks = {PROVISIONED_BY: parsed.provisioner}
        if (self.view.get(CSI_DRIVERS, parsed.provisioner) or {}).get("spec", {}).get("storageCapacity"):
            if (drawn := self._capacities.draw(name, claim.demand, labels)) is None:
                return "no CSIStorageCapacity has enough free storage"
            marks[DRAWN_FROM], where = drawn[0], drawn[1] + (where if labels else ())
        spec = {
            field: manifest["spec"][field]
            for field in ("accessModes", "volumeMode", "volumeAttributesClassName")
            if field in manifest["spec"]
        }
        spec |= {
            "capacity": {"storage": manifest["spec"]["resources"].get("requests", {}).get("storage", "0")},
            "storageClassName": claim.demand.storage_class,
            "persistentVolumeReclaimPolicy": kind["reclaimPolicy"],
            "csi": {"driver": parsed.provisioner, "volumeHandle": name},
            "claimRef": claim_reference(claim),
        }
        if where:
            term = [msgspec.to_builtins(item._asdict()) for item in dict.fromkeys(where)]
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": term}]}}
        metadata = {"name": name, "annotations": marks}
        return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}

    def _topology(
        self, claim: VolumeClaim, kind: StorageClass, labels: dict[str, str] | None
    ) -> Selector | None:
        """From where the new volume can be used. A disk lies in one zone; a shared file system does not."""
        allowed = next((term for term in kind.reach if labels is None or matches(term, labels)), None)
        if allowed is None or claim.demand.many_nodes:
            return allowed
        if labels is None:
            choose = Random(claim.uid).choice
            return tuple(item._replace(values=(choose(item.values),)) for item in allowed)
        drivers = (self.view.get(CSI_NODES, claim.selected_node) or {}).get("spec", {}).get("drivers", ())
        own = (item.get("topologyKeys") or [] for item in drivers if item["name"] == kind.provisioner)
        keys = [*next(own, [ZONE]), *(item.key for item in allowed)]
        return equality_selector({key: labels[key] for key in keys if key in labels})

    def _is_struck(self, claim: VolumeClaim, attempt: _Attempt) -> bool:
        return any(
            isinstance(fault := active.fault, FailProvisioning)
            and matches_name(fault.name, claim.key)
            and matches_name(fault.storage_class, claim.demand.storage_class)
            and (active.nodes is None or attempt.node in active.nodes)
            and Random(f"{active.id}/{claim.uid}/{attempt.due_s}").random() < fault.rate
            for active in self.view.faults
        )


def _failure_event(manifest: Manifest, claim: VolumeClaim, attempt: _Attempt) -> Manifest:
    message = (
        f'failed to provision volume with StorageClass "{claim.demand.storage_class}": {attempt.failure}'
    )
    event = refusal_event(manifest, message, format_time(attempt.due_s))
    return event | {
        "reason": "ProvisioningFailed",
        "message": message,
        "source": {"component": "provisioner"},
    }
