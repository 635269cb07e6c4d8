import asyncio

from apiserver_stub.storage.store import Origin
from muster_core.model.resources import BUDGETS, NODES, PODS
from muster_core.rpc.clock import now_s
from tests.apiserver_stub.samples import budget
from tests.support import node, pod, pods, simulated, simulation


def owned(name, *owners, **options):
    manifest = pod(name, **options)
    manifest["metadata"]["ownerReferences"] = [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "blockOwnerDeletion": True}
        | {field: owner["metadata"][field] for field in ("name", "uid")}
        for owner in owners
    ]
    return manifest


async def make(sim, manifest):
    await sim.client.create(manifest)
    return await sim.client.get(PODS if manifest["kind"] == "Pod" else NODES, manifest["metadata"]["name"])


async def left(sim):
    await asyncio.sleep(5)
    return list(await pods(sim))


@simulated
async def test_a_dependent_lasts_as_long_as_any_owner():
    async with simulation(schedulers=0) as sim:
        first, second = await make(sim, pod("first")), await make(sim, node("second"))
        child = await make(sim, owned("child", first, second))
        await sim.client.create(owned("grandchild", child))
        await sim.client.delete(PODS, "first")
        assert await left(sim) == ["child", "grandchild"]
        assert len((await sim.client.get(PODS, "child"))["metadata"]["ownerReferences"]) == 1
        await sim.client.delete(NODES, "second")
        assert await left(sim) == []


@simulated
async def test_a_namesake_is_not_the_owner_even_if_the_collector_missed_the_change():
    async with simulation(schedulers=0) as sim:
        await sim.client.create(owned("child", await make(sim, pod("owner"))))
        await asyncio.sleep(1)
        sim.kill("controllers")
        await sim.client.delete(PODS, "owner")
        await sim.client.create(pod("owner"))
        assert await left(sim) == ["owner"]


@simulated
async def test_an_owner_of_an_unmodelled_kind_is_taken_to_exist():
    async with simulation(schedulers=0) as sim:
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "r", "uid": "u"}}
        await sim.client.create(owned("child", owner))
        assert await left(sim) == ["child"]


@simulated
async def test_foreground_deletion_keeps_the_owner_until_its_dependents_have_stopped():
    async with simulation(schedulers=0) as sim:
        await sim.client.create(
            node("n"), owned("child", await make(sim, pod("owner")), nodeName="n", stop_takes="8s")
        )
        await asyncio.sleep(1)
        server = sim.component("apiserver")
        server.store.begin(Origin("test", now_s()))
        server.registry.delete(PODS, "default/owner", finalizer="foregroundDeletion")
        assert await left(sim) == ["child", "owner"]
        assert await left(sim) == []


@simulated
async def test_budget_status_follows_the_pods():
    async with simulation(schedulers=0) as sim:

        async def counts():
            await asyncio.sleep(1)
            status = (await sim.client.get(BUDGETS, "b"))["status"]
            return status["expectedPods"], status["currentHealthy"], status["disruptionsAllowed"]

        members = [pod(name, 0, nodeName="n", labels={"a": "b"}) for name in "pq"]
        await sim.client.create(node("n"), *members, budget("b", {"a": "b"}, minAvailable=1))
        assert await counts() == (2, 2, 1)
        await sim.client.create(pod("waiting", labels={"a": "b"}))
        await sim.client.patch(PODS, "p", {"metadata": {"labels": None}})
        assert await counts() == (2, 1, 0)
