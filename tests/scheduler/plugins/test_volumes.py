"""Pods and gangs with claims, on a simulated cluster with its binder and provisioner."""

import asyncio

import pytest

from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import POD_GROUPS, PODS, VOLUME_CLAIMS, VOLUMES
from tests.queues import flavor, queued, team
from tests.support import bound, condition, gang, node, pod, pod_group, pods, simulated, simulation
from tests.volumes import (
    SELECTED_NODE,
    claim,
    claims,
    csi_node,
    mounts,
    storage,
    storage_class,
    volume,
    volume_names,
)

BOTH_BINDERS = pytest.mark.parametrize("gates", [{}, {"AtomicGangBind": False}], ids=["atomic", "per-pod"])
DRIVER = "disk.example.com"


def zoned(zone, count, gpus=1):
    return [node(f"{zone}{index}", gpus, labels={ZONE: zone}) for index in range(count)]


def local(name, on, size="10Gi"):
    return volume(name, size=size, reach={HOSTNAME: [on]})


def gang_with_claims(name, size, storage_class=None, **options):
    """Each member has a claim of its own name."""
    group, *members = gang(name, size, **options)
    for member in members:
        member["spec"]["volumes"] = mounts(member["metadata"]["name"])
    return [*(claim(member["metadata"]["name"], storage_class) for member in members), group, *members]


async def why(sim, name):
    return condition((await pods(sim))[name], "PodScheduled")["message"]


@simulated
async def test_a_gang_follows_one_member_s_volume_into_the_looser_zone():
    async with simulation() as sim:
        group, *members = gang("g", 4, topology=ZONE)
        members[2]["spec"]["volumes"] = mounts("data")
        data = [volume("pv", "", reach={ZONE: ["b"]}), claim("data", "")]
        await sim.client.create(*zoned("a", 4), *zoned("b", 8), *data, group, *members)
        await asyncio.sleep(5)
        assert [name[0] for name in (await bound(sim)).values()] == ["b"] * 4


@BOTH_BINDERS
@simulated
async def test_a_gang_with_too_few_local_volumes_binds_no_pod_and_no_claim(gates):
    async with simulation(featureGates=gates) as sim:
        disks = [storage_class("local"), local("pv0", "a0"), local("pv1", "a1")]
        await sim.client.create(*zoned("a", 3, gpus=8), *disks, *gang_with_claims("g", 3, "local"))
        await asyncio.sleep(30)
        assert (await bound(sim), await volume_names(sim)) == ({}, {})
        assert [item["spec"].get("claimRef") for item in await sim.client.list(VOLUMES)] == [None, None]
        message = (await sim.client.list(POD_GROUPS))[0]["status"]["conditions"][0]["message"]
        assert "2 scheduled, 1 remaining. It cannot fit" in message
        assert "3 node(s) didn't find available persistent volumes to bind" in message
        await sim.client.create(local("pv2", "a2"))
        await asyncio.sleep(10)
        names = await volume_names(sim)
        assert await bound(sim) == {f"g-{index}": f"a{names[f'g-{index}'][2]}" for index in range(3)}


@simulated
async def test_members_with_different_claims_get_the_only_volumes_that_suit_all():
    async with simulation() as sim:
        *wanted, group, small, large = gang_with_claims("g", 2, "local")
        wanted[1]["spec"]["resources"]["requests"]["storage"] = "50Gi"
        disks = [storage_class("local"), local("big", "a0", "100Gi"), local("little", "a1", "2Gi")]
        await sim.client.create(*zoned("a", 2), *disks, *wanted, group, small, large)
        await asyncio.sleep(5)
        assert await volume_names(sim) == {"g-0": "little", "g-1": "big"}
        assert await bound(sim) == {"g-0": "a1", "g-1": "a0"}


