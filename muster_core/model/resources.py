"""The kinds that Muster stores, under the names that kubectl gives them."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

Manifest = dict[str, Any]

PODS = "pods"
NODES = "nodes"
NAMESPACES = "namespaces"
SERVICES = "services"
EVENTS = "events"
PRIORITY_CLASSES = "priorityclasses.scheduling.k8s.io"
WORKLOADS = "workloads.scheduling.k8s.io"
POD_GROUPS = "podgroups.scheduling.k8s.io"
COMPOSITES = "compositepodgroups.scheduling.k8s.io"
COSCHEDULING_GROUPS = "podgroups.scheduling.x-k8s.io"
VOLCANO_GROUPS = "podgroups.scheduling.volcano.sh"
KAI_GROUPS = "podgroups.scheduling.run.ai"
POD_GROUP_SETS = "podgroupsets.cortex.cloud"
BUDGETS = "poddisruptionbudgets.policy"
JOBS = "jobs.batch"
LEASES = "leases.coordination.k8s.io"
REPLICA_SETS = "replicasets.apps"
STATEFUL_SETS = "statefulsets.apps"
REPLICATION_CONTROLLERS = "replicationcontrollers"


@dataclass(frozen=True)
class Resource:
    name: str
    kind: str
    versions: tuple[str, ...]  # objects are stored in the first
    namespaced: bool = True
    short_names: tuple[str, ...] = ()
    has_status: bool = True

    @property
    def plural(self) -> str:
        return self.name.partition(".")[0]

    @property
    def group(self) -> str:
        return self.name.partition(".")[2]

    def api_version(self, version: str = "") -> str:
        return f"{self.group}/{version or self.versions[0]}".lstrip("/")


RESOURCES = {
    resource.name: resource
    for resource in (
        Resource(NAMESPACES, "Namespace", ("v1",), namespaced=False, short_names=("ns",)),
        Resource(NODES, "Node", ("v1",), namespaced=False, short_names=("no",)),
        Resource(PODS, "Pod", ("v1",), short_names=("po",)),
        Resource(SERVICES, "Service", ("v1",), short_names=("svc",)),
        Resource(EVENTS, "Event", ("v1",), short_names=("ev",), has_status=False),
        Resource(
            PRIORITY_CLASSES,
            "PriorityClass",
            ("v1",),
            namespaced=False,
            short_names=("pc",),
            has_status=False,
        ),
        Resource(WORKLOADS, "Workload", ("v1beta1", "v1alpha3", "v1alpha2", "v1alpha1"), has_status=False),
        Resource(POD_GROUPS, "PodGroup", ("v1beta1", "v1alpha3", "v1alpha2"), short_names=("pg",)),
        Resource(COMPOSITES, "CompositePodGroup", ("v1alpha3", "v1beta1"), short_names=("cpg",)),
        Resource(COSCHEDULING_GROUPS, "PodGroup", ("v1alpha1",)),
        Resource(VOLCANO_GROUPS, "PodGroup", ("v1beta1",)),
        Resource(KAI_GROUPS, "PodGroup", ("v2alpha2",)),
        Resource(POD_GROUP_SETS, "PodGroupSet", ("v1alpha1",), short_names=("pgs",)),
        Resource(BUDGETS, "PodDisruptionBudget", ("v1",), short_names=("pdb",)),
        Resource(JOBS, "Job", ("v1",)),
        Resource(LEASES, "Lease", ("v1",), has_status=False),
    )
}

# The controllers whose pods are spread by default. A list or a watch of one that is not stored is empty.
POD_OWNERS = {
    resource.name: resource
    for resource in (
        Resource(REPLICA_SETS, "ReplicaSet", ("v1",), short_names=("rs",)),
        Resource(STATEFUL_SETS, "StatefulSet", ("v1",), short_names=("sts",)),
        Resource(REPLICATION_CONTROLLERS, "ReplicationController", ("v1",), short_names=("rc",)),
    )
}
READABLE = RESOURCES | POD_OWNERS

BY_KIND = {
    (resource.api_version(version), resource.kind): resource
    for resource in RESOURCES.values()
    for version in resource.versions
}


def key_of(manifest: Manifest) -> str:
    """ "namespace/name", or "name" for an object outside namespaces."""
    metadata = manifest["metadata"]
    namespace = metadata.get("namespace")
    return f"{namespace}/{metadata['name']}" if namespace else str(metadata["name"])


@lru_cache(maxsize=2**17)
def shard_of(node: str, shards: int) -> int:
    """Which of `shards` node agents hosts a node."""
    return zlib.crc32(node.encode()) % shards
