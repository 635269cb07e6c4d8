"""Create, update, patch and delete, and the binding and eviction subresources."""

from collections.abc import Awaitable

import msgspec
from aiohttp import web

from apiserver_stub.apply.managers import APPLY
from apiserver_stub.apply.merge import unfit
from apiserver_stub.registry.bodies import decode_manifest
from apiserver_stub.registry.registry import Amend
from apiserver_stub.rest.catalog import ENDPOINTS
from apiserver_stub.rest.containers import without_containers
from apiserver_stub.rest.created import created
from apiserver_stub.rest.custom import CustomEndpoint
from apiserver_stub.rest.ownership import record_apply, record_create, record_update, write_of
from apiserver_stub.rest.patches import APPLY_PATCH, check_patch_type, invalid_patch, patched
from apiserver_stub.rest.reads import as_json, as_object, reply_list, select
from apiserver_stub.rest.request import Call, not_allowed, reply, status, with_warnings
from apiserver_stub.rest.selection import Selection
from apiserver_stub.rest.unknown_fields import Known, complaints, load_known_fields
from apiserver_stub.service import ApiServer
from apiserver_stub.storage.store import Origin, Store
from apiserver_stub.storage.stored import Stored
from muster_core.model import errors, resources
from muster_core.model.admission import admit_options
from muster_core.model.admission.options import (
    APPLY_OPTIONS,
    BINDING,
    DELETE_OPTIONS,
    EVICTION,
    VERSIONED,
    WRITE_OPTIONS,
)
from muster_core.model.caveats import caveats, pod_caveats
from muster_core.model.errors import ApiError
from muster_core.model.resources import Manifest, key_of
from muster_core.rpc.clock import now_s

# Deleting any other kind answers with a Status, once the object is gone.
_RETURNED_WHEN_DELETED = (resources.PODS, resources.SERVICES, resources.NAMESPACES, resources.DEFINITIONS)
_FINALIZERS = {"Orphan": "orphan", "Foreground": "foregroundDeletion"}


class _FieldCheck:
    """Refuses unknown fields or warns of them, as `fieldValidation` asks. Without it they pass, unless
    the kind is custom: that drops them, with a warning.
    """

    def __init__(self, call: Call, known: Known) -> None:
        self._call = call
        self._known = known
        self._found: list[str] = []
        self._manifest: Manifest = {}

    @staticmethod
    def is_asked_by(call: Call) -> bool:
        return call.option("fieldValidation") in ("Strict", "Warn") or _is_apply(call)

    @classmethod
    async def asked_by(cls, call: Call) -> "_FieldCheck":
        if not cls.is_asked_by(call):
            return cls(call, {})
        if isinstance(call.endpoint, CustomEndpoint):  # Its schema has the rest.
            known = await load_known_fields(ENDPOINTS["api/v1"][resources.CONFIG_MAPS])
            return cls(call, {"metadata": known["metadata"]})
        return cls(call, await load_known_fields(call.endpoint))

    def check(self, manifest: Manifest, before: Manifest) -> None:
        self._manifest = manifest
        endpoint, self._found = self._call.endpoint, []
        if isinstance(endpoint, CustomEndpoint):
            if self._call.option("fieldValidation") != "Ignore" or _is_apply(self._call):
                self._found = endpoint.defined.unknown_fields(manifest)
            manifest = {"metadata": manifest["metadata"]}
        if self._known:
            self._found += complaints(self._known, manifest, before)
        if self._found and _is_apply(self._call):
            raise unfit(", ".join(self._found))
        if self._found and self._call.option("fieldValidation") == "Strict":
            kind, version = self._call.endpoint.resource.kind, self._call.endpoint.version
            why = f"strict decoding error: {', '.join(self._found)}"
            raise errors.bad_request(f'{kind} in version "{version}" cannot be handled as a {kind}: {why}')

    def warn(self, response: web.Response) -> web.Response:
        """Once the write is admitted. A PUT or PATCH is warned of only if it asks, as people's tools do."""
        call = self._call
        if call.request.method == "POST" or (self._known and not call.subresource):
            self._found += caveats(call.endpoint.resource, self._manifest)
        if isinstance(call.endpoint, CustomEndpoint):
            self._found += call.endpoint.deprecation
        return with_warnings(response, self._found)


