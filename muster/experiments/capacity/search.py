"""The search over sizes and seeds, and what it found."""

import math
from collections.abc import Callable
from functools import partial
from importlib import metadata
from itertools import product
from typing import Any

from muster.experiments.capacity.loads import ScenarioLoad, TraceLoad
from muster.experiments.capacity.points import Point, Sample
from muster.experiments.capacity.pools import ConfiguredPool
from muster.experiments.capacity.sizes import Bounds, more_cannot_help, next_sizes
from muster.experiments.results import text
from muster.experiments.results.summary import FORMAT_VERSION
from muster.inputs.cluster_config import MAX_NODES
from muster.inputs.documents import brief
from muster.runtime.workers import Workers
from muster_core.model.errors import BadInput

_MAX_SIZES_AT_ONCE = 8
_WAITED_FOR = {
    "submit": "their own members to be created",
    "gated": "quota, a scheduling gate or the rest of their gang",
    "permit": "the rest of their gang, at Permit",
    "preemption": "their victims to stop",
}


class CapacitySearch:
    def __init__(
        self, load: ScenarioLoad | TraceLoad, target_s: float, seeds: range, max_nodes: int | None
    ) -> None:
        self.load = load
        self.target_s = target_s
        self.seeds = seeds
        pool = load.pool
        most = MAX_NODES - pool.others
        if max_nodes is not None and not max(pool.least, 1) <= max_nodes <= most:
            raise BadInput(
                f"--max-nodes: invalid value {max_nodes}: expected {max(pool.least, 1):,} to {most:,}"
            )
        self._bounds = Bounds(pool.least, pool.size, max_nodes or most, pool.zones)
        self._points: dict[int, Point] = {}
        self._hopeless = ""  # why, if that was plain without a run
        self._never_start: tuple[str, ...] = ()  # notes that say why
        self.runs = 0
        self.interrupted = False

    def run(self, workers: Workers, say: Callable[[str], None]) -> None:
        """When interrupted, it keeps the sizes whose seeds had all finished."""
        at_once = min(max(workers.width // len(self.seeds), 1), _MAX_SIZES_AT_ONCE)
        try:
            self._hopeless = self.load.never_fitting(self.seeds[0])
            while not self._hopeless and (sizes := next_sizes(self._points, self._bounds, at_once)):
                self._try(sizes, workers, say)
            self._find_why_jobs_never_start(workers)
        except KeyboardInterrupt:
            if not self._points:
                raise
            self.interrupted = True

    def _try(self, sizes: list[int], workers: Workers, say: Callable[[str], None]) -> None:
        trials = list(product(sizes, self.seeds))
        planned = self.runs + len(trials)
        samples: dict[int, dict[int, Sample]] = {size: {} for size in sizes}
        for index, sample in workers.run(partial(_run, self.load, *trial) for trial in trials):
            size, seed = trials[index]
            if not sample.waits_s:
                raise BadInput(
                    f"{self.load.name}: no job waits for a node with seed {seed}, so no size is needed"
                )
            self.runs += 1
            say(f"run {self.runs} of {planned} so far: {text.counted(size, 'node')}, seed {seed}")
            samples[size][seed] = sample
            if len(samples[size]) == len(self.seeds):
                self._points[size] = Point(size, [samples[size][one] for one in self.seeds], self.target_s)

    def _find_why_jobs_never_start(self, workers: Workers) -> None:
        if self._points and self.best is None and (point := self.curve[-1]).p95_s == math.inf:
            worst = point.by_seed_s.index(math.inf)
            self._never_start = point.samples[worst].notes[-2:]
            if isinstance(self.load, ScenarioLoad) and more_cannot_help(self._points, self._bounds):
                ((_, sample),) = workers.run([partial(self.load.explain, point.nodes, self.seeds[worst])])
                self._never_start = sample.notes[-1:]

    @property
    def curve(self) -> list[Point]:
        return [self._points[size] for size in sorted(self._points)]

    @property
    def best(self) -> Point | None:
        """The smallest size that kept the wait."""
        return next((point for point in self.curve if point.kept), None)

    @property
    def violations(self) -> list[str]:
        return [
            f"{text.counted(point.nodes, 'node')}, {line}"
            for point in self.curve
            for sample in point.samples
            for line in sample.violations
        ]

    @property
    def ok(self) -> bool:
        return self.best is not None and not self.violations

    @property
    def headline(self) -> str:
        first, last = self.seeds[0], self.seeds[-1]
        return "virtual time, " + (
            f"seed {first}" if first == last else f"the jobs of seeds {first} to {last}"
        )

    def conclusion(self) -> str:
        pool, goal = brief(self.load.pool.name), f"a p95 wait of {text.duration(self.target_s)}"
        if (best := self.best) is None:
            tried = " that was tried" if self.interrupted else ""
            return f"No size of the pool {pool}{tried} keeps {goal}: {self.cause()}."
        nodes = text.counted(best.nodes, "node")
        cost = (
            f" The cluster then costs {text.number(best.cost_per_hour)} an hour."
            if best.cost_per_hour
            else ""
        )
        if best.nodes > self._bounds.least and best.nodes - 1 not in self._points:
            return f"The pool {pool} keeps {goal} with {nodes}, and may with fewer.{cost}"
        return f"The pool {pool} needs {nodes} to keep {goal}.{cost}"

    def cause(self) -> str:
        """Of a search that found no size."""
        if self._hopeless:
            return self._hopeless
        point, pool = self.curve[-1], self.load.pool
        ((name, _),) = point.late.most_common(1)
        late = f"{point.late.total():,} of {point.jobs:,} jobs wait longer, mostly of the class {brief(name)}"
        nodes = text.counted(point.nodes, "node")
        if not more_cannot_help(self._points, self._bounds):
            return f"with {nodes}, the most {'so far' if self.interrupted else 'allowed'}, {late}"
        sample = point.samples[0]
        scale = pool.pool.autoscale if isinstance(pool, ConfiguredPool) else None
        if point.p95_s == math.inf:
            why = f"They never start ({'; '.join(self._never_start)})"
        elif scale and scale.startup_takes + scale.startup_jitter + 2 >= self.target_s:
            why = f"New nodes take {text.duration(scale.startup_takes)} to start: raise autoscale.min"
        else:
            why = (
                f"They wait for {_WAITED_FOR.get(sample.mostly, 'another pool, for quota or for each other')}"
            )
        return f"with {nodes}, more than its jobs can fill, {late}. {why}"

    def notes(self) -> list[str]:
        if (best := self.best) is None:
            return []
        notes = list(best.samples[0].notes)
        if best.never_started:
            notes.append(
                f"at that size {best.never_started:,} of {best.jobs:,} jobs never start, which a p95 allows"
            )
        if missed := sum(wait_s > self.target_s for wait_s in best.by_seed_s):
            notes.append(f"at that size {missed} of {len(self.seeds)} seeds miss the wait by themselves")
        if worse := [point.nodes for point in self.curve if point.nodes > best.nodes and not point.kept]:
            notes.append(
                f"{worse[-1]:,} nodes missed the wait again: a longer load or more seeds have less noise"
            )
        if best.nodes == self._bounds.least > 0:
            notes.append(
                f"no smaller size was tried, because the dump's pods run on {best.nodes:,} of its nodes"
            )
        return notes

    def table(self) -> text.Table:
        def wait(seconds: float) -> str:
            return "never" if seconds == math.inf else text.duration(seconds)

        columns: dict[str, Callable[[Point], str]] = {
            "Nodes": lambda point: f"{point.nodes:,}",
            "p95 wait": lambda point: wait(point.p95_s),
            "By seed": lambda point: f"{wait(min(point.by_seed_s))} to {wait(max(point.by_seed_s))}",
            "Mean wait": lambda point: text.duration(point.mean_s),
            "Never started": lambda point: f"{point.never_started:,}",
            "Utilisation": lambda point: text.percent(point.utilisation),
            "Cost an hour": lambda point: text.number(point.cost_per_hour),
            "": lambda point: "kept" if point.kept else "missed",
        }
        if len(self.seeds) == 1:
            del columns["By seed"]
        if not any(point.never_started for point in self.curve):
            del columns["Never started"]
        if not any(point.cost_per_hour for point in self.curve):
            del columns["Cost an hour"]
        return text.Table(list(columns), [[cell(point) for cell in columns.values()] for point in self.curve])

    def to_plain(self) -> dict[str, Any]:
        best = self.best
        return {
            "formatVersion": FORMAT_VERSION,
            "version": metadata.version("muster"),
            "name": self.load.name,
            "ok": self.ok,
            "interrupted": self.interrupted,
            "pool": self.load.pool.name,
            "target_p95_wait_s": self.target_s,
            "seeds": list(self.seeds),
            "nodes": best and best.nodes,
            "cost_per_hour": best and best.cost_per_hour,
            "cause": None if best else self.cause(),
            "curve": [point.to_plain() for point in self.curve],
            "notes": self.notes(),
            "violations": self.violations,
        }


def _run(load: ScenarioLoad | TraceLoad, size: int, seed: int) -> Sample:
    try:
        return load.run(size, seed)
    except BadInput as error:
        raise BadInput(f"with {text.counted(size, 'node')} in the pool: {error}") from None
