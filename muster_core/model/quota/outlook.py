"""A tree's usage once the evictions that are under way have run their course.

Decisions are made on that picture: so a victim cannot come back for the quota that it is giving up, and
a second preemptor does not count on the same quota as the first.
"""

from collections.abc import Container
from typing import Self

from muster_core.model.quota.accounts import Account, Holding
from muster_core.model.quota.ledger import supposing
from muster_core.model.quota.specs import Usage
from muster_core.model.times import parse_time

STUCK_AFTER_S = 5.0  # past the end of its grace period, a terminating pod is no longer waited for


class Outlook:
    """Within its `with` block, pods that are leaving are out of the accounts, and nominated ones are in."""

    def __init__(self, root: Account, now_s: float, own: Container[str] = ()) -> None:
        """`own` has the keys of the pods to be judged, whose nominations are left out."""
        gone_by_s = int(now_s) - STUCK_AFTER_S
        self.leaving: list[Holding] = [
            item
            for item in root.leaving.values()
            if not item.pod.deletion or parse_time(item.pod.deletion) > gone_by_s
        ]
        self._going = [(root.by_name[item.admission.queue], item.usage) for item in self.leaving]
        self._coming = [
            (workload.account, item.usage)
            for workload in root.nominees.values()
            for key, item in workload.holdings.items()
            if key not in own
        ]

    def __enter__(self) -> Self:
        self._shift(1)
        return self

    def __exit__(self, *_: object) -> None:
        self._shift(-1)

    def _shift(self, sign: int) -> None:
        for account, usage in self._going:
            account.add(usage, -sign)
        for account, usage in self._coming:
            account.add(usage, sign)

    def awaited(self, account: Account, usage: Usage) -> list[Holding]:
        """For usage that fits in the outlook: the pods that may have to leave before it really does."""
        if not self.leaving:
            return []
        with supposing(self._going), supposing(self._coming, -1):
            short = [key for key, amount in usage.items() if amount > account.available(key)]
        return [item for item in self.leaving if not item.usage.keys().isdisjoint(short)]
