"""The tree of queues and cohorts, and its arithmetic.

An account keeps for itself what its lending limit holds back, and pools the rest of its quota with its
parent. Usage is met from what it keeps first, and only the excess counts in the parent.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from muster_core.model.pod import Pod
from muster_core.model.quota.record import Admission
from muster_core.model.quota.specs import FlavorResource, Inactive, Limits, QueueSpec, Usage

MAX_DEPTH = 32
_NO_LIMITS = Limits()


class Stage(Enum):
    RUNNING = 1  # bound or assumed
    LEAVING = 2
    NOMINATED = 3  # it waits for its victims. Such quota is not in any account's `usage`.


class Holding(NamedTuple):
    """One pod's quota."""

    pod: Pod
    admission: Admission
    usage: Usage
    stage: Stage


class Workload:
    """The pods of one gang, or one pod, that are all running or all nominated. They are evicted together."""

    def __init__(self, account: "Account", first: Holding) -> None:
        self.account = account
        self.key = first.admission.workload
        self.local_queue = first.admission.local_queue
        self.priority = first.admission.priority
        self.created = first.admission.created
        self.admitted_at = first.admission.at
        self.chain = first.admission.chain
        self.nominated = first.stage is Stage.NOMINATED
        self.holdings: dict[str, Holding] = {}  # by pod key
        self.usage: Usage = {}


class Share(NamedTuple):
    """How much an account borrows. They compare as fair sharing does: the larger gives way."""

    weighted: float  # thousandths of what could be lent to it, over its weight
    unweighted: float = 0.0  # tells apart those of weight 0, whose share is infinite


class Account:
    """A ClusterQueue or a cohort."""

    def __init__(self, name: str, spec: QueueSpec, *, is_cohort: bool) -> None:
        self.name, self.spec, self.is_cohort = name, spec, is_cohort
        self.parent: Account | None = None
        self.children: list[Account] = []
        self.root = self
        self.height = 0
        self.inactive: Inactive | None = spec.invalid
        self.quota: Usage = {key: limits.nominal for key, limits in spec.limits.items()}  # and what is pooled
        self.kept: Usage = {}
        self.usage: Usage = {}
        self.workloads: dict[str, Workload] = {}  # of a queue: those that run
        self.usage_by_priority: dict[int, Usage] = {}  # of those
        # Of a root, for its whole tree.
        self.nominees: dict[str, Workload] = {}
        self.leaving: dict[str, Holding] = {}

    def path(self) -> Iterator["Account"]:
        """Itself, and then each cohort above it."""
        account: Account | None = self
        while account is not None:
            yield account
            account = account.parent

    @cached_property
    def queues(self) -> list["Account"]:
        """Those at or below it."""
        return [queue for child in self.children for queue in child.queues] if self.is_cohort else [self]

    @cached_property
    def by_name(self) -> dict[str, "Account"]:
        return {queue.name: queue for queue in self.queues}

    def add(self, usage: Usage, sign: int = 1) -> None:
        for key, amount in usage.items():
            account: Account | None = self
            change = sign * amount
            while account is not None and change:
                before = account.usage.get(key, 0)
                account.usage[key] = after = before + change
                if kept := account.kept.get(key):
                    change = max(after - kept, 0) - max(before - kept, 0)
                account = account.parent

    def available(self, key: FlavorResource) -> int:
        """How much more it may use now. Negative if quota was taken away from running work."""
        used, quota = self.usage.get(key, 0), self.quota.get(key, 0)
        if self.parent is None:
            return quota - used
        kept, above = self.kept.get(key, 0), self.parent.available(key)
        if (limit := self.spec.limits.get(key, _NO_LIMITS).borrowing) is not None:
            above = min(above, quota + limit - max(used, kept))
        return max(kept - used, 0) + above

    def most(self, key: FlavorResource) -> int:
        """How much it could use if nothing ran."""
        if self.parent is None:
            return self.quota.get(key, 0)
        most = self.kept.get(key, 0) + self.parent.most(key)
        limit = self.spec.limits.get(key, _NO_LIMITS).borrowing
        return most if limit is None else min(most, self.quota[key] + limit)

    def fits(self, usage: Usage) -> bool:
        return all(amount <= self.available(key) for key, amount in usage.items())

    def borrowed(self, key: FlavorResource, more: int = 0) -> int:
        return max(self.usage.get(key, 0) + more - self.quota.get(key, 0), 0)

    def borrows(self, keys: Iterable[FlavorResource]) -> bool:
        return any(self.usage.get(key, 0) > self.quota.get(key, 0) for key in keys)

    def passed_up(self, key: FlavorResource, more: int) -> int:
        """How much of `more` usage would count in its parent."""
        return max(more - max(self.kept.get(key, 0) - self.usage.get(key, 0), 0), 0)

    def lender(self, key: FlavorResource, more: int) -> "Account":
        """The lowest account on its path that would meet `more` from its own quota, or else the root."""
        for account in self.path():
            if not account.borrowed(key, more):
                return account
            more = account.passed_up(key, more)
        return self.root

    def share(self) -> Share:
        """Its dominant resource share."""
        borrowed: dict[str, int] = {}
        for key, quota in self.quota.items():
            if (excess := self.usage.get(key, 0) - quota) > 0:
                borrowed[key[1]] = borrowed.get(key[1], 0) + excess
        lendable = self.parent.lendable if self.parent else Counter()
        ratio = max(
            (float(amount) * 1000.0 / lendable[name] for name, amount in borrowed.items() if lendable[name]),
            default=0.0,
        )
        if not self.spec.weight:
            return Share(math.inf if ratio else 0.0, ratio)
        return Share(ratio / self.spec.weight)

    @cached_property
    def lendable(self) -> Counter[str]:
        """The most that it could give its children, by resource."""
        total: Counter[str] = Counter()
        for key in self.root.quota:
            total[key[1]] += self.most(key)
        for name, capacity in self.root.spec.capacity.items():
            total[name] = min(total[name], capacity)
        return total


