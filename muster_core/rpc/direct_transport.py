"""The transport of a simulation whose control plane has no faults: a call runs its handler in place.

Each call takes the same turns of the loop as on a MemoryTransport: one to arrive, and two to be answered.
Whatever races at one moment of virtual time therefore ends the same way, and histories are equal.
"""

import types
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any, TypeVar

from muster_core.rpc.generated.apiserver_pb2 import WatchRequest
from muster_core.rpc.memory_transport import MemoryTransport
from muster_core.rpc.methods import Method, Request, Response
from muster_core.rpc.shared_watch import Poll
from muster_core.rpc.transport import Unavailable

T = TypeVar("T")
U = TypeVar("U")


class DirectTransport(MemoryTransport):
    """No call has a task or a timeout of its own, so a component that dies or hangs cannot be simulated."""

    def __init__(self, open_watch: Callable[[WatchRequest], Poll]) -> None:
        """`open_watch` is the API server's."""
        super().__init__()
        self._open_watch = open_watch

    def open_watch(self, request: WatchRequest) -> Poll:
        return partial(_in_three_turns, self._open_watch(request))

    async def call(
        self, target: str, method: Method[Request, Response], request: Request, timeout_s: float | None
    ) -> Response:
        server = self._servers.get(target)
        if server is None or method not in server.handlers:
            raise Unavailable(f"{target} is not serving {method.name}")
        response: Response = await _in_three_turns(server.handlers[method], request)
        return response


@types.coroutine
def _in_three_turns(handler: Callable[[T], Awaitable[U]], request: T) -> Generator[Any, None, U]:
    """A bare `yield` is `asyncio.sleep(0)`."""
    yield
    try:
        answer = yield from handler(request).__await__()
    except Exception:
        yield
        yield
        raise
    yield
    yield
    return answer
