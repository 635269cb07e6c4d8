"""Nominations that no scheduling attempt comes to clear."""

from muster_core.model.pod import Pod
from scheduler.queue.heap import Lane

# A hold's start is known to the second, and the entry's own attempt at the timeout should come first.
_MARGIN_S = 2.0


class Nominations:
    """A nominee that waits at Permit, cannot bind, or is stuck in line still gives its room back."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._deadlines: Lane[str] = Lane()  # of pod keys

    def pod_changed(self, key: str, pod: Pod | None) -> None:
        hold = pod.nomination_reason() if pod is not None and pod.waiting and pod.nominated_node else None
        if hold is None or hold.reservation:
            self._deadlines.discard(key)
        else:
            self._deadlines.push(key, hold.since_s + self._timeout_s + _MARGIN_S)

    def next_deadline_s(self) -> float | None:
        deadline_s: float | None = self._deadlines.first_order()
        return deadline_s

    def due(self, now_s: float) -> list[str]:
        keys = []
        while (key := self._deadlines.first()) is not None and self._deadlines.first_order() <= now_s:
            self._deadlines.discard(key)
            keys.append(key)
        return keys
