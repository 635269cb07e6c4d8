"""When a reserver starts, the next in its line reserves before those behind it get the room that is left."""

import asyncio

import pytest

from muster_core.rpc.faults import Delay
from tests.support import bound, gang, node, pod, simulated, simulation, sleep_until

BEHIND = {"woken by every event": 0, "woken when their shortage ends": 4}


def cluster():
    return simulation(scheduling={"reserveAfter": "5s"}, queue={"flushAfter": 0})


def lasting(time):
    return {"run_for": time, "annotations": {"muster/expected-runtime": time}}


async def create_in_order(sim, jobs):
    for index, (name, size, time) in enumerate(jobs):
        await sim.client.create(*gang(name, size, cpu=f"{index + 1}m", **lasting(time)))
        await asyncio.sleep(1)


@pytest.mark.parametrize("others", BEHIND.values(), ids=BEHIND)
@pytest.mark.parametrize(("small_runs", "passes"), [("1000s", False), ("50s", True)])
@simulated
async def test_a_waiter_passes_the_next_reserver_only_if_it_ends_in_time(others, small_runs, passes):
    async with cluster() as sim:
        await sim.client.create(node("n", 10))
        jobs = [("full", 10, "100s"), ("first", 6, "100s"), ("second", 10, "100s"), ("small", 4, small_runs)]
        await create_in_order(sim, jobs + [(f"other{index}", 9, "1s") for index in range(others)])
        await sleep_until(110)
        assert (len(await bound(sim, "first")), len(await bound(sim, "small"))) == (6, 4 * passes)
        await sleep_until(210)
        assert len(await bound(sim, "second")) == 10


@pytest.mark.parametrize("others", BEHIND.values(), ids=BEHIND)
@simulated
async def test_a_reserver_that_is_woken_without_pause_holds_up_nobody(others):
    async with cluster() as sim:
        await sim.client.create(node("n", 10), pod("long", 6, **lasting("1000s")))
        await sim.client.create(pod("leaving", 4, **lasting("22s")))
        jobs = [("large", 10, "100s"), ("small", 4, "50s")]
        await create_in_order(sim, jobs + [(f"other{index}", 9, "1s") for index in range(others)])
        await sleep_until(20)
        await sim.faults.inject(Delay(source="scheduler", delay=0.02))
        for index in range(500):  # A pod ends every 10 ms, which is less than an attempt takes.
            await sim.client.create(pod(f"brief-{index}", 0, nodeName="n", run_for="0.1s"))
            await asyncio.sleep(0.01)
        assert len(await bound(sim, "small")) == 4
