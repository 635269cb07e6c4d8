"""What the runner needs from a cluster, and Muster's way of providing it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from muster.client.client import Client
from muster_core.config import ClusterConfig
from muster_core.model.errors import ApiError
from muster_core.model.resources import PODS, Resource
from muster_core.rpc import methods
from muster_core.rpc.batches import batches
from muster_core.rpc.generated.apiserver_pb2 import Operation, WriteRequest
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.transport import APISERVER, component_names

_SETTLE_ROUNDS = 100
_SETTLE_PAUSE_S = 0.03
_TIMEOUT_S = 120.0


class Backend(Protocol):
    async def create(self, resource: Resource, namespace: str, bodies: Sequence[bytes]) -> None:
        """Creates objects from their JSON. A few calls run at once. Raises ApiError."""

    async def delete(self, resource: Resource, keys: Sequence[str]) -> None:
        """An object that is already gone is no error."""

    async def watch_pods(self, on_changes: Callable[[list[Change]], None]) -> None:
        """Hands over every pod and then every change, until cancelled. The first batch may be empty.

        A binding may come without JSON.
        """

    async def settle(self) -> None:
        """Returns once the scheduler has taken in what was written so far."""


class MusterBackend:
    """For real processes and for a simulation alike."""

    def __init__(self, client: Client, config: ClusterConfig) -> None:
        self._client = client
        self._components = component_names(config)

    async def create(self, resource: Resource, namespace: str, bodies: Sequence[bytes]) -> None:
        # Built in place and sent once: the client shares the machine with what it measures.
        for batch in batches(bodies, len, len(bodies)):
            request = WriteRequest(writer="perf")
            add, verb, name = request.operations.add, Operation.CREATE, resource.name
            for body in batch:
                add(verb=verb, resource=name, body=body)
            response = await self._client.transport.call(APISERVER, methods.WRITE, request, _TIMEOUT_S)
            for refusal in response.refusals:
                raise ApiError(refusal.code, refusal.reason, refusal.message)

    async def delete(self, resource: Resource, keys: Sequence[str]) -> None:
        batch = [Operation(verb=Operation.DELETE, resource=resource.name, key=key) for key in keys]
        for refusal in (await self._client.try_write(batch)).values():
            if refusal.code != 404:
                raise refusal

    async def watch_pods(self, on_changes: Callable[[list[Change]], None]) -> None:
        await Informer(self._client.transport, [PODS], on_changes, brief=True).run()

    async def settle(self) -> None:
        # A component answers only between batches, so two answers with no write around them mean that it
        # has caught up. Under churn that may never happen.
        versions: list[int] = []
        for _ in range(_SETTLE_ROUNDS):
            for name in self._components:
                status = await self._client.inspect(name, timeout_s=_TIMEOUT_S)
                if name == APISERVER:
                    versions.append(status["version"])
            if versions[-3:] == [versions[-1]] * 3:
                return
            await asyncio.sleep(_SETTLE_PAUSE_S)
