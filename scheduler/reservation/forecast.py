"""When each placed pod will be out of a blocked unit's way, as far as a reservation may count on it."""

import copy
import math

import msgspec
import numpy as np

from scheduler.cache.columns import Ints, Mask, PlacedPod
from scheduler.cache.placed_table import PlacedTable

_LATE_AFTER_S = 60.0  # A pod that outlasts its stated end by this much has no known end any more.
_SHORTEST_GUESS_S = 60.0
NEVER_S = 1e18


class Departure(msgspec.Struct, frozen=True, gc=False):
    at_s: float  # infinite if it cannot be counted on; negative if it can be evicted
    known: bool  # otherwise `at_s` is a guess
    review_at_s: float  # when this forecast stops holding, if the pod is still there
    placed: PlacedPod


class Forecast:
    """Its arrays have one element for each slot of the table."""

    def __init__(
        self, table: PlacedTable, patience_s: float, waiting_since_s: float, evicts_below: float, now_s: float
    ) -> None:
        """The unit can evict priorities under `evicts_below`, and waits `patience_s` for an unknown end."""
        table.refresh()
        self.table, pods = table, table.fields.copy()
        self._serials = self._told_of = pods["serial"]
        self.rows: Ints = pods["row"]
        start_s = np.where(np.isnan(pods["start_s"]), now_s, pods["start_s"])
        end_s = np.minimum(pods["deleted_by_s"], start_s + pods["runtime_s"])
        evictable = (pods["priority"] < evicts_below) & (pods["deleted_by_s"] == math.inf)
        stated = end_s < math.inf
        on_time = stated & (end_s > now_s - _LATE_AFTER_S)
        unknown_since_s = np.maximum(np.where(stated, end_s, start_s), waiting_since_s)
        give_up_at_s = np.where(pods["will_end"], math.inf, unknown_since_s + patience_s)
        # The longer a pod has run, the longer it is likely to go on.
        guess_s = now_s + _SHORTEST_GUESS_S + np.maximum(now_s - start_s, 0)
        guess_s[~pods["may_end"] | (give_up_at_s <= now_s)] = math.inf
        self.known: Mask = evictable | on_time
        self.at_s: Ints = np.where(evictable, -math.inf, np.where(on_time, end_s, guess_s))
        self._review_at_s = np.where(
            evictable, math.inf, np.where(on_time, end_s + _LATE_AFTER_S, give_up_at_s)
        )

    def newcomers(self, now_s: float) -> list[Departure] | None:
        """The pods that were placed since it was last asked, as they state their ends.

        None if one of the forecast's own has left early.
        """
        self.table.refresh()
        pods = self.table.fields
        if len(pods) != len(self._serials):
            return None
        changed = pods["serial"] != self._serials
        if np.count_nonzero(changed & (self.rows >= 0) & (self.at_s > now_s)):
            return None
        # The end of one that is not bound yet moves on with the time, so it is told of again.
        fresh = ((pods["serial"] != self._told_of) | (changed & np.isnan(pods["start_s"]))).nonzero()[0]
        self._told_of = pods["serial"].copy()
        found = []
        for item in filter(None, map(self.table.placed.__getitem__, fresh.tolist())):
            end_s = self.table.lifetimes.of(item.pod).stated_end_s(now_s)
            found.append(Departure(end_s, end_s < math.inf, end_s + _LATE_AFTER_S, item))
        return found

    def with_lasting(self) -> "Forecast":
        """As if even the pods that cannot be counted on left, at NEVER_S. It shows which are in the way."""
        other = copy.copy(self)
        other.at_s = np.minimum(self.at_s, NEVER_S)
        return other

    def slots_on(self, nodes: Mask) -> Ints:
        """Of the pods on these nodes that can be counted on to leave, the soonest first."""
        slots = np.flatnonzero((self.rows >= 0) & nodes[self.rows] & (self.at_s < math.inf))
        ordered: Ints = slots[np.lexsort((self.rows[slots], self.at_s[slots]))]
        return ordered

    def departures(self, slots: Ints) -> list[Departure]:
        columns = (column[slots].tolist() for column in (self.at_s, self.known, self._review_at_s))
        return list(map(Departure, *columns, map(self.table.placed.__getitem__, slots.tolist())))
