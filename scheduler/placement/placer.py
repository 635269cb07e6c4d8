"""The trial placement of a unit: domain by domain, greedily first and by search if that fails."""

from collections.abc import Iterator, Sequence

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.pod_lists import representatives, shapes_of, subset_of
from scheduler.cache.columns import Ints, PlacedPod
from scheduler.cache.topology import Topology
from scheduler.framework import Candidates, PlacementGenerate, Unit
from scheduler.framework.evaluator import Evaluator
from scheduler.framework.profile import Profile
from scheduler.placement.search import Search, SearchResult

# Above this, counting the room first is cheaper than a trial that fails.
_COUNT_FIRST_ABOVE = 8
# After so many counts that were not needed, it counts only once a trial has failed.
_TRY_FIRST_AFTER = 16
_MAX_CHILD_RETRIES = 200


class Placer:
    """Wherever a method takes `rows`, None means all of them."""

    def __init__(self, profile: Profile, evaluator: Evaluator, topology: Topology) -> None:
        self.profile = profile
        self.evaluator = evaluator
        self.topology = topology
        self.gave_up = False  # whether the last failure may have missed a placement
        self.generated = 0
        self.feasible = 0
        self.infeasible = 0
        self._snapshot = evaluator.snapshot
        self._had_room = 0  # how many counts in a row have found enough
        self._search: Search | None = None
        self._retries_left = _MAX_CHILD_RETRIES

    def renew_search_budget(self) -> None:
        """Placements until the next call share one budget for searching, and are greedy once it is spent."""
        self._search, self._retries_left = None, _MAX_CHILD_RETRIES
        self.evaluator.forget_verdicts()

    def place(self, unit: Unit, rows: Ints | None = None, *, minimal: bool = False) -> bool:
        """Adds enough of the unit's pods to the snapshot, or leaves it as it was.

        It adds every further pod that fits too, unless `minimal`.
        """
        self.gave_up = False
        if unit.group is None:
            if (row := self.choose_row(unit.pods[0], rows)) is not None:
                self.evaluator.place(unit.pods[0], row)
            return row is not None
        unit = unit if unit.need else unit.needing(1)
        if not (unit.children or self._generators_for(unit)):
            return self._fill(unit, rows, unit.min_pods, minimal)  # There is one placement to try.
        return next(self._placements(unit, rows, minimal), False)

    def try_out(self, unit: Unit, rows: Ints | None = None) -> list[PlacedPod] | None:
        """A minimal placement, without leaving it in the snapshot."""
        mark = self._snapshot.mark()
        placement = self._snapshot.added_since(mark) if self.place(unit, rows, minimal=True) else None
        self._snapshot.rollback(mark)
        return placement

    def capacities(self, unit: Unit, rows: Ints | None) -> list[tuple[int, Ints]]:
        """For each kind of waiting pod: how many wait, and how many each row takes at most."""
        return [(len(kind), self.evaluator.capacity(kind[0], rows)) for kind in self.kinds_of(unit.pods)]

    def kinds_of(self, pods: list[Pod]) -> list[list[Pod]]:
        """Sorts pods into lists of interchangeable ones. Those with a nominated node come first.

        Labels set pods apart only where a rule reads them: an index label does not split a Job.
        """
        if len(pods) == 1:
            return [pods]
        first, repelling = pods[0].shape, self._snapshot.kinds.repelling_keys
        shapes, sampled = shapes_of(pods), representatives(pods)
        if 0 < len(nominated := [pod for pod in sampled if pod.nominated_node]) < len(sampled):
            pods = nominated + [pod for pod in pods if not pod.nominated_node]
        may_differ = first.has_pod_rules or first.has_claims or self.evaluator.plugins.read_anything
        if len(shapes) == 1 and not (may_differ or repelling):
            return [pods]
        selectors = []
        for shape in shapes:
            if shape.has_pod_rules:
                selectors += [rule.selector for rule in shape.affinity + shape.anti_affinity]
                selectors += [rule.selector for rule in shape.spread]
        own = {term.key for selector in selectors for term in selector or ()}
        kinds: dict[object, list[Pod]] = {}
        for pod in pods:
            read = (
                [item for item in pod.labels.items() if item[0] in own or item[0] in repelling]
                if own or repelling
                else ()
            )
            signature = self.evaluator.signature(pod)
            kinds.setdefault((signature, frozenset(read)) if read else signature, []).append(pod)
        return list(kinds.values())

    def depends_on_other_nodes(self, kinds: list[list[Pod]]) -> bool:
        """Whether a pod on any node may keep one of these off another."""
        return any(self.evaluator.cluster_filters(kind[0]) for kind in kinds)

    def hardest_first(self, pods: list[Pod], rows: Ints | None) -> list[list[Pod]]:
        kinds = self.kinds_of(pods)
        if len(kinds) > 1:
            kinds.sort(key=lambda kind: int(self.evaluator.capacity(kind[0], rows).sum()))
        return kinds

    def place_greedily(self, kinds: list[list[Pod]], rows: Ints | None, limit: int) -> list[Pod]:
        """Each pod on its best node, until `limit` are placed. Returns those that were not."""
        evaluator = self.evaluator
        if len(kinds) == 1:
            if limit and evaluator.is_run(run := subset_of(kinds[0], kinds[0][:limit])):
                return kinds[0][evaluator.place_run(run, rows) :]
            for index, pod in enumerate(kinds[0]):
                if index == limit or (row := self.choose_row(pod, rows)) is None:
                    return kinds[0][index:]
                if index == 0:
                    evaluator.expect(pod, min(len(kinds[0]), limit))
                evaluator.place(pod, row)
            return []
        done = [0] * len(kinds)
        while True:
            before = limit
            for index, kind in enumerate(kinds):
                for pod in kind[done[index] : done[index] + limit]:
                    row = self.choose_row(pod, rows)
                    if row is None:
                        break
                    evaluator.place(pod, row)
                    done[index] += 1
                    limit -= 1
            # A member that waited for another's affinity or spreading gets another turn.
            if limit in (0, before):
                return [pod for kind, count in zip(kinds, done, strict=True) for pod in kind[count:]]

    def choose_row(self, pod: Pod, rows: Ints | None = None) -> int | None:
        if pod.nominated_node:
            row = self._snapshot.row_of.get(pod.nominated_node)
            if row is not None and (rows is None or row in rows) and self.evaluator.fits_on(pod, row):
                return row
        return self.evaluator.best_row(pod, rows)

    def score_placements(self, candidates: Candidates) -> Ints:
        """The weighted sum of the PlacementScore plugins' scores."""
        self.generated += len(candidates.codes)
        scores = np.zeros(len(candidates.codes))
        for plugin, weight in self.profile.placement_scorers:
            scores += weight * plugin.score_placements(candidates)
        return scores

    def _generators_for(self, unit: Unit) -> list[PlacementGenerate]:
        return [plugin for plugin in self.profile.placement_generators if plugin.narrows(unit)]

    def _placements(self, unit: Unit, rows: Ints | None, minimal: bool) -> Iterator[bool]:
        """Yields with a placement in the snapshot; going on takes it back and tries the next domain."""
        mark = self._snapshot.mark()
        constrained = bool(unit.required_topology or unit.preferred_topology)
        generators = self._generators_for(unit)
        # A domain that holds every waiting pod beats a tighter one that holds only the minimum.
        everything = constrained and not minimal and len(unit.pods) > unit.min_pods
        for wanted in (len(unit.pods), unit.min_pods) if everything else (unit.min_pods,):
            for scope in self._scopes(unit, rows, wanted, generators):
                if self._fill(unit, scope, wanted, minimal):
                    self.feasible += constrained
                    yield True
                else:
                    self.infeasible += constrained
                self._snapshot.rollback(mark)

    def _scopes(
        self, unit: Unit, rows: Ints | None, wanted: int, generators: Sequence[PlacementGenerate]
    ) -> Iterator[Ints | None]:
        """Each generator narrows the placements of the one before it."""
        if not generators:
            yield rows
            return
        for scope in generators[0].placements(unit, rows, wanted, self):
            yield from self._scopes(unit, scope, wanted, generators[1:])

    def _fill(self, unit: Unit, rows: Ints | None, wanted: int, minimal: bool) -> bool:
        large = wanted > _COUNT_FIRST_ABOVE
        counted = large and (self._had_room < _TRY_FIRST_AFTER or bool(unit.children))
        if counted and not self._has_room(unit, rows, wanted):
            return False
        if unit.children:
            return self._fill_composite(unit, rows, minimal)
        mark = self._snapshot.mark()
        kinds = self.hardest_first(unit.pods, rows)
        left = self.place_greedily(kinds, rows, wanted if minimal else len(unit.pods))
        if len(unit.pods) - len(left) >= wanted:
            return True
        self._snapshot.rollback(mark)
        if large and not counted and not self._has_room(unit, rows, wanted):
            return False
        if len(left) == len(unit.pods):
            return False  # Not one pod fits by itself.
        found = self._search_for(kinds, rows, wanted)
        self.gave_up |= found is SearchResult.GAVE_UP
        return found is SearchResult.PLACED

    def _has_room(self, unit: Unit, rows: Ints | None, wanted: int) -> bool:
        """By an upper bound."""
        room = 0
        for kind in self.kinds_of(unit.pods):
            room += min(len(kind), int(np.add.reduce(self.evaluator.capacity(kind[0], rows))))
        self._had_room = self._had_room + 1 if room >= wanted else 0
        return room >= wanted

    def _fill_composite(self, unit: Unit, rows: Ints | None, minimal: bool) -> bool:
        mark = self._snapshot.mark()
        spare_pods = not minimal and len(unit.pods) > unit.min_pods
        # One child's spare pods may take the room that another needs, so the second try leaves them out.
        for minimal_now in (False, True) if spare_pods else (minimal,):
            if self._fill_children(unit, rows, minimal_now):
                return True
            self._snapshot.rollback(mark)
        needed = [child for child in unit.children if child.need]
        if sum(self._fits_alone(child, rows) for child in needed) < unit.need:
            return False
        if len(needed) == 1 or unit.need == 1:
            return False
        # Treated as one flat gang, the children can be proved not to fit, or be packed together.
        pods = [pod for child in needed for pod in child.pods]
        found = self._search_flat(pods, rows, unit.min_pods)
        flat = not any(below.required_topology for child in needed for below in child.walk())
        if found is SearchResult.PLACED and flat and unit.min_pods == len(pods):
            return True
        self.gave_up |= found is not SearchResult.CANNOT_FIT
        return False

    def _fill_children(self, unit: Unit, rows: Ints | None, minimal: bool) -> bool:
        """Depth first: each child takes its next placement, or is left out if the others suffice."""
        children = sorted(unit.children, key=lambda child: not child.need)
        counted_from = [0] * (len(children) + 1)
        for index in reversed(range(len(children))):
            counted_from[index] = counted_from[index + 1] + bool(children[index].need)
        stack = [(0, self._options(children[0], rows, minimal))]
        while stack:
            before, options = stack[-1]
            placed = next(options, None)
            if placed is None:
                stack.pop()
                self._retries_left -= 1
                if self._retries_left < 0:
                    self.gave_up = True
                    return False
                continue
            position = len(stack)
            count = before + (placed and bool(children[position - 1].need))
            if count + counted_from[position] < unit.need:
                continue
            if position == len(children) or (minimal and count >= unit.need):
                return True
            stack.append((count, self._options(children[position], rows, minimal)))
        return False

    def _options(self, child: Unit, rows: Ints | None, minimal: bool) -> Iterator[bool]:
        yield from self._placements(child if child.need else child.needing(1), rows, minimal)
        yield False

    def _fits_alone(self, child: Unit, rows: Ints | None) -> bool:
        """False only if the child is sure not to fit, whatever its siblings do."""
        if any(pod.shape.affinity or pod.shape.spread for pod in child.pods):
            return True
        mark = self._snapshot.mark()
        fits = next(self._placements(child, rows, True), False)
        self._snapshot.rollback(mark)
        return fits

    def _search_flat(self, pods: list[Pod], rows: Ints | None, wanted: int) -> SearchResult:
        kinds, mark = self.hardest_first(pods, rows), self._snapshot.mark()
        if len(pods) - len(self.place_greedily(kinds, rows, wanted)) >= wanted:
            return SearchResult.PLACED
        self._snapshot.rollback(mark)
        return self._search_for(kinds, rows, wanted)

    def _search_for(self, kinds: list[list[Pod]], rows: Ints | None, wanted: int) -> SearchResult:
        self._search = self._search or Search(self.evaluator)
        return self._search.place(kinds, rows, wanted)
