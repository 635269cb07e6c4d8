"""Which pods hold quota, and the sums that follow from that."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from muster_core.model.quota.accounts import Account, Holding, Stage, Workload
from muster_core.model.quota.specs import Usage


class Ledger:
    def __init__(self, accounts: Mapping[str, Account]) -> None:
        self._accounts = accounts
        self.holdings: dict[str, Holding] = {}  # by pod key
        # The queues whose usage has changed. It has one reader in a process, which empties it.
        self.touched: dict[str, None] = dict.fromkeys(accounts)

    def set(self, key: str, holding: Holding | None) -> None:
        old = self.holdings.get(key)
        if (
            old is not None
            and holding is not None
            and old.stage is not Stage.LEAVING
            and old[1:] == holding[1:]
        ):
            return  # It was bound as assumed, or its status has moved on.
        if old is not None:
            del self.holdings[key]
            self._count(old, -1)
        if holding is not None and holding.admission.queue in self._accounts:
            self.holdings[key] = holding
            self._count(holding, 1)

    def _count(self, holding: Holding, sign: int) -> None:
        pod, admission, usage, stage = holding
        account = self._accounts[admission.queue]
        self.touched[account.name] = None
        if stage is not Stage.NOMINATED:
            account.add(usage, sign)
        if stage is Stage.LEAVING:
            if sign > 0:
                account.root.leaving[pod.key] = holding
            else:
                del account.root.leaving[pod.key]
            return
        running = stage is Stage.RUNNING
        workloads = account.workloads if running else account.root.nominees
        name = admission.workload if running else f"{account.name}/{admission.workload}"
        workload = workloads.get(name) or workloads.setdefault(name, Workload(account, holding))
        add_to(workload.usage, usage, sign)
        if running:
            by_priority = account.usage_by_priority
            add_to(by_priority.setdefault(workload.priority, {}), usage, sign)
            if not by_priority[workload.priority]:
                del by_priority[workload.priority]
        if sign > 0:
            workload.holdings[pod.key] = holding
            workload.admitted_at = min(workload.admitted_at, admission.at)
            workload.chain = max(workload.chain, admission.chain)
        else:
            del workload.holdings[pod.key]
            if not workload.holdings:
                del workloads[name]


def add_to(total: Usage, usage: Usage, times: int = 1) -> None:
    for key, amount in usage.items():
        if after := total.get(key, 0) + times * amount:
            total[key] = after
        else:
            total.pop(key, None)


@contextmanager
def supposing(changes: Iterable[tuple[Account, Usage]], sign: int = 1) -> Iterator[None]:
    """Adds usage to accounts or, with a `sign` of -1, takes it away, until the block ends."""
    changes = list(changes)
    for account, usage in changes:
        account.add(usage, sign)
    try:
        yield
    finally:
        for account, usage in changes:
            account.add(usage, -sign)
