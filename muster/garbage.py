"""How often Python looks for reference cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lazy_collection() -> Iterator[None]:
    """Nearly everything that a component allocates dies by its reference count, or lives long."""
    before = gc.get_threshold()
    gc.set_threshold(200_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*before)
