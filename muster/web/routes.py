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
from muster.faults.injector import target_of
from muster.faults.table import FaultTable
from muster.web.address import PATH, viewing_token
from muster.web.components import Components
from muster.web.view import View
from muster_core.config import ClusterConfig
from muster_core.model.errors import ApiError, bad_request
from muster_core.rpc.clock import now_s
from muster_core.rpc.tls import carries_token

_SCRIPTS = ("common.js", "map.js", "lists.js", "details.js", "teams.js", "main.js")


def add_routes(
    app: web.Application,
    server: ApiServer,
    client: Client,
    config: ClusterConfig,
    faults: FaultTable,
    token: str,
) -> None:
    """The routes take the cluster's token as a header, or in the address a token that opens only them."""
    view, components = View(server, config), Components(server, client, config)
    expected = viewing_token(token).encode()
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
                raise ApiError(
                    401, "Unauthorized", "Unauthorized: open the address that `muster status` prints"
                )
            response = await handler(request)
            response.headers.update(headers | {"X-Content-Type-Options": "nosniff"})
            return response

        return check

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=html, content_type="text/html")

    async def pulse(request: web.Request) -> web.Response:
        return _json(True)

    async def state(request: web.Request) -> web.Response:
        found = view.state(*(request.query.get(name, "") for name in ("layout", "node", "entry")))
        active = [
            {"kind": one.fault.kind, "target": target_of(one.fault), "since": one.since_s}
            for one in faults.read().in_force()
        ]
        return _json(found | {"time": now_s(), "faults": active, "components": components.names})

    async def health(request: web.Request) -> web.Response:
        return _json(await components.health())

    async def queue(request: web.Request) -> web.Response:
        offset = request.query.get("offset", "0")
        if not (offset.isascii() and offset.isdecimal() and len(offset) < 10):
            raise bad_request(f"offset: {offset[:64]!r} is not a place in the queue")
        return _json(await components.queue(request.query.get("search", "").lower(), int(offset)))

    async def teams(request: web.Request) -> web.Response:
        return _json(await components.teams())

    async def explanation(request: web.Request) -> web.Response:
        return _json(await components.explanation(request.query.get("entry", "")))

    # Each has a route of its own, so that a silent component holds up only what it alone could say.
    routes = {
        "": page,
        "/pulse": pulse,
        "/state": state,
        "/components": health,
        "/queue": queue,
        "/teams": teams,
        "/explain": explanation,
    }
    for path, handler in routes.items():
        app[OPEN_PATHS].add(PATH + path)
        app.router.add_get(PATH + path, guarded(handler))


def _json(data: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(data), content_type="application/json")


def _page() -> tuple[str, str]:
    """The page in one piece, and a policy under which it can load nothing else."""
    folder = files("muster.web") / "page"
    html, style, *scripts = (
        (folder / name).read_text("utf-8") for name in ("index.html", "style.css", *_SCRIPTS)
    )
    script = "\n".join(scripts)
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(part.encode()).digest()).decode() for part in (style, script)
    )
    policy = (
        f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}';"
        " connect-src 'self'; img-src data:; frame-ancestors 'none'"
    )
    return html.replace("/* style */", style).replace("/* script */", script), policy
