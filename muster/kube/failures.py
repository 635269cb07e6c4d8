"""How work on a real cluster ends when it cannot go on."""

from collections.abc import Iterator
from contextlib import contextmanager

from muster.runtime.errors import ClusterFailed
from muster_core.model.errors import ApiError, BadInput


@contextmanager
def first_failure(url: str) -> Iterator[None]:
    """Unwraps what task groups raise. A refusal that ends the work is a wrong credential or right."""
    try:
        yield
    except* (ApiError, BadInput, ClusterFailed) as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise BadInput(f"{url}: {error}") if isinstance(error, ApiError) else error from None
