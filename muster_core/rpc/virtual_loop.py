"""An asyncio loop whose clock jumps to the next timer whenever every task is idle.

asyncio has no public way to build such a loop, or to hold a callback back. So this one keeps its own
callbacks and timers, and takes over one private method, `_run_once`. test_virtual_loop.py checks that.
"""

import asyncio
import heapq
import math
from collections.abc import Callable, Coroutine, Iterable
from contextvars import Context, copy_context
from itertools import count
from typing import Any, TypeVar, TypeVarTuple

import msgspec

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

EPOCH_S = 1_767_225_600.0  # virtual time starts on 2026-01-01 at 00:00 UTC

# Coarser than a float's step after years of virtual time, so that a due timer always fires.
_RESOLUTION_S = 1e-6
_FEW_TIMERS = 256


class Deadlock(RuntimeError):
    """Every task waits and no timer is set, so nothing can ever happen again."""


class Callback(msgspec.Struct, eq=False):
    """Stands in for asyncio's Handle and TimerHandle."""

    function: Callable[..., object] | None  # None once it is cancelled
    arguments: tuple[Any, ...]
    context: Context

    def cancel(self) -> None:
        self.function, self.arguments = None, ()

    def cancelled(self) -> bool:
        return self.function is None


# Given a callback's context: the list to park the callback in, or None to run it.
ParkingRule = Callable[[Context], list[Callback] | None]


class VirtualLoop(asyncio.BaseEventLoop):
    """Has no sockets and no threads: the same inputs give the same order of events.

    Timers for the same moment fire in the order in which they were set, whatever other timers there are.
    """

    def __init__(self) -> None:
        super().__init__()
        self._now_s = 0.0
        self._next_turn: list[Callback] = []
        self._timers: list[tuple[float, int, Callback]] = []
        self._tickets = count()
        self._sweep_at = _FEW_TIMERS
        self._parking_rule: ParkingRule | None = None

    def time(self) -> float:
        return self._now_s

    def unix_time(self) -> float:
        return EPOCH_S + self._now_s

    def call_soon(self, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None) -> Any:
        handle = Callback(callback, args, copy_context() if context is None else context)
        self._next_turn.append(handle)
        return handle

    def call_soon_threadsafe(
        self, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> Any:
        """For signal handlers, which run between any two steps of the loop's own thread."""
        return self.call_soon(callback, *args, context=context)

    def call_later(
        self, delay: float, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> Any:
        return self.call_at(self._now_s + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Callable[[*Ts], object], *args: *Ts, context: Context | None = None
    ) -> Any:
        if len(self._timers) > self._sweep_at:  # Most timers are timeouts, and are cancelled.
            self._timers[:] = sorted(timer for timer in self._timers if timer[2].function is not None)
            self._sweep_at = 2 * len(self._timers) + _FEW_TIMERS
        handle = Callback(callback, args, copy_context() if context is None else context)
        heapq.heappush(self._timers, (when, next(self._tickets), handle))
        return handle

    def set_parking_rule(self, rule: ParkingRule | None) -> None:
        """The rule is asked before each callback runs. With None, all of them run."""
        self._parking_rule = rule

    def unpark(self, handles: Iterable[Callback]) -> None:
        self._next_turn += handles

    def _run_once(self) -> None:
        """One turn: the callbacks that are ready now, and then the timers that are due."""
        turn, timers = self._next_turn, self._timers
        if not turn:
            self._jump()
        while timers and timers[0][0] < self._now_s + _RESOLUTION_S:
            turn.append(heapq.heappop(timers)[2])
        self._next_turn = []
        waiting = iter(turn)
        for handle in waiting:
            if handle.function is None:
                continue
            if self._parking_rule is not None and (parked := self._parking_rule(handle.context)) is not None:
                parked.append(handle)
                continue
            try:
                handle.context.run(handle.function, *handle.arguments)
            except (SystemExit, KeyboardInterrupt):
                self._next_turn[:0] = waiting  # The loop runs again, to cancel its tasks.
                raise
            except BaseException as error:
                self.call_exception_handler({"message": "Exception in a callback", "exception": error})

    def _jump(self) -> None:
        timers = self._timers
        while timers and timers[0][2].function is None:
            heapq.heappop(timers)
        self._advance(timers[0][0] if timers else math.inf)

    def _advance(self, next_s: float) -> None:
        if next_s == math.inf:
            raise Deadlock
        self._now_s = max(self._now_s, next_s)


class UnixTimeLoop(VirtualLoop):
    """Stops only at times that a Unix time can hold, so that rounding does not add up from timer to timer."""

    def _advance(self, next_s: float) -> None:
        super()._advance(EPOCH_S + next_s - EPOCH_S)


class PausingLoop(VirtualLoop):
    """Stops between two moments. It does so with no timer or callback, so the order of events is the same."""

    def __init__(self) -> None:
        super().__init__()
        self.pause_at(lambda: False, math.inf)

    def pause_at(self, condition: Callable[[], bool], limit_s: float) -> None:
        """`run_forever` returns after the first moment that leaves the condition true, or at the limit."""
        self._condition, self._limit_s, self.paused = condition, limit_s, False

    def _advance(self, next_s: float) -> None:
        if next_s >= self._now_s + _RESOLUTION_S:
            self.paused = self._condition()
            if not self.paused and next_s > self._limit_s + _RESOLUTION_S:
                self._now_s, self.paused = max(self._now_s, self._limit_s), True
        if self.paused:
            self.stop()
        else:
            super()._advance(next_s)


def run_virtual(main: Coroutine[Any, Any, T], loop: type[VirtualLoop] = VirtualLoop) -> T:
    with asyncio.Runner(loop_factory=loop) as runner:
        return runner.run(main)
