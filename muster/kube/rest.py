"""HTTP calls to a Kubernetes API server, with its errors in Muster's terms."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter

from muster.kube.credentials import Credentials, CredentialSource
from muster_core.model.errors import ApiError
from muster_core.model.resources import Resource
from muster_core.rpc.transport import Unavailable

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"

_CONNECT_S = 10
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=65, connect=_CONNECT_S)  # The server gives up after 60 s.
# A scheduler's writes are safe to repeat, and others wait for them. A webhook takes 10 s at most by default.
_GUARDED_TIMEOUT = aiohttp.ClientTimeout(total=15, connect=_CONNECT_S)
_MAX_THROTTLES = 5
_MAX_RETRY_AFTER_S = 10
_NOT_ACTIVE = "this copy no longer holds the Lease"


class _Status(msgspec.Struct):
    code: int = 500
    reason: str = ""
    message: str = ""


def status_error(data: bytes | msgspec.Raw, code: int = 0) -> ApiError:
    """A proxy or a load balancer may answer with something other than a Status."""
    try:
        status = msgspec.json.decode(data, type=_Status)
    except msgspec.DecodeError:
        status = _Status(message=bytes(data)[:200].decode(errors="replace"))
    return ApiError(code or status.code, status.reason, status.message or f"HTTP status {code}")


def path_of(resource: Resource, version: str = "", key: str = "") -> str:
    """Of an object, or with the key "namespace/" of a namespace's objects, or with none of all."""
    root = f"/{'apis' if resource.group else 'api'}/{resource.api_version(version)}"
    namespace, _, name = quote(key).rpartition("/")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{resource.plural}/{name}".rstrip("/")


class _GuardedBody(aiohttp.BytesPayload):
    """Asks at the last moment: waiting for a connection, or for the event loop, can take any time."""

    def __init__(self, data: bytes, allowed: Callable[[], bool]) -> None:
        super().__init__(data)
        self._allowed = allowed

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        if not self._allowed():
            raise Unavailable(_NOT_ACTIVE)
        await super().write_with_length(writer, content_length)


class Rest:
    """Raises ApiError for a refusal, and Unavailable when the outcome is unknown."""

    def __init__(
        self, session: aiohttp.ClientSession, source: CredentialSource, user_agent: str, read_only: bool
    ) -> None:
        self._session, self._source = session, source
        self._user_agent, self._read_only = user_agent, read_only
        self.url = source.current().url

    def on_this_loop(self) -> AbstractAsyncContextManager["Rest"]:
        """The same client, with connections of its own, for another thread."""
        return _connect(self._source, self._user_agent, self._read_only)

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        content_type: str = JSON,
        accept: str = JSON,
        *,
        only_while: Callable[[], bool] | None = None,
    ) -> bytes:
        """Waits out a few 429s, for as long as the server asks. No body leaves unless `only_while` holds."""
        if self._read_only and method != "GET":
            raise RuntimeError(f"{method} {path} on a connection that only reads")
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        timeout = _REQUEST_TIMEOUT if only_while is None else _GUARDED_TIMEOUT
        throttles = 0
        while True:
            if only_while is not None and not only_while():
                raise Unavailable(_NOT_ACTIVE)
            payload = data if only_while is None else _GuardedBody(data or b"", only_while)
            try:
                async with self._open(method, path, payload, headers, timeout) as response:
                    return await response.read()
            except ApiError as error:
                throttles += 1
                if error.code != 429 or throttles > _MAX_THROTTLES:
                    raise
                await asyncio.sleep(error.details["retryAfterSeconds"])

    async def stream(self, path: str, on_lines: Callable[[list[bytes]], None], timeout_s: float) -> None:
        """Hands over the lines of a watch, as many at a time as have arrived, until the server ends it.

        The first call has no lines, and says that the watch is open. `timeout_s` is for a silence.
        """
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_S, sock_read=timeout_s)
        async with self._open("GET", path, None, {"Accept": JSON}, timeout) as response:
            on_lines([])
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                on_lines(lines)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        data: bytes | _GuardedBody | None,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._source.current()
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        try:
            async with self._session.request(
                method,
                self.url + path,
                data=data,
                headers=[*headers.items(), *credentials.impersonation],
                timeout=timeout,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
            ) as response:
                if response.status >= 300:
                    raise await self._refusal(response)
                yield response
        except aiohttp.ClientHttpProxyError as error:  # Its own text has the proxy's password.
            raise Unavailable(f"{self.url}: the proxy answered {error.status} {error.message}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"{self.url}: {str(error) or type(error).__name__}") from None

    async def _refusal(self, response: aiohttp.ClientResponse) -> Exception:
        error = status_error(await response.read(), response.status)
        wait = response.headers.get("Retry-After", "")
        error.details["retryAfterSeconds"] = min(int(wait), _MAX_RETRY_AFTER_S) if wait.isdecimal() else 1
        if error.code == 401 and self._source.may_reload():
            await asyncio.to_thread(self._source.reload)
        # After a timeout on the way or in the server, the write may still land.
        return Unavailable(f"{self.url}: {error.message}") if error.code in (502, 504) else error


def connect(
    load: Callable[[], Credentials], user_agent: str = "muster", *, read_only: bool = False
) -> AbstractAsyncContextManager[Rest]:
    """Callers bound their own requests, so that none waits for another's connection."""
    return _connect(CredentialSource(load), user_agent, read_only)


@asynccontextmanager
async def _connect(source: CredentialSource, user_agent: str, read_only: bool) -> AsyncIterator[Rest]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": user_agent},
    ) as session:
        yield Rest(session, source, user_agent, read_only)
