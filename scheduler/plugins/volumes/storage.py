"""What all volume plugins read: the claims, volumes and classes, and which placed pods use each claim."""

from collections import Counter
from typing import ClassVar, NamedTuple, TypeVar

from muster_core.model.pod import Pod
from muster_core.model.resources import STORAGE_CLASSES, VOLUME_CLAIMS, VOLUMES, Manifest
from muster_core.model.volumes import (
    PodVolumes,
    StorageClass,
    Volume,
    VolumeClaim,
    parse_claim,
    parse_class,
    parse_volume,
    volumes_of,
)
from scheduler.cache.snapshot import Snapshot
from scheduler.plugins.volumes.reach import NodeSets

_MAX_REMEMBERED_PODS = 20_000
_Key = TypeVar("_Key")
_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


def unfile(index: dict[_Key, dict[_Item, _Value]], key: _Key, item: _Item) -> None:
    """Removes an item if it is there, and its key with the last."""
    if (items := index.get(key)) is not None:
        items.pop(item, None)
        if not items:
            del index[key]


class Needs(NamedTuple):
    """A pod's claims, as far as they exist."""

    bound: list[tuple[VolumeClaim, Volume | None]]
    pending: list[VolumeClaim]  # that wait for the scheduler, smallest first
    problem: str  # that keeps the pod off every node


class Storage:
    watches: ClassVar[tuple[str, ...]] = (STORAGE_CLASSES, VOLUMES, VOLUME_CLAIMS)

    def __init__(self, snapshot: Snapshot) -> None:
        self.node_sets = NodeSets(snapshot)
        self.classes: dict[str, StorageClass] = {}
        self.volumes: dict[str, Volume] = {}
        self.claims: dict[str, VolumeClaim] = {}
        self.users: dict[str, dict[str, str]] = {}  # by claim, then pod: its node
        self.disk_users: dict[str, dict[str, tuple[str, bool]]] = {}  # likewise, with whether it is exclusive
        self.shared: set[str] = set()  # the claims that several pods of the unit in hand name
        self._kept: dict[str, dict[str, Volume]] = {}  # by the claim that they refer to, then by name
        self._volumes_of: dict[str, PodVolumes] = {}  # by pod uid
        self._needs: dict[str, Needs] = {}  # by pod uid, until an object changes

    def set_object(self, resource: str, key: str, manifest: Manifest | None) -> None:
        self._needs.clear()
        if resource == VOLUME_CLAIMS:
            self.claims.pop(key, None)
            if manifest is not None:
                self.claims[key] = parse_claim(manifest)
        elif resource == VOLUMES:
            if (old := self.volumes.pop(key, None)) is not None:
                unfile(self._kept, old.claim_key, key)
            if manifest is not None:
                volume = self.volumes[key] = parse_volume(manifest)
                if volume.claim_key:
                    self._kept.setdefault(volume.claim_key, {})[key] = volume
        else:
            self.classes.pop(key, None)
            if manifest is not None:
                self.classes[key] = parse_class(manifest)

    def add_pod(self, pod: Pod, node: str) -> None:
        if pod.shape.has_volumes:
            claims, disks = self.volumes_of(pod)
            for key in claims:
                self.users.setdefault(key, {})[pod.key] = node
            for disk, exclusive in disks.items():
                self.disk_users.setdefault(disk, {})[pod.key] = node, exclusive

    def remove_pod(self, pod: Pod, node: str) -> None:
        if pod.shape.has_volumes:
            claims, disks = self.volumes_of(pod)
            for key in claims:
                unfile(self.users, key, pod.key)
            for disk in disks:
                unfile(self.disk_users, disk, pod.key)

    def volumes_of(self, pod: Pod) -> PodVolumes:
        found = self._volumes_of.get(pod.uid)
        if found is None:
            if len(self._volumes_of) >= _MAX_REMEMBERED_PODS:
                self._volumes_of.clear()
            found = self._volumes_of[pod.uid] = volumes_of(pod)
        return found

    def note_sharing(self, pods: list[Pod]) -> None:
        named = Counter(key for pod in pods for key in self.volumes_of(pod).claims)
        self.shared = {key for key, count in named.items() if count > 1}

    def is_private(self, key: str) -> bool:
        """Whether no other pod bears on a waiting pod's claim, so that only what it asks for matters."""
        return key not in self.shared and key not in self.users

    def kept_for(self, claim: VolumeClaim) -> Volume | None:
        """The volume that refers to a claim which is not bound yet."""
        for volume in self._kept.get(claim.key, {}).values():
            fits = volume.storage_class == claim.demand.storage_class and volume.could_hold(claim.demand)
            if fits and volume.is_kept_for(claim):
                return volume
        return None

    def needs(self, pod: Pod) -> Needs:
        found = self._needs.get(pod.uid)
        if found is None:
            if len(self._needs) >= _MAX_REMEMBERED_PODS:
                self._needs.clear()
            found = self._needs[pod.uid] = self._look_up(pod)
        return found

    def _look_up(self, pod: Pod) -> Needs:
        """Of several problems it names the one that kube-scheduler's order of plugins finds first."""
        bound, pending, problems = [], [], []
        for key, ephemeral in self.volumes_of(pod).claims.items():
            claim = self.claims.get(key)
            if claim is None:
                missing = f'persistentvolumeclaim "{key.partition("/")[2]}"'
                awaited = f"waiting for ephemeral volume controller to create the {missing}"
                problems.append((1, awaited) if ephemeral else (0, f"{missing} not found"))
            elif unusable := _unusable(claim, pod, ephemeral):
                problems.append((1, unusable))
            elif claim.bound:
                bound.append((claim, self.volumes.get(claim.volume)))
                if claim.volume not in self.volumes and not ephemeral:
                    problems.append((3, f'persistentvolume "{claim.volume}" not found'))
            elif (kind := self.classes.get(claim.demand.storage_class)) and kind.waits and not claim.volume:
                pending.append(claim)
            else:
                problems.append(
                    (2, f"pod has unbound immediate PersistentVolumeClaims. {self._delay(claim)}")
                )
        pending.sort(key=lambda claim: claim.demand.size_bytes)
        return Needs(bound, pending, min(problems, key=lambda item: item[0])[1] if problems else "")

    def _delay(self, claim: VolumeClaim) -> str:
        name = claim.demand.storage_class
        if claim.volume:
            return f'Claim "{claim.name}" waits for volume "{claim.volume}"'
        if not name:
            return f'Claim "{claim.name}" has no storage class, and no volume is bound to it'
        if name not in self.classes:
            return f'Claim "{claim.name}": storageclass.storage.k8s.io "{name}" not found'
        return f'Claim "{claim.name}" waits for a volume of storage class "{name}"'


def _unusable(claim: VolumeClaim, pod: Pod, ephemeral: bool) -> str:
    if claim.lost:
        return f'persistentvolumeclaim "{claim.name}" bound to non-existent persistentvolume "{claim.volume}"'
    if claim.deleting:
        return f'persistentvolumeclaim "{claim.name}" is being deleted'
    if ephemeral and claim.owner_uid != pod.uid:
        return f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)"
    return ""
