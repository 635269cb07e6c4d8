"""ResourceQuota and LimitRange."""

import asyncio

import pytest

from muster.client.manifests import apply_items, items_of
from muster_core.model.errors import ApiError
from muster_core.model.resources import JOBS, PODS, RESOURCE_QUOTAS
from tests.apiserver_stub.samples import job
from tests.support import GPU, node, pod, pods, simulated, simulation


def core(kind, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "limit"}, "spec": spec}


async def refusal(sim, manifest):
    with pytest.raises(ApiError) as raised:
        await sim.client.create(manifest)
    return raised.value.code, raised.value.message.partition("is forbidden: ")[2]


@simulated
async def test_a_quota_counts_what_was_there_before_it_and_what_a_restart_finds():
    hard = {f"requests.{GPU}": 3}
    async with simulation() as sim:
        await sim.client.create(pod("a"), pod("b"), core("ResourceQuota", hard=hard), pod("c"))
        name = f"requests.{GPU}"
        over = (403, f"exceeded quota: limit, requested: {name}=1, used: {name}=3, limited: {name}=3")
        assert await refusal(sim, pod("d")) == over
        await sim.restart("apiserver")
        await asyncio.sleep(5)
        assert await refusal(sim, pod("d")) == over
        assert (await sim.client.get(RESOURCE_QUOTAS, "limit"))["status"]["used"] == {name: "3"}
        await sim.client.delete(PODS, "a")
        await sim.client.create(pod("d"))


@simulated
async def test_a_job_goes_through_a_quota_as_its_pods_end():
    async with simulation() as sim:
        work = job("j", pod("t", run_for="10s"), parallelism=4, completions=4)
        await sim.client.create(node("n", 8), core("ResourceQuota", hard={"pods": 2}), work)
        await asyncio.sleep(5)
        assert len(await pods(sim)) == 2
        await asyncio.sleep(60)
        assert (await sim.client.get(JOBS, "j"))["status"]["succeeded"] == 4


@simulated
async def test_a_quota_counts_objects_and_only_the_pods_in_its_scope():
    counting = core("ResourceQuota", hard={"count/jobs.batch": 0})
    scoped = core("ResourceQuota", hard={"pods": 0}, scopes=["Terminating"]) | {"metadata": {"name": "timed"}}
    async with simulation() as sim:
        await sim.client.create(counting, scoped, pod("endless"))
        assert "exceeded quota: timed" in (await refusal(sim, pod("p", activeDeadlineSeconds=9)))[1]
        assert "count/jobs.batch=1" in (await refusal(sim, job("j", pod("t"))))[1]


@simulated
async def test_a_limit_range_gives_the_requests_that_a_quota_needs():
    limits = [{"type": "Container", "max": {"cpu": 2}, "defaultRequest": {"cpu": "500m"}}]
    async with simulation() as sim:
        await sim.client.create(pod("before"), core("ResourceQuota", hard={"cpu": 4}))
        assert await refusal(sim, pod("a")) == (403, "failed quota: limit: must specify cpu for: main")
        await sim.client.create(core("LimitRange", limits=limits), pod("a"))
        made = await sim.client.get(PODS, "a")
        given = made["spec"]["containers"][0]["resources"]
        assert (given["requests"]["cpu"], given["limits"]["cpu"]) == ("500m", "2")
        assert made["status"]["qosClass"] == "Burstable"
        too_large = (403, "maximum cpu usage per Container is 2, but limit is 3")
        assert await refusal(sim, pod("b", cpu=3)) == too_large


@simulated
async def test_the_limits_in_a_dump_do_not_judge_its_own_pods():
    dump = [core("ResourceQuota", hard={"pods": 1}), pod("a"), pod("b")]
    for manifest in dump:
        manifest["metadata"]["uid"] = f"old-{manifest['metadata']['name']}"
    async with simulation() as sim:
        await apply_items(sim.client, list(items_of(dump, "dump")))
        assert list(await pods(sim)) == ["a", "b"]
        assert (await refusal(sim, pod("c")))[0] == 403
