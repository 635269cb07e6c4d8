"""Where queues, cohorts and LocalQueues stand by what they have used lately."""

import math

from muster_core.model.quota.accounts import Account
from muster_core.model.quota.ledger import add_to
from muster_core.model.quota.quotas import Quotas
from muster_core.model.quota.recent_use import RecentUse
from muster_core.model.quota.routes import Route
from muster_core.model.quota.specs import Usage

_DEFAULT_HALF_LIFE_S = 86400.0  # for the LocalQueues of a ClusterQueue that asks for turns by use


class UsageHistory:
    def __init__(self, half_life_s: float | None) -> None:
        self.of_queues = half_life_s is not None  # Otherwise it follows only the LocalQueues that need it.
        self._queues = RecentUse(half_life_s or _DEFAULT_HALF_LIFE_S)
        self._local = RecentUse(half_life_s or _DEFAULT_HALF_LIFE_S)
        self._in_use: dict[str, list[str]] = {}  # by queue: its LocalQueues that run something

    def note(self, queue: Account, now_s: float) -> None:
        """For when its usage has changed."""
        if self.of_queues:
            running: Usage = {}
            for usage in queue.usage_by_priority.values():
                add_to(running, usage)
            self._queues.note(queue.name, running, now_s)
        if queue.spec.by_recent_use:
            usages: dict[str, Usage] = {name: {} for name in self._in_use.get(queue.name, ())}
            for workload in queue.workloads.values():
                add_to(usages.setdefault(workload.local_queue, {}), workload.usage)
            for name, usage in usages.items():
                self._local.note(name, usage, now_s)
            self._in_use[queue.name] = [name for name, usage in usages.items() if usage]

    def forget_deleted(self, quotas: Quotas) -> None:
        self._queues.keep_only(quotas.accounts)
        self._local.keep_only(quotas.local_queues)
        self._in_use = {name: names for name, names in self._in_use.items() if name in quotas.accounts}

    def standing(self, now_s: float, account: Account) -> tuple[float, ...]:
        used = self._queues.dominant([queue.name for queue in account.queues], account.root.lendable, now_s)
        return _per_weight(used, account.spec.weight), *account.share()

    def local_standing(self, route: Route, queue: Account, now_s: float) -> float:
        used = self._local.dominant([route.local_queue], queue.root.lendable, now_s)
        return _per_weight(used, route.local_weight)


def _per_weight(used: float, weight: float) -> float:
    return used / weight if weight else math.inf
