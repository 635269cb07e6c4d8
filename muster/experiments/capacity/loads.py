"""A scenario or a trace, ready to be run with its pool at any size."""

import dataclasses
import math
import tempfile
from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from muster.client.manifests import items_of, read_items
from muster.experiments.capacity.points import Sample, sample_of
from muster.experiments.capacity.pools import ConfiguredPool, ListedPool
from muster.experiments.load.gangs import Gangs
from muster.experiments.load.synthetic import draw_jobs
from muster.experiments.results.collector import UNCLASSED
from muster.experiments.results.records import JobRecord
from muster.experiments.scenario.format import Scenario
from muster.experiments.scenario.measuring import simulate_and_measure
from muster.experiments.traces.fit import FreeCapacity
from muster.experiments.traces.loading import Site
from muster.experiments.traces.plan import NothingFits, Replay, settings_of, site_of
from muster.experiments.traces.replay import replay
from muster.experiments.traces.trace import GPU
from muster.inputs.cluster_config import BUILT_IN_POOLS
from muster.inputs.documents import brief, nearest, to_plain
from muster_core.config import NodePool
from muster_core.model.errors import BadInput
from muster_core.model.node import parse_node
from muster_core.model.quantity import amounts
from muster_core.model.resources import Manifest
from muster_core.model.secrets import without_secrets

_MOST_SPLITS = 8192


class ScenarioLoad:
    def __init__(
        self,
        scenario: Scenario,
        pool: str | None,
        price: float | None,
        job_class: str | None,
        *,
        has_dump: bool,
    ) -> None:
        """A dump is the first of the scenario's manifests."""
        self.name = scenario.name
        # Expectations were written for one size.
        steps = [replace(step, expect=[]) for step in scenario.timeline]
        check = False if scenario.check is None and scenario.jobs else scenario.check
        self._scenario = replace(scenario, expect=[], timeline=steps, check=check)
        self._classes = [one.name for one in scenario.jobs] + [one.name for one in scenario.gangs]
        self._only = _known_class(job_class, [*self._classes, UNCLASSED])
        self._daemons: tuple[str, ...] = ()  # how the names of their pods start
        self.pool: ConfiguredPool | ListedPool
        if has_dump:
            items = read_items([str(scenario.manifests[0])])
            self.pool = ListedPool(
                pool, [item.manifest for item in items], scenario.cluster.topology.levels, price
            )
            sets = (item for item in items if item.manifest["kind"] == "DaemonSet")
            self._daemons = tuple(f"{item.key.removeprefix('default/')}-" for item in sets)
        else:
            pools = scenario.cluster.node_pools
            self.pool = ConfiguredPool.named(pool, BUILT_IN_POOLS if pools is None else pools, price)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(without_secrets(to_plain(self._scenario)))

    def explain(self, size: int, seed: int) -> Sample:
        """Only a run that keeps its history is told why its pods wait."""
        return self._run(replace(self._scenario, check=True), size, seed)

    def run(self, size: int, seed: int) -> Sample:
        return self._run(self._scenario, size, seed)

    def _run(self, scenario: Scenario, size: int, seed: int) -> Sample:
        if isinstance(self.pool, ConfiguredPool):
            scenario = replace(scenario, cluster=replace(scenario.cluster, node_pools=self.pool.at(size)))
            return sample_of(simulate_and_measure(scenario, seed), self._counts)
        with tempfile.TemporaryDirectory(prefix="muster-capacity-") as folder:
            dump = Path(folder, "dump.json")
            dump.write_bytes(msgspec.json.encode({"kind": "List", "items": self.pool.at(size)}))
            scenario = replace(scenario, manifests=[str(dump), *scenario.manifests[1:]])
            return sample_of(simulate_and_measure(scenario, seed), self._counts)

    def never_fitting(self, seed: int) -> str:
        """Why over 5% of the jobs fit no size, if that is plain without a run."""
        scenario, pool = self._scenario, self.pool
        if scenario.manifests or any(step.apply or step.patch for step in scenario.timeline):
            return ""  # Those may bring nodes, or more jobs.
        if not isinstance(pool, ConfiguredPool) or any(one.devices for one in pool.pools):
            return ""
        gangs = [(job.job_class, job.gang) for job in draw_jobs(scenario.jobs, seed, scenario.rate_scale)]
        gangs += [(one.name, one) for one in scenario.gangs for _ in range(one.count)]
        gangs = [(name, _least_of(gang)) for name, gang in gangs if self._only in (None, name)]
        pools = pool.at(pool.zones * max((gang.size for _, gang in gangs), default=0))
        nodes: list[Manifest] = [node | {"spec": {}} for node in _at_their_largest(pools)]
        return _never_fitting(gangs, FreeCapacity(map(parse_node, nodes), ()))

    def _counts(self, job: JobRecord) -> bool:
        """Under a load of its own, the pods that a dump has pending are scenery."""
        if job.job_class == UNCLASSED and job.name.startswith(self._daemons):
            return False
        if self._only is not None:
            return job.job_class == self._only
        return job.job_class != UNCLASSED or not (self._classes and isinstance(self.pool, ListedPool))


