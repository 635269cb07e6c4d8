"""The parts of volumes, their claims and their classes that decide where a pod may run."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from muster_core.model.node import ZONE
from muster_core.model.pod import Pod
from muster_core.model.quantity import amount
from muster_core.model.resources import Manifest, key_of
from muster_core.model.selectors import Requirement, Selector, label_selector, matches, requirements

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
TO_PROVISION = "volume.kubernetes.io/storage-provisioner"
# On a claim: "<pod uid>/<the node or the volume that a plan chose>". It keeps two plans from both choosing.
CHOICE = "muster/choice"
CLAIM_PROTECTION = "kubernetes.io/pvc-protection"
VOLUME_PROTECTION = "kubernetes.io/pv-protection"
NO_PROVISIONER = "kubernetes.io/no-provisioner"
SIMULATED_PROVISIONER = "simulated.csi.muster"
REGION = "topology.kubernetes.io/region"
OLD_ZONE_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
}

_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_WAS_DEFAULT = "storageclass.beta.kubernetes.io/is-default-class"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_ZONE_LABELS = (*OLD_ZONE_LABELS, ZONE, REGION)
_NONE: Manifest = {}

# The nodes from which some storage can be used: those whose labels pass any one of the selectors.
Reach = tuple[Selector, ...]
EVERYWHERE: Reach = ((),)


def reaches(reach: Reach, labels: Mapping[str, str]) -> bool:
    return any(matches(selector, labels) for selector in reach)


class Demand(NamedTuple):
    """What a claim asks for."""

    size_bytes: int
    storage_class: str
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str
    selector: Selector

    @property
    def many_nodes(self) -> bool:
        return "ReadWriteMany" in self.access_modes or "ReadOnlyMany" in self.access_modes


class VolumeClaim(msgspec.Struct, frozen=True, gc=False):
    key: str
    uid: str
    demand: Demand
    volume: str
    bound: bool  # A claim that names its volume still has to be bound to it.
    lost: bool
    deleting: bool
    selected_node: str
    choice: str  # see CHOICE
    owner_uid: str

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]


class Volume(msgspec.Struct, frozen=True, gc=False):
    name: str
    uid: str
    size_bytes: int
    storage_class: str
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str
    labels: dict[str, str]
    reach: Reach
    zones: Selector  # what its zone and region labels ask of a node
    driver: str  # "" unless it is a CSI volume
    handle: str
    claim_key: str
    claim_uid: str  # may be "" although there is a `claim_key`
    phase: str
    deleting: bool

    @property
    def free(self) -> bool:
        return self.phase == "Available" and not self.claim_key and not self.deleting

    def is_kept_for(self, claim: VolumeClaim) -> bool:
        return self.claim_key == claim.key and self.claim_uid in ("", claim.uid)

    def could_hold(self, demand: Demand) -> bool:
        """All that is asked of a volume that is kept for the claim."""
        return (
            self.size_bytes >= demand.size_bytes
            and self.volume_mode == demand.volume_mode
            and self.attributes_class == demand.attributes_class
            and not self.deleting
        )

    def meets(self, demand: Demand) -> bool:
        return (
            self.could_hold(demand)
            and self.storage_class == demand.storage_class
            and self.access_modes >= demand.access_modes
            and matches(demand.selector, self.labels)
        )


class StorageClass(NamedTuple):
    provisioner: str  # "" if it has none
    waits: bool  # for the first consumer
    reach: Reach


class Capacity(NamedTuple):
    """A CSIStorageCapacity."""

    storage_class: str
    reach: Reach
    free_bytes: int | None
    largest_bytes: int | None

    def takes(self, size_bytes: int, promised_bytes: int = 0) -> bool:
        """Whether one more volume fits, beside those that are yet to be made from it."""
        limit = self.free_bytes if self.largest_bytes is None else self.largest_bytes
        if limit is None or limit < size_bytes:
            return False
        return not promised_bytes or self.free_bytes is None or promised_bytes + size_bytes <= self.free_bytes


def parse_claim(manifest: Manifest) -> VolumeClaim:
    metadata, spec = manifest["metadata"], manifest["spec"]
    annotations, volume = metadata.get("annotations") or _NONE, spec.get("volumeName") or ""
    demand = Demand(
        _bytes((spec.get("resources") or _NONE).get("requests")),
        _class_of(manifest),
        _modes(*spec.get("accessModes") or ()),
        spec.get("volumeMode") or "Filesystem",
        spec.get("volumeAttributesClassName") or "",
        label_selector(spec.get("selector")) or (),
    )
    owners = [item["uid"] for item in metadata.get("ownerReferences") or () if item.get("controller")]
    return VolumeClaim(
        key=key_of(manifest),
        uid=metadata["uid"],
        demand=demand,
        volume=volume,
        bound=bool(volume) and BIND_COMPLETED in annotations,
        lost=(manifest.get("status") or _NONE).get("phase") == "Lost",
        deleting=bool(metadata.get("deletionTimestamp")),
        selected_node=annotations.get(SELECTED_NODE, ""),
        choice=annotations.get(CHOICE, ""),
        owner_uid=owners[0] if owners else "",
    )


def parse_volume(manifest: Manifest) -> Volume:
    metadata, spec = manifest["metadata"], manifest["spec"]
    labels, csi, claim = metadata.get("labels") or _NONE, spec.get("csi") or _NONE, spec.get("claimRef")
    required = (spec.get("nodeAffinity") or _NONE).get("required")
    return Volume(
        name=metadata["name"],
        uid=metadata["uid"],
        size_bytes=_bytes(spec.get("capacity")),
        storage_class=_class_of(manifest),
        access_modes=_modes(*spec.get("accessModes") or ()),
        volume_mode=spec.get("volumeMode") or "Filesystem",
        attributes_class=spec.get("volumeAttributesClassName") or "",
        labels=labels,
        reach=EVERYWHERE if required is None else _reach(required.get("nodeSelectorTerms") or ()),
        zones=tuple(_zones(labels)) if labels else (),
        driver=csi.get("driver", ""),
        handle=csi.get("volumeHandle", ""),
        claim_key="" if claim is None else f"{claim.get('namespace', '')}/{claim.get('name', '')}",
        claim_uid=(claim or _NONE).get("uid", ""),
        phase=(manifest.get("status") or _NONE).get("phase", ""),
        deleting=bool(metadata.get("deletionTimestamp")),
    )


def parse_class(manifest: Manifest) -> StorageClass:
    terms = [term.get("matchLabelExpressions") for term in manifest.get("allowedTopologies") or ()]
    reach = tuple(
        tuple(Requirement(item["key"], "In", tuple(item["values"])) for item in term)
        for term in terms
        if term
    )
    return StorageClass(
        "" if manifest["provisioner"] == NO_PROVISIONER else manifest["provisioner"],
        manifest.get("volumeBindingMode") == "WaitForFirstConsumer",
        reach if terms else EVERYWHERE,
    )


def parse_capacity(manifest: Manifest) -> Capacity:
    selector = label_selector(manifest.get("nodeTopology"))
    free, largest = (
        amount("storage", manifest[name]) if name in manifest else None
        for name in ("capacity", "maximumVolumeSize")
    )
    return Capacity(manifest["storageClassName"], () if selector is None else (selector,), free, largest)


def claim_reference(claim: VolumeClaim) -> Manifest:
    """A volume's `claimRef`."""
    namespace, _, name = claim.key.partition("/")
    kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    return kind | {"namespace": namespace, "name": name, "uid": claim.uid}


