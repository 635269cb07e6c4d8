"""An asyncio loop whose clock jumps to the next timer whenever every task is idle."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

EPOCH_S = 1_767_225_600.0  # virtual time starts on 2026-01-01 at 00:00 UTC


class Deadlock(RuntimeError):
    """Every task waits and no timer is set, so nothing can ever happen again."""


class VirtualLoop(asyncio.BaseEventLoop):
    """Has no sockets and no threads: the same inputs give the same order of events."""

    def __init__(self) -> None:
        super().__init__()
        self._now_s = 0.0
        self._selector = self
        # Coarser than a float's step after years of virtual time, so that a due timer always fires.
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self._now_s

    def unix_time(self) -> float:
        return EPOCH_S + self._now_s

    def select(self, timeout_s: float | None) -> list[Any]:
        """Stands in for the selector: where a real loop would sleep, the clock moves on."""
        if timeout_s is None:
            raise Deadlock
        self._now_s += timeout_s
        return []

    def _process_events(self, events: list[Any]) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


def run_virtual(main: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main)
