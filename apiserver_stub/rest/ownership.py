"""Which REST writes are recorded in managedFields, and for which manager.

A record is kept from an object's first server-side apply. It is kept from its creation if the kind is
custom, or if the client names a field manager and the object is no pod.
"""

from apiserver_stub.apply.managers import APPLY, UPDATE, Manager, Write
from apiserver_stub.registry.registry import Amend
from apiserver_stub.rest.custom import CustomEndpoint
from apiserver_stub.rest.request import Call
from muster_core.model.resources import Manifest


def write_of(call: Call, operation: str, now: str) -> Write:
    endpoint = call.endpoint
    manager = Manager(call.option("fieldManager") or call.writer, operation, call.subresource)
    return Write(manager, endpoint.api_version, endpoint.layout, endpoint.resource.has_status, now)


def record_create(call: Call, given: Manifest, now: str) -> Amend | None:
    wanted = isinstance(call.endpoint, CustomEndpoint) or call.option("fieldManager")
    return _record_update(call, given, now) if wanted else None


def record_update(call: Call, old: Manifest, given: Manifest, now: str) -> Amend | None:
    wanted = old["metadata"].get("managedFields") or given["metadata"].get("managedFields")
    return _record_update(call, given, now) if wanted else None


def _record_update(call: Call, given: Manifest, now: str) -> Amend:
    write, outward = write_of(call, UPDATE, now), call.endpoint.outward
    offered = given["metadata"].get("managedFields")

    def amend(old: Manifest | None, new: Manifest) -> None:
        _set(new, write.after_update(outward(old) if old else {}, outward(new), offered))

    return amend


def record_apply(call: Call, live: Manifest, applied: Manifest, now: str) -> Amend:
    write, outward = write_of(call, APPLY, now), call.endpoint.outward

    def amend(old: Manifest | None, new: Manifest) -> None:
        _set(new, write.after_apply(live, outward(new), applied, force=call.flag("force")))

    return amend


def _set(manifest: Manifest, record: list[Manifest]) -> None:
    if record:
        manifest["metadata"]["managedFields"] = record
    else:
        manifest["metadata"].pop("managedFields", None)
