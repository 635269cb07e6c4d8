"""Builders for the operations of ApiServer.Write."""

import msgspec

from muster_core.model.errors import bad_request
from muster_core.model.resources import BY_KIND, Manifest, key_of
from muster_core.rpc.generated.apiserver_pb2 import Operation

_encode = msgspec.json.Encoder().encode


def resource_of(manifest: Manifest) -> str:
    api_version, kind = manifest.get("apiVersion"), manifest.get("kind")
    resource = BY_KIND.get((str(api_version), str(kind)))
    if resource is None:
        raise bad_request(f'no matches for kind "{kind}" in version "{api_version}"')
    return resource.name


def create(manifest: Manifest) -> Operation:
    return Operation(verb=Operation.CREATE, resource=resource_of(manifest), body=_encode(manifest))


def apply(manifest: Manifest, resource: str = "") -> Operation:
    """An object of a custom kind needs its `resource`."""
    return Operation(verb=Operation.APPLY, resource=resource or resource_of(manifest), body=_encode(manifest))


def patch(resource: str, key: str, changes: Manifest, uid: str = "") -> Operation:
    """A JSON merge patch. A metadata.resourceVersion in it is a precondition."""
    return Operation(verb=Operation.PATCH, resource=resource, key=key, uid=uid, body=_encode(changes))


def set_status(
    resource: str, key: str, status: Manifest | bytes, uid: str = "", *, if_unbound: bool = False
) -> Operation:
    """Conditions merge by type and are given their lastTransitionTime by the server.

    For anything but a pod, a `resourceVersion` in `status` is a precondition.
    """
    body = status if isinstance(status, bytes) else _encode(status)
    return Operation(
        verb=Operation.STATUS, resource=resource, key=key, uid=uid, body=body, if_unbound=if_unbound
    )


def delete_unchanged(resource: str, manifest: Manifest) -> Operation:
    """For a deletion that is right only while the object is as it was seen."""
    metadata = manifest["metadata"]
    return delete(
        resource, key_of(manifest), metadata["uid"], resource_version=int(metadata["resourceVersion"])
    )


def delete(
    resource: str,
    key: str,
    uid: str = "",
    *,
    grace_period_s: int | None = None,
    cause: str = "",
    message: str = "",
    resource_version: int = 0,
) -> Operation:
    return Operation(
        verb=Operation.DELETE,
        resource_version=resource_version,
        resource=resource,
        key=key,
        uid=uid,
        grace_period_s=grace_period_s,
        cause=cause,
        message=message,
    )
