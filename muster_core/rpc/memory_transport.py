"""The transport of a simulation: the same messages, handed over inside one event loop."""

import asyncio
import contextvars
from functools import partial
from typing import Any

from muster_core.model.errors import ApiError
from muster_core.rpc.methods import Method, Request, Response
from muster_core.rpc.transport import Handlers, Unavailable


class _Server:
    def __init__(self, handlers: Handlers) -> None:
        self.handlers = handlers
        self.context = contextvars.copy_context()  # handlers run as part of the process that serves them
        self.calls: dict[asyncio.Task[Any], None] = {}


class MemoryTransport:
    """One instance is the whole network."""

    def __init__(self) -> None:
        self._servers: dict[str, _Server] = {}
        self.bugs: list[BaseException] = []  # the first few exceptions that escaped a handler

    def serve(self, name: str, handlers: Handlers) -> None:
        self._servers[name] = _Server(handlers)

    def stop(self, name: str) -> None:
        """Like the death of a process: calls under way get no answer."""
        if (server := self._servers.pop(name, None)) is not None:
            for call in list(server.calls):
                call.cancel()

    async def call(
        self, target: str, method: Method[Request, Response], request: Request, timeout_s: float | None
    ) -> Response:
        server = self._servers.get(target)
        if server is None or method not in server.handlers:
            raise Unavailable(f"{target} is not serving {method.name}")
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[Response] = loop.create_future()
        work: Any = server.handlers[method](request)
        task = loop.create_task(work, context=server.context)
        server.calls[task] = None
        task.add_done_callback(partial(self._answer, target, server, reply))
        timer = None if timeout_s is None else loop.call_later(timeout_s, _time_out, target, reply)
        try:
            return await reply
        finally:
            task.cancel()
            if timer is not None:
                timer.cancel()

    def _answer(
        self, target: str, server: _Server, reply: asyncio.Future[Any], task: asyncio.Task[Any]
    ) -> None:
        del server.calls[task]
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, ApiError | Unavailable) and len(self.bugs) < 10:
            self.bugs.append(error)
        if reply.done():
            return
        if task.cancelled() or self._servers.get(target) is not server:
            reply.set_exception(Unavailable(f"the connection to {target} was reset"))
        elif error is not None:
            reply.set_exception(error)
        else:
            reply.set_result(task.result())


def _time_out(target: str, reply: asyncio.Future[Any]) -> None:
    if not reply.done():
        reply.set_exception(Unavailable(f"{target} did not answer in time"))
