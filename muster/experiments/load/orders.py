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
