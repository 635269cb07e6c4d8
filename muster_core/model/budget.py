"""PodDisruptionBudgets: how many of the selected pods may still be disrupted."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from muster_core.model.pod import Pod
from muster_core.model.resources import Manifest
from muster_core.model.selectors import Selector, label_selector, matches


class Budget(NamedTuple):
    namespace: str
    selector: Selector | None
    min_available: int | str | None
    max_unavailable: int | str | None

    @classmethod
    def parse(cls, manifest: Manifest) -> "Budget":
        spec = manifest.get("spec") or {}
        selector = label_selector(spec.get("selector"))
        return cls(
            manifest["metadata"]["namespace"], selector, spec.get("minAvailable"), spec.get("maxUnavailable")
        )

    def covers(self, pod: Pod) -> bool:
        return pod.shape.namespace == self.namespace and matches(self.selector, pod.labels)

    def tally(self, pods: Iterable[Pod]) -> "BudgetCount":
        """A pod is healthy once it is bound, because a cluster may run without kubelets."""
        covered = [pod for pod in pods if self.covers(pod) and not pod.finished]
        healthy = sum(1 for pod in covered if pod.node and not pod.deletion)
        if self.max_unavailable is not None:
            desired = max(0, len(covered) - _scaled(self.max_unavailable, len(covered)))
        else:
            desired = _scaled(self.min_available or 0, len(covered))
        return BudgetCount(len(covered), healthy, desired)


class BudgetCount(NamedTuple):
    expected: int
    healthy: int
    desired: int

    @property
    def disruptions_allowed(self) -> int:
        return max(0, self.healthy - self.desired)


def _scaled(value: int | str, total: int) -> int:
    return value if isinstance(value, int) else math.ceil(int(value.rstrip("%")) * total / 100)
