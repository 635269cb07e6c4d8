"""Whether two settings differ by more than chance: Student's t test on the differences, seed by seed."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

_T_OF_FEW = (12.706, 4.303, 3.182, 2.776, 2.571)  # by degrees of freedom, from 1


class Difference(NamedTuple):
    mean: float
    margin: float | None  # half of the 95% confidence interval; None for one seed

    @property
    def beyond_noise(self) -> bool | None:
        return None if self.margin is None else abs(self.mean) > self.margin

    def to_plain(self) -> dict[str, Any]:
        return {"difference": self.mean, "margin": self.margin, "beyond_noise": self.beyond_noise}


def paired_difference(values: Sequence[float], others: Sequence[float]) -> Difference:
    """Both runs of a seed have the same jobs, so the luck of the load cancels out."""
    differences = [value - other for value, other in zip(values, others, strict=True)]
    if (count := len(differences)) < 2:
        return Difference(differences[0], None)
    return Difference(fmean(differences), _t_975(count - 1) * stdev(differences) / math.sqrt(count))


def _t_975(freedom: int) -> float:
    """Past the table, Fisher's expansion is within 0.003."""
    if freedom <= len(_T_OF_FEW):
        return _T_OF_FEW[freedom - 1]
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3
