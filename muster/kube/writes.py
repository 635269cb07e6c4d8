"""The writes that a scheduler makes, as Kubernetes' requests: bindings, status patches and deletions."""

import logging
from collections.abc import Callable, Container
from typing import Any

import msgspec

from muster.kube.budgets import PendingDisruptions
from muster.kube.events import Events
from muster.kube.pool import for_each
from muster.kube.reflector import watched_object
from muster.kube.rest import JSON, MERGE, STRATEGIC_MERGE, Rest, path_of
from muster.kube.view import View
from muster_core.model import errors
from muster_core.model.admission import to_version
from muster_core.model.amendment import NO_AMENDMENT, Amendment
from muster_core.model.errors import ApiError
from muster_core.model.patch import merge_patch
from muster_core.model.pod import BINDING, Pod
from muster_core.model.resources import PODS, RESOURCES, Manifest
from muster_core.model.state import NO_MEMBERS
from muster_core.model.times import format_time
from muster_core.rpc.clock import now_s
from muster_core.rpc.generated.apiserver_pb2 import Operation, WriteRequest, WriteResponse
from muster_core.rpc.transport import Unavailable

_OPERATIONS_AT_ONCE = 32
_Admit = Callable[[Pod, str], None]  # given a pod and the cause, it may raise ApiError

log = logging.getLogger(__name__)


