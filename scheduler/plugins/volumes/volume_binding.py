from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.pod_lists import representatives
from muster_core.model.resources import VOLUME_CLAIMS, VOLUMES
from muster_core.model.shape import Shape
from muster_core.model.state import NO_MEMBERS
from muster_core.model.volumes import (
    BOUND_BY_CONTROLLER,
    CHOICE,
    EVERYWHERE,
    SELECTED_NODE,
    VolumeClaim,
    claim_reference,
    reaches,
    volumes_of,
)
from scheduler.cache.columns import Ints
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Claim, ClaimObjects, Nodes, PreFilter, Rejection, Unit, Wake
from scheduler.plugins.volumes.base import VolumeFilter
from scheduler.plugins.volumes.pending import most_pods, unmet
from scheduler.plugins.volumes.storage import Storage
from scheduler.plugins.volumes.supply import Choice, Supply

_NOT_BESIDE_SHARER = "node(s) could not share a single-node claim with the pod that has it"


class VolumeBinding(VolumeFilter, PreFilter, ClaimObjects):
    """Keeps a pod within reach of its bound volumes, and chooses volumes for its unbound claims."""

    name = "VolumeBinding"
    watches = tuple(dict.fromkeys((*Storage.watches, *Supply.watches)))
    wake_on = Wake.OBJECTS
    needs_recheck = False

    def __init__(self, args: Mapping[str, Any]) -> None:
        super().__init__(args)
        seconds = args.get("bindTimeoutSeconds", self.ready_timeout_s)
        if type(seconds) not in (int, float) or not seconds >= 0:
            raise ValueError(f"bindTimeoutSeconds: expected a number of seconds, got {seconds!r}")
        self.ready_timeout_s = seconds

    def pre_filter_unit(self, unit: Unit, snapshot: Snapshot) -> None:
        if unit.group is not None and any(map(self.claims_for, representatives(unit.pods))):
            snapshot.accounts(Storage).note_sharing(list(filter(self.claims_for, unit.pods)))

    def may_reject(self, shape: Shape) -> bool:
        return shape.has_volumes

    def pre_filter(self, pod: Pod, snapshot: Snapshot) -> str | None:
        if not pod.shape.has_volumes:
            return None
        problem = snapshot.accounts(Storage).needs(pod).problem
        return problem if problem and not _has_spares(pod, snapshot) else None

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        storage = nodes.snapshot.accounts(Storage)
        bound, pending, problem = storage.needs(pod)
        if problem:
            yield Rejection(np.ones(len(nodes), bool), problem)
            return
        beyond = None
        for _, volume in bound:
            if volume is None:
                reason = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
                yield Rejection(np.ones(len(nodes), bool) if beyond is None else ~beyond, reason)
                break
            if volume.reach != EVERYWHERE:
                outside = storage.node_sets.outside(volume.reach)[nodes.rows]
                beyond = outside if beyond is None else beyond | outside
        if beyond is not None:
            yield Rejection(beyond, "node(s) didn't match PersistentVolume's node affinity")
        if pending:
            no_volume, no_space, apart = (mask[nodes.rows] for mask in unmet(pod, pending, nodes.snapshot))
            yield Rejection(no_volume, "node(s) didn't find available persistent volumes to bind")
            yield Rejection(no_space, "node(s) did not have enough free storage")
            yield Rejection(apart, _NOT_BESIDE_SHARER)

    def signature(self, pod: Pod, snapshot: Snapshot) -> Hashable:
        if not pod.shape.has_volumes:
            return None
        storage = snapshot.accounts(Storage)
        bound, pending, problem = storage.needs(pod)
        wanted = (
            (claim.demand, claim.selected_node, claim.key if storage.kept_for(claim) else "")
            if storage.is_private(claim.key)
            else claim.key
            for claim in pending
        )
        return bool(problem), frozenset(volume and volume.reach for _, volume in bound), *wanted

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints:
        bound = super().capacity(pod, nodes)
        pending = nodes.snapshot.accounts(Storage).needs(pod).pending
        most = most_pods(pending, nodes.snapshot) if pending else None
        return bound if most is None else np.minimum(bound, most[nodes.rows])

    def could_block(self, other: Pod, pod: Pod) -> bool:
        return not other.node and super().could_block(other, pod)  # A volume stays with its claim.

    def claims_for(self, pod: Pod) -> bool:
        return pod.shape.has_volumes

    def waits_like(self, pod: Pod, objects: Mapping[str, Mapping[str, Any]]) -> Hashable:
        """Only pods with the very same volumes do, such as the jobs that read one data set."""
        claims, disks = volumes_of(pod)
        return *claims.items(), *disks.items()

    def claims(self, pods: list[Pod], nodes: list[str], snapshot: Snapshot) -> list[Claim] | str:
        storage = snapshot.accounts(Storage)
        pending = {claim.key: (claim, pod) for pod in reversed(pods) for claim in storage.needs(pod).pending}
        on_claims, on_volumes = [], []
        for claim, pod in reversed(pending.values()):
            choice = snapshot.accounts(Supply).choices[claim.key]
            on_claims.append(_mark(claim, choice, pod))
            if volume := choice.volume:
                patch: dict[str, Any] = {"spec": {"claimRef": claim_reference(claim)}}
                if not volume.claim_key:
                    patch["metadata"] = {"annotations": {BOUND_BY_CONTROLLER: "yes"}}
                kept = (
                    {"namespace": pod.namespace, "name": claim.name, "uid": None}
                    if volume.claim_key
                    else None
                )
                expect = {"spec": {"claimRef": kept}, "metadata": {"deletionTimestamp": None}}
                on_volumes.append(Claim(VOLUMES, volume.name, volume.uid, patch, expect))
        return on_claims + on_volumes

    def ready(self, pod: Pod, node: str, snapshot: Snapshot) -> bool | str:
        storage, found = snapshot.accounts(Storage), snapshot.state.nodes.get(node)
        if found is None:
            return f'binding volumes: failed to get node "{node}"'
        ready = True
        for key in storage.volumes_of(pod).claims:
            claim = storage.claims.get(key)
            if claim is None or claim.deleting:
                return f'binding volumes: persistentvolumeclaim "{key.partition("/")[2]}" was deleted'
            if not (claim.volume or claim.selected_node or storage.kept_for(claim)):
                return f'binding volumes: provisioning failed for PVC "{claim.name}"'
            volume = storage.volumes.get(claim.volume)
            if volume is not None and not reaches(volume.reach, found.labels):
                return f'binding volumes: pv "{volume.name}" node affinity doesn\'t match node "{node}"'
            ready &= claim.bound and volume is not None
        return ready

    def release(self, pods: list[Pod], snapshot: Snapshot) -> list[Claim]:
        """Only a selected node can be taken back: Kubernetes never unbinds a volume."""
        storage, released = snapshot.accounts(Storage), []
        for pod in pods:
            for claim in storage.needs(pod).pending:
                if claim.choice == f"{pod.uid}/{claim.selected_node}" and claim.key not in storage.users:
                    patch = {"metadata": {"annotations": {SELECTED_NODE: None, CHOICE: None}}}
                    released.append(Claim(VOLUME_CLAIMS, claim.key, claim.uid, patch, _as_it_is(claim)))
        return released


