"""A pod or a gang with claims starts once there is both room and storage for it."""

from collections import Counter
from collections.abc import Iterator

from muster.checker.case import Case
from muster.checker.entries import Entry, is_owed
from muster.checker.objects import Node, Pod
from muster.checker.packing import Packer
from muster.checker.storage import Claim, Volume, claims_of
from muster_core.model.resources import CSI_DRIVERS, VOLUME_ATTACHMENTS


def unstarted(case: Case, entries: list[Entry], effort: int) -> Iterator[tuple[Entry, str]]:
    """Each with its proof. It judges only a cluster in which no room is held for anyone."""
    world = case.world
    if case.promises.permit_stalls or case.config.queue.order == "fifo":
        return
    if any(pod.nominated for pod in world.waiting.values()):
        return
    for entry in entries:
        if any(pod.spec.claims for pod in entry.pods) and is_owed(case, entry, with_volumes=True):
            packer, nodes = _StoragePacker(case, effort), list(world.nodes.values())
            try:
                if (
                    packer.place_group(entry.root, nodes)
                    if entry.root
                    else packer.place_pod(entry.pods[0], nodes)
                ):
                    proof = packer.describe()
                else:
                    continue
            finally:
                packer.undo()
                effort = packer.effort
            yield entry, f"fits, with its volumes: {proof}"


class _StoragePacker(Packer):
    """It finds no place for a claim that is unusual in any way, so that each one it finds is a proof."""

    def __init__(self, case: Case, effort: int) -> None:
        super().__init__(case.world, effort)
        self._storage = case.storage
        self._given: dict[str, dict[str, str]] = {}  # by pod, then unbound claim: its static volume or ""

    def place_pod(self, pod: Pod, nodes: list[Node]) -> bool:
        for node in nodes:
            self.effort -= len(self._storage.volumes) + len(self._world.pods)
            if (given := self._serve(pod, node)) is not None and super().place_pod(pod, [node]):
                self._given[pod.key] = given
                return True
        return False

    def _serve(self, pod: Pod, node: Node) -> dict[str, str] | None:
        storage, given = self._storage, dict[str, str]()
        earlier = {key: name for it in self.placed for key, name in self._given[it.key].items()}
        for key, (_, own) in zip(claims_of(pod), pod.spec.claims, strict=True):
            claim = storage.claims.get(key)
            if (
                claim is None
                or claim.deleting
                or (own and claim.owner_uid != pod.uid)
                or self._is_in_use(claim)
            ):
                return None
            if claim.bound:
                volumes = storage.volumes_for(claim)
                if not (volumes and volumes[0].reaches(node) and volumes[0].shares_zone(node)):
                    return None
            elif (
                given or key in earlier or (name := self._source(claim, node, set(earlier.values()))) is None
            ):
                return None
            else:
                given[key] = name
        return given if self._may_attach(pod, node) else None

    def _is_in_use(self, claim: Claim) -> bool:
        tenants = (pod for pods in self._world.tenants.values() for pod in pods.values())
        return "ReadWriteOncePod" in claim.modes and any(claim.key in claims_of(pod) for pod in tenants)

    def _source(self, claim: Claim, node: Node, taken: set[str]) -> str | None:
        storage, kind = self._storage, self._storage.classes.get(claim.storage_class)
        if not (kind and kind.waits and claim.plain) or claim.volume:
            return None
        if any(volume.claim == claim.key for volume in storage.volumes.values()):
            return None

        def suits(volume: Volume) -> bool:
            enough = volume.size >= claim.size and volume.modes >= claim.modes
            return enough and volume.on_offer and volume.storage_class == claim.storage_class

        free = [
            it for it in storage.volumes.values() if it.name not in taken and suits(it) and it.reaches(node)
        ]
        if free:
            return min(free, key=lambda volume: (volume.size, volume.name)).name
        reports = storage.others.get((CSI_DRIVERS, kind.provisioner), {}).get("storageCapacity")
        return "" if kind.provisions_for(node) and not reports else None

    def _may_attach(self, pod: Pod, node: Node) -> bool:
        storage, counts = self._storage, Counter[str]()
        if not (limits := storage.limits.get(node.name)):
            return True
        if any(resource == VOLUME_ATTACHMENTS for resource, _ in storage.others):
            return False
        pods = [pod, *self._world.tenants.get(node.name, {}).values()]
        for claim in filter(None, map(storage.claims.get, {key for it in pods for key in claims_of(it)})):
            volume, kind = storage.volumes.get(claim.volume), storage.classes.get(claim.storage_class)
            counts[volume.driver if volume else kind.provisioner if kind else ""] += 1
        return all(counts[driver] <= limit for driver, limit in limits.items())
