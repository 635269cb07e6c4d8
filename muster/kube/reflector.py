"""Follows one resource of a Kubernetes API server: discovery, then a list in pages, then watches."""

import asyncio
import logging
import random
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from msgspec import Raw

from muster.kube.pool import for_each
from muster.kube.rest import Rest, path_of, status_error
from muster_core.model.errors import ApiError
from muster_core.model.resources import Resource
from muster_core.rpc.retry import is_transient
from muster_core.rpc.transport import Unavailable

PAGE_SIZE = 500
# A server need send no bookmarks, so a quiet watch is told from a dead one by the server's ending it in time.
WATCH_S = 45
_LATE_SHARE = 1.25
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
        *,
        without_it: str = "",
    ) -> None:
        """`without_it` makes the right to read optional, and says what is lost if that is missing."""
        self._rest = rest
        self._without_it = without_it
        self._has_watched = False
        self._page_size = PAGE_SIZE
        self.trouble = ""  # why it cannot follow the resource at present
        self.has_status = False  # whether the server has the status subresource
        self._resource = resource
        self._on_list, self._on_watch = on_list, on_watch
        self._resume_from = ""
        self.version = ""  # of the API; "" while the server has none that Muster reads
        self.synced = False

    async def run(self) -> None:
        """Raises ApiError if the first list or watch is refused: a wrong credential or a missing right."""
        clock = asyncio.get_running_loop().time
        pause_s, said = _FIRST_PAUSE_S, ""
        while True:
            started_s, least_s, warning = clock(), 0.0, ""
            try:
                if not self._resume_from:
                    await self._list()
                if self.version:
                    await self._watch()
            except (Unavailable, msgspec.DecodeError) as error:
                warning = self.trouble = str(error)
            except ApiError as error:
                least_s = error.details.get("retryAfterSeconds", 0) if error.code == 429 else 0
                warning = self._refused(error)
            if warning and warning != said:
                log.warning("reading %s: %s", self._resource.name, warning)
            said = warning
            limit_s = _MAX_PAUSE_S if self.version or self.trouble else _MAX_DISCOVERY_PAUSE_S
            pause_s = _FIRST_PAUSE_S if clock() - started_s > limit_s else min(2 * pause_s, limit_s)
            await asyncio.sleep(max(pause_s * random.uniform(0.5, 1), least_s))

    def _refused(self, error: ApiError) -> str:
        """Returns what to warn of."""
        if error.code in (404, 410) or "Too large" in error.message:
            self._resume_from = ""
            return ""
        if error.code == 403 and self._without_it and not self._has_watched:
            if not self.synced:
                self.synced = True
                self._on_list([])
            self._resume_from = self.version = self.trouble = ""
            return f"{self._without_it}: {error}"
        # A server that has just started refuses everyone for a moment, so only the first answers count.
        if not (self._has_watched or is_transient(error) or (self.synced and not self._resume_from)):
            raise error
        self.trouble = str(error)
        return self.trouble

    async def _discover(self) -> str:
        resource = self._resource
        served: dict[str, set[str]] = {}

        async def ask(version: str) -> None:
            try:
                answer = await self._rest.request("GET", path_of(resource, version).rpartition("/")[0])
            except ApiError as error:
                if error.code != 404:
                    raise
            else:
                served[version] = {
                    item.name for item in msgspec.json.decode(answer, type=_Discovery).resources or ()
                }

        await for_each(resource.versions, ask, len(resource.versions))
        for version in resource.versions:
            if resource.plural in served.get(version, ()):
                self.has_status = f"{resource.plural}/status" in served[version]
                return version
        return ""

    async def _list(self) -> None:
        version = await self._discover() if self._resource.group else self._resource.versions[0]
        found: list[WatchedObject] = []
        token = ""
        while version:
            query = urlencode({"limit": self._page_size, "continue": token})
            try:
                answer = await self._rest.request("GET", f"{path_of(self._resource, version)}?{query}")
            except ApiError as error:
                if error.code == 410:  # The pages take longer than the server keeps a list open.
                    self._page_size = 0
                if error.code != 404:
                    raise
                version, found = "", []
                break
            page = msgspec.json.decode(answer, type=_Page)
            found += map(watched_object, page.items or ())
            if not (token := page.metadata.token):
                self._resume_from = page.metadata.resourceVersion
                break
        if version and version != self.version and self._resource.group:
            log.info("found %s, version %s", self._resource.name, version)
        self.version, self.synced, self.trouble, self._page_size = version, True, "", PAGE_SIZE
        self._on_list(found)

    async def _watch(self) -> None:
        lasts_s = random.randint(WATCH_S, WATCH_S * 4 // 3)  # so that the kinds do not all resume at once
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": lasts_s}
        path = path_of(self._resource, self.version)
        path += f"?{urlencode(query | {'resourceVersion': self._resume_from})}"
        await self._rest.stream(path, self._on_lines, lasts_s * _LATE_SHARE + 1)

    def _on_lines(self, lines: list[bytes]) -> None:
        self._has_watched, self.trouble = True, ""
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
            if seen:
                self._on_watch(seen)
