"""Sends one object a request over HTTP/1.1. It costs little, as it shares the machine with the server."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import urlsplit

from muster.kube.credentials import Credentials
from muster.kube.rest import status_error

IN_FLIGHT = 64

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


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

        async def take_turns(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            for request in remaining:
                writer.write(request)
                await _read_answer(reader)

        async with asyncio.TaskGroup() as tasks:
            for connection in self._connections:
                tasks.create_task(take_turns(*connection))


async def _read_answer(reader: asyncio.StreamReader) -> None:
    head = await reader.readuntil(b"\r\n\r\n")
    if length := _CONTENT_LENGTH.search(head):
        body = await reader.readexactly(int(length[1]))
    else:
        body = b""
        while size := int(await reader.readline(), 16):
            body += (await reader.readexactly(size + 2))[:size]
        await reader.readline()
    if (code := int(head.split(b" ", 2)[1])) >= 300:
        raise status_error(body, code)


@asynccontextmanager
async def light_client(credentials: Credentials) -> AsyncIterator[LightClient]:
    address, connections = urlsplit(credentials.url), []

    async with AsyncExitStack() as stack:
        for _ in range(IN_FLIGHT):
            reader, writer = await asyncio.open_connection(
                address.hostname, address.port, ssl=credentials.tls
            )
            stack.callback(writer.transport.abort)
            connections.append((reader, writer))
        yield LightClient(credentials, connections)
