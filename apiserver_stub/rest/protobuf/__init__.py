"""Reads the protobuf bodies that Go clients send. Answers are always JSON, which those clients accept too.

A body with a field that messages.json lacks is refused, never half read. `generate.py` writes that file.
"""

import base64
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from apiserver_stub.registry.bodies import decode_json
from muster_core.model import errors
from muster_core.model.errors import ApiError
from muster_core.model.parsing import MAX_DEPTH
from muster_core.model.resources import Manifest
from muster_core.model.times import format_time

MESSAGES_FILE = Path(__file__).with_name("messages.json")
_MAGIC = b"k8s\x00"
_VARINT, _DELIMITED = 0, 2

# By field number: its JSON name ("" if JSON inlines it), its type, and whether its zero is meant.
# A type is one of BUILT_IN_TYPES or a message, after "[]" for a list or "{}" for a map.
_Message = dict[int, tuple[str, str, bool]]


@cache
def _messages() -> dict[str, _Message]:
    return msgspec.json.decode(MESSAGES_FILE.read_bytes(), type=dict[str, _Message])


def message_of(api_version: str, kind: str) -> str:
    """As in "apps/v1.Deployment". Only Kubernetes' own groups have messages."""
    group, _, version = api_version.rpartition("/")
    if kind == "DeleteOptions":  # It is sent in the version of what it deletes.
        return "meta/v1.DeleteOptions"
    package = group.partition(".")[0] if group.endswith(".k8s.io") else group
    return f"{package or 'core'}/{version}.{kind}"


def decode(body: bytes) -> Manifest:
    if not body.startswith(_MAGIC):
        raise errors.bad_request("the body does not start as a Kubernetes protobuf message does")
    try:
        envelope = body[len(_MAGIC) :]
        header = _part(envelope, 1)
        api_version, kind = _part(header, 1).decode(), _part(header, 2).decode()
        if (message := message_of(api_version, kind)) not in _messages():
            raise _unsupported(f"kind {kind[:64]!r} of {api_version[:64]!r}")
        return {"apiVersion": api_version, "kind": kind} | _message(_part(envelope, 2), message, 0)
    except (DecodeError, UnicodeDecodeError) as error:
        raise errors.bad_request(f"the body is not valid protobuf: {error}") from None


def _unsupported(what: str) -> ApiError:
    return ApiError(415, "UnsupportedMediaType", f"Muster cannot read {what} from protobuf: send JSON")


def _fields(data: bytes) -> Iterator[Any]:
    found: Any = UnknownFieldSet(Empty.FromString(data))
    yield from found


def _data(field: Any, wire_type: int) -> Any:
    if field.wire_type != wire_type:
        raise DecodeError(f"field {field.field_number} has the wrong wire type")
    return field.data


def _part(data: bytes, number: int) -> bytes:
    return next((_data(field, _DELIMITED) for field in _fields(data) if field.field_number == number), b"")


def _number(data: bytes, number: int) -> int:
    return _signed(
        next((_data(field, _VARINT) for field in _fields(data) if field.field_number == number), 0)
    )


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _micro_time(data: bytes) -> str:
    return f"{format_time(_number(data, 1))[:-1]}.{_number(data, 2) // 1000:06}Z"


def _embedded_json(data: bytes) -> Any:
    return decode_json(_part(data, 1) or b"null")


# Scalars, and the messages that JSON writes as something else.
BUILT_IN_TYPES: dict[str, Callable[[Any], Any]] = {
    "string": bytes.decode,
    "int": _signed,
    "bool": bool,
    "bytes": lambda data: base64.b64encode(data).decode(),
    "Quantity": lambda data: _part(data, 1).decode(),
    "IntOrString": lambda data: _part(data, 3).decode() if _number(data, 1) else _number(data, 2),
    "Time": lambda data: format_time(_number(data, 1)) if data else None,
    "MicroTime": lambda data: _micro_time(data) if data else None,
    "RawExtension": _embedded_json,
    "FieldsV1": _embedded_json,
    "ExtraValue": lambda data: [_data(field, _DELIMITED).decode() for field in _fields(data)],
}


def _message(data: bytes, message: str, depth: int) -> Manifest:
    if depth > MAX_DEPTH // 2:  # A list of messages is two levels in JSON.
        raise DecodeError("it is nested too deeply")
    found: Manifest = {}
    known = _messages()[message]
    for field in _fields(data):
        if field.field_number not in known:
            if field.data not in (0, b""):  # Go writes out most zero values
                raise _unsupported(f"field {field.field_number} of {message}")
            continue
        name, kind, keeps_zero = known[field.field_number]
        if kind.startswith("[]"):
            found.setdefault(name, []).append(_read(field, kind[2:], depth))
        elif kind.startswith("{}"):
            entry = _data(field, _DELIMITED)
            found.setdefault(name, {})[_part(entry, 1).decode()] = _value(_part(entry, 2), kind[2:], depth)
        elif not name:
            found |= _read(field, kind, depth)
        elif (value := _read(field, kind, depth)) or (keeps_zero and value is not None):
            found[name] = value
    return found


def _read(field: Any, kind: str, depth: int) -> Any:
    return _value(_data(field, _VARINT if kind in ("int", "bool") else _DELIMITED), kind, depth)


def _value(data: Any, kind: str, depth: int) -> Any:
    return BUILT_IN_TYPES[kind](data) if kind in BUILT_IN_TYPES else _message(data, kind, depth + 1)
