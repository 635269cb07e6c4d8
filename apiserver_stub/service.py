"""The API server component: the RPCs of proto/apiserver.proto over the registry and the store."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import msgspec

from apiserver_stub.commit.committer import Committer
from apiserver_stub.commit.spans import trace_rechecks, tracing_disk
from apiserver_stub.registry.bodies import decode_manifest
from apiserver_stub.registry.registry import Registry
from apiserver_stub.registry.status import status_changes
from apiserver_stub.storage.disk import Disk
from apiserver_stub.storage.index import StoreIndex
from apiserver_stub.storage.since_binding import since_binding
from apiserver_stub.storage.store import Origin, Store
from apiserver_stub.storage.stored import Stored
from apiserver_stub.storage.watches import Watches
from apiserver_stub.watch_pace import WatchPace
from muster_core.commit.recheck import Cluster
from muster_core.model import errors, resources
from muster_core.model.errors import ApiError
from muster_core.model.resources import ANY_CUSTOM, RESOURCES, is_custom, key_of, shard_of
from muster_core.model.state import SCHEDULING_RESOURCES
from muster_core.rpc import methods
from muster_core.rpc.batches import BATCH_BYTES
from muster_core.rpc.clock import now_s
from muster_core.rpc.generated import apiserver_pb2 as pb
from muster_core.rpc.plans import plans_of
from muster_core.rpc.shared_watch import Poll
from muster_core.rpc.transport import Context, Handlers

BUILT_IN_NAMESPACES = ("default", "kube-system")
MAX_RETURNED_BYTES = 256 * 2**20  # in the answer to one Write; further objects come as their identity alone
_IDENTITY = ("name", "namespace", "uid", "resourceVersion")
_MAX_OPEN_LISTS = 64
_VERBS = {number: name.lower() for name, number in pb.Operation.Verb.items()}
# Looking a value up on a generated class takes as long as a call.
_CREATE, _UPDATE, _PATCH, _STATUS, _EVICT, _APPLY = map(
    pb.Operation.Verb.Value, ("CREATE", "UPDATE", "PATCH", "STATUS", "EVICT", "APPLY")
)
_Listed = tuple[str, str, bytes]  # resource, key, JSON


class ApiServer:
    def __init__(self, context: Context, disk: Disk) -> None:
        config = context.config
        self._context = context
        self.index = StoreIndex()
        self.store = Store(
            disk,
            self.index.observe,
            window=config.api_server.watch_window,
            history=config.api_server.history,
            limit_bytes=config.api_server.storage_limit_mib * 2**20,
        )
        self.index.complete_after = self.store.version
        self.events = self.store.events
        self.registry = Registry(self.store, self.index, context.random, kubelets=config.node_agents > 0)
        self.committer = Committer(
            self.store,
            self.registry,
            Cluster(self.index, config.feature_gates),
            lambda writer, verb, resource, key: self.intercept(writer, verb, resource, key),
        )
        # Called with (writer, verb, resource, key) before each operation; a fault raises ApiError from it.
        self.intercept: Callable[[str, str, str, str], None] = lambda writer, verb, resource, key: None
        self.ready = False
        self.watch_pace = WatchPace()
        self._watches = Watches(self.store)
        self._open_lists: dict[str, tuple[list[_Listed], int, int]] = {}

    def handlers(self) -> Handlers:
        return {
            methods.LIST: self._list,
            methods.WATCH: self._watch,
            methods.WRITE: self._write,
            methods.COMMIT: self._commit,
            methods.FENCE: self._fence,
        }

    def inspect(self, topic: str, argument: str) -> Any:
        if topic == "since-binding":
            return since_binding(argument, self.store, self.index)
        if topic != "status":
            return None
        counts = {resource: len(objects) for resource, objects in self.store.objects.items() if objects}
        return {"version": self.store.durable_version, "objects": counts}

    async def run(self) -> None:
        self.store.begin(Origin(self._context.name, now_s()))
        for name in BUILT_IN_NAMESPACES:
            if name not in self.store.objects[resources.NAMESPACES]:
                manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
                self.registry.create(resources.NAMESPACES, manifest)
        self.ready = True
        await self.store.run()

    async def _write(self, request: pb.WriteRequest) -> pb.WriteResponse:
        store, response = self.store, pb.WriteResponse()
        origin = Origin(request.writer or "client", now_s())
        atomic, return_objects = request.atomic, request.return_objects
        returned_bytes = 0
        store.begin(origin)
        for index, operation in enumerate(request.operations[:]):
            if not atomic:
                store.begin(origin)
            try:
                stored, outcome = self._perform(origin.writer, operation)
                data = stored.data
            except ApiError as error:
                response.refusals.add(
                    index=index, code=error.code, reason=error.reason, message=error.message
                )
                data, outcome = b"", ""
                if atomic:
                    store.rollback()
                    del response.objects[:], response.outcomes[:]
                    break
            if return_objects:
                returned_bytes += len(data)
                response.objects.append(
                    _identity(data) if data and returned_bytes > MAX_RETURNED_BYTES else data
                )
                response.outcomes.append(outcome)
        response.version = store.version
        await store.durable()
        return response

    def _perform(self, writer: str, operation: pb.Operation) -> tuple[Stored, str]:
        registry, verb, resource, key = self.registry, operation.verb, operation.resource, operation.key
        if not (resource in RESOURCES or is_custom(resource)) or verb not in _VERBS:
            raise errors.bad_request(f"unknown resource {resource!r} or verb {verb}")
        self.intercept(writer, _VERBS[verb], resource, key)
        if verb == _CREATE:
            if resource == resources.PODS:
                return registry.create_pod(operation.body), "created"
            return registry.create(resource, decode_manifest(operation.body)), "created"
        if verb == _STATUS:
            body, uid = operation.body, operation.uid
            if resource == resources.PODS:
                return registry.set_pod_status(key, body, uid, if_unbound=operation.if_unbound), "configured"
            return registry.set_status(resource, key, status_changes(body), uid), "configured"
        if verb == _APPLY:
            return registry.apply(resource, decode_manifest(operation.body))
        if verb == _UPDATE:
            return registry.update(resource, key, decode_manifest(operation.body)), "configured"
        if verb == _PATCH:
            return registry.patch(resource, key, decode_manifest(operation.body), operation.uid), "configured"
        grace_s = operation.grace_period_s if operation.HasField("grace_period_s") else None
        if verb == _EVICT:
            return registry.evict(key, operation.uid, grace_s, message=operation.message), "deleted"
        cause, message = operation.cause, operation.message
        self.committer.check_deletion(key, cause)
        if operation.resource_version:
            registry.check_preconditions(resource, key, operation.uid, str(operation.resource_version))
        return registry.delete(resource, key, operation.uid, grace_s, cause=cause, message=message), "deleted"

    async def _commit(self, request: pb.CommitRequest) -> pb.CommitResponse:
        self.intercept(request.session, "commit", resources.PODS, "")
        plans, tracer = plans_of(request), self._context.tracer
        if tracer.on:
            trace_rechecks(tracer, plans)
        refusals = self.committer.commit(request.session, plans, now_s())
        claimed = {claim.resource for more in request.particulars for claim in more.claims}
        with tracing_disk(tracer, plans, refusals) if tracer.on else nullcontext():
            await self.store.durable()
        await self._context.checkpoint("before-commit-reply")
        version = self._relevant_version((*SCHEDULING_RESOURCES, *claimed))
        return pb.CommitResponse(refusals=refusals, version=version)

    async def _fence(self, request: pb.FenceRequest) -> pb.FenceResponse:
        self.committer.fenced.add(request.session)
        return pb.FenceResponse()

    async def _list(self, request: pb.ListRequest) -> pb.Changes:
        if request.continue_token:
            if request.continue_token not in self._open_lists:
                raise errors.expired("the continue token is too old: list again")
            remaining, version, relevant_version = self._open_lists.pop(request.continue_token)
        else:
            self._admit_read("list", request.selection)
            remaining, version = self._select(request.selection)[::-1], self.store.version
            await self.store.durable()
            relevant_version = min(version, self._relevant_version(request.selection.resources))
        page: list[_Listed] = []
        size = 0
        while remaining and size < BATCH_BYTES:
            page.append(remaining.pop())
            size += len(page[-1][2])
        token = self._context.random.randbytes(8).hex() if remaining else ""
        if remaining:
            self._open_lists[token] = (remaining, version, relevant_version)
            if len(self._open_lists) > _MAX_OPEN_LISTS:
                del self._open_lists[next(iter(self._open_lists))]
        return pb.Changes(
            resources=[item[0] for item in page],
            keys=[item[1] for item in page],
            objects=[item[2] for item in page],
            deleted=[False] * len(page),
            version=version,
            relevant_version=relevant_version,
            continue_token=token,
        )

    def _select(self, selection: pb.Selection) -> list[_Listed]:
        found: list[_Listed] = []
        pods, shard, shards = self.index.state.pods, selection.shard, selection.shards
        for resource in self._expanded(selection.resources):
            if resource == resources.EVENTS:
                found += [
                    (resource, key_of(item), msgspec.json.encode(item)) for item in self.events.manifests()
                ]
            for key, stored in self.store.objects.get(resource, {}).items():
                if shards and resource in (resources.PODS, resources.NODES):
                    node = pods[key].node if resource == resources.PODS else key
                    if not node or shard_of(node, shards) != shard:
                        continue
                found.append((resource, key, stored.data))
        return found

    async def _watch(self, request: pb.WatchRequest) -> pb.Changes:
        if delay_s := self.watch_pace.delay_s():
            await asyncio.sleep(delay_s)
        return await self._watches.answer(request, self._admit_read("watch", request.selection))

    def open_watch(self, request: pb.WatchRequest) -> Poll:
        return self._watches.share(request, self._admit_read("watch", request.selection))

    def _admit_read(self, verb: str, selection: pb.Selection) -> set[str]:
        wanted = selection.resources[:]
        for resource in wanted:
            if not (resource in RESOURCES or resource == ANY_CUSTOM or is_custom(resource)):
                raise errors.bad_request(f"unknown resource {resource!r}")
            self.intercept("", verb, resource, "")
        return set(wanted)

    def _relevant_version(self, selected: Sequence[str]) -> int:
        return max((self.store.last_durable.get(name, 0) for name in self._expanded(selected)), default=0)

    def _expanded(self, selected: Sequence[str]) -> Sequence[str]:
        if ANY_CUSTOM not in selected:
            return selected
        return list(dict.fromkeys([*selected, *filter(is_custom, self.store.objects)]))


def _identity(data: bytes) -> bytes:
    metadata = msgspec.json.decode(data)["metadata"]
    return msgspec.json.encode({"metadata": {name: metadata[name] for name in _IDENTITY if name in metadata}})
