"""No volume is given twice, none is out of its pod's reach, and none is taken for half a gang or leaked."""

from collections import Counter

from muster.checker.case import Case, Transaction
from muster.checker.entries import root_of
from muster.checker.history import Write
from muster.checker.objects import Node, Pod
from muster.checker.specs import Plain
from muster.checker.storage import Claim, Volume, claims_of
from muster_core.model.resources import CSI_NODES, VOLUME_CLAIMS, VOLUMES


class Volumes:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._world, self._storage, self._report = case.world, case.storage, case.report
        self._users: dict[str, dict[str, None]] = {}  # pods, by claim
        self._bound_to: dict[str, Claim] = {}  # by volume
        self._taken: dict[str, None] = {}  # the claims that the open transaction has found storage for

    def object_written(self, write: Write, manifest: Plain) -> bool:
        """Returns whether an invariant could tell the difference."""
        storage, key = self._storage, write.key
        claim, volume = storage.claims.get(key), storage.volumes.get(key)
        storage.define(write.resource, key, None if write.deleted else manifest)
        if write.resource == VOLUME_CLAIMS:
            self._claim_written(claim, storage.claims.get(key), write)
            return claim != storage.claims.get(key)
        if write.resource == VOLUMES:
            self._volume_written(volume, storage.volumes.get(key), write)
            return volume != storage.volumes.get(key)
        return True

    def pod_changed(self, old: Pod | None, pod: Pod | None) -> None:
        if old and old.spec.claims:
            for key in set(claims_of(old)):
                del self._users[key][old.key]
                if not self._users[key]:
                    del self._users[key]
        if pod and pod.spec.claims:
            for key in claims_of(pod):
                self._users.setdefault(key, {})[pod.key] = None

    def judge(self, transaction: Transaction) -> None:
        taken, self._taken, promises = self._taken, {}, self._case.promises
        if transaction.plan is None or not promises.default_filters:
            return
        self._storage.went_ahead |= bool(taken) and not transaction.bound
        for pod in transaction.bound:
            if pod.spec.has_claims and (node := self._world.nodes.get(pod.node)):
                self._judge_bind(pod, node, transaction)
        if promises.group_cycle:
            whole: dict[object, bool] = {}
            for key in taken:
                pods = self._pods_of(key)
                for pod in pods:
                    if (root := root_of(self._case, pod)) not in whole:
                        whole[root] = self._is_provided_for(pod)
                if pods and not any(whole[root_of(self._case, pod)] for pod in pods):
                    message = (
                        f"claim {key} got storage, although too few members of {pods[0].group} have theirs"
                    )
                    self._report.violation("volumes-whole", message, (VOLUME_CLAIMS, key), pods[0].subject)

    def at_rest(self) -> None:
        storage, runs = self._storage, self._case.config.controllers.runs
        if not all(map(runs, ("persistentvolume-binder", "volume-provisioner", "garbage-collector"))):
            return
        for key, claim in storage.claims.items():
            pods = self._pods_of(key)
            if claim.owner_uid and not claim.deleting and all(pod.uid != claim.owner_uid for pod in pods):
                if all(pod.uid != claim.owner_uid for pod in self._world.pods.values()):
                    self._leak(f"claim {key} has outlived the pod that owned it", VOLUME_CLAIMS, key)
            elif not claim.bound and any(it.size >= claim.size for it in storage.volumes_for(claim)):
                self._leak(f"claim {key} is not bound to the volume that is kept for it", VOLUME_CLAIMS, key)
        for name, volume in storage.volumes.items():
            owner = storage.claims.get(volume.claim)
            serves = owner and owner.uid == volume.claim_uid and owner.volume in ("", name)
            if name == f"pvc-{volume.claim_uid}" and volume.deleted_with_claim and not serves:
                self._leak(f"volume {name} was made for claim {volume.claim}, and serves none", VOLUMES, name)

    def _leak(self, message: str, resource: str, key: str) -> None:
        self._report.violation("volume-leak", message, (resource, key))

    def _pods_of(self, claim: str) -> list[Pod]:
        return [self._world.pods[key] for key in self._users.get(claim, ())]

    def _claim_written(self, old: Claim | None, claim: Claim | None, write: Write) -> None:
        if old and self._bound_to.get(old.volume) == old:
            del self._bound_to[old.volume]
        if claim is None:
            return
        if write.plan and claim.selected_node and not (old and old.selected_node == claim.selected_node):
            self._report.counts["volumes provisioned for a plan"] += 1
            self._taken[claim.key] = None
        if claim.bound:
            rival = self._bound_to.get(claim.volume)
            if rival and write.writer.startswith("controllers") and not (old and old.bound):
                message = f"volume {claim.volume} is bound to both claim {claim.key} and claim {rival.key}"
                subjects = [(VOLUME_CLAIMS, claim.key), (VOLUME_CLAIMS, rival.key), (VOLUMES, claim.volume)]
                self._report.violation("volume-once", message, *subjects)
            self._bound_to[claim.volume] = claim

    def _volume_written(self, old: Volume | None, volume: Volume | None, write: Write) -> None:
        if not (old and volume and volume.claim_uid) or old.claim_uid == volume.claim_uid:
            return
        if write.plan:
            self._report.counts["static volumes in a plan"] += 1
            self._taken[volume.claim] = None
        if old.claim not in ("", volume.claim) and write.writer.startswith(("scheduler", "controllers")):
            message = (
                f"volume {volume.name} was given to claim {volume.claim}, although claim {old.claim} had it"
            )
            self._report.violation("volume-once", message, (VOLUMES, volume.name))

    def _is_provided_for(self, pod: Pod) -> bool:
        """Whether its gang is whole with the waiting members that have storage for every claim."""
        groups, storage, root = self._world.groups, self._storage, root_of(self._case, pod)

        def is_served(key: str) -> bool:
            claim = storage.claims.get(key)
            return claim is None or bool(claim.volume or claim.selected_node or storage.volumes_for(claim))

        waiting = (
            [it for name in groups.tree(root) for it in groups.members(name).waiting.values()] if root else []
        )
        more = Counter(it.group for it in waiting if it.group and all(map(is_served, claims_of(it))))
        return root is None or groups.is_whole(root, more)

    def _judge_bind(self, pod: Pod, node: Node, transaction: Transaction) -> None:
        changed = self._case.past(transaction).others
        for key in claims_of(pod):
            claim = self._storage.claims.get(key)
            self._report.counts["claims of bound pods"] += 1
            volumes = self._storage.volumes_for(claim) if claim else []
            steady = (VOLUME_CLAIMS, key) not in changed
            if claim is None or not volumes:
                self._judge_missing(pod, key, claim, steady)
            elif not any(volume.reaches(node) for volume in volumes):
                self._violation("volume-reach", pod, f"which cannot use volume {volumes[0].name}", key)
            elif not (claim.owner_uid or volumes[0].shares_zone(node)) and self._was_bound(claim, changed):
                self._violation("volume-reach", pod, f"outside the zone of volume {claim.volume}", key)
            if claim and "ReadWriteOncePod" in claim.modes:
                for other in self._pods_of(key):
                    if other.occupies and other.key != pod.key:
                        self._violation(
                            "volume-once", pod, f"while pod {other.key} has claim {key} to itself", key
                        )
        if (CSI_NODES, node.name) not in changed:
            self._judge_limits(pod, changed)

    def _was_bound(self, claim: Claim, changed: set[tuple[str, str]]) -> bool:
        """Whether the scheduler must have seen the claim bound, and its volume as it is."""
        return claim.bound and changed.isdisjoint([(VOLUME_CLAIMS, claim.key), (VOLUMES, claim.volume)])

    def _judge_missing(self, pod: Pod, key: str, claim: Claim | None, steady: bool) -> None:
        """As in Kubernetes, a claim or a volume may be deleted while a bind is on its way."""
        if claim is None and steady:
            self._violation("volume-reach", pod, f"although claim {key} does not exist", key)
        elif claim and not claim.volume and (steady or claim.selected_node):
            self._violation("volume-reach", pod, f"although claim {key} has no volume", key)

    def _judge_limits(self, pod: Pod, changed: set[tuple[str, str]]) -> None:
        """A static volume counts once its claim is bound, unless its class tells its driver before."""
        storage = self._storage

        def attached(pods: list[Pod]) -> set[tuple[str, str]]:
            claims = filter(None, (storage.claims.get(key) for it in pods for key in claims_of(it)))
            return {
                (volume.driver, volume.handle)
                for claim in claims
                for volume in storage.volumes_for(claim)[:1]
                if self._was_bound(claim, changed) or volume.name == f"pvc-{claim.uid}"
            }

        if limits := storage.limits.get(pod.node):
            others = attached(
                [it for it in self._world.tenants.get(pod.node, {}).values() if it.key != pod.key]
            )
            own = attached([pod]) - others
            counts = Counter(driver for driver, _ in own | others)
            for driver in sorted({driver for driver, _ in own}):
                if counts[driver] > limits.get(driver, counts[driver]):
                    why = f"which now has {counts[driver]} of {limits[driver]} volumes of {driver}"
                    self._violation("attach-limit", pod, why, claims_of(pod)[0])

    def _violation(self, invariant: str, pod: Pod, why: str, claim: str) -> None:
        message = f"pod {pod.key} was bound to node {pod.node}, {why}"
        self._report.violation(invariant, message, pod.subject, (VOLUME_CLAIMS, claim))
