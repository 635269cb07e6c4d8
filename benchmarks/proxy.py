"""A long network path on loopback, for tests and benchmarks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

_MAX_CHUNKS_UNDER_WAY = 4096


@asynccontextmanager
async def distant(url: str, round_trip_s: float) -> AsyncIterator[str]:
    """Yields an address that leads to `url`. It relays bytes, so TLS handshakes pay for the distance too."""
    target = urlsplit(url)
    links: set[asyncio.Task[None]] = set()

    async def link(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await asyncio.sleep(round_trip_s)  # TCP's handshake, which on loopback took no time
            far_reader, far_writer = await asyncio.open_connection(target.hostname, target.port)
            async with asyncio.TaskGroup() as both:
                both.create_task(_relay(reader, far_writer, round_trip_s / 2))
                both.create_task(_relay(far_reader, writer, round_trip_s / 2))
        except ConnectionRefusedError:
            pass  # The server is down, which the client learns as its connection closes.
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        links.add(task := asyncio.create_task(link(reader, writer)))
        task.add_done_callback(links.discard)

    server = await asyncio.start_server(accept, "127.0.0.1", 0, backlog=1024)
    try:
        yield f"{target.scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for task in links:
            task.cancel()
        await asyncio.gather(*links, return_exceptions=True)


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay_s: float) -> None:
    clock = asyncio.get_running_loop().time
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_MAX_CHUNKS_UNDER_WAY)

    async def receive() -> None:
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                await under_way.put((clock() + delay_s, chunk))
        await under_way.put((clock() + delay_s, b""))

    receiving = asyncio.create_task(receive())
    try:
        with suppress(OSError):
            while True:
                due_s, chunk = await under_way.get()
                await asyncio.sleep(due_s - clock())
                if not chunk:
                    break
                writer.write(chunk)
                await writer.drain()
    finally:
        receiving.cancel()
        writer.close()
