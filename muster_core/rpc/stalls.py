"""A stall is a spell of synchronous work, such as a long cycle, in which a loop runs nothing else."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from muster_core.rpc.methods import Method

# After this long the process is taken to hang, and is left to be presumed dead.
MAX_STALL_S = 600.0
_POLL_S = 0.25


class Heartbeat(NamedTuple):
    target: str
    method: Method[Any, Any]
    request: Any
    interval_s: float


class Stalls:
    """For a process that shares its loop with whoever listens for it, and so needs no cover."""

    @contextmanager
    def covered_by(self, heartbeat: Heartbeat) -> Iterator[None]:
        """Within this block, the heartbeat is sent for the loop whenever that stalls."""
        yield

    async def stall(self, seconds: float, lasts: Callable[[], bool]) -> None:
        """Stalls on purpose, for a fault, but only while that `lasts`."""
        end_s = time.monotonic() + seconds
        while (left_s := end_s - time.monotonic()) > 0 and lasts():
            time.sleep(min(left_s, _POLL_S))


class ThreadStalls(Stalls):
    """A thread watches the loop. It stops with the process, so a paused or dead one still falls silent."""

    def __init__(self, send: Callable[[Heartbeat], None]) -> None:
        self._send = send

    @contextmanager
    def covered_by(self, heartbeat: Heartbeat) -> Iterator[None]:
        ended = threading.Event()
        arguments = (asyncio.get_running_loop(), heartbeat, ended)
        threading.Thread(target=self._watch, args=arguments, name="heartbeat", daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _watch(self, loop: asyncio.AbstractEventLoop, heartbeat: Heartbeat, ended: threading.Event) -> None:
        while not ended.wait(heartbeat.interval_s):
            answered, give_up_at_s = threading.Event(), time.monotonic() + MAX_STALL_S
            loop.call_soon_threadsafe(answered.set)
            while not (answered.wait(heartbeat.interval_s) or ended.is_set()):
                if time.monotonic() < give_up_at_s:
                    self._send(heartbeat)
