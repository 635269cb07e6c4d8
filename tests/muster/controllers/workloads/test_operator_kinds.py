from copy import deepcopy

import pytest

from muster.controllers.ownership import controlled_by
from muster_core.model import resources
from muster_core.model.caveats import caveats
from muster_core.model.errors import ApiError
from muster_core.model.resources import (
    JOB_SETS,
    LEADER_WORKER_SETS,
    PODS,
    PYTORCH_JOBS,
    RAY_CLUSTERS,
    RAY_JOBS,
    VOLCANO_JOBS,
)
from tests.muster.controllers.workloads.samples import (
    GANGS,
    change,
    end,
    ray_cluster,
    replicas,
    replicated,
    resource_of,
    running,
    status_of,
    template,
    workload,
)
from tests.support import bound, condition, node, pod, pods, simulated, simulation, slots


def gang(kind, **spec):
    made = deepcopy(GANGS[kind])
    made["spec"] |= spec
    return made


async def is_true(sim, resource, kind):
    return condition(await sim.client.get(resource, "w"), kind).get("status") == "True"


@pytest.mark.parametrize("kind", GANGS)
@simulated
async def test_a_workload_starts_whole_survives_a_restart_and_takes_its_pods_with_it(kind):
    async with simulation() as sim:
        await sim.client.create(*slots(2), gang(kind))
        await running(sim)
        assert (len(await pods(sim)), await bound(sim)) == (3, {})
        await sim.client.create(node("last"))
        first = await running(sim, 15)
        await sim.restart("controllers")
        assert (len(first), await running(sim)) == (3, first)
        await sim.client.delete(PODS, min(first))
        assert len(await running(sim, 15)) == len(await pods(sim)) == 3
        await sim.client.delete(resource_of(GANGS[kind]), "w")
        await running(sim)
        assert (await pods(sim), await sim.client.list(resources.VOLCANO_GROUPS)) == ({}, [])


@pytest.mark.parametrize(
    ("kind", "leader"), [("PyTorchJob", "w-master-0"), ("TFJob", "w-worker-0"), ("MPIJob", "w-launcher")]
)
@simulated
async def test_a_kubeflow_job_ends_with_its_leader_and_stops_the_others(kind, leader):
    async with simulation() as sim:
        await sim.client.create(
            *slots(3), gang(kind, runPolicy={"cleanPodPolicy": "Running", "ttlSecondsAfterFinished": 20})
        )
        await end(sim, next(name for name in await running(sim) if name.startswith(leader)), "Succeeded")
        assert (await running(sim), len(await pods(sim))) == ({}, 1)
        assert await is_true(sim, resource_of(GANGS[kind]), "Succeeded")
        await running(sim, 20)
        assert await sim.client.list(resource_of(GANGS[kind])) == []


@pytest.mark.parametrize(
    ("policy", "code", "replaced"),
    [("OnFailure", 1, 2), ("Never", 1, 0), ("ExitCode", 1, 0), ("ExitCode", 137, 2)],
)
@simulated
async def test_a_failed_worker_is_replaced_as_its_restart_policy_and_the_backoff_limit_allow(
    policy, code, replaced
):
    async with simulation() as sim:
        specs = {"Worker": replicas(2, restartPolicy=policy)}
        await sim.client.create(
            *slots(2), gang("PyTorchJob", pytorchReplicaSpecs=specs, runPolicy={"backoffLimit": 2})
        )
        failures = 0
        while "w-worker-1" in await running(sim) and failures < 5:
            state = {"name": "main", "state": {"terminated": {"exitCode": code}}}
            await end(sim, "w-worker-1", "Failed", containerStatuses=[state])
            await sim.restart("controllers")
            failures += 1
        assert failures == replaced + 1
        assert await is_true(sim, PYTORCH_JOBS, "Failed")


