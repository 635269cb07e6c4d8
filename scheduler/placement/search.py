"""What a gang gets when the greedy pass fails: a bounded, deterministic search."""

from enum import Enum

import numpy as np

from muster_core.model.pod import Pod
from scheduler.cache.columns import Ints
from scheduler.framework.evaluator import Evaluator
from scheduler.placement.packing import OutOfSteps, Steps, pack

PACKING_STEPS = 60_000  # of a few microseconds
BACKTRACKING_STEPS = 1_500  # each runs the filters
_MAX_KINDS = 64
_MAX_BACKTRACKING_PODS = 128
_MAX_PACKING_NODES = 2_000


class SearchResult(Enum):
    PLACED = 1
    CANNOT_FIT = 2
    GAVE_UP = 3


class Search:
    """One cycle's searches, which share a budget."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._snapshot = evaluator.snapshot
        self._packing_steps = Steps(PACKING_STEPS)
        self._backtracking_steps = Steps(BACKTRACKING_STEPS)

    def place(self, kinds: list[list[Pod]], rows: Ints | None, wanted: int) -> SearchResult:
        """Adds `wanted` or more of the pods to the snapshot, or leaves it as it was."""
        rules = any(self._evaluator.cluster_filters(kind[0]) or kind[0].shape.has_pod_rules for kind in kinds)
        if len(kinds) == 1 and not rules:
            return SearchResult.CANNOT_FIT  # For equal pods the greedy pass is exact.
        mark = self._snapshot.mark()
        try:
            if len(kinds) > _MAX_KINDS:
                raise OutOfSteps
            found = self._pack(kinds, rows, wanted)
        except OutOfSteps:
            found = SearchResult.GAVE_UP
        if found is SearchResult.GAVE_UP and rules and wanted <= _MAX_BACKTRACKING_PODS:
            self._snapshot.rollback(mark)
            try:
                placed = self._backtrack([kind[::-1] for kind in kinds], rows, wanted, (), set())
                found = SearchResult.PLACED if placed else SearchResult.CANNOT_FIT
            except OutOfSteps:
                pass
        if found is not SearchResult.PLACED:
            self._snapshot.rollback(mark)
        return found

    def _pack(self, kinds: list[list[Pod]], rows: Ints | None, wanted: int) -> SearchResult:
        """Resources alone can prove that nothing fits. What they allow must still pass the filters."""
        evaluator, snapshot = self._evaluator, self._snapshot
        rows = np.arange(snapshot.size) if rows is None else rows
        limits = np.array([np.minimum(evaluator.capacity(kind[0], rows), len(kind)) for kind in kinds])
        order = np.argsort(-limits.sum(axis=0), kind="stable")[: np.count_nonzero(limits.any(axis=0))]
        complete, order = len(order) <= _MAX_PACKING_NODES, order[:_MAX_PACKING_NODES]
        self._packing_steps.spend(len(order))
        rows = rows[order]
        resources = list(dict.fromkeys(resource for kind in kinds for resource in kind[0].shape.requests))
        free = np.array(
            [snapshot.allocatable(name)[rows] - snapshot.requested(name)[rows] for name in resources]
        )
        fillings = pack(
            [tuple(kind[0].shape.requests.get(name, 0) for name in resources) for kind in kinds],
            tuple(len(kind) for kind in kinds),
            list(map(tuple, np.maximum(free, 0).T.tolist())),
            list(map(tuple, limits[:, order].T.tolist())),
            wanted,
            self._packing_steps,
        )
        if fillings is None:
            return SearchResult.CANNOT_FIT if complete else SearchResult.GAVE_UP
        queues = [iter(kind) for kind in kinds]
        assigned = [
            (next(queue), int(row))
            for row, filling in zip(rows, fillings, strict=False)
            for queue, count in zip(queues, filling, strict=True)
            for _ in range(count)
        ]
        return SearchResult.PLACED if evaluator.place_as_given(assigned[:wanted]) else SearchResult.GAVE_UP

    def _backtrack(
        self,
        kinds: list[list[Pod]],
        rows: Ints | None,
        wanted: int,
        so_far: tuple[tuple[int, int], ...],
        seen: set[tuple[tuple[int, int], ...]],
    ) -> bool:
        """Pod by pod through the real filters. `so_far` is the sorted (kind, row) of those placed."""
        if len(so_far) == wanted:
            return True
        evaluator = self._evaluator
        left = [index for index, kind in enumerate(kinds) if kind]
        self._backtracking_steps.spend(len(left))
        room = sum(
            min(len(kinds[index]), int(evaluator.capacity(kinds[index][-1], rows).sum())) for index in left
        )
        if len(so_far) + room < wanted:
            return False
        options = sorted(
            ((index, *evaluator.ranked_rows(kinds[index][-1], rows)) for index in left),
            key=lambda item: len(item[1]),
        )
        # Affinity and spreading can open a node later, so with them the order of the pods matters too.
        any_order = not any(
            kinds[index][-1].shape.affinity or kinds[index][-1].shape.spread for index in left
        )
        if any_order and len(so_far) + sum(len(kind) for kind in kinds) == wanted:
            del options[1:]
        for index, feasible, scores in options:
            for row in feasible[np.argsort(-scores, kind="stable")].tolist():
                state = tuple(sorted((*so_far, (index, row))))
                if state in seen:
                    continue
                seen.add(state)
                mark, pod = self._snapshot.mark(), kinds[index].pop()
                evaluator.place(pod, row)
                if self._backtrack(kinds, rows, wanted, state, seen):
                    return True
                kinds[index].append(pod)
                self._snapshot.rollback(mark)
        return False
