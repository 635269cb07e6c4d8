"""An asyncio loop whose clock jumps to the next timer whenever every task is idle.

asyncio has no public way to build such a loop, or to hold a callback back. Every use of its private names is
in this module, and test_virtual_loop.py checks each of them.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

EPOCH_S = 1_767_225_600.0  # virtual time starts on 2026-01-01 at 00:00 UTC


class Deadlock(RuntimeError):
    """Every task waits and no timer is set, so nothing can ever happen again."""


# Given a callback's context: the list to park the callback in, or None to run it.
ParkingRule = Callable[[Context], list[asyncio.Handle] | None]


class _ParkingQueue(deque[Any]):
    """Stands in for the loop's queue of ready callbacks."""

    def __init__(self, handles: Iterable[asyncio.Handle], rule: ParkingRule) -> None:
        super().__init__(handles)
        self._rule = rule

    def popleft(self) -> Any:
        handle = super().popleft()
        parked = self._rule(handle._context)
        if parked is None:
            return handle
        parked.append(handle)
        return asyncio.Handle(lambda: None, (), handle._loop)


class VirtualLoop(asyncio.BaseEventLoop):
    """Has no sockets and no threads: the same inputs give the same order of events."""

    _ready: deque[asyncio.Handle]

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

    def set_parking_rule(self, rule: ParkingRule | None) -> None:
        """The rule is asked before each callback runs. With None, all of them run."""
        self._ready = deque(self._ready) if rule is None else _ParkingQueue(self._ready, rule)

    def unpark(self, handles: Iterable[asyncio.Handle]) -> None:
        self._ready.extend(handles)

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
