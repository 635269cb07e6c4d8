"""A dry run of one unit's cycle, for `muster explain`. It changes nothing."""

from typing import Any

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.quantity import format_amount
from muster_core.model.times import format_time
from scheduler.cache.columns import Ints
from scheduler.cache.grouping import waiting_pods
from scheduler.cache.nominator import Nomination
from scheduler.cycle.scheduler import Scheduler
from scheduler.framework import Unit
from scheduler.placement.diagnosis import shortfall
from scheduler.placement.placer import Placer

_MAX_LISTED = 20


def explain_unit(unit_key: str, scheduler: Scheduler, now_s: float) -> dict[str, Any]:
    cache = scheduler.cache
    nominations = sorted(cache.nominator.nominations.items(), key=lambda item: item[0] != unit_key)
    found: dict[str, Any] = {
        "holds": [_describe(*item) for item in nominations[:_MAX_LISTED]],
        "assumed": sum(pod.key in cache.assumed for pod in waiting_pods(unit_key, cache.state)),
    }
    schedulable = scheduler.find(unit_key)
    if schedulable is None or not schedulable[0].pods:
        return found
    unit, cycle = schedulable
    placer = cycle.placer
    unit, refusal = cycle.admitted(unit, now_s)
    if refusal:
        found["admission"] = refusal
    cycle.show_nominations(unit, now_s)
    placer.renew_search_budget()
    closest = shortfall(unit, placer)
    found |= {
        "needed": closest.unit.min_pods,
        "wouldFit": closest.fit,
        "closestDomain": closest.domain or None,
    }
    if closest.diagnosis is not None and closest.blocked is not None:
        found |= {
            "blockedPod": closest.blocked.key,
            "nodes": closest.diagnosis.total,
            "rejectedBy": dict(closest.diagnosis.plugins),
            "reasons": dict(closest.diagnosis.reasons),
            "short": _short(closest.unit, closest.blocked, closest.rows, placer),
        }
    if unit.viable and not refusal and (reservation := cycle.describe_reservation(unit, now_s)):
        found["reservation"] = reservation
    return found


def _describe(unit_key: str, nomination: Nomination) -> dict[str, Any]:
    start_s = nomination.reason.expected_start_s
    return {
        "entry": unit_key,
        "reason": "Reservation" if nomination.reason.reservation else "Preemption",
        "pods": len(nomination.pods),
        "nodes": sorted(set(nomination.nodes))[:_MAX_LISTED],
        "expectedStart": format_time(start_s) if start_s else None,
    }


def _short(unit: Unit, blocked: Pod, rows: Ints | None, placer: Placer) -> list[dict[str, str]]:
    """The resources that fall short: in sum, or else on each single node for the blocked pod."""
    evaluator = placer.evaluator
    snapshot = evaluator.snapshot
    usable = np.logical_or.reduce([evaluator.ranking(kind[0]).usable for kind in placer.kinds_of(unit.pods)])
    rows = np.flatnonzero(usable) if rows is None else rows[usable[rows]]
    found = []
    for resource in (
        dict.fromkeys(name for pod in unit.pods for name in pod.shape.requests) if len(rows) else ()
    ):
        free = np.maximum(snapshot.allocatable(resource) - snapshot.requested(resource), 0)[rows].tolist()
        wanted = sum(
            sorted(pod.shape.requests.get(resource, 0) for pod in unit.pods)[: max(unit.min_pods, 1)]
        )
        one = blocked.shape.requests.get(resource, 0)
        alike = sum(pod.shape is blocked.shape for pod in unit.pods) - (
            len(unit.pods) - max(unit.min_pods, 1)
        )
        for scope, needs, has in (
            ("on one node", one, max(free)),
            ("in total", wanted, sum(free)),
            (
                "in pieces large enough for a pod",
                one * alike,
                sum(room - room % one for room in free) if one else 0,
            ),
        ):
            if needs > has:
                amounts = {"needs": needs, "free": has, "short": needs - has}
                found.append(
                    {"resource": resource, "scope": scope}
                    | {name: format_amount(resource, value) for name, value in amounts.items()}
                )
                break
    return found