def names_no_class(claim: Manifest) -> bool:
    """Such a claim gets the default class. One that names the class "" does not."""
    return "storageClassName" not in claim["spec"] and _OLD_CLASS not in claim["metadata"].get(
        "annotations", ()
    )


def default_class(classes: Iterable[Manifest]) -> str:
    """The newest that is marked as the default, or "". Within one second, a user's beats the built-in one."""
    marked = [
        item
        for item in sorted(classes, key=key_of)
        if "true" in map(item["metadata"].get("annotations", _NONE).get, (_IS_DEFAULT, _WAS_DEFAULT))
    ]
    newest = max(
        marked,
        key=lambda item: (
            item["metadata"]["creationTimestamp"],
            item["provisioner"] != SIMULATED_PROVISIONER,
        ),
        default=None,
    )
    return "" if newest is None else key_of(newest)


def built_in_class(name: str, *, is_default: bool = True) -> Manifest:
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name, "annotations": {_IS_DEFAULT: str(is_default).lower()}},
        "provisioner": SIMULATED_PROVISIONER,
        "volumeBindingMode": "WaitForFirstConsumer",
    }


def _class_of(manifest: Manifest) -> str:
    annotations = manifest["metadata"].get("annotations") or _NONE
    return str(annotations.get(_OLD_CLASS, manifest["spec"].get("storageClassName") or ""))


