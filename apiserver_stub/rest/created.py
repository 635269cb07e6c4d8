"""The answer to the commonest request of all, without the work of a general response."""

from aiohttp import HttpVersion11, web
from aiohttp.abc import AbstractStreamWriter
from msgspec import Raw

from apiserver_stub.rest.request import reply

_CREATED = b"HTTP/1.1 201 Created\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"


def created(request: web.Request, data: bytes) -> web.StreamResponse:
    """For an object's JSON. It takes no further headers, and 12 µs of CPU time less than `reply`."""
    if request.keep_alive and request.version == HttpVersion11:
        return _Created(data)
    return reply(Raw(data), 201)


class _Created(web.StreamResponse):
    keep_alive = True

    def __init__(self, data: bytes) -> None:
        super().__init__(status=201)
        self._data = data

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter:
        self._writer = request.writer
        return self._writer

    async def write_eof(self, data: bytes = b"") -> None:
        await self._writer.write(_CREATED % (len(self._data), self._data))
        await self._writer.drain()
