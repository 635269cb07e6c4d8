"""What the planning of a reservation comes to."""

import math
from typing import NamedTuple

import msgspec

from muster_core.model.times import format_time
from scheduler.cache.columns import PlacedPod
from scheduler.cache.nominator import Nomination
from scheduler.reservation.forecast import Departure

_MAX_NAMED = 3


class Reservation(msgspec.Struct, frozen=True, gc=False):
    placement: list[PlacedPod]
    nodes: list[str]  # of the placement, sorted
    awaited: list[Departure]  # of the pods in its way, the last to leave first
    known: bool  # whether the ends of all those are
    review_after_s: float = 0.0  # when to plan again, even if nothing happens; 0: never

    @property
    def likely_start_s(self) -> float:
        return max(self.awaited[0].at_s, 0.0) if self.awaited else 0.0

    @property
    def expected_start_s(self) -> float:
        """0 when it waits for a pod of unknown run time."""
        return math.floor(self.likely_start_s) if self.known else 0.0

    def is_held_as(self, nomination: Nomination) -> bool:
        reason = nomination.reason
        if not reason.reservation or reason.expected_start_s != self.expected_start_s:
            return False
        return sorted(nomination.nodes) == self.nodes

    @property
    def message(self) -> str:
        ending = [item for item in self.awaited if item.at_s > -math.inf]
        if not ending:
            return " It reserves room as that frees up."
        when = (
            f"which should be by {format_time(self.expected_start_s)}" if self.known else "at an unknown time"
        )
        return f" It reserves room as that frees up, and waits for {names_of(ending)} to end, {when}."


class NoReservation(NamedTuple):
    message: str
    never_fits: bool  # otherwise it only waits for a reserver that is ahead of it


def names_of(departures: list[Departure]) -> str:
    names = ", ".join(item.placed.pod.key for item in departures[:_MAX_NAMED])
    return names + (f" and {len(departures) - _MAX_NAMED} more" if len(departures) > _MAX_NAMED else "")
