"""All ResourceSlices, put together into pools and found by the nodes that reach them."""

from collections import Counter
from dataclasses import dataclass, field

from muster_core.model.devices.slices import (
    CounterSet,
    Device,
    DeviceId,
    PoolId,
    Slice,
    node_terms,
    parse_slice,
)
from muster_core.model.node import Node
from muster_core.model.resources import Manifest
from muster_core.model.selectors import NodeTerm

MANY_NODES = ""  # stands in for the node of a device that is attached to the network


@dataclass(eq=False, slots=True, weakref_slot=True)
class Shelf:
    """The devices of one pool that the same nodes reach. A change to the pool replaces its shelves."""

    pool: "Pool"
    terms: tuple[NodeTerm, ...] | None
    devices: list[Device] = field(default_factory=list)


class Pool:
    """The slices of a pool's newest generation."""

    def __init__(self, name: str, slices: list[Slice]) -> None:
        newest = max(one.generation for one in slices)
        slices = [one for one in slices if one.generation == newest]
        self.name = name
        self.complete = len(slices) == slices[0].slices_in_pool
        self.problem = ""  # why none of its devices can be allocated
        self.devices: dict[str, Device] = {}
        self.shelves: dict[str, dict[object, Shelf]] = {}  # by node, then node selector
        sets = [{name: CounterSet(totals) for name, totals in one.counter_sets.items()} for one in slices]
        anywhere = {name: counters for of_slice in sets for name, counters in of_slice.items()}
        for one, own in zip(slices, sets, strict=True):
            for device in one.devices:
                self._add(device, anywhere | own if device.consumes else {})

    def _add(self, device: Device, sets: dict[str, CounterSet]) -> None:
        if self.devices.setdefault(device.id[2], device) is not device:
            self.problem = f"duplicate device name {device.id[2]}"
        device.draws = []
        for name, amounts in device.consumes.items():
            if name in sets:
                device.draws.append((sets[name], amounts))
                sets[name].users.append((device, amounts))
            else:
                self.problem = f"counter set {name} not found"
        terms, shelves = node_terms(device.selector), self.shelves.setdefault(device.node, {})
        if terms not in shelves:
            shelves[terms] = Shelf(self, terms)
        shelves[terms].devices.append(device)


class Inventory:
    def __init__(self) -> None:
        self._slices: dict[PoolId, dict[str, Slice]] = {}
        self._pool_of: dict[str, PoolId] = {}  # by slice
        self._pools: dict[PoolId, Pool] = {}  # built when first asked for
        self._pools_on: dict[str, Counter[PoolId]] = {}  # by node, with how many devices

    @property
    def spans_nodes(self) -> bool:
        """Whether some device can be reached from more than one node."""
        return MANY_NODES in self._pools_on

    def set_slice(self, key: str, manifest: Manifest | None) -> set[str]:
        """Returns the nodes whose devices may have changed, which can include MANY_NODES."""
        new = None if manifest is None else parse_slice(manifest)
        old_pool = self._pool_of.pop(key, None)
        pools = {pool for pool in (old_pool, new and new.pool) if pool}
        nodes = {node for pool in pools if pool in self._pools for node in self._pools.pop(pool).shelves}
        if old_pool is not None:
            nodes |= self._count(self._slices[old_pool].pop(key), -1)
            if not self._slices[old_pool]:
                del self._slices[old_pool]
        if new is not None:
            self._pool_of[key] = new.pool
            self._slices.setdefault(new.pool, {})[key] = new
            nodes |= self._count(new, 1)
            if new.slices_in_pool > 1 or len(self._slices[new.pool]) > 1:
                return nodes | {MANY_NODES}  # It may complete or outdate the slices of other nodes.
        return nodes

    def _count(self, one: Slice, sign: int) -> set[str]:
        for device in one.devices:
            pools = self._pools_on.setdefault(device.node, Counter())
            pools[one.pool] += sign
            if not pools[one.pool]:
                del pools[one.pool]
            if not pools:
                del self._pools_on[device.node]
        return {device.node for device in one.devices}

    def pool(self, pool: PoolId) -> Pool | None:
        if pool not in self._pools and (slices := self._slices.get(pool)):
            self._pools[pool] = Pool("/".join(pool), [slices[key] for key in sorted(slices)])
        return self._pools.get(pool)

    def device(self, device: DeviceId) -> Device | None:
        pool = self.pool(device[:2])
        return None if pool is None else pool.devices.get(device[2])

    def shelves_of(self, node: str) -> list[Shelf]:
        """Those that belong to this node alone, or for MANY_NODES all others."""
        pools = filter(None, map(self.pool, sorted(self._pools_on.get(node, ()))))
        return [shelf for pool in pools for shelf in pool.shelves.get(node, {}).values()]

    def within_reach(self, node: Node) -> list[Shelf]:
        """Its own come first."""
        shelves = self.shelves_of(node.name)
        if MANY_NODES in self._pools_on:
            shelves += [shelf for shelf in self.shelves_of(MANY_NODES) if accepts(shelf.terms, node)]
        return shelves


def accepts(terms: tuple[NodeTerm, ...] | None, node: Node) -> bool:
    return terms is None or any(term.accepts(node.name, node.labels) for term in terms)
