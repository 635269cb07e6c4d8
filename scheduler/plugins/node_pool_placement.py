from collections.abc import Iterator, Mapping
from typing import Any

from scheduler.cache.columns import Ints
from scheduler.cache.topology import pinned_domain
from scheduler.framework import Handle, PlacementGenerate, Reads, Unit


class NodePoolPlacement(PlacementGenerate):
    """Keeps each group within one node pool. Off unless a profile enables it."""

    name = "NodePoolPlacement"
    reads = Reads.PODS

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._key = str(args.get("labelKey", "pool"))

    def placements(self, unit: Unit, rows: Ints | None, wanted: int, placer: Handle) -> Iterator[Ints | None]:
        pools = placer.evaluator.snapshot.label(self._key)
        pinned = pinned_domain(pools, unit.bound_rows)
        codes = pools.codes if rows is None else pools.codes[rows]
        for code in sorted(set(codes.tolist()) - {0}):
            if pinned in (None, code):
                yield pools.rows(code) if rows is None else rows[codes == code]