class TraceLoad:
    def __init__(self, plan: Replay, pool: str | None, price: float | None, job_class: str | None) -> None:
        self.name = plan.trace.source
        config, site = settings_of(plan), site_of(plan)
        self.settings = {"format": plan.trace.format, "policy": plan.policy, "cluster": to_plain(config)}
        changes = {path: value for path, value in plan.changes.items() if "nodePools" not in path}
        self._plan = dataclasses.replace(plan, site=site, changes=changes)
        self._only = _known_class(job_class, dict.fromkeys(job.job_class for job in plan.trace.jobs))
        self.pool: ConfiguredPool | ListedPool
        if site.pools:
            self.pool = ConfiguredPool.named(pool, site.pools, price)
        else:
            objects = [item.manifest for item in site.dump] or site.nodes
            self.pool = ListedPool(pool, objects, config.topology.levels, price)

    def run(self, size: int, seed: int) -> Sample:
        """A replay skips the jobs that are too large for its nodes. Here they wait for ever."""
        trace = self._plan.trace
        wanted = Counter(job.job_class for job in trace.jobs if self._only in (None, job.job_class))
        try:
            run = replay(dataclasses.replace(self._plan, site=self._site(size)), seed)
        except NothingFits as error:
            sample = Sample([math.inf] * wanted.total(), list(wanted.elements()), notes=(str(error),))
        else:
            left_out = wanted - Counter(job.job_class for job in run.jobs)
            sample = sample_of(run, lambda job: job.job_class in wanted, left_out.elements())
        largest = max(_most_pods(job.gang, job.gang.name in trace.totals) for job in trace.jobs)
        return dataclasses.replace(sample, nodes_for_all=sample.nodes_for_all + largest)

    def never_fitting(self, seed: int) -> str:
        trace, pool = self._plan.trace, self.pool
        if not isinstance(pool, ConfiguredPool) or any(one.devices for one in pool.pools):
            return ""
        gangs = [(job.job_class, job.gang) for job in trace.jobs if self._only in (None, job.job_class)]
        ample = pool.zones * max(_most_pods(gang, gang.name in trace.totals) for _, gang in gangs)
        room = FreeCapacity(map(parse_node, _at_their_largest(pool.at(ample))), ())
        return _never_fitting(
            [(name, room.split(gang) if gang.name in trace.totals else gang) for name, gang in gangs], room
        )

    def _site(self, size: int) -> Site:
        site = self._plan.site
        if isinstance(self.pool, ConfiguredPool):
            return Site.of_pools(site.description, self.pool.at(size))
        objects = self.pool.at(size)
        nodes = [one for one in objects if one["kind"] == "Node"]
        return Site(
            site.description, nodes, items_of(deepcopy(objects), site.description) if site.dump else []
        )


def _known_class(name: str | None, known: Iterable[str]) -> str | None:
    if name is not None and name not in (classes := list(known)):
        raise BadInput(f"--class: there is no class {brief(name)}; {nearest(name, classes)}")
    return name


def _least_of(gang: Gangs) -> Gangs:
    """What must fit for it to start. `podSpec` is left out, along with the nodes' taints."""
    size = 1 if gang.lone or gang.min_count == 0 else gang.minimum
    return replace(
        gang, size=size, requests={} if "containers" in gang.pod_spec else gang.requests, pod_spec={}
    )


def _most_pods(gang: Gangs, is_total: bool) -> int:
    """A job that is still to be split needs no more pods than it has GPUs or, without those, CPUs."""
    if not is_total:
        return gang.size
    total = amounts(gang.requests)
    return max(gang.size, min(total.get(GPU) or total.get("cpu", 0) // 1000, _MOST_SPLITS))


def _at_their_largest(pools: list[NodePool]) -> list[Manifest]:
    return Site.of_pools("", pools).largest()


def _never_fitting(gangs: list[tuple[str, Gangs]], room: FreeCapacity) -> str:
    unfit = [(name, gang) for name, gang in gangs if not room.holds(gang)]
    if len(unfit) <= len(gangs) * 0.05:
        return ""
    name, gang = unfit[0]
    requests = ", ".join(f"{amount} {resource}" for resource, amount in gang.requests.items())
    if not room.holds(replace(gang, size=1, required_topology="")):
        why = f"a pod asks for {requests}, which no node offers"
    elif room.holds(replace(gang, required_topology="")):
        why = f"no one {gang.required_topology} holds {gang.size:,} pods of {requests}"
    else:
        why = f"{gang.size:,} pods of {requests} need more nodes of another pool"
    return f"{len(unfit):,} of {len(gangs):,} jobs can never start. In the class {brief(name)}, {why}"
