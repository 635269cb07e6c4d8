"""The queue's own writes are made again when they were refused."""

import asyncio

import pytest

from muster_core.model.pod import BINDING
from muster_core.model.resources import PODS
from muster_core.rpc.faults import ApiErrors, FailBinds, Kill
from tests.support import bound, gang, pod, pods, simulated, simulation, slots

PER_POD = {"AtomicGangBind": False}
pytestmark = pytest.mark.parametrize("code", [403, 409])


async def refuse_the_queue(sim, verb, code):
    await sim.faults.inject(ApiErrors(verbs=(verb,), source="queue", code=code))


@simulated
async def test_a_partly_bound_gang_is_rolled_back_once_deletions_are_allowed(code):
    async with simulation(featureGates=PER_POD) as sim:
        await sim.faults.inject(FailBinds(name="g-1"))
        await refuse_the_queue(sim, "delete", code)
        await sim.client.create(*slots(2), *gang("g", 2))
        await asyncio.sleep(5)
        await sim.client.delete(PODS, "default/g-1")
        await asyncio.sleep(100)
        assert list(await bound(sim)) == ["g-0"]
        await sim.faults.heal()
        await asyncio.sleep(3)
        assert await pods(sim) == {}


@simulated
async def test_a_broken_gang_is_released_once_deletions_are_allowed(code):
    async with simulation() as sim:
        await sim.client.create(*slots(2), *gang("g", 2, group_spec={"disruptionMode": {"all": {}}}))
        await refuse_the_queue(sim, "delete", code)
        await asyncio.sleep(1)
        await sim.client.delete(PODS, "default/g-1")
        await asyncio.sleep(400)
        assert list(await bound(sim)) == ["g-0"]
        await sim.faults.heal()
        await asyncio.sleep(3)
        assert await pods(sim) == {}


@simulated
async def test_a_gang_that_became_whole_while_its_release_was_refused_stays(code):
    async with simulation() as sim:
        await sim.client.create(*slots(2), *gang("g", 2, group_spec={"disruptionMode": {"all": {}}}))
        await refuse_the_queue(sim, "delete", code)
        await asyncio.sleep(1)
        await sim.client.delete(PODS, "default/g-1")
        await asyncio.sleep(400)
        await sim.client.create(pod("g-2", group="g"))
        await asyncio.sleep(0.1)
        await sim.faults.heal()
        await asyncio.sleep(400)
        assert sorted(await bound(sim)) == ["g-0", "g-2"]


@simulated
async def test_survivors_are_marked_settled_once_patches_are_allowed(code):
    async with simulation(featureGates=PER_POD) as sim:
        await sim.client.create(*slots(2), *gang("g", 2))
        await refuse_the_queue(sim, "patch", code)
        await asyncio.sleep(1)
        await sim.client.delete(PODS, "default/g-1")
        await asyncio.sleep(10)
        assert (await pods(sim))["g-0"]["metadata"]["annotations"][BINDING].startswith("partial")
        await sim.faults.heal()
        await asyncio.sleep(3)
        assert (await pods(sim))["g-0"]["metadata"]["annotations"][BINDING] == "settled"


@simulated
async def test_an_expired_nomination_is_cleared_once_status_writes_are_allowed(code):
    async with simulation() as sim:
        await sim.client.create(*slots(1), pod("low", stop_takes=20))
        await asyncio.sleep(1)
        await sim.client.create(pod("high", priority=1))
        await asyncio.sleep(1)
        await sim.faults.inject(Kill(target="scheduler-0", duration=1000))
        refusing = await sim.faults.inject(ApiErrors(verbs=("status",), source="queue", code=code))
        await asyncio.sleep(200)
        assert (await pods(sim))["high"]["status"]["nominatedNodeName"] == "n0"
        await sim.faults.heal(refusing.id)
        await asyncio.sleep(3)
        assert "nominatedNodeName" not in (await pods(sim))["high"]["status"]
