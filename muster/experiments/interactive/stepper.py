"""Runs a virtual-time loop a stretch at a time, for a caller whose thread may have a loop of its own."""

import asyncio
import math
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from muster.runtime.garbage import lazy_collection
from muster_core.rpc.virtual_loop import PausingLoop

T = TypeVar("T")

_LOOK_FOR_SIGNALS_S = 0.1


def in_thread(work: Callable[[], T], on_interrupt: Callable[[], None] = lambda: None) -> T:
    """Blocks until it is done. A Ctrl-C is raised only then, so that it breaks nothing; a second at once."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="muster simulation", daemon=True).start()
        while not outcome.done():
            wait([outcome], _LOOK_FOR_SIGNALS_S)  # One that comes just before a wait does not end it.
    except KeyboardInterrupt:
        on_interrupt()
        wait([outcome])
        raise
    return outcome.result()


class Stepper:
    def __init__(self, main: Coroutine[Any, Any, Any]) -> None:
        self.loop = loop = PausingLoop()
        self._runner = asyncio.Runner(loop_factory=lambda: loop)
        self.main = self._runner.get_loop().create_task(main)

    def run(self, until: Callable[[], bool], limit_s: float = math.inf) -> None:
        """To the end of the first moment after which `until` holds. Raises what `main` raised."""
        loop, interrupted = self.loop, threading.Event()
        if loop.is_running():
            raise RuntimeError("the simulation is in the middle of a step")

        def work() -> None:
            loop.pause_at(lambda: self.main.done() or until(), limit_s)
            while not (loop.paused or interrupted.is_set()):
                loop.run_forever()

        def interrupt() -> None:
            interrupted.set()
            loop.stop()

        with lazy_collection():  # So that what `main` sets does not stay in force between stretches.
            in_thread(work, interrupt)
        if self.main.done():
            self.main.result()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        task = self.loop.create_task(work)
        try:
            self.run(task.done)
        finally:
            task.cancel()
        return task.result()

    def close(self) -> None:
        if self.loop.is_running() or self.loop.is_closed():
            return
        self.loop.pause_at(lambda: False, math.inf)
        with lazy_collection():
            try:
                asyncio.get_running_loop()
            except RuntimeError:
                self._runner.close()  # No thread can be started while the interpreter exits.
            else:
                in_thread(self._runner.close)
