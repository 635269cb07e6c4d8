"""Kubernetes' verbs over the store. Call `store.begin` first. A verb that raises has written nothing."""

from collections.abc import Callable
from random import Random

import msgspec

from apiserver_stub.custom.kinds import CustomKinds
from apiserver_stub.registry.admission import Admission
from apiserver_stub.registry.admission_cache import AdmissionCache, split_new_pod
from apiserver_stub.registry.bodies import decode_manifest
from apiserver_stub.registry.nodes import completed_status_patch, tainted_by_conditions
from apiserver_stub.registry.owners import link_owners
from apiserver_stub.registry.status import PodStatuses, merge_status, revised, status_changes
from apiserver_stub.registry.termination import Termination
from apiserver_stub.storage.index import StoreIndex
from apiserver_stub.storage.pod_json import as_deleted, with_status
from apiserver_stub.storage.store import Store
from apiserver_stub.storage.stored import Stored
from muster_core.model import errors, resources
from muster_core.model.admission import admit_status, to_storage
from muster_core.model.admission.meta import generated_name
from muster_core.model.json_search import mentioning
from muster_core.model.patch import merge_patch
from muster_core.model.pod import GROUP_STATUS, progress_of
from muster_core.model.resources import (
    DEFINITIONS,
    NAMESPACES,
    NODES,
    PODS,
    RESOURCES,
    Manifest,
)
from muster_core.model.state import GROUP_RESOURCES
from muster_core.model.times import format_time
from muster_core.model.uids import marked_as_local

DEFAULT_GRACE_PERIOD_S = 30
_LASTING_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
_SERVER_FIELDS = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generation")
_NAME_LETTERS = bytes(b"bcdfghjklmnpqrstvwxz2456789"[byte % 27] for byte in range(256))
_NAME_ATTEMPTS = 8
_TERMINATING = {
    "conditions": [{"type": "Terminating", "status": "True", "reason": "InstanceDeletionInProgress"}]
}
_mentions_finalizers = mentioning("finalizers")

# Given the old object, if any, and the admitted one, whose metadata it may change. It may raise ApiError.
Amend = Callable[[Manifest | None, Manifest], None]


