"""Counts how often each guard against a race is hit, so that the fuzzer can tell which it never reaches."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum

# Every task inherits it, so one counter serves all the components of a simulation, in all their lives.
_HITS: ContextVar[Counter[StrEnum] | None] = ContextVar("guard hits", default=None)


def hit(guard: StrEnum) -> None:
    """Does nothing outside `counting`."""
    if (hits := _HITS.get()) is not None:
        hits[guard] += 1


@contextmanager
def counting() -> Iterator[Counter[StrEnum]]:
    hits: Counter[StrEnum] = Counter()
    token = _HITS.set(hits)
    try:
        yield hits
    finally:
        _HITS.reset(token)
