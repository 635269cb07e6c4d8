"""Preemption for a group: the lowest priorities that suffice, and then the fewest pods.

1. Remove victims from the least important up until the whole group fits. That fixes the top priority.
2. Below that priority, also try them node by node, cheapest room first.
3. Spare whoever can stay, and keep the cheaper result.
4. Where the victims are few, improve on it by branch and bound.
"""

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from scheduler.cache.columns import PlacedPod
from scheduler.framework import Handle, Preemption, Unit
from scheduler.placement.departures import fewest_departures
from scheduler.placement.packing import OutOfSteps, Steps
from scheduler.preemption.victims import Cost, Victim, VictimFinder, pods_of, put_back, reprieve, take_out

_MAX_VICTIMS_TO_BRANCH_ON = 28
_BRANCHING_STEPS = 6_000  # a trial placement costs 4 steps, and one for each pod


class _Choice(NamedTuple):
    cost: Cost
    victims: list[Victim]
    placement: list[PlacedPod]


def preempt_for_group(unit: Unit, placer: Handle, finder: VictimFinder) -> Preemption | str:
    snapshot = placer.evaluator.snapshot
    mark = snapshot.mark()
    victims = finder.on_rows(_relevant_rows(unit, placer))[::-1]
    take_out(snapshot, (victim for victim in victims if not victim.pods))  # They are leaving anyway.
    victims = [victim for victim in victims if victim.pods]
    finder.protect(victims)
    best = _choose(unit, placer, finder, victims)
    snapshot.rollback(mark)
    if best is None:
        return "evicting every pod of lower priority would not make room."
    return Preemption(best.placement, pods_of(best.victims), budget_violations=best.cost.budget_violations)


def _choose(unit: Unit, placer: Handle, finder: VictimFinder, victims: list[Victim]) -> _Choice | None:
    yields = _Yields(unit, placer)
    victims.sort(
        key=lambda victim: (*_tier(victim), -yields.per_pod(victim), victim.standing, victim.placed[0].row)
    )
    best = _evict_in_order(unit, placer, finder, victims)
    if best is None or not best.victims:
        return best
    top = max(map(_tier, best.victims))
    victims = [victim for victim in victims if _tier(victim) <= top]
    by_node = _evict_in_order(unit, placer, finder, yields.by_node(victims))
    if by_node is not None and by_node.cost < best.cost:
        best = by_node
    if len(victims) > _MAX_VICTIMS_TO_BRANCH_ON:
        victims = best.victims
    return (
        _branch_and_bound(unit, placer, finder, victims, best)
        if len(victims) <= _MAX_VICTIMS_TO_BRANCH_ON
        else best
    )


def _tier(victim: Victim) -> tuple[bool, int]:
    return victim.protected, victim.priority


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


def _evict_in_order(
    unit: Unit, placer: Handle, finder: VictimFinder, victims: list[Victim]
) -> _Choice | None:
    found = fewest_departures(unit, placer, [victim.placed for victim in victims])
    if found is None:
        return None
    count, placement = found
    snapshot = placer.evaluator.snapshot
    mark = snapshot.mark()
    take_out(snapshot, victims[:count])
    cheapest_first = sorted(victims[:count], key=lambda victim: (victim.protected, victim.pods))
    evicted = reprieve(placer.evaluator, placement, cheapest_first[::-1])
    snapshot.rollback(mark)
    return _Choice(finder.cost(evicted), evicted, placement)


def _branch_and_bound(
    unit: Unit, placer: Handle, finder: VictimFinder, victims: list[Victim], best: _Choice
) -> _Choice:
    """Starts with all of `victims` out, and decides for each whether it comes back."""
    snapshot, steps = placer.evaluator.snapshot, Steps(_BRANCHING_STEPS)
    victims = sorted(victims, key=lambda victim: (-victim.pods, victim.placed[0].row))
    rules = any(pod.shape.has_pod_rules for pod in unit.pods + pods_of(victims))

    def branch(index: int, evicted: list[Victim], placement: list[PlacedPod]) -> None:
        nonlocal best
        steps.spend()
        if index == len(victims):
            best = _Choice(finder.cost(evicted), evicted, placement)
            return
        victim, mark = victims[index], snapshot.mark()
        put_back(snapshot, victim)
        kept: list[PlacedPod] | None = placement
        if rules or not {item.row for item in placement}.isdisjoint(item.row for item in victim.placed):
            steps.spend(4 + len(placement))
            kept = placer.try_out(unit)
        if kept is not None:
            branch(index + 1, evicted, kept)
        snapshot.rollback(mark)
        if finder.cost([*evicted, victim]) < best.cost:
            branch(index + 1, [*evicted, victim], placement)

    start = snapshot.mark()
    take_out(snapshot, victims)
    try:
        if (placement := placer.try_out(unit)) is not None:
            branch(0, [], placement)
    except OutOfSteps:
        pass  # The best so far stands.
    snapshot.rollback(start)
    return best


