"""Picks a flavor for each resource of an ask, and the victims that it needs. Call within an `Outlook`."""

from collections.abc import Collection, Iterator
from enum import IntEnum
from typing import NamedTuple

from muster_core.model.quota.accounts import Account
from muster_core.model.quota.asks import Ask, Choice
from muster_core.model.quota.ledger import supposing
from muster_core.model.quota.reasons import IN_QUEUE, Victim
from muster_core.model.quota.specs import NEVER, NEWER_EQUAL, FlavorResource, Usage
from muster_core.model.quota.victims import Contest

_MAX_TRIES = 16  # of combinations of flavors
_Ban = tuple[int, int, str]  # the place of a pod set, the place of its choice, and a flavor


class _Mode(IntEnum):
    FIT = 0
    RECLAIM = 1  # once other queues have given way
    PREEMPT = 2  # once its own has too
    NO_VICTIMS = 3


class _Standing(NamedTuple):
    mode: _Mode
    borrowing_level: int


class Assignment(NamedTuple):
    flavors: list[dict[str, str]]  # for each pod set, by resource
    usage: Usage
    contested: list[FlavorResource]  # of which too little is free
    picks: list[_Ban]  # those that had an alternative


class Assigner:
    def __init__(self, account: Account, ask: Ask, fair_sharing: bool) -> None:
        self.account, self.ask = account, ask
        self._fair = fair_sharing or account.spec.shares_fairly

    def assignments(self) -> Iterator[Assignment]:
        """Kueue's pick first, and then those without one of its flavors. Not all of them have victims."""
        bans: list[frozenset[_Ban]] = [frozenset()]
        seen = []
        for banned in bans:
            if (found := self._assign(banned)) is not None and found.flavors not in seen:
                seen.append(found.flavors)
                yield found
                bans += [banned | {pick} for pick in found.picks][: _MAX_TRIES - len(bans)]

    def contest(self, usage: Usage, contested: Collection[FlavorResource]) -> Contest:
        return Contest(self.account, self.ask.route, usage, contested, self._fair)

    def victims(self, assignment: Assignment) -> list[Victim] | None:
        """None if evictions cannot make it fit."""
        if not assignment.contested:
            return []
        return self.contest(assignment.usage, assignment.contested).victims()

    def ceiling(self, key: FlavorResource) -> int:
        """A quick bound on what it could get of this, evictions included."""
        account, spec = self.account, self.account.spec
        if not self.ask.may_evict:
            return account.available(key)
        own = self.own_to_evict(key)
        if spec.reclaim == NEVER or account.parent is None:
            return account.available(key) + own
        if self._fair or spec.preempts_to_borrow or account.parent.parent is not None:
            return account.most(key)
        return max(account.available(key), account.quota.get(key, 0) - account.usage.get(key, 0)) + own

    def might_evict(self, usage: Usage) -> bool:
        """False if it is plain that the policies allow no victim, for a newcomer that lacks room."""
        account, spec, root = self.account, self.account.spec, self.account.root
        if not self.ask.may_evict:
            return False
        if any(map(self.own_to_evict, usage)):
            return True
        rivals = [queue for queue in root.queues if queue is not account and queue.borrows(queue.quota)]
        if spec.reclaim == NEVER or not rivals:
            return False
        if root.height > 1 or not any(account.borrowed(key, usage[key]) for key in self.owned(usage)):
            return True
        if not self._fair:
            return spec.preempts_to_borrow
        with supposing([(account, usage)]):
            return account.share() <= max(map(Account.share, rivals))

    def owned(self, usage: Usage) -> list[FlavorResource]:
        """In a contest for room, only these decide whether it is within its quota."""
        return [key for key in usage if self.account.quota.get(key)] or list(usage)

    def own_to_evict(self, key: FlavorResource) -> int:
        """At most how much its own queue's workloads could give up for it."""
        policy = self.account.spec.within_queue
        if policy == NEVER:
            return 0
        below = self.ask.route.priority + (policy == NEWER_EQUAL)
        by_priority = self.account.usage_by_priority
        return sum(usage.get(key, 0) for priority, usage in by_priority.items() if priority < below)

    def _assign(self, banned: frozenset[_Ban]) -> Assignment | None:
        found = Assignment([], {}, [], [])
        for place, pod_set in enumerate(self.ask.pod_sets):
            found.flavors.append({})
            for index, choice in enumerate(pod_set.choices):
                names = [name for name in choice.flavors if (place, index, name) not in banned]
                flavor = self._pick(choice, names, found.usage)
                if flavor is None:
                    return None
                if len(names) > 1:
                    found.picks.append((place, index, flavor))
                for resource, amount in choice.amounts.items():
                    found.flavors[-1][resource] = flavor
                    found.usage[flavor, resource] = found.usage.get((flavor, resource), 0) + amount
        found.contested.extend(
            key for key, total in found.usage.items() if total > self.account.available(key)
        )
        return found

    def _pick(self, choice: Choice, names: list[str], so_far: Usage) -> str | None:
        spec, best = self.account.spec, None
        for name in names:
            wanted = {
                (name, resource): so_far.get((name, resource), 0) + amount
                for resource, amount in choice.amounts.items()
            }
            if not all(self._is_conceivable(key, amount) for key, amount in wanted.items()):
                continue
            if len(names) == 1:
                return name
            standing = max((self._standing(key, amount) for key, amount in wanted.items()), key=self._rank)
            evicts = standing.mode in (_Mode.RECLAIM, _Mode.PREEMPT)
            if (standing.mode is _Mode.FIT or (evicts and spec.stops_at_preempting)) and (
                spec.stops_at_borrowing or not standing.borrowing_level
            ):
                return name
            if best is None or self._rank(standing) < best[0]:
                best = self._rank(standing), name
        return best and best[1]

    def _is_conceivable(self, key: FlavorResource, amount: int) -> bool:
        account, spec = self.account, self.account.spec
        if amount <= account.available(key):
            return True
        if amount > self.ceiling(key) or amount > account.most(key):
            return False
        # A borrower evicts only if its queue says so, or a cohort short of the root could meet its need.
        return (
            amount <= account.quota.get(key, 0)
            or spec.preempts_to_borrow
            or (self._fair and spec.reclaim != NEVER)
            or account.lender(key, amount).parent is not None
        )

    def _standing(self, key: FlavorResource, amount: int) -> _Standing:
        account = self.account
        if amount <= account.available(key):
            return _Standing(_Mode.FIT, account.lender(key, amount).height)
        victims = self.contest({key: amount}, [key]).victims() or []
        with supposing(((item.workload.account, item.workload.usage) for item in victims), -1):
            level = account.lender(key, amount).height
        if not victims:
            return _Standing(_Mode.NO_VICTIMS, level)
        return _Standing(
            _Mode.PREEMPT if any(item.reason == IN_QUEUE for item in victims) else _Mode.RECLAIM, level
        )

    def _rank(self, standing: _Standing) -> tuple[int, ...]:
        """The smaller is the better."""
        mode, level = standing
        hopeless = mode is _Mode.NO_VICTIMS
        return (hopeless, level, mode) if self.account.spec.prefers_preempting else (hopeless, mode, level)
