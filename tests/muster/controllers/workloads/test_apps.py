import asyncio
from copy import deepcopy

import pytest

from muster_core.model.resources import (
    DAEMON_SETS,
    DEPLOYMENTS,
    NODES,
    PODS,
    REPLICA_SETS,
    STATEFUL_SETS,
    VOLUME_CLAIMS,
)
from muster_core.rpc import operations
from tests.muster.controllers.workloads.samples import change, end, running, service, status_of, template
from tests.support import bound, condition, node, pod, pods, simulated, simulation, slots

NEWER = template("v2", labels={"app": "w"})
OF_THREE = {
    DEPLOYMENTS: {"replicas": 3},
    REPLICA_SETS: {"replicas": 3},
    STATEFUL_SETS: {"replicas": 3},
    DAEMON_SETS: {},
}


async def images(sim):
    return sorted(item["spec"]["containers"][0]["image"] for item in (await pods(sim)).values())


@pytest.mark.parametrize("resource", OF_THREE)
@simulated
async def test_lost_pods_are_replaced_and_a_restart_changes_nothing(resource):
    async with simulation() as sim:
        await sim.client.create(*slots(3), service(resource, **OF_THREE[resource]))
        first = await running(sim)
        deleted, failed, untouched = first
        await sim.client.delete(PODS, deleted)
        await end(sim, failed, "Failed")
        second = await running(sim)
        assert (len(await pods(sim)), len(second)) == (3, 3)
        assert set(first.values()) & set(second.values()) == {first[untouched]}
        await sim.restart("controllers")
        assert await running(sim) == second
        await sim.client.delete(resource, "w")
        assert await running(sim) == {}


@pytest.mark.parametrize("resource", [DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS])
@simulated
async def test_scaling_keeps_the_pods_that_run(resource):
    async with simulation() as sim:
        await sim.client.create(*slots(3), service(resource, replicas=2))
        first = await running(sim)
        await change(sim, resource, replicas=5)
        second = await running(sim)
        assert first.items() < second.items()
        await change(sim, resource, replicas=3)
        assert await running(sim) == second
        status = await status_of(sim, resource)
        assert (status["replicas"], status["readyReplicas"], status["observedGeneration"]) == (3, 3, 3)


