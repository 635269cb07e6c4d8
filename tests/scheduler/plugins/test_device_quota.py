"""Queues and ResourceQuotas count the devices that claims ask for."""

import asyncio

import pytest

from muster_core.model.errors import ApiError
from tests.devices import DRIVER, allocated, claim, device_class, from_template, node_with, template, wish
from tests.queues import flavor, queued, quota, team
from tests.support import GPU, bound, condition, gang, pod, pods, simulated, simulation

TWO = from_template("two")


async def set_up(sim, *objects, gpu_class=None):
    await sim.client.create(
        gpu_class or device_class(), *node_with("n", 8), template("two", wish(2)), flavor(), *objects
    )


def named(resource):
    made = device_class()
    made["metadata"]["annotations"] = {"muster/quota-resource": resource}
    return made


@pytest.mark.parametrize(
    ("covered", "gpu_class"),
    [
        (DRIVER, None),
        ("example.com/gpu", None),
        (GPU, None),
        ("example.com/card", device_class(extendedResourceName="example.com/card")),
        ("accelerators", named("accelerators")),
    ],
)
@simulated
async def test_a_queue_admits_as_many_devices_as_its_quota(covered, gpu_class):
    async with simulation() as sim:
        await set_up(sim, *team("a", 0, resourceGroups=quota(5, resource=covered)), gpu_class=gpu_class)
        await sim.client.create(*(queued(pod(f"p{index}", run_for="10s", **TWO), "a") for index in range(3)))
        await asyncio.sleep(5)
        assert sorted(await allocated(sim)) == ["p0", "p1"]
        assert f"over quota by 1 {covered}" in condition((await pods(sim))["p2"], "PodScheduled")["message"]
        await asyncio.sleep(10)
        assert sorted(await allocated(sim)) == ["p2"]


@simulated
async def test_a_class_that_the_queue_does_not_cover_is_named():
    async with simulation() as sim:
        await set_up(sim, *team("a", 0, resourceGroups=quota(5, resource="cpu")))
        await sim.client.create(queued(pod("p", **TWO), "a"))
        await asyncio.sleep(5)
        assert f"has no quota for {DRIVER}" in condition((await pods(sim))["p"], "PodScheduled")["message"]


@simulated
async def test_a_team_reclaims_the_devices_that_another_has_borrowed():
    shared = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    async with simulation() as sim:
        await set_up(sim, *team("a", 4, **shared), *team("b", 4, **shared))
        await sim.client.create(*(queued(pod(f"b{index}", **TWO), "b") for index in range(4)))
        await asyncio.sleep(5)
        await sim.client.create(*(queued(one, "a") for one in gang("a", 2, **TWO)))
        await asyncio.sleep(5)
        assert sorted(name[0] for name in await bound(sim)) == list("aabb")
        assert len({name for names in (await allocated(sim)).values() for name in names}) == 8


@simulated
async def test_a_resource_quota_limits_the_claims_of_a_namespace():
    hard = {f"{DRIVER}.deviceclass.resource.k8s.io/devices": "3"}
    limit = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    async with simulation() as sim:
        await set_up(sim, limit)
        await sim.client.create(pod("first", run_for="10s", **TWO), pod("second", **TWO))
        await asyncio.sleep(5)
        assert list(await bound(sim)) == ["first"]
        assert "exceeded quota: q" in condition((await pods(sim))["second"], "PodScheduled")["message"]
        with pytest.raises(ApiError, match="exceeded quota: q"):
            await sim.client.create(claim("c", [wish(1), wish(2)]))
        await asyncio.sleep(30)
        assert list(await allocated(sim)) == ["second"]
