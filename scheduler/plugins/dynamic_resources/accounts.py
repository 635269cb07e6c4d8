"""Who holds which device, as the snapshot has it: with the pods of a trial, and without its victims."""

from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from muster_core.model.devices.claims import DeviceClass, ResourceClaim, parse_claim, parse_class
from muster_core.model.devices.inventory import Inventory
from muster_core.model.devices.references import references
from muster_core.model.devices.slices import PoolId, node_terms
from muster_core.model.devices.usage import Holding, Usage
from muster_core.model.pod import Pod
from muster_core.model.resources import DEVICE_CLASSES, RESOURCE_CLAIMS, RESOURCE_SLICES, Manifest
from muster_core.model.selectors import NodeTerm
from scheduler.cache.columns import NOMINATED
from scheduler.cache.snapshot import Snapshot
from scheduler.plugins.dynamic_resources.allocator import Pick, holdings_of
from scheduler.plugins.dynamic_resources.candidates import Demand
from scheduler.plugins.dynamic_resources.results import node_selector
from scheduler.plugins.dynamic_resources.verdicts import Verdicts

_MAX_DEMANDS = 128
_MAX_LEFT = 512


class Trial(NamedTuple):
    """An allocation that no plan has written yet."""

    picks: list[Pick]
    node: str


@dataclass(eq=False, slots=True)
class Account:
    """One ResourceClaim."""

    key: str
    claim: ResourceClaim | None = None
    users: set[str] = field(default_factory=set)  # the keys of the placed pods that name it
    nominees: dict[str, str] = field(default_factory=dict)  # those of nominated ones, with their nodes
    left: set[str] = field(default_factory=set)  # the uids of consumers that have ended, or are tried without
    trial: Trial | None = None
    held: tuple[Holding, ...] = ()  # as `usage` counts it
    vacated: tuple[Holding, ...] = ()  # what its status still lists, though every consumer has left

    @property
    def vacant(self) -> bool:
        """Allocated, but for nobody any more. Its devices may go to others, if the plan says so."""
        if self.claim is None or not self.claim.consumers or (self.users and self.trial is None):
            return False
        return all(consumer.uid in self.left for consumer in self.claim.consumers)

    @property
    def allocated(self) -> bool:
        return self.trial is not None or (self.claim is not None and self.claim.allocated and not self.vacant)

    @property
    def terms(self) -> tuple[NodeTerm, ...] | None:
        """Where an allocated one can be used."""
        if self.trial is not None:
            return node_terms(node_selector(*self.trial))
        return self.claim.terms if self.claim else None


