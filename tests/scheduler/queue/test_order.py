"""Who gets room first, and what a slow cycle may cost the others."""

import asyncio

import pytest

from muster_core.rpc.faults import Pause, SlowCycles
from tests.scheduler.placement.test_topology import RACK, racks
from tests.scheduler.preemption.test_preemption import victims
from tests.scheduler.preemption.test_victims_on_a_full_cluster import apps_of
from tests.support import (
    bound,
    condition,
    gang,
    node,
    pod,
    pod_group,
    pods,
    simulated,
    simulation,
    sleep_until,
    slots,
)


@pytest.mark.parametrize("order", ["priority", "largest-first", "fifo"])
@pytest.mark.parametrize("gates", [{}, {"AtomicGangBind": False}])
@simulated
async def test_every_minimum_comes_before_any_extras(order, gates):
    async with simulation(queue={"order": order}, featureGates=gates) as sim:
        await sim.client.create(node("n", 7), pod("old", 7, run_for="10s"))
        for manifests in (gang("a", 6, min_count=2), gang("b", 5, min_count=3), [pod("c-0")]):
            await asyncio.sleep(0.1)
            await sim.client.create(*manifests)
        await sleep_until(12)
        counts = apps_of(await bound(sim))
        assert (counts["a"], counts["b"], counts["c"]) == (3, 3, 1)


@simulated
async def test_under_fifo_extras_that_do_not_fit_do_not_hold_up_other_extras():
    async with simulation(queue={"order": "fifo"}) as sim:
        await sim.client.create(node("n", 3), pod_group("a", 1), pod("a-0", group="a"))
        await asyncio.sleep(1)
        await sim.client.create(pod("a-huge", 9, group="a"), pod_group("b", 1), pod("b-0", group="b"))
        await asyncio.sleep(1)
        await sim.client.create(pod("b-1", group="b"))
        await asyncio.sleep(1)
        assert set(await bound(sim)) == {"a-0", "b-0", "b-1"}


@simulated
async def test_extras_that_step_back_do_not_let_a_lower_priority_in():
    async with simulation() as sim:
        await sim.client.create(
            *gang("a", 3, min_count=1, priority=5), *gang("b", 1, priority=5), pod("low-0")
        )
        await asyncio.sleep(20)
        await sim.client.create(node("n", 4))
        await asyncio.sleep(5)
        assert (apps_of(await bound(sim)), await victims(sim)) == ({"a": 3, "b": 1}, [])


@simulated
async def test_a_minimum_that_goes_first_picks_the_rack_that_holds_its_extras_too():
    async with simulation() as sim:
        await sim.client.create(
            *racks({"a/snug": [2], "a/wide": [4]}), *gang("a", 4, min_count=2, topology=RACK), pod("huge", 9)
        )
        await asyncio.sleep(2)
        assert list((await bound(sim)).values()) == ["a-wide-0"] * 4


@simulated
async def test_a_newcomer_of_lower_priority_does_not_pass_an_entry_that_backs_off():
    async with simulation(queue={"initialBackoff": "10s"}) as sim:
        await sim.client.create(pod("high", priority=5, preemptionPolicy="Never"))
        await asyncio.sleep(1)
        await sim.client.create(node("n"), pod("low"))
        await asyncio.sleep(1)
        assert await bound(sim) == {"high": "n"}


@simulated
async def test_a_cycle_that_outlasts_the_lease_timeout_still_binds():
    async with simulation() as sim:
        await sim.faults.inject(SlowCycles(name="slow", delay=35))
        await sim.client.create(*slots(3), *gang("slow", 2), pod("next"))
        await asyncio.sleep(37)
        assert len(await bound(sim)) == 3


@simulated
async def test_a_slow_entry_that_fails_says_so_and_lets_others_pass_whatever_wakes_it():
    async with simulation() as sim:
        await sim.faults.inject(SlowCycles(name="slow", delay=15))
        await sim.client.create(node("n", 2), pod("service"), *gang("slow", 2, priority=-1))
        await sleep_until(16)
        assert (
            "The attempt was slow: it took 15s"
            in condition((await pods(sim))["slow-0"], "PodScheduled")["message"]
        )
        for index in range(6):
            await sim.client.create(pod(f"quick-{index}", run_for="1s", priority=-2))
            await asyncio.sleep(2)
            assert await bound(sim, f"quick-{index}")


@simulated
async def test_a_scheduler_that_is_paused_in_a_slow_cycle_still_loses_its_leases():
    async with simulation(schedulers=2) as sim:
        await sim.faults.inject(Pause(target="scheduler-1"))
        await sim.faults.inject(SlowCycles(target="scheduler-0", delay=100))
        await sim.client.create(*slots(1))
        await sim.client.create(pod("p"))
        await asyncio.sleep(15)
        sim.pause("scheduler-0")
        sim.resume("scheduler-1")
        await asyncio.sleep(8)
        assert await bound(sim) == {}
        await asyncio.sleep(4)
        assert await bound(sim) == {"p": "n0"}


@simulated
async def test_a_queue_that_stalls_does_not_blame_the_scheduler():
    async with simulation() as sim:
        await sim.faults.inject(SlowCycles(delay=30))
        await sim.client.create(*slots(1), pod("p"))
        await asyncio.sleep(1)
        await sim.faults.run(Pause(target="queue", duration=20))
        await sleep_until(33)
        assert await bound(sim) == {"p": "n0"}


@simulated
async def test_under_fifo_nothing_passes_a_preemptor_while_its_evictions_are_committed():
    async with simulation(queue={"order": "fifo"}) as sim:
        await sim.client.create(node("n"), pod("old", stop_takes="20s"))
        await sleep_until(5)
        await sim.client.create(pod("first", priority=5), pod("later", 0, cpu=1))
        await sleep_until(15)
        assert set(await bound(sim)) == {"old"}
        await sleep_until(30)
        assert set(await bound(sim)) == {"first", "later"}
