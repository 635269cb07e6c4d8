"""Kueue's own example queues, with its example workloads in them, all unchanged."""

import asyncio

import pytest

from muster.client.manifests import apply_items, read_items
from muster_core.model.resources import CLUSTER_QUEUES
from tests.queues import queued, team
from tests.support import bound, condition, node, pod, pods, shared_data, simulated, simulation

RACK = "cloud.provider.com/topology-rack"
# By file: the pods that run, the workloads that they count as, and the CPU that they use.
ADMITTED = {
    "kueue-pod-group": (2, 1, "6"),
    "ray-cluster-sample": (2, 1, "2"),
    "ray-job-sample": (3, 2, "2500m"),
    "sample-deployment": (3, 3, "300m"),
    "sample-job": (3, 1, "3"),
    "sample-job-partial-admission": (9, 1, "9"),
    "sample-job-preferred": (40, 1, "40"),
    "sample-job-required": (10, 1, "10"),
    "sample-jobset": (2, 1, "3"),
    "sample-jobset-tas-combined": (8, 1, "8"),
    "sample-leaderworkerset": (6, 2, "1"),
    "sample-mpijob": (3, 1, "3"),
    "sample-pytorchjob": (2, 1, "2"),
    "sample-statefulset": (3, 3, "300m"),
}


async def apply(sim, *examples):
    await apply_items(sim.client, read_items([shared_data(f"kueue/examples/{it}.yaml") for it in examples]))
    await asyncio.sleep(10)


async def set_up(sim):
    """Two racks of the flavor that has a topology, and a larger node outside it."""
    labels = {"cloud.provider.com/node-group": "tas-group", "cloud.provider.com/topology-block": "b"}
    racks = [node(f"n{index}", 8, cpu=16, labels=labels | {RACK: f"r{index // 2}"}) for index in range(4)]
    await sim.client.create(*racks, node("outside", cpu=96))
    await apply(sim, "single-clusterqueue-setup", "sample-queues")


@pytest.mark.parametrize("example", ADMITTED)
@simulated
async def test_an_example_workload_is_admitted_and_charged(example):
    in_topology = example in ("sample-job-preferred", "sample-job-required")
    async with simulation() as sim:
        await set_up(sim)
        await apply(sim, example)
        status = (await sim.client.get(CLUSTER_QUEUES, "tas-" * in_topology + "cluster-queue"))["status"]
        cpu, nodes = status["flavorsUsage"][0]["resources"][0]["total"], (await bound(sim)).values()
        assert (len(nodes), status["admittedWorkloads"], cpu) == ADMITTED[example]
        assert not (in_topology and "outside" in nodes)


@simulated
async def test_the_fourth_sample_job_waits_whole_for_quota():
    async with simulation() as sim:
        await set_up(sim)
        for _ in range(4):
            await apply(sim, "sample-job")
        status = (await sim.client.get(CLUSTER_QUEUES, "cluster-queue"))["status"]
        assert (status["admittedWorkloads"], status["pendingWorkloads"], len(await bound(sim))) == (3, 1, 9)


@simulated
async def test_the_example_that_asks_for_gpus_waits_because_its_queue_covers_none():
    async with simulation() as sim:
        await set_up(sim)
        await apply(sim, "sample-leaderworkerset-tas")
        assert await bound(sim) == {}
        for one in (await pods(sim)).values():
            assert "nvidia.com/gpu" in condition(one, "PodScheduled")["message"]


@simulated
async def test_the_queue_with_admission_checks_says_that_they_are_not_modelled():
    async with simulation() as sim:
        await apply(sim, "minimal-cq")
        found = condition(await sim.client.get(CLUSTER_QUEUES, "cluster-queue-2"), "muster/Unmodelled")
        assert "admissionChecksStrategy" in found["message"]


@simulated
async def test_only_a_pod_that_tolerates_the_tainted_flavor_gets_it():
    queue, local = team("a", 2)
    queue["spec"]["resourceGroups"][0]["flavors"][0]["name"] = "spot"
    tolerant = pod("tolerant", tolerations=[{"key": "spot", "operator": "Exists"}])
    async with simulation() as sim:
        await sim.client.create(node("n", 2, labels={"instance-type": "spot"}), queue, local)
        await sim.client.create(queued(pod("plain"), "a"), queued(tolerant, "a"))
        await apply(sim, "resource-flavor-taints")
        assert await bound(sim) == {"tolerant": "n"}


CREDITS = {"input": "cpu", "strategy": "Retain", "outputs": {"cpu_credits": 1}}  # as the file's comment asks


@pytest.mark.parametrize(("transformations", "on_spot"), [([], 3), ([CREDITS], 1)])
@simulated
async def test_credits_limit_the_two_flavors_of_the_shared_quota_together(transformations, on_spot):
    async with simulation(quota={"transformations": transformations}) as sim:
        await sim.client.create(*(node(name, labels={"node-type": name}) for name in ("on-demand", "spot")))
        await apply(sim, "shared-quota-setup")
        await sim.client.create(*(queued(pod(f"p{index}", 0, cpu=3), "team-queue") for index in range(7)))
        await asyncio.sleep(5)
        assert sorted((await bound(sim)).values()) == 3 * ["on-demand"] + on_spot * ["spot"]
