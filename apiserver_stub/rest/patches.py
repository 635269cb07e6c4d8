"""The three kinds of PATCH body, applied to an object in the version that the client sees."""

from typing import Any

import jsonpatch
import msgspec

from apiserver_stub.registry.bodies import MAX_BODY_BYTES, decode_json, decode_manifest
from apiserver_stub.rest.catalog import Endpoint
from apiserver_stub.rest.request import unsupported_type
from muster_core.model import errors
from muster_core.model.admission.kinds import schema_of
from muster_core.model.errors import ApiError
from muster_core.model.patch import merge_patch, strategic_merge_patch
from muster_core.model.resources import SECRETS, Manifest

MAX_OPERATIONS = 10_000
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

_encode = msgspec.json.Encoder().encode


def patch_types(endpoint: Endpoint) -> list[str]:
    """As in Kubernetes, custom kinds take no strategic patches."""
    common = [JSON_PATCH, MERGE_PATCH, APPLY_PATCH]
    return common if endpoint.is_custom else [*common, STRATEGIC_PATCH]


def check_patch_type(endpoint: Endpoint, media_type: str) -> None:
    accepted = patch_types(endpoint)
    if media_type == APPLY_PATCH:  # Any other path has a handler for it.
        why = "Muster takes no server-side apply of a scale: patch it, or apply the object"
        raise ApiError(415, "UnsupportedMediaType", why)
    if media_type not in accepted:
        raise unsupported_type(*accepted)


def invalid_patch(why: str) -> ApiError:
    """`kubectl edit` shows only the causes."""
    cause = {"reason": "FieldValueInvalid", "field": "patch", "message": why}
    return ApiError(422, "Invalid", why, {"causes": [cause]})


def patched(endpoint: Endpoint, current: Manifest, media_type: str, body: bytes) -> Manifest:
    try:
        if media_type == JSON_PATCH:
            result = _json_patch(current, decode_json(body), secret=endpoint.stored == SECRETS)
        elif media_type == MERGE_PATCH:
            result = merge_patch(current, decode_manifest(body))
        else:
            schema = schema_of(endpoint.stored, endpoint.version)
            result = strategic_merge_patch(current, decode_manifest(body), schema)
        # The result is held to the limits of a body, or objects could grow a patch at a time.
        return decode_manifest(_encode(result))
    except RecursionError:
        raise errors.bad_request("the patched object is nested too deeply") from None


def _json_patch(current: Manifest, operations: Any, *, secret: bool) -> Any:
    if not isinstance(operations, list) or not all(isinstance(item, dict) for item in operations):
        raise errors.bad_request("a JSON patch must be a list of operations")
    if len(operations) > MAX_OPERATIONS:
        why = f"The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {len(operations)}"
        raise ApiError(413, "RequestEntityTooLarge", why)
    document, copied_bytes = msgspec.json.decode(_encode(current)), 0
    for index, operation in enumerate(operations):
        try:
            if operation.get("op") == "copy":  # Each copy can double the object.
                copied_bytes += len(_encode(jsonpatch.JsonPointer(operation["from"]).resolve(document)))
                if copied_bytes > MAX_BODY_BYTES:
                    raise errors.too_large(MAX_BODY_BYTES)
            document = jsonpatch.JsonPatch([operation]).apply(document, in_place=True)
        except (
            jsonpatch.JsonPatchException,
            jsonpatch.JsonPointerException,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
        ) as error:
            why = f"operation {index} of the JSON patch does not apply"
            raise invalid_patch(why if secret else f"{why}: {str(error)[:200]}") from None
    return document
