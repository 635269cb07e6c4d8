"""Workloads whose pods each fill a one-GPU node."""

import asyncio

from muster_core.model import resources
from muster_core.model.resources import BY_KIND, PODS, RESOURCES
from muster_core.rpc import operations
from tests.support import pod, pods


def template(image="v1", **options):
    made = pod("t", **options)
    made["spec"]["containers"][0]["image"] = image
    return {
        "metadata": {name: value for name, value in made["metadata"].items() if name != "name"},
        "spec": made["spec"],
    }


def workload(resource, name="w", **spec):
    kind = RESOURCES[resource]
    return {"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": name}, "spec": spec}


def service(resource, options=None, **spec):
    pods = template(labels={"app": "w"}, **(options or {}))
    return workload(resource, selector={"matchLabels": {"app": "w"}}, template=pods, **spec)


def replicated(name, size, replicas=1, options=None, **more):
    job = {
        "parallelism": size,
        "completions": size,
        "backoffLimit": 0,
        "template": template(**(options or {})),
    }
    return {"name": name, "replicas": replicas, "template": {"spec": job}} | more


def replicas(count, options=None, **more):
    return {"replicas": count, "template": template(**(options or {}))} | more


def ray_cluster(workers, **group):
    groups = [{"groupName": "g", "replicas": workers, "template": template()} | group]
    return {"headGroupSpec": {"template": template()}, "workerGroupSpecs": groups}


def resource_of(manifest):
    return BY_KIND[manifest["apiVersion"], manifest["kind"]].name


# Each is a gang of three.
GANGS = {
    "JobSet": workload(
        resources.JOB_SETS, replicatedJobs=[replicated("a", 1), replicated("b", 1, replicas=2)]
    ),
    "PyTorchJob": workload(
        resources.PYTORCH_JOBS, pytorchReplicaSpecs={"Master": replicas(1), "Worker": replicas(2)}
    ),
    "TFJob": workload(resources.TF_JOBS, tfReplicaSpecs={"PS": replicas(1), "Worker": replicas(2)}),
    "MPIJob": workload(resources.MPI_JOBS, mpiReplicaSpecs={"Launcher": replicas(1), "Worker": replicas(2)}),
    "RayCluster": workload(resources.RAY_CLUSTERS, **ray_cluster(1, numOfHosts=2)),
    "RayJob": workload(resources.RAY_JOBS, rayClusterSpec=ray_cluster(2), submissionMode="HTTPMode"),
    "VolcanoJob": workload(
        resources.VOLCANO_JOBS, tasks=[replicas(1, name="ps"), replicas(2, name="worker")]
    ),
    "LeaderWorkerSet": workload(
        resources.LEADER_WORKER_SETS, leaderWorkerTemplate={"size": 3, "workerTemplate": template()}
    ),
}


async def running(sim, after_s=5):
    """Uid by name."""
    await asyncio.sleep(after_s)
    found = (await pods(sim)).items()
    return {
        name: item["metadata"]["uid"]
        for name, item in found
        if item["status"]["phase"] == "Running" and "deletionTimestamp" not in item["metadata"]
    }


async def end(sim, name, phase, **status):
    await sim.client.write([operations.set_status(PODS, f"default/{name}", {"phase": phase} | status)])


async def change(sim, resource, **spec):
    await sim.client.write([operations.patch(resource, "default/w", {"spec": spec})])


async def status_of(sim, resource):
    return (await sim.client.get(resource, "w"))["status"]
