"""Delayed preemption, and 1.35's. The DelayedPreemption gate picks one."""

from collections.abc import Mapping
from typing import Any

from muster_core.model.pod import Pod
from scheduler.framework import Handle, PostFilter, Preemption, Reads, Unit
from scheduler.preemption.for_group import preempt_for_group
from scheduler.preemption.for_pod import KnownCandidates, preempt_for_pod
from scheduler.preemption.victims import VictimFinder

_NEVER = "not eligible due to preemptionPolicy=Never."


class DelayedPreemption(PostFilter):
    """Chooses victims only for a placement that brings the whole group to its minimum."""

    name = "DefaultPreemption"
    reads = Reads.PODS
    clears_lower_priorities = True
    needs_recheck = False

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._known = KnownCandidates()

    def post_filter(self, unit: Unit, placer: Handle, gone_by_s: float) -> Preemption | str:
        finder = VictimFinder(placer.evaluator.snapshot, unit, gone_by_s)
        if unit.group is None:
            found = preempt_for_pod(unit.pods[0], placer, finder, self._known) if unit.may_preempt else _NEVER
            return f"preemption: {found}" if isinstance(found, str) else found
        found = self._for_group(unit, placer, finder) if unit.may_preempt else _NEVER
        return f"pod group preemption: {found}" if isinstance(found, str) else found

    def _for_group(self, unit: Unit, placer: Handle, finder: VictimFinder) -> Preemption | str:
        if not finder.any_lower():
            return "no pod has a lower priority."
        if not unit.optional:
            return preempt_for_group(unit, placer, finder)
        # The group needs none of these pods, so make room for as many as possible, halving on failure.
        count = len(unit.children or unit.waiting)
        while isinstance(found := preempt_for_group(unit.needing(count), placer, finder), str) and count > 1:
            count //= 2
        return found


class EagerPreemption(DelayedPreemption):
    """Each member evicts for itself, whether or not the others will fit."""

    clears_lower_priorities = False  # It would evict each borrower at once.

    def _for_group(self, unit: Unit, placer: Handle, finder: VictimFinder) -> Preemption | str:
        evaluator = placer.evaluator
        snapshot = evaluator.snapshot
        mark = snapshot.mark()
        rows = (
            placer.topology.within(unit.required_topology, None, unit.bound_rows)
            if unit.required_topology
            else None
        )
        victims: list[Pod] = []
        placed = 0
        for pod in unit.pods:
            row = evaluator.best_row(pod, rows)
            if row is None and isinstance(
                found := preempt_for_pod(pod, placer, finder, self._known, rows), Preemption
            ):
                row = found.placement[0].row
                victims += [snapshot.remove(victim.key).pod for victim in found.victims]
            if row is not None:
                evaluator.place(pod, row)
                placed += 1
                if unit.required_topology:
                    rows = placer.topology.within(unit.required_topology, rows, [row])
            if placed == unit.min_pods:
                break
        placement = snapshot.added_since(mark)
        snapshot.rollback(mark)
        if not victims or (placed < unit.min_pods and all(victim.deletion for victim in victims)):
            return "no member found a victim."
        return Preemption(placement, victims, whole=False)
