import asyncio

import pytest

from muster.inputs.documents import load_documents
from muster_core.model.resources import (
    COSCHEDULING_GROUPS,
    NODES,
    POD_GROUP_SETS,
    POD_GROUPS,
    PODS,
    VOLCANO_GROUPS,
)
from muster_core.rpc.faults import ApiErrors
from tests.apiserver_stub.samples import job
from tests.support import (
    bound,
    condition,
    gang,
    node,
    pod,
    pod_group,
    pods,
    shared_data,
    simulated,
    simulation,
)


def pod_group_set(replicas, annotations=None, **spec):
    parts = [
        {"name": name, "spec": {"replicas": count, "podSpec": pod("x", **spec)["spec"]}}
        for name, count in replicas.items()
    ]
    return {
        "apiVersion": "cortex.cloud/v1alpha1",
        "kind": "PodGroupSet",
        "metadata": {"name": "set", "annotations": annotations or {}},
        "spec": {"podGroups": parts},
    }


async def set_status(sim):
    await asyncio.sleep(3)
    found = await sim.client.get(POD_GROUP_SETS, "set")
    return found["status"] | {"condition": condition(found, "Scheduled")}


@simulated
async def test_deleted_group_stays_until_its_last_pod_has_ended():
    async with simulation(schedulers=0) as sim:
        await sim.client.create(
            node("n", 2), *gang("g", 2, nodeName="n", run_for="20s"), pod("late", group="g")
        )
        await sim.client.delete(POD_GROUPS, "g")
        await asyncio.sleep(10)
        await sim.restart("controllers")
        await asyncio.sleep(20)
        assert await sim.client.list(POD_GROUPS)
        await sim.client.delete(PODS, "late")
        await asyncio.sleep(1)
        assert not await sim.client.list(POD_GROUPS)