def _has_spares(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the pod's group might start without it. Then one bad claim must not hold back the rest."""
    group = snapshot.state.group(pod.group) if pod.group else None
    members = snapshot.state.members.get(pod.group, NO_MEMBERS)
    return group is not None and (bool(group.parent) or len(members.waiting) > members.need(group).pods)


def _as_it_is(claim: VolumeClaim) -> dict[str, Any]:
    marks = {SELECTED_NODE: claim.selected_node, CHOICE: claim.choice}
    return {"metadata": {"annotations": marks, "deletionTimestamp": None}, "spec": {"volumeName": None}}


def _mark(claim: VolumeClaim, choice: Choice, pod: Pod) -> Claim:
    """Writes the choice on the claim. One that an earlier plan has written stays that plan's."""
    chosen = choice.volume.name if choice.volume else choice.node
    marks = {CHOICE: claim.choice if claim.choice.partition("/")[2] == chosen else f"{pod.uid}/{chosen}"}
    if choice.volume is None:
        marks[SELECTED_NODE] = choice.node
        if not claim.selected_node:
            marks[CHOICE] = f"{pod.uid}/{chosen}"
    patch = {"metadata": {"annotations": marks}}
    return Claim(VOLUME_CLAIMS, claim.key, claim.uid, patch, _as_it_is(claim), slow=choice.volume is None)
