"""Time, always read from the running event loop so that a simulation can supply it."""

import asyncio
import time
from collections.abc import Callable

from muster_core.rpc.virtual_loop import VirtualLoop

SHORTEST_WAIT_S = 1e-5  # It keeps virtual time moving when rounding leaves a deadline just ahead.


def now_s() -> float:
    """Unix time."""
    loop = asyncio.get_running_loop()
    return loop.unix_time() if isinstance(loop, VirtualLoop) else time.time()


def stopwatch() -> Callable[[], float]:
    """A clock for timing synchronous work. A real loop's own may stand still until the next await."""
    loop = asyncio.get_running_loop()
    return loop.time if isinstance(loop, VirtualLoop) else time.monotonic


class Signal:
    """Wakes every task that waits for a change. A waiter checks its own condition before and after."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    def notify(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, {}
            for waiter in waiters:
                _wake(waiter)

    async def wait(self, timeout_s: float | None = None) -> None:
        """Returns at the next `notify`, or after the timeout."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters[waiter] = None
        timer = None if timeout_s is None else loop.call_later(max(timeout_s, SHORTEST_WAIT_S), _wake, waiter)
        try:
            await waiter
        finally:
            self._waiters.pop(waiter, None)
            if timer is not None:
                timer.cancel()


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