@pytest.mark.parametrize(
    ("resource", "version", "mark", "expected"),
    [
        (
            COSCHEDULING_GROUPS,
            "scheduling.x-k8s.io/v1alpha1",
            {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
            ["Pending", "Running", "Finished"],
        ),
        (
            VOLCANO_GROUPS,
            "scheduling.volcano.sh/v1beta1",
            {"annotations": {"scheduling.k8s.io/group-name": "g"}},
            ["Pending", "Running", "Completed"],
        ),
    ],
)
@simulated
async def test_other_dialects_get_their_phase_and_counts(resource, version, mark, expected):
    async def status():
        await asyncio.sleep(6)
        found = (await sim.client.get(resource, "g"))["status"]
        return found["phase"], found.get("running", 0), found.get("succeeded", 0)

    async with simulation(schedulers=0) as sim:
        group = {
            "apiVersion": version,
            "kind": "PodGroup",
            "metadata": {"name": "g"},
            "spec": {"minMember": 2},
        }
        await sim.client.create(node("n", 2), group)
        assert await status() == (expected[0], 0, 0)
        await sim.client.create(*(pod(name, nodeName="n", run_for="10s", **mark) for name in "ab"))
        assert await status() == (expected[1], 2, 0)
        assert await status() == (expected[2], 0, 2)


@simulated
async def test_set_becomes_one_gang_follows_its_spec_and_is_cleaned_up():
    async with simulation(schedulers=0) as sim:
        await sim.client.create(pod_group_set({"leader": 1, "worker": 2}, priority=7))
        assert (await set_status(sim))["phase"] == "Pending"
        group = await sim.client.get(POD_GROUPS, "set")
        assert group["metadata"]["annotations"] == {"muster/preferred-topology": "true"}
        assert (group["spec"]["schedulingPolicy"], group["spec"]["priority"]) == (
            {"gang": {"minCount": 3}},
            7,
        )
        await sim.client.delete(PODS, "set-worker-0")
        await asyncio.sleep(3)
        assert list(await pods(sim)) == ["set-leader-0", "set-worker-0", "set-worker-1"]
        await sim.client.apply(pod_group_set({"leader": 1, "worker": 1}, priority=7))
        await asyncio.sleep(3)
        assert list(await pods(sim)) == ["set-leader-0", "set-worker-0"]
        assert (await sim.client.get(POD_GROUPS, "set"))["spec"]["schedulingPolicy"] == {
            "gang": {"minCount": 2}
        }
        await sim.client.delete(POD_GROUP_SETS, "set")
        await asyncio.sleep(5)
        assert (await pods(sim), await sim.client.list(POD_GROUPS)) == ({}, [])


@simulated
async def test_set_says_why_it_waits_then_where_it_runs_then_that_it_is_done():
    async with simulation() as sim:
        await sim.client.create(node("a"), pod_group_set({"w": 2}, {"muster/run-for": "30s"}))
        waiting = (await set_status(sim))["condition"]
        assert (waiting["status"], waiting["reason"]) == ("False", "Unschedulable")
        await sim.client.create(node("b"))
        status = await set_status(sim)
        assert (status["phase"], status["condition"]["status"]) == ("Running", "True")
        assert {one["podName"]: one["nodeName"] for one in status["placements"]} == await bound(sim)
        await asyncio.sleep(30)
        assert (await set_status(sim))["phase"] == "Succeeded"
        await sim.client.delete(PODS, "set-w-0")
        await asyncio.sleep(5)
        assert list(await pods(sim)) == ["set-w-1"]


@pytest.mark.parametrize("obstacle", ["group", "pod", "refusal"])
@simulated
async def test_set_names_what_keeps_it_from_making_its_pods(obstacle):
    async with simulation(schedulers=0) as sim:
        if obstacle == "refusal":
            await sim.faults.inject(ApiErrors(verbs=("create",), resource="pods", code=403))
        else:
            await sim.client.create(pod_group("set", 1) if obstacle == "group" else pod("set-w-0"))
        await sim.client.create(pod_group_set({"w": 1}))
        assert (await set_status(sim))["condition"]["reason"] == "FailedCreate"
        await sim.faults.heal()
        if obstacle != "refusal":
            await sim.client.delete(*((POD_GROUPS, "set") if obstacle == "group" else (PODS, "set-w-0")))
        await asyncio.sleep(10)
        assert (await set_status(sim))["condition"]["reason"] == "Pending"
        assert (await pods(sim))["set-w-0"]["spec"]["schedulingGroup"] == {"podGroupName": "set"}


@simulated
async def test_cortex_sample_lands_in_rack_2():
    folder = shared_data("cortex")
    async with simulation() as sim:
        await sim.client.create(
            *load_documents(folder / "nodes.yaml"), *load_documents(folder / "podgroupset.yaml")
        )
        await asyncio.sleep(3)
        placed = await bound(sim)
        assert len(placed) == 3
        assert all("rack-2" in name for name in placed.values())


@pytest.mark.parametrize("owner", ["job", "set"])
@simulated
async def test_an_owners_deleted_group_is_made_again_once_its_running_pods_are_gone(owner):
    gang_job = job("j", pod("t"), parallelism=3, scheduling={"schedulingPolicy": {"gang": {}}})
    async with simulation() as sim:
        await sim.client.create(node("n", 3), gang_job if owner == "job" else pod_group_set({"w": 3}))
        await asyncio.sleep(5)
        (old,), (first, *rest) = await sim.client.list(POD_GROUPS), await bound(sim)
        await sim.client.patch(NODES, "n", {"spec": {"unschedulable": True}})
        await sim.client.delete(PODS, first)
        await asyncio.sleep(5)
        assert len(await pods(sim)) == 3  # Its replacement waits, and names the group.
        await sim.client.delete(POD_GROUPS, old["metadata"]["name"])
        await sim.client.patch(NODES, "n", {"spec": {"unschedulable": None}})
        await asyncio.sleep(5)
        assert list(await pods(sim)) == rest
        await sim.client.delete(PODS, *rest)
        await asyncio.sleep(20)
        (new,) = await sim.client.list(POD_GROUPS)
        assert new["metadata"]["uid"] != old["metadata"]["uid"]
        assert len(await bound(sim)) == 3
