"""What a plugin is told of pods that come and go, the queue sorted again, and scores that are not valid."""

import asyncio

import pytest

from muster.experiments.scenario.loading import load_scenario
from muster.experiments.scenario.runner import simulate
from muster.plugins import FollowPods, QueueSort, Reads, Score
from muster_core.model import resources
from muster_core.rpc.virtual_loop import EPOCH_S
from tests.queues import queued as under_queue
from tests.scheduler.framework.test_plugins import enabling
from tests.support import (
    GPU,
    ROOT,
    bound,
    condition,
    gang,
    node,
    pod,
    pods,
    simulated,
    simulation,
    sleep_until,
)

EXAMPLE = ROOT / "examples" / "least-attained-service" / "scenario.yaml"
TOLD = {}


class Diary(FollowPods):
    name = "Diary"

    def pod_bound(self, pod, team, now_s):
        TOLD.setdefault(self, []).append(("bound", pod.name, team, pod.requests[GPU], round(now_s - EPOCH_S)))

    def pod_ended(self, pod, team, now_s):
        TOLD[self].append(("ended", pod.name, team, pod.phase, round(now_s - EPOCH_S)))


class Turnabout(QueueSort):
    """By name, and after 30 s the other way round."""

    name = "Turnabout"
    sign = 1

    def sort_again(self, now_s):
        before, self.sign = self.sign, -1 if now_s > EPOCH_S + 30 else 1
        return self.sign != before

    def sort_key(self, entry):
        assert entry.team == "default" and len(entry.waiting) == entry.pods
        return (self.sign * int(entry.key[-1]),)


class Sour(Score):
    name = "Sour"

    def score(self, pod, nodes):
        return nodes.map_label("sour", lambda value: -900 if value else 50)


class SourOnNodes(Sour):
    reads = Reads.NODES


class SourOnRoom(Sour):
    reads = Reads.ROOM


@simulated
async def test_the_queue_and_the_scheduler_are_told_once_of_each_pod_that_is_bound_or_ends():
    TOLD.clear()
    async with simulation(scheduling=enabling(f"{__name__}:Diary")) as sim:
        queued = pod("b", labels={"kueue.x-k8s.io/queue-name": "search"})
        await sim.client.create(node("n", 3), pod("a", 2, run_for="10s"), queued, pod("never", 9))
        await sleep_until(20)
        await sim.client.delete(resources.PODS, "default/b")
        await sim.client.delete(resources.PODS, "default/never")
        await asyncio.sleep(5)
    told = [
        ("bound", "a", "default", 2, 0),
        ("bound", "b", "search", 1, 0),
        ("ended", "a", "default", "Succeeded", 10),
        ("ended", "b", "search", "Running", 20),
    ]
    assert list(TOLD.values()) == [told, told]


@pytest.mark.parametrize(
    "settings",
    [{}, {"reserveAfter": None}, {"order": "fifo"}],
    ids=["reserving", "not reserving", "strict"],
)
@pytest.mark.parametrize("cpus", [[1] * 6, range(1, 7)], ids=["equal gangs", "gangs that differ"])
@simulated
async def test_gangs_that_wait_take_the_order_that_their_plugin_has_changed_to(cpus, settings):
    scheduling = enabling(f"{__name__}:Turnabout") | {k: v for k, v in settings.items() if k != "order"}
    async with simulation(scheduling=scheduling, queue={"order": settings.get("order", "priority")}) as sim:
        await sim.client.create(node("n", 2), pod("first-0", 2, run_for="60s"))
        await asyncio.sleep(1)
        for index, cpu in enumerate(cpus, 1):
            await sim.client.create(*gang(f"g{index}", 2, cpu=cpu, run_for="20s"))
        started = []
        for time_s in (70, 90, 110):
            await sleep_until(time_s)
            started += sorted({name[:2] for name in await bound(sim, "g")} - set(started))
        assert started == ["g6", "g5", "g4"]


def test_the_least_attained_service_example_passes_and_fails_without_its_plugin():
    assert simulate(load_scenario(EXAMPLE)).ok
    assert simulate(load_scenario(EXAMPLE, changes={"scheduling.configuration": None})).unmet


@pytest.mark.parametrize("plugin", ["Sour", "SourOnNodes", "SourOnRoom"])
@simulated
async def test_a_negative_score_is_an_error_that_names_the_plugin(plugin):
    async with simulation(scheduling=enabling(f"{__name__}:{plugin}")) as sim:
        await sim.client.create(node("sweet"), node("sour", labels={"sour": "yes"}), *gang("g", 2))
        await asyncio.sleep(1)
        found = condition((await pods(sim))["g-0"], "PodScheduled")
        assert found["reason"] == "SchedulerError"
        assert 'plugin "Sour" returned the invalid score -900' in found["message"]
        await sim.client.inspect("scheduler-0", "explain", f"{resources.POD_GROUPS}/default/g")
        await sim.client.patch(resources.NODES, "sour", {"metadata": {"labels": {"sour": None}}})
        await asyncio.sleep(15)
        assert sorted((await bound(sim)).values()) == ["sour", "sweet"]


@simulated
async def test_a_plugin_file_may_have_a_dataclass_with_postponed_annotations(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from __future__ import annotations\n"
        "from dataclasses import dataclass\n"
        "from muster.plugins import PreEnqueue\n"
        "@dataclass\n"
        "class Note:\n"
        "    text: str = 'not today'\n"
        "class Mine(PreEnqueue):\n"
        "    name = 'Mine'\n"
        "    def pre_enqueue(self, pod):\n"
        "        return Note().text\n"
    )
    async with simulation(scheduling=enabling(f"{tmp_path}/mine.py:Mine")) as sim:
        await sim.client.create(node("n"), pod("p"))
        await asyncio.sleep(2)
        assert "not today" in condition((await pods(sim))["p"], "PodScheduled")["message"]


def volcano_gang(**spec):
    group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": "g"}}
    return [
        group | {"spec": {"minMember": 1} | spec},
        pod("g-0", annotations={"scheduling.k8s.io/group-name": "g"}),
    ]


@pytest.mark.parametrize(
    ("manifests", "team"),
    [
        ([under_queue(gang("g", 1)[0], "search"), gang("g", 1)[1]], "search"),
        ([under_queue(gang("g", 1)[0], "search"), under_queue(gang("g", 1)[1], "ads")], "ads"),
        (volcano_gang(queue="vision"), "vision"),
        ([pod("g-0", annotations={"scheduling.volcano.sh/queue-name": "vision"})], "vision"),
        (gang("g", 1), "default"),
    ],
)
@simulated
async def test_a_pods_team_is_the_queue_that_it_or_its_group_names(manifests, team):
    TOLD.clear()
    async with simulation(scheduling=enabling(f"{__name__}:Diary")) as sim:
        await sim.client.create(node("n"), *manifests)
        await asyncio.sleep(2)
    assert [told[0][:3] for told in TOLD.values()] == [("bound", "g-0", team)] * 2
