"""Get and list, with paging over a fixed snapshot."""

import secrets
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from aiohttp import web
from msgspec import Raw

from apiserver_stub.rest.custom import CustomEndpoint
from apiserver_stub.rest.request import JSON, Call, reply
from apiserver_stub.rest.selection import Selection
from apiserver_stub.rest.stream import Stream
from apiserver_stub.rest.tables import table
from apiserver_stub.service import ApiServer
from apiserver_stub.storage.events import Events
from apiserver_stub.storage.store import Store
from apiserver_stub.storage.stored import Stored
from muster_core.model import errors, resources
from muster_core.model.errors import ApiError
from muster_core.model.resources import Manifest
from muster_core.rpc.clock import now_s

_MAX_OPEN_LISTS = 32
_MAX_UNSTREAMED_BYTES = 256 * 1024

_encode = msgspec.json.Encoder().encode


def log_of(server: ApiServer, call: Call) -> Store | Events:
    """Events are numbered apart from everything else."""
    return server.events if call.endpoint.stored == resources.EVENTS else server.store


def select(server: ApiServer, call: Call, selection: Selection) -> list[Stored]:
    """In the order of their keys, as from etcd; events in the order in which they happened."""
    resource = call.endpoint.stored
    objects = (
        server.events.objects(selection.about)
        if resource == resources.EVENTS
        else server.store.objects.get(resource, {})
    )
    keys = [key for key in objects if key.startswith(selection.key_prefix)]
    if selection.reads_objects:
        keys = [key for key in keys if selection.accepts(objects[key].manifest)]
    return [objects[key] for key in (keys if resource == resources.EVENTS else sorted(keys))]


def as_object(call: Call, stored: Stored) -> object:
    return Raw(as_json(call, stored))


def as_json(call: Call, stored: Stored) -> bytes:
    endpoint = call.endpoint
    return _encode(endpoint.outward(stored.manifest)) if endpoint.converts(stored.data) else stored.data


def as_list(call: Call, found: list[Stored], metadata: Manifest) -> Manifest:
    header = {"kind": call.endpoint.names["listKind"], "apiVersion": call.endpoint.api_version}
    return header | {"metadata": metadata, "items": [as_object(call, stored) for stored in found]}


def as_table(call: Call, found: list[Stored], metadata: Manifest) -> Manifest:
    included = call.option("includeObject")

    def carried(stored: Stored) -> object:
        if included == "Object":
            return as_object(call, stored)
        partial = {"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1"}
        return None if included == "None" else partial | {"metadata": stored.manifest["metadata"]}

    result = table(
        call.endpoint.stored, [(item.manifest, carried(item)) for item in found], metadata, now_s()
    )
    if isinstance(call.endpoint, CustomEndpoint):
        return call.endpoint.with_columns(result, [item.manifest for item in found], now_s())
    return result


async def reply_list(
    call: Call, found: list[Stored], metadata: Manifest, *, tabular: bool
) -> web.StreamResponse:
    """A long one is rendered as the client reads it."""
    if sum(len(stored.data) for stored in found) <= _MAX_UNSTREAMED_BYTES:
        return reply((as_table if tabular else as_list)(call, found, metadata))
    stream = Stream(call.request, JSON)
    with suppress(ConnectionError):
        await stream.open()
        await stream.send(_list_pieces(call, found, metadata, tabular))
    return stream.response


def _list_pieces(call: Call, found: list[Stored], metadata: Manifest, tabular: bool) -> Iterator[bytes]:
    header, field = (as_table if tabular else as_list)(call, [], metadata), "rows" if tabular else "items"
    del header[field]
    yield _encode(header).removesuffix(b"}") + f',"{field}":['.encode()
    for index, stored in enumerate(found):
        if index:
            yield b","
        yield _encode(as_table(call, [stored], {})["rows"][0]) if tabular else as_json(call, stored)
    yield b"]}"


class Reads:
    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._open_lists: dict[str, tuple[str, int, list[Stored]]] = {}  # path, version, objects

    async def get(self, call: Call) -> web.Response:
        self._server.intercept(call.writer, "get", call.endpoint.stored, call.key)
        try:
            stored = self._server.registry.get(call.endpoint.stored, call.key)
        finally:
            await self._server.store.durable()
        if call.subresource == "scale" and call.endpoint.scale:
            return reply(call.endpoint.scale.of(call.endpoint.outward(stored.manifest)))
        if call.wants_table():
            return reply(as_table(call, [stored], {"resourceVersion": str(stored.version)}))
        return reply(as_object(call, stored))

    async def list(self, call: Call) -> web.StreamResponse:
        tabular = call.wants_table()
        selection, limit = Selection(call), max(call.number("limit") or 0, 0)
        self._server.intercept(call.writer, "list", call.endpoint.stored, "")
        if token := call.option("continue"):
            name, start = self._resume(token, call.request.path)
            _, version, found = self._open_lists[name]
        else:
            name, start, version = secrets.token_hex(8), 0, log_of(self._server, call).version
            _check_version(call, version)
            found = select(self._server, call, selection)
            await self._server.store.durable()
        end = start + limit if limit else len(found)
        metadata: Manifest = {"resourceVersion": str(version)}
        self._open_lists.pop(name, None)
        if end < len(found):
            metadata |= {"continue": f"{name}-{end}", "remainingItemCount": len(found) - end}
        if end < len(found) or token:  # After the last page too, whose answer may be lost.
            self._open_lists[name] = (call.request.path, version, found)
            if len(self._open_lists) > _MAX_OPEN_LISTS:
                del self._open_lists[next(iter(self._open_lists))]
        return await reply_list(call, found[start:end], metadata, tabular=tabular)

    def _resume(self, token: str, path: str) -> tuple[str, int]:
        name, _, start = token.partition("-")
        well_formed = len(name) == 16 and len(start) < 10 and start.isascii() and start.isdigit()
        if well_formed and name not in self._open_lists:
            raise errors.expired("the provided continue parameter is too old: start a new list without it")
        if not well_formed or self._open_lists[name][0] != path:
            raise errors.bad_request("continue key is not valid")
        return name, int(start)


def _check_version(call: Call, current: int) -> None:
    """Only the present can be listed, which is what every client but one asking for `Exact` may be given."""
    asked = call.number("resourceVersion") or 0
    if asked > current:
        details = {"causes": [{"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}]}
        raise ApiError(504, "Timeout", f"Too large resource version: {asked}, current: {current}", details)
    if call.option("resourceVersionMatch") == "Exact" and asked != current:
        raise errors.expired(f"too old resource version: {asked} ({current})")