class DeviceAccounts:
    watches: ClassVar[tuple[str, ...]] = (DEVICE_CLASSES, RESOURCE_SLICES, RESOURCE_CLAIMS)

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.classes: dict[str, DeviceClass] = {}
        self.inventory = Inventory()
        self.by_key: dict[str, Account] = {}
        self.vacated: dict[PoolId, dict[Account, None]] = {}
        self.assumed: set[str] = set()  # the uids of pods that a plan has claimed for
        self._layout_changes = 0
        self._claim_changes = Counter[str]()  # by node
        self._usage = Usage()
        self._of_pod: dict[str, list[Account]] = {}
        self._nominees: dict[str, dict[str, None]] = {}  # pod keys, by node
        self._verdicts: dict[Demand, Verdicts] = {}

    def verdicts(self, unallocated: list[Account]) -> Verdicts:
        """They may need a refresh."""
        demand = tuple(account.claim.spec for account in unallocated if account.claim)
        snapshot, found = self._snapshot, self._verdicts.get(demand)
        if found is None or found.epoch != snapshot.epoch:
            if len(self._verdicts) >= _MAX_DEMANDS:
                del self._verdicts[next(iter(self._verdicts))]
            found = self._verdicts[demand] = Verdicts(
                demand, self.classes, snapshot, self.inventory, self._usage, self._nominees_on
            )
        return found

    def revision(self, node: str) -> tuple[int, int]:
        """Moves on when a slice, a class, or a claim on one of the node's own devices changes."""
        return self._layout_changes, self._claim_changes[node]

    def set_object(self, resource: str, key: str, manifest: Manifest | None) -> None:
        if resource == RESOURCE_CLAIMS:
            self._set_claim(self._account(key), None if manifest is None else parse_claim(manifest))
            return
        self._layout_changes += 1
        self._claim_changes.clear()
        if resource == RESOURCE_SLICES:
            nodes = self.inventory.set_slice(key, manifest)
            for verdicts in self._verdicts.values():
                verdicts.layout_changed(nodes)
        else:
            self._verdicts.clear()
            self.classes.pop(key, None)
            if manifest is not None and (found := parse_class(manifest)) is not None:
                self.classes[key] = found

    def _set_claim(self, account: Account, claim: ResourceClaim | None) -> None:
        for version in filter(None, (account.claim, claim)):
            self._claim_changes.update(self._nodes_near(version.holdings))
        account.claim = claim
        if len(account.left) > _MAX_LEFT:  # Not sooner: a plan that is forgotten brings old consumers back.
            account.left &= {consumer.uid for consumer in (claim.consumers if claim else ())}
        pods, namespace = self._snapshot.state.pods, account.key.partition("/")[0]
        for consumer in claim.consumers if claim else ():
            # A pod that is merely unknown may be new: a real cluster's watches do not keep step.
            pod = pods.get(f"{namespace}/{consumer.name}")
            if pod and pod.uid == consumer.uid and pod.finished:
                account.left.add(consumer.uid)
        if claim is None or (claim.allocated and not account.vacant):
            account.trial = None
        self._touch(set(account.nominees.values()))
        self._settle(account)

    def add_pod(self, pod: Pod, node: str) -> None:
        if not pod.shape.needs_devices:
            return
        keys = dict.fromkeys(reference.key for reference in references(pod) if reference.key)
        accounts = self._of_pod[pod.key] = list(map(self._account, keys))
        if self._snapshot.placed[pod.key].presence is NOMINATED:
            self._nominees.setdefault(node, {})[pod.key] = None
            for account in accounts:
                account.nominees[pod.key] = node
            self._touch({node})
            return
        for account in accounts:
            if pod.uid in account.left:
                account.left.remove(pod.uid)
                self._settle(account)
        unallocated = [account for account in accounts if account.claim and not account.allocated]
        if unallocated and not pod.node:
            verdict = self.verdicts(unallocated).on(self._snapshot.row_of[node])
            for index, account in enumerate(unallocated if verdict.why is None else ()):
                account.trial = Trial([pick for pick in verdict.picks if pick.option.claim == index], node)
        for account in accounts:
            account.users.add(pod.key)
            self._settle(account)

    def remove_pod(self, pod: Pod, node: str) -> None:
        if not pod.shape.needs_devices:
            return
        if pod.key in self._nominees.get(node, ()):
            del self._nominees[node][pod.key]
            if not self._nominees[node]:
                del self._nominees[node]
            self._touch({node})
        if not self._snapshot.mark():  # Outside a trial: its plan is forgotten, or it is bound or gone.
            self.assumed.discard(pod.uid)
        now = self._snapshot.state.pods.get(pod.key)
        still_waits = now and now.uid == pod.uid and now.waiting and pod.uid not in self.assumed
        for account in self._of_pod.pop(pod.key):
            account.users.discard(pod.key)
            account.nominees.pop(pod.key, None)
            if not account.users:
                account.trial = None
            if not still_waits:
                account.left.add(pod.uid)
            self._settle(account)

    def _account(self, key: str) -> Account:
        return self.by_key.get(key) or self.by_key.setdefault(key, Account(key))

    def _settle(self, account: Account) -> None:
        """Makes the usage agree with the account."""
        held = listed = account.claim.holdings if account.claim else ()
        vacated = listed if listed and account.vacant else ()
        if account.trial is not None:
            held = holdings_of(account.trial.picks)
        elif vacated:
            held = ()
        if held != account.held:
            self._usage.count(account.held, -1)
            self._usage.count(held, 1)
            self._touch(self._nodes_near(account.held + held))
            account.held = held
        if vacated != account.vacated:
            for pool in {holding.device[:2] for holding in account.vacated}:
                del self.vacated[pool][account]
                if not self.vacated[pool]:
                    del self.vacated[pool]
            for holding in vacated:
                self.vacated.setdefault(holding.device[:2], {})[account] = None
            account.vacated = vacated
        if account.claim is None and not account.users and not account.nominees:
            del self.by_key[account.key]

    def _nodes_near(self, holdings: tuple[Holding, ...]) -> set[str]:
        nodes = set()
        for holding in holdings:
            if (device := self.inventory.device(holding.device)) is not None:
                nodes.add(device.node)
                nodes.update(user.node for counters, _ in device.draws for user, _ in counters.users)
        return nodes

    def _touch(self, nodes: set[str]) -> None:
        if nodes:
            for verdicts in self._verdicts.values():
                verdicts.stale |= nodes

    def _nominees_on(self, node: str) -> list[Verdicts]:
        if node not in self._nominees:
            return []
        found, seen = [], set[Account]()
        for key in self._nominees[node]:
            fresh = [one for one in self._of_pod[key] if one.claim and not one.allocated and one not in seen]
            seen.update(fresh)
            if fresh:
                found.append(self.verdicts(fresh))
        return found
