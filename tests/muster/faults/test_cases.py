"""Faults that have broken other gang schedulers. F5, the node that heals, is with the node lifecycle."""

import asyncio

import pytest

from muster_core.model.resources import PODS
from muster_core.rpc.faults import DrainNodes, FailBinds, Kill, Pause, SlowDisk
from tests.support import bound, condition, gang, node, pod, pods, simulated, simulation, slots

PER_POD = {"AtomicGangBind": False}
pytestmark = pytest.mark.parametrize("seed", range(3))
both_bind_modes = pytest.mark.parametrize("gates", [{}, PER_POD], ids=["atomic", "per-pod"])


@both_bind_modes
@simulated
async def test_f1_pod_whose_bind_is_refused_backs_off_and_lets_others_in(seed, gates):
    async with simulation(seed, featureGates=gates) as sim:
        await sim.faults.inject(FailBinds(name="a"))
        await sim.client.create(*slots(1), pod("a"))
        await asyncio.sleep(20)
        shown = condition((await pods(sim))["a"], "PodScheduled")
        assert shown["reason"] == "SchedulerError"
        assert "injected fault" in shown["message"]
        await sim.client.create(pod("b"))
        await asyncio.sleep(30)
        assert await bound(sim) == {"b": "n0"}


@pytest.mark.parametrize("code", [409, 500])
@simulated
async def test_f2_one_failed_bind_of_a_gang_is_retried(seed, code):
    async with simulation(seed, featureGates=PER_POD) as sim:
        await sim.faults.inject(FailBinds(name="g-1", times=1, code=code))
        await sim.client.create(*slots(3), *gang("g", 3))
        await asyncio.sleep(60)
        assert sim.fault_table.read().fired
        assert len(await bound(sim)) == 3


@both_bind_modes
@pytest.mark.parametrize("durable", [False, True], ids=["binds lost", "replies lost"])
@simulated
async def test_f3_outage_with_binds_in_flight_leaks_no_assumption(seed, gates, durable):
    async with simulation(seed, featureGates=gates) as sim:
        await sim.client.create(*slots(10))
        await sim.faults.inject(SlowDisk(delay=1))
        await sim.client.create(*(pod(f"p{index}") for index in range(10)))
        if not durable:
            await asyncio.sleep(0.5)
            assert (await sim.client.inspect("scheduler-0"))["assumed"] > 0
        await sim.faults.run(
            Kill(target="apiserver", point="before-commit-reply" if durable else "", duration=10)
        )
        await sim.faults.heal()
        await asyncio.sleep(30)
        placed = await bound(sim)
        assert len(set(placed.values())) == 10
        assert await sim.client.inspect("scheduler-0", "cache") == {
            f"default/{name}": on for name, on in placed.items()
        }
        assert (await sim.client.inspect("scheduler-0"))["assumed"] == 0


@pytest.mark.parametrize("down_s", [1, 100])
@simulated
async def test_f4_gang_left_partly_bound_by_a_crash_is_completed_or_released(seed, down_s):
    async with simulation(seed, featureGates=PER_POD, scheduling={"partialGangTimeout": "30s"}) as sim:
        await sim.client.create(*slots(4))
        crash = await sim.faults.inject(Kill(target="scheduler", point="between-binds", duration=down_s))
        healing = asyncio.create_task(sim.faults.heal_when_due(crash))
        await sim.client.create(*gang("first", 4))
        await asyncio.sleep(0.5)
        assert 0 < len(await bound(sim, "first")) < 4
        await sim.client.create(*gang("second", 2))
        await asyncio.sleep(35)
        assert len(await bound(sim, "first")) in (0, 4)
        await healing
        await asyncio.sleep(35)
        assert (len(await bound(sim, "first")), len(await bound(sim, "second"))) in ((4, 0), (0, 2))


@both_bind_modes
@pytest.mark.parametrize("kind", [Kill, Pause])
@simulated
async def test_members_at_permit_lose_their_room_with_their_scheduler(seed, gates, kind):
    gates = gates | {"WorkloadSchedulingCycle": False}
    async with simulation(seed, featureGates=gates, schedulers=2, queue={"leaseTimeout": 5}) as sim:
        await sim.client.create(*slots(2))
        trap = await sim.faults.inject(kind(target="scheduler", point="permit-wait", duration=60))
        healing = asyncio.create_task(sim.faults.heal_when_due(trap))
        await sim.client.create(pod("lone", run_for=1))
        await asyncio.sleep(5)
        assert not sim.fault_table.read().fired  # A lone pod does not wait at Permit.
        await sim.client.create(*gang("g", 3))
        await asyncio.sleep(1)
        struck = sim.fault_table.read().fired[trap.id].component
        assert await bound(sim, "g") == {}
        await sim.client.create(node("more"))
        await asyncio.sleep(30)
        placed = await bound(sim, "g")  # by the other one, well before the Permit timeout
        assert sorted(placed.values()) == ["more", "n0", "n1"]
        await healing
        await asyncio.sleep(10)
        assert await bound(sim, "g") == placed
        assert (await sim.client.inspect(struck))["assumed"] == 0


@both_bind_modes
@simulated
async def test_f6_replacement_gets_the_node_that_returns(seed, gates):
    async with simulation(seed, featureGates=gates) as sim:
        await sim.client.create(*slots(3), *gang("g", 3))
        await asyncio.sleep(2)
        await sim.client.create(pod("lone"))
        await sim.faults.drain(await sim.faults.inject(DrainNodes(node="n1")))
        await asyncio.sleep(5)
        assert len(await bound(sim)) == 2
        await sim.client.create(pod("g-new", group="g"))
        await asyncio.sleep(5)
        await sim.faults.heal()
        await asyncio.sleep(15)
        assert (await sim.client.get(PODS, "g-new"))["spec"].get("nodeName") == "n1"
        assert "lone" not in await bound(sim)
