"""Kubernetes' DynamicResources. Here a gang's devices are part of its one plan."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from muster_core.model.devices.claims import MAX_CONSUMERS, MAX_DEVICES, ClaimSpec, parse_spec
from muster_core.model.devices.inventory import accepts
from muster_core.model.devices.references import CLAIM_REFUSED, references
from muster_core.model.devices.usage import PLENTY
from muster_core.model.pod import Pod
from muster_core.model.resources import RESOURCE_CLAIMS, Manifest
from muster_core.model.selectors import NodeTerm
from muster_core.model.shape import Shape
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import (
    Claim,
    ClaimObjects,
    ClusterEvents,
    Filter,
    Nodes,
    PreEnqueue,
    PreFilter,
    Reads,
    Rejection,
    Score,
    Wake,
)
from scheduler.plugins.dynamic_resources import results
from scheduler.plugins.dynamic_resources.accounts import Account, DeviceAccounts
from scheduler.plugins.dynamic_resources.candidates import missing_class
from scheduler.plugins.dynamic_resources.selectors import compiled
from scheduler.plugins.dynamic_resources.verdicts import CANNOT_ALLOCATE, Verdicts


class DynamicResources(PreEnqueue, PreFilter, Filter, Score, ClaimObjects):
    name = "DynamicResources"
    reads = Reads.PODS
    watches = DeviceAccounts.watches
    wake_on = Wake.ROOM | Wake.OBJECTS
    needs_recheck = False

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._last_events: tuple[ClusterEvents | None, bool] = (None, False)  # and whether they free a device

    def may_gate(self, shape: Shape) -> bool:
        return shape.needs_devices

    def pre_enqueue(self, pod: Pod) -> str | None:
        for name, key, template in references(pod):
            if not key and (refused := pod.condition(CLAIM_REFUSED)):
                return f"its claim could not be made: {refused.get('message')}"
            if not key and template:
                where = f'which must exist in namespace "{pod.namespace}"'
                return f'waiting for a claim to be made from ResourceClaimTemplate "{template}", {where}'
            if not key:
                return f'spec.resourceClaims "{name}" names neither a claim nor a template'
        return None

    def may_reject(self, shape: Shape) -> bool:
        return shape.needs_devices

    def pre_filter(self, pod: Pod, snapshot: Snapshot) -> str | None:
        if not pod.shape.needs_devices:
            return None
        devices = snapshot.accounts(DeviceAccounts)
        for _, key, template in references(pod):
            account, name = devices.by_key.get(key), key.partition("/")[2]
            if account is None or account.claim is None:
                return f'resourceclaim "{name}" not found' if key else self.pre_enqueue(pod)
            metadata = account.claim.manifest["metadata"]
            if metadata.get("deletionTimestamp"):
                return f'resourceclaim "{name}" is being deleted'
            if template and not any(
                owner.get("uid") == pod.uid for owner in metadata.get("ownerReferences") or ()
            ):
                return f"ResourceClaim {key} was not created for pod {pod.key} (pod is not owner)"
            if not account.allocated and (problem := _problem(key, account.claim.spec, devices)):
                return problem
        return None

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        return pod.shape.needs_devices

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        accounts = _accounts(pod, nodes.snapshot)
        if len(accounts) < len({reference.key for reference in references(pod)}):
            yield Rejection(np.ones(len(nodes), bool), CANNOT_ALLOCATE)
            return
        fits: Mask | bool = True
        if (verdicts := _verdicts(accounts, nodes.snapshot)) is not None:
            codes = verdicts.codes[nodes.rows]
            fits = codes == 0
            for (reason, resolvable), code in verdicts.reasons.items():
                yield Rejection(codes == code, reason, resolvable)
        if (reached := _reached(accounts, nodes)) is not None:
            yield Rejection(fits & ~reached, "resourceclaim not available on the node")

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints | None:
        # Any number of pods can share a claim that they name, so only those from templates run out.
        own = {reference.key for reference in references(pod) if reference.template}
        accounts = _accounts(pod, nodes.snapshot)
        verdicts = _verdicts([account for account in accounts if account.key in own], nodes.snapshot)
        most = None if verdicts is None else verdicts.most[nodes.rows]
        if len(own) == len(accounts):
            return most
        rejected = np.logical_or.reduce(
            [np.zeros(len(nodes), bool), *(one.nodes for one in self.filter(pod, nodes))]
        )
        return np.where(rejected, 0, PLENTY if most is None else most)

    def signature(self, pod: Pod, snapshot: Snapshot) -> Hashable:
        return self.waits_like(pod, snapshot.state.objects) or pod.uid

    def waits_like(self, pod: Pod, objects: Mapping[str, Mapping[str, Manifest]]) -> Hashable:
        wishes: list[Hashable] = [self.name]
        for _, key, template in references(pod):
            claim = objects.get(RESOURCE_CLAIMS, {}).get(key)
            if claim is None or claim["metadata"].get("deletionTimestamp"):
                return None
            wishes.append(parse_spec(claim.get("spec")) if template and not _is_allocated(claim) else key)
        return tuple(wishes)

    def could_block(self, other: Pod, pod: Pod) -> bool:
        return other.shape.needs_devices and pod.shape.needs_devices

    def stamp(self, pod: Pod, node: str, snapshot: Snapshot) -> Hashable:
        devices, accounts = snapshot.accounts(DeviceAccounts), _accounts(pod, snapshot)
        if devices.inventory.spans_nodes or any(
            account.claim and account.claim.allocated for account in accounts
        ):
            return None
        return devices.revision(node), *(account.claim and account.claim.spec for account in accounts)

    def could_help(self, pod: Pod, events: ClusterEvents) -> bool:
        if not pod.shape.needs_devices:
            return False
        if self._last_events[0] is not events:
            self._last_events = (events, _frees_devices(events))
        changed = events.objects.get(RESOURCE_CLAIMS, ())
        return self._last_events[1] or any(one.key in changed for one in references(pod))

    def scores(self, pod: Pod, snapshot: Snapshot) -> bool:
        return pod.shape.needs_devices

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        verdicts = _verdicts(_accounts(pod, nodes.snapshot), nodes.snapshot)
        return np.zeros(len(nodes), np.int64) if verdicts is None else verdicts.scores[nodes.rows]

    def claims_for(self, pod: Pod) -> bool:
        return pod.shape.needs_devices

    def claims(self, pods: list[Pod], nodes: list[str], snapshot: Snapshot) -> list[Claim] | str:
        devices = snapshot.accounts(DeviceAccounts)
        devices.assumed.update(pod.uid for pod in pods)
        vacant: dict[Account, None] = {}
        writes = []
        for account, users in _users(pods, snapshot).items():
            claim, trial = account.claim, account.trial
            if claim is None or not (claim.allocated or trial):
                return CANNOT_ALLOCATE
            staying = () if trial else claim.consumers
            if len({*(consumer.uid for consumer in staying), *(pod.uid for pod in users)}) > MAX_CONSUMERS:
                return f"resourceclaim {account.key} cannot be reserved for more than {MAX_CONSUMERS} pods"
            if trial is None:
                writes.append(results.reserving(claim, users))
                continue
            vacant |= dict.fromkeys(_in_the_way(account, devices))
            writes.append(
                results.allocating(claim, results.allocation(claim, *trial, devices.classes), users)
            )
        return [*(results.releasing(one.claim, one.left) for one in vacant if one.claim), *writes]

    def ready(self, pod: Pod, node: str, snapshot: Snapshot) -> bool | str:
        for reference in references(pod):
            account = snapshot.accounts(DeviceAccounts).by_key.get(reference.key)
            if not (account and account.claim and any(one.uid == pod.uid for one in account.claim.consumers)):
                return f"resourceclaim {reference.key} is no longer reserved for pod {pod.name}"
        return True

    def release(self, pods: list[Pod], snapshot: Snapshot) -> list[Claim]:
        released = []
        for account, users in _users(pods, snapshot).items():
            if (claim := account.claim) is None or not claim.allocated:
                continue
            uids = {pod.uid for pod in users}
            ties_to_nodes = not (claim.consumers or account.users) and claim.terms is not None
            if ties_to_nodes or any(consumer.uid in uids for consumer in claim.consumers):
                released.append(results.releasing(claim, uids))
        return released


def _accounts(pod: Pod, snapshot: Snapshot) -> list[Account]:
    """Of the claims that exist."""
    known = snapshot.accounts(DeviceAccounts).by_key
    found = dict.fromkeys(known.get(reference.key) for reference in references(pod))
    return [account for account in found if account and account.claim]


def _users(pods: list[Pod], snapshot: Snapshot) -> dict[Account, list[Pod]]:
    users: dict[Account, list[Pod]] = {}
    for pod in pods:
        for account in _accounts(pod, snapshot):
            users.setdefault(account, []).append(pod)
    return users


def _verdicts(accounts: list[Account], snapshot: Snapshot) -> Verdicts | None:
    """For those that are still to be allocated."""
    if not (unallocated := [account for account in accounts if not account.allocated]):
        return None
    verdicts = snapshot.accounts(DeviceAccounts).verdicts(unallocated)
    verdicts.refresh()
    return verdicts


def _reached(accounts: list[Account], nodes: Nodes) -> Mask | None:
    """Where those that are allocated can be used. None is everywhere."""
    found = [terms for account in accounts if account.allocated and (terms := account.terms) is not None]
    if not found:
        return None
    everywhere: Mask = np.logical_and.reduce([_accepted(terms, nodes.snapshot) for terms in found])
    return everywhere[nodes.rows]


def _accepted(terms: tuple[NodeTerm, ...], snapshot: Snapshot) -> Mask:
    if len(terms) == 1 and not terms[0].labels and [field.operator for field in terms[0].fields] == ["In"]:
        mask = np.zeros(snapshot.size, bool)
        mask[[snapshot.row_of[name] for name in terms[0].fields[0].values if name in snapshot.row_of]] = True
        return mask
    return snapshot.partition(("reached", terms), lambda node: accepts(terms, node) or None).codes.astype(
        bool
    )


def _in_the_way(account: Account, devices: DeviceAccounts) -> Iterator[Account]:
    """The claims whose pods have ended, and that still list what the account's trial has taken."""
    if account.claim and account.claim.allocated:
        yield account
    for pick in account.trial.picks if account.trial else ():
        device = pick.candidate.device
        for other in devices.vacated.get(device.id[:2], ()):
            if device.draws or any(holding.device == device.id for holding in other.vacated):
                yield other


