"""Kubernetes' verbs over the store. Call `store.begin` first. A verb that raises has written nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

from apiserver_stub.events import Events
from apiserver_stub.ledger import Ledger
from apiserver_stub.status import merge_status, revised
from apiserver_stub.store import Store, Stored
from kubemodel import errors, resources
from kubemodel.admission import admit_create, admit_status, admit_update, to_storage
from kubemodel.patch import merge_patch
from kubemodel.resources import RESOURCES, Manifest
from kubemodel.times import format_time

DEFAULT_GRACE_PERIOD_S = 30
_LASTING_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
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
        self._last_status: tuple[object, Manifest] = (None, {})
        self._dry = False
        self._holdouts: dict[str, list[tuple[str, str]]] = {}  # by terminating namespace: what was last in it

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        """Takes back whatever the block writes. The block must not await."""
        mark, self._dry = self._store.version, True
        try:
            yield
        finally:
            self._dry = False
            self._store.undo(mark)

    def get(self, resource: str, key: str, uid: str = "") -> Stored:
        stored = self._find(resource, key)
        if stored is None:
            raise errors.not_found(resource, key.rpartition("/")[2])
        if uid and uid != (actual := stored.manifest["metadata"]["uid"]):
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
        if RESOURCES[resource].namespaced:
            metadata["namespace"] = namespace = metadata.get("namespace") or "default"
            prefix = f"{namespace}/"
        else:
            metadata.pop("namespace", None)
            prefix = ""
        if not metadata.get("name") and isinstance(stem := metadata.get("generateName"), str) and stem:
            for _ in range(_NAME_ATTEMPTS):
                metadata["name"] = stem[:58] + self._random.randbytes(5).translate(_NAME_LETTERS).decode()
                if self._find(resource, prefix + metadata["name"]) is None:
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
        if namespace := metadata.get("namespace"):
            home = store.objects[resources.NAMESPACES].get(namespace)
            if home is None:
                raise errors.not_found(resources.NAMESPACES, namespace)
            if "deletionTimestamp" in home.manifest["metadata"]:
                why = f"unable to create new content in namespace {namespace} because it is being terminated"
                raise errors.forbidden(resource, metadata["name"], why)
        if self._find(resource, key) is not None:
            raise errors.already_exists(resource, metadata["name"])
        digits = self._random.randbytes(15).hex()
        metadata["uid"] = f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"
        metadata["creationTimestamp"] = store.timestamp
        metadata["generation"] = 1
        return self._put(resource, key, manifest, "create")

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
        manifest = admit_update(RESOURCES[resource], stored.manifest, manifest, subresource)
        if manifest == stored.manifest:
            return stored
        if resource == resources.PODS:
            self._check_phase(key, manifest["status"])
        if manifest.get("spec") != stored.manifest.get("spec"):
            manifest["metadata"]["generation"] = old.get("generation", 0) + 1
        verb = "status" if subresource else "update"
        return self._put(resource, key, manifest, verb, deleted=self._may_go(resource, key, manifest))

    def patch(self, resource: str, key: str, patch: Manifest, uid: str = "") -> Stored:
        return self.update(resource, key, merge_patch(self.get(resource, key, uid).manifest, patch))

    def apply(self, resource: str, manifest: Manifest) -> tuple[Stored, str]:
        """Creates the object or merges into it. Also says which: created, configured or unchanged."""
        key = self.key_for(resource, manifest)
        old = self._find(resource, key)
        if old is None:
            return self.create(resource, manifest), "created"
        patch = revised(to_storage(RESOURCES[resource], manifest))
        for field in (*_SERVER_FIELDS, "resourceVersion"):
            patch["metadata"].pop(field, None)
        stored = self.patch(resource, key, patch)
        return stored, "unchanged" if stored.version == old.version else "configured"

    def set_status(
        self, resource: str, key: str, changes: Manifest, uid: str = "", *, if_unbound: bool = False
    ) -> Stored:
        """The components' quick way to report: see `merge_status`."""
        stored = self.get(resource, key, uid)
        manifest, time_s = stored.manifest, self._store.origin.time_s
        if if_unbound and resource == resources.PODS and manifest["spec"].get("nodeName"):
            return stored
        old = manifest.get("status") if RESOURCES[resource].has_status else None
        # Pods that were alike and get the same report in the same second share the result.
        inputs = (resource, old, changes, self._store.timestamp)
        if inputs != self._last_status[0]:
            merged = merge_status(old, changes, self._store.timestamp)
            self._last_status = (inputs, admit_status(RESOURCES[resource], manifest, merged))
        status = self._last_status[1]
        if status == old:
            return stored
        if resource == resources.PODS:
            self._check_phase(key, status)
            for condition in changes.get("conditions") or ():
                if condition["type"] == "PodScheduled" and condition.get("status") == "False":
                    message = condition.get("message") or ""
                    uid = manifest["metadata"]["uid"]
                    self._events.record(time_s, resource, key, uid, "FailedScheduling", message)
        return self._store.put(
            resource, key, revised(manifest, status=status), "status", progress=resource == resources.PODS
        )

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
        stored = self.get(resource, key, uid)
        manifest, time_s = revised(stored.manifest), self._store.origin.time_s
        metadata = manifest["metadata"]
        grace_s = self._grace_period_s(key, manifest, grace_period_s) if resource == resources.PODS else 0
        if "deletionTimestamp" in metadata and grace_s >= metadata["deletionGracePeriodSeconds"]:
            return stored
        if resource == resources.NAMESPACES:
            self._empty_namespace(key)
            manifest["status"] = {"phase": "Terminating"}
        elif finalizer and resource != resources.EVENTS and finalizer not in metadata.get("finalizers", ()):
            metadata["finalizers"] = [*metadata.get("finalizers", ()), finalizer]
        if cause and resource == resources.PODS:
            condition = {"type": "DisruptionTarget", "status": "True", "reason": cause, "message": message}
            manifest["status"] = merge_status(
                manifest.get("status"), {"conditions": [condition]}, self._store.timestamp
            )
        metadata["deletionTimestamp"] = format_time(time_s + grace_s)
        metadata["deletionGracePeriodSeconds"] = grace_s
        return self._put(resource, key, manifest, verb, deleted=self._may_go(resource, key, manifest))

    def evict(
        self, key: str, uid: str = "", grace_period_s: int | None = None, *, message: str = ""
    ) -> Stored:
        """Deletes a pod unless a disruption budget forbids it."""
        self.get(resources.PODS, key, uid)
        state = self._ledger.state
        pod = state.pods[key]
        if pod.holds_room and not pod.deletion:
            for name, budget in state.budgets.items():
                if budget.covers(pod) and budget.tally(state.pods.values()).disruptions_allowed == 0:
                    text = "Cannot evict pod as it would violate the pod's disruption budget."
                    cause = {"reason": "DisruptionBudget", "message": f"{name} allows no disruption"}
                    raise errors.ApiError(429, "TooManyRequests", text, {"causes": [cause]})
        message = message or "Eviction API: evicting"
        return self.delete(
            resources.PODS, key, uid, grace_period_s, cause="EvictionByEvictionAPI", message=message
        )

    def _find(self, resource: str, key: str) -> Stored | None:
        return (
            self._events.get(key) if resource == resources.EVENTS else self._store.objects[resource].get(key)
        )

    def _put(
        self, resource: str, key: str, manifest: Manifest, verb: str, *, deleted: bool = False
    ) -> Stored:
        if resource == resources.EVENTS:
            return self._events.put(key, manifest, deleted=deleted, keep=not self._dry)
        stored = self._store.put(resource, key, manifest, verb, deleted=deleted)
        if deleted and (namespace := manifest["metadata"].get("namespace")):
            home = self._store.objects[resources.NAMESPACES][namespace].manifest
            if self._may_go(resources.NAMESPACES, namespace, home):
                self._store.put(resources.NAMESPACES, namespace, revised(home), "delete", deleted=True)
        return stored

    def _may_go(self, resource: str, key: str, manifest: Manifest) -> bool:
        metadata = manifest["metadata"]
        if metadata.get("deletionGracePeriodSeconds") != 0 or metadata.get("finalizers"):
            return False
        return resource != resources.NAMESPACES or self._is_empty(key)

    def _empty_namespace(self, namespace: str) -> None:
        if namespace in _LASTING_NAMESPACES:
            raise errors.forbidden(resources.NAMESPACES, namespace, "this namespace may not be deleted")
        for resource, key in self._contents(namespace):
            self.delete(resource, key)

    def _is_empty(self, namespace: str) -> bool:
        """Asked after each removal from a terminating namespace, so it avoids searching every time."""
        holdouts = self._holdouts.pop(namespace, [])
        while holdouts and holdouts[-1][1] not in self._store.objects[holdouts[-1][0]]:
            holdouts.pop()
        if holdouts := holdouts or self._contents(namespace):
            self._holdouts[namespace] = holdouts
        return not holdouts

    def _contents(self, namespace: str) -> list[tuple[str, str]]:
        prefix, stored = f"{namespace}/", self._store.objects.items()
        return [(resource, key) for resource, objects in stored for key in objects if key.startswith(prefix)]

    def _check_phase(self, key: str, status: Manifest) -> None:
        """A pod that has ended gave up its room, so it can never run again."""
        pod = self._ledger.state.pods[key]
        if pod.finished and status["phase"] != pod.phase:
            raise errors.conflict(resources.PODS, pod.name, f"the pod has already {pod.phase.lower()}")

    def _grace_period_s(self, key: str, manifest: Manifest, requested_s: int | None) -> int:
        pod = self._ledger.state.pods[key]
        if not (self._kubelets and pod.holds_room and pod.node in self._ledger.state.nodes):
            return 0  # No kubelet would ever confirm the deletion.
        if requested_s is None:
            requested_s = manifest["spec"].get("terminationGracePeriodSeconds")
        return DEFAULT_GRACE_PERIOD_S if requested_s is None else min(max(requested_s, 0), 2**31)
