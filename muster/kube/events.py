"""Events for `kubectl describe`. They are written one at a time, so that they never crowd out binds."""

import logging
import time
from collections import deque
from collections.abc import Callable

from muster.kube.rest import Rest, path_of
from muster_core.model.errors import ApiError
from muster_core.model.pod import Pod
from muster_core.model.resources import EVENTS, RESOURCES
from muster_core.model.times import format_time
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.transport import Unavailable

_MAX_WAITING = 20_000

log = logging.getLogger(__name__)


class Events:
    """As in Kubernetes, an event may be lost: when too many wait, or its one write fails."""

    def __init__(self, rest: Rest, active: Callable[[], bool]) -> None:
        self._rest, self._active = rest, active
        self._waiting: deque[tuple[Pod, str, str, float]] = deque(maxlen=_MAX_WAITING)
        self._recorded = Signal()

    def record(self, pod: Pod, reason: str, message: str) -> None:
        self._waiting.append((pod, reason, message, now_s()))
        self._recorded.notify()

    async def run(self) -> None:
        failing = False
        while True:
            while not self._waiting:
                await self._recorded.wait()
            try:
                await self._write(*self._waiting.popleft())
                failing = False
            except (Unavailable, ApiError) as error:
                if not failing:
                    log.warning("dropping events: %s", error)
                failing = True

    async def _write(self, pod: Pod, reason: str, message: str, time_s: float) -> None:
        namespace = pod.shape.namespace
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod.name, "uid": pod.uid}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": about,
            "type": "Warning" if reason == "FailedScheduling" else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": "muster"},
            "reportingComponent": "muster",
            "firstTimestamp": format_time(time_s),
            "lastTimestamp": format_time(time_s),
            "count": 1,
        }
        path = path_of(RESOURCES[EVENTS], key=f"{namespace}/")
        await self._rest.request("POST", path, event, only_while=self._active)
