"""Events: a bounded ring in memory, turned into manifests only when somebody reads them."""

from collections import deque
from typing import NamedTuple

from kubemodel.resources import RESOURCES, Manifest
from kubemodel.times import format_time

MAX_EVENTS = 20_000
_WARNINGS = ("FailedScheduling",)


class Event(NamedTuple):
    number: int
    time_s: float
    resource: str
    key: str
    uid: str
    reason: str
    detail: str  # the message; for Scheduled, only the node


class Events:
    def __init__(self) -> None:
        self._ring: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._count = 0

    def record(self, time_s: float, resource: str, key: str, uid: str, reason: str, detail: str) -> None:
        self._count += 1
        self._ring.append(Event(self._count, time_s, resource, key, uid, reason, detail))

    def manifests(self) -> list[Manifest]:
        return [_render(event) for event in self._ring]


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
        "metadata": {"name": f"{name}.{event.number:x}", "namespace": namespace, "creationTimestamp": time},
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
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
