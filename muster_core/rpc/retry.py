"""Calls that are repeated while the peer is away or overloaded."""

import asyncio

from muster_core.model.errors import ApiError
from muster_core.rpc.methods import Method, Request, Response
from muster_core.rpc.transport import Transport, Unavailable

CALL_TIMEOUT_S = 10.0
_FIRST_DELAY_S = 0.02
_MAX_DELAY_S = 0.5


def is_transient(error: Exception) -> bool:
    return isinstance(error, Unavailable) or (isinstance(error, ApiError) and is_transient_code(error.code))


def is_transient_code(code: int) -> bool:
    return code == 429 or code >= 500


def delay_s(failures: int) -> float:
    return float(min(_FIRST_DELAY_S * 2 ** min(failures, 10), _MAX_DELAY_S))


async def call_with_retries(
    transport: Transport,
    target: str,
    method: Method[Request, Response],
    request: Request,
    *,
    attempts: int = 60,
    timeout_s: float | None = CALL_TIMEOUT_S,
) -> Response:
    """For requests that are safe to repeat. Raises the last error once the attempts are used up."""
    failures = 0
    while True:
        try:
            return await transport.call(target, method, request, timeout_s)
        except (Unavailable, ApiError) as error:
            if failures + 1 >= attempts or not is_transient(error):
                raise
        await asyncio.sleep(delay_s(failures))
        failures += 1
