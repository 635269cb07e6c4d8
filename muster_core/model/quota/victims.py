"""Which workloads give way for another, in Kueue's order.

Candidates are taken out one by one until the newcomer fits. Then each that it can do without is put back,
the last first. Classical preemption and fair sharing differ only in the order of taking.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from muster_core.model.quota.accounts import Account, Workload
from muster_core.model.quota.fair_victims import FairOrder
from muster_core.model.quota.reasons import IN_QUEUE, RECLAIM, RECLAIM_WHILE_BORROWING, Victim
from muster_core.model.quota.routes import Route
from muster_core.model.quota.specs import ANY, NEVER, NEWER_EQUAL, FlavorResource, Usage


class _Candidate(NamedTuple):
    workload: Workload
    meets_at: Account  # the lowest account above both queues
    reason: str
    to_borrow: bool  # whether it may be evicted for a newcomer that will borrow


class Contest:
    """A newcomer against the workloads that use some of the `contested` quota. It changes no account."""

    def __init__(
        self, account: Account, route: Route, usage: Usage, contested: Collection[FlavorResource], fair: bool
    ) -> None:
        self._account, self._route, self._usage = account, route, usage
        self._contested, self._fair = contested, fair
        self._must_go: Collection[Workload] = ()
        self._only_those = False
        self.taken: list[Victim] = []  # by the last search, before any was put back

    def victims(self, must_go: Collection[Workload] = ()) -> list[Victim] | None:
        """None if the policies allow no way. `must_go` are those that are in the newcomer's way on nodes."""
        self._must_go, self._only_those = must_go, bool(must_go) and self.fits()
        for order, may_borrow in self._orders():
            self.taken = taken = []
            left, fits = len(must_go), False
            for victim in order:
                if must_go and self._is_within_quota(victim.workload):
                    continue
                _count(victim, -1)
                taken.append(victim)
                left -= victim.workload in must_go
                if fits := not left and self.fits(may_borrow=may_borrow):
                    break
            needed = self._put_back(taken, may_borrow) if fits else taken
            for victim in needed:
                _count(victim, 1)
            if fits:
                return needed
        return None

    def candidates(self) -> list[Workload]:
        """All that the policies might allow, the most expendable first."""
        self._must_go, self._only_those = (), False
        others = [] if self._account.spec.reclaim == NEVER else self._borrowers()
        found = [workload for queue in others for workload in self._evictable(queue)]
        found.sort(key=self.order)
        if self._fair:
            shares = {queue: queue.share() for queue in others}
            found.sort(key=lambda workload: shares[workload.account], reverse=True)
        return found + self._evictable(self._account)

    def order(self, workload: Workload) -> tuple[bool, bool, int, int, str]:
        own, spared = workload.account is self._account, workload not in self._must_go
        return spared, own, workload.priority, -workload.admitted_at, workload.key

    def _is_within_quota(self, workload: Workload) -> bool:
        """By the resources of which its queue owns some. For mere room, borrowing others is no offence."""
        queue = workload.account
        owned = [key for key in workload.usage if queue.quota.get(key)]
        return queue is not self._account and bool(owned) and not queue.borrows(owned)

    def _put_back(self, taken: list[Victim], may_borrow: bool) -> list[Victim]:
        needed = []
        for victim in reversed(taken):
            _count(victim, 1)
            if victim.workload in self._must_go or not self.fits(may_borrow=may_borrow):
                _count(victim, -1)
                needed.append(victim)
        return needed[::-1]

    def fits(self, *, may_borrow: bool = True) -> bool:
        account = self._account
        if not may_borrow and any(account.borrowed(key, amount) for key, amount in self._usage.items()):
            return False
        return account.fits(self._usage)

    # Who may be evicted

    def _borrowers(self) -> list[Account]:
        return [
            queue
            for queue in self._account.root.queues
            if queue is not self._account and queue.borrows(self._contested)
        ]

    def _evictable(self, queue: Account) -> list[Workload]:
        own, spec = queue is self._account, self._account.spec
        policy = spec.within_queue if own else spec.reclaim
        # Nothing that runs is evicted because its queue is misconfigured.
        if policy == NEVER or not (own or queue.spec.reclaimable) or (queue.inactive and not queue.spec.stop):
            return []
        found = [
            workload
            for workload in (self._must_go if self._only_those else queue.workloads.values())
            if workload.account is queue
            and self._outranks(workload, policy)
            and not workload.usage.keys().isdisjoint(self._contested)
        ]
        return sorted(found, key=self.order)

    def _outranks(self, workload: Workload, policy: str) -> bool:
        route = self._route
        if workload.key == route.workload:
            return False
        if policy == NEWER_EQUAL and workload.priority == route.priority:
            return workload.created > route.created
        return policy == ANY or workload.priority < route.priority

    # The order

    def _orders(self) -> list[tuple[Iterator[Victim], bool]]:
        """Each goes on once the victim before is out. With it: whether the newcomer may end up borrowing."""
        account, spec = self._account, self._account.spec
        if self._fair:
            queues = [account, *(() if spec.reclaim == NEVER else self._borrowers())]
            candidates = {queue: self._evictable(queue) for queue in queues}
            fair = FairOrder(account, self._usage, self._contested, self.order, for_room=bool(self._must_go))
            return [(fair.victims(candidates), True)]
        entitled, by_priority = self._from_other_queues()
        own = [_Candidate(item, account, IN_QUEUE, True) for item in self._evictable(account)]
        below_nominal = all(account.usage.get(key, 0) < account.quota.get(key, 0) for key in self._contested)
        if not (entitled or by_priority) or not (spec.preempts_to_borrow or below_nominal):
            tries = [True]
        elif not (spec.preempts_to_borrow or entitled):
            tries = [False, True]
        else:
            tries = [True, False]
        return [(self._still_valid(entitled + by_priority + own, borrows), borrows) for borrows in tries]

    def _from_other_queues(self) -> tuple[list[_Candidate], list[_Candidate]]:
        """Those that use quota which is nearer to the newcomer than to them, and the others."""
        account, spec = self._account, self._account.spec
        entitled: list[_Candidate] = []
        by_priority: list[_Candidate] = []
        below, usage, nearer = account, self._usage, False
        while spec.reclaim != NEVER and (cohort := below.parent) is not None:
            nearer = nearer or not any(below.borrowed(key, amount) for key, amount in usage.items())
            for queue in self._borrowers_under(cohort, below):
                for item in self._evictable(queue):
                    if nearer:
                        entitled.append(_Candidate(item, cohort, RECLAIM, True))
                    elif self._gives_way_to_a_borrower(item):
                        by_priority.append(_Candidate(item, cohort, RECLAIM_WHILE_BORROWING, True))
                    else:
                        by_priority.append(_Candidate(item, cohort, RECLAIM, False))
            below, usage = cohort, {key: below.passed_up(key, amount) for key, amount in usage.items()}
        for found in (entitled, by_priority):
            found.sort(key=lambda candidate: self.order(candidate.workload))
        return entitled, by_priority

    def _borrowers_under(self, cohort: Account, but: Account) -> Iterator[Account]:
        for child in cohort.children:
            if child is not but and child.borrows(self._contested):
                yield from self._borrowers_under(child, but) if child.is_cohort else (child,)

    def _gives_way_to_a_borrower(self, workload: Workload) -> bool:
        spec = self._account.spec
        low_enough = spec.borrow_threshold is None or workload.priority <= spec.borrow_threshold
        return spec.preempts_to_borrow and workload.priority < self._route.priority and low_enough

    def _still_valid(self, candidates: list[_Candidate], borrows: bool) -> Iterator[Victim]:
        """Taking from a queue stops once it, or a cohort between it and the newcomer, borrows no more."""
        for workload, meets_at, reason, to_borrow in candidates:
            if borrows and not to_borrow:
                continue
            for account in workload.account.path():
                if account is meets_at:
                    yield Victim(workload, reason)
                    break
                if not account.borrows(self._contested):
                    break


def _count(victim: Victim, sign: int) -> None:
    victim.workload.account.add(victim.workload.usage, sign)
