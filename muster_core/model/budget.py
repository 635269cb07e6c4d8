"""PodDisruptionBudgets: how many of the selected pods may still be disrupted."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.model.selector_index import Label, SelectorIndex, label_choices
from muster_core.model.selectors import Selector, label_selector, matches

# On a budget from a real cluster, whose controller knows which pods are Ready and how many there should be.
STATUS_IS_TRUTH = "muster/status-is-truth"

_MAX_CACHED_LABEL_SETS = 2**16


class Budget(NamedTuple):
    namespace: str
    selector: Selector | None
    min_available: int | str | None
    max_unavailable: int | str | None
    allowed: int | None = None  # what its status says, where that is the truth
    disrupted: frozenset[str] = frozenset()  # the names of pods that its status has counted as gone

    @classmethod
    def parse(cls, manifest: Manifest) -> "Budget":
        metadata, spec = manifest["metadata"], manifest.get("spec") or {}
        selector = label_selector(spec.get("selector"))
        budget = cls(metadata["namespace"], selector, spec.get("minAvailable"), spec.get("maxUnavailable"))
        if STATUS_IS_TRUTH not in (metadata.get("annotations") or ()):
            return budget
        status = manifest.get("status") or {}
        disrupted = frozenset(status.get("disruptedPods") or ())
        return budget._replace(allowed=status.get("disruptionsAllowed") or 0, disrupted=disrupted)

    def covers(self, pod: Pod) -> bool:
        return pod.shape.namespace == self.namespace and matches(self.selector, pod.labels)

    def tally(self, pods: Iterable[Pod]) -> "BudgetCount":
        """A pod is healthy once it is bound, because a cluster may run without kubelets."""
        covered = [pod for pod in pods if self.covers(pod) and not pod.finished]
        return self.against(len(covered), sum(1 for pod in covered if pod.node and not pod.deletion))

    def against(self, expected: int, healthy: int) -> "BudgetCount":
        if self.max_unavailable is not None:
            desired = max(0, expected - _scaled(self.max_unavailable, expected))
        else:
            desired = _scaled(self.min_available or 0, expected)
        return BudgetCount(expected, healthy, desired)


class BudgetCount(NamedTuple):
    expected: int
    healthy: int
    desired: int

    @property
    def disruptions_allowed(self) -> int:
        return max(0, self.healthy - self.desired)


class Budgets(Mapping[str, Budget]):
    """A cluster's budgets, by key. A question costs what it touches, not budgets times pods.

    The counts are built at the first question, and kept up from then until no budget is left.
    """

    def __init__(self, pods: Mapping[str, Pod]) -> None:
        self._pods = pods
        self._budgets: dict[str, Budget] = {}
        self._by_namespace: dict[str, SelectorIndex[str]] = {}
        self._covering: dict[tuple[str, bytes], list[str]] = {}
        self._counts: dict[str, list[int]] = {}  # expected and healthy pods
        self._by_labels = _CountsByLabels()
        self.counting = False  # While it is, `pod_changed` must be told of every change.

    def __getitem__(self, key: str) -> Budget:
        return self._budgets[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._budgets)

    def __len__(self) -> int:
        return len(self._budgets)

    def replace(self, key: str, budget: Budget | None) -> bool:
        """Stores or, given None, removes a budget. Returns whether that is a change."""
        old = self._budgets.get(key)
        if budget is None:
            self._budgets.pop(key, None)
        else:
            self._budgets[key] = budget
        if old is None or budget is None or old.selector != budget.selector:
            self._covering, self.counting = {}, self.counting and bool(self._budgets)
            index = self._by_namespace.setdefault(key.partition("/")[0], SelectorIndex())
            if budget is None:
                index.discard(key)
                self._counts.pop(key, None)
            else:
                index.add(key, budget.selector)
                if self.counting:
                    self._counts[key] = self._by_labels.selected_by(budget)
        return old != budget

    def covering(self, pod: Pod) -> list[str]:
        """The keys of the budgets that select the pod."""
        if not self._budgets:
            return []
        namespace = pod.shape.namespace
        found = self._covering.get((namespace, pod.label_key))
        if found is None:
            if len(self._covering) >= _MAX_CACHED_LABEL_SETS:
                self._covering.clear()
            index = self._by_namespace.get(namespace)
            found = list(index.matching(pod.labels)) if index else []
            self._covering[namespace, pod.label_key] = found
        return found

    def count(self, key: str) -> BudgetCount:
        if not self.counting:
            self._counts, self.counting = {name: [0, 0] for name in self._budgets}, True
            self._by_labels = _CountsByLabels()
            for pod in self._pods.values():
                self._add(pod, 1)
        return self._budgets[key].against(*self._counts[key])

    def disruptions_allowed(self, key: str) -> int:
        stated = self._budgets[key].allowed
        return self.count(key).disruptions_allowed if stated is None else stated

    def pod_changed(self, old: Pod | None, pod: Pod | None) -> None:
        if old is not None:
            self._add(old, -1)
        if pod is not None:
            self._add(pod, 1)

    def _add(self, pod: Pod, sign: int) -> None:
        if not pod.finished:
            healthy = sign if pod.node and not pod.deletion else 0
            self._by_labels.add(pod, sign, healthy)
            for key in self.covering(pod):
                self._counts[key][0] += sign
                self._counts[key][1] += healthy


@dataclass(slots=True)
class _Alike:
    labels: dict[str, str]
    expected: int = 0
    healthy: int = 0


class _CountsByLabels:
    """Expected and healthy pods for each set of labels, so that a new budget need not look at every pod."""

    def __init__(self) -> None:
        # By namespace and label, or by namespace and None for all; then by the whole set of labels.
        self._having: dict[tuple[str, Label | None], dict[bytes, _Alike]] = {}

    def add(self, pod: Pod, expected: int, healthy: int) -> None:
        namespace, label_key = pod.shape.namespace, pod.label_key
        alike = self._having.get((namespace, None), {}).get(label_key)
        if alike is None:
            alike = _Alike(pod.labels)
            for label in (None, *alike.labels.items()):
                self._having.setdefault((namespace, label), {})[label_key] = alike
        alike.expected += expected
        alike.healthy += healthy
        if not alike.expected:
            for label in (None, *alike.labels.items()):
                del self._having[namespace, label][label_key]
                if not self._having[namespace, label]:
                    del self._having[namespace, label]

    def selected_by(self, budget: Budget) -> list[int]:
        """The expected and the healthy pods."""
        choices: list[Sequence[Label | None]] = [[None], *label_choices(budget.selector)]
        filed = ([self._having.get((budget.namespace, label), {}) for label in labels] for labels in choices)
        fewest = min(filed, key=lambda tables: sum(map(len, tables)))
        found = [one for table in fewest for one in table.values() if matches(budget.selector, one.labels)]
        return [sum(one.expected for one in found), sum(one.healthy for one in found)]


def _scaled(value: int | str, total: int) -> int:
    return value if isinstance(value, int) else math.ceil(int(value.rstrip("%")) * total / 100)
