import asyncio

import pytest

from muster.runtime.simulation import Simulation
from muster_core.config import without_heartbeats
from muster_core.model.resources import NODES, PODS, shard_of
from muster_core.rpc import operations
from muster_core.rpc.faults import CutWatch, FlapNodes, FullDisk, Kill, LagWatch, LoseNodes, Partition, Pause
from tests.support import condition, node, pod, pods, simulated, simulation, sleep_until

UNREACHABLE = "node.kubernetes.io/unreachable"
AGENT = f"nodeagent-{shard_of('n', 2)}"
ON_THE_OTHER_AGENT = next(name for name in "abcdefgh" if shard_of(name, 2) != shard_of("n", 2))


def cluster(**settings):
    return simulation(schedulers=0, nodeAgents=1, **settings)


async def health(sim, name="n"):
    found = await sim.client.get(NODES, name)
    return condition(found, "Ready")["status"], [taint["effect"] for taint in found["spec"].get("taints", ())]


async def readiness(sim):
    return {name: condition(item, "Ready")["status"] for name, item in (await pods(sim)).items()}


@pytest.mark.parametrize(
    "fault",
    [LoseNodes(node="n"), Pause(target=AGENT), Partition(source=AGENT, target="apiserver")],
    ids=lambda fault: fault.kind,
)
@simulated
async def test_f5_node_that_returns_before_eviction_heals(fault):
    async with simulation(schedulers=0, nodeAgents=2) as sim:
        await sim.client.create(node("n"), node(ON_THE_OTHER_AGENT), pod("a", nodeName="n"))
        await sleep_until(10.5)
        await sim.faults.inject(fault)
        await sleep_until(49)
        assert await health(sim) == ("True", [])
        await sleep_until(60)
        assert await health(sim) == ("Unknown", ["NoSchedule", "NoExecute"])
        assert await readiness(sim) == {"a": "False"}
        await sim.faults.heal()
        await asyncio.sleep(2)
        assert await health(sim) == ("True", [])
        await asyncio.sleep(600)
        assert await readiness(sim) == {"a": "True"}


@simulated
async def test_pods_of_a_lost_node_are_evicted_by_their_tolerations():
    def tolerating(name, **seconds):
        return pod(
            name,
            nodeName="n",
            tolerations=[{"key": UNREACHABLE, "operator": "Exists", "effect": "NoExecute", **seconds}],
        )

    async def terminating():
        return {name for name, item in (await pods(sim)).items() if "deletionTimestamp" in item["metadata"]}

    async with cluster() as sim:
        hasty, patient = tolerating("hasty", tolerationSeconds=20), tolerating("patient")
        await sim.client.create(node("n", 3), node("other"), hasty, patient, pod("plain", nodeName="n"))
        await asyncio.sleep(1)
        await sim.faults.inject(LoseNodes(node="n"))
        await sleep_until(58)
        assert await terminating() == set()
        await sleep_until(70)
        assert await terminating() == {"hasty"}
        await sim.restart("controllers")
        await sleep_until(338)
        assert await terminating() == {"hasty"}
        await sleep_until(350)
        assert await terminating() == {"hasty", "plain"}
        assert await health(sim, "other") == ("True", [])
        await sim.faults.heal()
        await asyncio.sleep(2)
        assert await readiness(sim) == {"patient": "True"}


@pytest.mark.parametrize(
    "fault",
    [
        Kill(target="apiserver", duration=600),
        Pause(target="apiserver", duration=600),
        FullDisk(duration=600),
        Kill(target="controllers", duration=600),
        Pause(target="controllers", duration=600),
        CutWatch(target="controllers", duration=600),
        LagWatch(target="controllers", delay=100, duration=600),
        Partition(source="controllers", target="apiserver", duration=600),
    ],
    ids=lambda fault: f"{fault.kind} {getattr(fault, 'target', '')}",
)
@simulated
async def test_no_node_is_blamed_for_the_control_plane(fault):
    async with cluster() as sim:
        await sim.client.create(node("n"))
        await sleep_until(19)
        before = await sim.client.get(NODES, "n")
        await sim.faults.run(fault)
        await asyncio.sleep(120)
        assert await sim.client.get(NODES, "n") == before


