"""Keeps a budget's status true between an eviction and the disruption controller's noticing it.

Until then the status still offers the disruption that was just used, and a second preemption would take it.
"""

import asyncio
from dataclasses import dataclass, field

import msgspec

from muster.kube.view import View
from muster_core.model.pod import Pod
from muster_core.model.resources import BUDGETS
from muster_core.model.times import format_time
from muster_core.rpc.clock import now_s

# As long as Kubernetes' own controller keeps a pod in `disruptedPods`. A victim that was not Ready, or whose
# replacement became Ready at the same moment, never shows in the status.
_PATIENCE_S = 120.0
_SWEEP_S = 5.0


@dataclass
class _Debt:
    healthy: int | None = None  # as the status last said
    victims: dict[str, float] = field(default_factory=dict)  # when each was evicted, by name, oldest first


class PendingDisruptions:
    """Shows our victims in the view's budgets as the Eviction API would show its own."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._debts: dict[str, _Debt] = {}  # by budget key
        view.rewrites[BUDGETS] = self._debited

    def add(self, victim: Pod) -> None:
        budgets = self._view.state.budgets
        for key in budgets.covering(victim):
            if victim.name not in budgets[key].disrupted:
                self._debts.setdefault(key, _Debt()).victims[victim.name] = now_s()
                self._view.refresh(BUDGETS, key)

    def remove(self, victim: Pod) -> None:
        """For a pod whose eviction was refused."""
        for key in self._view.state.budgets.covering(victim):
            if key in self._debts:
                self._debts[key].victims.pop(victim.name, None)
                self._view.refresh(BUDGETS, key)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            for key, debt in list(self._debts.items()):
                debt.victims = {
                    name: at_s for name, at_s in debt.victims.items() if at_s + _PATIENCE_S > now_s()
                }
                if not debt.victims:
                    del self._debts[key]
                self._view.refresh(BUDGETS, key)

    def _debited(self, key: str, data: bytes) -> bytes:
        if (debt := self._debts.get(key)) is None:
            return data
        budget = msgspec.json.decode(data)
        status = budget.get("status") or {}
        healthy = status.get("currentHealthy") or 0
        noticed = 0 if debt.healthy is None else max(debt.healthy - healthy, 0)
        debt.healthy, debt.victims = healthy, dict(list(debt.victims.items())[noticed:])
        disrupted = status.get("disruptedPods") or {}
        unseen = {name: format_time(at_s) for name, at_s in debt.victims.items() if name not in disrupted}
        if not unseen:
            return data
        allowed = max((status.get("disruptionsAllowed") or 0) - len(unseen), 0)
        budget["status"] = status | {"disruptionsAllowed": allowed, "disruptedPods": disrupted | unseen}
        return msgspec.json.encode(budget)
