"""The bound and assumed pods as columns, for forecasts. It costs nothing until a unit first reserves."""

import math
from collections.abc import Iterable
from itertools import count

import numpy as np

from scheduler.cache.columns import NOMINATED, Ints, PlacedPod
from scheduler.cache.lifetimes import Lifetimes
from scheduler.cache.snapshot import Snapshot

_FIELDS = np.dtype(
    [
        ("row", np.intp),  # -1 in a slot that is not in use
        ("serial", np.int64),  # another whenever the slot is written
        ("priority", np.int64),
        ("start_s", float),  # NaN until it is bound
        ("runtime_s", float),  # infinite if it does not say
        ("deleted_by_s", float),
        ("may_end", bool),
        ("will_end", bool),
    ]
)
_MAX_RESOURCES = 16


class PlacedTable:
    def __init__(self, snapshot: Snapshot, lifetimes: Lifetimes) -> None:
        self._snapshot, self.lifetimes = snapshot, lifetimes
        self.stale: dict[str, None] | None = None  # the keys of pods that changed; None while it is unused
        self._serials = count(1)
        self._clear()

    def _clear(self) -> None:
        self.fields = np.zeros(0, _FIELDS)
        self.placed: list[PlacedPod | None] = []  # by slot, like the columns
        self._slot_of: dict[str, int] = {}
        self._unused: list[int] = []
        self._requests: dict[str, Ints] = {}

    def pod_changed(self, key: str) -> None:
        if self.stale is not None:
            self.pods_changed((key,))

    def pods_changed(self, keys: Iterable[str]) -> None:
        if self.stale is not None:
            self.stale |= dict.fromkeys(keys)
            if len(self.stale) > 2 * len(self.placed) + 1000:  # Nobody has asked for long.
                self.stale = None
                self._clear()

    def refresh(self) -> None:
        stale, self.stale = self._snapshot.placed if self.stale is None else self.stale, {}
        for key in stale:
            item = self._snapshot.placed.get(key)
            if item is not None and item.presence is not NOMINATED:
                self._store(key, item)
            elif (slot := self._slot_of.pop(key, None)) is not None:
                self.fields["row"][slot], self.fields["serial"][slot], self.placed[slot] = -1, 0, None
                self._unused.append(slot)

    def requests(self, resource: str) -> Ints:
        if resource not in self._requests:
            if len(self._requests) >= _MAX_RESOURCES:
                self._requests.popitem()
            amounts = [item.pod.shape.requests.get(resource, 0) if item else 0 for item in self.placed]
            self._requests[resource] = np.array(amounts, np.int64)
        return self._requests[resource]

    def _store(self, key: str, item: PlacedPod) -> None:
        if key not in self._slot_of:
            if not self._unused:
                self._grow()
            self._slot_of[key] = self._unused.pop()
        slot, shape = self._slot_of[key], item.pod.shape
        start_s, runtime_s, *rest = self.lifetimes.of(item.pod)
        times_s = (math.nan if start_s is None else start_s, math.inf if runtime_s is None else runtime_s)
        self.fields[slot], self.placed[slot] = (
            (item.row, next(self._serials), shape.priority, *times_s, *rest),
            item,
        )
        for resource, column in self._requests.items():
            column[slot] = shape.requests.get(resource, 0)

    def _grow(self) -> None:
        size = len(self.placed)
        more = np.zeros(size // 2 + 16, _FIELDS)
        more["row"] = -1
        self.fields = np.concatenate((self.fields, more))
        self.placed += [None] * len(more)
        self._unused = list(reversed(range(size, len(self.placed))))
        self._requests.clear()
