"""Reads the protobuf bodies that `kubectl create`, `run` and `drain` send. Answers are always JSON.

Only the fields that those commands set are known. A body with any other is refused, never half read.
"""

from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from muster_core.model import errors
from muster_core.model.errors import ApiError
from muster_core.model.resources import Manifest

_MAGIC = b"k8s\x00"
_VARINT, _DELIMITED = 0, 2

# By field number: its JSON name and its type, which is a scalar type, a _Message or one of those below.
_Message = dict[int, tuple[str, Any]]


class _Repeated(NamedTuple):
    item: Any


class _Map(NamedTuple):
    value: Any


class _Wrapped(NamedTuple):
    """A message that JSON writes as the scalar inside it."""

    message: _Message


_TEXTS = _Repeated(str)
_STRINGS = _Map(str)
_QUANTITIES = _Map(_Wrapped({1: ("string", str)}))
_INT_OR_STRING = _Wrapped({1: ("", int), 2: ("int", int), 3: ("string", str)})
_METADATA = (
    "metadata",
    {
        1: ("name", str),
        2: ("generateName", str),
        3: ("namespace", str),
        5: ("uid", str),
        6: ("resourceVersion", str),
        11: ("labels", _STRINGS),
        12: ("annotations", _STRINGS),
        14: ("finalizers", _TEXTS),
    },
)
_CONTAINER = {
    1: ("name", str),
    2: ("image", str),
    3: ("command", _TEXTS),
    4: ("args", _TEXTS),
    6: ("ports", _Repeated({1: ("name", str), 3: ("containerPort", int), 4: ("protocol", str)})),
    7: ("env", _Repeated({1: ("name", str), 2: ("value", str)})),
    8: ("resources", {1: ("limits", _QUANTITIES), 2: ("requests", _QUANTITIES)}),
    14: ("imagePullPolicy", str),
}
_POD_SPEC = {
    2: ("containers", _Repeated(_CONTAINER)),
    3: ("restartPolicy", str),
    4: ("terminationGracePeriodSeconds", int),
    6: ("dnsPolicy", str),
}
_POD = {1: _METADATA, 2: ("spec", _POD_SPEC)}
_JOB_SPEC = {
    1: ("parallelism", int),
    2: ("completions", int),
    6: ("template", _POD),
    7: ("backoffLimit", int),
}
_EXPRESSION = {1: ("key", str), 2: ("operator", str), 3: ("values", _TEXTS)}
_BUDGET_SPEC = {
    1: ("minAvailable", _INT_OR_STRING),
    2: ("selector", {1: ("matchLabels", _STRINGS), 2: ("matchExpressions", _Repeated(_EXPRESSION))}),
    3: ("maxUnavailable", _INT_OR_STRING),
}
_PORT = {1: ("name", str), 2: ("protocol", str), 3: ("port", int), 4: ("targetPort", _INT_OR_STRING)}
_SERVICE_SPEC = {
    1: ("ports", _Repeated(_PORT)),
    2: ("selector", _STRINGS),
    3: ("clusterIP", str),
    4: ("type", str),
}
_DELETE_OPTIONS = {
    1: ("gracePeriodSeconds", int),
    2: ("preconditions", {1: ("uid", str), 2: ("resourceVersion", str)}),
    3: ("orphanDependents", bool),
    4: ("propagationPolicy", str),
    5: ("dryRun", _TEXTS),
}
_IGNORED = ("", bytes)
_KINDS: dict[str, _Message] = {
    "Namespace": {1: _METADATA, 2: ("spec", {1: ("finalizers", _TEXTS)}), 3: _IGNORED},
    "PriorityClass": {
        1: _METADATA,
        2: ("value", int),
        3: ("globalDefault", bool),
        4: ("description", str),
        5: ("preemptionPolicy", str),
    },
    "Pod": {**_POD, 3: _IGNORED},
    "Job": {1: _METADATA, 2: ("spec", _JOB_SPEC), 3: _IGNORED},
    "PodDisruptionBudget": {1: _METADATA, 2: ("spec", _BUDGET_SPEC), 3: _IGNORED},
    "Service": {1: _METADATA, 2: ("spec", _SERVICE_SPEC), 3: _IGNORED},
    "Eviction": {1: _METADATA, 2: ("deleteOptions", _DELETE_OPTIONS)},
    "DeleteOptions": _DELETE_OPTIONS,
}
_ENVELOPE: _Message = {1: ("type", {1: ("apiVersion", str), 2: ("kind", str)}), 2: ("raw", bytes)}


def decode(body: bytes) -> Manifest:
    if not body.startswith(_MAGIC):
        raise errors.bad_request("the body does not start as a Kubernetes protobuf message does")
    try:
        envelope = _message(body[len(_MAGIC) :], _ENVELOPE, "the envelope")
        header: Manifest = envelope.get("type", {})
        kind = header.get("kind", "")
        if kind not in _KINDS:
            raise _unsupported(f"kind {kind[:64]!r}")
        return header | _message(envelope.get("raw", b""), _KINDS[kind], kind)
    except (DecodeError, UnicodeDecodeError) as error:
        raise errors.bad_request(f"the body is not valid protobuf: {error}") from None


def _unsupported(what: str) -> ApiError:
    return ApiError(415, "UnsupportedMediaType", f"Muster cannot read {what} from protobuf: send JSON")


def _message(data: bytes, fields: _Message, path: str) -> Manifest:
    found: Manifest = {}
    given: Any = UnknownFieldSet(Empty.FromString(data))
    for field in given:
        if field.field_number not in fields:
            if field.data not in (0, b""):  # Go writes out most zero values
                raise _unsupported(f"field {field.field_number} of {path}")
            continue
        name, kind = fields[field.field_number]
        if field.wire_type != (_VARINT if kind in (int, bool) else _DELIMITED):
            raise DecodeError(f"{path}.{name} has the wrong wire type")
        if isinstance(kind, _Repeated):
            found.setdefault(name, []).append(_value(field.data, kind.item, f"{path}.{name}"))
        elif isinstance(kind, _Map):
            entry = _message(field.data, {1: ("key", str), 2: ("value", kind.value)}, f"{path}.{name}")
            found.setdefault(name, {})[entry.get("key", "")] = entry.get("value", "")
        elif name and (field.data or kind is not str):
            found[name] = _value(field.data, kind, f"{path}.{name}")
    return found


def _value(data: Any, kind: Any, path: str) -> Any:
    if kind is int:
        return data - 2**64 if data >= 2**63 else data
    if kind is str:
        return data.decode()
    if kind in (bool, bytes):
        return kind(data)
    if isinstance(kind, _Wrapped):
        inside = _message(data, kind.message, path)
        return inside.get("string", inside.get("int", 0))
    return _message(data, kind, path)
