"""A watch: a stream of JSON lines read from the shared log, so that a slow client costs little memory."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import msgspec
from aiohttp import web

from apiserver_stub.rest.reads import as_json, as_table, log_of, select
from apiserver_stub.rest.request import JSON, Call, failure
from apiserver_stub.rest.selection import Selection
from apiserver_stub.rest.stream import Stream
from apiserver_stub.service import ApiServer
from apiserver_stub.storage.stored import Change, Stored
from muster_core.model import errors
from muster_core.model.errors import ApiError
from muster_core.model.resources import DEFINITIONS, Manifest, is_custom

BOOKMARK_INTERVAL_S = 5.0
_LONGEST_S = 3600
_BATCH = 1000
_OPENINGS = {
    kind: b'{"type":"%b","object":' % kind.encode()
    for kind in ("ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR")
}

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Manifest).decode


class Watch:
    def __init__(self, server: ApiServer, call: Call) -> None:
        self._server = server
        self._call = call
        self._selection = Selection(call)
        self._tables = call.wants_table()
        self._bookmarks = call.flag("allowWatchBookmarks")
        self._log = log_of(server, call)
        self._version = call.number("resourceVersion") or 0
        self._timeout_s = min(call.number("timeoutSeconds") or _LONGEST_S, _LONGEST_S)
        self._stream = Stream(call.request, JSON)
        self._stopped = False
        self._opened_at = server.store.version
        if self._version < 0:
            raise errors.bad_request(f"resourceVersion: invalid value {self._version}")

    def stop(self) -> None:
        self._stopped = True
        self._log.published.notify()

    async def run(self) -> web.StreamResponse:
        self._server.intercept(self._call.writer, "watch", self._call.endpoint.stored, "")
        with suppress(ConnectionError):
            await self._stream.open()
            try:
                await self._send_state()
                await self._follow()
            except ApiError as error:
                await self._stream.send(_line("ERROR", _encode(failure(error))))
        return self._stream.response

    async def _send_state(self) -> None:
        call = self._call
        asked = call.flag("sendInitialEvents")
        if self._version and not asked:
            return
        found = (
            select(self._server, call, self._selection)
            if asked or not call.option("sendInitialEvents")
            else []
        )
        self._version = self._log.version
        await self._server.store.durable()
        await self._stream.send(chain.from_iterable(self._event("ADDED", item) for item in found))
        if asked:
            await self._send_bookmark(annotations={"k8s.io/initial-events-end": "true"})

    async def _follow(self) -> None:
        clock, call = asyncio.get_running_loop().time, self._call
        resource, prefix = call.endpoint.stored, self._selection.key_prefix
        end_s, bookmark_s, told = clock() + self._timeout_s, clock() + BOOKMARK_INTERVAL_S, self._version
        while not self._stopped and clock() < end_s and call.request.transport is not None:
            untold = self._bookmarks and told != self._version
            if untold and clock() >= bookmark_s:
                told, bookmark_s = self._version, clock() + BOOKMARK_INTERVAL_S
                await self._send_bookmark()
            elif changes := self._log.changes_after(self._version, _BATCH):
                self._version = changes[-1].version
                mine = (item for item in changes if item.resource == resource and item.key.startswith(prefix))
                await self._stream.send(chain.from_iterable(map(self._change, mine)))
                if is_custom(resource) and any(map(self._redefines, changes)):
                    break
                await asyncio.sleep(0 if len(changes) >= _BATCH else self._server.watch_pace.delay_s())
            else:
                await self._log.published.wait((min(end_s, bookmark_s) if untold else end_s) - clock())
        if self._bookmarks and told != self._version:
            await self._send_bookmark()

    def _redefines(self, change: Change) -> bool:
        """The client must then watch again, under the new definition, or learn that there is none."""
        is_mine = change.resource == DEFINITIONS and change.key == self._call.endpoint.stored
        return is_mine and change.version > self._opened_at

    def _change(self, change: Change) -> Sequence[bytes]:
        """An object that comes into the selection is added, and one that leaves it is deleted."""
        selection, previous = self._selection, change.previous
        manifest = _decode(change.data) if selection.reads_objects else None
        was, is_now = previous is not None, not change.deleted
        if manifest is not None:
            before = _decode(previous) if previous else {}
            was, is_now = was and selection.accepts(before), is_now and selection.accepts(manifest)
            if was and not is_now and not change.deleted:  # It is last seen as it was while selected.
                before["metadata"]["resourceVersion"] = str(change.version)
                return self._event("DELETED", Stored(0, change.version, before, _encode(before)))
        if not (was or is_now):
            return ()
        kind = "DELETED" if not is_now else "MODIFIED" if was else "ADDED"
        if not (self._tables or self._call.endpoint.converts(change.data)):
            return _line(kind, change.data)
        return self._event(kind, Stored(0, change.version, manifest, change.data))

    def _event(self, kind: str, stored: Stored) -> Sequence[bytes]:
        if self._tables:
            return _line(
                kind, _encode(as_table(self._call, [stored], {"resourceVersion": str(stored.version)}))
            )
        return _line(kind, as_json(self._call, stored))

    async def _send_bookmark(self, **more: object) -> None:
        endpoint, metadata = self._call.endpoint, {"resourceVersion": str(self._version), **more}
        mark = {"kind": endpoint.kind, "apiVersion": endpoint.api_version, "metadata": metadata}
        await self._stream.send(
            _line("BOOKMARK", _encode(as_table(self._call, [], metadata) if self._tables else mark))
        )


def _line(kind: str, carried: bytes) -> Sequence[bytes]:
    """In pieces, so that all watchers share the stored JSON."""
    return _OPENINGS[kind], carried, b"}\n"