@pytest.mark.parametrize(
    ("kind", "on", "off"),
    [
        ("JobSet", {"suspend": True}, {"suspend": False}),
        ("RayJob", {"suspend": True}, {"suspend": False}),
        ("RayCluster", {"suspend": True}, {"suspend": False}),
        ("MPIJob", {"runPolicy": {"suspend": True}}, {"runPolicy": {"suspend": False}}),
    ],
)
@simulated
async def test_a_suspended_workload_has_no_pods(kind, on, off):
    async with simulation() as sim:
        await sim.client.create(*slots(3), gang(kind))
        for spec, count in ((off, 3), (on, 0), (off, 3)):
            await change(sim, resource_of(GANGS[kind]), **spec)
            assert len(await running(sim)) == len(await pods(sim)) == count


@simulated
async def test_a_job_set_restarts_every_job_until_it_has_used_its_restarts():
    async with simulation() as sim:
        await sim.client.create(*slots(3), gang("JobSet", failurePolicy={"maxRestarts": 1}))
        first = await running(sim)
        await end(sim, min(first), "Failed")
        second = await running(sim, 10)
        assert len(second) == 3
        assert set(first.values()).isdisjoint(second.values())
        await end(sim, min(second), "Failed")
        assert await running(sim) == {}
        status = await status_of(sim, JOB_SETS)
        assert (status["restarts"], status["terminalState"]) == (1, "Failed")


@simulated
async def test_a_job_that_depends_on_another_is_a_later_gang():
    async with simulation() as sim:
        after = [{"name": "a", "status": "Complete"}]
        parts = [
            replicated("a", 1, options={"run_for": 8}),
            replicated("b", 2, options={"run_for": 8}, dependsOn=after),
        ]
        await sim.client.create(*slots(2), workload(JOB_SETS, replicatedJobs=parts))
        assert [name[:5] for name in await running(sim)] == ["w-a-0"]
        assert [name[:5] for name in await running(sim, 7)] == ["w-b-0"] * 2
        await running(sim, 10)
        assert await is_true(sim, JOB_SETS, "Completed")


@simulated
async def test_each_job_of_an_exclusive_job_set_has_a_domain_to_itself():
    async with simulation() as sim:
        made = workload(JOB_SETS, replicatedJobs=[replicated("a", 2, replicas=2)])
        made["metadata"]["annotations"] = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
        racks = [
            node(name, gpus, labels={"rack": name}) for name, gpus in (("big", 8), ("tiny", 1), ("fits", 2))
        ]
        await sim.client.create(*racks, made)
        await running(sim)
        places = {(name[:5], where) for name, where in (await bound(sim)).items()}
        assert sorted(where for _, where in places) == ["big", "fits"]


