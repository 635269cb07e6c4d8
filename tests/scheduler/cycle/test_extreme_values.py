"""Amounts whose sums pass int64, and times at the ends of the calendar."""

import asyncio

import pytest

from muster_core.model.pod import ROOM_HELD
from muster_core.model.resources import PODS
from muster_core.model.times import format_time, parse_time
from muster_core.rpc import operations
from tests.support import bound, gang, node, pod, pods, simulated, simulation


def asking(name, memory, containers=1, **spec):
    manifest = pod(name, **spec)
    resources = {"requests": {"memory": memory}}
    manifest["spec"]["containers"] = [
        {"name": f"c{index}", "image": "i", "resources": resources} for index in range(containers)
    ]
    return manifest


@pytest.mark.parametrize("count", [257, 512])
@pytest.mark.parametrize("restart", [False, True])
@simulated
async def test_a_node_far_over_its_allocatable_is_full_until_its_pods_leave(count, restart):
    roomy = node("n")
    roomy["status"]["allocatable"]["pods"] = "1000"
    async with simulation(nodeAgents=0) as sim:
        await sim.client.create(roomy, asking("first", "1Gi"))
        await asyncio.sleep(1)
        await sim.client.create(*(asking(f"huge-{index}", "64Pi", nodeName="n") for index in range(count)))
        if restart:
            await sim.restart("scheduler-0")
        await sim.client.create(asking("rest", "255Gi"), asking("surplus", "256Gi"))
        await asyncio.sleep(5)
        assert (await bound(sim, "rest"), await bound(sim, "surplus")) == ({}, {})
        await sim.client.delete(PODS, *(f"huge-{index}" for index in range(count)))
        await asyncio.sleep(15)
        assert await bound(sim) == {"first": "n", "rest": "n"}


@pytest.mark.parametrize("members", [0, 2], ids=["pod", "gang"])
@simulated
async def test_preemption_evicts_every_huge_pod_and_no_other(members):
    roomy = node("n")
    roomy["status"]["allocatable"]["pods"] = "1000"
    urgent = [asking("urgent", "1Gi", priority=9)]
    if members:
        urgent = gang("urgent", members, priority=9)[:1]
        urgent += [asking(f"urgent-{index}", "1Gi", priority=9, group="urgent") for index in range(members)]
    async with simulation(nodeAgents=0) as sim:
        huge = [asking(f"huge-{index}", "64Pi", nodeName="n") for index in range(257)]
        await sim.client.create(roomy, asking("small", "1Gi", nodeName="n"), *huge, *urgent)
        await asyncio.sleep(30)
        assert set(await bound(sim)) == {"small", *(item["metadata"]["name"] for item in urgent[-2:])}


@simulated
async def test_a_pod_of_many_huge_containers_does_not_fit():
    async with simulation() as sim:
        await sim.client.create(node("n"), asking("huge", "64Pi", containers=300), asking("small", "1Gi"))
        await asyncio.sleep(5)
        assert await bound(sim) == {"small": "n"}
        assert "Insufficient memory" in str((await pods(sim))["huge"]["status"])


@pytest.mark.parametrize(
    ("time", "shown"),
    [
        ("0001-01-01T00:00:00+23:00", "0001-01-01T00:00:00Z"),
        ("9999-12-31T23:59:59-23:00", "9999-12-31T23:59:59Z"),
    ],
)
@simulated
async def test_explain_and_reservations_live_through_odd_times(time, shown):
    assert format_time(parse_time(time)) == shown
    held = {"type": ROOM_HELD, "status": "True", "reason": "Reservation", "lastProbeTime": time}
    async with simulation(nodeAgents=0) as sim:
        await sim.client.create(node("n", 2), pod("old", nodeName="n", activeDeadlineSeconds=2**31 - 1))
        await sim.client.write([operations.set_status(PODS, "default/old", {"startTime": time})])
        await sim.client.create(*gang("g", 2), pod("odd", 2, schedulingGates=[]))
        await asyncio.sleep(1)
        await sim.client.write(
            [operations.set_status(PODS, "default/odd", {"nominatedNodeName": "n", "conditions": [held]})]
        )
        await sim.restart("scheduler-0")
        for _ in range(3):
            await asyncio.sleep(0.5)
            assert "holds" in await sim.client.inspect("scheduler-0", "explain", "pods/default/odd")
            await asyncio.sleep(60)
        await sim.client.delete(PODS, "old", "odd")
        await asyncio.sleep(15)
        assert await bound(sim) == {"g-0": "n", "g-1": "n"}
