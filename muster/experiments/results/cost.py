"""What the nodes that have a price cost: for as long as each exists, whether it works or not."""

import math
from typing import Any

from muster.inputs.pool_layout import POOL, PRICE
from muster_core.model.errors import BadInput
from muster_core.model.resources import Manifest


class Cost:
    def __init__(self) -> None:
        self._open: dict[str, tuple[str, float, float]] = {}  # by node: its pool, its price, and since when
        self._hours: dict[str, float] = {}  # by pool
        self._cost: dict[str, float] = {}

    def set_node(self, name: str, node: Manifest | None, time_s: float) -> None:
        self._close(name, time_s)
        metadata = node["metadata"] if node else {}
        if (price := (metadata.get("annotations") or {}).get(PRICE)) is not None:
            self._open[name] = (metadata.get("labels") or {}).get(POOL, "other"), _price(name, price), time_s

    def results(self, end_s: float) -> dict[str, Any]:
        """To be merged into a run's results. Empty if no node had a price."""
        for name in list(self._open):
            self._close(name, end_s)
        by_pool = {
            pool: {"node_hours": round(hours, 6), "cost": round(self._cost[pool], 6)}
            for pool, hours in self._hours.items()
        }
        return {"cost": {"total": round(sum(self._cost.values()), 6), "by_pool": by_pool}} if by_pool else {}

    def _close(self, name: str, time_s: float) -> None:
        if name in self._open:
            pool, price, since_s = self._open.pop(name)
            hours = (time_s - since_s) / 3600
            self._hours[pool] = self._hours.get(pool, 0.0) + hours
            self._cost[pool] = self._cost.get(pool, 0.0) + hours * price


def _price(node: str, text: str) -> float:
    try:
        price = float(text)
    except ValueError:
        price = math.nan
    if not 0 <= price <= 1e9:
        raise BadInput(f"node {node}: {PRICE}: invalid value {text[:40]!r}: expected a number such as 24.5")
    return price
