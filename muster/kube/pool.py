"""Many requests, a bounded number at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def for_each(items: Sequence[T], work: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Starts them in order. After a failure it starts no more, lets the rest end, and raises the first."""
    remaining = iter(items)
    failures: list[Exception] = []

    async def worker() -> None:
        while not failures and (item := next(remaining, None)) is not None:
            try:
                await work(item)
            except Exception as error:
                failures.append(error)

    async with asyncio.TaskGroup() as workers:
        for _ in range(min(at_once, len(items))):
            workers.create_task(worker())
    if failures:
        raise failures[0]
