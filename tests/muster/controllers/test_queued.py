"""Workloads with the label of a LocalQueue. Quota is ample here: nodes are what they lack."""

import asyncio
from copy import deepcopy

import pytest

from muster_core.model import resources
from muster_core.model.resources import JOBS, PODS
from muster_core.rpc import operations
from tests.apiserver_stub.samples import job
from tests.muster.controllers.workloads.samples import GANGS, running, service
from tests.queues import QUEUE_LABEL, flavor, kueue, queued, team
from tests.support import bound, node, pod, pods, simulated, simulation

CLASS_LABEL = "kueue.x-k8s.io/priority-class"
QUEUES = [flavor(), *team("a", 100), *team("b", 100), kueue("WorkloadPriorityClass", "high", value=9)]


def three(**spec):
    return queued(job("j", pod("t"), parallelism=3, completions=3, **spec), "a")


@pytest.mark.parametrize(("queues", "started"), [([], 2), (QUEUES, 0)])
@simulated
async def test_a_job_is_a_gang_only_where_there_is_a_cluster_queue(queues, started):
    async with simulation() as sim:
        await sim.client.create(node("n", 2), *queues, three())
        assert len(await running(sim)) == started
        await sim.client.create(node("m", 1))
        assert len(await running(sim)) == 3


@simulated
async def test_a_suspended_job_waits_for_the_first_cluster_queue():
    async with simulation() as sim:
        await sim.client.create(node("n", 3), three(suspend=True), job("unqueued", pod("t"), suspend=True))
        assert await running(sim) == {}
        await sim.client.create(*QUEUES)
        assert len(await running(sim)) == len(await pods(sim)) == 3


@pytest.mark.parametrize(("room", "then"), [(0, 0), (1, 2)])
@simulated
async def test_the_first_cluster_queue_makes_a_gang_only_of_a_job_that_has_not_started(room, then):
    async with simulation() as sim:
        await sim.client.create(node("n", room), three())
        before = await running(sim)
        await sim.client.create(*QUEUES)
        await asyncio.sleep(5)
        await sim.client.create(node("m", 2 - room))
        after = await running(sim, 60)
        assert (len(after), before.items() <= after.items()) == (then, True)


@simulated
async def test_a_job_may_start_with_its_least_parallelism():
    partial = three()
    partial["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "2"}
    async with simulation() as sim:
        await sim.client.create(node("n", 1), *QUEUES, partial)
        assert await running(sim) == {}
        await sim.client.create(node("m", 1))
        assert len(await running(sim)) == 2


@simulated
async def test_the_deadline_of_a_job_does_not_run_while_it_is_in_line():
    async with simulation() as sim:
        await sim.client.create(*QUEUES, three(activeDeadlineSeconds=20))
        await asyncio.sleep(60)
        await sim.client.create(node("n", 3))
        assert len(await running(sim, 15)) == 3
        assert await running(sim, 15) == {}


@simulated
async def test_a_job_that_waits_can_be_moved_to_another_queue():
    async with simulation() as sim:
        await sim.client.create(*QUEUES, three())
        await asyncio.sleep(5)
        moved = {"metadata": {"labels": {QUEUE_LABEL: "b"}}}
        await sim.client.write([operations.patch(JOBS, "default/j", moved)])
        await sim.client.create(node("n", 0))
        await asyncio.sleep(5)
        assert [one["metadata"]["labels"][QUEUE_LABEL] for one in await sim.client.list(PODS)] == ["b"] * 3


@pytest.mark.parametrize("kind", [*GANGS, "Deployment"])
@simulated
async def test_pods_and_groups_take_the_queue_and_the_class_of_their_workload(kind):
    made = deepcopy(GANGS.get(kind) or service(resources.DEPLOYMENTS, replicas=3))
    if kind in ("JobSet", "RayCluster", "RayJob"):
        made["spec"]["suspend"] = True
    elif kind in ("PyTorchJob", "TFJob", "MPIJob"):
        made["spec"]["runPolicy"] = {"suspend": True}
    async with simulation() as sim:
        await sim.client.create(node("n", 3), *QUEUES, queued(made, "a", **{CLASS_LABEL: "high"}))
        await asyncio.sleep(5)
        assert len(await bound(sim)) == 3
        for one in await sim.client.list(PODS) + await sim.client.list(resources.VOLCANO_GROUPS):
            assert {QUEUE_LABEL: "a", CLASS_LABEL: "high"}.items() <= one["metadata"]["labels"].items()
