"""The cluster, the queues and the pods that a generator file stands for."""

import itertools
import math
from collections.abc import Iterator

from msgspec.structs import replace

from muster.experiments.perf.kueue.generator import (
    MAX_NODES,
    Capacity,
    Generator,
    Queue,
    Template,
    millicores,
)
from muster_core.config import ClusterConfig, Topology
from muster_core.model import resources
from muster_core.model.dialects import kueue
from muster_core.model.node import HOSTNAME
from muster_core.model.pod import RUN_FOR
from muster_core.model.resources import RESOURCES, Manifest

_PODS_A_NODE = 110
_FLAVOR_VALUE = "tas"
_CONSTRAINTS = {
    "required": kueue.KUEUE_REQUIRED,
    "preferred": kueue.KUEUE_PREFERRED,
    "balanced": kueue.KUEUE_SLICE,
}


def cluster_config(generator: Generator, base: ClusterConfig, *, agents: bool) -> ClusterConfig:
    config = replace(base, node_pools=[], node_agents=max(base.node_agents, 1) if agents else 0)
    if generator.topology is None:
        return config
    return replace(config, topology=Topology(levels=tuple(it.node_label for it in generator.topology.levels)))


def setting(generator: Generator) -> Iterator[Manifest]:
    """All that exists before the first workload."""
    flavor, topology = generator.resource_flavor, generator.topology
    marks = {flavor.node_label: _FLAVOR_VALUE} if flavor.node_label else {}
    for name, labels, capacity in _nodes_in_levels(generator) if topology else _ample_nodes(generator):
        room = {"cpu": capacity.cpu, "memory": capacity.memory, "pods": _PODS_A_NODE}
        node = _object(resources.NODES, name, labels=labels | marks | {HOSTNAME: name})
        yield node | {"status": {"capacity": {name: str(value) for name, value in room.items()}}}
    if topology:
        levels = [{"nodeLabel": level.node_label} for level in topology.levels]
        yield _object(resources.TOPOLOGIES, topology.name) | {"spec": {"levels": levels}}
    spec = {"nodeLabels": marks, "topologyName": flavor.topology_name or None}
    yield _object(resources.RESOURCE_FLAVORS, flavor.name) | {"spec": spec}
    for queue in generator.queues():
        name = queue.name
        yield _object(resources.NAMESPACES, name)
        yield _object(resources.CLUSTER_QUEUES, name) | {"spec": _queue_spec(queue, flavor.name)}
        yield _object(resources.LOCAL_QUEUES, name, namespace=name) | {"spec": {"clusterQueue": name}}


def pods(queue: Queue, template: Template, name: str, *, kubelets: bool) -> list[Manifest]:
    """Of one workload."""
    labels = {kueue.QUEUE_NAME: queue.name}
    annotations = {RUN_FOR: f"{template.runtime_ms}ms"} if kubelets else {}
    if template.tas_level:
        labels[kueue.KUEUE_LABEL] = name
        annotations[kueue.KUEUE_COUNT] = str(template.pods)
    if template.tas_constraint:
        annotations[_CONSTRAINTS[template.tas_constraint]] = template.tas_level
    if template.slice_size:
        annotations[kueue.KUEUE_SLICE_SIZE] = str(template.slice_size)
    container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": str(template.request)}}}
    spec = {"containers": [container], "priority": template.priority, "restartPolicy": "Never"}
    metadata = {"namespace": queue.name, "labels": labels, "annotations": annotations}
    return [
        _object(resources.PODS, f"{name}-{index}", **metadata) | {"spec": spec}
        for index in range(template.pods)
    ]


def _object(resource: str, name: str, **metadata: object) -> Manifest:
    kind = RESOURCES[resource]
    given = {field: value for field, value in metadata.items() if value}
    return {"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": {"name": name} | given}


def _queue_spec(queue: Queue, flavor: str) -> Manifest:
    kind = queue.kind
    quota = {"name": "cpu", "nominalQuota": str(kind.nominal_quota)}
    if kind.borrowing_limit is not None:
        quota["borrowingLimit"] = str(kind.borrowing_limit)
    return {
        "cohortName": queue.cohort,
        "namespaceSelector": {},
        "resourceGroups": [
            {"coveredResources": ["cpu"], "flavors": [{"name": flavor, "resources": [quota]}]}
        ],
        "preemption": {
            "reclaimWithinCohort": kind.reclaim_within_cohort,
            "withinClusterQueue": kind.within_cluster_queue,
        },
    }


def _nodes_in_levels(generator: Generator) -> Iterator[tuple[str, dict[str, str], Capacity]]:
    assert generator.topology is not None
    levels = generator.topology.levels
    for path in itertools.product(*(range(level.count) for level in levels)):
        labels = {it.node_label: f"{it.name}-{index}" for it, index in zip(levels, path, strict=True)}
        yield "-".join(["node", *map(str, path)]), labels, levels[-1].capacity


def _ample_nodes(generator: Generator) -> Iterator[tuple[str, dict[str, str], Capacity]]:
    """Kueue's benchmark has none. These hold twice the quota, so that quota is what workloads wait for."""
    queues = [queue.kind for queue in generator.queues()]
    quota = sum(millicores(kind.nominal_quota) for kind in queues)
    requests = {
        millicores(it.request) for kind in queues for one in kind.workloads_sets for it in one.workloads
    }
    size = max(millicores(Capacity().cpu), 2 * max(requests))
    usable = min(size, _PODS_A_NODE * max(min(requests), 1))
    for index in range(min(math.ceil(2 * quota / usable) or 1, MAX_NODES)):
        yield f"node-{index}", {}, Capacity(cpu=f"{size}m")
