"""Answers watches less often while single writes pour in through REST.

Each answer to a component leads to a lease, a commit and a report, and each of those calls costs as much CPU
time as scheduling several pods. Below _BUSY_WRITES in _BUSY_WINDOW_S nothing is delayed.
"""

import asyncio
from collections import deque

TICK_S = 0.025
_BUSY_WRITES = 48
_BUSY_WINDOW_S = 0.075


class WatchPace:
    def __init__(self) -> None:
        self._times_s: deque[float] = deque(maxlen=_BUSY_WRITES)

    def note_write(self) -> None:
        self._times_s.append(asyncio.get_running_loop().time())

    def delay_s(self) -> float:
        """For a poll that arrives now. All wait for the same tick, so that they can share one answer."""
        if len(self._times_s) < _BUSY_WRITES:
            return 0.0
        now_s = asyncio.get_running_loop().time()
        return TICK_S - now_s % TICK_S if now_s - self._times_s[0] < _BUSY_WINDOW_S else 0.0
