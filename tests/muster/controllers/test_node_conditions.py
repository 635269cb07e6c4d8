import asyncio

import pytest

from muster.client.manifests import apply_items, items_of
from muster_core.model.errors import ApiError
from muster_core.model.resources import NODES, PODS
from muster_core.rpc.faults import LagWatch, LoseNodes
from tests.support import GPU, bound, condition, node, phases, pod, pods, simulated, simulation

CONDITIONS = [
    ("Ready", "False", "True", "not-ready"),
    ("Ready", "Unknown", "True", "unreachable"),
    ("MemoryPressure", "True", "False", "memory-pressure"),
    ("DiskPressure", "True", "False", "disk-pressure"),
    ("PIDPressure", "True", "False", "pid-pressure"),
    ("NetworkUnavailable", "True", "False", "network-unavailable"),
]


def reporting(kind, status, **more):
    return {"conditions": [{"type": kind, "status": status, **more}]}


def with_status(manifest, status):
    return manifest | {"status": manifest["status"] | status}


async def taints(sim):
    found = (await sim.client.get(NODES, "n"))["spec"].get("taints", ())
    return [f"{taint['key'].removeprefix('node.kubernetes.io/')}:{taint['effect']}" for taint in found]


async def by_creation(sim, status):
    await sim.client.create(with_status(node("n"), status))


async def by_patch(sim, status):
    await sim.client.create(node("n"))
    await sim.client.patch(NODES, "n", {"status": status})


async def by_apply(sim, status):
    await sim.client.create(node("n"))
    await asyncio.sleep(1)
    await apply_items(sim.client, items_of([with_status(node("n"), status)], "test"))


@pytest.mark.parametrize("write", [by_creation, by_patch, by_apply])
@pytest.mark.parametrize(("kind", "bad", "good", "key"), CONDITIONS)
@simulated
async def test_a_node_gets_no_pods_while_a_condition_lasts(write, kind, bad, good, key):
    async with simulation() as sim:
        await write(sim, reporting(kind, bad))
        await sim.client.create(pod("a"))
        await asyncio.sleep(60)
        assert (await taints(sim), await bound(sim)) == ([f"{key}:NoSchedule"], {})
        await sim.client.patch(NODES, "n", {"status": reporting(kind, good)})
        await asyncio.sleep(15)
        assert (await taints(sim), await bound(sim)) == ([], {"a": "n"})


@pytest.mark.parametrize(
    ("kind", "status", "left"), [("Ready", "False", []), ("DiskPressure", "True", ["a"])]
)
@simulated
async def test_only_a_node_that_is_not_ready_loses_its_pods(kind, status, left):
    async with simulation(schedulers=0) as sim:
        await sim.client.create(node("n"), node("other"), pod("a", nodeName="n"))
        await asyncio.sleep(1)
        await sim.client.patch(NODES, "n", {"status": reporting(kind, status)})
        await asyncio.sleep(290)
        assert condition((await pods(sim))["a"], "Ready")["status"] == str(bool(left))
        await asyncio.sleep(20)
        assert list(await pods(sim)) == left


@simulated
async def test_a_late_kubelet_does_not_overwrite_a_users_condition():
    async with simulation(schedulers=0) as sim:
        await sim.faults.inject(LagWatch(target="nodeagent", delay=5))
        await asyncio.sleep(20)
        await sim.client.create(node("n"))
        await asyncio.sleep(2)
        await sim.client.patch(NODES, "n", {"status": reporting("Ready", "False")})
        await asyncio.sleep(30)
        assert condition(await sim.client.get(NODES, "n"), "Ready")["status"] == "False"


@simulated
async def test_a_node_that_returns_is_as_unready_as_it_was():
    async with simulation(schedulers=0) as sim:
        await sim.client.create(
            with_status(node("n"), reporting("Ready", "False", reason="Repair")), node("m")
        )
        await asyncio.sleep(1)
        await sim.faults.inject(LoseNodes(node="n"))
        await asyncio.sleep(60)
        assert await taints(sim) == ["unreachable:NoSchedule", "unreachable:NoExecute"]
        await sim.faults.heal()
        await asyncio.sleep(5)
        assert await taints(sim) == ["not-ready:NoSchedule", "not-ready:NoExecute"]
        assert condition(await sim.client.get(NODES, "n"), "Ready")["reason"] == "Repair"


@simulated
async def test_more_capacity_makes_room():
    async with simulation() as sim:
        await sim.client.create(node("n", 1), pod("a", 2))
        await asyncio.sleep(5)
        await sim.client.patch(NODES, "n", {"status": {"capacity": {GPU: "2"}}})
        await asyncio.sleep(5)
        assert await bound(sim) == {"a": "n"}


@simulated
async def test_a_patch_reaches_a_pods_status_and_an_apply_does_not():
    async with simulation() as sim:
        await sim.client.create(node("n"), pod("a"))
        await asyncio.sleep(1)
        await sim.client.apply(pod("a") | {"status": {"phase": "Pending"}})
        assert await phases(sim) == {"a": "Running"}
        await sim.client.patch(PODS, "a", {"status": {"phase": "Failed"}})
        assert await phases(sim) == {"a": "Failed"}


@simulated
async def test_a_wrong_status_is_refused_with_the_rest_of_its_patch():
    async with simulation(schedulers=0) as sim:
        await sim.client.create(node("n"))
        with pytest.raises(ApiError, match=r"status\.conditions"):
            await sim.client.patch(NODES, "n", {"spec": {"unschedulable": True}, "status": {"conditions": 1}})
        assert (await sim.client.get(NODES, "n"))["spec"] == {}
