"""On which nodes each of a pod's unbound claims could get a volume, judged for all nodes at once."""

from typing import NamedTuple

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.volumes import Demand, VolumeClaim
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.plugins.volumes.free_volumes import FreeVolumes
from scheduler.plugins.volumes.supply import Supply


class Unmet(NamedTuple):
    no_volume: Mask
    no_space: Mask
    not_beside_sharer: Mask


def unmet(pod: Pod, claims: list[VolumeClaim], snapshot: Snapshot) -> Unmet:
    """As in kube-scheduler, a claim takes a static volume if there is one, and the first failure counts."""
    supply = snapshot.accounts(Supply)
    storage, node_sets = supply.storage, supply.storage.node_sets
    found = Unmet(*np.zeros((3, snapshot.size), bool))
    no_volume, no_space, not_beside_sharer = found
    to_make: list[tuple[VolumeClaim, Mask | bool]] = []  # with the rows where no static volume serves
    searching: list[Demand] = []
    for claim in sorted(claims, key=lambda claim: not claim.selected_node):
        choice, kept = supply.choices.get(claim.key), storage.kept_for(claim)
        # The members of a gang cannot wait for the first one's volume, as other pods would.
        anywhere = bool(pod.group) and claim.demand.many_nodes
        if claim.selected_node:
            no_volume |= not anywhere and ~node_sets.named(claim.selected_node)
            to_make.append((claim, True))
        elif volume := (choice.volume if choice else claim.choice and kept):
            no_volume |= node_sets.outside(volume.reach)
        elif choice:
            not_beside_sharer |= not anywhere and ~node_sets.named(choice.node)
            to_make.append((claim, True))
        elif kept:
            to_make.append((claim, node_sets.outside(kept.reach)))
        elif free := supply.free(claim.demand):
            searching.append(claim.demand)
            to_make.append((claim, _without_match(searching, free, snapshot)))
        else:
            to_make.append((claim, True))
    for claim, rows in to_make:
        kind = storage.classes[claim.demand.storage_class]
        no_volume |= rows & ~no_space & (node_sets.outside(kind.reach) if kind.provisioner else True)
        if claim.key not in supply.choices and (lacking := supply.without_room(claim.demand)) is not None:
            no_space |= rows & ~no_volume & lacking
    return found


def most_pods(claims: list[VolumeClaim], snapshot: Snapshot) -> Ints | None:
    """How many pods with such claims each node has static volumes for, where there are no others."""
    supply, most = snapshot.accounts(Supply), None
    storage = supply.storage
    demands = [
        claim.demand
        for claim in claims
        if storage.is_private(claim.key) and not storage.classes[claim.demand.storage_class].provisioner
        if storage.kept_for(claim) is None
    ]
    for demand in set(demands):
        if free := supply.free(demand):
            served = free.counts(demand) // demands.count(demand)
            most = served if most is None else np.minimum(most, served)
    return most


def _without_match(demands: list[Demand], free: FreeVolumes, snapshot: Snapshot) -> Mask:
    """The rows where the last demand finds no volume, once each before it has taken its smallest."""
    *earlier, last = (demand for demand in demands if demand.storage_class == demands[-1].storage_class)
    counts = free.counts(last)
    without: Mask = counts <= earlier.count(last)
    for row in np.flatnonzero(~without & (counts <= len(earlier))).tolist():
        if (node := snapshot.nodes[row]) is not None:
            taken: list[str] = []
            for demand in earlier:
                if (volume := free.smallest(demand, node.labels, taken)) is not None:
                    taken.append(volume.name)
            without[row] = free.smallest(last, node.labels, taken) is None
    return without
