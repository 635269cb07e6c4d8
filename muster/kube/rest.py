"""HTTP calls to a Kubernetes API server, with its errors in Muster's terms."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec

from muster.kube.credentials import Credentials
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.resources import Resource
from muster_core.rpc.transport import Unavailable

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=65, sock_connect=10)  # The server gives up after 60 s.
_STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=90)  # A bookmark comes every 60 s.
_MAX_THROTTLES = 5
_MAX_RETRY_AFTER_S = 10
_MIN_RELOAD_INTERVAL_S = 5.0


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


class Rest:
    """Raises ApiError for a refusal, and Unavailable when the outcome is unknown."""

    def __init__(self, session: aiohttp.ClientSession, load: Callable[[], Credentials]) -> None:
        self._session = session
        self._load = load
        self._credentials = load()
        self._reload_at_s = 0.0
        self.url = self._credentials.url

    async def request(
        self, method: str, path: str, body: Any = None, content_type: str = JSON, accept: str = JSON
    ) -> bytes:
        """Waits out a few 429s, for as long as the server asks."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        throttles = 0
        while True:
            try:
                async with self._open(method, path, data, headers, _REQUEST_TIMEOUT) as response:
                    return await response.read()
            except ApiError as error:
                throttles += 1
                if error.code != 429 or throttles > _MAX_THROTTLES:
                    raise
                await asyncio.sleep(error.details["retryAfterSeconds"])

    async def stream(self, path: str, on_lines: Callable[[list[bytes]], None]) -> None:
        """Hands over the lines of a watch, as many at a time as have arrived, until the server ends it."""
        async with self._open("GET", path, None, {"Accept": JSON}, _STREAM_TIMEOUT) as response:
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                on_lines(lines)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        data: bytes | None,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials
        if credentials.authorization:
            headers["Authorization"] = credentials.authorization
        try:
            async with self._session.request(
                method,
                credentials.url + path,
                data=data,
                headers=headers,
                timeout=timeout,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                allow_redirects=False,
            ) as response:
                if response.status >= 300:
                    raise await self._refusal(response)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"{credentials.url}: {str(error) or type(error).__name__}") from None

    async def _refusal(self, response: aiohttp.ClientResponse) -> Exception:
        error = status_error(await response.read(), response.status)
        wait = response.headers.get("Retry-After", "")
        error.details["retryAfterSeconds"] = min(int(wait), _MAX_RETRY_AFTER_S) if wait.isdecimal() else 1
        if error.code == 401:
            await self._reload_credentials()
        # After a timeout on the way or in the server, the write may still land.
        return Unavailable(f"{self.url}: {error.message}") if error.code in (502, 504) else error

    async def _reload_credentials(self) -> None:
        """Tokens and certificates expire; their file or their exec plugin has the next ones."""
        now_s = asyncio.get_running_loop().time()
        if now_s >= self._reload_at_s:
            self._reload_at_s = now_s + _MIN_RELOAD_INTERVAL_S
            with suppress(BadInput):  # The file may be half written. The next 401 tries again.
                self._credentials = await asyncio.to_thread(self._load)


@asynccontextmanager
async def connect(load: Callable[[], Credentials], user_agent: str = "muster") -> AsyncIterator[Rest]:
    """Callers bound their own requests, so that the Lease's never waits for a connection."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": user_agent},
    ) as session:
        yield Rest(session, load)
