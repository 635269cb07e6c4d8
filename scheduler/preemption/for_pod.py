"""Preemption for one pod, with kube-scheduler's order of victims and of nodes."""

from collections.abc import Hashable
from functools import lru_cache
from itertools import chain, islice
from operator import sub
from typing import NamedTuple

import numpy as np

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import total_requests
from muster_core.model.shape import Shape
from scheduler.cache.columns import RUNNING, TERMINATING, Ints, PlacedPod
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Handle, Preemption
from scheduler.framework.evaluator import Evaluator
from scheduler.framework.unit import lone_unit
from scheduler.placement.diagnosis import diagnose, unavailable
from scheduler.preemption.for_group import choose_victims
from scheduler.preemption.promising import promising_rows
from scheduler.preemption.reprieve import reprieve
from scheduler.preemption.victims import Cost, Victim, VictimFinder, pods_of, take_out

MAX_CANDIDATES = 100
_MAX_TRIES = 1000
_MAX_SEARCHED = 8


class _Candidate(NamedTuple):
    cost: Cost
    row: int
    victims: list[Victim]
    order: tuple[int, ...]
    started: str  # of the first of its most important victims


def _candidate(cost: Cost, row: int, victims: list[Victim]) -> _Candidate:
    started = min(victim.started for victim in victims if victim.priority == cost.top_priority)
    return _Candidate(cost, row, victims, cost.for_lone_pod(), started)


class _Known(NamedTuple):
    """A candidate, with all that it rests on."""

    candidate: _Candidate
    node: Node | None
    placed: list[PlacedPod]
    stamps: Hashable
    groups: dict[str, object]  # of the possible victims, each with its `VictimFinder.stamp`


class KnownCandidates:
    """Equal preemptors compare much the same 100 nodes, of which each changes only a few. The rest are kept.

    That holds where only a node's own pods and their groups matter: none is under a budget, or terminating.
    """

    def __init__(self) -> None:
        self._shape: Shape | None = None
        self._by_row: dict[int, _Known] = {}

    def get(
        self, pod: Pod, row: int, stamps: Hashable, finder: VictimFinder, snapshot: Snapshot
    ) -> _Candidate | None:
        if pod.shape is not self._shape or snapshot.state.budgets or (known := self._by_row.get(row)) is None:
            return None
        candidate, node, placed, old_stamps, groups = known
        if (
            node is not snapshot.nodes[row]
            or placed != [*snapshot.on_node[row].values()]
            or stamps != old_stamps
        ):
            return None
        for group, stamp in groups.items():
            if finder.stamp(group) != stamp:
                return None
        return candidate

    def add(
        self, pod: Pod, candidate: _Candidate, stamps: Hashable, finder: VictimFinder, snapshot: Snapshot
    ) -> None:
        if pod.shape is not self._shape or len(self._by_row) > _MAX_TRIES:
            self._shape, self._by_row = pod.shape, {}
        placed = [*snapshot.on_node[candidate.row].values()]
        if not (snapshot.state.budgets or any(item.presence is TERMINATING for item in placed)):
            lower = [
                item
                for item in placed
                if item.presence is RUNNING and item.pod.shape.priority < finder.priority
            ]
            groups = {item.pod.group: finder.stamp(item.pod.group) for item in lower if item.pod.group}
            self._by_row[candidate.row] = _Known(
                candidate, snapshot.nodes[candidate.row], placed, stamps, groups
            )


