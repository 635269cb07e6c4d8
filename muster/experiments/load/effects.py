"""What a load asks of the cluster. A gang's pods stay one effect until they have to be encoded."""

from collections.abc import Iterable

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
    grace_period_s: int | None = None


Effect = CreateGroup | CreatePods | Delete | Operation


def operations_of(effect: Effect) -> list[Operation]:
    match effect:
        case CreateGroup(gang, name):
            return [operations.create(group_manifest(gang, name))]
        case CreatePods(gang, name, indexes):
            pods = pod_manifests(msgspec.structs.replace(gang, size=len(indexes)), name, indexes.start)
            return list(map(operations.create, pods))
        case Delete(resource, keys, grace_period_s):
            return [operations.delete(resource, key, grace_period_s=grace_period_s) for key in keys]
    return [effect]


def in_batches(effects: Iterable[Effect], most: int) -> list[list[Effect]]:
    """Cut where a client would cut their operations."""
    batches: list[list[Effect]] = [[]]
    room = most
    for effect in effects:
        while (size := _size(effect)) > room:
            if room:
                batches[-1].append(_part(effect, slice(room)))
                effect = _part(effect, slice(room, None))
            batches.append([])
            room = most
        batches[-1].append(effect)
        room -= size
    return batches


def _size(effect: Effect) -> int:
    if isinstance(effect, CreatePods):
        return len(effect.indexes)
    return len(effect.keys) if isinstance(effect, Delete) else 1


def _part(effect: Effect, part: slice) -> Effect:
    if isinstance(effect, CreatePods):
        return CreatePods(effect.gang, effect.name, effect.indexes[part])
    assert isinstance(effect, Delete)
    return Delete(effect.resource, effect.keys[part], effect.grace_period_s)
