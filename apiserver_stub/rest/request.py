"""A REST request, understood: what its path names, its options and its body."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from aiohttp import web

from apiserver_stub.registry.bodies import MAX_BODY_BYTES, decode_manifest
from apiserver_stub.rest import protobuf
from apiserver_stub.rest.catalog import Endpoint
from muster_core.model import errors, resources
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.parsing import parse_documents
from muster_core.model.resources import Manifest

JSON = "application/json"
YAML = "application/yaml"
PROTOBUF = "application/vnd.kubernetes.protobuf"

_NEEDS_CONTAINERS = ("log", "exec", "attach", "portforward", "proxy", "resize", "ephemeralcontainers")
_SMALL_BODY_BYTES = 16 * 1024
_AS_METADATA = "as=PartialObjectMetadata"
_AGENT = re.compile(r"[A-Za-z0-9_.-]{1,63}")


def no_such_path() -> ApiError:
    return ApiError(404, "NotFound", "the server could not find the requested resource")


def not_allowed(why: str = "the server does not allow this method on the requested resource") -> ApiError:
    return ApiError(405, "MethodNotAllowed", why)


def unsupported_type(*accepted: str) -> ApiError:
    why = "the body of the request was in an unknown format - accepted media types include"
    return ApiError(415, "UnsupportedMediaType", f"{why}: {', '.join(accepted)}")


def reply(body: Any, code: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=code, content_type=JSON)


def with_warnings(response: web.Response, warnings: list[str]) -> web.Response:
    for warning in warnings:
        response.headers.add("Warning", f"299 - {json.dumps(warning)}")
    return response


def status(code: int, **fields: Any) -> Manifest:
    outcome = "Success" if code < 400 else "Failure"
    return {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": outcome, **fields, "code": code}


def failure(error: ApiError) -> Manifest:
    return status(error.code, message=error.message, reason=error.reason, details=error.details)


def parse_path(served: dict[str, dict[str, Endpoint]], path: str) -> tuple[Endpoint, str, str, str]:
    """The fields of a `Call` after its request."""
    parts = path.strip("/").split("/")
    length = 2 if parts[0] == "api" else 3
    endpoints, rest, namespace = served.get("/".join(parts[:length]), {}), parts[length:], ""
    if len(rest) > 2 and rest[0] == "namespaces" and rest[2] != "status":
        namespace, rest = rest[1], rest[2:]
    endpoint = endpoints.get(rest[0]) if rest and all(parts) else None
    if endpoint is None:
        raise no_such_path()
    name, subresource = (*rest[1:3], "", "")[:2]
    if endpoint.stored == resources.PODS and subresource in _NEEDS_CONTAINERS:
        raise not_allowed(f"pods/{subresource} is not supported: Muster's pods run no containers")
    misplaced = bool(name and not namespace) if endpoint.resource.namespaced else bool(namespace)
    if misplaced or len(rest) > 3 or subresource not in ("", *endpoint.subresources):
        raise no_such_path()
    return endpoint, namespace, name, subresource


@dataclass(slots=True)
class Call:
    request: web.Request
    endpoint: Endpoint
    namespace: str
    name: str
    subresource: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def writer(self) -> str:
        """The program that calls, for the history and for faults."""
        return _program(self.request.headers.get("User-Agent", ""))

    @property
    def sends_json(self) -> bool:
        return self.request.headers.get("Content-Type") == JSON

    def option(self, name: str) -> str:
        return self.request.query.get(name, "") if self.request.query_string else ""

    def flag(self, name: str) -> bool:
        return self.option(name).lower() not in ("", "0", "false")

    def number(self, name: str) -> int | None:
        text = self.option(name)
        if text and not re.fullmatch("-?[0-9]{1,18}", text):
            raise errors.bad_request(f"{name}: invalid value {text[:64]!r}: must be an integer")
        return int(text) if text else None

    def wants_metadata(self) -> bool:
        accepted = self.request.headers.get("Accept", "")
        return _AS_METADATA in accepted and not self.wants_table()

    def wants_table(self) -> bool:
        """Raises 406 unless the client takes plain JSON or a Table."""
        return _wants_table(self.request.headers.get("Accept") or JSON)

    async def data(self) -> bytes:
        """Call it once."""
        if (self.request.content_length or 0) > MAX_BODY_BYTES:
            raise errors.too_large(MAX_BODY_BYTES)
        content = self.request.content
        try:
            if content.is_eof() and content.total_bytes <= _SMALL_BODY_BYTES:
                return content.read_nowait()  # It came with its headers, as most do.
            return await self.request.read()
        except web.HTTPRequestEntityTooLarge:
            raise errors.too_large(MAX_BODY_BYTES) from None
        except (web.RequestPayloadError, ConnectionError):
            raise errors.bad_request("the body could not be read") from None

    async def body(self, *, optional: bool = False) -> Manifest:
        data = await self.data()
        media_type = self.request.content_type if self.request.headers.get("Content-Type") else JSON
        if optional and not data:
            return {}
        if media_type == PROTOBUF:
            return protobuf.decode(data)
        if media_type not in (JSON, YAML):
            raise unsupported_type(JSON, YAML, PROTOBUF)
        return decode_manifest(data if media_type == JSON else _yaml_to_json(data))

    async def configuration(self) -> Manifest:
        """The body of a server-side apply."""
        return decode_manifest(_yaml_to_json(await self.data()))


@lru_cache(maxsize=32)
def _wants_table(accepted: str) -> bool:
    for offer in accepted.replace(" ", "").split(","):
        media_type, *parameters = offer.split(";")
        if media_type in (JSON, "application/*", "*/*"):
            if {"as=Table", "v=v1"} <= set(parameters):
                return True
            if all(one.startswith(_AS_METADATA) for one in parameters if one.startswith("as=")):
                return False
    raise ApiError(406, "NotAcceptable", f"only the following media types are accepted: {JSON}")


@lru_cache(maxsize=32)
def _program(user_agent: str) -> str:
    found = _AGENT.match(user_agent)
    return found[0] if found else "client"


def _yaml_to_json(data: bytes) -> bytes:
    try:
        documents = parse_documents(data.decode(), "the body")
    except (BadInput, UnicodeDecodeError) as error:
        raise errors.bad_request(str(error)) from None
    if len(documents) != 1:
        raise errors.bad_request(f"the body holds {len(documents)} documents, where one is expected")
    return msgspec.json.encode(documents[0])
