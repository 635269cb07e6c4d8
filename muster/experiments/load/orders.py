"""What a load asks of the cluster. A gang's pods stay one order until they have to be encoded."""

import msgspec

from muster.experiments.load.gangs import Gangs, group_manifest, pod_manifests
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation


class CreateGroup(msgspec.Struct, frozen=True):
    gang: Gangs
    name: str


class CreatePods(msgspec.Struct, frozen=True):
    gang: Gangs
    name: str
    indexes: range


class Delete(msgspec.Struct, frozen=True):
    resource: str
    keys: list[str]


Order = CreateGroup | CreatePods | Delete | Operation


def operations_of(order: Order) -> list[Operation]:
    match order:
        case CreateGroup(gang, name):
            return [operations.create(group_manifest(gang, name))]
        case CreatePods(gang, name, indexes):
            pods = pod_manifests(msgspec.structs.replace(gang, size=len(indexes)), name, indexes.start)
            return list(map(operations.create, pods))
        case Delete(resource, keys):
            return [Operation(verb=Operation.DELETE, resource=resource, key=key) for key in keys]
    return [order]


def in_batches(orders: list[Order], most: int) -> list[list[Order]]:
    """Cut where a client would cut their operations."""
    batches: list[list[Order]] = [[]]
    room = most
    for order in orders:
        while (size := _size(order)) > room:
            if room:
                batches[-1].append(_part(order, slice(room)))
                order = _part(order, slice(room, None))
            batches.append([])
            room = most
        batches[-1].append(order)
        room -= size
    return batches


def _size(order: Order) -> int:
    if isinstance(order, CreatePods):
        return len(order.indexes)
    return len(order.keys) if isinstance(order, Delete) else 1


def _part(order: Order, part: slice) -> Order:
    if isinstance(order, CreatePods):
        return CreatePods(order.gang, order.name, order.indexes[part])
    assert isinstance(order, Delete)
    return Delete(order.resource, order.keys[part])