class _Yields:
    """Estimates of how much room an eviction gives, measured in the group's hardest kind of pod."""

    def __init__(self, unit: Unit, placer: Handle) -> None:
        self._unit, self._placer = unit, placer
        self._snapshot = snapshot = placer.evaluator.snapshot
        kind = placer.hardest_first(unit.pods, None)[0]
        self._pod = kind[0]
        self._wanted = min(len(kind), unit.min_pods)
        self._requests = self._pod.shape.requests
        self._free = {
            name: (snapshot.allocatable(name) - snapshot.requested(name)).tolist() for name in self._requests
        }

    def per_pod(self, victim: Victim) -> float:
        """How much of what their nodes lack the victim's pods free, on average."""
        total = 0.0
        for item in victim.placed:
            pod, row = item.pod, item.row
            lacking = [name for name, amount in self._requests.items() if self._free[name][row] < amount]
            shares = [
                pod.shape.requests.get(name, 0) / self._requests[name] for name in lacking or self._requests
            ]
            total += min(sum(shares) / len(shares), self._wanted)
        return total / victim.pods

    def by_node(self, victims: list[Victim]) -> list[Victim]:
        """The victims in runs that each open room on one node: cheapest domain first, then cheapest room."""
        on_row: dict[int, list[Victim]] = {}
        for victim in sorted(victims, key=lambda victim: -self.per_pod(victim)):
            for row in dict.fromkeys(item.row for item in victim.placed):
                on_row.setdefault(row, []).append(victim)
        usable = self._placer.evaluator.ranking(self._pod).usable
        runs = sorted(
            (run for row, found in on_row.items() if usable[row] for run in self._runs(row, found)),
            key=lambda run: run[:2],
        )
        if key := self._unit.required_topology:
            topology = self._placer.topology
            domains = topology.domains(topology.level(key))
            lacking = (self._wanted - domains.total(self._placer.evaluator.capacity(self._pod))).tolist()
            price = [0.0] * len(lacking)
            for ratio, row, slots, _ in runs:
                if lacking[code := domains.codes[row]] > 0:
                    lacking[code] -= slots
                    price[code] += ratio * slots
            price = [math.inf if short > 0 or not code else price[code] for code, short in enumerate(lacking)]
            runs.sort(key=lambda run: (price[domains.codes[run[1]]], domains.codes[run[1]]))
        return list(dict.fromkeys([*(victim for run in runs for victim in run[3]), *victims]))

    def _runs(self, row: int, victims: list[Victim]) -> list[tuple[float, int, int, list[Victim]]]:
        """(pods evicted per slot, row, slots, victims), each run the best next step on this node."""
        free = {name: column[row] for name, column in self._free.items()}
        slots = [max(0, min(free[name] // amount for name, amount in self._requests.items()))]
        for victim in victims:
            for item in victim.placed:
                for name in free if item.row == row else ():
                    free[name] += item.pod.shape.requests.get(name, 0)
            slots.append(
                max(0, min(self._wanted, *(free[name] // amount for name, amount in self._requests.items())))
            )
        costs = list(accumulate((victim.pods for victim in victims), initial=0))
        runs, start = [], 0
        while ends := [end for end in range(start + 1, len(slots)) if slots[end] > slots[start]]:
            ratio, end = min(((costs[end] - costs[start]) / (slots[end] - slots[start]), end) for end in ends)
            runs.append((ratio, row, slots[end] - slots[start], victims[start:end]))
            start = end
        return runs