def _bytes(quantities: Manifest | None) -> int:
    return amount("storage", (quantities or _NONE).get("storage", 0))


@lru_cache(maxsize=64)
def _modes(*modes: str) -> frozenset[str]:
    return frozenset(modes)


def _reach(terms: Iterable[Manifest]) -> Reach:
    """Kubernetes shows a volume's terms only the labels of a node, so `matchFields` pass everywhere."""
    return tuple(
        requirements(term.get("matchExpressions"))
        for term in terms
        if term.get("matchExpressions") or term.get("matchFields")
    )


def _zones(labels: Mapping[str, str]) -> Iterator[Requirement]:
    for key in _ZONE_LABELS:
        if all(values := tuple(labels.get(key, "").split("__"))):
            yield Requirement(key, "In", values)


class PodVolumes(NamedTuple):
    claims: dict[str, bool]  # by key, in the pod's order: whether it is an ephemeral volume's
    disks: dict[str, bool]  # that the pod names itself: whether it keeps readers out too


class _PodVolume(msgspec.Struct, gc=False):
    name: Any = ""
    persistentVolumeClaim: Manifest | None = None
    ephemeral: msgspec.Raw = msgspec.Raw(b"null")
    awsElasticBlockStore: Any = None
    gcePersistentDisk: Any = None
    iscsi: Any = None
    rbd: Any = None


class _PodSpec(msgspec.Struct, gc=False):
    volumes: list[_PodVolume] | None = None


class _Pod(msgspec.Struct, gc=False):
    spec: _PodSpec


_decode_pod = msgspec.json.Decoder(_Pod).decode
_NULL = msgspec.Raw(b"null")


def volumes_of(pod: Pod) -> PodVolumes:
    found = PodVolumes({}, {})
    for volume in _decode_pod(pod.data).spec.volumes or ():
        if volume.persistentVolumeClaim is not None:
            found.claims.setdefault(f"{pod.namespace}/{volume.persistentVolumeClaim.get('claimName')}", False)
        elif volume.ephemeral != _NULL:
            found.claims[f"{pod.key}-{volume.name}"] = True
        else:
            for disk, exclusive in _disks(volume):
                found.disks[disk] = exclusive or found.disks.get(disk, False)
    return found


def _disks(volume: _PodVolume) -> Iterator[tuple[str, bool]]:
    if isinstance(source := volume.awsElasticBlockStore, dict):
        yield f"ebs {source.get('volumeID')}", True
    elif isinstance(source := volume.gcePersistentDisk, dict):
        yield f"pd {source.get('pdName')}", not source.get("readOnly")
    elif isinstance(source := volume.iscsi, dict):
        yield f"iscsi {source.get('iqn')}", not source.get("readOnly")
    elif isinstance(source := volume.rbd, dict) and isinstance(source.get("monitors"), list):
        for monitor in source["monitors"]:
            yield (
                f"rbd {monitor} {source.get('pool') or 'rbd'}/{source.get('image')}",
                not source.get("readOnly"),
            )
