"""Kubernetes' verbs over the store. Call `store.begin` first; a verb that raises ApiError has written nothing."""

from random import Random

from apiserver_stub.events import Events
from apiserver_stub.ledger import Ledger
from apiserver_stub.status import merge_status, revised
from apiserver_stub.store import Store, Stored
from kubemodel import errors, resources
from kubemodel.admission import admit_create, admit_update, to_storage
from kubemodel.patch import merge_patch
from kubemodel.resources import RESOURCES, Manifest
from kubemodel.times import format_time

DEFAULT_GRACE_PERIOD_S = 30
_SERVER_FIELDS = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generation")
_NAME_LETTERS = bytes(b"bcdfghjklmnpqrstvwxz2456789"[byte % 27] for byte in range(256))
_NAME_ATTEMPTS = 8


class Registry:
    def __init__(
        self, store: Store, ledger: Ledger, events: Events, random: Random, *, kubelets: bool
    ) -> None:
        self._store = store
        self._ledger = ledger
        self._events = events
        self._random = random
        self._kubelets = kubelets

    def get(self, resource: str, key: str, uid: str = "") -> Stored:
        stored = self._store.objects[resource].get(key)
        name = key.rpartition("/")[2]
        if stored is None:
            raise errors.not_found(resource, name)
        if uid and uid != (actual := stored.manifest["metadata"]["uid"]):
            why = f"Precondition failed: UID in precondition: {uid}, UID in object meta: {actual}"
            raise errors.conflict(resource, name, why)
        return stored

    def key_for(self, resource: str, manifest: Manifest) -> str:
        """Fills in the namespace and a generated name, in place, and returns the key."""
        metadata = manifest.get("metadata")
        if not isinstance(metadata, dict):
            if metadata is not None:
                raise errors.bad_request("metadata must be an object")
            metadata = manifest["metadata"] = {}
        if RESOURCES[resource].namespaced:
            metadata["namespace"] = namespace = metadata.get("namespace") or "default"
            prefix = f"{namespace}/"
        else:
            metadata.pop("namespace", None)
            prefix = ""
        if not metadata.get("name") and isinstance(stem := metadata.get("generateName"), str) and stem:
            for _ in range(_NAME_ATTEMPTS):
                metadata["name"] = stem[:58] + self._random.randbytes(5).translate(_NAME_LETTERS).decode()
                if prefix + metadata["name"] not in self._store.objects[resource]:
                    break
        return f"{prefix}{metadata.get('name') or ''}"

    def create(self, resource: str, manifest: Manifest) -> Stored:
        """Takes ownership of `manifest`."""
        store = self._store
        key = self.key_for(resource, manifest)
        classes = store.objects[resources.PRIORITY_CLASSES]
        manifest = admit_create(
            RESOURCES[resource],
            manifest,
            {name: item.manifest for name, item in classes.items()} if classes else {},
        )
        metadata = manifest["metadata"]
        namespace = metadata.get("namespace")
        if namespace and namespace not in store.objects[resources.NAMESPACES]:
            raise errors.not_found(resources.NAMESPACES, namespace)
        if key in store.objects[resource]:
            raise errors.already_exists(resource, metadata["name"])
        digits = self._random.randbytes(15).hex()
        metadata["uid"] = f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"
        metadata["creationTimestamp"] = format_time(store.origin.time_s)
        metadata["generation"] = 1
        metadata.pop("deletionTimestamp", None)
        metadata.pop("deletionGracePeriodSeconds", None)
        return store.put(resource, key, manifest, "create")

    def update(self, resource: str, key: str, manifest: Manifest, subresource: str = "") -> Stored:
        """Replaces an object, or only its status. Returns the stored object itself if nothing changes."""
        given = manifest.get("metadata")
        if not isinstance(given, dict):
            raise errors.bad_request("metadata must be an object")
        stored = self.get(resource, key, given.get("uid") or "")
        old = stored.manifest["metadata"]
        if given.get("resourceVersion") not in (None, "", old["resourceVersion"]):
            why = (
                "the object has been modified; please apply your changes to the latest version and try again"
            )
            raise errors.conflict(resource, old["name"], why)
        manifest = revised(manifest)
        if self.key_for(resource, manifest) != key:
            raise errors.bad_request(f"the name and namespace of the object do not match {key}")
        manifest = revised(admit_update(RESOURCES[resource], stored.manifest, manifest, subresource))
        metadata = manifest["metadata"]
        for field in (*_SERVER_FIELDS, "resourceVersion"):
            if field in old:
                metadata[field] = old[field]
            else:
                metadata.pop(field, None)
        if manifest == stored.manifest:
            return stored
        if manifest.get("spec") != stored.manifest.get("spec"):
            metadata["generation"] += 1
        gone = metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
        return self._store.put(resource, key, manifest, "status" if subresource else "update", deleted=gone)

    def patch(self, resource: str, key: str, patch: Manifest, uid: str = "") -> Stored:
        return self.update(resource, key, merge_patch(self.get(resource, key, uid).manifest, patch))

    def apply(self, resource: str, manifest: Manifest) -> tuple[Stored, str]:
        """Creates the object or merges into it. Also says which: created, configured or unchanged."""
        key = self.key_for(resource, manifest)
        old = self._store.objects[resource].get(key)
        if old is None:
            return self.create(resource, manifest), "created"
        patch = revised(to_storage(RESOURCES[resource], manifest))
        for field in (*_SERVER_FIELDS, "resourceVersion"):
            patch["metadata"].pop(field, None)
        stored = self.patch(resource, key, patch)
        return stored, "unchanged" if stored is old else "configured"

    def set_status(
        self, resource: str, key: str, changes: Manifest, uid: str = "", *, if_unbound: bool = False
    ) -> Stored:
        """The components' quick way to report. Only what watchers rely on is validated."""
        stored = self.get(resource, key, uid)
        manifest, time_s = stored.manifest, self._store.origin.time_s
        if if_unbound and manifest["spec"].get("nodeName"):
            return stored
        status = merge_status(manifest.get("status"), changes, format_time(time_s))
        if status == manifest.get("status"):
            return stored
        if resource == resources.PODS:
            pod = self._ledger.state.pods[key]
            if pod.finished and status.get("phase") != pod.phase:
                raise errors.conflict(resource, pod.name, f"the pod has already {pod.phase.lower()}")
            for condition in changes.get("conditions") or ():
                if condition["type"] == "PodScheduled" and condition.get("status") == "False":
                    message = condition.get("message") or ""
                    self._events.record(time_s, resource, key, pod.uid, "FailedScheduling", message)
        return self._store.put(resource, key, revised(manifest, status=status), "status")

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
    ) -> Stored:
        """Removes the object, or marks it while finalizers or a kubelet still have work to do."""
        stored = self.get(resource, key, uid)
        manifest, time_s = revised(stored.manifest), self._store.origin.time_s
        metadata = manifest["metadata"]
        grace_s = self._grace_period_s(key, manifest, grace_period_s) if resource == resources.PODS else 0
        if "deletionTimestamp" in metadata and grace_s >= metadata["deletionGracePeriodSeconds"]:
            return stored
        if cause and resource == resources.PODS:
            condition = {"type": "DisruptionTarget", "status": "True", "reason": cause, "message": message}
            manifest["status"] = merge_status(
                manifest.get("status"), {"conditions": [condition]}, format_time(time_s)
            )
        metadata["deletionTimestamp"] = format_time(time_s + grace_s)
        metadata["deletionGracePeriodSeconds"] = grace_s
        gone = grace_s == 0 and not metadata.get("finalizers")
        return self._store.put(resource, key, manifest, verb, deleted=gone)

    def evict(
        self, key: str, uid: str = "", grace_period_s: int | None = None, *, message: str = ""
    ) -> Stored:
        """Deletes a pod unless a disruption budget forbids it."""
        self.get(resources.PODS, key, uid)
        state = self._ledger.state
        pod = state.pods[key]
        if pod.holds_room and not pod.deletion:
            for budget in state.budgets.values():
                if budget.covers(pod) and budget.tally(state.pods.values()).disruptions_allowed == 0:
                    text = "Cannot evict pod as it would violate the pod's disruption budget."
                    raise errors.ApiError(429, "TooManyRequests", text)
        message = message or "Eviction API: evicting"
        return self.delete(
            resources.PODS, key, uid, grace_period_s, cause="EvictionByEvictionAPI", message=message
        )

    def _grace_period_s(self, key: str, manifest: Manifest, requested_s: int | None) -> int:
        pod = self._ledger.state.pods[key]
        if not (self._kubelets and pod.holds_room and pod.node in self._ledger.state.nodes):
            return 0  # No kubelet would ever confirm the deletion.
        if requested_s is None:
            requested_s = manifest["spec"].get("terminationGracePeriodSeconds")
        return DEFAULT_GRACE_PERIOD_S if requested_s is None else min(max(requested_s, 0), 2**31)
