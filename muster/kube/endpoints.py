"""/metrics, /healthz and /readyz of `muster schedule`."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from muster.inputs.documents import brief
from muster.kube.mirror import Mirror
from muster_core.model.errors import BadInput

log = logging.getLogger(__name__)


class Address(NamedTuple):
    host: str  # "" for every address of the machine
    port: int  # 0 for a free one


ON_LOOPBACK = Address("127.0.0.1", 0)


class Monitored(Protocol):
    def why_not_ready(self) -> str:
        """Empty when it is ready."""

    def metrics(self) -> str: ...


def why_behind(mirror: Mirror) -> str:
    """Empty if it has read the cluster, and follows it."""
    for resource, trouble in mirror.troubles.items():
        return f"cannot read {resource}: {trouble}"
    return "" if mirror.view.synced else "reading the cluster"


def parse_address(text: str) -> Address:
    """HOST:PORT, [IPv6]:PORT or :PORT. Raises BadInput."""
    try:
        parts = urlsplit(f"//{text}")
        if parts.port is not None and parts.netloc == text and parts.username is None:
            return Address(parts.hostname or "", parts.port)
    except ValueError:
        pass
    raise BadInput(f"--listen: invalid value {brief(text)}: expected HOST:PORT, or :PORT for every address")


@asynccontextmanager
async def endpoints(address: Address, monitored: Monitored) -> AsyncIterator[None]:
    """Raises BadInput if it cannot listen there."""

    async def metrics(request: web.Request) -> web.Response:
        page = monitored.metrics().encode()
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def healthz(request: web.Request) -> web.Response:
        # Any part's failure ends the process, so an answer says enough. A restart cures no outage of the API.
        return web.Response(text="ok")

    async def readyz(request: web.Request) -> web.Response:
        why = monitored.why_not_ready()
        return web.Response(text=why or "ok", status=503 if why else 200)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port).start()
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            why = os.strerror(number) if number > 0 else error
            raise BadInput(f"--listen: cannot listen on {address.host}:{address.port}: {why}") from None
        for host, port, *_ in runner.addresses:
            log.info(
                "/metrics, /healthz and /readyz are at http://%s:%d",
                f"[{host}]" if ":" in host else host,
                port,
            )
        yield
    finally:
        await runner.cleanup()
