"""OpenAPI, as far as kubectl reads it: to leave validation to the server, to patch and to explain."""

from apiserver_stub.rest.catalog import KUBERNETES_VERSION, Endpoint
from apiserver_stub.rest.custom import CustomEndpoint
from apiserver_stub.rest.patches import patch_types
from muster_core.model.admission.kinds import schema_of
from muster_core.model.resources import Manifest

# kubectl validates a `kind: List`, or a kind that is not in v3, against v2 before it sends anything.
# This protobuf says `swagger: "2.0"` and describes nothing, which leaves validation to the server there too.
EMPTY_V2 = b"\x0a\x032.0"
_GVK = "x-kubernetes-group-version-kind"
_PARAMETERS = [
    {"name": name, "in": "query", "schema": {"type": "string"}} for name in ("dryRun", "fieldValidation")
]


def openapi_documents(served: dict[str, dict[str, Endpoint]]) -> dict[str, Manifest]:
    """By path."""
    index = {prefix: {"serverRelativeURL": f"/openapi/v3/{prefix}"} for prefix in served}
    documents = {
        f"/openapi/v3/{prefix}": {
            "openapi": "3.0.0",
            "info": {"title": "Muster", "version": KUBERNETES_VERSION},
            "paths": dict(map(_path, endpoints.values())),
            "components": {"schemas": {_name(item): _schema(item) for item in endpoints.values()}},
        }
        for prefix, endpoints in served.items()
    }
    return {"/openapi/v3": {"paths": index}, **documents}


def _name(endpoint: Endpoint) -> str:
    return f"{endpoint.api_version.replace('/', '.')}.{endpoint.resource.kind}"


def _gvk(endpoint: Endpoint) -> Manifest:
    return {"group": endpoint.resource.group, "version": endpoint.version, "kind": endpoint.resource.kind}


def _schema(endpoint: Endpoint) -> Manifest:
    schema: Manifest = {"type": "object", "description": "Muster describes none of the fields of this kind."}
    if isinstance(endpoint, CustomEndpoint):
        schema = endpoint.openapi
    elif endpoint.stored == endpoint.resource.name:
        schema = schema_of(endpoint.stored, endpoint.version).openapi()
        schema["description"] = "The fields that Muster checks. It stores the others as they are given."
    return schema | {_GVK: [_gvk(endpoint)]}


def _path(endpoint: Endpoint) -> tuple[str, Manifest]:
    content = {"schema": {"$ref": f"#/components/schemas/{_name(endpoint)}"}}
    responses = {"200": {"description": "OK", "content": {"application/json": content}}}
    operation = {"responses": responses, _GVK: _gvk(endpoint)}
    body: Manifest = {"content": {media_type: {"schema": {}} for media_type in patch_types(endpoint)}}
    variables = ["namespace", "name"] if endpoint.resource.namespaced else ["name"]
    scope = "/namespaces/{namespace}" if endpoint.resource.namespaced else ""
    return f"/{endpoint.prefix}{scope}/{endpoint.resource.plural}/{{name}}", {
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in variables
        ],
        "get": operation,
        "patch": operation | {"parameters": _PARAMETERS, "requestBody": body},
    }
