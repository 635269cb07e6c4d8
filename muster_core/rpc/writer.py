"""Background writes for control loops: coalesced, batched, and repeated until they are answered."""

import asyncio
from collections.abc import Callable, Hashable

from muster_core.model.errors import ApiError
from muster_core.rpc import methods
from muster_core.rpc.batches import batches
from muster_core.rpc.clock import Signal
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal, WriteRequest
from muster_core.rpc.retry import CALL_TIMEOUT_S, delay_s, is_transient, is_transient_code
from muster_core.rpc.transport import APISERVER, Context, Unavailable

_MAX_BATCH = 2000


class Writer:
    """Holds at most one operation a slot, so its size is bounded by the objects that the caller tracks."""

    def __init__(
        self, context: Context, on_refusal: Callable[[Operation, Refusal], None] | None = None
    ) -> None:
        self._context = context
        self._on_refusal = on_refusal
        self._pending: dict[Hashable, Operation] = {}
        self._sending: dict[Hashable, Operation] = {}
        self._changed = Signal()

    def __len__(self) -> int:
        return len(self._pending) + len(self._sending)

    def submit(self, slot: Hashable, operation: Operation) -> None:
        """Replaces the slot's unsent operation, if it has one. The operation must be safe to repeat."""
        self._pending[slot] = operation
        self._changed.notify()

    def withdraw(self, slot: Hashable) -> None:
        """Drops the slot's operation. One that is on its way may still land, but is not sent again."""
        self._pending.pop(slot, None)
        self._sending.pop(slot, None)

    async def run(self) -> None:
        failures = 0
        while True:
            while not self._pending:
                await self._changed.wait()
            batch = next(batches(self._pending.items(), lambda item: len(item[1].body), _MAX_BATCH))
            for slot, _ in batch:
                del self._pending[slot]
            self._sending = dict(batch)
            again = [batch[index][0] for index in await self._send([operation for _, operation in batch])]
            if again:
                self._pending = {
                    slot: self._sending[slot] for slot in again if slot in self._sending
                } | self._pending
            self._sending = {}
            if again:
                await asyncio.sleep(delay_s(failures))
            failures = failures + 1 if again else 0

    async def _send(self, batch: list[Operation]) -> list[int]:
        """Returns the indexes to send again."""
        request = WriteRequest(writer=self._context.name, operations=batch)
        try:
            response = await self._context.transport.call(APISERVER, methods.WRITE, request, CALL_TIMEOUT_S)
        except (Unavailable, ApiError) as error:
            if not is_transient(error):
                raise
            return list(range(len(batch)))
        for refusal in response.refusals:
            if self._on_refusal is not None and not is_transient_code(refusal.code):
                self._on_refusal(batch[refusal.index], refusal)
        return [refusal.index for refusal in response.refusals if is_transient_code(refusal.code)]
