"""Follows one resource of a Kubernetes API server: discovery, then a list in pages, then watches."""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from msgspec import Raw

from muster.kube.rest import Rest, path_of, status_error
from muster_core.model.errors import ApiError
from muster_core.model.resources import Resource
from muster_core.rpc.retry import is_transient
from muster_core.rpc.transport import Unavailable

PAGE_SIZE = 500
_WATCH_S = 300
_FIRST_PAUSE_S = 0.1
_MAX_PAUSE_S = 3.0
_MAX_DISCOVERY_PAUSE_S = 30.0

log = logging.getLogger(__name__)


class WatchedObject(NamedTuple):
    key: str
    resource_version: str
    data: Raw
    deleted: bool


class _Metadata(msgspec.Struct, gc=False):
    name: str = ""
    namespace: str = ""
    resourceVersion: str = ""
    token: str = msgspec.field(default="", name="continue")


class _Object(msgspec.Struct, gc=False):
    metadata: _Metadata


class _Page(msgspec.Struct):
    metadata: _Metadata
    items: list[Raw] | None = None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: Raw


class _Discovery(msgspec.Struct):
    resources: list[_Metadata] | None = None


_object = msgspec.json.Decoder(_Object).decode
_event = msgspec.json.Decoder(_Event).decode


def watched_object(data: Raw, deleted: bool = False) -> WatchedObject:
    metadata = _object(data).metadata
    key = f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name
    return WatchedObject(key, metadata.resourceVersion, data, deleted)


class Reflector:
    """`on_list` gets all that exists, `on_watch` what changed. A resource that is not served lists empty."""

    def __init__(
        self,
        rest: Rest,
        resource: Resource,
        on_list: Callable[[list[WatchedObject]], None],
        on_watch: Callable[[list[WatchedObject]], None],
    ) -> None:
        self._rest = rest
        self._resource = resource
        self._on_list, self._on_watch = on_list, on_watch
        self._resume_from = ""
        self.version = ""  # of the API; "" while the server has none that Muster reads
        self.synced = False

    async def run(self) -> None:
        """Raises ApiError if the first list is refused: that is a wrong credential or a missing right."""
        clock = asyncio.get_running_loop().time
        pause_s, said = _FIRST_PAUSE_S, ""
        while True:
            started_s, trouble, limit_s = clock(), "", _MAX_PAUSE_S
            try:
                if not self._resume_from:
                    await self._list()
                if self.version:
                    await self._watch()
                else:
                    limit_s = _MAX_DISCOVERY_PAUSE_S
            except (Unavailable, ApiError, msgspec.DecodeError) as error:
                trouble = str(error)
                if isinstance(error, ApiError) and (error.code in (404, 410) or "Too large" in trouble):
                    self._resume_from = trouble = ""
                elif isinstance(error, ApiError) and not (self.synced or is_transient(error)):
                    raise
            if trouble and trouble != said:
                log.warning("reading %s: %s", self._resource.name, trouble)
            said = trouble
            pause_s = _FIRST_PAUSE_S if clock() - started_s > limit_s else min(2 * pause_s, limit_s)
            await asyncio.sleep(pause_s)

    async def _discover(self) -> str:
        resource = self._resource
        for version in resource.versions:
            try:
                answer = await self._rest.request("GET", path_of(resource, version).rpartition("/")[0])
            except ApiError as error:
                if error.code != 404:
                    raise
                continue
            served = msgspec.json.decode(answer, type=_Discovery).resources or ()
            if any(item.name == resource.plural for item in served):
                return version
        return ""

    async def _list(self) -> None:
        version = await self._discover() if self._resource.group else self._resource.versions[0]
        if version and version != self.version and self._resource.group:
            log.info("found %s, version %s", self._resource.name, version)
        self.version = version
        found: list[WatchedObject] = []
        token = ""
        while version:
            query = urlencode({"limit": PAGE_SIZE, "continue": token})
            answer = await self._rest.request("GET", f"{path_of(self._resource, version)}?{query}")
            page = msgspec.json.decode(answer, type=_Page)
            found += map(watched_object, page.items or ())
            if not (token := page.metadata.token):
                self._resume_from = page.metadata.resourceVersion
                break
        self.synced = True
        self._on_list(found)

    async def _watch(self) -> None:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_S}
        path = path_of(self._resource, self.version)
        await self._rest.stream(
            f"{path}?{urlencode(query | {'resourceVersion': self._resume_from})}", self._on_lines
        )

    def _on_lines(self, lines: list[bytes]) -> None:
        seen: list[WatchedObject] = []
        try:
            for event in map(_event, lines):
                if event.type == "ERROR":
                    raise status_error(event.object)
                one = watched_object(event.object, event.type == "DELETED")
                self._resume_from = one.resource_version
                if event.type != "BOOKMARK":
                    seen.append(one)
        finally:
            self._on_watch(seen)