def _problem(key: str, spec: ClaimSpec, devices: DeviceAccounts) -> str:
    """Why no node could ever serve the claim."""
    if spec.problem:
        return f"claim {key}: {spec.problem}"
    fewest = 0
    for alternatives in spec.requests:
        fewest += min(request.devices or 1 for request in alternatives)
        for request in alternatives:
            if (device_class := devices.classes.get(request.device_class)) is None:
                return missing_class(request)
            owners = {
                f"class {request.device_class}": device_class.selectors,
                f"claim {key}": request.selectors,
            }
            for owner, expressions in owners.items():
                for index, expression in enumerate(expressions):
                    if problem := compiled(expression).problem:
                        return f"{owner}: selector #{index}: {problem}"
    if fewest > MAX_DEVICES:
        return f"claim {key}: number of requested devices {fewest} exceeds the claim limit of {MAX_DEVICES}"
    return ""


def _is_allocated(claim: Manifest | None) -> bool:
    return claim is not None and (claim.get("status") or {}).get("allocation") is not None


def _frees_devices(events: ClusterEvents) -> bool:
    for resource, old, new in events.revisions:
        if resource == RESOURCE_CLAIMS:
            if old and _is_allocated(old) and not (new and _is_allocated(new) and _keeps(old, new)):
                return True
        elif resource in DeviceAccounts.watches:
            return True
    return False


def _keeps(old: Manifest, new: Manifest) -> bool:
    return bool(old["status"]["allocation"] == new["status"]["allocation"])