@simulated
async def test_restarted_controller_does_not_heal_the_nodes_of_a_dead_agent():
    async with cluster() as sim:
        await sim.client.create(node("n"))
        await asyncio.sleep(1)
        sim.pause("nodeagent-0")
        await asyncio.sleep(60)
        lost = await sim.client.get(NODES, "n")
        assert condition(lost, "Ready")["status"] == "Unknown"
        await sim.restart("controllers")
        await asyncio.sleep(100)
        assert await sim.client.get(NODES, "n") == lost


@simulated
async def test_flapping_node_goes_and_comes():
    async with cluster() as sim:
        await sim.client.create(node("n"))
        await asyncio.sleep(1)
        await sim.faults.inject(FlapNodes(down=60, up=20))
        seen = []
        for time_s in (55, 75, 135, 155):
            await sleep_until(time_s)
            seen.append((await health(sim))[0])
        assert seen == ["Unknown", "True", "Unknown", "True"]


@simulated
async def test_without_heartbeats_idle_time_is_free_and_lost_nodes_are_noticed():
    async with Simulation(without_heartbeats(cluster().config)) as sim:
        await sim.client.create(node("n"))
        await asyncio.sleep(1)
        version = (await sim.client.inspect("apiserver"))["version"]
        await asyncio.sleep(1e9)
        assert (await sim.client.inspect("apiserver"))["version"] == version
        await sim.faults.inject(LoseNodes())
        await asyncio.sleep(50)
        assert (await health(sim))[0] == "Unknown"
        await sim.faults.heal()
        await asyncio.sleep(1e9)
        assert await health(sim) == ("True", [])


@simulated
async def test_a_users_no_execute_taint_evicts_at_once():
    async with cluster() as sim:
        stays = pod("stays", nodeName="n", tolerations=[{"operator": "Exists"}])
        await sim.client.create(node("n", 2), pod("goes", nodeName="n"), stays)
        await sim.client.patch(NODES, "n", {"spec": {"taints": [{"key": "repair", "effect": "NoExecute"}]}})
        await asyncio.sleep(1)
        assert list(await pods(sim)) == ["stays"]


@pytest.mark.parametrize("controllers_are_down", [False, True])
@simulated
async def test_pods_of_a_deleted_node_are_removed(controllers_are_down):
    async with cluster() as sim:
        await sim.client.create(node("n"), node("m"), pod("a", nodeName="n"), pod("b", nodeName="m"))
        await asyncio.sleep(1)
        if controllers_are_down:
            sim.kill("controllers")
        await sim.client.delete(NODES, "n")
        await asyncio.sleep(65 if controllers_are_down else 1)
        assert list(await pods(sim)) == ["b"]


@simulated
async def test_without_agents_nodes_and_bound_pods_are_left_alone():
    async with simulation(schedulers=0, nodeAgents=0) as sim:
        await sim.client.create(node("n"), pod("a", nodeName="n"), pod("b", nodeName="absent"))
        before = await sim.client.list(NODES), await pods(sim)
        await asyncio.sleep(1000)
        assert (await sim.client.list(NODES), await pods(sim)) == before


@pytest.mark.parametrize(
    "late_write",
    [
        operations.patch(NODES, "n", {"spec": {"taints": [{"key": UNREACHABLE, "effect": "NoSchedule"}]}}),
        operations.set_status(
            PODS,
            "default/a",
            {"conditions": [{"type": "Ready", "status": "False", "reason": "NodeNotReady"}]},
        ),
    ],
    ids=["taint", "pod"],
)
@simulated
async def test_write_that_lands_after_the_node_has_healed_is_undone(late_write):
    async with cluster() as sim:
        await sim.client.create(node("n"), pod("a", nodeName="n"))
        await sim.faults.run(LoseNodes(duration=60))
        await asyncio.sleep(5)
        await sim.client.write([late_write])
        await asyncio.sleep(1)
        assert (await health(sim), await readiness(sim)) == (("True", []), {"a": "True"})
