"""The checker's own count of PodDisruptionBudgets."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from muster.checker.objects import Pod
from muster.checker.specs import Plain, Tests, passes, read_selector

_Shelf = tuple[str, tuple[str, str] | None]  # a namespace, and a label that every covered pod has


class Amount(NamedTuple):
    number: int
    percent: bool

    def of(self, total: int) -> int:
        return math.ceil(self.number * total / 100) if self.percent else self.number


class Budget(NamedTuple):
    key: str
    tests: Tests | None
    amount: Amount
    counts_unavailable: bool  # the amount is maxUnavailable, not minAvailable

    @property
    def shelf(self) -> _Shelf:
        exact = (test for test in self.tests or () if test.operator == "In" and len(test.values) == 1)
        return self.key.partition("/")[0], next(((test.key, test.values[0]) for test in exact), None)


def read_budget(key: str, manifest: Plain) -> Budget:
    spec = manifest.get("spec") or {}
    counts_unavailable = spec.get("maxUnavailable") is not None
    text = str(spec["maxUnavailable"] if counts_unavailable else spec.get("minAvailable") or 0)
    amount = Amount(int(text.removesuffix("%")), text.endswith("%"))
    return Budget(key, read_selector(spec.get("selector")), amount, counts_unavailable)


@dataclass
class _Tally:
    expected: int = 0
    healthy: int = 0  # A bound pod is healthy: a cluster may have no kubelets.

    def add(self, pod: Pod, step: int) -> None:
        if not pod.outcome:
            self.expected += step
            self.healthy += step * (bool(pod.node) and pod.live)


class Budgets:
    """A budget's pods are counted when it is first asked about, and kept up to date from then on."""

    def __init__(self, pods: Mapping[str, Pod]) -> None:
        self._pods = pods
        self.by_key: dict[str, Budget] = {}
        self._shelves: dict[_Shelf, dict[str, Budget]] = {}
        self._tallies: dict[Budget, _Tally] = {}

    def define(self, key: str, budget: Budget | None) -> None:
        if old := self.by_key.pop(key, None):
            del self._shelves[old.shelf][key]
            self._tallies.pop(old, None)
        if budget:
            self.by_key[key] = self._shelves.setdefault(budget.shelf, {})[key] = budget

    def count(self, pod: Pod, step: int) -> None:
        if self._tallies:
            for budget in self.covering(pod):
                if budget in self._tallies:
                    self._tallies[budget].add(pod, step)

    def covering(self, pod: Pod) -> list[Budget]:
        if not self.by_key:
            return []
        shelves = (self._shelves.get((pod.namespace, label), {}) for label in (None, *pod.labels.items()))
        return [budget for shelf in shelves for budget in shelf.values() if passes(budget.tests, pod.labels)]

    def allowed(self, budget: Budget, before: Iterable[Pod] = ()) -> int:
        """How many of its pods may be disrupted. `before`: earlier versions, to count instead."""
        if budget not in self._tallies:
            self._tallies[budget] = _Tally()
            for pod in self._pods.values():
                if budget in self.covering(pod):
                    self._tallies[budget].add(pod, 1)
        tally = _Tally(self._tallies[budget].expected, self._tallies[budget].healthy)
        for pod in before:
            if budget in self.covering(pod):
                tally.add(pod, 1)
                if pod.key in self._pods:
                    tally.add(self._pods[pod.key], -1)
        amount = budget.amount.of(tally.expected)
        desired = max(0, tally.expected - amount) if budget.counts_unavailable else amount
        return max(0, tally.healthy - desired)

    def usage(self, pods: Iterable[Pod]) -> Counter[Budget]:
        return Counter(budget for pod in pods for budget in self.covering(pod))
