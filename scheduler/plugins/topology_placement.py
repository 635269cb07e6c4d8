from collections.abc import Iterator

import numpy as np

from scheduler.cache.columns import Domains, Ints
from scheduler.cache.topology import Level, bound_on_pods, pinned_domain
from scheduler.framework import Candidates, Handle, PlacementGenerate, Reads, Unit

# Where only a trial can tell whether a domain fits, this many of a level are tried.
MAX_TRIES_PER_LEVEL = 64
MAX_TRIAL_PODS_PER_LEVEL = 4096


class TopologyPlacement(PlacementGenerate):
    """One candidate for each domain of the group's topology level that could hold it."""

    name = "TopologyPlacementGenerator"
    reads = Reads.PODS

    def narrows(self, unit: Unit) -> bool:
        return bool(unit.required_topology or unit.preferred_topology)

    def placements(self, unit: Unit, rows: Ints | None, wanted: int, placer: Handle) -> Iterator[Ints | None]:
        topology = placer.topology
        levels = topology.levels_for(unit.required_topology, unit.preferred_topology)
        for depth, level in enumerate(levels):
            domains = topology.domains(level)
            for code in self._ranked(unit, domains, rows, wanted, placer):
                inside = domains.rows(code) if rows is None else rows[domains.codes[rows] == code]
                if unit.preferred_topology and depth:
                    fewest = self._fewest(unit, inside, levels[:depth], wanted, placer)
                    if len(fewest) < len(inside):
                        yield fewest
                yield inside

    def _ranked(
        self,
        unit: Unit,
        domains: Domains,
        rows: Ints | None,
        wanted: int,
        placer: Handle,
    ) -> Iterator[int]:
        """The domains that could hold `wanted` pods, best first. All are counted in one pass."""
        could_take, capacity = bound_on_pods(domains, rows, placer.capacities(unit, rows))
        could_take[0] = 0
        codes = np.flatnonzero(could_take >= wanted)
        if (pinned := pinned_domain(domains, unit.bound_rows)) is not None:
            codes = codes[codes == pinned]
        if not len(codes):
            return
        scores = placer.score_placements(Candidates(codes, capacity[codes], len(unit.pods)))
        best = int(scores.argmax())
        yield int(codes[best])  # Usually the only one that is asked for, so the rest are sorted later.
        tries = min(MAX_TRIES_PER_LEVEL, max(4, MAX_TRIAL_PODS_PER_LEVEL // wanted))
        yield from codes[np.argsort(-scores, kind="stable")[1:tries]].tolist()
        placer.gave_up |= len(codes) > tries

    def _fewest(self, unit: Unit, rows: Ints, narrower: list[Level], wanted: int, placer: Handle) -> Ints:
        """As few of the narrower domains within `rows` as could hold the pods, level by level."""
        for level in reversed(narrower):
            domains = placer.topology.domains(level)
            capacities = placer.capacities(unit, rows)
            totals = [(count, domains.total(capacity, rows)) for count, capacity in capacities]
            size = np.sum([total for _, total in totals], axis=0)
            chosen = np.zeros(len(size), bool)
            chosen[domains.codes[unit.bound_rows]] = True
            taken = [int(total[chosen].sum()) for _, total in totals]
            for _ in range(len(size)):
                gains = np.sum(
                    [
                        np.minimum(count, has + total)
                        for (count, total), has in zip(totals, taken, strict=True)
                    ],
                    0,
                )
                now = sum(min(count, has) for (count, _), has in zip(totals, taken, strict=True))
                gains[chosen] = 0
                if now >= wanted or gains.max() <= now:
                    break
                # The tightest domain that finishes the job, or else the one that helps most.
                enough = np.flatnonzero(gains >= wanted)
                code = enough[size[enough].argmin()] if len(enough) else gains.argmax()
                chosen[code] = True
                taken = [has + int(total[code]) for (_, total), has in zip(totals, taken, strict=True)]
            rows = rows[chosen[domains.codes[rows]]] if chosen.any() else rows
        return rows
