"""On which nodes equal pods will have room soonest, by arithmetic on their requests.

It spares the planner a search by trial placements, which can take out thousands of pods.
"""

from collections.abc import Callable

import numpy as np

from muster_core.model.pod import Pod
from scheduler.cache.columns import Domains, Ints, Mask, how_many_fit
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Nodes
from scheduler.reservation.forecast import Forecast


def has_room(pod: Pod, count: int, nodes: Mask, domains: Domains, snapshot: Snapshot) -> bool:
    return bool(domains.total(_capacity_now(pod, count, snapshot) * nodes)[1:].max(initial=0) >= count)


def soonest_nodes(
    pod: Pod, count: int, nodes: Mask, domains: Domains, forecast: Forecast, snapshot: Snapshot
) -> tuple[Ints, Ints] | None:
    """Rows of one domain that will take `count` such pods, and the slots of those that leave them first.

    None if that never happens. There must be no such room yet.
    """
    nodes = nodes & (domains.codes != 0)
    slots = forecast.slots_on(nodes)
    rows = forecast.rows[slots]
    capacity, opened = (
        _capacity_now(pod, count, snapshot) * nodes,
        _opened(pod, count, slots, forecast, snapshot),
    )
    codes, at_first = domains.codes[rows], domains.total(capacity)
    enough = np.flatnonzero(at_first[codes] + _running_sums(codes)(opened) >= count)
    if not len(enough):
        return None
    last, code = enough[0], codes[enough[0]]
    gone = (codes == code) & (np.arange(len(slots)) <= last)
    known = forecast.known[slots]
    if known[gone & (opened > 0)].all():  # Then all that leave at the same time count too.
        gone |= (codes == code) & known & (forecast.at_s[slots] <= forecast.at_s[slots[last]])
    capacity = capacity * (domains.codes == code) + np.bincount(
        rows[gone], opened[gone], len(capacity)
    ).astype(np.int64)
    opens_at_s = np.full(len(capacity), -np.inf)
    opens_at_s[rows[gone & (opened > 0)]] = forecast.at_s[slots[gone & (opened > 0)]]
    # The rows that open last stand idle least.
    candidates = np.flatnonzero(capacity)
    candidates = candidates[np.argsort(-opens_at_s[candidates], kind="stable")]
    chosen = np.sort(candidates[: np.searchsorted(np.cumsum(capacity[candidates]), count) + 1])
    is_chosen = np.zeros(len(capacity), bool)
    is_chosen[chosen] = True
    return chosen, slots[gone & is_chosen[rows]]


def _free(resource: str, snapshot: Snapshot) -> Ints:
    free: Ints = snapshot.allocatable(resource) - Nodes(snapshot).requested(resource)
    return free


def _capacity_now(pod: Pod, most: int, snapshot: Snapshot) -> Ints:
    """How many such pods each row takes."""
    capacity: Ints = np.minimum(how_many_fit(pod.shape, lambda resource: _free(resource, snapshot)), most)
    return capacity


def _opened(pod: Pod, most: int, slots: Ints, forecast: Forecast, snapshot: Snapshot) -> Ints:
    """How many more its row takes after each departure."""
    rows = forecast.rows[slots]
    running_sums = _running_sums(rows)

    def free_before_and_after(resource: str) -> Ints:
        freed = forecast.table.requests(resource)[slots]
        free = _free(resource, snapshot)[rows] + running_sums(freed)
        return np.array([free - freed, free])

    before, after = np.minimum(how_many_fit(pod.shape, free_before_and_after), most)
    opened: Ints = after - before
    return opened


def _running_sums(keys: Ints) -> Callable[[Ints], Ints]:
    """For each element of some values, the sum of it and of the earlier ones with the same key."""
    order = keys.argsort(kind="stable")
    starts = (ordered_keys := keys[order]).searchsorted(ordered_keys)

    def sums_of(values: Ints) -> Ints:
        sums = (ordered := values[order]).cumsum()
        result = np.empty_like(sums)
        result[order] = sums - (sums - ordered)[starts]
        return result

    return sums_of
