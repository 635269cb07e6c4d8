"""Reads and writes a cluster's objects over any transport."""

import asyncio
import builtins
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from muster_core.model.errors import ApiError, not_found
from muster_core.model.resources import RESOURCES, Manifest
from muster_core.rpc import methods, operations
from muster_core.rpc.batches import batches
from muster_core.rpc.generated.apiserver_pb2 import (
    ListRequest,
    Operation,
    Selection,
    WriteRequest,
    WriteResponse,
)
from muster_core.rpc.generated.control_pb2 import InspectRequest
from muster_core.rpc.retry import call_with_retries, delay_s, is_transient, is_transient_code
from muster_core.rpc.transport import APISERVER, Transport, Unavailable

BATCH_OPERATIONS = 500
_TIMEOUT_S = 60.0

# What a repeated operation is told when its first, unanswered copy was carried out.
_ALREADY_DONE = {Operation.CREATE: "AlreadyExists", Operation.DELETE: "NotFound", Operation.EVICT: "NotFound"}


class Client:
    """Methods raise ApiError for a refusal, and Unavailable once `attempts` calls got no answer.

    A key is "namespace/name"; a bare name of a namespaced resource is in "default".
    """

    def __init__(self, transport: Transport, writer: str = "client", attempts: int = 60) -> None:
        self.transport = transport
        self._writer = writer
        self._attempts = attempts

    async def create(self, *manifests: Manifest) -> None:
        await self.write([operations.create(manifest) for manifest in manifests])

    async def apply(self, *manifests: Manifest) -> None:
        await self.write([operations.apply(manifest) for manifest in manifests])

    async def patch(self, resource: str, key: str, changes: Manifest) -> None:
        await self.write([operations.patch(resource, full_key(resource, key), changes)])

    async def delete(self, resource: str, *keys: str, grace_period_s: int | None = None) -> None:
        await self.write(
            [operations.delete(resource, full_key(resource, k), grace_period_s=grace_period_s) for k in keys]
        )

    async def write(self, batch: Iterable[Operation]) -> None:
        """Carries out all that it can, in batches, and then raises the first refusal."""
        if refusals := await self.try_write(batch):
            raise next(iter(refusals.values()))

    async def try_write(self, batch: Iterable[Operation]) -> dict[int, ApiError]:
        """Returns the refusals by index.

        A create with generateName whose answer was lost is repeated, and may then make two objects.
        """
        refusals: dict[int, ApiError] = {}
        for pending in batches(enumerate(batch), lambda item: len(item[1].body), BATCH_OPERATIONS):
            refusals |= await self._write_batch(dict(pending))
        return dict(sorted(refusals.items()))

    async def _write_batch(self, pending: dict[int, Operation]) -> dict[int, ApiError]:
        refusals: dict[int, ApiError] = {}
        in_doubt = False
        for failures in range(self._attempts):
            last = failures + 1 == self._attempts
            request = WriteRequest(writer=self._writer, operations=pending.values())
            try:
                response = await self.transport.call(APISERVER, methods.WRITE, request, _TIMEOUT_S)
            except (Unavailable, ApiError) as error:
                if last or not is_transient(error):
                    raise
                in_doubt = True
            else:
                sent, pending = builtins.list(pending.items()), {}
                for refusal in response.refusals:
                    index, operation = sent[refusal.index]
                    if is_transient_code(refusal.code) and operation.verb != Operation.EVICT and not last:
                        pending[index] = operation
                    elif not (in_doubt and _ALREADY_DONE.get(operation.verb) == refusal.reason):
                        refusals[index] = ApiError(refusal.code, refusal.reason, refusal.message)
                if not pending:
                    break
            await asyncio.sleep(delay_s(failures))
        return refusals

    async def write_atomically(self, batch: Sequence[Operation]) -> WriteResponse:
        """All or nothing: the response has either refusals or outcomes. The batch must be safe to repeat."""
        request = WriteRequest(writer=self._writer, operations=batch, atomic=True, return_objects=True)
        timeout_s = _TIMEOUT_S + len(batch) / 1000
        return await call_with_retries(
            self.transport, APISERVER, methods.WRITE, request, attempts=self._attempts, timeout_s=timeout_s
        )

    async def get(self, resource: str, key: str) -> Manifest:
        key = full_key(resource, key)
        data = (await self.list_json(resource)).get(key)
        if data is None:
            raise not_found(resource, key.rpartition("/")[2])
        return msgspec.json.decode(data, type=Manifest)

    async def list(self, resource: str, namespace: str | None = None) -> builtins.list[Manifest]:
        """In the order of their keys; from every namespace unless one is given."""
        prefix = (
            f"{namespace}/"
            if namespace and (resource not in RESOURCES or RESOURCES[resource].namespaced)
            else ""
        )
        found = await self.list_json(resource)
        return [msgspec.json.decode(found[key]) for key in sorted(found) if key.startswith(prefix)]

    async def list_json(self, resource: str) -> dict[str, bytes]:
        """Every object by key, not yet decoded."""
        restarts = 0
        found: dict[str, bytes] = {}
        request = ListRequest(selection=Selection(resources=[resource]))
        while True:
            try:
                page = await call_with_retries(
                    self.transport, APISERVER, methods.LIST, request, attempts=self._attempts
                )
            except ApiError as error:
                restarts += 1
                if error.code != 410 or restarts >= self._attempts:
                    raise
                found, token = {}, ""
            else:
                found.update(zip(page.keys, page.objects, strict=True))
                if not (token := page.continue_token):
                    return found
            request = ListRequest(selection=request.selection, continue_token=token)

    async def inspect(
        self, component: str, topic: str = "status", argument: str = "", timeout_s: float = 5.0
    ) -> Any:
        """One attempt at Control.Inspect."""
        request = InspectRequest(topic=topic, argument=argument)
        response = await self.transport.call(component, methods.INSPECT, request, timeout_s)
        return msgspec.json.decode(response.json)


def full_key(resource: str, key: str) -> str:
    """The key of a custom object is taken as it is."""
    is_namespaced = resource in RESOURCES and RESOURCES[resource].namespaced
    return f"default/{key}" if is_namespaced and "/" not in key else key