def preempt_for_pod(
    pod: Pod, placer: Handle, finder: VictimFinder, known: KnownCandidates, rows: Ints | None = None
) -> Preemption | str:
    evaluator = placer.evaluator
    snapshot, diagnosis = evaluator.snapshot, diagnose(pod, evaluator)
    resolvable = diagnosis.resolvable
    if rows is not None:
        resolvable = resolvable & np.isin(np.arange(snapshot.size), rows)
    candidates: list[_Candidate] = []
    blockable = [plugin for plugin in evaluator.plugins.blockable_filters if plugin.filters(pod, snapshot)]
    by_room = not blockable
    for row in islice(
        chain.from_iterable(found.tolist() for _, found in promising_rows(pod, snapshot, resolvable)),
        _MAX_TRIES,
    ):
        stamps = () if by_room else tuple(one.stamp(pod, snapshot.names[row], snapshot) for one in blockable)
        reusable = None not in stamps and not finder.spared
        candidate = known.get(pod, row, stamps, finder, snapshot) if reusable else None
        if candidate is None and (victims := _victims_on(row, pod, evaluator, finder, by_room=by_room)):
            candidate = _candidate(finder.cost(victims), row, victims)
            if reusable:
                known.add(pod, candidate, stamps, finder, snapshot)
        if candidate is not None:
            candidates.append(candidate)
            if len(candidates) >= MAX_CANDIDATES and any(
                not item.cost.budget_violations for item in candidates
            ):
                break
    if not candidates:
        count = int(np.count_nonzero(resolvable))
        reasons = {
            "No preemption victims found for incoming pod": count,
            "Preemption is not helpful for scheduling": diagnosis.total - count,
        }
        return unavailable(diagnosis.total, reasons)
    best = _best(candidates)
    if snapshot.state.budgets or best.cost.more_broken_gangs:
        best = _search_further(pod, placer, finder, candidates, best)
    return Preemption(
        [PlacedPod(pod, best.row)], pods_of(best.victims), budget_violations=best.cost.budget_violations
    )


def _best(candidates: list[_Candidate]) -> _Candidate:
    """Among equals, the node whose most important victims have run for the shortest time."""
    least = min(item.order for item in candidates)
    return max((item for item in candidates if item.order == least), key=lambda item: item.started)


def _search_further(
    pod: Pod, placer: Handle, finder: VictimFinder, candidates: list[_Candidate], best: _Candidate
) -> _Candidate:
    """Sparing pods one by one can miss a set on the same node that spares a budget, a priority or a gang."""
    lowest = min(placer.evaluator.snapshot.priorities)
    for candidate in sorted(candidates, key=lambda item: item.cost)[:_MAX_SEARCHED]:
        if best.cost[:3] <= (0, lowest, 0):
            break
        found = choose_victims(
            lone_unit(pod.key, pod), placer, finder, [candidate.row], np.array([candidate.row])
        )
        if found is not None and found.victims and found.cost[:3] < best.cost[:3]:
            best = _candidate(found.cost, candidate.row, found.victims)
    return best


def _victims_on(
    row: int, pod: Pod, evaluator: Evaluator, finder: VictimFinder, *, by_room: bool
) -> list[Victim]:
    """Takes out everyone who may be evicted, then puts back all who can stay, the most important first."""
    snapshot = evaluator.snapshot
    victims = finder.on_rows([row])
    finder.protect(victims)
    victims.sort(key=lambda victim: not victim.protected)
    if by_room:
        return _victims_by_room(row, pod, snapshot, victims)
    mark = snapshot.mark()
    take_out(snapshot, victims)
    evicted = (
        reprieve(evaluator, [PlacedPod(pod, row, RUNNING)], victims) if evaluator.fits_on(pod, row) else []
    )
    snapshot.rollback(mark)
    return evicted


def _victims_by_room(row: int, pod: Pod, snapshot: Snapshot, victims: list[Victim]) -> list[Victim]:
    """The same in plain arithmetic, for when only resources are in the way."""
    wanted = pod.shape.requests
    uses = [_use_of(tuple(wanted), *[item.pod.shape for item in victim.here(row)]) for victim in victims]
    spare = [
        snapshot.allocatable(name).item(row) - snapshot.requested(name).item(row) - amount
        for name, amount in wanted.items()
    ]
    spare = list(map(sum, zip(spare, *uses, strict=True)))
    evicted = []
    if min(spare) < 0:
        return []
    for victim, use in zip(victims, uses, strict=True):
        left = list(map(sub, spare, use))
        if min(left) >= 0:
            spare = left
        else:
            evicted.append(victim)
    return evicted


@lru_cache(maxsize=1024)
def _use_of(resources: tuple[str, ...], *shapes: Shape) -> tuple[int, ...]:
    requests = total_requests(*shapes)
    return tuple([requests.get(name, 0) for name in resources])
