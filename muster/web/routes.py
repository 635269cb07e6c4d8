"""The routes of the live page."""

import base64
import hashlib
import hmac
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from apiserver_stub.rest import OPEN_PATHS
from apiserver_stub.service import ApiServer
from muster.client.client import Client
from muster.faults.table import FaultTable
from muster.web.address import PATH, viewing_token
from muster.web.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.rpc.tls import carries_token
from muster_core.rpc.transport import Unavailable

# The kind to explain a queue entry by. "podgroup" also finds the groups that have no object of their own.
_KINDS = {resources.PODS: "pod", resources.COMPOSITES: "compositepodgroup"} | {
    name: name for name in (resources.COSCHEDULING_GROUPS, resources.VOLCANO_GROUPS, resources.KAI_GROUPS)
}


def add_routes(
    app: web.Application,
    server: ApiServer,
    client: Client,
    config: ClusterConfig,
    faults: FaultTable,
    token: str,
) -> None:
    """The routes take the cluster's token as a header, or in the address a token that opens only them."""
    view, expected = View(server, client, config, faults), viewing_token(token).encode()
    html, policy = _page()
    headers = {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
    }

    def guarded(handler: Handler) -> Handler:
        async def check(request: web.Request) -> web.StreamResponse:
            given = request.query.get("token", "").encode(errors="replace")
            bearer = carries_token(request.headers.get("Authorization", ""), token)
            if not (bearer or hmac.compare_digest(given, expected)):
                raise ApiError(401, "Unauthorized", "Unauthorized: open the address that `muster up` printed")
            response = await handler(request)
            response.headers.update(headers | {"X-Content-Type-Options": "nosniff"})
            return response

        return check

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=html, content_type="text/html")

    async def state(request: web.Request) -> web.Response:
        return _json(await view.state(request.query.get("layout", "")))

    async def explanation(request: web.Request) -> web.Response:
        # It brings in the scheduler's modules, which the API server otherwise does without.
        from muster.client.explain import explain, in_words

        resource, _, key = request.query.get("entry", "").partition("/")
        namespace, _, name = key.partition("/")
        kind = _KINDS.get(resource, "podgroup")
        try:
            found = await explain(client.transport, config, f"{kind}/{name.rstrip('/')}", namespace)
        except (BadInput, Unavailable) as error:
            return _json((str(error), {}))
        return _json(in_words(found))

    for path, handler in ((PATH, page), (f"{PATH}/state", state), (f"{PATH}/explain", explanation)):
        app[OPEN_PATHS].add(path)
        app.router.add_get(path, guarded(handler))


def _json(data: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(data), content_type="application/json")


def _page() -> tuple[str, str]:
    """The page in one piece, and a policy under which it can load nothing else."""
    html, style, script = (
        files("muster.web").joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(part.encode()).digest()).decode() for part in (style, script)
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}';"
        " connect-src 'self'; img-src data:; frame-ancestors 'none'"
    )
    return html.replace("/* page.css */", style).replace("/* page.js */", script), policy
