"""Whose turn is next, of the first workloads of a tree's queues."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from muster_core.model.quota.accounts import Account
from muster_core.model.quota.assignment import Assigner, Assignment
from muster_core.model.quota.ledger import supposing

Standing = Callable[[Account], tuple[float, ...]]  # of an account that borrows; the lowest goes first


class Head(NamedTuple):
    key: str
    order: tuple[Any, ...]  # priority, then age
    urgent: bool
    assigner: Assigner
    assignment: Assignment


class Round:
    """What is known of one tree's waiters. It holds until quota is given back, for turns only take some.

    So a turn costs another look at one queue, and not at all of them.
    """

    def __init__(self, root: Account) -> None:
        self.root = root
        self.refused: set[Hashable] = set()  # the kinds that cannot be admitted
        self.outdated = dict.fromkeys(root.queues)  # whose heads must be found again
        self._heads: dict[Account, Head] = {}
        self._ranks: dict[Account, tuple[Any, ...]] = {}

    def set_head(self, queue: Account, head: Head | None) -> None:
        if head is None:
            self._heads.pop(queue, None)
        else:
            self._heads[queue] = head
        for account in queue.path():
            self._ranks.pop(account, None)

    def first(self, standing: Standing | None) -> Head | None:
        """Without a `standing`: those within their quota, then those that borrow from a nearer cohort."""
        heads, ranks = self._heads, self._ranks
        if len(heads) <= 1:
            return next(iter(heads.values()), None)
        if standing is not None:
            return self._by_share(self.root, standing)
        for queue in heads.keys() - ranks.keys():
            head = heads[queue]
            ranks[queue] = not head.urgent, _borrowing_level(head), head.order
        return heads[min(heads, key=ranks.__getitem__)]

    def _by_share(self, account: Account, standing: Standing) -> Head | None:
        """In each cohort, from the bottom up, the child wins that would stand lowest with its workload."""
        if not account.is_cohort:
            return self._heads.get(account)
        rivals = {child: head for child in account.children if (head := self._by_share(child, standing))}
        for child in rivals.keys() - self._ranks.keys():
            head = rivals[child]
            with supposing([(head.assigner.account, head.assignment.usage)]):
                borrows = child.borrows(head.assignment.usage)
                self._ranks[child] = not head.urgent, borrows, standing(child) if borrows else (), head.order
        return rivals[min(rivals, key=self._ranks.__getitem__)] if rivals else None


def _borrowing_level(head: Head) -> int:
    assigner, (_, usage, contested, _) = head.assigner, head.assignment
    net = ((key, amount - assigner.own_to_evict(key) * (key in contested)) for key, amount in usage.items())
    return max((assigner.account.lender(key, amount).height for key, amount in net), default=0)
