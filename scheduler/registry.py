"""The built-in plugins. A new one joins `default_plugins`, or `OPTIONAL_PLUGINS` if it starts off."""

from typing import Any

from muster_core.config import ClusterConfig
from scheduler.framework import Plugin
from scheduler.gates import choose_parts
from scheduler.plugins.affinity_placement import AffinityPlacement
from scheduler.plugins.balanced_allocation import BalancedAllocation
from scheduler.plugins.dynamic_resources.plugin import DynamicResources
from scheduler.plugins.image_locality import ImageLocality
from scheduler.plugins.inter_pod_affinity import InterPodAffinity
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_name import NodeName
from scheduler.plugins.node_pool_placement import NodePoolPlacement
from scheduler.plugins.node_ports import NodePorts
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.node_unschedulable import NodeUnschedulable
from scheduler.plugins.pod_topology_spread import PodTopologySpread
from scheduler.plugins.queue_orders import FirstComeFirstServed, LargestFirst, PrioritySort
from scheduler.plugins.quota import settings
from scheduler.plugins.quota.admit import Quota
from scheduler.plugins.quota.turns import QuotaTurns
from scheduler.plugins.scheduling_gates import SchedulingGates
from scheduler.plugins.taint_toleration import TaintToleration
from scheduler.plugins.tightest_fit import TightestFit
from scheduler.plugins.topology_placement import TopologyPlacement
from scheduler.plugins.unmodelled import Unmodelled
from scheduler.plugins.volumes.node_volume_limits import NodeVolumeLimits
from scheduler.plugins.volumes.volume_binding import VolumeBinding
from scheduler.plugins.volumes.volume_restrictions import VolumeRestrictions
from scheduler.plugins.volumes.volume_zone import VolumeZone

_ORDERS: dict[str, type[Plugin]] = {
    "priority": PrioritySort,
    "largest-first": LargestFirst,
    "fifo": FirstComeFirstServed,
}
WEIGHTS = {
    "TaintToleration": 3,
    "NodeAffinity": 2,
    "PodTopologySpread": 2,
    "InterPodAffinity": 2,
    "DynamicResources": 2,
}
OPTIONAL_PLUGINS: list[type[Plugin]] = [*_ORDERS.values(), NodePoolPlacement]
REQUIRED_FILTER = NodeResourcesFit.name  # The API server rechecks room, so no profile may ignore it.
# In Kubernetes quota is no part of a profile, so one that disables "*" does not mean these.
DISABLED_ONLY_BY_NAME = (QuotaTurns.name, Quota.name)


def default_args(config: ClusterConfig) -> dict[str, dict[str, Any]]:
    """By plugin: what cluster.yaml says, and a profile's pluginConfig may override."""
    return dict.fromkeys((QuotaTurns.name, Quota.name), settings.default_args(config.quota))


def default_plugins(config: ClusterConfig) -> list[type[Plugin]]:
    """The plugins that run unless a profile disables them, in order."""
    parts = choose_parts(config.feature_gates)
    return [
        SchedulingGates,
        QuotaTurns,
        Quota,
        _ORDERS[config.queue.order],
        Unmodelled,
        NodeUnschedulable,
        NodeName,
        TaintToleration,
        NodeAffinity,
        NodePorts,
        NodeResourcesFit,
        VolumeRestrictions,
        NodeVolumeLimits,
        VolumeBinding,
        VolumeZone,
        PodTopologySpread,
        InterPodAffinity,
        DynamicResources,
        parts.preemption,
        BalancedAllocation,
        ImageLocality,
        TopologyPlacement,
        AffinityPlacement,
        TightestFit,
        parts.binder,
    ]
