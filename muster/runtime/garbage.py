"""How often Python looks for reference cycles."""

import asyncio
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_SWEEP_EVERY_S = 10.0


@contextmanager
def lazy_collection() -> Iterator[None]:
    """Nearly everything that a component allocates dies by its reference count, or lives long."""
    before = gc.get_threshold()
    gc.set_threshold(200_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*before)


async def sweep_young() -> None:
    """gRPC leaves a cycle behind for each call that it serves, too few to set off a lazy collection."""
    while True:
        await asyncio.sleep(_SWEEP_EVERY_S)
        gc.collect(1)
