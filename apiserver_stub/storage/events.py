"""Events: a bounded ring in memory, numbered apart from the store and lost on a restart.

Muster's own are recorded as tuples, and turned into manifests only when somebody reads them.
An event shares the fate of the store's writes around it: the store publishes it once they are durable,
or undoes it with them.
"""

from collections import deque
from collections.abc import Callable
from itertools import islice

import msgspec

from apiserver_stub.storage.stored import Change, Stored
from muster_core.model import errors, preempted
from muster_core.model.pod import Pod
from muster_core.model.resources import EVENTS, PODS, RESOURCES, Manifest, key_of
from muster_core.model.times import format_time
from muster_core.rpc.clock import Signal

MAX_EVENTS = 20_000
MAX_EVENT_BYTES = 16 * 1024
_WARNINGS = ("FailedScheduling",)


class Event(msgspec.Struct, frozen=True, gc=False):
    number: int
    time_s: float
    resource: str
    key: str
    uid: str
    reason: str
    detail: str  # the message; for Scheduled, only the node
    victim: Pod | None = None  # this and the next: for Preempted
    preemptor: str = ""


class Events:
    def __init__(self, on_event: Callable[[], None]) -> None:
        self._on_event = on_event
        self.version = 0
        self.durable_version = 0  # Watchers see nothing newer.
        self.published = Signal()
        self._ring: deque[Event | Change] = deque()  # a Change is a client's write
        self._written: dict[str, Change] = {}  # the last write by key, oldest first

    def record(self, time_s: float, resource: str, key: str, uid: str, reason: str, detail: str) -> None:
        self.version += 1
        self._ring.append(Event(self.version, time_s, resource, key, uid, reason, detail))
        self._on_event()

    def record_preemption(self, time_s: float, victim: Pod, preemptor: str, message: str) -> None:
        self.version += 1
        event = Event(
            self.version, time_s, PODS, victim.key, victim.uid, "Preempted", message, victim, preemptor
        )
        self._ring.append(event)
        self._on_event()

    def preemptions(self) -> list[Manifest]:
        """Muster's own Preempted events, without rendering the many others."""
        return [_render(item) for item in self._ring if isinstance(item, Event) and item.victim]

    def put(self, key: str, manifest: Manifest, *, deleted: bool = False) -> Stored:
        """A client's write."""
        version, old = self.version + 1, self.get(key)
        manifest["metadata"]["resourceVersion"] = str(version)
        data = msgspec.json.encode(manifest)
        if len(data) > MAX_EVENT_BYTES and not deleted:
            raise errors.too_large(MAX_EVENT_BYTES)
        change = Change(version, version, EVENTS, key, data, old.data if old else None, deleted, "")
        self.version = version
        self._ring.append(change)
        self._written.pop(key, None)
        self._written[key] = change
        if len(self._written) > MAX_EVENTS:
            del self._written[next(iter(self._written))]
        self._on_event()
        return Stored(version, version, manifest, data)

    def publish(self, version: int) -> None:
        """Shows watchers the events up to `version`. Only now do old ones make way for them."""
        if version > self.durable_version:
            self.durable_version = version
            for _ in range(version - self._forgotten - MAX_EVENTS):
                self._ring.popleft()
            self.published.notify()

    def undo(self, version: int) -> None:
        """Takes back the events after `version`, which were not published."""
        undone = [self._ring.pop() for _ in range(self.version - version)]
        self.version = version
        if any(isinstance(item, Change) for item in undone):
            writes = {item.key: item for item in self._ring if isinstance(item, Change)}
            self._written = dict(sorted(writes.items(), key=lambda write: write[1].version))

    def get(self, key: str) -> Stored | None:
        change = self._written.get(key)
        if change is None or change.version <= self._forgotten:
            try:
                place = int(key.rpartition(".")[2], 16) - self._forgotten - 1
            except ValueError:
                return None
            change = _as_change(self._ring[place]) if 0 <= place < len(self._ring) else None
        return _stored(change) if change and change.key == key and not change.deleted else None

    def objects(self, about: str = "") -> dict[str, Stored]:
        """By key, oldest first. Those about objects with another name than `about` may be left out."""
        found: dict[str, Change] = {}
        for item in self._ring:
            if isinstance(item, Change) or item.key.endswith(about):
                change = _as_change(item)
                found[change.key] = change
        return {key: _stored(change) for key, change in found.items() if not change.deleted}

    def manifests(self) -> list[Manifest]:
        return [stored.manifest for stored in self.objects().values()]

    def changes_after(self, version: int, limit: int) -> list[Change]:
        if not self._forgotten <= version <= self.durable_version:
            raise errors.expired(f"too old resource version: {version} ({self._forgotten})")
        start, count = version - self._forgotten, min(limit, self.durable_version - version)
        return [_as_change(item) for item in islice(self._ring, start, start + count)]

    @property
    def _forgotten(self) -> int:
        return self.version - len(self._ring)


def _stored(change: Change) -> Stored:
    return Stored(change.version, change.version, msgspec.json.decode(change.data), change.data)


def _as_change(item: Event | Change) -> Change:
    if isinstance(item, Change):
        return item
    manifest = _render(item)
    data = msgspec.json.encode(manifest)
    return Change(item.number, item.number, EVENTS, key_of(manifest), data, None, False, "")


def _render(event: Event) -> Manifest:
    namespace, _, name = event.key.rpartition("/")
    resource, time = RESOURCES[event.resource], format_time(event.time_s)
    message = (
        f"Successfully assigned {event.key} to {event.detail}"
        if event.reason == "Scheduled"
        else event.detail
    )
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{name}.{event.number:x}",
            "namespace": namespace or "default",
            "uid": f"{event.uid[:24]}{event.number:012x}",
            "resourceVersion": str(event.number),
            "creationTimestamp": time,
        }
        | ({"annotations": preempted.annotations(event.victim, event.preemptor)} if event.victim else {}),
        "involvedObject": {
            "apiVersion": resource.api_version(),
            "kind": resource.kind,
            "namespace": namespace,
            "name": name,
            "uid": event.uid,
        },
        "type": "Warning" if event.reason in _WARNINGS else "Normal",
        "reason": event.reason,
        "message": message,
        "source": {"component": "default-scheduler"},
        "reportingComponent": "default-scheduler",
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
