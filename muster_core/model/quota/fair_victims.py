"""The order in which fair sharing takes victims: always from whoever has the largest share.

A workload of another queue goes if that queue's share is then still at least the newcomer's. If those are
not enough, each queue whose share is larger than the newcomer's gives up one more. Two queues are compared
by the accounts just below the cohort where their paths meet.

Those rules alone can go round for ever: a small victim comes back and evicts the large job that it left for,
the other victims take the room, and the large job evicts them all again. So a workload at the end of a long
chain, in which each evicted the one before, is not evicted for its share.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from muster_core.model.quota.accounts import Account, Share, Workload
from muster_core.model.quota.ledger import supposing
from muster_core.model.quota.reasons import FAIR_SHARING, IN_QUEUE, RECLAIM, Victim
from muster_core.model.quota.specs import FlavorResource, Usage

MAX_CHAIN = 6
_Candidates = dict[Account, deque[Workload]]


class FairOrder:
    def __init__(
        self,
        account: Account,
        usage: Usage,
        contested: Collection[FlavorResource],
        order: Callable[[Workload], tuple[Any, ...]],
        *,
        for_room: bool,
    ) -> None:
        """`for_room`: quota is not what is short, so a queue must borrow what is contested to the last."""
        self._account, self._contested, self._order, self._for_room = account, contested, order, for_room
        self._newcomer = [(account, usage)]
        self._path = list(account.path())

    def victims(self, candidates: Mapping[Account, list[Workload]]) -> Iterator[Victim]:
        """The caller takes each out of the accounts before it asks for the next."""
        left = {queue: deque(workloads) for queue, workloads in candidates.items() if workloads}
        passed_over: _Candidates = {}
        with supposing(self._newcomer):
            is_owner = not self._account.borrows(self._contested)
        while victim := self._by_final_share(left, passed_over, is_owner):
            yield victim
        while victim := self._by_initial_share(passed_over):
            yield victim

    def _by_final_share(self, left: _Candidates, passed_over: _Candidates, is_owner: bool) -> Victim | None:
        with supposing(self._newcomer):
            while (queue := self._largest(self._account.root, left)) is not None:
                workloads = left[queue]
                if queue is self._account or is_owner:
                    return Victim(workloads.popleft(), IN_QUEUE if queue is self._account else RECLAIM)
                ours, theirs = self._rivals(queue)
                share = ours.share()
                hopeless = share > theirs.share()
                while workloads:
                    workload = workloads.popleft()
                    if workload.chain >= MAX_CHAIN:
                        continue
                    if not hopeless and share <= _share_without(theirs, workload):
                        return Victim(workload, FAIR_SHARING)
                    passed_over.setdefault(queue, deque()).append(workload)
        return None

    def _by_initial_share(self, left: _Candidates) -> Victim | None:
        with supposing(self._newcomer):
            while (queue := self._largest(self._account.root, left)) is not None:
                ours, theirs = self._rivals(queue)
                workload = left.pop(queue)[0]
                if ours.share() < theirs.share():
                    return Victim(workload, FAIR_SHARING)
        return None

    def _largest(self, account: Account, left: _Candidates) -> Account | None:
        """The queue with candidates that is reached by following the largest share downward."""
        if not account.is_cohort:
            return account if left.get(account) else None
        queues = [child for child in account.children if left.get(child) and self._is_exposed(child)]
        queues.sort(key=lambda queue: self._order(left[queue][0]))
        cohorts = [
            child for child in reversed(account.children) if child.is_cohort and self._is_exposed(child)
        ]
        for child in sorted(cohorts + queues, key=Account.share, reverse=True):  # Ties keep their order.
            if (queue := self._largest(child, left)) is not None:
                return queue
        return None

    def _is_exposed(self, account: Account) -> bool:
        return account in self._path or account.borrows(self._contested if self._for_room else account.quota)

    def _rivals(self, queue: Account) -> tuple[Account, Account]:
        theirs = next(account for account in queue.path() if account.parent in self._path)
        return next(account for account in self._path if account.parent is theirs.parent), theirs


def _share_without(account: Account, workload: Workload) -> Share:
    with supposing([(workload.account, workload.usage)], -1):
        return account.share()
