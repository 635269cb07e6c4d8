"""A transport that applies link and watch faults to one component's calls."""

import asyncio
from contextlib import suppress
from random import Random
from typing import Any

from muster_core.model.errors import ApiError, expired
from muster_core.rpc import methods
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.faults import (
    ActiveFault,
    CutWatch,
    Delay,
    Duplicate,
    ExpireWatches,
    LagWatch,
    LinkFault,
    LoseReplies,
    Loss,
    Partition,
    WatchFault,
    names,
)
from muster_core.rpc.methods import Method, Request, Response
from muster_core.rpc.transport import Transport, Unavailable

_BROKEN_POLL_S = 1.0  # a long poll has no timeout: this is when its connection is found dead
_DUPLICATE_WITHIN_S = 0.05
_LATE_CALL_TIMEOUT_S = 5.0
_MAX_LATE_CALLS = 256


class FaultyTransport:
    """Each end applies the faults to the calls that it makes, so a fault needs no proxy in between."""

    def __init__(self, name: str, inner: Transport, random: Random) -> None:
        self._name = name
        self._inner = inner
        self._random = random
        self._active: list[ActiveFault] = []
        self._expired: set[int] = set()
        self._changed = Signal()
        self._late_calls: dict[asyncio.Task[None], None] = {}
        self._closed = False

    def set_faults(self, faults: list[ActiveFault]) -> None:
        self._active = [active for active in faults if self._involves(active)]
        self._expired &= {active.id for active in self._active}
        self._changed.notify()

    def close(self) -> None:
        """Nothing leaves this end any more."""
        self._closed = True
        for call in list(self._late_calls):
            call.cancel()

    async def call(
        self, target: str, method: Method[Request, Response], request: Request, timeout_s: float | None
    ) -> Response:
        if self._closed:
            raise Unavailable(f"{self._name} has stopped")
        if self._active and method.service != "Control":
            timeout_s = await self._send(target, method, request, timeout_s)
        response = await self._inner.call(target, method, request, timeout_s)
        # Checked again, since a fault may have begun while a long poll waited.
        if self._active and method.service != "Control":
            await self._receive(target, method, timeout_s)
        return response

    def _involves(self, active: ActiveFault) -> bool:
        fault = active.fault
        if isinstance(fault, LinkFault):
            return names(fault.source, self._name) or names(fault.target, self._name)
        return isinstance(fault, WatchFault) and names(fault.target, self._name)

    async def _send(
        self, target: str, method: Method[Any, Any], request: Any, timeout_s: float | None
    ) -> float | None:
        """Returns what is left of the timeout once the request has crossed the link."""
        delay_s = 0.0
        for active in self._active:
            fault = active.fault
            if isinstance(fault, Partition) and _blocks(fault, self._name, target):
                await self._hang(active, target, timeout_s)
            elif isinstance(fault, WatchFault) and method is methods.WATCH:
                self._break_watch(active)
            elif self._applies_to(fault, target):
                if isinstance(fault, Loss) and self._random.random() < fault.rate:
                    await self._hang(active, target, timeout_s or _BROKEN_POLL_S)
                elif isinstance(fault, Delay):
                    delay_s += fault.delay + fault.jitter * self._random.random()
                elif isinstance(fault, Duplicate) and self._random.random() < fault.rate:
                    self._send_late(target, method, request, self._random.random() * _DUPLICATE_WITHIN_S)
        if timeout_s is not None and delay_s >= timeout_s:
            self._send_late(target, method, request, delay_s)
            await asyncio.sleep(timeout_s)
            raise Unavailable(f"{target} did not answer in time")
        if delay_s:
            await asyncio.sleep(delay_s)
        return None if timeout_s is None else timeout_s - delay_s

    async def _receive(self, target: str, method: Method[Any, Any], timeout_s: float | None) -> None:
        for active in self._active:
            fault = active.fault
            if isinstance(fault, Partition) and _blocks(fault, target, self._name):
                await self._hang(active, target, timeout_s)
            elif isinstance(fault, LoseReplies) and self._applies_to(fault, target):
                if self._random.random() < fault.rate:
                    await self._hang(active, target, timeout_s or _BROKEN_POLL_S)
            elif isinstance(fault, LagWatch) and method is methods.WATCH:
                await self._until_healed(active, fault.delay)
            elif isinstance(fault, WatchFault) and method is methods.WATCH:
                self._break_watch(active)

    def _applies_to(self, fault: object, target: str) -> bool:
        return (
            isinstance(fault, LinkFault) and names(fault.source, self._name) and names(fault.target, target)
        )

    def _break_watch(self, active: ActiveFault) -> None:
        if isinstance(active.fault, CutWatch):
            raise Unavailable("the watch was cut")
        if isinstance(active.fault, ExpireWatches) and active.id not in self._expired:
            self._expired.add(active.id)
            raise expired("too old resource version")

    async def _hang(self, active: ActiveFault, target: str, timeout_s: float | None) -> None:
        await self._until_healed(active, timeout_s)
        raise Unavailable(f"{target} did not answer")

    async def _until_healed(self, active: ActiveFault, limit_s: float | None) -> None:
        deadline_s = None if limit_s is None else now_s() + limit_s
        while active in self._active and (deadline_s is None or now_s() < deadline_s):
            await self._changed.wait(None if deadline_s is None else deadline_s - now_s())

    def _send_late(self, target: str, method: Method[Any, Any], request: Any, after_s: float) -> None:
        """Sends a request that nobody waits for."""

        async def deliver() -> None:
            await asyncio.sleep(after_s)
            with suppress(Unavailable, ApiError):
                await self._inner.call(target, method, copy, _LATE_CALL_TIMEOUT_S)

        if len(self._late_calls) < _MAX_LATE_CALLS and not self._closed:
            copy = method.request.FromString(request.SerializeToString())
            task = asyncio.create_task(deliver())
            self._late_calls[task] = None
            task.add_done_callback(self._late_calls.pop)


def _blocks(partition: Partition, sender: str, receiver: str) -> bool:
    if names(partition.source, sender) and names(partition.target, receiver):
        return True
    return not partition.one_way and names(partition.source, receiver) and names(partition.target, sender)
