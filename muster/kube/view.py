"""The cluster as its watches have shown it so far, in one ordered log with versions of our own."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

import msgspec

from muster.kube.reflector import WatchedObject
from muster.kube.trimming import trim
from muster_core.commit.index import ClusterIndex
from muster_core.model import errors
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.resources import PODS, RESOURCES
from muster_core.model.state import GROUP_RESOURCES, SCHEDULING_RESOURCES
from muster_core.rpc.clock import Signal
from muster_core.rpc.informer import Change

log = logging.getLogger(__name__)


class View:
    def __init__(self, window: int, resources: Sequence[str] = SCHEDULING_RESOURCES) -> None:
        """A reader that falls more than `window` changes behind must list again."""
        self._log: deque[Change] = deque(maxlen=window)
        self.version = 0
        self.changed = Signal()
        self.objects: dict[str, dict[str, bytes]] = {resource: {} for resource in resources}
        self.api_versions: dict[str, str] = {}  # of the resources that have been listed
        self.index = ClusterIndex()
        self.state = self.index.state
        self.resource_versions: dict[str, str] = {}  # the server's, by "<resource>/<key>"
        self.revision = 0  # the newest resourceVersion of a pod, which is etcd's revision and so only grows
        # By resource. Given the key and the trimmed object, each returns what readers are to see.
        self.rewrites: dict[str, Callable[[str, bytes], bytes]] = {}
        self._originals: dict[tuple[str, str], bytes] = {}  # of the objects that were rewritten

    @property
    def synced(self) -> bool:
        return len(self.api_versions) == len(self.objects)

    def changes_after(self, version: int) -> list[Change]:
        if not 0 <= self.version - version <= len(self._log):
            raise errors.expired(f"version {version} is too old: list again")
        return list(islice(reversed(self._log), self.version - version))[::-1]

    def pod(self, key: str, uid: str) -> Pod | None:
        pod = self.state.pods.get(key)
        return pod if pod is not None and pod.uid == uid else None

    def replace(self, resource: str, api_version: str, listed: list[WatchedObject]) -> None:
        self.api_versions[resource] = api_version
        present = {one.key for one in listed}
        for key in [key for key in self.objects[resource] if key not in present]:
            self._store(resource, key, None)
        self.update(resource, listed)

    def update(self, resource: str, seen: list[WatchedObject]) -> None:
        kind, api_version = RESOURCES[resource], self.api_versions[resource]
        for key, resource_version, data, deleted in seen:
            self.resource_versions[f"{resource}/{key}"] = resource_version
            if resource == PODS:
                self.revision = max(self.revision, int(resource_version))
            try:
                self._store(resource, key, None if deleted else trim(kind, api_version, data))
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                # A loose CRD or a newer server may admit it. One such object must not stop all scheduling.
                log.warning("ignoring %s %s, which Muster cannot read: %r", resource, key, error)
                self._store(resource, key, None)
        self.changed.notify()

    def refresh(self, resource: str, key: str) -> None:
        """For when one of `rewrites` has a new answer for an object."""
        if key in self.objects[resource]:
            self._store(resource, key, self._originals.get((resource, key)) or self.objects[resource][key])
            self.changed.notify()

    def _rewritten(self, resource: str, key: str, original: bytes | None) -> bytes | None:
        self._originals.pop((resource, key), None)
        if original is None:
            return None
        data = self.rewrites[resource](key, original)
        if data != original:
            self._originals[resource, key] = original
        return data

    def _store(self, resource: str, key: str, data: bytes | None) -> None:
        if resource in self.rewrites:
            data = self._rewritten(resource, key, data)
        name, objects = f"{resource}/{key}", self.objects[resource]
        old = objects.get(key)
        if data is None:
            self.resource_versions.pop(name, None)
        if data == old:
            return
        if resource == PODS:
            self.index.set_pod(key, None if data is None else decode_pod(data), self.version + 1)
        else:
            self.index.set_object(
                resource, key, None if data is None else _checked(resource, data), self.version + 1
            )
        self.version += 1
        self._log.append((resource, key, data or objects[key], data is None))
        if data is None:
            del objects[key]
        else:
            objects[key] = data


def _checked(resource: str, data: bytes) -> dict[str, object]:
    """Nothing but its CRD, which is the cluster's own, vouches for the numbers of a PodGroup."""
    manifest: dict[str, object] = msgspec.json.decode(data)
    if resource in GROUP_RESOURCES:
        msgspec.convert(manifest.get("spec") or {}, _GroupNumbers)
    return manifest


class _GroupNumbers(msgspec.Struct):
    minMember: int | None = None
    scheduleTimeoutSeconds: int | None = None
