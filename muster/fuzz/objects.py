"""The outlines of generated objects."""

from muster_core.model.resources import BY_KIND, RESOURCES, Manifest, key_of


def manifest_of(
    resource: str, name: str, namespace: str = "", version: str = "", **fields: object
) -> Manifest:
    kind = RESOURCES[resource]
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": kind.api_version(version), "kind": kind.kind, "metadata": metadata, **fields}


def address(manifest: Manifest) -> str:
    """How a scenario's step names the object."""
    return f"{BY_KIND[manifest['apiVersion'], manifest['kind']].name}/{key_of(manifest)}"


def policy(minimum: int, field: str = "minCount") -> Manifest:
    return {"gang": {field: minimum}} if minimum else {"basic": {}}
