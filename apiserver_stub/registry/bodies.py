"""Request bodies as manifests, within the limits that keep every later reader safe."""

from typing import Any

import msgspec

from muster_core.model import errors
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.parsing import MAX_DEPTH, check_depth
from muster_core.model.resources import Manifest

MAX_BODY_BYTES = 3 * 2**20

_decode = msgspec.json.Decoder().decode


def too_large(limit: int = MAX_BODY_BYTES) -> ApiError:
    return ApiError(413, "RequestEntityTooLarge", f"Request entity too large: limit is {limit}")


def decode_json(body: bytes) -> Any:
    if len(body) > MAX_BODY_BYTES:
        raise too_large()
    try:
        value = _decode(body)
        # Few bodies have enough brackets to be too deep, and counting them is much cheaper than a walk.
        if len(body) > 2 * MAX_DEPTH and body.count(b"{") + body.count(b"[") > MAX_DEPTH:
            check_depth([value], "the body")
    except (BadInput, RecursionError):
        raise errors.bad_request(f"the body is nested more than {MAX_DEPTH} levels deep") from None
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise errors.bad_request(f"the body is not valid JSON: {error}") from None
    return value


def decode_manifest(body: bytes) -> Manifest:
    value = decode_json(body)
    if type(value) is not dict:
        raise errors.bad_request("the body is not a JSON object")
    return value