class _Transaction:
    """The block must not await. Even a refusal waits for the disk, as it may rest on an unsaved write."""

    def __init__(self, store: Store, writer: str, dry_run: bool) -> None:
        self._store = store
        self._writer = writer
        self._dry_run = dry_run

    async def __aenter__(self) -> None:
        self._store.begin(Origin(self._writer, now_s()))

    async def __aexit__(self, *exception: object) -> None:
        if self._dry_run:
            self._store.rollback()
        await self._store.durable()


class Writes:
    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._registry = server.registry

    def create(self, call: Call) -> Awaitable[web.StreamResponse]:
        plain = call.namespace and call.sends_json and not _FieldCheck.is_asked_by(call)
        return (
            self._create_pod(call) if plain and call.endpoint.stored == resources.PODS else self._create(call)
        )

    async def _create(self, call: Call) -> web.Response:
        if call.endpoint.resource.namespaced and not call.namespace:
            raise not_allowed()
        manifest, fields = _addressed(call, await call.body()), await _FieldCheck.asked_by(call)
        async with self._transaction(call, "create"):
            fields.check(manifest, {})
            if call.endpoint.stored == resources.PODS:
                stored = self._registry.create_pod(msgspec.json.encode(manifest))
            else:
                amend = record_create(call, manifest, self._server.store.timestamp)
                stored = self._registry.create(call.endpoint.stored, call.endpoint.inward(manifest), amend)
        return fields.warn(reply(as_object(call, stored), 201))

    async def _create_pod(self, call: Call) -> web.StreamResponse:
        """`create` for the commonest request of all. A pod that is like an earlier one is never decoded."""
        body = await call.data()
        async with self._transaction(call, "create"):
            stored = self._registry.create_pod(
                body, call.namespace, lambda body: _addressed(call, decode_manifest(body))
            )
        if warnings := pod_caveats(stored.data):
            return with_warnings(reply(as_object(call, stored), 201), warnings)
        return created(call.request, as_json(call, stored))

    async def update(self, call: Call) -> web.Response:
        manifest, fields = _addressed(call, await call.body()), await _FieldCheck.asked_by(call)
        async with self._transaction(call, call.subresource or "update"):
            if isinstance(call.endpoint, CustomEndpoint) or call.endpoint.stored == resources.DEFINITIONS:
                self._registry.get(call.endpoint.stored, call.key)
                admit_options(call.endpoint.kind, VERSIONED, manifest)
            stored = self._replace(call, manifest, fields)
        return fields.warn(reply(as_object(call, stored)))

    async def patch(self, call: Call) -> web.Response:
        endpoint, body, fields = call.endpoint, await call.data(), await _FieldCheck.asked_by(call)
        check_patch_type(endpoint, call.request.content_type)
        async with self._transaction(call, call.subresource or "patch"):
            current = endpoint.outward(self._registry.get(endpoint.stored, call.key).manifest)
            manifest = _addressed(call, patched(endpoint, current, call.request.content_type, body))
            try:
                stored = self._replace(call, manifest, fields)
            except ApiError as error:
                # A patch that gives a field the wrong type or name is invalid to Kubernetes, not malformed.
                raise invalid_patch(error.message) if error.code == 400 else error from None
        return fields.warn(reply(as_object(call, stored)))

    async def apply(self, call: Call) -> web.Response:
        """Server-side apply."""
        endpoint, store = call.endpoint, self._server.store
        admit_options("PatchOptions", APPLY_OPTIONS, {"fieldManager": call.option("fieldManager")})
        applied, fields = _as_applied(call, await call.configuration()), await _FieldCheck.asked_by(call)
        async with self._transaction(call, call.subresource or "patch"):
            old = self._registry.find(endpoint.stored, call.key)
            if old is None and call.subresource:
                raise errors.not_found(endpoint.stored, call.name)
            if old is None and applied["metadata"].get("uid"):
                raise errors.conflict(
                    endpoint.stored, call.name, "uid mismatch: no existing object was found"
                )
            live = endpoint.outward(old.manifest) if old else {}
            fields.check(applied, live)
            write = write_of(call, APPLY, store.timestamp)
            manifest = write.applied_to(live, applied)
            manifest = decode_manifest(msgspec.json.encode(manifest))  # a copy, within the limits of a body
            amend = record_apply(call, live, applied, store.timestamp)
            try:
                if old is None:
                    stored = self._registry.create(endpoint.stored, endpoint.inward(manifest), amend)
                else:
                    stored = self._update(call, old.manifest, manifest, amend)
            except ApiError as error:
                reasons = [cause["reason"] for cause in error.details.get("causes", ())]
                if error.code == 400 or "FieldValueTypeInvalid" in reasons:
                    raise unfit(error.message) from None
                if error.code == 422:  # As in Kubernetes, a conflict is told first.
                    write.after_apply(live, manifest, applied, force=call.flag("force"))
                raise
        return fields.warn(reply(as_object(call, stored), 200 if old else 201))

    async def scale(self, call: Call) -> web.Response:
        endpoint, media_type, is_patch = (
            call.endpoint,
            call.request.content_type,
            call.request.method == "PATCH",
        )
        assert endpoint.scale is not None
        if is_patch:
            check_patch_type(endpoint, media_type)
        body = await (call.data() if is_patch else call.body())
        async with self._transaction(call, "patch" if is_patch else "update"):
            old = endpoint.outward(self._registry.get(endpoint.stored, call.key).manifest)
            wanted = (
                patched(endpoint, endpoint.scale.of(old), media_type, body)
                if isinstance(body, bytes)
                else body
            )
            manifest = endpoint.scale.written(old, _named(call, wanted))
            amend = record_update(call, old, manifest, self._server.store.timestamp)
            stored = self._registry.update(endpoint.stored, call.key, manifest, amend=amend)
        return reply(endpoint.scale.of(endpoint.outward(stored.manifest)))

    async def delete(self, call: Call) -> web.Response:
        resource, options = call.endpoint.resource, await _delete_options(call)
        async with self._transaction(call, "delete", options):
            stored = self._delete(call, call.key, options)
        metadata = stored.manifest["metadata"]
        if resource.name in _RETURNED_WHEN_DELETED or metadata.get("finalizers"):
            return reply(as_object(call, stored))
        details = {
            "name": call.name,
            "group": resource.group,
            "kind": resource.plural,
            "uid": metadata["uid"],
        }
        return reply(status(200, details=details))

    async def delete_collection(self, call: Call) -> web.StreamResponse:
        resource = call.endpoint.resource
        if resource.name == resources.NAMESPACES or (resource.namespaced and not call.namespace):
            raise not_allowed()
        options = await _delete_options(call)
        if options.get("preconditions"):
            raise errors.bad_request("preconditions cannot be set when deleting a collection")
        async with self._transaction(call, "delete", options):
            found = select(self._server, call, Selection(call))
            deleted = [self._delete(call, key_of(item.manifest), options) for item in found]
        return await reply_list(call, deleted, {}, tabular=False)

    async def bind(self, call: Call) -> web.Response:
        binding = admit_options("Binding", BINDING, _named(call, await call.body()))
        metadata = binding["metadata"]
        async with self._transaction(call, "bind"):
            node, uid = binding["target"]["name"], metadata.get("uid", "")
            self._server.committer.bind(call.key, node, uid, metadata.get("annotations"))
        return reply(status(201), 201)

    async def evict(self, call: Call) -> web.Response:
        options = admit_options("Eviction", EVICTION, _named(call, await call.body()))["deleteOptions"]
        async with self._transaction(call, "evict", options):
            self._check_preconditions(call, call.key, options)
            self._registry.evict(call.key, grace_period_s=options.get("gracePeriodSeconds"))
        return reply(status(201), 201)

    def _transaction(self, call: Call, verb: str, options: Manifest | None = None) -> _Transaction:
        call.wants_table()
        dry_run = _asks_dry_run(call) or bool(options and options.get("dryRun"))
        self._server.intercept(
            writer := call.writer, verb, call.endpoint.stored, call.key if call.name else ""
        )
        self._server.watch_pace.note_write()
        return _Transaction(self._server.store, writer, dry_run)

    def _replace(self, call: Call, manifest: Manifest, fields: _FieldCheck) -> Stored:
        endpoint = call.endpoint
        old = self._registry.get(endpoint.stored, call.key).manifest
        fields.check(manifest, endpoint.outward(old))
        return self._update(
            call, old, manifest, record_update(call, old, manifest, self._server.store.timestamp)
        )

    def _update(self, call: Call, old: Manifest, manifest: Manifest, amend: Amend | None) -> Stored:
        resource = call.endpoint.stored
        manifest = (
            without_containers(manifest, old)
            if resource == resources.PODS
            else call.endpoint.inward(manifest)
        )
        return self._registry.update(resource, call.key, manifest, call.subresource, amend=amend)

    def _delete(self, call: Call, key: str, options: Manifest) -> Stored:
        self._check_preconditions(call, key, options)
        policy = "Orphan" if options.get("orphanDependents") else options.get("propagationPolicy", "")
        grace_s, finalizer = options.get("gracePeriodSeconds"), _FINALIZERS.get(policy, "")
        return self._registry.delete(call.endpoint.stored, key, "", grace_s, finalizer=finalizer)

    def _check_preconditions(self, call: Call, key: str, options: Manifest) -> None:
        wanted = options.get("preconditions", {})
        uid, version = wanted.get("uid", ""), wanted.get("resourceVersion", "")
        self._registry.check_preconditions(call.endpoint.stored, key, uid, version)


