"""A workload that loses its quota goes whole, has not failed, and waits again."""

import asyncio
from copy import deepcopy

import pytest
from prometheus_client.parser import text_string_to_metric_families

from muster.client.metrics import scrape
from muster_core.model.resources import CLUSTER_QUEUES
from tests.apiserver_stub.samples import job
from tests.muster.controllers.workloads.samples import GANGS, resource_of, running
from tests.queues import flavor, queued, team
from tests.support import GPU, bound, node, pod, pods, simulated, simulation

SHARED = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
CLUSTER = [node("n", 8), flavor(), *team("owner", 3, **SHARED), *team("guest", 0, **SHARED)]


def training(name, size=3, **spec):
    return job(name, pod("t"), parallelism=size, completions=size, backoffLimit=0, **spec)


WORKLOADS = GANGS | {"Job": training("j")}


@pytest.mark.parametrize("kind", WORKLOADS)
@simulated
async def test_a_borrower_gives_way_whole_and_comes_back(kind):
    async with simulation() as sim:
        await sim.client.create(*CLUSTER, queued(WORKLOADS[kind], "guest"))
        assert len(await running(sim)) == 3
        for turn in range(3):
            await sim.client.create(queued(pod(f"own{turn}", run_for="30s"), "owner"))
            assert list(await running(sim, 20)) == [f"own{turn}"]
            assert (await sim.client.get(CLUSTER_QUEUES, "guest"))["status"]["pendingWorkloads"] == 1
            assert len(await running(sim, 20)) == 3


@simulated
async def test_an_evicted_job_keeps_its_place_in_line():
    async with simulation() as sim:
        await sim.client.create(*CLUSTER, queued(training("first"), "guest"))
        await asyncio.sleep(5)
        await sim.client.create(queued(training("second"), "guest"))
        await asyncio.sleep(5)
        await sim.client.create(queued(pod("own", run_for="10s"), "owner"))
        await asyncio.sleep(30)
        assert (len(await bound(sim, "first")), len(await bound(sim, "second"))) == (3, 0)


def with_deadline(kind):
    made = deepcopy(WORKLOADS[kind])
    holder = made["spec"].setdefault("runPolicy", {}) if kind == "PyTorchJob" else made["spec"]
    holder["activeDeadlineSeconds"] = 30
    return queued(made, "guest")


async def has_missed_its_deadline(sim, made):
    [stored] = await sim.client.list(resource_of(made))
    return "deadline" in str(stored["status"]).lower()


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob", "RayJob"])
@simulated
async def test_a_deadline_does_not_run_before_admission(kind):
    async with simulation() as sim:
        await sim.client.create(*CLUSTER, queued(pod("own", run_for="60s"), "owner"))
        await sim.client.create(made := with_deadline(kind))
        assert len(await running(sim, 85)) == 3
        await asyncio.sleep(15)
        assert await has_missed_its_deadline(sim, made)


@pytest.mark.parametrize("kind", ["Job", "PyTorchJob"])
@simulated
async def test_a_deadline_starts_again_after_an_eviction(kind):
    async with simulation() as sim:
        await sim.client.create(*CLUSTER, made := with_deadline(kind))
        await asyncio.sleep(10)
        await sim.client.create(queued(pod("own", run_for="60s"), "owner"))
        assert len(await running(sim, 85)) == 3
        await asyncio.sleep(15)
        assert await has_missed_its_deadline(sim, made)


@simulated
async def test_a_drained_job_waits_until_its_queue_is_resumed():
    async with simulation() as sim:
        await sim.client.create(*CLUSTER, queued(training("j"), "owner"))
        await asyncio.sleep(5)
        await sim.client.patch(CLUSTER_QUEUES, "owner", {"spec": {"stopPolicy": "HoldAndDrain"}})
        assert (await running(sim), len(await pods(sim))) == ({}, 3)
        await sim.client.patch(CLUSTER_QUEUES, "owner", {"spec": {"stopPolicy": "None"}})
        assert len(await running(sim)) == 3


@simulated
async def test_the_metrics_count_workloads_and_not_their_pods():
    async with simulation() as sim:
        await sim.client.create(*CLUSTER, queued(training("j"), "guest"))
        await asyncio.sleep(5)
        await sim.client.create(queued(pod("own", run_for="10s"), "owner"))
        await asyncio.sleep(20)
        await sim.client.create(queued(training("later"), "guest"))
        await asyncio.sleep(5)
        page = (await scrape(sim.client, ["controllers"])).decode()
    found = {
        (
            sample.name.removeprefix("kueue_"),
            *map(sample.labels.get, ("status", "reason", "resource")),
        ): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.labels.get("cluster_queue") == "guest"
    }
    expected = {
        ("admitted_workloads_total", None, None, None): 2,
        ("evicted_workloads_total", None, "Preempted", None): 1,
        ("admitted_active_workloads", None, None, None): 1,
        ("pending_workloads", "inadmissible", None, None): 1,
        ("cluster_queue_status", "active", None, None): 1,
        ("cluster_queue_resource_usage", None, None, GPU): 3,
        ("cluster_queue_nominal_quota", None, None, GPU): 0,
        ("admission_wait_time_seconds_count", None, None, None): 2,
    }
    assert {key: found.get(key) for key in expected} == expected
