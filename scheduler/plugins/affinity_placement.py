from collections.abc import Iterator

from muster_core.model.pod_lists import representatives
from scheduler.cache.columns import Ints
from scheduler.framework import Handle, Unit
from scheduler.plugins.inter_pod_affinity import InterPodAffinity, starts_anywhere
from scheduler.plugins.topology_placement import TopologyPlacement


class AffinityPlacement(TopologyPlacement):
    """Tries a group whose pods require each other's company in one domain after another.

    Pod by pod, the first would settle the domain for all, without knowing how many follow.
    """

    name = "AffinityPlacementGenerator"

    def narrows(self, unit: Unit) -> bool:
        for pod in representatives(unit.pods):
            if pod.shape.affinity:
                return len(unit.pods) > 1
        return False

    def placements(self, unit: Unit, rows: Ints | None, wanted: int, placer: Handle) -> Iterator[Ints | None]:
        evaluator = placer.evaluator
        kinds = [kind[0] for kind in placer.kinds_of(unit.pods)]
        first = next(
            (pod for pod in kinds if pod.shape.affinity and starts_anywhere(pod, evaluator.snapshot)), None
        )
        if first is None or not any(
            isinstance(item, InterPodAffinity) for item in evaluator.cluster_filters(first)
        ):
            yield rows
            return
        domains = placer.topology.domains(tuple((term.topology_key, True) for term in first.shape.affinity))
        for code in self._ranked(unit, domains, rows, wanted, placer):
            yield domains.rows(code) if rows is None else rows[domains.codes[rows] == code]
        if unit.bound_rows or any(pod.shape.affinity != first.shape.affinity for pod in kinds):
            yield rows  # Not all members are tied to the first.
