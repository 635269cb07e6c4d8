"""A response of any length that holds little in memory, and drops a client that stops reading."""

import asyncio
from collections.abc import Iterable

from aiohttp import web

STALL_TIMEOUT_S = 20.0
_CHUNK_BYTES = 64 * 1024


class Stream:
    """Its methods raise ConnectionError once the client has gone or has been dropped."""

    def __init__(self, request: web.Request, content_type: str) -> None:
        self._request = request
        self.response = web.StreamResponse(headers={"Content-Type": content_type})

    async def open(self) -> None:
        if (transport := self._request.transport) is not None:
            transport.set_write_buffer_limits(_CHUNK_BYTES)  # TLS would buffer eight times as much.
        await self.response.prepare(self._request)

    async def send(self, pieces: Iterable[bytes]) -> None:
        """Joins small pieces and cuts large ones, so a stored object is never copied whole."""
        gathered: list[bytes] = []
        size = 0
        for piece in pieces:
            if size + len(piece) > _CHUNK_BYTES and gathered:
                await self._write(b"".join(gathered))
                gathered, size = [], 0
            if len(piece) > _CHUNK_BYTES:
                for start in range(0, len(piece), _CHUNK_BYTES):
                    await self._write(piece[start : start + _CHUNK_BYTES])
            else:
                gathered.append(piece)
                size += len(piece)
        if size:
            await self._write(b"".join(gathered))

    async def _write(self, chunk: bytes) -> None:
        try:
            async with asyncio.timeout(STALL_TIMEOUT_S):
                await self.response.write(chunk)
        except TimeoutError:
            if (transport := self._request.transport) is not None:
                transport.abort()  # Closing would wait for the client to take what is buffered.
            raise ConnectionResetError("the client stopped reading") from None