@pytest.mark.parametrize(
    ("resource", "spec", "fewest", "most"),
    [
        (DEPLOYMENTS, {"replicas": 4}, 3, 5),
        (
            DEPLOYMENTS,
            {"replicas": 4, "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 2}}},
            4,
            6,
        ),
        (DEPLOYMENTS, {"replicas": 4, "strategy": {"type": "Recreate"}}, 0, 4),
        (STATEFUL_SETS, {"replicas": 4}, 3, 4),
        (DAEMON_SETS, {}, 3, 4),
    ],
)
@simulated
async def test_a_new_template_rolls_out_within_the_limits(resource, spec, fewest, most):
    async with simulation() as sim:
        await sim.client.create(*(node(f"n{index}", 2) for index in range(4)), service(resource, **spec))
        await running(sim)
        await change(sim, resource, template=NEWER)
        seen = [(len(await running(sim, 0.04)), len(await pods(sim))) for _ in range(100)]
        assert fewest <= min(up for up, _ in seen)
        assert max(made for _, made in seen) <= most
        assert await images(sim) == ["v2"] * 4
        status = await status_of(sim, resource)
        assert status.get("updatedReplicas", status.get("updatedNumberScheduled")) == 4
        assert status.get("currentRevision") == status.get("updateRevision")


@simulated
async def test_a_rollout_that_cannot_proceed_keeps_the_old_pods_and_can_be_undone():
    async with simulation() as sim:
        first = service(DEPLOYMENTS, replicas=2, progressDeadlineSeconds=30)
        await sim.client.create(*slots(2), first)
        before = await running(sim)
        await change(sim, DEPLOYMENTS, template=NEWER)
        assert await running(sim, 40) == before
        assert (
            condition(await sim.client.get(DEPLOYMENTS, "w"), "Progressing")["reason"]
            == "ProgressDeadlineExceeded"
        )
        await change(sim, DEPLOYMENTS, template=first["spec"]["template"])
        assert await running(sim) == before
        stored = await sim.client.get(DEPLOYMENTS, "w")
        assert stored["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "3"
        assert (await images(sim), condition(stored, "Progressing")["reason"]) == (
            ["v1"] * 2,
            "NewReplicaSetAvailable",
        )


@simulated
async def test_a_stateful_set_waits_for_each_pod_in_turn_and_respects_its_partition():
    async with simulation() as sim:
        rolling = {"rollingUpdate": {"partition": 2}}
        await sim.client.create(*slots(1), service(STATEFUL_SETS, replicas=3, updateStrategy=rolling))
        assert (list(await running(sim)), list(await pods(sim))) == (["w-0"], ["w-0", "w-1"])
        await sim.client.create(node("more", 2))
        await change(sim, STATEFUL_SETS, template=NEWER)
        await running(sim, 15)
        assert (await pods(sim))["w-0"]["spec"]["containers"][0]["image"] == "v1"
        assert await images(sim) == ["v1", "v1", "v2"]


@simulated
async def test_each_pod_of_a_stateful_set_gets_its_claims():
    async with simulation() as sim:
        claims = [
            {
                "metadata": {"name": "data"},
                "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
            }
        ]
        await sim.client.create(service(STATEFUL_SETS, volumeClaimTemplates=claims, ordinals={"start": 4}))
        await running(sim)
        assert [item["metadata"]["name"] for item in await sim.client.list(VOLUME_CLAIMS)] == ["data-w-4"]
        assert (await pods(sim))["w-4"]["spec"]["volumes"][0]["persistentVolumeClaim"] == {
            "claimName": "data-w-4"
        }


@simulated
async def test_a_daemon_set_follows_the_nodes():
    async with simulation() as sim:
        ssd, taint = {"disk": "ssd"}, [{"key": "k", "effect": "NoSchedule"}]
        nodes = [
            node("a", labels=ssd),
            node("b"),
            node("c", labels=ssd, taints=taint),
            node("d", labels=ssd, unschedulable=True),
        ]
        await sim.client.create(*nodes, service(DAEMON_SETS, {"nodeSelector": ssd}))
        await running(sim)
        assert sorted((await bound(sim)).values()) == ["a", "d"]
        await sim.client.create(node("e", labels=ssd))
        changes = {"a": {"spec": {"taints": taint}}, "d": {"metadata": {"labels": {"disk": None}}}}
        await sim.client.write([operations.patch(NODES, name, patch) for name, patch in changes.items()])
        await running(sim)
        assert sorted((await bound(sim)).values()) == ["a", "e"]
        status = await status_of(sim, DAEMON_SETS)
        assert (status["desiredNumberScheduled"], status["numberReady"], status["numberMisscheduled"]) == (
            1,
            1,
            1,
        )


@pytest.mark.parametrize("resource", [DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS])
@simulated
async def test_the_pods_of_another_cluster_are_kept_until_the_template_changes(resource):
    def owned_by(owner):
        return [
            {"apiVersion": "apps/v1", "kind": owner["kind"], "controller": True}
            | {field: owner["metadata"][field] for field in ("name", "uid")}
        ]

    async with simulation() as sim:
        await sim.client.create(node("n", 2))
        sim.pause("controllers")
        await sim.client.create(given := service(resource))
        owner, labels = await sim.client.get(resource, "w"), {"app": "w", "pod-template-hash": "theirs"}
        if resource == DEPLOYMENTS:
            theirs = deepcopy(given) | {
                "kind": "ReplicaSet",
                "metadata": {"name": "w-theirs", "ownerReferences": owned_by(owner)},
            }
            theirs["spec"]["template"]["metadata"]["labels"] = labels
            await sim.client.create(theirs)
            owner = await sim.client.get(REPLICA_SETS, "w-theirs")
        dumped = pod("w-0", labels=labels, nodeName="n")
        dumped["metadata"]["ownerReferences"] = owned_by(owner)
        await sim.client.create(dumped)
        await sim.restart("controllers")
        await running(sim)
        assert await images(sim) == ["worker"]
        await change(sim, resource, template=NEWER)
        await running(sim)
        assert await images(sim) == ["v2"]


@simulated
async def test_a_refused_pod_is_reported_on_the_deployment_until_it_can_be_made():
    async with simulation() as sim:
        await sim.client.create(*slots(1), service(DEPLOYMENTS, {"priorityClassName": "high"}))
        await asyncio.sleep(5)
        assert (
            "no PriorityClass"
            in condition(await sim.client.get(DEPLOYMENTS, "w"), "ReplicaFailure")["message"]
        )
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        await sim.client.create(kind | {"metadata": {"name": "high"}, "value": 5})
        assert len(await running(sim, 20)) == 1
        assert not condition(await sim.client.get(DEPLOYMENTS, "w"), "ReplicaFailure")


@simulated
async def test_pods_that_their_node_rejects_are_replaced_ever_more_slowly():
    async with simulation() as sim:
        await sim.client.create(node("n", 0), service(REPLICA_SETS, {"nodeName": "n"}))
        seen = set()
        for _ in range(120):
            await asyncio.sleep(0.5)
            seen |= set(await pods(sim))
        assert 4 <= len(seen) <= 8
