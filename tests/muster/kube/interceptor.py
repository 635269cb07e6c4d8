"""An HTTP proxy in front of a real server, in which a test can delay, fail or change any request."""

import json
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from tests.muster.kube.clusters import Cluster


@asynccontextmanager
async def intercepted(kube, hook):
    """Yields the cluster as seen through the proxy. `hook(request)` may return a response, or a new query."""

    async def forward(request):
        body = await request.read()
        verdict = await hook(request)
        if isinstance(verdict, web.Response):
            return verdict
        headers = {
            name: request.headers[name]
            for name in ("Authorization", "Content-Type")
            if name in request.headers
        }
        url, query = kube.server.url + request.path, verdict or request.query
        async with session.request(request.method, url, params=query, data=body, headers=headers) as answer:
            response = web.StreamResponse(status=answer.status)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=kube.server.ssl, limit=0)) as session:
        runner = web.ServerRunner(
            web.Server(forward, handler_cancellation=True, access_log=None), shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield seen_with(kube, server=f"http://127.0.0.1:{runner.addresses[0][1]}")
        finally:
            await runner.cleanup()


def seen_with(kube, user=None, **cluster):
    """The cluster through a kubeconfig with another user, or other settings of its `cluster`."""
    config = json.loads(kube.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster
    if user is not None:
        config["users"][0]["user"] = user
    seen = Cluster(kube.server)
    seen.kubeconfig = kube.kubeconfig.with_name("changed.kubeconfig")
    seen.kubeconfig.write_text(json.dumps(config))
    return seen
