"""Preemption for a group: the victims of least `Cost` that a bounded search can find.

1. Take victims out from the least important up, until the whole group fits. Then spare whoever can stay.
2. Do the same in the orders of node_by_node.py, which mind budgets and gangs, and keep the cheapest result.
3. Where the victims are few, improve on it by branch and bound.
"""

from typing import NamedTuple

import numpy as np

from scheduler.cache.columns import Ints, PlacedPod
from scheduler.framework import Handle, Preemption, Unit
from scheduler.placement.departures import fewest_departures
from scheduler.placement.packing import OutOfSteps, Steps
from scheduler.preemption.node_by_node import NodeByNode
from scheduler.preemption.promising import promising_rows
from scheduler.preemption.reprieve import blocks_any, reprieve
from scheduler.preemption.victims import Cost, Victim, VictimFinder, pods_of, put_back, take_out

_MAX_VICTIMS_TO_BRANCH_ON = 28
_BRANCHING_STEPS = 6_000  # a trial placement costs 4 steps, and one for each pod
_MAX_PRIORITY_CAPS = 8
_FEW_PODS = 128  # Up to here, every pod of the cluster is considered.
_PROMISING_NODES = 12  # beyond two for each member
_PROMISING_DOMAINS = 3


class Choice(NamedTuple):
    cost: Cost
    victims: list[Victim]
    placement: list[PlacedPod]


def preempt_for_group(unit: Unit, placer: Handle, finder: VictimFinder) -> Preemption | str:
    best = _among_promising_nodes(unit, placer, finder) or choose_victims(
        unit, placer, finder, _relevant_rows(unit, placer), None
    )
    if best is None:
        return "evicting every pod of lower priority would not make room."
    return Preemption(best.placement, pods_of(best.victims), budget_violations=best.cost.budget_violations)


def choose_victims(
    unit: Unit, placer: Handle, finder: VictimFinder, victim_rows: list[int], rows: Ints | None
) -> Choice | None:
    """Its victims include the terminating pods that it waits for. Leaves the snapshot as it was."""
    snapshot = placer.evaluator.snapshot
    mark = snapshot.mark()
    victims = finder.on_rows(victim_rows)[::-1]
    leaving = [victim for victim in victims if not victim.pods]
    take_out(snapshot, leaving)
    best = _Search(unit, placer, finder, rows).run([victim for victim in victims if victim.pods])
    if best is not None:
        take_out(snapshot, best.victims)
        needed = reprieve(placer.evaluator, best.placement, best.victims + leaving)
        best = Choice(finder.cost(needed), needed, best.placement)
    snapshot.rollback(mark)
    return best


def _among_promising_nodes(unit: Unit, placer: Handle, finder: VictimFinder) -> Choice | None:
    """A choice from a few nodes of a large cluster, if it is as good as any in the first three costs."""
    evaluator, topology = placer.evaluator, placer.topology
    if len(evaluator.snapshot.placed) <= _FEW_PODS:
        return None
    pod = placer.hardest_first(unit.pods, None)[0][0]
    full = evaluator.ranking(pod).usable & (evaluator.capacity(pod) == 0)
    first = next(promising_rows(pod, evaluator.snapshot, full), None)
    if first is None:
        return None
    rows = first[1][: 2 * unit.min_pods + _PROMISING_NODES]
    if unit.required_topology:
        domains = topology.domains(topology.level(unit.required_topology))
        codes = list(dict.fromkeys(domains.codes[rows].tolist()))[:_PROMISING_DOMAINS]
        rows = np.flatnonzero(np.isin(domains.codes, codes))
    found = choose_victims(unit, placer, finder, rows.tolist(), None)
    lowest = min(evaluator.snapshot.priorities)
    return found if found is not None and found.cost[:3] <= (0, lowest, 0) else None


def _relevant_rows(unit: Unit, placer: Handle) -> list[int]:
    evaluator = placer.evaluator
    kinds = [kind[0] for kind in placer.kinds_of(unit.pods)]
    if any(evaluator.cluster_filters(pod) or pod.shape.has_pod_rules for pod in kinds):
        return list(range(evaluator.snapshot.size))  # A pod elsewhere in a domain may be in the way.
    rows = np.flatnonzero(np.logical_or.reduce([evaluator.ranking(pod).usable for pod in kinds]))
    inside = (
        placer.topology.within(unit.required_topology, rows, unit.bound_rows)
        if unit.required_topology
        else None
    )
    found: list[int] = (rows if inside is None else inside).tolist()
    return found


