"""Profiles, users' plugins, and what runs outside the cycle."""

import asyncio
from importlib.metadata import EntryPoint

import pytest

from muster.inputs.cluster_config import load_config, node_manifests
from muster.plugins import Bind, Permit, PlacementScore, Reserve
from muster.runtime.simulation import Simulation
from muster_core.model.errors import BadInput
from scheduler import configuration
from tests.scheduler.bench import Workbench, placed
from tests.scheduler.placement.test_topology import RACK, by_rack, racks
from tests.support import ROOT, bound, condition, gang, node, pod, pods, simulated, simulation


def profiles(*items):
    document = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": list(items),
    }
    return {"configuration": document}


def enabling(name, point="multiPoint", **more):
    return profiles({"plugins": {point: {"enabled": [{"name": name}], **more}}})


class SlowBinder(Bind):
    name = "SlowBinder"

    async def bind(self, plan, commit):
        await asyncio.sleep(60 if plan.entry.endswith("/slow") else 0)
        return await commit(plan)


class SlowPermit(Permit):
    name = "SlowPermit"

    async def permit(self, pod, node):
        await asyncio.sleep(60 if pod.name.startswith("slow") else 0)


class Quota(Reserve, Permit):
    """Two pods at most; the first attempt is turned away at Permit."""

    name = "Quota"

    def __init__(self, args):
        self.held, self.refused = set(), False

    def reserve(self, pod, node):
        self.held.add(pod.uid)
        return "over quota" if len(self.held) > 2 else None

    def unreserve(self, pod, node):
        self.held.discard(pod.uid)

    async def permit(self, pod, node):
        first, self.refused = not self.refused, True
        return "not yet" if first else None


class Roomiest(PlacementScore):
    name = "Roomiest"

    def score_placements(self, candidates):
        return 100 * candidates.capacity / candidates.capacity.max()


@pytest.mark.parametrize("plugin", ["SlowBinder", "SlowPermit"])
@simulated
async def test_one_gangs_slow_binding_does_not_stop_the_next_gangs_cycle(plugin):
    async with simulation(scheduling=enabling(f"{__name__}:{plugin}")) as sim:
        await sim.client.create(node("a", 2), node("b", 2), *gang("slow", 2))
        await asyncio.sleep(1)
        await sim.client.create(*gang("next", 2), pod("no-room"))
        await asyncio.sleep(1)
        assert sorted(await bound(sim)) == ["next-0", "next-1"]
        await asyncio.sleep(60)
        assert sorted(await bound(sim)) == ["next-0", "next-1", "slow-0", "slow-1"]


@simulated
async def test_a_rejection_at_reserve_or_permit_unreserves_the_whole_gang():
    async with simulation(scheduling=enabling(f"{__name__}:Quota")) as sim:
        await sim.client.create(node("n", 8), *gang("big", 3))
        await asyncio.sleep(1)
        assert condition((await pods(sim))["big-0"], "PodScheduled")["message"] == "over quota"
        await sim.client.create(*gang("small", 2))
        await asyncio.sleep(0.5)
        assert condition((await pods(sim))["small-1"], "PodScheduled")["message"] == "not yet"
        await asyncio.sleep(5)
        assert sorted(await bound(sim)) == ["small-0", "small-1"]


@simulated
async def test_the_worked_example():
    config = load_config(ROOT / "examples" / "plugin" / "cluster.yaml")
    async with Simulation(config, 0) as sim:
        await sim.client.apply(*node_manifests(config))
        await sim.client.create(pod("a"), pod("b"), pod("c"))
        await asyncio.sleep(1)
        assert await bound(sim) == {"a": "cool-0", "b": "warm-0"}
        assert "1 node(s) were too hot" in condition((await pods(sim))["c"], "PodScheduled")["message"]