class Registry:
    def __init__(self, store: Store, index: StoreIndex, random: Random, *, kubelets: bool) -> None:
        self._store = store
        self._index = index
        self.kinds = CustomKinds(store.objects[DEFINITIONS])
        self._events = store.events
        self._random = random
        self._kubelets = kubelets
        self._last_status: tuple[object, Manifest] = (None, {})
        self._pod_statuses = PodStatuses()
        self._admission_cache = AdmissionCache()
        self._admitted_under = 0
        self._admission = Admission(store, index, self.kinds)
        self._termination = Termination(store)

    def get(self, resource: str, key: str, uid: str = "") -> Stored:
        stored = self.find(resource, key)
        if stored is None:
            raise errors.not_found(resource, key.rpartition("/")[2])
        if uid and uid != (actual := stored.uid):
            why = f"Precondition failed: UID in precondition: {uid}, UID in object meta: {actual}"
            raise errors.conflict(resource, key.rpartition("/")[2], why)
        return stored

    def key_for(self, resource: str, manifest: Manifest) -> str:
        """Fills in the namespace and a generated name, in place, and returns the key."""
        metadata = manifest.get("metadata")
        if not isinstance(metadata, dict):
            if metadata is not None:
                raise errors.bad_request("metadata must be an object")
            metadata = manifest["metadata"] = {}
        if self.kinds.resource(resource).namespaced:
            metadata["namespace"] = namespace = metadata.get("namespace") or "default"
            prefix = f"{namespace}/"
        else:
            metadata.pop("namespace", None)
            prefix = ""
        if not metadata.get("name") and isinstance(stem := metadata.get("generateName"), str) and stem:
            for _ in range(_NAME_ATTEMPTS):
                metadata["name"] = self._new_name(stem)
                if self.find(resource, prefix + metadata["name"]) is None:
                    break
        return f"{prefix}{metadata.get('name') or ''}"

    def create(self, resource: str, manifest: Manifest, amend: Amend | None = None) -> Stored:
        """Takes ownership of `manifest`."""
        store = self._store
        key = self.key_for(resource, manifest)
        manifest = self._admission.create(resource, manifest)
        metadata = manifest["metadata"]
        if namespace := metadata.get("namespace"):
            home = store.objects[NAMESPACES].get(namespace)
            if home is None:
                raise errors.not_found(NAMESPACES, namespace)
            if "deletionTimestamp" in home.manifest["metadata"]:
                why = f"unable to create new content in namespace {namespace} because it is being terminated"
                raise errors.forbidden(resource, metadata["name"], why)
        if self.find(resource, key) is not None:
            raise errors.already_exists(resource, metadata["name"])
        if namespace and (why := self._admission.objection(resource, manifest)):
            raise errors.forbidden(resource, metadata["name"], why)
        uid = self._new_uid()
        metadata["uid"] = uid if resource in resources.MODELLED else marked_as_local(uid)
        metadata["creationTimestamp"] = store.timestamp
        metadata["generation"] = 1
        if resource == NODES and self._kubelets:
            manifest = tainted_by_conditions(manifest)
        if amend:
            amend(None, manifest)
        return self._put(resource, key, manifest, "create")

    def create_pod(
        self, body: bytes, namespace: str = "", decode: Callable[[bytes], Manifest] = decode_manifest
    ) -> Stored:
        """`create` for a pod's JSON, through the admission cache.

        `decode` is called only if the cache cannot help. It may depend on `namespace`, and on nothing else.
        """
        store, cache = self._store, self._admission_cache
        if self._admitted_under != self._index.admission_changes:
            self._admitted_under = self._index.admission_changes
            cache.clear()
        new = split_new_pod(body, namespace)
        admitted = None if new is None else cache.entries.get(new.cache_key)
        if new is None or admitted is None:
            stored = self.create(PODS, decode(body))
            assert stored.pod is not None
            if new is not None and stored.pod.namespace not in self._index.resource_quotas.by_namespace:
                cache.remember(new, stored)
            return stored
        template = admitted.template
        name = new.name or (admitted.generate_name and self._new_name(admitted.generate_name))
        if not name or f"{template.namespace}/{name}" in store.objects[PODS]:
            return self.create(PODS, decode(body))
        uid, version = self._new_uid(), store.version + 1
        stored = template.copy(name, new.labels, new.group_name, new.claims, uid, store.timestamp, version)
        assert stored.pod is not None
        store.append(PODS, stored.pod.key, None, stored, "create", stored.pod.node)
        return stored

    def update(
        self,
        resource: str,
        key: str,
        manifest: Manifest,
        subresource: str = "",
        *,
        and_status: bool = False,
        amend: Amend | None = None,
    ) -> Stored:
        """Replaces an object, its status, or both. Returns the stored object itself if nothing changes."""
        given = manifest.get("metadata")
        if not isinstance(given, dict):
            raise errors.bad_request("metadata must be an object")
        stored = self.get(resource, key, given.get("uid") or "")
        before = stored.manifest
        old = before["metadata"]
        _check_version(resource, old, given.get("resourceVersion"))
        manifest = revised(manifest)
        if self.key_for(resource, manifest) != key:
            raise errors.bad_request(f"the name and namespace of the object do not match {key}")
        status = manifest.get("status")
        manifest = self._admission.update(resource, before, manifest, subresource)
        if and_status:
            manifest = self._admission.update(resource, manifest, manifest | {"status": status}, "status")
            if resource == NODES and self._kubelets:
                manifest = tainted_by_conditions(manifest)
        if amend:
            amend(before, manifest)
        if manifest == before:
            return stored
        if resource == PODS:
            self._check_phase(key, manifest["status"]["phase"])
        if resource in RESOURCES and manifest.get("spec") != before.get("spec"):
            manifest["metadata"]["generation"] = old.get("generation", 0) + 1
        verb = "status" if subresource else "update"
        return self._put(
            resource, key, manifest, verb, deleted=self._termination.may_go(resource, key, manifest)
        )

    def patch(self, resource: str, key: str, patch: Manifest, uid: str = "") -> Stored:
        """Unlike a patch through REST, it reaches the status too."""
        old = self.get(resource, key, uid).manifest
        if resource == NODES and isinstance(patch.get("status"), dict):
            patch = patch | {"status": completed_status_patch(old, patch["status"])}
        has_status = patch.get("status") is not None and self.kinds.resource(resource).has_status
        return self.update(resource, key, merge_patch(old, patch), and_status=has_status)

    def apply(self, resource: str, manifest: Manifest) -> tuple[Stored, str]:
        """Creates the object or merges into it. Also says which: created, configured or unchanged."""
        key = self.key_for(resource, manifest)
        link_owners(manifest["metadata"], self.kinds, self.find)
        custom = self.kinds.find(resource)
        if custom and (unknown := custom.unknown_fields(manifest)):  # They would be dropped unseen.
            raise errors.bad_request(f'{custom.resource.kind} "{key[:320]}": {", ".join(unknown)}')
        old = self.find(resource, key)
        if old is None:
            return self.create(resource, manifest), "created"
        patch = revised(manifest if custom else to_storage(RESOURCES[resource], manifest))
        for field in (*_SERVER_FIELDS, "resourceVersion"):
            patch["metadata"].pop(field, None)
        if resource != NODES and self.kinds.resource(resource).has_status:
            patch.pop(
                "status", None
            )  # It is this cluster's to report. Only a node is declared by its status.
        stored = self.patch(resource, key, patch)
        return stored, "unchanged" if stored.version == old.version else "configured"

    def set_status(self, resource: str, key: str, changes: Manifest, uid: str = "") -> Stored:
        """The components' quick way to report on anything but a pod: see `merge_status`."""
        stored = self.get(resource, key, uid)
        manifest = stored.manifest
        if "resourceVersion" in changes:
            changes = dict(changes)
            _check_version(resource, manifest["metadata"], changes.pop("resourceVersion"))
        if resource not in RESOURCES or resource == DEFINITIONS:
            # A custom kind's status may be anything, so it is checked as the changes were.
            checked = status_changes(msgspec.json.encode(manifest.get("status") or {}))
            merged = merge_status(checked, changes, self._store.timestamp)
            subresource = "status" if self.kinds.resource(resource).has_status else ""
            return self.update(resource, key, manifest | {"status": merged}, subresource)
        old = manifest.get("status") if RESOURCES[resource].has_status else None
        # Objects that were alike and get the same report in the same second share the result.
        inputs = (resource, old, changes, self._store.timestamp)
        if inputs != self._last_status[0]:
            merged = merge_status(old, changes, self._store.timestamp)
            self._last_status = (
                inputs,
                admit_status(RESOURCES[resource], manifest["metadata"]["name"], merged),
            )
        status = self._last_status[1]
        if status == old:
            return stored
        progress = GROUP_STATUS if resource in GROUP_RESOURCES else ""
        return self._store.put(resource, key, revised(manifest, status=status), "status", progress=progress)

    def set_pod_status(self, key: str, changes: bytes, uid: str = "", *, if_unbound: bool = False) -> Stored:
        old = self.get(PODS, key, uid)
        assert old.pod is not None
        return old if if_unbound and old.pod.node else self.advance_pod(old, changes, "status")

    def advance_pod(self, old: Stored, changes: bytes, verb: str, node: str = "") -> Stored:
        """Merges JSON into a pod's status and, given a node, binds it."""
        store, pod = self._store, old.pod
        assert pod is not None
        status, failure = self._pod_statuses.merge(pod, old.status, changes, store.timestamp)
        if status.data == old.status and not node:
            return old
        if status.phase != pod.phase:
            self._check_phase(pod.key, status.phase)
        if failure is not None:
            self._events.record(store.origin.time_s, PODS, pod.key, pod.uid, "FailedScheduling", failure)
        stored = with_status(old, store.version + 1, status, node)
        assert stored.pod is not None
        # Watchers need the names of a pod's claims, which progress does not carry.
        progress = "" if status.names_claims else progress_of(stored.pod, status.scheduled_at if node else "")
        store.append(PODS, pod.key, old, stored, verb, stored.pod.node, progress)
        return stored

    def check_preconditions(self, resource: str, key: str, uid: str, version: str) -> None:
        """Those of a deletion. An empty one always holds."""
        actual = str(self.get(resource, key, uid).version)
        if version and version != actual:
            why = f"Precondition failed: ResourceVersion in precondition: {version}, in record: {actual}"
            raise errors.conflict(resource, key.rpartition("/")[2], why)

    def delete(
        self,
        resource: str,
        key: str,
        uid: str = "",
        grace_period_s: int | None = None,
        *,
        cause: str = "",
        message: str = "",
        verb: str = "delete",
        finalizer: str = "",
    ) -> Stored:
        """Removes the object, or marks it while finalizers or a kubelet still have work to do.

        `finalizer` is added first: it tells the garbage collector what to do with dependents.
        """
        store, stored = self._store, self.get(resource, key, uid)
        grace_s = self._grace_period_s(stored, grace_period_s) if stored.pod else 0
        if stored.pod and not (
            grace_s or cause or finalizer or stored.pod.deletion or _mentions_finalizers(stored.data)
        ):
            last = as_deleted(stored, store.version + 1, store.timestamp)
            store.append(PODS, key, stored, last, verb, stored.pod.node, deleted=True)
            self._termination.left_namespace(stored.pod.shape.namespace)
            return last
        manifest, time_s = revised(stored.manifest), store.origin.time_s
        metadata = manifest["metadata"]
        if "deletionTimestamp" in metadata and grace_s >= metadata["deletionGracePeriodSeconds"]:
            return stored
        if resource == NAMESPACES:
            self._empty_namespace(key)
            manifest["status"] = {"phase": "Terminating"}
        elif resource == DEFINITIONS:
            for object_key in self._termination.defined_objects(key).copy():
                self.delete(key, object_key)
            manifest["status"] = merge_status(manifest["status"], _TERMINATING, store.timestamp)
        elif finalizer and resource != resources.EVENTS and finalizer not in metadata.get("finalizers", ()):
            metadata["finalizers"] = [*metadata.get("finalizers", ()), finalizer]
        if cause and resource == PODS:
            condition = {"type": "DisruptionTarget", "status": "True", "reason": cause, "message": message}
            manifest["status"] = merge_status(
                manifest.get("status"), {"conditions": [condition]}, self._store.timestamp
            )
        metadata["deletionTimestamp"] = format_time(time_s + grace_s)
        metadata["deletionGracePeriodSeconds"] = grace_s
        return self._put(
            resource, key, manifest, verb, deleted=self._termination.may_go(resource, key, manifest)
        )

    def evict(
        self, key: str, uid: str = "", grace_period_s: int | None = None, *, message: str = ""
    ) -> Stored:
        """Deletes a pod unless a disruption budget forbids it."""
        self.get(PODS, key, uid)
        state = self._index.state
        pod = state.pods[key]
        if pod.holds_room and not pod.deletion:
            for name in state.budgets.covering(pod):
                if state.budgets.count(name).disruptions_allowed == 0:
                    text = "Cannot evict pod as it would violate the pod's disruption budget."
                    cause = {"reason": "DisruptionBudget", "message": f"{name} allows no disruption"}
                    raise errors.ApiError(429, "TooManyRequests", text, {"causes": [cause]})
        message = message or "Eviction API: evicting"
        return self.delete(PODS, key, uid, grace_period_s, cause="EvictionByEvictionAPI", message=message)

    def _new_name(self, stem: str) -> str:
        letters = self._random.getrandbits(40).to_bytes(5).translate(_NAME_LETTERS)
        return generated_name(stem, letters.decode())

    def _new_uid(self) -> str:
        digits = self._random.getrandbits(120).to_bytes(15).hex()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"

    def find(self, resource: str, key: str) -> Stored | None:
        if resource == resources.EVENTS:
            return self._events.get(key)
        objects = self._store.objects.get(resource)
        return objects.get(key) if objects else None

    def _put(
        self, resource: str, key: str, manifest: Manifest, verb: str, *, deleted: bool = False
    ) -> Stored:
        if resource == resources.EVENTS:
            return self._events.put(key, manifest, deleted=deleted)
        stored = self._store.put(resource, key, manifest, verb, deleted=deleted)
        if deleted and (namespace := manifest["metadata"].get("namespace")):
            self._termination.left_namespace(namespace)
        if deleted and resource not in RESOURCES:
            self._termination.left_definition(resource)
        return stored

    def _empty_namespace(self, namespace: str) -> None:
        if namespace in _LASTING_NAMESPACES:
            raise errors.forbidden(NAMESPACES, namespace, "this namespace may not be deleted")
        for resource, key in self._termination.contents(namespace):
            self.delete(resource, key)

    def _check_phase(self, key: str, phase: str) -> None:
        """A pod that has ended gave up its room, so it can never run again."""
        pod = self._index.state.pods[key]
        if pod.finished and phase != pod.phase:
            raise errors.conflict(PODS, pod.name, f"the pod has already {pod.phase.lower()}")

    def _grace_period_s(self, stored: Stored, requested_s: int | None) -> int:
        pod = stored.pod
        if not (self._kubelets and pod and pod.holds_room and pod.node in self._index.state.nodes):
            return 0  # No kubelet would ever confirm the deletion.
        if requested_s is None:
            requested_s = stored.manifest["spec"].get("terminationGracePeriodSeconds")
        return DEFAULT_GRACE_PERIOD_S if requested_s is None else min(max(requested_s, 0), 2**31)


def _check_version(resource: str, metadata: Manifest, expected: object) -> None:
    if expected not in (None, "", metadata["resourceVersion"]):
        why = "the object has been modified; please apply your changes to the latest version and try again"
        raise errors.conflict(resource, metadata["name"], why)
