"""Queues and their work, for a short story. Quota is in CPUs."""

from muster.fuzz.objects import manifest_of
from muster.fuzz.stage import Stage
from muster_core.model import resources
from muster_core.model.dialects.kueue import QUEUE_NAME
from muster_core.model.resources import Manifest

RECLAIMS = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}


def flavor(stage: Stage, part: str = "flavor", **spec: object) -> Manifest:
    return manifest_of(resources.RESOURCE_FLAVORS, stage.name(part), spec=spec)


def quota(stage: Stage, cpu: int, flavors: tuple[str, ...] = ("flavor",)) -> Manifest:
    offered = [
        {"name": stage.name(it), "resources": [{"name": "cpu", "nominalQuota": cpu}]} for it in flavors
    ]
    return {"resourceGroups": [{"coveredResources": ["cpu"], "flavors": offered}]}


def team(stage: Stage, part: str, cpu: int, **spec: object) -> list[Manifest]:
    """A ClusterQueue in the story's cohort, and its LocalQueue."""
    name = stage.name(part)
    usual = {"cohortName": stage.name("cohort"), "namespaceSelector": {}, "preemption": RECLAIMS}
    return [
        manifest_of(resources.CLUSTER_QUEUES, name, spec=usual | quota(stage, cpu) | spec),
        manifest_of(resources.LOCAL_QUEUES, name, "default", spec={"clusterQueue": name}),
    ]


def queued(stage: Stage, part: str, *manifests: Manifest) -> list[Manifest]:
    for manifest in manifests:
        manifest["metadata"].setdefault("labels", {})[QUEUE_NAME] = stage.name(part)
    return list(manifests)


def job(stage: Stage, part: str, size: int, cpu: int, stop_takes_s: int = 0, **spec: object) -> Manifest:
    """It never ends, and comes back when it is evicted."""
    pod = stage.pod(part, cpu)["spec"] | {"restartPolicy": "Never"} | spec
    template = {"metadata": {"annotations": {"muster/stop-takes": f"{stop_takes_s}s"}}, "spec": pod}
    sizes = {"parallelism": size, "completions": size}
    return manifest_of(resources.JOBS, stage.name(part), "default", spec=sizes | {"template": template})
