"""The checker's own reading of volumes, claims, classes and attach limits."""

from typing import NamedTuple

from muster.checker.objects import Node, Pod
from muster.checker.specs import Plain, Tests, passes, read_amounts, read_selector
from muster_core.model import resources

KINDS = (
    resources.VOLUMES,
    resources.VOLUME_CLAIMS,
    resources.STORAGE_CLASSES,
    resources.CSI_NODES,
    resources.CSI_DRIVERS,
    resources.VOLUME_ATTACHMENTS,
)
_ZONE_KEYS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


class Claim(NamedTuple):
    key: str
    uid: str
    volume: str
    bound: bool
    selected_node: str
    deleting: bool
    owner_uid: str
    storage_class: str
    size: int
    modes: frozenset[str]
    plain: bool  # it asks nothing but a class, a size and access modes


class Volume(NamedTuple):
    name: str
    claim: str
    claim_uid: str
    choices: tuple[Tests, ...] | None  # of its node affinity: one must pass
    zones: dict[str, list[str]]
    driver: str
    handle: str
    storage_class: str
    size: int
    modes: frozenset[str]
    on_offer: bool  # to a plain claim
    deleted_with_claim: bool

    def reaches(self, node: Node) -> bool:
        return self.choices is None or any(passes(tests, node.labels) for tests in self.choices)

    def shares_zone(self, node: Node) -> bool:
        if not any(key in node.labels for key in _ZONE_KEYS):
            return True
        return all(node.labels.get(key) in values for key, values in self.zones.items())


class StorageClass(NamedTuple):
    provisioner: str
    waits: bool
    choices: list[list[Plain]]

    def provisions_for(self, node: Node) -> bool:
        allowed = not self.choices or any(
            term and all(node.labels.get(item["key"]) in item["values"] for item in term)
            for term in self.choices
        )
        return allowed and self.provisioner != "kubernetes.io/no-provisioner"


def claims_of(pod: Pod) -> list[str]:
    return [f"{pod.key}-{name}" if own else f"{pod.namespace}/{name}" for name, own in pod.spec.claims]


class Storage:
    def __init__(self) -> None:
        self.claims: dict[str, Claim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.limits: dict[str, dict[str, int]] = {}  # by node, then driver
        self.others: dict[tuple[str, str], Plain] = {}  # drivers and attachments
        self.awaited: set[str] = set()  # the claims that have a selected node, and no volume yet
        self.went_ahead = False  # whether some plan has written its claims before its binds
        self._referring: dict[str, set[str]] = {}  # volumes, by the uid of their claim

    def define(self, resource: str, key: str, manifest: Plain | None) -> None:
        if resource == resources.VOLUME_CLAIMS:
            self.claims.pop(key, None)
            self.awaited.discard(key)
            if manifest:
                claim = self.claims[key] = _read_claim(key, manifest)
                if claim.selected_node and not claim.bound:
                    self.awaited.add(key)
        elif resource == resources.VOLUMES:
            if (old := self.volumes.pop(key, None)) and old.claim_uid:
                self._referring[old.claim_uid].discard(key)
                if not self._referring[old.claim_uid]:
                    del self._referring[old.claim_uid]
            if manifest:
                volume = self.volumes[key] = _read_volume(key, manifest)
                if volume.claim_uid:
                    self._referring.setdefault(volume.claim_uid, set()).add(key)
        elif resource == resources.STORAGE_CLASSES:
            self.classes.pop(key, None)
            if manifest:
                terms = [it.get("matchLabelExpressions") for it in manifest.get("allowedTopologies") or ()]
                waits = manifest.get("volumeBindingMode") == "WaitForFirstConsumer"
                self.classes[key] = StorageClass(manifest["provisioner"], waits, terms)
        elif resource == resources.CSI_NODES:
            drivers = ((manifest or {}).get("spec") or {}).get("drivers") or ()
            counts = {it["name"]: (it.get("allocatable") or {}).get("count") for it in drivers}
            self.limits[key] = {name: count for name, count in counts.items() if count is not None}
        elif manifest:
            self.others[resource, key] = manifest.get("spec") or {}
        else:
            self.others.pop((resource, key), None)

    def volumes_for(self, claim: Claim) -> list[Volume]:
        """Those that name the claim and, once the claim names one, only that."""
        names = sorted(self._referring.get(claim.uid, ()))
        return [self.volumes[name] for name in names if claim.volume in ("", name)]


def _read_claim(key: str, manifest: Plain) -> Claim:
    metadata, spec = manifest["metadata"], manifest["spec"]
    marks = metadata.get("annotations") or {}
    owners = (it["uid"] for it in metadata.get("ownerReferences") or () if it["kind"] == "Pod")
    odd = spec.get("selector") or spec.get("volumeAttributesClassName") or spec.get("volumeMode") == "Block"
    return Claim(
        key=key,
        uid=metadata["uid"],
        volume=spec.get("volumeName") or "",
        bound=bool(spec.get("volumeName")) and "pv.kubernetes.io/bind-completed" in marks,
        selected_node=marks.get("volume.kubernetes.io/selected-node", ""),
        deleting=bool(metadata.get("deletionTimestamp")),
        owner_uid=next(owners, ""),
        storage_class=spec.get("storageClassName") or "",
        size=read_amounts(spec["resources"].get("requests")).get("storage", 0),
        modes=frozenset(spec["accessModes"]),
        plain=not odd and "volume.beta.kubernetes.io/storage-class" not in marks,
    )


def _read_volume(name: str, manifest: Plain) -> Volume:
    metadata, spec = manifest["metadata"], manifest["spec"]
    claim, csi, labels = spec.get("claimRef") or {}, spec.get("csi") or {}, metadata.get("labels") or {}
    required = (spec.get("nodeAffinity") or {}).get("required")
    terms = (it for it in (required or {}).get("nodeSelectorTerms", ()) if any(it.values()))
    odd = spec.get("volumeAttributesClassName") or spec.get("volumeMode") == "Block"
    available = (manifest.get("status") or {}).get("phase") == "Available"
    return Volume(
        name=name,
        claim=f"{claim.get('namespace')}/{claim.get('name')}" if claim else "",
        claim_uid=claim.get("uid", ""),
        choices=tuple(read_selector(it) or () for it in terms) if required else None,
        zones={key: labels[key].split("__") for key in _ZONE_KEYS if labels.get(key)},
        driver=csi.get("driver", ""),
        handle=csi.get("volumeHandle", ""),
        storage_class=spec.get("storageClassName") or "",
        size=read_amounts(spec["capacity"]).get("storage", 0),
        modes=frozenset(spec["accessModes"]),
        on_offer=available and not (claim or odd or metadata.get("deletionTimestamp")),
        deleted_with_claim=spec.get("persistentVolumeReclaimPolicy") == "Delete",
    )
