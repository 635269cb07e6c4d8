"""The binder, the provisioner, ephemeral volumes and the protection of claims."""

import asyncio

import pytest

from muster_core.config import Duration
from muster_core.model.errors import ApiError
from muster_core.model.node import ZONE
from muster_core.model.resources import EVENTS, PODS, STATEFUL_SETS, STORAGE_CLASSES, VOLUME_CLAIMS, VOLUMES
from muster_core.rpc.faults import FailProvisioning
from tests.support import bound, condition, gang, node, phases, pod, pods, simulated, simulation
from tests.volumes import claim, claims, mounts, storage_class, volume, volume_names

DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}
SCRATCH = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}


async def volume_phases(sim):
    return {item["metadata"]["name"]: item["status"]["phase"] for item in await sim.client.list(VOLUMES)}


@simulated
async def test_an_ordinary_claim_waits_for_its_pod_and_outlasts_it():
    async with simulation() as sim:
        await sim.client.create(node("n"), claim("data", size="5Gi"))
        await asyncio.sleep(10)
        assert ((await claims(sim))["data"]["spec"]["storageClassName"], await volume_names(sim)) == (
            "standard",
            {},
        )
        await sim.client.create(pod("p", volumes=mounts("data")))
        await asyncio.sleep(3)
        assert await phases(sim) == {"p": "Running"}
        assert (await claims(sim))["data"]["status"]["capacity"] == {"storage": "5Gi"}
        await sim.client.delete(VOLUME_CLAIMS, "default/data")
        await asyncio.sleep(10)
        assert list((await volume_phases(sim)).values()) == ["Bound"]
        await sim.client.delete(PODS, "default/p")
        await asyncio.sleep(3)
        assert (await claims(sim), await volume_phases(sim)) == ({}, {})


@simulated
async def test_a_user_s_default_class_is_given_at_once_and_none_is_added():
    async with simulation() as sim:
        own = storage_class("own")
        own["metadata"]["annotations"] = DEFAULT
        await sim.client.create(own, claim("a"), claim("b", ""))
        assert [item["spec"]["storageClassName"] for item in (await claims(sim)).values()] == ["own", ""]
        await asyncio.sleep(5)
        assert len(await sim.client.list(STORAGE_CLASSES)) == 1


@simulated
async def test_immediate_claims_take_the_smallest_volumes_and_the_rest_are_provisioned():
    async with simulation() as sim:
        disks = [volume(name, "now", size) for name, size in (("s", "1Gi"), ("m", "5Gi"), ("l", "9Gi"))]
        await sim.client.create(
            storage_class("now", "disk.example.com", volumeBindingMode="Immediate"), *disks
        )
        await asyncio.sleep(1)
        await sim.client.create(*(claim(name, "now", "2Gi") for name in "abc"))
        await asyncio.sleep(5)
        made = f"pvc-{(await claims(sim))['c']['metadata']['uid']}"
        assert await volume_names(sim) == {"a": "m", "b": "l", "c": made}


@pytest.mark.parametrize(
    ("policy", "left"), [("Retain", "Released"), ("Recycle", "Available"), ("Delete", None)]
)
@simulated
async def test_a_volume_is_reclaimed_by_its_policy(policy, left):
    async with simulation() as sim:
        await sim.client.create(volume("pv", "", persistentVolumeReclaimPolicy=policy), claim("c", ""))
        await asyncio.sleep(2)
        assert await volume_names(sim) == {"c": "pv"}
        await sim.client.delete(VOLUME_CLAIMS, "default/c")
        await asyncio.sleep(2)
        assert (await volume_phases(sim)).get("pv") == left


