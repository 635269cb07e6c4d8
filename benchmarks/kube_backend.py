"""The opcode runner's backend for a real kube-apiserver."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

import msgspec

from muster.kube.pool import for_each
from muster.kube.reflector import Reflector, WatchedObject
from muster.kube.rest import Rest, path_of
from muster_core.model.errors import ApiError
from muster_core.model.resources import PODS, RESOURCES, Resource
from muster_core.rpc.informer import Change

# For each of the runner's batches in flight. Enough to keep the server busy and to fill etcd's commits.
_REQUESTS_AT_ONCE = 32
# Nothing reads the answers to writes, so they come in the encoding that costs the server least.
_CHEAPEST = "application/vnd.kubernetes.protobuf, application/json"
_QUIET_WINDOW_S = 0.2
_QUIET_CPU_S = 0.025
_SETTLE_ROUNDS = 300


class KubeBackend:
    def __init__(self, rest: Rest, cpu_s: Callable[[], Mapping[str, float]], scheduler_name: str) -> None:
        """`cpu_s` reads the CPU time of the control plane's processes. Pods go to `scheduler_name`."""
        self._rest = rest
        self._cpu_s = cpu_s
        self._scheduler_name = scheduler_name

    async def create(self, resource: Resource, namespace: str, bodies: Sequence[bytes]) -> None:
        path = path_of(resource, key=f"{namespace}/")

        async def post(body: bytes) -> None:
            if resource.name == PODS:
                pod = msgspec.json.decode(body)
                pod["spec"]["schedulerName"] = self._scheduler_name
                body = msgspec.json.encode(pod)
            await self._rest.request("POST", path, body, accept=_CHEAPEST)

        await for_each(bodies, post, _REQUESTS_AT_ONCE)

    async def delete(self, resource: Resource, keys: Sequence[str]) -> None:
        async def delete_one(key: str) -> None:
            try:  # There is no kubelet to end a grace period.
                await self._rest.request("DELETE", path_of(resource, key=key), {"gracePeriodSeconds": 0})
            except ApiError as error:
                if error.code != 404:
                    raise

        await for_each(keys, delete_one, _REQUESTS_AT_ONCE)

    async def watch_pods(self, on_changes: Callable[[list[Change]], None]) -> None:
        def hand_over(seen: list[WatchedObject]) -> None:
            on_changes([(PODS, one.key, bytes(one.data), one.deleted) for one in seen])

        await Reflector(self._rest, RESOURCES[PODS], hand_over, hand_over).run()

    async def settle(self) -> None:
        """kube-scheduler cannot be asked how far it has read, so wait until the processes fall idle."""
        await until_idle(self._cpu_s)


async def until_idle(cpu_s: Callable[[], Mapping[str, float]]) -> None:
    """Gives up after a minute."""
    for _ in range(_SETTLE_ROUNDS):
        before_s = sum(cpu_s().values())
        await asyncio.sleep(_QUIET_WINDOW_S)
        if sum(cpu_s().values()) - before_s < _QUIET_CPU_S:
            return
