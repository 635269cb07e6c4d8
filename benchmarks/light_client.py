"""Sends one object a request over HTTP/1.1. It costs little, as it shares the machine with the server."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager
from typing import cast
from urllib.parse import urlsplit

from muster.kube.credentials import Credentials
from muster.kube.rest import status_error
from muster_core.rpc.transport import Unavailable

IN_FLIGHT = 64

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_LAST_CHUNK = b"\r\n0\r\n\r\n"


class _Connection(asyncio.Protocol):
    """Sends the next request as soon as the last is answered."""

    def __init__(self) -> None:
        self._requests: Iterator[bytes] = iter(())
        self._received = b""
        self._done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._done.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        if not self._done.done():
            self._done.set_exception(Unavailable(f"the server closed a connection: {error}"))

    async def send(self, requests: Iterator[bytes]) -> None:
        self._requests, self._done = requests, asyncio.get_running_loop().create_future()
        self._send_next()
        await self._done

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, ended, body = self._received.partition(b"\r\n\r\n")
        if not ended or self._done.done():
            return
        length = _CONTENT_LENGTH.search(head)
        if len(body) < int(length[1]) if length else not body.endswith(_LAST_CHUNK):
            return
        self._received = b""
        if (code := int(head.split(b" ", 2)[1])) >= 300:
            self._done.set_exception(status_error(body, code))
        else:
            self._send_next()

    def _send_next(self) -> None:
        if (request := next(self._requests, None)) is None:
            self._done.set_result(None)
        else:
            self._transport.write(request)


class LightClient:
    def __init__(self, credentials: Credentials, connections: list[_Connection]) -> None:
        self._connections = connections
        self._headers = (
            f"Host: {urlsplit(credentials.url).netloc}\r\n"
            f"Authorization: {credentials.authorization}\r\n"
            "User-Agent: muster-bench\r\n"
            "Accept: application/json\r\n"
            "Content-Type: application/json\r\n"
        )

    def post(self, path: str, body: bytes) -> bytes:
        """A request, for `send`."""
        return f"POST {path} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n".encode() + body

    async def send(self, requests: Iterable[bytes]) -> None:
        """In order, each connection waiting for its answer before it takes the next. Raises ApiError."""
        remaining = iter(requests)
        async with asyncio.TaskGroup() as tasks:
            for connection in self._connections:
                tasks.create_task(connection.send(remaining))


@asynccontextmanager
async def light_client(credentials: Credentials) -> AsyncIterator[LightClient]:
    address, connections = urlsplit(credentials.url), []
    with ExitStack() as stack:
        for _ in range(IN_FLIGHT):
            transport, connection = await asyncio.get_running_loop().create_connection(
                _Connection, address.hostname or "", address.port or 443, ssl=credentials.tls
            )
            stack.callback(transport.abort)
            connections.append(connection)
        yield LightClient(credentials, connections)