@simulated
async def test_a_bound_pair_from_another_cluster_stays_bound_in_either_order():
    async with simulation() as sim:
        copy = claim("c", "gp3", volumeName="pv")
        copy["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        owner = {"namespace": "default", "name": "c", "uid": "0b5a6f0e-0000-4000-8000-000000000000"}
        await sim.client.create(node("n"), copy, pod("p", volumes=mounts("c")))
        await asyncio.sleep(2)
        await sim.client.create(volume("pv", "gp3", claimRef=owner, persistentVolumeReclaimPolicy="Delete"))
        await asyncio.sleep(10)
        assert (await volume_names(sim), await bound(sim)) == ({"c": "pv"}, {"p": "n"})


@simulated
async def test_ephemeral_volumes_come_and_go_with_their_pods():
    async with simulation() as sim:
        await sim.client.create(node("n", 2), *gang("g", 2, volumes=[SCRATCH]))
        await asyncio.sleep(5)
        assert (sorted(await volume_names(sim)), len(await bound(sim))) == (["g-0-scratch", "g-1-scratch"], 2)
        await sim.client.delete(PODS, "default/g-0")
        await asyncio.sleep(5)
        assert (list(await claims(sim)), len(await volume_phases(sim))) == (["g-1-scratch"], 1)


@pytest.mark.parametrize(("when_deleted", "kept"), [("Retain", 2), ("Delete", 0)])
@simulated
async def test_a_stateful_set_s_pod_returns_to_the_zone_of_its_volume(when_deleted, kept):
    async with simulation() as sim:
        spec = {
            "replicas": 2,
            "selector": {"matchLabels": {"app": "db"}},
            "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod("")["spec"]},
            "volumeClaimTemplates": [claim("data")],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
        }
        await sim.client.create(
            *(node(zone, labels={ZONE: zone}) for zone in "ab"),
            {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec},
        )
        await asyncio.sleep(10)
        before = await bound(sim)
        await sim.client.create(node("emptier", 8, cpu=999, labels={ZONE: "c"}))
        await sim.client.delete(PODS, "default/db-1")
        await asyncio.sleep(10)
        assert (await bound(sim), sorted(await claims(sim))) == (before, ["data-db-0", "data-db-1"])
        await sim.client.delete(STATEFUL_SETS, "default/db")
        await asyncio.sleep(10)
        assert len(await claims(sim)) == len(await volume_phases(sim)) == kept


@simulated
async def test_a_gang_waits_whole_while_one_volume_cannot_be_provisioned():
    async with simulation() as sim:
        fault = await sim.faults.inject(FailProvisioning(name="g-1-*", duration=Duration(30)))
        await sim.client.create(node("n", 2), *gang("g", 2, volumes=[SCRATCH]))
        await asyncio.sleep(30)
        assert await bound(sim) == {}
        message = condition((await pods(sim))["g-0"], "PodScheduled")["message"]
        assert 'provisioning failed for PVC "g-1-scratch"' in message
        assert "ProvisioningFailed" in [event["reason"] for event in await sim.client.list(EVENTS)]
        await sim.faults.heal(fault.id)
        await asyncio.sleep(20)
        assert len(await bound(sim)) == 2


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (claim("c", size="0"), "must be greater than zero"),
        (claim("c", size="lots"), "expected a quantity"),
        (claim("c", resources={}), "spec.resources[storage]: Required value"),
        (claim("c", accessModes=["ReadWriteOncePod", "ReadOnlyMany"]), "may not use ReadWriteOncePod"),
        (volume("v", local={"path": "/disk"}), "Local volume requires node affinity"),
        (volume("v", nodeAffinity={"required": {}}), "nodeSelectorTerms: Required value"),
        (volume("v", claimRef="c"), "spec.claimRef: expected an object"),
        (
            storage_class("s", allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE}]}]),
            "values: Required",
        ),
        (pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {}}]), "claimName: Required value"),
        (pod("p", volumes=[{"name": "v", "ephemeral": {}}]), "volumeClaimTemplate: Required value"),
    ],
)
@simulated
async def test_what_could_never_be_bound_is_refused_with_its_field(manifest, cause):
    async with simulation(nodeAgents=0, schedulers=0) as sim:
        with pytest.raises(ApiError) as refusal:
            await sim.client.create(manifest)
        assert cause in refusal.value.message
