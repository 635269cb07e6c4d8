"""An order of victims that opens room one node at a time, wherever that is cheapest next.

It is an estimate by resources alone, in *slots*: places for the unit's hardest kind of pod. What a
further eviction costs depends on those before it: a budget runs out, and a broken gang's other
members come free.
"""

import heapq
from collections import Counter
from operator import add, floordiv
from typing import NamedTuple

import numpy as np

from scheduler.framework import Handle, Unit
from scheduler.preemption.victims import Victim, VictimFinder

Amounts = list[int]  # of each resource that the pod requests


class _Step(NamedTuple):
    """Evictions that open more slots on one node. Steps compare by price."""

    price: tuple[float, ...]  # budget violations come first
    row: int
    victims: list[Victim]


class NodeByNode:
    def __init__(self, unit: Unit, placer: Handle, finder: VictimFinder) -> None:
        self._unit, self._placer, self.finder = unit, placer, finder
        snapshot = placer.evaluator.snapshot
        kind = placer.hardest_first(unit.pods, None)[0]
        self._pod = kind[0]
        self.wanted = max(min(len(kind), unit.min_pods), 1)
        self._requests = self._pod.shape.requests
        self._amounts = list(self._requests.values())
        self._free = np.array(
            [snapshot.allocatable(name) - snapshot.requested(name) for name in self._requests]
        )

    def free(self, row: int) -> Amounts:
        amounts: Amounts = self._free[:, row].tolist()
        return amounts

    def fewest_pods(self, victims: list[Victim]) -> int:
        """A lower bound on how many of the victims' pods must go."""
        evaluator = self._placer.evaluator
        if evaluator.cluster_filters(self._pod) or len(self._placer.kinds_of(self._unit.pods)) > 1:
            return 1
        shapes = {item.pod.shape for victim in victims for item in victim.placed}
        most = max(
            -(-shape.requests.get(name, 0) // amount)
            for shape in shapes
            for name, amount in self._requests.items()
        )
        return max(1, -(-(self.wanted - int(evaluator.capacity(self._pod).sum())) // most))

    def slots(self, free: Amounts) -> int:
        return max(0, min(self.wanted, *map(floordiv, free, self._amounts)))

    def freed_by(self, victim: Victim, row: int) -> Amounts:
        here = victim.here(row)
        return [sum(item.pod.shape.requests.get(name, 0) for item in here) for name in self._requests]

    def use_of(self, victim: Victim) -> float:
        """How much of what their nodes lack the victim's pods free, on average."""
        total = 0.0
        for item in victim.placed:
            wanted = zip(self._requests.items(), self.free(item.row), strict=True)
            lacking = [(name, amount) for (name, amount), free in wanted if free < amount]
            shares = [
                item.pod.shape.requests.get(name, 0) / amount
                for name, amount in lacking or self._requests.items()
            ]
            total += min(sum(shares) / len(shares), self.wanted)
        return total / victim.pods

    def order(self, victims: list[Victim], *, spare_gangs: bool) -> list[Victim]:
        """All of `victims`, with the cheapest way to fit in some domain first."""
        evaluator, topology = self._placer.evaluator, self._placer.topology
        key = self._unit.required_topology
        domains = topology.domains(topology.level(key) if key else ())
        lacking = self.wanted - domains.total(evaluator.capacity(self._pod))
        usable, codes = evaluator.ranking(self._pod).usable, domains.codes
        by_domain: dict[int, dict[int, list[Victim]]] = {}
        for victim in sorted(victims, key=lambda victim: -self.use_of(victim)):
            for row in dict.fromkeys(item.row for item in victim.placed):
                if usable[row] and codes[row]:
                    by_domain.setdefault(codes.item(row), {}).setdefault(row, []).append(victim)
        ways = [
            _Clearing(self, on_row, spare_gangs).open(lacking.item(code))
            for code, on_row in sorted(by_domain.items())
        ]
        cheapest_first = sorted(filter(None, ways), key=self.finder.cost)
        return list(dict.fromkeys([*(victim for way in cheapest_first for victim in way), *victims]))


class _Clearing:
    """The evictions in one domain, chosen greedily."""

    def __init__(self, room: NodeByNode, on_row: dict[int, list[Victim]], spare_gangs: bool) -> None:
        self._room, self._finder, self._on_row, self._spare_gangs = room, room.finder, on_row, spare_gangs
        self._free = {row: room.free(row) for row in on_row}
        self._evicted: dict[Victim, None] = {}
        self._used: Counter[str] = Counter()  # by budget and by gang
        self._rows_of: dict[str, dict[int, None]] = {}  # by gang
        for row, victims in on_row.items():
            for victim in victims:
                if victim.gang:
                    self._rows_of.setdefault(victim.gang, {})[row] = None
        self._gains: dict[str, int] = {}  # by gang: the slots that evicting all of it would open

    def open(self, lacking: int) -> list[Victim]:
        """Empty if the domain cannot have that many more slots."""
        if self._spare_gangs:
            self._gains = {gang: min(self._gain(gang), lacking) for gang in self._rows_of}
        heap = [step[:2] for row in self._on_row if (step := self._next_step(row))]
        heapq.heapify(heap)
        while lacking > 0 and heap:
            price, row = heapq.heappop(heap)
            if (step := self._next_step(row)) is None:
                continue
            if step.price > price:  # It has become dearer since it was pushed.
                heapq.heappush(heap, step[:2])
                continue
            opened, changed_rows = self._take(step)
            lacking -= opened
            for changed in changed_rows:
                if (again := self._next_step(changed)) is not None:
                    heapq.heappush(heap, again[:2])
        return list(self._evicted) if lacking <= 0 else []

    def _gain(self, gang: str) -> int:
        gain = 0
        for row in self._rows_of[gang]:
            free = self._free[row]
            for victim in self._on_row[row]:
                if victim.gang == gang:
                    free = list(map(add, free, self._room.freed_by(victim, row)))
            gain += self._room.slots(free) - self._room.slots(self._free[row])
        return gain

    def _next_step(self, row: int) -> _Step | None:
        room, free, used = self._room, self._free[row], Counter[str]()
        before, taken, best = room.slots(free), [], None
        left = [victim for victim in self._on_row[row] if victim not in self._evicted]
        violations = broken = lost = gain = 0
        for victim in sorted(
            left, key=lambda victim: self._harm(victim, used)[: 3 if self._spare_gangs else 2]
        ):
            harm = self._harm(victim, used)
            violations, broken, lost = violations + harm[0], broken + harm[1], lost + harm[3]
            gain -= harm[2]
            _use(used, victim)
            taken.append(victim)
            free = list(map(add, free, room.freed_by(victim, row)))
            if opened := room.slots(free) - before:
                price = (
                    (violations, broken, -gain, lost / opened)
                    if self._spare_gangs
                    else (violations, lost / opened)
                )
                if best is None or price < best.price:
                    best = _Step(price, row, taken[:])
        return best

    def _harm(self, victim: Victim, used: Counter[str]) -> tuple[int, int, int, int]:
        """After `used` more: budget violations, gangs broken, their gain negated, and pods lost."""
        violations = 0
        for key, count in (victim.budgets or {}).items():
            violations += min(
                count, max(0, self._used[key] + used[key] + count - self._finder.allowed_by(key))
            )
        if not (key := victim.gang):
            return violations, 0, 0, victim.pods
        gang, gone = self._finder.gang(key), self._used[key] + used[key]
        if gone == gang.spare:
            return violations, 1, -self._gains.get(key, 0), gang.running - gone
        return violations, 0, 0, int(gone < gang.spare)

    def _take(self, step: _Step) -> tuple[int, dict[int, None]]:
        """Returns how many slots it opened, and the rows whose next step may have become cheaper."""
        room, opened, changed = self._room, 0, {step.row: None}
        for victim in step.victims:
            self._evicted[victim] = None
            _use(self._used, victim)
            if victim.gang and self._used[victim.gang] == self._finder.gang(victim.gang).spare + 1:
                changed |= self._rows_of[victim.gang]
            for row in dict.fromkeys(item.row for item in victim.placed if item.row in self._free):
                before, changed[row] = room.slots(self._free[row]), None
                self._free[row] = list(map(add, self._free[row], room.freed_by(victim, row)))
                opened += room.slots(self._free[row]) - before
        return opened, changed


def _use(used: Counter[str], victim: Victim) -> None:
    used.update(victim.budgets or ())
    if victim.gang:
        used[victim.gang] += 1
