"""The objects, and one ordered log of the writes to them.

A write takes effect in memory at once, so that the next request sees it, and reaches the disk with
the next batch. Nobody outside may learn of it before that: answer only after `durable`. Until then
it can be taken back, and whatever follows from it goes too: its events, and what the observer noted.
"""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from apiserver_stub.storage.disk import Batch, Disk, Row
from apiserver_stub.storage.events import Events
from apiserver_stub.storage.log import Log
from apiserver_stub.storage.pod_json import stored_pod
from apiserver_stub.storage.stored import Change, Stored
from muster_core.commit.index import Undo
from muster_core.model import errors
from muster_core.model.pod import Progress
from muster_core.model.resources import LEASES, NAMESPACES, NODES, PODS, RESOURCES, SECRETS, Manifest, key_of
from muster_core.model.secrets import redacted
from muster_core.model.times import format_time
from muster_core.rpc.clock import Signal

MAX_STORED_BYTES = 8 * 2**20  # of one object, which merges could otherwise grow without end
_SMALL_GROWTH_BYTES = 1024  # a taint or a condition
_NEVER_REFUSED = (LEASES, NAMESPACES)  # for lack of storage: components create them as they start

_encode = msgspec.json.Encoder().encode


class Origin(msgspec.Struct, frozen=True, gc=False):
    """Who makes a transaction, and when."""

    writer: str
    time_s: float
    plan: tuple[str, int] | None = None  # the entry and its snapshot version


# Told of each write: the resource, the key, the object now (None if gone), the writer, the progress.
# A write is taken back by telling of the old object with no writer, and then calling the write's Undo.
Observer = Callable[[str, str, Stored | None, str, Progress], Undo | None]
# A write on its way to the disk, with the old object, the row id and the verb.
_Unwritten = tuple[Change, Stored | None, int, str, Origin, Undo | None]


