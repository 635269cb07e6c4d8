"""Builders and probes for the tests of quota."""

import asyncio
import json
from collections import Counter

from muster_core.model import resources
from tests.queues import flavor, queued, team
from tests.support import condition, gang, node, pod, pods, simulation

RECLAIMING = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}


def cluster(fair=False, quota=None, **settings):
    quiet = {"heartbeatInterval": "10m", "gracePeriod": "1h"}
    return simulation(quota={"fairSharing": fair} | (quota or {}), nodeLifecycle=quiet, **settings)


def cohort_of(preemption=RECLAIMING, **gpus):
    """Teams that share the cohort "all", their flavor, and a node with room for everything."""
    teams = (team(name, count, cohortName="all", preemption=preemption) for name, count in gpus.items())
    return [flavor(), node("large", 100), *(item for objects in teams for item in objects)]


def queued_gang(name, queue, size, **options):
    group, *members = gang(name, size, **options)
    return [queued(group, queue), *members]


def job(name, queue, size, annotations=None, labels=None, **options):
    """Its pods are replaced when they are evicted."""
    template = pod("", restartPolicy="Never", **options)
    spec = {"parallelism": size, "completions": size}
    spec["template"] = {"metadata": template["metadata"], "spec": template["spec"]}
    metadata = {"name": name, "annotations": annotations or {}, "labels": labels or {}}
    return queued({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}, queue)


async def submit(sim, *workloads):
    """Each a manifest or a list of them, two seconds apart."""
    for workload in workloads:
        await sim.client.create(*(workload if isinstance(workload, list) else [workload]))
        await asyncio.sleep(2)


def workload_of(pod_name):
    return pod_name.rsplit("-", 1)[0]


async def running(sim):
    """How many pods each workload runs."""
    return Counter(
        workload_of(name)
        for name, item in (await pods(sim)).items()
        if item["status"]["phase"] == "Running" and "deletionTimestamp" not in item["metadata"]
    )


async def evicted(sim):
    """How many pods each workload has lost to preemption."""
    events = await sim.client.list(resources.EVENTS)
    return Counter(
        workload_of(item["involvedObject"]["name"]) for item in events if item["reason"] == "Preempted"
    )


async def why(sim, workload):
    """The reason and the message of one of its pods that waits."""
    waiting = (item for item in (await pods(sim, workload)).values() if "nodeName" not in item["spec"])
    found = condition(next(waiting), "PodScheduled")
    return found["reason"], found["message"]


async def admissions(sim, prefix=""):
    texts = (
        (name, item["metadata"].get("annotations", {}).get("muster/admission"))
        for name, item in (await pods(sim, prefix)).items()
    )
    return {name: json.loads(text) for name, text in texts if text}