class _Search:
    def __init__(self, unit: Unit, placer: Handle, finder: VictimFinder, rows: Ints | None) -> None:
        self._unit, self._placer, self._finder, self._rows = unit, placer, finder, rows
        self._snapshot = placer.evaluator.snapshot

    def run(self, victims: list[Victim]) -> Choice | None:
        """`victims` come with the least important first."""
        by_node = NodeByNode(self._unit, self._placer, self._finder)
        victims.sort(
            key=lambda victim: (
                victim.priority,
                -by_node.use_of(victim),
                victim.standing,
                victim.placed[0].row,
            )
        )
        self._finder.protect(victims)
        best = self._evict_in_order(sorted(victims, key=lambda victim: victim.protected))
        if best is None or not best.victims:
            return best
        fewest = by_node.fewest_pods(victims)
        if best.cost[:6] <= (0, victims[0].priority, 0, fewest, fewest, 0):
            return best  # Nothing could be cheaper.
        for cap in self._priority_caps(victims, best):
            if best.cost[:2] < (0, cap):
                break
            capped = [victim for victim in victims if victim.priority <= cap]
            best = _cheaper(best, self._evict_in_order(by_node.order(capped, spare_gangs=False)))
            if best.cost.lost_pods > best.cost.pods or best.cost.more_broken_gangs:
                best = _cheaper(best, self._evict_in_order(by_node.order(capped, spare_gangs=True)))
        if not best.cost.budget_violations:
            victims = [victim for victim in victims if victim.priority <= best.cost.top_priority]
        if len(victims) > _MAX_VICTIMS_TO_BRANCH_ON:
            victims = best.victims
        return self._branch_and_bound(victims, best) if len(victims) <= _MAX_VICTIMS_TO_BRANCH_ON else best

    def _priority_caps(self, victims: list[Victim], best: Choice) -> list[int]:
        """The top priorities that are worth a try, lowest first. Only a budget is a reason to go higher."""
        if not any(victim.protected for victim in victims):
            return [best.cost.top_priority]
        regardless = self._evict_in_order(victims) or best
        caps = sorted(
            {victim.priority for victim in victims if victim.priority >= regardless.cost.top_priority}
        )
        return caps if len(caps) <= _MAX_PRIORITY_CAPS else [*caps[: _MAX_PRIORITY_CAPS - 1], caps[-1]]

    def _evict_in_order(self, victims: list[Victim]) -> Choice | None:
        found = fewest_departures(self._unit, self._placer, [victim.placed for victim in victims], self._rows)
        if found is None:
            return None
        count, placement = found
        mark = self._snapshot.mark()
        take_out(self._snapshot, victims[:count])
        cheapest_first = sorted(
            victims[:count], key=lambda victim: (victim.protected, victim.priority, victim.pods)
        )
        evicted = reprieve(self._placer.evaluator, placement, cheapest_first[::-1])
        self._snapshot.rollback(mark)
        return Choice(self._finder.cost(evicted), evicted, placement)

    def _branch_and_bound(self, victims: list[Victim], best: Choice) -> Choice:
        """Starts with all of `victims` out, and decides for each whether it comes back."""
        unit, placer, finder, snapshot = self._unit, self._placer, self._finder, self._snapshot
        steps, could_block = Steps(_BRANCHING_STEPS), blocks_any(placer.evaluator, unit.pods)
        victims = sorted(victims, key=lambda victim: (-victim.pods, victim.placed[0].row))

        def branch(index: int, evicted: list[Victim], placement: list[PlacedPod]) -> None:
            nonlocal best
            steps.spend()
            if index == len(victims):
                best = _cheaper(best, Choice(finder.cost(evicted), evicted, placement))
                return
            victim, mark = victims[index], snapshot.mark()
            put_back(snapshot, victim)
            kept: list[PlacedPod] | None = placement
            shared_rows = {item.row for item in placement} & {item.row for item in victim.placed}
            if shared_rows or could_block(victim.placed):
                steps.spend(4 + len(placement))
                kept = placer.try_out(unit, self._rows)
            if kept is not None:
                branch(index + 1, evicted, kept)
            snapshot.rollback(mark)
            if finder.cost([*evicted, victim]) < best.cost:
                branch(index + 1, [*evicted, victim], placement)

        start = snapshot.mark()
        take_out(snapshot, victims)
        try:
            if (placement := placer.try_out(unit, self._rows)) is not None:
                branch(0, [], placement)
        except OutOfSteps:
            pass  # The best so far stands.
        snapshot.rollback(start)
        return best


def _cheaper(best: Choice, other: Choice | None) -> Choice:
    return other if other is not None and other.cost < best.cost else best