def _asks_dry_run(call: Call) -> bool:
    """Also checks the other options of a write."""
    if not call.request.query_string:
        return False
    query = {
        "dryRun": call.request.query.getall("dryRun", []),
        "fieldValidation": call.option("fieldValidation"),
        "fieldManager": call.option("fieldManager"),
        "force": call.option("force") if call.request.method == "PATCH" and not _is_apply(call) else "",
    }
    return bool(admit_options("Options", WRITE_OPTIONS, query)["dryRun"])


async def _delete_options(call: Call) -> Manifest:
    from_query = {
        "gracePeriodSeconds": call.number("gracePeriodSeconds"),
        "propagationPolicy": call.option("propagationPolicy"),
        "orphanDependents": call.flag("orphanDependents"),
    }
    return admit_options("DeleteOptions", DELETE_OPTIONS, from_query | await call.body(optional=True))


def _is_apply(call: Call) -> bool:
    return call.request.method == "PATCH" and call.request.content_type == APPLY_PATCH


def _as_applied(call: Call, manifest: Manifest) -> Manifest:
    if not (manifest.get("apiVersion") and manifest.get("kind")):
        raise errors.bad_request("an applied configuration must have an apiVersion and a kind")
    manifest = _addressed(call, manifest)
    if manifest["metadata"].get("managedFields") is not None:
        raise errors.bad_request("metadata.managedFields must be nil")
    return manifest


def _addressed(call: Call, manifest: Manifest) -> Manifest:
    """The body of a write, checked against its path."""
    expected = {"apiVersion": call.endpoint.api_version, "kind": call.endpoint.resource.kind}
    for field, value in expected.items():
        if (given := manifest.get(field) or value) != value:
            raise errors.bad_request(f"the {field} in the data ({str(given)[:64]}) does not match {value}")
    return _named(call, manifest) | expected


def _named(call: Call, manifest: Manifest) -> Manifest:
    metadata = manifest.get("metadata")
    if metadata is None:
        metadata = {}
    elif not isinstance(metadata, dict):
        raise errors.bad_request("metadata must be an object")
    if call.name and (name := metadata.get("name")) != call.name:
        why = f"the name of the object ({str(name)[:253]}) does not match the one on the URL ({call.name})"
        raise errors.bad_request(why)
    if call.namespace:
        if (metadata.get("namespace") or call.namespace) != call.namespace:
            why = "the namespace of the provided object does not match the namespace sent on the request"
            raise errors.bad_request(why)
        metadata = metadata | {"namespace": call.namespace}
    return manifest | {"metadata": metadata}
