import asyncio

import pytest

from muster_core.model.resources import NODES, PODS
from muster_core.rpc.faults import ApiErrors, CrashPods, LoseNodes, RefusePods, SlowStop
from tests.support import condition, node, phases, pod, pods, simulated, simulation, sleep_until


def cluster(**settings):
    return simulation(schedulers=0, nodeAgents=1, **settings)


@simulated
async def test_pod_runs_for_its_annotation_then_succeeds():
    async with cluster() as sim:
        await sim.client.create(
            node("n", 2), pod("short", nodeName="n", run_for="30s"), pod("long", nodeName="n")
        )
        await sleep_until(29)
        assert await phases(sim) == {"short": "Running", "long": "Running"}
        await sleep_until(31)
        assert await phases(sim) == {"short": "Succeeded", "long": "Running"}
        assert [condition(item, "Ready")["status"] for item in (await pods(sim)).values()] == [
            "True",
            "False",
        ]


@simulated
async def test_nodes_are_registered_once_by_their_own_agent():
    async with simulation(schedulers=0, nodeAgents=3) as sim:
        await sim.client.create(*(node(f"n{index}") for index in range(12)))
        await asyncio.sleep(1)
        nodes = await sim.client.list(NODES)
        assert {condition(item, "Ready")["status"] for item in nodes} == {"True"}
        assert sum([(await sim.client.inspect(f"nodeagent-{index}"))["nodes"] for index in range(3)]) == 12
        await sim.restart("nodeagent-1")
        await asyncio.sleep(300)
        assert await sim.client.list(NODES) == nodes


@simulated
async def test_pod_beyond_allocatable_is_rejected_and_freed_room_is_reused():
    async with cluster() as sim:
        await sim.client.create(node("n"), pod("a", nodeName="n", run_for="5s"), pod("b", nodeName="n"))
        await sleep_until(6)
        await sim.client.create(pod("c", nodeName="n"))
        await asyncio.sleep(1)
        assert await phases(sim) == {"a": "Succeeded", "b": "Failed", "c": "Running"}
        assert (await pods(sim))["b"]["status"]["reason"] == "OutOfnvidia.com/gpu"


@simulated
async def test_restarted_agent_counts_running_pods_before_it_admits():
    async with cluster() as sim:
        await sim.client.create(node("n"), pod("early"), pod("runs", nodeName="n"))
        await asyncio.sleep(1)
        sim.kill("nodeagent-0")
        await sim.client.create(pod("late", nodeName="n"))
        await asyncio.sleep(5)
        assert await phases(sim) == {"early": "Pending", "runs": "Running", "late": "Failed"}


@simulated
async def test_timers_survive_a_restart():
    async with cluster() as sim:
        runs, stops = pod("runs", nodeName="n", run_for="60s"), pod("stops", nodeName="n", stop_takes="20s")
        await sim.client.create(node("n", 2), runs, stops)
        await sleep_until(40)
        await sim.client.delete(PODS, "stops")
        await sleep_until(50)
        await sim.restart("nodeagent-0")
        await sleep_until(59.9)
        assert await phases(sim) == {"runs": "Running", "stops": "Running"}
        await sleep_until(61.5)
        assert await phases(sim) == {"runs": "Succeeded"}


@pytest.mark.parametrize(("stop_takes", "gone_after_s"), [(None, 0), ("10s", 10), ("5m", 30)])
@simulated
async def test_deleted_pod_stops_within_its_grace_period(stop_takes, gone_after_s):
    async with cluster() as sim:
        await sim.client.create(node("n"), pod("a", nodeName="n", stop_takes=stop_takes))
        await sleep_until(10)
        await sim.client.delete(PODS, "a")
        if gone_after_s:
            await sleep_until(9.5 + gone_after_s)
            assert await pods(sim)
        await sleep_until(10.5 + gone_after_s)
        assert not await pods(sim)


@simulated
async def test_deleted_pod_with_a_finalizer_gives_up_its_room():
    async with cluster() as sim:
        kept = pod("kept", nodeName="n")
        kept["metadata"]["finalizers"] = ["example.com/keep"]
        await sim.client.create(node("n"), kept)
        await asyncio.sleep(1)
        await sim.client.delete(PODS, "kept")
        await asyncio.sleep(1)
        assert await phases(sim) == {"kept": "Failed"}
        await sim.client.patch(PODS, "kept", {"metadata": {"finalizers": None}})
        assert not await pods(sim)


@simulated
async def test_active_deadline_fails_a_pod():
    async with cluster() as sim:
        slow = pod("slow", nodeName="n", run_for="60s", activeDeadlineSeconds=10)
        await sim.client.create(
            node("n", 2), slow, pod("quick", nodeName="n", run_for="5s", activeDeadlineSeconds=10)
        )
        await sleep_until(11)
        assert await phases(sim) == {"slow": "Failed", "quick": "Succeeded"}
        assert (await pods(sim))["slow"]["status"]["reason"] == "DeadlineExceeded"


@simulated
async def test_pod_waits_for_its_node_to_be_created():
    async with cluster() as sim:
        await sim.client.create(pod("a", nodeName="n"))
        await asyncio.sleep(5)
        assert await phases(sim) == {"a": "Pending"}
        await sim.client.create(node("n"))
        await asyncio.sleep(100)
        assert await phases(sim) == {"a": "Running"}


@simulated
async def test_refused_report_is_sent_again():
    async with cluster() as sim:
        await sim.faults.inject(ApiErrors(verbs=("status", "delete"), source="nodeagent", code=403, times=3))
        await sim.client.create(node("n"), pod("a", nodeName="n"))
        await asyncio.sleep(20)
        assert await phases(sim) == {"a": "Running"}
        assert condition(await sim.client.get(NODES, "n"), "Ready")["status"] == "True"


@simulated
async def test_lost_node_freezes_its_pods_until_it_returns():
    async with cluster() as sim:
        await sim.client.create(node("n", 2), pod("a", nodeName="n", run_for="5s"))
        await asyncio.sleep(1)
        await sim.faults.inject(LoseNodes(node="n"))
        await sim.client.create(pod("b", nodeName="n"))
        await asyncio.sleep(20)
        assert await phases(sim) == {"a": "Running", "b": "Pending"}
        await sim.faults.heal()
        await asyncio.sleep(1)
        assert await phases(sim) == {"a": "Succeeded", "b": "Running"}


@simulated
async def test_pod_faults_strike_only_the_pods_that_they_name():
    async with cluster() as sim:
        await sim.faults.inject(RefusePods(name="refused"))
        await sim.faults.inject(SlowStop(name="default/slow", delay=100))
        names = ("crashes", "refused", "slow", "spared")
        await sim.client.create(node("n", 4), *(pod(name, nodeName="n") for name in names))
        await sim.faults.run(CrashPods(name="cr*"))
        await sim.client.delete(PODS, "slow")
        await asyncio.sleep(99)
        assert await phases(sim) == dict(zip(names, ("Failed", "Failed", "Running", "Running"), strict=True))
        await asyncio.sleep(2)
        assert "slow" not in await pods(sim)