def ancestors(name: str, parents: Mapping[str, str]) -> list[str]:
    """Nearest first. Longer than MAX_DEPTH if there is no end to them."""
    found: list[str] = []
    while (name := parents.get(name, "")) and len(found) <= MAX_DEPTH:
        found.append(name)
    return found


def build_tree(
    queues: Mapping[str, QueueSpec], cohorts: Mapping[str, QueueSpec]
) -> tuple[dict[str, Account], dict[str, Account]]:
    """The accounts of the queues and of the cohorts. A cohort exists once something names it."""
    named = {spec.parent: QueueSpec() for spec in (*queues.values(), *cohorts.values()) if spec.parent}
    specs = dict(sorted({**named, **cohorts}.items()))
    parents = {name: spec.parent for name, spec in specs.items()}
    above = {name: Account(name, spec, is_cohort=True) for name, spec in specs.items()}
    leaves = {name: Account(name, spec, is_cohort=False) for name, spec in sorted(queues.items())}
    roots = []
    for account in (*leaves.values(), *above.values()):
        parent = account.spec.parent
        chain = [parent, *ancestors(parent, parents)] if parent else []
        if len(chain) > MAX_DEPTH:
            account.inactive = _endless(chain)
        elif chain:
            account.parent = above[parent]
            account.parent.children.append(account)
        if account.parent is None:
            roots.append(account)
    for root in roots:
        _pool(root)
    return leaves, above


def _endless(chain: list[str]) -> Inactive:
    distinct = list(dict.fromkeys(chain))
    if len(distinct) == len(chain):
        return Inactive("CohortTooDeep", f"it has more than {MAX_DEPTH} cohorts above it")
    return Inactive("CohortCycle", f"its cohorts form a cycle: {' -> '.join(chain[: len(distinct) + 1])}")


def _pool(account: Account) -> None:
    for child in account.children:
        child.root = account.root
        if account.inactive and not child.inactive:
            child.inactive = account.inactive._replace(
                message=f'cohort "{account.name}": {account.inactive.message}'
            )
        _pool(child)
        account.height = max(account.height, child.height + 1)
        for key, quota in child.quota.items():
            account.quota[key] = account.quota.get(key, 0) + quota - child.kept.get(key, 0)
    for key, limits in account.spec.limits.items():
        lending = 0 if account.spec.stop else limits.lending
        if lending is not None and account.quota[key] > lending:
            account.kept[key] = account.quota[key] - lending
