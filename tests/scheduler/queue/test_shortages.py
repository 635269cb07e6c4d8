"""A backlog of gangs that differ is tried only as room for each appears."""

import asyncio
from random import Random

import pytest

from muster_core.model import resources
from muster_core.rpc import operations
from scheduler.queue import unschedulable
from tests.support import bound, gang, node, pod, pods, simulated, simulation

NO_FLUSH = {"flushAfter": 0}


def backlog(count, **options):
    """Of 4 GPUs and more, each with a shape of its own."""
    return [
        item
        for index in range(count)
        for item in gang(f"g{index}", 4 + index, cpu=f"{index + 1}m", **options)
    ]


async def attempts(sim, count):
    keys = (f"{resources.POD_GROUPS}/default/g{index}" for index in range(count))
    return [(await sim.client.inspect("queue", "explain", key) or {}).get("attempts") for key in keys]


@simulated
async def test_room_that_is_too_little_for_any_of_them_wakes_none():
    async with simulation(queue=NO_FLUSH, scheduling={"reserveAfter": None}) as sim:
        await sim.client.create(node("n", 20), pod("service", 17), *backlog(12))
        for index in range(10):
            await sim.client.create(pod(f"small-{index}", run_for="1s"))
            await asyncio.sleep(3)
        assert await attempts(sim, 12) == [1] * 12


@simulated
async def test_room_on_a_node_that_is_down_wakes_none_until_it_is_back():
    def ready(status):
        return {"status": {"conditions": [{"type": "Ready", "status": status}]}}

    async with simulation(queue=NO_FLUSH, scheduling={"reserveAfter": None}) as sim:
        await sim.client.create(node("n", 20), node("down", 8), pod("service", 17, nodeName="n"))
        await sim.client.patch(resources.NODES, "down", ready("False"))
        await asyncio.sleep(1)
        await sim.client.create(*backlog(12))
        for index in range(10):
            await sim.client.create(pod(f"small-{index}", run_for="1s"))
            await asyncio.sleep(3)
        assert await attempts(sim, 12) == [1] * 12
        await sim.client.patch(resources.NODES, "down", ready("True"))
        await asyncio.sleep(3)
        assert len(await bound(sim, "g0")) == 4


ROOM = {
    "a pod is deleted": operations.delete(resources.PODS, "default/second"),
    "a node grows": operations.set_status(
        resources.NODES, "n", {"allocatable": node("n", 24)["status"]["allocatable"]}
    ),
    "a node is added": operations.create(node("m", 4)),
}


@pytest.mark.parametrize("change", ROOM)
@simulated
async def test_the_one_for_which_room_appears_is_woken(change):
    async with simulation(queue=NO_FLUSH) as sim:
        await sim.client.create(node("n", 20), pod("first", 16), pod("second", 4), *backlog(8))
        await asyncio.sleep(20)
        await sim.client.create(pod("nudge", 0))
        await asyncio.sleep(1)
        await sim.client.write([ROOM[change]])
        await asyncio.sleep(1)
        assert (len(await bound(sim, "g0")), await attempts(sim, 8)) == (4, [None] + [1] * 7)


@pytest.mark.parametrize("seed", range(6))
def test_jobs_start_when_they_would_if_every_event_woke_them_all(seed, monkeypatch):
    @simulated
    async def start_times():
        random = Random(seed)
        async with simulation(
            queue=NO_FLUSH, scheduling={"reserveAfter": "20s" if seed % 2 else None}
        ) as sim:
            await sim.client.create(*(node(f"n{index}", 4) for index in range(3)))
            for index in range(14):
                time = f"{random.randrange(31, 90)}.{index + 10}s"
                timing = {"run_for": time, "annotations": {"muster/expected-runtime": time}}
                await sim.client.create(
                    *gang(f"g{index}", random.randint(1, 9), cpu=f"{index + 1}m", **timing)
                )
                await asyncio.sleep(1)
            await asyncio.sleep(1500)
            return {name: item["status"]["startTime"] for name, item in (await pods(sim)).items()}

    with_shortages = start_times()
    monkeypatch.setattr(unschedulable, "MIN_CLASSES_FOR_SHORTAGES", 1000)
    assert with_shortages == start_times()
