"""How much each queue has used lately: an average over time, in which the past fades with a half-life."""

from collections.abc import Container, Iterable, Mapping

from muster_core.model.quota.specs import Usage


class RecentUse:
    def __init__(self, half_life_s: float) -> None:
        self._half_life_s = half_life_s
        self._records: dict[str, tuple[float, Usage, dict[str, float]]] = {}  # since, usage, average then

    def note(self, name: str, usage: Usage, now_s: float) -> None:
        """From now on it uses this much."""
        self._records[name] = now_s, dict(usage), self.of(name, now_s)

    def of(self, name: str, now_s: float) -> dict[str, float]:
        """By resource."""
        since_s, usage, before = self._records.get(name) or (now_s, {}, {})
        kept = 0.5 ** (max(now_s - since_s, 0.0) / self._half_life_s)
        average = {resource: amount * kept for resource, amount in before.items()}
        for (_, resource), amount in usage.items():
            average[resource] = average.get(resource, 0.0) + amount * (1 - kept)
        return average

    def dominant(self, names: Iterable[str], totals: Mapping[str, int], now_s: float) -> float:
        """The largest part of any resource's total that these have used together."""
        used: dict[str, float] = {}
        for name in names:
            for resource, amount in self.of(name, now_s).items():
                used[resource] = used.get(resource, 0.0) + amount
        return max((amount / totals[name] for name, amount in used.items() if totals.get(name)), default=0.0)

    def keep_only(self, names: Container[str]) -> None:
        self._records = {name: record for name, record in self._records.items() if name in names}
