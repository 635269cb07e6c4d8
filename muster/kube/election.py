"""One active copy at a time. The Lease is held from a thread of its own, so a long cycle cannot lose it."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack

from muster.kube.lease import LeaseLock
from muster.kube.rest import Rest

# A copy whose scheduling has stood still for this many Lease durations is stuck, and makes way.
_MAX_STALL_DURATIONS = 20
_BEAT_S = 0.25

log = logging.getLogger(__name__)


class Election:
    """Its methods are for the scheduler's event loop. `release` ends the thread that `acquire` starts."""

    def __init__(self, rest: Rest, key: str, identity: str, duration_s: int) -> None:
        self._rest, self._key, self._identity, self._duration_s = rest, key, identity, duration_s
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connection = AsyncExitStack()
        self._lock: LeaseLock | None = None
        self._renewing: asyncio.Future[None] | None = None
        self._beat_s = 0.0

    @property
    def holder(self) -> str:
        """As last seen; "" if there is none."""
        return self._lock.holder if self._lock else ""

    def is_leader(self) -> bool:
        """Reads the clock afresh, so it is right even at the end of a stall."""
        return self._lock is not None and self._lock.is_leader()

    async def acquire(self) -> None:
        """Raises ApiError if the first try is refused: that is a wrong credential or a missing right."""
        await self._in_thread(self._acquire)
        self._beat_s = time.monotonic()
        self._renewing = self._in_thread(self._renew)

    async def keep(self) -> None:
        """Returns when the Lease is lost."""
        while self._renewing is not None:
            self._beat_s = time.monotonic()
            if (await asyncio.wait([self._renewing], timeout=_BEAT_S))[0]:
                self._renewing.result()
                return

    async def release(self) -> None:
        """Spares the next copy the wait."""
        if (loop := self._loop) is not None:
            try:
                await self._in_thread(self._close)
            finally:
                loop.call_soon_threadsafe(loop.stop)
                self._loop = self._lock = self._renewing = None

    def _in_thread(self, work: Callable[[], Coroutine[None, None, None]]) -> asyncio.Future[None]:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=_run, args=[self._loop], name="lease", daemon=True).start()
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), self._loop))

    # In the thread

    async def _acquire(self) -> None:
        if self._lock is None:
            rest = await self._connection.enter_async_context(self._rest.on_this_loop())
            self._lock = LeaseLock(rest, self._key, self._identity, self._duration_s)
        await self._lock.acquire()

    async def _renew(self) -> None:
        assert self._lock is not None
        limit_s = _MAX_STALL_DURATIONS * self._duration_s
        await self._lock.keep(lambda: time.monotonic() - self._beat_s < limit_s)
        if self._lock.is_leader():
            log.error("scheduling has stood still for %ds: giving up the Lease", limit_s)
            await self._lock.release()

    async def _close(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        async with self._connection:
            if self._lock is not None:
                await self._lock.release()


def _run(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()
