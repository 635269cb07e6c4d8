"""Request bodies as manifests, within the limits that keep every later reader safe."""

from typing import Any

import msgspec

from muster_core.model import errors
from muster_core.model.errors import BadInput
from muster_core.model.parsing import MAX_DEPTH, check_depth, check_json_values
from muster_core.model.resources import Manifest

MAX_BODY_BYTES = 3 * 2**20
_DENSE_VALUES = 100_000

_decode = msgspec.json.Decoder().decode


def decode_json(body: bytes) -> Any:
    if len(body) > MAX_BODY_BYTES:
        raise errors.too_large(MAX_BODY_BYTES)
    _check_values(body)
    try:
        value = _decode(body)
        if _may_be_too_deep(body):
            check_depth([value], "the body")
    except (BadInput, RecursionError):
        raise errors.bad_request(f"the body is nested more than {MAX_DEPTH} levels deep") from None
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise errors.bad_request(f"the body is not valid JSON: {error}") from None
    return value


def _check_values(body: bytes) -> None:
    if len(body) > _DENSE_VALUES:
        try:
            check_json_values(body.decode("latin-1"), "the body", _DENSE_VALUES)
        except BadInput as error:
            raise errors.ApiError(413, "RequestEntityTooLarge", str(error)) from None


def _may_be_too_deep(body: bytes) -> bool:
    """Few bodies have enough brackets. Counting them takes 2 µs for a pod, against 33 for the walk."""
    return len(body) > 2 * MAX_DEPTH and body.count(b"{") + body.count(b"[") > MAX_DEPTH


def decode_manifest(body: bytes) -> Manifest:
    value = decode_json(body)
    if type(value) is not dict:
        raise errors.bad_request("the body is not a JSON object")
    return value
