"""Where a pool's nodes stand, and their manifests."""

import math
from typing import NamedTuple

from muster_core.config import NodePool, PoolDevices
from muster_core.model.devices.published import NodeDevices, with_gpus_as_devices
from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import Manifest

BLOCK = "cortex/topology-block"
RACK = "cortex/topology-rack"
POOL = "muster/pool"
PRICE = "muster/price-per-hour"  # an annotation

_DEFAULT_RESOURCES = {"cpu": "32", "memory": "256Gi", "pods": "110"}


class Slot(NamedTuple):
    """A place for a node."""

    zone: int
    offset: int  # within the zone, whose racks and blocks are runs of these


class PoolLayout:
    """Zones share the first nodes equally. Racks and blocks never span zones, and their names are unique.

    A zone has slots without end, for a pool that grows.
    """

    def __init__(self, pool: NodePool) -> None:
        self.pool = pool
        self.zones = pool.zones or [""]
        self.per_rack = pool.nodes_per_rack
        self.per_block = pool.nodes_per_rack * pool.racks_per_block
        count = max(pool.count, pool.autoscale.min) if pool.autoscale else pool.count
        each, more = divmod(count, len(self.zones))
        self._first_sizes = [each + (zone < more) for zone in range(len(self.zones))]
        self._resources = _DEFAULT_RESOURCES | {name: str(amount) for name, amount in pool.resources.items()}

    def first_nodes(self) -> list[Manifest]:
        sizes = enumerate(self._first_sizes)
        return [self.node(Slot(zone, offset)) for zone, size in sizes for offset in range(size)]

    def name(self, slot: Slot) -> str:
        return f"{self.pool.name}-{self._number(slot, 1)}"

    def node(self, slot: Slot) -> Manifest:
        pool, name = self.pool, self.name(slot)
        labels = {HOSTNAME: name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", POOL: pool.name}
        if zone := self.zones[slot.zone]:
            labels[ZONE] = zone
        if self.per_block:
            labels[BLOCK] = f"{pool.name}-block-{self._number(slot, self.per_block)}"
        if self.per_rack:
            labels[RACK] = f"{pool.name}-rack-{self._number(slot, self.per_rack)}"
        annotations = {PRICE: str(pool.price_per_hour)} if pool.price_per_hour else {}
        node: Manifest = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels | pool.labels}
            | ({"annotations": annotations} if annotations else {}),
            "spec": {"taints": [dict(taint) for taint in pool.taints]} if pool.taints else {},
            "status": {"capacity": dict(self._resources), "allocatable": dict(self._resources)},
        }
        return node if pool.devices is None else with_gpus_as_devices(node, _described(pool.devices))

    def _number(self, slot: Slot, span: int) -> int:
        """Of the run of `span` slots that holds this one. The first nodes' runs come first, zone by zone."""
        first = [math.ceil(size / span) for size in self._first_sizes]
        index = slot.offset // span
        if index < first[slot.zone]:
            return sum(first[: slot.zone]) + index
        return sum(first) + (index - first[slot.zone]) * len(first) + slot.zone


def _described(devices: PoolDevices) -> NodeDevices:
    capacity = {name: str(amount) for name, amount in devices.capacity.items()}
    return NodeDevices(devices.driver, 0, devices.shared, devices.attributes, capacity)
