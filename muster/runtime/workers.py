"""Spreads independent runs over this machine's cores, or over a Ray cluster."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import TypeVar

from muster.runtime.errors import ClusterFailed
from muster_core.model.errors import BadInput

T = TypeVar("T")

MAX_JOBS = 256


class Workers:
    """Without an executor, it makes the calls in this process."""

    def __init__(self, executor: Executor | None = None, width: int = 1) -> None:
        self._executor = executor
        self.width = width  # how many calls are under way at once

    def run(self, calls: Iterable[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        """Yields each call's position and result as it ends. Calls and results must be picklable."""
        numbered = enumerate(calls)
        if self._executor is None:
            yield from ((index, call()) for index, call in numbered)
            return
        running: dict[Future[T], int] = {}
        try:
            while True:
                for index, call in islice(numbered, self.width - len(running)):
                    running[self._executor.submit(call)] = index
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()
        except BrokenExecutor:
            raise ClusterFailed(
                "a worker process died, perhaps for lack of memory; --jobs runs fewer at once"
            ) from None


@contextmanager
def open_workers(jobs: int | None, ray_address: str | None, most_calls: int) -> Iterator[Workers]:
    """`jobs` is the option: None means every core. Leaving the block ends the calls that still run.

    Within it, SIGTERM raises KeyboardInterrupt, so that callers keep finished runs in one way.
    """
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise BadInput(f"--jobs: invalid value {jobs}: must be from 1 to {MAX_JOBS}")
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        if ray_address is not None:
            from muster.runtime.launcher.ray_tasks import RayExecutor

            executor = stack.enter_context(RayExecutor(ray_address))
            workers = Workers(executor, jobs or executor.cpus)
        elif (width := min(jobs or _cores(), most_calls)) > 1:
            workers = Workers(stack.enter_context(_processes(width)), width)
        else:
            workers = Workers()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        yield workers


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _processes(width: int) -> Iterator[Executor]:
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(width, multiprocessing.get_context("spawn"), _start_worker) as pool:
        try:
            yield pool
        finally:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()


def _start_worker() -> None:
    """It leaves Ctrl-C to its parent, and does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(100_000)  # as in the command's own process
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
