"""How many of some pods, taken in order, must leave before a unit fits."""

from collections.abc import Sequence

from scheduler.cache.columns import Ints, PlacedPod
from scheduler.framework import Handle, Unit


def fewest_departures(
    unit: Unit, placer: Handle, leavers: Sequence[Sequence[PlacedPod]], rows: Ints | None = None
) -> tuple[int, list[PlacedPod]] | None:
    """The count of `leavers` and the placement, or None if all are not enough. Leaves the snapshot as it was.

    Doubles, then bisects, so a few departures cost little in a large cluster.
    """
    snapshot = placer.evaluator.snapshot
    marks = [snapshot.mark()]  # after 0, 1, 2... have left

    def attempt(count: int) -> list[PlacedPod] | None:
        for together in leavers[len(marks) - 1 : count]:
            for item in together:
                snapshot.remove(item.pod.key)
            marks.append(snapshot.mark())
        snapshot.rollback(marks[count])
        del marks[count + 1 :]
        return placer.try_out(unit, rows)

    too_few, enough = -1, 0
    while (placement := attempt(enough)) is None and enough < len(leavers):
        too_few, enough = enough, min(len(leavers), max(1, 2 * enough))
    while placement is not None and enough - too_few > 1:
        middle = (too_few + enough) // 2
        if (found := attempt(middle)) is None:
            too_few = middle
        else:
            enough, placement = middle, found
    snapshot.rollback(marks[0])
    return None if placement is None else (enough, placement)
