"""Whose turn is next, of the first workloads of a tree's queues."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from muster_core.model.quota.accounts import Account
from muster_core.model.quota.assignment import Assigner, Assignment
from muster_core.model.quota.ledger import supposing


class Head(NamedTuple):
    key: str
    order: tuple[Any, ...]  # priority, then age
    assigner: Assigner
    assignment: Assignment


def by_borrowing(heads: Mapping[Account, Head]) -> Head:
    """Those within their own quota first, then those that borrow from a nearer cohort."""
    return min(heads.values(), key=lambda head: (_borrowing_level(head), head.order))


def _borrowing_level(head: Head) -> int:
    assigner, (_, usage, contested, _) = head.assigner, head.assignment
    return max(
        (
            assigner.account.lender(
                key, amount - (assigner.own_to_evict(key) if key in contested else 0)
            ).height
            for key, amount in usage.items()
        ),
        default=0,
    )


def by_share(
    account: Account, heads: Mapping[Account, Head], standing: Callable[[Account], tuple[float, ...]]
) -> Head | None:
    """In each cohort, from the bottom up, the child wins that would stand lowest with its workload added."""
    if not account.is_cohort:
        return heads.get(account)
    rivals = [(child, head) for child in account.children if (head := by_share(child, heads, standing))]
    if len(rivals) <= 1:
        return rivals[0][1] if rivals else None

    def rank(rival: tuple[Account, Head]) -> tuple[Any, ...]:
        child, head = rival
        with supposing([(head.assigner.account, head.assignment.usage)]):
            borrows = child.borrows(head.assignment.usage)
            return borrows, standing(child) if borrows else (), head.order

    return min(rivals, key=rank)[1]
