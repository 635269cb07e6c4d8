"""The transport between processes: grpc.aio over TLS, with a bearer token on every call."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import grpc
import msgspec
from google.protobuf.message import DecodeError

from muster_core.model.errors import ApiError, bad_request
from muster_core.rpc.methods import Method, Request, Response
from muster_core.rpc.stalls import Heartbeat
from muster_core.rpc.tls import KeyPair, carries_token
from muster_core.rpc.transport import Handlers, Unavailable

Address = tuple[str, int]

# A page of a watch never splits a transaction, so it can be as large as the largest atomic write.
MAX_MESSAGE_BYTES = 512 * 2**20
# The launcher keeps each port bound so that nothing takes it while its server restarts. Linux lets a
# server bind beside that socket with SO_REUSEADDR; other systems need SO_REUSEPORT.
REUSE_PORT = sys.platform != "linux"

_STATUS_KEY = "muster-status-bin"
_MAX_STATUS_CHARS = 1000  # gRPC drops a call whose metadata passes 8 KiB
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.ABORTED,
    410: grpc.StatusCode.OUT_OF_RANGE,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Long polls have no deadline: pings end them when the peer's machine is gone.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_channelz", 0),
]
_CLIENT_OPTIONS = [
    *_OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # callers know what is safe to repeat
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.use_local_subchannel_pool", 1),
]
_SERVER_OPTIONS = [*_OPTIONS, ("grpc.http2.max_ping_strikes", 0), ("grpc.so_reuseport", int(REUSE_PORT))]


def _host_and_port(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _uri(address: Address) -> str:
    """Naming the family skips the DNS resolver."""
    return f"{'ipv6' if ':' in address[0] else 'ipv4'}:{_host_and_port(address)}"


class GrpcTransport:
    """Opens one channel a peer, at its first call."""

    def __init__(self, addresses: Mapping[str, Address], authority: bytes, token: str) -> None:
        self._addresses = addresses
        self._credentials = grpc.ssl_channel_credentials(authority)
        self._metadata = grpc.aio.Metadata(("authorization", f"Bearer {token}"))
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._stubs: dict[tuple[str, Method[Any, Any]], Any] = {}

    async def call(
        self, target: str, method: Method[Request, Response], request: Request, timeout_s: float | None
    ) -> Response:
        stub = self._stubs.get((target, method)) or self._open(target, method)
        try:
            response: Response = await stub(request, timeout=timeout_s, metadata=self._metadata)
        except grpc.aio.AioRpcError as error:
            raise _from_grpc(target, error) from None
        return response

    def send_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Blocks, and needs no event loop. One that is lost is made up for by the next."""
        target, method, request, interval_s = heartbeat
        channel = grpc.secure_channel(_uri(self._addresses[target]), self._credentials, _CLIENT_OPTIONS)
        with channel, suppress(grpc.RpcError):
            send: Any = channel.unary_unary(method.path, method.request.SerializeToString)
            send(request, timeout=4 * interval_s, metadata=tuple(self._metadata))

    def _open(self, target: str, method: Method[Any, Any]) -> Any:
        if target not in self._channels:
            if (address := self._addresses.get(target)) is None:
                raise Unavailable(f"the cluster has no {target}")
            self._channels[target] = grpc.aio.secure_channel(
                _uri(address), self._credentials, _CLIENT_OPTIONS
            )
        stub = self._stubs[target, method] = self._channels[target].unary_unary(
            method.path, method.request.SerializeToString, method.response.FromString
        )
        return stub

    async def close(self) -> None:
        channels, self._channels, self._stubs = self._channels, {}, {}
        for channel in channels.values():
            await channel.close(None)


def _from_grpc(target: str, error: grpc.aio.AioRpcError) -> Exception:
    status = (error.trailing_metadata() or grpc.aio.Metadata()).get(_STATUS_KEY)
    if status is not None:
        return ApiError(*msgspec.json.decode(status))
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return Unavailable(f"{target} did not answer in time")
    if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return ApiError(413, "RequestEntityTooLarge", f"{target}: {error.details()}")
    return Unavailable(f"{target} is unavailable: {error.details()}")


async def _refuse(context: Any, error: ApiError) -> None:
    message = error.message[:_MAX_STATUS_CHARS]
    details = error.details if len(msgspec.json.encode(error.details)) < _MAX_STATUS_CHARS else {}
    status = msgspec.json.encode((error.code, error.reason, message, details))
    code = _CODES.get(error.code, grpc.StatusCode.INTERNAL)
    await context.abort(code, error.reason, ((_STATUS_KEY, status),))


async def _refuse_stranger(requests: Any, context: Any) -> None:
    await _refuse(context, ApiError(401, "Unauthorized", "the bearer token is missing or wrong"))


class _Router(grpc.GenericRpcHandler):
    """Sees a call's headers before its body is read, so no route can be reached without the token."""

    def __init__(self, handlers: Handlers, token: str, on_bug: Callable[[Exception], None]) -> None:
        self._token = token
        self._on_bug = on_bug
        self._stranger: Any = grpc.stream_unary_rpc_method_handler(_refuse_stranger)
        self._routes = {method.path: self._route(method, handler) for method, handler in handlers.items()}

    def service(self, handler_call_details: Any) -> Any:
        authorization = dict(handler_call_details.invocation_metadata).get("authorization", "")
        if not carries_token(authorization, self._token):
            return self._stranger
        return self._routes.get(handler_call_details.method)

    def _route(self, method: Method[Any, Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        async def answer(data: bytes, context: Any) -> Any:
            try:
                return await handler(_decode(method, data))
            except ApiError as error:
                await _refuse(context, error)
            except Unavailable as error:
                await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
            except Exception as error:
                self._on_bug(error)
                raise

        return grpc.unary_unary_rpc_method_handler(answer, None, method.response.SerializeToString)


def _decode(method: Method[Request, Any], data: bytes) -> Request:
    try:
        return method.request.FromString(data)
    except DecodeError:
        raise bad_request(f"the body is not a {method.request.__name__}") from None


async def serve(
    handlers: Handlers, address: Address, keys: KeyPair, token: str, on_bug: Callable[[Exception], None]
) -> grpc.aio.Server:
    """Starts a server. `on_bug` is told of every exception that a handler should not have raised."""
    server = grpc.aio.server(handlers=[_Router(handlers, token, on_bug)], options=_SERVER_OPTIONS)
    server.add_secure_port(
        _host_and_port(address), grpc.ssl_server_credentials([(keys.key, keys.certificate)])
    )
    await server.start()
    return server
