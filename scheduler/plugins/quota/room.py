"""Victims for a unit that lacks nodes: those in its way, if its queue's policies allow them all."""

from muster_core.model.quota.accounts import Holding, Workload
from muster_core.model.quota.reasons import Victim
from muster_core.model.quota.victims import Contest
from scheduler.cache.columns import PlacedPod
from scheduler.framework import Handle, Unit
from scheduler.placement.departures import fewest_departures
from scheduler.preemption.reprieve import reprieve
from scheduler.preemption.victims import Standing, take_out
from scheduler.preemption.victims import Victim as Placed

_MAX_TRIES = 8


def clear_the_way(
    unit: Unit, placer: Handle, contest: Contest, leaving: list[Holding]
) -> tuple[list[Victim], list[Holding]] | None:
    """The victims, and those of `leaving` that it waits for. Call within an `Outlook`."""
    candidates = contest.candidates()
    for _ in range(_MAX_TRIES):
        found = _in_the_way(unit, placer, [*leaving, *candidates])
        if found is None:
            return None
        must_go = dict.fromkeys(item for item in found if isinstance(item, Workload))
        victims = contest.victims(must_go) if must_go or not contest.fits() else []
        if victims is not None:
            return victims, [item for item in found if isinstance(item, Holding)]
        taken = {victim.workload for victim in contest.taken}
        refused = next((item for item in must_go if item not in taken), None)
        if refused is None:
            return None
        # If its queue gave up others, it has run out of what it borrows. If none, it will give up none.
        whole_queue = all(item.account is not refused.account for item in taken)
        candidates = [
            item
            for item in candidates
            if item is not refused and not (whole_queue and item.account is refused.account)
        ]
    return None


def _in_the_way(
    unit: Unit, placer: Handle, candidates: list[Holding | Workload]
) -> list[Holding | Workload] | None:
    """Of the shortest run of candidates that makes room, those that cannot stay."""
    snapshot = placer.evaluator.snapshot
    pods: list[list[PlacedPod]] = [
        [snapshot.placed[key] for key in (item.holdings if isinstance(item, Workload) else (item.pod.key,))]
        for item in candidates
    ]
    found = fewest_departures(unit, placer, pods) if pods else None
    if found is None:
        return None
    count, placement = found
    gone = {
        Placed(placed, 0, len(placed), Standing.WHOLE_GROUP, "", None): item
        for placed, item in zip(pods[:count], candidates, strict=False)
    }
    mark = snapshot.mark()
    take_out(snapshot, gone)
    needed = reprieve(placer.evaluator, placement, list(reversed(gone)))
    snapshot.rollback(mark)
    return [gone[item] for item in reversed(needed)]
