"""What queues say about themselves: their status, kubectl's columns and Kueue's metrics."""

import asyncio

import pytest

from apiserver_stub.rest.tables import table
from muster_core.model.resources import CLUSTER_QUEUES, JOBS, LOCAL_QUEUES, PODS, VOLCANO_QUEUES
from tests.apiserver_stub.samples import job
from tests.queues import flavor, kueue, queued, quota, team
from tests.support import GPU, bound, condition, node, pod, simulated, simulation

SHARED = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}


def training(name, queue, size, **spec):
    return queued(job(name, pod("t"), parallelism=size, completions=size, **spec), queue)


async def status(sim, resource, name):
    await asyncio.sleep(5)
    return (await sim.client.get(resource, name))["status"]


@simulated
async def test_a_queue_counts_workloads_and_what_they_use_and_borrow():
    async with simulation(quota={"fairSharing": True}) as sim:
        await sim.client.create(node("n", 4), flavor(), *team("a", 2, **SHARED), *team("b", 2, **SHARED))
        await sim.client.create(training("runs", "a", 3), training("waits", "a", 5))
        found, local = await status(sim, CLUSTER_QUEUES, "a"), await status(sim, LOCAL_QUEUES, "a")
        for one in (found, local):
            assert (one["pendingWorkloads"], one["admittedWorkloads"], one["reservingWorkloads"]) == (1, 1, 1)
        used = {"name": GPU, "total": "3"}
        assert found["flavorsUsage"] == [{"name": "any", "resources": [used | {"borrowed": "1"}]}]
        assert local["flavorsUsage"] == [{"name": "any", "resources": [used]}]
        assert found["fairSharing"] == {"weightedShare": 250}
        [row] = table(CLUSTER_QUEUES, [(await sim.client.get(CLUSTER_QUEUES, "a"), None)], {}, 0)["rows"]
        assert row["cells"][:6] == ["a", "all", "True", "1", "1", f"{GPU}: 3/2"]
        await sim.restart("controllers")
        await sim.client.delete(JOBS, "runs", "waits")
        await asyncio.sleep(5)
        found = await status(sim, CLUSTER_QUEUES, "a")
        assert (found["pendingWorkloads"], found["admittedWorkloads"]) == (0, 0)


def cohort(name, parent):
    return kueue("Cohort", name, spec={"parentName": parent})


@pytest.mark.parametrize(
    ("objects", "reason", "cause"),
    [
        (team("a", 1), "FlavorNotFound", '"any" does not exist'),
        ([flavor(), *team("a", 1, stopPolicy="Hold")], "Stopped", "stopped"),
        ([flavor(), *team("a", 1, resourceGroups=quota(1, lendingLimit=1))], "LimitWithoutCohort", "cohort"),
        (
            [flavor(), *team("a", 1, cohortName="x"), cohort("x", "y"), cohort("y", "x")],
            "CohortCycle",
            "x -> y",
        ),
    ],
)
@simulated
async def test_an_inactive_queue_names_the_cause(objects, reason, cause):
    async with simulation() as sim:
        await sim.client.create(*objects)
        [active] = (await status(sim, CLUSTER_QUEUES, "a"))["conditions"]
        assert (active["status"], active["reason"]) == ("False", reason)
        [local] = (await status(sim, LOCAL_QUEUES, "a"))["conditions"]
        assert local["reason"] == "ClusterQueueIsInactive"
        assert cause in active["message"] and cause in local["message"]


@simulated
async def test_a_local_queue_becomes_active_when_its_cluster_queue_arrives():
    cluster_queue, local_queue = team("a", 1)
    async with simulation() as sim:
        await sim.client.create(flavor(), local_queue)
        assert (await status(sim, LOCAL_QUEUES, "a"))["conditions"][0]["reason"] == "ClusterQueueDoesNotExist"
        await sim.client.create(cluster_queue)
        assert (await status(sim, LOCAL_QUEUES, "a"))["conditions"][0]["reason"] == "Ready"


@simulated
async def test_admission_checks_and_multi_kueue_are_named_in_a_condition():
    checks = {"admissionChecksStrategy": {"admissionChecks": [{"name": "provisioning"}]}}
    elsewhere = training("j", "a", 1, managedBy="kueue.x-k8s.io/multikueue", suspend=True)
    async with simulation() as sim:
        await sim.client.create(flavor(), *team("a", 1, **checks), elsewhere)
        await asyncio.sleep(5)
        for resource, name, field in ((CLUSTER_QUEUES, "a", "admissionChecks"), (JOBS, "j", "MultiKueue")):
            assert field in condition(await sim.client.get(resource, name), "muster/Unmodelled")["message"]


@simulated
async def test_a_volcano_queue_sums_up_its_children():
    def queue(name, **spec):
        return kueue("Queue", name, spec=spec) | {"apiVersion": "scheduling.volcano.sh/v1beta1"}

    marks = {"scheduling.volcano.sh/queue-name": "leaf"}
    async with simulation() as sim:
        await sim.client.create(node("n", 3), queue("top"), queue("leaf", parent="top"))
        await sim.client.create(pod("p", 2, annotations=marks), pod("q", 2, annotations=marks))
        for name in ("leaf", "top"):
            found = await status(sim, VOLCANO_QUEUES, name)
            assert found == {"state": "Open", "allocated": {GPU: "2"}, "pending": 1, "running": 1}


@pytest.mark.parametrize("resource", [CLUSTER_QUEUES, LOCAL_QUEUES])
@pytest.mark.parametrize(("policy", "stays"), [("Hold", True), ("HoldAndDrain", False)])
@simulated
async def test_only_a_queue_that_drains_evicts(resource, policy, stays):
    async with simulation() as sim:
        await sim.client.create(node("n", 4), flavor(), *team("a", 2), *team("b", 2))
        await sim.client.create(queued(pod("p"), "a"), queued(pod("other"), "b"))
        await asyncio.sleep(5)
        await sim.client.patch(resource, "a", {"spec": {"stopPolicy": policy}})
        await asyncio.sleep(5)
        assert set(await bound(sim)) == ({"p", "other"} if stays else {"other"})


@simulated
async def test_the_status_of_a_busy_queue_is_written_once_a_second():
    async with simulation() as sim:
        await sim.client.create(flavor(), *team("a", 0))
        versions = set()
        for index in range(50):
            await sim.client.create(queued(pod(f"p{index}"), "a"))
            await asyncio.sleep(0.1)
            versions.add((await sim.client.get(CLUSTER_QUEUES, "a"))["metadata"]["resourceVersion"])
        assert len(versions) <= 6
        assert (await status(sim, CLUSTER_QUEUES, "a"))["pendingWorkloads"] == len(
            await sim.client.list(PODS)
        )
