"""Kubernetes' REST API over the same registry and log as the gRPC service."""

import asyncio
import re
from collections.abc import Awaitable
from functools import lru_cache, partial
from ssl import SSLContext
from typing import Any

import aiofastnet
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from apiserver_stub.registry.bodies import MAX_BODY_BYTES
from apiserver_stub.rest.catalog import MetadataEndpoint, discovery_documents
from apiserver_stub.rest.custom import all_endpoints
from apiserver_stub.rest.openapi import EMPTY_V2, openapi_documents
from apiserver_stub.rest.patches import APPLY_PATCH
from apiserver_stub.rest.reads import Reads
from apiserver_stub.rest.request import Call, failure, no_such_path, not_allowed, parse_path, reply
from apiserver_stub.rest.reviews import answered
from apiserver_stub.rest.watch import Watch
from apiserver_stub.rest.writes import Writes
from apiserver_stub.service import ApiServer
from muster_core.model.errors import ApiError
from muster_core.rpc.tls import carries_token

__all__ = ["OPEN_PATHS", "build_app", "listen", "start_runner"]

# The paths that need no token. Every other one does, routes that are added later included.
OPEN_PATHS = web.AppKey("open_paths", set[str])
_HEALTH_CHECKS = ("/healthz", "/livez", "/readyz")
_BACKLOG = 128
_API_PATH = re.compile("/apis?/.*")
_SERVE_API = web.AppKey[Handler]("serve_api")  # with the guard


def build_app(server: ApiServer, token: str) -> web.Application:
    front, open_paths = _Front(server), set(_HEALTH_CHECKS)
    guard = _guard(token, open_paths)
    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES + 1)
    app[OPEN_PATHS] = open_paths
    app[_SERVE_API] = lambda request: guard(request, front.answer)
    for path in _HEALTH_CHECKS:
        app.router.add_get(path, front.health)
    app.router.add_get("/openapi/v2", _openapi_v2)
    for root in ("/api", "/apis", "/openapi", "/version"):
        app.router.add_route("*", root, front.serve)
        app.router.add_route("*", root + "/{rest:.*}", front.serve)
    app.on_shutdown.append(front.stop_watches)
    return app


async def start_runner(app: web.Application) -> web.AppRunner:
    """Ready to `listen`. Requests for objects skip aiohttp's router, which costs 35 µs of CPU time each."""
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None)
    await runner.setup()
    assert runner.server is not None
    route, serve_api = runner.server.request_handler, app[_SERVE_API]

    def dispatch(request: Any) -> Any:
        # It is the router that answers "Expect: 100-continue".
        direct = _API_PATH.fullmatch(request.path) and "Expect" not in request.headers
        return serve_api(request) if direct else route(request)

    runner.server.request_handler = dispatch
    return runner


async def listen(
    runner: web.AppRunner, address: tuple[str, int], tls: SSLContext, *, reuse_port: bool = False
) -> asyncio.Server:
    """In place of a site. aiofastnet's TLS takes a twentieth less of the process's CPU time than uvloop's."""
    assert runner.server is not None
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_log_unless_hung_up)
    return await aiofastnet.create_server(
        loop, runner.server, *address, ssl=tls, reuse_port=reuse_port, backlog=_BACKLOG
    )


def _log_unless_hung_up(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """aiofastnet 1.2 reports a client that leaves before the handshake, as a port check does, by a class."""
    if context.get("exception") is not ConnectionResetError:
        loop.default_exception_handler(context)


def _guard(token: str, open_paths: set[str]) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            authorization = request.headers.get("Authorization", "")
            if request.path not in open_paths and not carries_token(authorization, token):
                raise ApiError(401, "Unauthorized", "Unauthorized")
            return await handler(request)
        except ApiError as error:
            refusal = error
        except web.HTTPNotFound:
            refusal = no_such_path()
        except web.HTTPMethodNotAllowed:
            refusal = not_allowed()
        response = reply(failure(refusal), refusal.code)
        if refusal.code == 429 and not refusal.details:  # overload, as opposed to a disruption budget
            response.headers["Retry-After"] = "1"
        return response

    return guard


async def _openapi_v2(request: web.Request) -> web.Response:
    if "protobuf" not in request.headers.get("Accept", ""):
        raise ApiError(406, "NotAcceptable", "Muster describes its kinds in /openapi/v3 only")
    return web.Response(body=EMPTY_V2)


async def _review(call: Call) -> web.Response:
    if call.request.method != "POST" or call.name:
        raise not_allowed()
    return reply(answered(call.endpoint.resource, await call.body()), 201)


class _Front:
    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._reads = Reads(server)
        self._writes = Writes(server)
        self._watches: dict[Watch, None] = {}
        self._read_definitions()

    def _read_definitions(self) -> None:
        self._definition_changes = self._server.index.definition_changes
        self._endpoints = all_endpoints(list(self._server.registry.kinds))
        self._parse_path = lru_cache(maxsize=256)(partial(parse_path, self._endpoints))
        self._documents = discovery_documents(self._endpoints)

    async def health(self, request: web.Request) -> web.Response:
        if request.path == "/readyz" and not self._server.ready:
            return web.Response(status=503, text="not ready")
        return web.Response(text="ok")

    async def serve(self, request: web.Request) -> web.StreamResponse:
        return await self.answer(request)

    def answer(self, request: web.Request) -> Awaitable[web.StreamResponse]:
        if self._definition_changes != self._server.index.definition_changes:
            self._read_definitions()
        path = request.path.rstrip("/")
        if path.startswith("/openapi") and "/openapi/v3" not in self._documents:
            self._documents |= openapi_documents(self._endpoints)
        if document := self._documents.get(path):
            if request.method != "GET":
                raise not_allowed()
            return self._describe(document)
        call, writes = Call(request, *self._parse_path(path)), self._writes
        if not call.endpoint.stored:
            return _review(call)
        if request.method == "GET" and call.wants_metadata():
            call.endpoint = MetadataEndpoint(
                call.endpoint.resource, call.endpoint.version, call.endpoint.stored
            )
        match request.method, bool(call.name), call.subresource:
            case "POST", False, _:
                return writes.create(call)
            case "GET", _, "" if call.flag("watch"):
                return self._watch(call)
            case "GET", False, _:
                return self._reads.list(call)
            case "GET", True, "" | "status" | "scale":
                return self._reads.get(call)
            case "POST", True, "binding":
                return writes.bind(call)
            case "POST", True, "eviction":
                return writes.evict(call)
            case "PUT", True, "" | "status":
                return writes.update(call)
            case "PATCH", True, "" | "status" if request.content_type == APPLY_PATCH:
                return writes.apply(call)
            case "PATCH", True, "" | "status":
                return writes.patch(call)
            case "PUT" | "PATCH", True, "scale":
                return writes.scale(call)
            case "DELETE", True, "":
                return writes.delete(call)
            case "DELETE", False, _:
                return writes.delete_collection(call)
        raise not_allowed()

    async def _describe(self, document: Any) -> web.Response:
        await self._server.store.durable()
        return reply(document)

    async def _watch(self, call: Call) -> web.StreamResponse:
        watch = Watch(self._server, call)
        self._watches[watch] = None
        try:
            return await watch.run()
        finally:
            del self._watches[watch]

    async def stop_watches(self, app: web.Application) -> None:
        for watch in self._watches:
            watch.stop()