@BOTH_BINDERS
@simulated
async def test_no_member_is_bound_before_every_volume_is_provisioned(gates):
    async with simulation(featureGates=gates, volumes={"provisionTakes": "20s"}) as sim:
        await sim.client.create(*zoned("a", 1), *zoned("b", 1), *gang_with_claims("g", 2))
        await asyncio.sleep(5)
        await sim.client.create(pod("later"))
        await asyncio.sleep(10)
        selected = {
            name: item["metadata"]["annotations"][SELECTED_NODE] for name, item in (await claims(sim)).items()
        }
        assert (await bound(sim), sorted(selected.values())) == ({}, ["a0", "b0"])
        await asyncio.sleep(10)
        assert await bound(sim) == selected
        for item in await sim.client.list(VOLUMES):
            (term,) = item["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
            assert term["matchExpressions"][0]["values"] == [selected[item["spec"]["claimRef"]["name"]][0]]


@pytest.mark.parametrize(("mode", "placed"), [("ReadWriteMany", 3), ("ReadWriteOnce", 0)])
@simulated
async def test_a_gang_spans_nodes_with_one_new_claim_only_if_many_may_mount_it(mode, placed):
    async with simulation() as sim:
        shared = claim("shared", accessModes=[mode])
        await sim.client.create(
            *zoned("a", 2), *zoned("b", 1), shared, *gang("g", 3, volumes=mounts("shared"))
        )
        await asyncio.sleep(5)
        assert (len(await bound(sim)), len(await sim.client.list(VOLUMES))) == (placed, bool(placed))
        assert placed or "could not share a single-node claim" in await why(sim, "g-0")


@simulated
async def test_a_gang_gives_its_selected_nodes_back_when_it_no_longer_fits():
    async with simulation(volumes={"provisionTakes": "60s"}) as sim:
        await sim.client.create(*zoned("a", 2), *gang_with_claims("g", 2))
        await asyncio.sleep(5)
        await sim.client.create(pod("urgent", priority=10))
        await asyncio.sleep(120)
        assert (list(await bound(sim)), await sim.client.list(VOLUMES)) == (["urgent"], [])
        assert not any(item["metadata"].get("annotations") for item in (await claims(sim)).values())


@simulated
async def test_a_gang_is_held_to_the_sum_of_its_claims_by_storage_capacity():
    def room(name, size):
        where = {"matchLabels": {ZONE: name}}
        return storage("CSIStorageCapacity", name, storageClassName="pool", nodeTopology=where, capacity=size)

    async with simulation() as sim:
        driver = [storage_class("pool", DRIVER), storage("CSIDriver", DRIVER, spec={"storageCapacity": True})]
        cluster = [*zoned("a", 3), *zoned("b", 3), *driver, room("a", "2Gi")]
        await sim.client.create(*cluster, *gang_with_claims("g", 3, "pool"))
        await asyncio.sleep(5)
        assert await sim.client.list(VOLUMES) == []
        assert "did not have enough free storage" in await why(sim, "g-0")
        await sim.client.create(room("b", "1Gi"))
        await asyncio.sleep(15)
        assert sorted(name[0] for name in (await bound(sim)).values()) == ["a", "a", "b"]
        left = await sim.client.list("csistoragecapacities.storage.k8s.io")
        assert [item["capacity"] for item in left] == ["0", "0"]


@simulated
async def test_attach_limits_count_a_gang_s_own_members_and_preemption_frees_them():
    async with simulation() as sim:
        limits = [csi_node(name, {DRIVER: 2}) for name in ("a0", "a1")]
        cluster = [*zoned("a", 2, gpus=8), *limits, storage_class("disk", DRIVER)]
        await sim.client.create(
            *cluster, *gang_with_claims("big", 5, "disk"), *gang_with_claims("g", 4, "disk")
        )
        await asyncio.sleep(5)
        assert sorted((await bound(sim, "g")).values()) == ["a0", "a0", "a1", "a1"]
        assert "It cannot fit" in await why(sim, "big-0")
        assert "exceed max volume count" in await why(sim, "big-0")
        await sim.client.create(claim("own", "disk"), pod("urgent", priority=10, volumes=mounts("own")))
        await asyncio.sleep(10)
        assert (len(await bound(sim, "urgent")), len(await bound(sim, "g"))) == (1, 3)


@simulated
async def test_a_read_write_once_pod_claim_passes_from_pod_to_pod():
    async with simulation(queue={"flushAfter": 0}) as sim:
        only = {"accessModes": ["ReadWriteOncePod"]}
        await sim.client.create(*zoned("a", 2), volume("pv", "", **only), claim("c", "", **only))
        for name, on in (("first", "a0"), ("second", "a1")):
            await sim.client.create(pod(name, volumes=mounts("c"), nodeSelector={HOSTNAME: on}))
            await asyncio.sleep(2)
        assert "ReadWriteOncePod access mode already in-use" in await why(sim, "second")
        await sim.client.delete(PODS, "default/first")
        await asyncio.sleep(5)
        assert await bound(sim) == {"second": "a1"}
        await sim.client.create(pod("urgent", priority=10, volumes=mounts("c")))
        await asyncio.sleep(5)
        assert await bound(sim) == {"urgent": "a1"}


@simulated
async def test_a_pod_names_its_missing_claim_and_then_its_missing_class_and_wakes_for_each():
    async with simulation(queue={"flushAfter": 0}) as sim:
        await sim.client.create(node("n"), pod("p", volumes=mounts("data")))
        await asyncio.sleep(2)
        assert 'persistentvolumeclaim "data" not found' in await why(sim, "p")
        await sim.client.create(claim("data", "fast"))
        await asyncio.sleep(5)
        assert 'storageclass.storage.k8s.io "fast" not found' in await why(sim, "p")
        await sim.client.create(storage_class("fast", DRIVER, volumeBindingMode="Immediate"))
        await asyncio.sleep(15)
        assert await bound(sim) == {"p": "n"}


@simulated
async def test_a_spare_member_s_missing_claim_does_not_hold_back_its_gang():
    async with simulation() as sim:
        members = [pod(name, group="g", volumes=mounts(name)) for name in "abc"]
        await sim.client.create(node("n", 8), claim("a"), claim("c"), pod_group("g", 2), *members)
        await asyncio.sleep(10)
        assert sorted(await bound(sim)) == ["a", "c"]
        assert 'persistentvolumeclaim "b" not found' in await why(sim, "b")


@simulated
async def test_a_plan_falls_whole_if_one_of_its_volumes_is_taken_first():
    async with simulation() as sim:
        await sim.client.create(
            *zoned("a", 2), storage_class("local"), local("pv0", "a0"), local("pv1", "a1")
        )
        await asyncio.sleep(1)
        server = sim.component("apiserver")

        def take_one(writer, verb, resource, key):
            if verb == "commit":
                server.registry.patch(VOLUMES, "pv1", {"spec": {"claimRef": {"namespace": "x", "name": "y"}}})

        server.intercept = take_one
        await sim.client.create(*gang_with_claims("g", 2, "local"))
        await asyncio.sleep(5)
        assert (await bound(sim), await volume_names(sim)) == ({}, {})
        assert not any(item["metadata"].get("annotations") for item in await sim.client.list(VOLUME_CLAIMS))


@simulated
async def test_a_pool_grows_for_a_gang_whose_volumes_can_follow_but_not_for_one_without_any():
    pool = {"name": "gpu", "count": 0, "resources": {"nvidia.com/gpu": 1}, "autoscale": {"max": 9}}
    async with simulation(nodePools=[pool]) as sim:
        await sim.client.create(storage_class("local"), *gang_with_claims("stuck", 3, "local"))
        await sim.client.create(*gang_with_claims("g", 2))
        await asyncio.sleep(300)
        assert (sorted(await bound(sim)), len(await sim.client.list("nodes"))) == (["g-0", "g-1"], 2)


@BOTH_BINDERS
@simulated
async def test_a_gang_holds_its_quota_while_its_volumes_are_made(gates):
    async with simulation(featureGates=gates, volumes={"provisionTakes": "20s"}) as sim:
        await sim.client.create(*zoned("a", 8), flavor(), *team("a", 2))
        await sim.client.create(*(queued(item, "a") for item in gang_with_claims("g", 2)))
        await asyncio.sleep(5)
        await sim.client.create(queued(pod("later"), "a"))
        await asyncio.sleep(60)
        assert sorted(await bound(sim)) == ["g-0", "g-1"]