class Store:
    def __init__(
        self, disk: Disk, observer: Observer, *, window: int, history: bool, limit_bytes: int
    ) -> None:
        self._disk = disk
        self._observer = observer
        self._limit_bytes = limit_bytes
        self._bytes = 0  # of all objects' JSON
        self._history = history
        self.objects: dict[str, dict[str, Stored]] = {resource: {} for resource in RESOURCES}
        self.version, rows = disk.load()
        for row_id, resource, data in rows:
            manifest = msgspec.json.decode(data)
            version = int(manifest["metadata"]["resourceVersion"])
            if resource == PODS:
                self._restore(resource, key_of(manifest), stored_pod(row_id, version, manifest))
            else:
                self._restore(resource, key_of(manifest), Stored(row_id, version, manifest, data))
        self.durable_version = self.version
        self.last_durable = dict.fromkeys(self.objects, self.version)
        self.published = Signal()
        self._log = Log(self.version, window)
        self._unwritten: list[_Unwritten] = []
        self._dirty = Signal()
        self._waiters: list[asyncio.Future[None]] = []  # for the unwritten changes
        self._writing: list[asyncio.Future[None]] | None = None  # for the batch on its way to disk
        self.events = Events(self._dirty.notify)
        self._batched_events = 0  # the last event that is durable, or goes with the batch on its way
        self.after_undo: list[Callable[[], None]] = []  # for caches that may rest on an undone write
        self._transaction = self.version + 1
        self._events_before = 0  # the last event before the transaction
        self.origin = Origin("", 0.0)
        self.timestamp = format_time(0.0)  # of the origin

    def begin(self, origin: Origin) -> None:
        """Starts a transaction, which lasts until the next."""
        if origin.time_s != self.origin.time_s and int(origin.time_s) != int(self.origin.time_s):
            self.timestamp = format_time(origin.time_s)
        self.origin = origin
        self._transaction = self.version + 1
        self._events_before = self.events.version

    def put(
        self,
        resource: str,
        key: str,
        manifest: Manifest,
        verb: str,
        *,
        deleted: bool = False,
        progress: str = "",
    ) -> Stored:
        """Writes an object or its deletion. `manifest` and its metadata must be the caller's own copies."""
        version, old = self.version + 1, self.objects.setdefault(resource, {}).get(key)
        manifest["metadata"]["resourceVersion"] = str(version)
        row_id = version if old is None else old.id
        if resource == PODS:
            stored = stored_pod(row_id, version, manifest, deleted=deleted)
            node = manifest["spec"].get("nodeName") or ""
        else:
            stored = Stored(row_id, version, manifest, _encode(manifest))
            node = key if resource == NODES else ""
        self.append(resource, key, old, stored, verb, node, progress, deleted)
        return stored

    def append(
        self,
        resource: str,
        key: str,
        old: Stored | None,
        stored: Stored,
        verb: str,
        node: str,
        progress: str = "",
        deleted: bool = False,
    ) -> None:
        """Writes what already has the next version. `old` is the object that it replaces. Raises ApiError."""
        previous, origin = None if old is None else old.data, self.origin
        size = 0 if deleted else len(stored.data)
        growth = size if previous is None else size - len(previous)
        if size > MAX_STORED_BYTES or self._bytes + growth > self._limit_bytes:
            self._check_room(resource, key, verb, size, growth)
        self._bytes += growth
        version = self.version = stored.version
        binding = verb == "bind" and progress != ""
        pod = stored.pod if old is None or progress else None
        if old is not None and deleted and verb == "delete":
            pod = old.pod
        change = Change(
            version,
            self._transaction,
            resource,
            key,
            stored.data,
            previous,
            deleted,
            node,
            progress,
            binding,
            pod,
        )
        if not self._unwritten:
            self._dirty.notify()
        if deleted:
            del self.objects[resource][key]
            undo = self._observer(resource, key, None, origin.writer, "")
        else:
            self.objects[resource][key] = stored
            undo = self._observer(resource, key, stored, origin.writer, progress)
        self._unwritten.append((change, old, stored.id, verb, origin, undo))

    def _check_room(self, resource: str, key: str, verb: str, size: int, growth: int) -> None:
        """What is already stored can still be bound, reported on and deleted, however full the store is."""
        if size > MAX_STORED_BYTES and growth > _SMALL_GROWTH_BYTES and verb in ("update", "status"):
            raise errors.too_large(MAX_STORED_BYTES)
        adds = verb == "create" or (verb == "update" and growth > _SMALL_GROWTH_BYTES)
        if adds and self._bytes + growth > self._limit_bytes and resource not in _NEVER_REFUSED:
            why = f"the cluster's objects would exceed apiServer.storageLimitMiB, {self._limit_bytes >> 20}"
            raise errors.forbidden(resource, key.rpartition("/")[2], why)

    def rollback(self) -> None:
        """Takes back the transaction's writes and events. Nothing may have been awaited since `begin`."""
        self._undo(self._transaction - 1, self._events_before)

    async def durable(self) -> None:
        """Waits until every write so far is on disk. Raises ApiError if they were lost instead."""
        waiters = self._waiters if self._has_news() else self._writing
        if waiters is not None:
            waiter = asyncio.get_running_loop().create_future()
            waiters.append(waiter)
            await waiter

    def changes_after(self, version: int, limit: int = 5000) -> list[Change]:
        return self._log.after(version, limit)

    def log_backwards(self) -> Iterator[Change]:
        return self._log.backwards()

    def compact(self) -> None:
        """Forgets the log, so that every reader that is behind must relist."""
        self._log.clear()
        self.published.notify()

    async def run(self) -> None:
        """Writes whatever has gathered while the previous batch was being written."""
        while True:
            while not self._has_news():
                await self._dirty.wait()
            batch, self._unwritten = self._unwritten, []
            waiters, self._waiters = self._waiters, []
            self._writing = waiters
            self._batched_events = self.events.version
            try:
                if batch:
                    await self._disk.write(self._to_batch(batch))
            except OSError as error:
                # Later writes may rest on the lost ones, so they go too.
                self._unwritten[:0] = batch
                self._batched_events = self.events.durable_version
                self._undo(self.durable_version, self.events.durable_version)
                for waiter in waiters + self._waiters:
                    if not waiter.done():
                        waiter.set_exception(
                            errors.ApiError(500, "InternalError", f"storage failed: {error}")
                        )
                self._waiters = []
            else:
                if batch:
                    self._publish([item[0] for item in batch])
                self.events.publish(self._batched_events)
                for waiter in waiters:
                    if not waiter.done():
                        waiter.set_result(None)
            self._writing = None

    def _has_news(self) -> bool:
        return bool(self._unwritten) or self.events.version > self._batched_events

    def _undo(self, version: int, last_event: int) -> None:
        """Goes back to these versions of the objects and of the events."""
        self.events.undo(last_event)
        if self.version <= version:
            return
        while self.version > version:
            change, old, *_, undo = self._unwritten.pop()
            self.version = change.version - 1
            self._restore(change.resource, change.key, old)
            if undo is not None:
                undo()
        for forget in self.after_undo:
            forget()

    def _restore(self, resource: str, key: str, stored: Stored | None) -> None:
        if (replaced := self.objects.setdefault(resource, {}).get(key)) is not None:
            self._bytes -= len(replaced.data)
        if stored is None:
            del self.objects[resource][key]
        else:
            self.objects[resource][key] = stored
            self._bytes += len(stored.data)
        self._observer(resource, key, stored, "", "")

    def _to_batch(self, unwritten: list[_Unwritten]) -> Batch:
        last = {row_id: change for change, _, row_id, _, _, _ in unwritten}
        rows: list[Row] = [
            (row, change.resource, change.data) for row, change in last.items() if not change.deleted
        ]
        removed = [row for row, change in last.items() if change.deleted]
        history = [_history_line(item[0], item[3], item[4]) for item in unwritten] if self._history else []
        return Batch(unwritten[-1][0].version, rows, removed, history)

    def _publish(self, changes: list[Change]) -> None:
        self._log.extend(changes)
        self.durable_version = changes[-1].version
        self.last_durable.update({change.resource: change.version for change in changes})
        self.published.notify()


def _history_line(change: Change, verb: str, origin: Origin) -> bytes:
    line: dict[str, Any] = {
        "version": change.version,
        "time": origin.time_s,
        "txn": change.transaction,
        "writer": origin.writer,
        "verb": verb,
        "resource": change.resource,
        "key": change.key,
        "deleted": change.deleted,
        "object": redacted(change.data) if change.resource == SECRETS else msgspec.Raw(change.data),
    }
    if origin.plan is not None:
        line["plan"] = {"entry": origin.plan[0], "snapshotVersion": origin.plan[1]}
    return _encode(line)
