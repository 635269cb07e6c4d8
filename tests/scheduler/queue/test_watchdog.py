"""Which gangs the watchdog leaves alone."""

import asyncio

import pytest

from muster_core.model import resources
from muster_core.model.pod import BINDING
from muster_core.model.resources import PODS
from tests.scheduler.placement.test_topology import child, composite
from tests.support import bound, pod, pod_group, pods, simulated, simulation, sleep_until, slots


def member(index, scheduler="muster", mark=None):
    annotations = {BINDING: mark} if mark else None
    return pod(
        f"g-{index}", group="g", nodeName=f"n{index}", schedulerName=scheduler, annotations=annotations
    )


@pytest.mark.parametrize(
    ("schedulers", "left"),
    [(["other", "other"], ["g-0", "g-1"]), (["other", "muster"], ["g-0", "g-1"]), (["muster", "muster"], [])],
)
@simulated
async def test_a_broken_gang_is_released_only_if_all_of_it_is_ours(schedulers, left):
    async with simulation() as sim:
        members = [member(index, name) for index, name in enumerate([*schedulers, "muster"])]
        await sim.client.create(*slots(3), pod_group("g", 3, disruptionMode={"all": {}}), *members)
        await asyncio.sleep(1)
        await sim.client.delete(PODS, "default/g-2")
        await asyncio.sleep(1000)
        assert sorted(await bound(sim)) == left


@simulated
async def test_only_our_members_of_a_partial_gang_are_rolled_back():
    async with simulation() as sim:
        members = [member(0, "other", "partial@1"), member(1, "muster", "partial@1")]
        await sim.client.create(*slots(3), pod_group("g", 3), *members)
        await asyncio.sleep(100)
        assert list(await bound(sim)) == ["g-0"]


@simulated
async def test_another_schedulers_survivors_are_not_marked():
    async with simulation() as sim:
        members = [member(0, "other", "partial@1"), member(1, "other", "whole@1")]
        await sim.client.create(*slots(2), pod_group("g", 2), *members)
        await asyncio.sleep(1)
        await sim.client.delete(PODS, "default/g-1")
        await asyncio.sleep(100)
        assert (await pods(sim))["g-0"]["metadata"]["annotations"][BINDING] == "partial@1"


@simulated
async def test_a_partial_gang_is_rolled_back_only_once_its_binds_stop():
    async with simulation(scheduling={"partialGangTimeout": 30}) as sim:
        await sim.client.create(*slots(5), pod_group("g", 5))
        for index in range(4):
            await sim.client.create(member(index, mark="partial@1"))
            await asyncio.sleep(25)
        assert len(await bound(sim)) == 4
        await asyncio.sleep(10)
        assert await bound(sim) == {}


@pytest.mark.parametrize("after_s", [0, 100])
@simulated
async def test_a_composite_is_released_although_the_child_that_lost_its_pod_is_deleted(after_s):
    tree = composite("job", 2)
    tree["spec"]["disruptionMode"] = {"all": {}}
    async with simulation() as sim:
        await sim.client.create(*slots(2), tree, *child("a", 1), *child("b", 1))
        await asyncio.sleep(1)
        await sim.client.delete(resources.PODS, "default/a-0")
        await asyncio.sleep(after_s)
        await sim.client.delete(resources.POD_GROUPS, "default/a")
        await sleep_until(299)
        assert list(await bound(sim)) == ["b-0"]
        await sleep_until(305)
        assert await bound(sim) == {}