def test_a_placement_scorer_comes_from_an_entry_point(monkeypatch):
    point = EntryPoint("Roomiest", f"{__name__}:Roomiest", configuration.ENTRY_POINT_GROUP)
    monkeypatch.setattr(
        configuration,
        "entry_points",
        lambda group, name: [point] * ((group, name) == (point.group, point.name)),
    )
    scheduling = enabling("Roomiest", "placementScore", disabled=[{"name": "*"}])
    bench = Workbench(
        *racks({"a/snug": [2], "a/big": [8]}), *gang("g", 2, topology=RACK), scheduling=scheduling
    )
    assert by_rack(bench.attempt_group("g")) == {"a-big": 2}


def test_placement_generators_narrow_each_other():
    nodes = [
        node(name, gpus, labels={RACK: "r", "pool": name[0]})
        for name, gpus in (("a0", 2), ("b0", 1), ("b1", 2))
    ]
    bench = Workbench(
        *nodes, *gang("g", 3, topology=RACK), scheduling=enabling("NodePoolPlacement", "placementGenerate")
    )
    assert set(placed(bench.attempt_group("g")).values()) == {"b0", "b1"}


def strategy(kind, **more):
    scoring = {"type": kind, "resources": [{"name": "nvidia.com/gpu", "weight": 1}], **more}
    return {"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": scoring}}]}


@pytest.mark.parametrize(
    ("profile", "nodes_used"),
    [
        (strategy("LeastAllocated"), 2),
        (strategy("MostAllocated"), 1),
        (
            strategy(
                "RequestedToCapacityRatio",
                requestedToCapacityRatio={
                    "shape": [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]
                },
            ),
            1,
        ),
    ],
)
def test_each_scheduler_name_has_its_own_profile(profile, nodes_used):
    scheduling = profiles({}, {"schedulerName": "other", **profile})
    bench = Workbench(node("a", 4), node("b", 4), *gang("g", 4, schedulerName="other"), scheduling=scheduling)
    assert len(set(placed(bench.attempt_group("g")).values())) == nodes_used


def test_a_disabled_filter_no_longer_applies():
    scheduling = profiles({"plugins": {"filter": {"disabled": [{"name": "TaintToleration"}]}}})
    tainted = node("n", taints=[{"key": "k", "effect": "NoSchedule"}])
    assert placed(Workbench(tainted, pod("p")).attempt_pod("p")) == {}
    assert placed(Workbench(tainted, pod("p"), scheduling=scheduling).attempt_pod("p")) == {"p": "n"}


def test_image_locality_prefers_the_node_with_the_image():
    warm = node("warm")
    warm["status"]["images"] = [{"names": ["worker:latest"], "sizeBytes": 900 * 2**20}]
    assert placed(Workbench(node("cold"), warm, pod("p")).attempt_pod("p")) == {"p": "warm"}


def test_the_default_constraints_spread_the_pods_of_a_service():
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}
    manifests = [
        node("big", cpu=1000),
        node("small", cpu=2),
        *gang("g", 2, gpus=0, cpu=0.1, labels={"app": "web"}),
    ]
    assert set(placed(Workbench(*manifests).attempt_group("g")).values()) == {"big"}
    assert set(placed(Workbench(service, *manifests).attempt_group("g")).values()) == {"big", "small"}


@pytest.mark.parametrize(
    ("scheduling", "message"),
    [
        (enabling("NodeAfinity"), "unknown plugin 'NodeAfinity' \\(did you mean \"NodeAffinity\""),
        (enabling("NodeAffinity", "filtre"), "unknown extension point 'filtre'"),
        (enabling("no.such.module:Plugin"), "cannot load plugin"),
        (enabling("json:loads"), "not a plugin class"),
        (enabling(f"{__name__}:Quota", "filter"), "cannot run at filter"),
        (profiles(strategy("Fullest")), "'Fullest' is not one of"),
        (profiles({}, {}), "same schedulerName"),
        (profiles({"plugins": {"bind": {"disabled": [{"name": "*"}]}}}), "bind needs a plugin"),
        ({"configuration": {"apiVersion": "v1", "kind": "Pod"}}, "apiVersion"),
    ],
)
def test_a_wrong_configuration_is_refused_with_its_cause(scheduling, message):
    with pytest.raises(BadInput, match=message):
        Workbench(scheduling=scheduling)
