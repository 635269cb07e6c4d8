"""The faults that the API server applies: refused requests, throttling, and a slow or full disk."""

import asyncio
import errno
import os
from collections.abc import Callable
from http import HTTPStatus
from random import Random

from apiserver_stub.storage.disk import Batch, Disk, Row
from muster_core.model.errors import ApiError
from muster_core.rpc.clock import now_s
from muster_core.rpc.faults import (
    ActiveFault,
    ApiErrors,
    FullDisk,
    RequestFault,
    SlowDisk,
    Throttle,
    matches_name,
    role_of,
)
from muster_core.rpc.retry import is_transient_code

# A component stops for good on a lasting refusal of one of these, as it must on a missing permission.
WHOLE_CALLS = ("list", "watch", "commit")

_READS = ("get", "list", "watch")
_REASONS = {409: "Conflict", 410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}


class RequestFaults:
    def __init__(self, random: Random, on_used_up: Callable[[ActiveFault], object]) -> None:
        self._random = random
        self._on_used_up = on_used_up
        self._active: list[ActiveFault] = []
        self._refused: dict[int, int] = {}  # by fault id
        self._buckets: dict[int, tuple[float, float]] = {}  # tokens, and as of when

    def set_faults(self, faults: list[ActiveFault]) -> None:
        self._active = [active for active in faults if isinstance(active.fault, RequestFault | Throttle)]
        ids = {active.id for active in self._active}
        self._refused = {key: count for key, count in self._refused.items() if key in ids}
        self._buckets = {key: bucket for key, bucket in self._buckets.items() if key in ids}

    def intercept(self, writer: str, verb: str, resource: str, key: str) -> None:
        for active in self._active:
            fault, component = active.fault, writer.partition("/")[0]
            if isinstance(fault, Throttle):
                # A scheduler's binds were paid for as one commit, or no large gang could ever pass.
                if verb not in _READS and not (verb == "bind" and "/" in writer):
                    self._take_token(active.id, fault.per_second)
            elif isinstance(fault, RequestFault) and _covers(fault, component, verb, resource, key):
                self._refuse(active, fault)

    def _take_token(self, fault_id: int, per_second: float) -> None:
        now, burst = now_s(), max(per_second, 1.0)
        tokens, since_s = self._buckets.get(fault_id, (burst, now))
        tokens = min(burst, tokens + (now - since_s) * per_second)
        if tokens < 1:
            raise ApiError(429, "TooManyRequests", "Too many requests, please try again later.")
        self._buckets[fault_id] = (tokens - 1, now)

    def _refuse(self, active: ActiveFault, fault: RequestFault) -> None:
        count = self._refused.get(active.id, 0)
        if count == fault.times or self._random.random() >= fault.rate:
            return
        self._refused[active.id] = count + 1
        if count + 1 == fault.times:
            self._on_used_up(active)
        raise ApiError(fault.code, _reason(fault.code), f"injected fault: {fault.kind}")


def _covers(fault: RequestFault, component: str, verb: str, resource: str, key: str) -> bool:
    if not matches_name(fault.name, key):
        return False
    if not isinstance(fault, ApiErrors):
        return verb == "bind"
    return (
        (not fault.verbs or verb in fault.verbs)
        and (verb not in WHOLE_CALLS or is_transient_code(fault.code))
        and fault.resource in ("*", resource, resource.partition(".")[0])
        and fault.source in ("*", component, role_of(component))
    )


def _reason(code: int) -> str:
    known = {status.value: status.phrase.replace(" ", "") for status in HTTPStatus}
    return _REASONS.get(code) or known.get(code, "Unknown")


class FaultyDisk:
    def __init__(self, inner: Disk) -> None:
        self._inner = inner
        self._delay_s = 0.0
        self._full = False
        self._closed = False

    def set_faults(self, faults: list[ActiveFault]) -> None:
        self._delay_s = sum(active.fault.delay for active in faults if isinstance(active.fault, SlowDisk))
        self._full = any(isinstance(active.fault, FullDisk) for active in faults)

    def close(self) -> None:
        self._closed = True

    def load(self) -> tuple[int, list[Row]]:
        return self._inner.load()

    async def write(self, batch: Batch) -> None:
        if self._delay_s:
            await asyncio.sleep(self._delay_s)
        if self._full or self._closed:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        await self._inner.write(batch)
