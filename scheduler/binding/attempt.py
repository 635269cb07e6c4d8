"""One leased unit's way through a scheduler, from its cycle to its report."""

from typing import Generic, TypeVar

import msgspec

from scheduler.cycle.outcome import Outcome

T = TypeVar("T", bound=Outcome, covariant=True)


class Attempt(msgspec.Struct, Generic[T], frozen=True, eq=False, gc=False):
    outcome: T
    leases: tuple[int, ...]  # several, once a gang's members have met at Permit
    started_s: float  # on `stopwatch`
