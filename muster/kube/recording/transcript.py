"""Turns what watches showed into a history's writes.

A watch says neither who wrote nor why. Both are read from what changed, and from the DisruptionTarget
condition that a scheduler puts on a pod just before it deletes it.
"""

from typing import Any

import msgspec

from muster.checker.history import Write
from muster.checker.objects import Pod, read_pod
from muster.kube.recording.ordering import Changed, Listed
from muster_core.model.group import ROLLBACK
from muster_core.model.pod import ROOM_HELD
from muster_core.model.preempted import PREEMPTION
from muster_core.model.resources import NODES, PODS, Manifest
from scheduler.queue.watchdog import RELEASE

UNKNOWN = "unknown"  # as a writer
UNSEEN = "unseen"  # the writer of what a list found after a gap in the watch
_MARK_STANDS_S = 20.0  # After that its scheduler gave up or died, and the deletion is somebody else's.

_encode = msgspec.json.Encoder(order="deterministic").encode


class Transcript:
    def __init__(self) -> None:
        self._lines: list[bytes] = []
        self._known: dict[str, dict[str, bytes]] = {}  # by resource and key
        self._node_changed_s: dict[str, float] = {}
        self._marked_s: dict[str, float] = {}  # by pod key: when it got its DisruptionTarget
        self._pods_heard_s = 0.0
        self.version = 0

    def take(self, news: Changed | Listed) -> list[bytes]:
        """Returns the history's next lines."""
        self._lines = []
        if isinstance(news, Changed):
            self._changed(news)
        elif news.resource == PODS and PODS in self._known:
            self._pods_listed_again(news)
        else:
            self._listed(news)
        if news.resource == PODS:
            self._pods_heard_s = news.time_s
        return self._lines

    def _listed(self, news: Listed) -> None:
        writer = UNSEEN if news.resource in self._known else "found"
        for key in [key for key in self._known.setdefault(news.resource, {}) if key not in news.manifests]:
            self._forget(news.resource, key, news.time_s)
        for key, manifest in news.manifests.items():
            self._changed(Changed(news.resource, news.time_s, key, manifest, False), writer)

    def _pods_listed_again(self, news: Listed) -> None:
        """The order of what was missed is unknown, so it is told in one that can frame no scheduler.

        Room is freed first. Then come the binds whose judgement cannot depend on the order. Any other pod
        that was bound meanwhile is told as created on its node, and the checker does not judge those.
        """
        time_s, shrunk = news.time_s, set()
        bound: list[tuple[Pod, Manifest]] = []
        for key, data in list(self._known[PODS].items()):
            manifest = news.manifests.get(key)
            if manifest is not None and _encode(manifest) == data:
                continue
            old, new = _read(key, data), manifest and _read(key, _encode(manifest))
            if not (manifest and new and new.uid == old.uid):
                shrunk.add(old.group)
                self._forget(PODS, key, time_s)
                continue
            if not new.live:
                shrunk.add(old.group)
            if new.node and not old.node:
                bound.append((new, manifest))
            else:
                self._changed(Changed(PODS, time_s, key, manifest, False), UNSEEN)
        for pod, manifest in bound:
            steady = self._node_changed_s.get(pod.node, time_s) <= self._pods_heard_s
            if steady and not (
                pod.terminating or pod.spec.has_pod_rules or (pod.group and pod.group in shrunk)
            ):
                self._changed(Changed(PODS, time_s, pod.key, manifest, False))
            else:
                self._forget(PODS, pod.key, time_s)
        for key, manifest in news.manifests.items():
            if key not in self._known[PODS]:
                self._changed(Changed(PODS, time_s, key, manifest, False), UNSEEN)

    def _forget(self, resource: str, key: str, time_s: float) -> None:
        last = msgspec.json.decode(self._known[resource][key])
        self._changed(Changed(resource, time_s, key, last, True), UNSEEN)

    def _changed(self, news: Changed, writer: str = UNKNOWN) -> None:
        resource, time_s, key, manifest, deleted = news
        known, data = self._known.setdefault(resource, {}), _encode(manifest)
        if known.get(key) == data and not deleted:
            return  # Nothing that a history keeps has changed.
        old = msgspec.json.decode(known[key]) if key in known else None
        if old is not None and old["metadata"].get("uid") != manifest["metadata"].get("uid"):
            self._forget(resource, key, time_s)
            old = None
        if old is None and deleted:
            return
        verb: Any = "create" if old is None else "delete" if deleted else "update"
        told = data
        if resource == PODS and old is not None:
            verb, writer = self._pod_write(old, news, writer)
            told = _encode(manifest)
        if deleted:
            del known[key]
        else:
            known[key] = data
        if resource == NODES:
            self._node_changed_s[key] = time_s
            if deleted:
                del self._node_changed_s[key]
        self.version += 1
        write = Write(
            self.version, time_s, self.version, writer, verb, resource, key, msgspec.Raw(told), deleted
        )
        self._lines.append(_encode(write))

    def _pod_write(self, old: Manifest, news: Changed, writer: str) -> tuple[str, str]:
        """The verb and the writer."""
        new, scheduler = news.manifest, news.manifest["spec"].get("schedulerName") or "default-scheduler"
        if writer == UNKNOWN and _condition(new, "DisruptionTarget") != _condition(old, "DisruptionTarget"):
            self._marked_s[news.key] = news.time_s
        if news.deleted or (_is_terminating(new) and not _is_terminating(old)):
            return self._deletion(old, news, writer)
        if new["spec"].get("nodeName") != old["spec"].get("nodeName"):
            return "bind", scheduler
        nominated, held = new["status"].get("nominatedNodeName"), _condition(new, ROOM_HELD)
        before = old["status"].get("nominatedNodeName"), _condition(old, ROOM_HELD)
        if nominated and (nominated, held) != before:
            return "reserve" if held.get("reason") == "Reservation" else "nominate", scheduler
        return "status" if new["status"] != old["status"] else "update", writer

    def _deletion(self, old: Manifest, news: Changed, writer: str) -> tuple[str, str]:
        """Drops a scheduler's mark from the manifest if that does not explain the deletion."""
        marked_s = self._marked_s.pop(news.key, None)
        if _is_terminating(old):
            return "delete", writer
        mark = _condition(news.manifest, "DisruptionTarget")
        cause = mark.get("reason", "") if mark.get("status") == "True" else ""
        fresh = marked_s is not None and news.time_s - marked_s <= _MARK_STANDS_S
        if mark.get("reason") in (PREEMPTION, ROLLBACK, RELEASE) and not (cause and fresh):
            news.manifest["status"]["conditions"].remove(mark)
            cause = ""
        if cause == PREEMPTION:
            scheduler, found, _ = mark.get("message", "").partition(": preempting")
            return "preempt", scheduler if found else UNKNOWN
        return "delete", "muster" if cause in (ROLLBACK, RELEASE) else writer


def _read(key: str, data: bytes) -> Pod:
    return read_pod(key, msgspec.Raw(data))[0]


def _is_terminating(pod: Manifest) -> bool:
    return bool(pod["metadata"].get("deletionTimestamp"))


def _condition(pod: Manifest, kind: str) -> Manifest:
    return next((item for item in pod["status"]["conditions"] if item["type"] == kind), {})
