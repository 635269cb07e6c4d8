"""Whether a unit that does not fit would fit but for the reservations.

Taking a large reservation out of the snapshot and putting it back costs far more than the attempt itself. So
only its pods on nodes that the unit could use are taken out, and at first only as many as the unit has pods.
"""

from functools import reduce

import numpy as np

from muster_core.model.shape import Shape
from scheduler.cache.columns import NOMINATED, Ints, how_many_fit
from scheduler.cache.kinds import requesting
from scheduler.cache.nominator import Nominator, Viewer
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Handle, Unit
from scheduler.framework.capacity import UNLIMITED


def fits_without_reservations(unit: Unit, placer: Handle, snapshot: Snapshot, nominator: Nominator) -> bool:
    kinds = placer.kinds_of(unit.pods)
    if snapshot.trackers or _has_preemptors(nominator) or placer.depends_on_other_nodes(kinds):
        # A pod on any node may be in the way.
        nominator.show_to(Viewer(unit.key, unit.priority, only_behind=()))
        return placer.try_out(unit) is not None
    capacity = reduce(np.add, [_capacity_but_for_nominated(kind[0].shape, snapshot) for kind in kinds])
    if capacity.sum() < unit.min_pods:
        return False
    nominees = snapshot.counter("nominated", lambda kind: kind.presence is NOMINATED).per_node
    rows = np.flatnonzero((capacity > 0) & (nominees > 0)).tolist()
    mark, fits = snapshot.mark(), False
    for part in (rows[: len(unit.pods)], rows[len(unit.pods) :]):
        snapshot.remove_all(
            [key for row in part for key in snapshot.on_node[row] if key in nominator.unit_of]
        )
        if part and (fits := placer.try_out(unit) is not None):
            break
    snapshot.rollback(mark)
    return fits


def _has_preemptors(nominator: Nominator) -> bool:
    """Their room is not to blame, so it would have to be told apart."""
    return len(nominator.nominations) > nominator.reservations


def _capacity_but_for_nominated(shape: Shape, snapshot: Snapshot) -> Ints:
    """How many such pods each row takes."""

    def free(name: str) -> Ints:
        amounts: Ints = snapshot.allocatable(name) - snapshot.requested(name) + _nominated(name, snapshot)
        return amounts

    capacity: Ints = np.minimum(how_many_fit(shape, free), UNLIMITED)
    return capacity


def _nominated(resource: str, snapshot: Snapshot) -> Ints:
    """For each row, what its nominated pods request."""
    return snapshot.counter(
        ("nominated", resource),
        lambda kind: kind.amounts[resource] if kind.presence is NOMINATED else 0,
        requesting(resource),
    ).per_node