@simulated
async def test_roles_have_their_own_minimum_priority_and_topology():
    async with simulation() as sim:
        in_rack = {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
        tasks = [
            replicas(2, in_rack | {"priority": 9}, name="ps"),
            replicas(4, in_rack, name="worker", minAvailable=2),
        ]
        await sim.client.create(node("a", 3, labels={"rack": "a"}), workload(VOLCANO_JOBS, tasks=tasks))
        assert await running(sim) == {}
        await sim.client.create(node("b", 2, labels={"rack": "b"}))
        await running(sim, 15)
        assert [len(set((await bound(sim, prefix)).values())) for prefix in ("w-ps", "w-worker", "w")] == [
            1,
            1,
            2,
        ]
        assert len(await bound(sim, "w-ps")) == 2


@simulated
async def test_a_volcano_job_restarts_on_eviction_and_completes_with_its_task():
    async with simulation() as sim:
        made = gang("VolcanoJob", policies=[{"event": "PodEvicted", "action": "RestartJob"}])
        made["spec"]["tasks"][0]["policies"] = [{"event": "TaskCompleted", "action": "CompleteJob"}]
        await sim.client.create(*slots(3), made)
        first = await running(sim)
        await sim.client.delete(PODS, "w-worker-1")
        second = await running(sim)
        assert sorted(second) == ["w-ps-0", "w-worker-0", "w-worker-1"]
        assert set(first.values()).isdisjoint(second.values())
        await end(sim, "w-ps-0", "Succeeded")
        assert await running(sim) == {}
        status = await status_of(sim, VOLCANO_JOBS)
        assert (status["retryCount"], status["state"]["phase"]) == (1, "Completed")


@simulated
async def test_a_ray_cluster_sheds_the_workers_that_it_names():
    async with simulation() as sim:
        await sim.client.create(*slots(4), workload(RAY_CLUSTERS, **ray_cluster(3)))
        first = await running(sim)
        named = next(name for name in first if "worker" in name)
        await change(sim, RAY_CLUSTERS, **ray_cluster(2, scaleStrategy={"workersToDelete": [named]}))
        assert first.keys() - await running(sim) == {named}


@pytest.mark.parametrize("mode", ["K8sJobMode", "HTTPMode"])
@simulated
async def test_a_ray_job_runs_for_its_time_and_shuts_its_cluster_down(mode):
    async with simulation() as sim:
        made = gang("RayJob", submissionMode=mode, shutdownAfterJobFinishes=True)
        made["metadata"]["annotations"] = {"muster/run-for": "10s"}
        await sim.client.create(*slots(3), made)
        assert len(await running(sim)) == 3 + (mode == "K8sJobMode")
        assert await running(sim, 10) == {}
        assert (await status_of(sim, RAY_JOBS))["jobStatus"] == "SUCCEEDED"


@pytest.mark.parametrize("startup", ["LeaderCreated", "LeaderReady"])
@simulated
async def test_the_replicas_of_a_leader_worker_set_restart_and_roll_one_by_one(startup):
    async with simulation() as sim:
        await sim.client.create(*slots(6), gang("LeaderWorkerSet", replicas=2, startupPolicy=startup))
        first = await running(sim)
        await sim.client.delete(PODS, "w-1-2")
        second = await running(sim)
        assert sorted(name for name in first if first[name] != second[name]) == ["w-1", "w-1-1", "w-1-2"]
        await change(sim, LEADER_WORKER_SETS, leaderWorkerTemplate={"workerTemplate": template("v2")})
        assert min([len(await running(sim, 0.05)) for _ in range(80)]) == 3
        assert [item["spec"]["containers"][0]["image"] for item in (await pods(sim)).values()] == ["v2"] * 6
        assert await is_true(sim, LEADER_WORKER_SETS, "Available")


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("JobSet", {"replicatedJobs": [replicated("a", 1000, replicas=101)]}),
        ("TFJob", {"tfReplicaSpecs": {"PS": replicas(1), "Worker": replicas(100_000)}}),
        ("RayJob", {"rayClusterSpec": ray_cluster(50_000, numOfHosts=2)}),
        ("VolcanoJob", {"tasks": [replicas(60_000), replicas(60_000)]}),
        ("LeaderWorkerSet", {"replicas": 40_000}),
    ],
)
@simulated
async def test_a_workload_past_the_pod_limit_is_refused(kind, spec):
    async with simulation() as sim:
        with pytest.raises(ApiError, match="at most 100000 pods"):
            await sim.client.create(gang(kind, **spec))


@simulated
async def test_adopted_pods_count_toward_the_gang_that_their_replacement_joins():
    async with simulation() as sim:
        await sim.client.create(*slots(3))
        sim.pause("controllers")
        await sim.client.create(gang("PyTorchJob"))
        owner = controlled_by(await sim.client.get(PYTORCH_JOBS, "w"))
        for index, name in enumerate(("w-master-0", "w-worker-0", "w-worker-1")):
            labels = {"training.kubeflow.org/replica-type": name.split("-")[1]}
            dumped = pod(name, labels=labels, nodeName=f"n{index}")
            dumped["metadata"]["ownerReferences"] = owner
            await sim.client.create(dumped)
        first = await running(sim)
        await sim.restart("controllers")
        assert (len(first), await running(sim)) == (3, first)
        await sim.client.delete(PODS, "w-worker-1")
        assert (await running(sim)).keys() == first.keys()


def test_a_field_that_is_not_modelled_is_named():
    made = gang("VolcanoJob")
    assert caveats(resources.RESOURCES[VOLCANO_JOBS], made) == []
    made["spec"]["tasks"][1]["partitionPolicy"] = {"partitionSize": 2}
    (warning,) = caveats(resources.RESOURCES[VOLCANO_JOBS], made)
    assert warning.startswith("spec.tasks[*].partitionPolicy: ")