class Writes:
    def __init__(
        self,
        rest: Rest,
        view: View,
        events: Events,
        disruptions: PendingDisruptions,
        names: Container[str],
        active: Callable[[], bool],
    ) -> None:
        """`names` are our scheduler's. Nothing is sent unless `active` says that no other copy is."""
        self._disruptions, self._names = disruptions, names
        self._rest, self._view, self._events, self._active = rest, view, events, active

    def is_ours(self, pod: Pod) -> bool:
        return pod.shape.scheduler_name in self._names

    def is_our_group(self, group: str) -> bool:
        state = self._view.state
        return all(
            self.is_ours(pod) for key in state.subtree(group) for pod in state.members.get(key, NO_MEMBERS)
        )

    async def write(self, admit_deletion: _Admit, request: WriteRequest) -> WriteResponse:
        response = WriteResponse()

        async def perform(index: int) -> None:
            operation = request.operations[index]
            try:
                await self._perform(operation, admit_deletion)
            except ApiError as error:
                if error.code in (400, 403, 422):
                    log.warning("a write to %s %s was refused: %s", operation.resource, operation.key, error)
                response.refusals.add(index=index, code=error.code, reason=error.reason, message=str(error))

        await for_each(range(len(request.operations)), perform, _OPERATIONS_AT_ONCE)
        return response

    async def bind(self, pod: Pod, node: str, mark: str, amendment: Amendment = NO_AMENDMENT) -> None:
        if amendment.tolerations and (changes := amendment.spec_changes(self._manifest(PODS, pod.key))):
            await self._send(
                "PATCH", PODS, pod.key, "", {"metadata": {"uid": pod.uid}, "spec": changes}, MERGE
            )
        # A later copy compares these numbers, so they are the server's: our versions start again from 0.
        mark = mark and f"{mark}@{self._view.revision}"
        annotations = amendment.annotations | ({BINDING: mark} if mark else {})
        metadata = {"name": pod.name, "uid": pod.uid} | ({"annotations": annotations} if annotations else {})
        target = {"kind": "Node", "name": node}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
        await self._send("POST", PODS, pod.key, "/binding", binding)

    async def patch_status(self, resource: str, key: str, status: Manifest, precondition: Manifest) -> int:
        """`status` is as for Operation.STATUS. Returns the new resourceVersion."""
        known = self._conditions(resource, key)
        conditions = [_condition_patch(item, known.get(item["type"])) for item in status["conditions"]]
        patch = {"metadata": precondition, "status": status | {"conditions": conditions}}
        patch = to_version(RESOURCES[resource], patch, self._view.api_versions[resource])
        answer = await self._send("PATCH", resource, key, "/status", patch, STRATEGIC_MERGE)
        return int(watched_object(msgspec.Raw(answer)).resource_version)

    async def patch_object(self, resource: str, key: str, patch: Manifest, resource_version: int) -> int:
        """A merge patch of that version, of either the status or the rest. Returns the new version."""
        body = patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": str(resource_version)}}
        answer = await self._send("PATCH", resource, key, "/status" if "status" in patch else "", body, MERGE)
        return int(watched_object(msgspec.Raw(answer)).resource_version)

    async def disrupt(self, pod: Pod, cause: str, message: str) -> None:
        """Says why, then deletes. A pod that has gone already is no error."""
        condition = {"type": "DisruptionTarget", "status": "True", "reason": cause, "message": message}
        self._disruptions.add(pod)
        try:
            await self.patch_status(PODS, pod.key, {"conditions": [condition]}, {"uid": pod.uid})
            await self._send("DELETE", PODS, pod.key, "", {"preconditions": {"uid": pod.uid}})
        except ApiError as error:
            if error.code not in (404, 409) and "metadata.uid" not in error.message:
                self._disruptions.remove(pod)
                raise

    async def _perform(self, operation: Operation, admit_deletion: _Admit) -> None:
        resource, key = operation.resource, operation.key
        pod = self._view.pod(key, operation.uid) if resource == PODS else None
        if key not in self._view.objects.get(resource, ()) or (resource == PODS and pod is None):
            raise errors.not_found(resource, key)
        if not (self.is_our_group(f"{resource}/{key}") if pod is None else self.is_ours(pod)):
            # Whatever asked for it. A preemption does not come this way.
            raise errors.not_found(f"{resource} of this scheduler", key)
        if operation.verb == Operation.STATUS:
            if not (operation.if_unbound and pod is not None and pod.node):
                await self._set_status(operation, pod)
        elif operation.verb == Operation.DELETE and pod is not None:
            admit_deletion(pod, operation.cause)
            log.info("deleting pod %s: %s", key, operation.message)
            await self.disrupt(pod, operation.cause, operation.message)
        elif operation.verb == Operation.PATCH and pod is not None:
            patch = merge_patch(msgspec.json.decode(operation.body), {"metadata": {"uid": pod.uid}})
            await self._send("PATCH", PODS, key, "", patch, MERGE)
        else:
            raise errors.bad_request(
                "on a real cluster, Muster only sets statuses, and patches or deletes pods"
            )

    async def _set_status(self, operation: Operation, pod: Pod | None) -> None:
        """Judged on our view, so it is written only if the object is still as we saw it."""
        resource, key, status = operation.resource, operation.key, msgspec.json.decode(operation.body)
        first = status["conditions"][0]
        known = self._conditions(resource, key).get(first["type"], {})
        if first["type"].endswith("InitiallyScheduled") and known.get("status") == "True":
            return
        seen = self._view.resource_versions[f"{resource}/{key}"]
        try:
            await self.patch_status(resource, key, status, {"uid": operation.uid, "resourceVersion": seen})
        except ApiError as error:
            if error.code == 409 and self._uid(resource, key) == operation.uid:
                raise ApiError(503, "ServiceUnavailable", "the watch is behind: try again") from None
            raise
        if pod is not None and first["type"] == "PodScheduled":
            self._events.record(pod, "FailedScheduling", first["message"])

    def _manifest(self, resource: str, key: str) -> Manifest:
        manifest: Manifest = msgspec.json.decode(self._view.objects[resource].get(key, b"{}"))
        return manifest

    def _uid(self, resource: str, key: str) -> str:
        return str(self._manifest(resource, key).get("metadata", {}).get("uid"))

    def _conditions(self, resource: str, key: str) -> dict[str, Manifest]:
        status = self._manifest(resource, key).get("status") or {}
        return {item["type"]: item for item in status.get("conditions") or ()}

    async def _send(
        self, method: str, resource: str, key: str, subresource: str, body: Any, content_type: str = JSON
    ) -> bytes:
        path = path_of(RESOURCES[resource], self._view.api_versions[resource], key) + subresource
        try:
            return await self._rest.request(method, path, body, content_type, only_while=self._active)
        except ApiError as error:
            if error.code == 401:  # The credentials are being renewed, and the write is worth repeating.
                raise Unavailable(error.message) from None
            raise


def _condition_patch(condition: Manifest, old: Manifest | None) -> Manifest:
    if condition["status"] is None:
        return {"type": condition["type"], "$patch": "delete"}
    since = old.get("lastTransitionTime") if old and old.get("status") == condition["status"] else None
    return {"lastTransitionTime": since or format_time(now_s())} | condition
