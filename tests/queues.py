"""Builders of Kueue's objects, for tests."""

from tests.support import GPU

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def kueue(kind, name, version="v1beta2", **parts):
    return {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": kind, "metadata": {"name": name}, **parts}


def flavor(name="any", **spec):
    return kueue("ResourceFlavor", name, spec=spec)


def quota(gpus, flavor="any", resource=GPU, **limits):
    """The resourceGroups of one resource in one flavor."""
    resources = [{"name": resource, "nominalQuota": gpus, **limits}]
    return [{"coveredResources": [resource], "flavors": [{"name": flavor, "resources": resources}]}]


def cluster_queue(name, gpus, **spec):
    return kueue("ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": quota(gpus)} | spec)


def team(name, gpus, **spec):
    """A ClusterQueue, and a LocalQueue of the same name."""
    return [cluster_queue(name, gpus, **spec), kueue("LocalQueue", name, spec={"clusterQueue": name})]


def queued(manifest, queue, **labels):
    """A copy of a workload, a group or a pod, under that LocalQueue."""
    metadata = manifest["metadata"]
    labels = (metadata.get("labels") or {}) | {QUEUE_LABEL: queue} | labels
    return manifest | {"metadata": metadata | {"labels": labels}}
