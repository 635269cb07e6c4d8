"""Finds the topology levels of a cloud's nodes, from the labels that the cloud gives them."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from muster_core.config import ClusterConfig, Topology
from muster_core.model.resources import Manifest

# Each cloud's labels below the zone, widest first, and whether each is narrower than a rack.
_LABELS = {
    "cloud.google.com/gce-topology-block": False,
    "cloud.google.com/gce-topology-subblock": False,
    "cloud.google.com/gce-topology-host": True,
    **{f"topology.k8s.aws/network-node-layer-{layer}": False for layer in (1, 2, 3, 4)},
    "kubernetes.azure.com/agentpool": False,  # AKS has no label for switches.
    "topology.kubernetes.azure.com/sub-fault-domain": True,
}


class CloudTopology(NamedTuple):
    levels: tuple[str, ...]  # widest first
    rack: str  # the level that comes closest to a rack


def cloud_topology(manifests: Iterable[Manifest]) -> CloudTopology | None:
    """None unless their nodes carry a cloud's labels, and none of the default levels below the zone."""
    carried: set[str] = set()
    for manifest in manifests:
        if manifest["kind"] == "Node" and isinstance(labels := manifest["metadata"].get("labels"), dict):
            carried.update(labels)
    zone, *narrower = Topology().levels
    found = [label for label in _LABELS if label in carried]
    if not found or not carried.isdisjoint(narrower):
        return None
    racks = [label for label in found if not _LABELS[label]] or found
    return CloudTopology((zone, *found), racks[-1])


def with_cloud_levels(config: ClusterConfig, manifests: Iterable[Manifest]) -> ClusterConfig:
    """Levels that the user has set stay."""
    if config.topology != Topology() or (found := cloud_topology(manifests)) is None:
        return config
    return replace(config, topology=Topology(levels=found.levels))
