"""The durable writes that watchers can still ask for, bounded by their number and by their bytes."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from apiserver_stub.storage.stored import Change
from muster_core.model import errors
from muster_core.rpc.batches import BATCH_BYTES

WINDOW_BYTES = 512 * 2**20


class Log:
    def __init__(self, version: int, window: int) -> None:
        self.oldest_version = version  # the first change is the one after it
        self._window = window
        self._changes: list[Change] = []
        self._offsets = [0]  # the bytes of all changes before each, and after the last

    def after(self, version: int, limit: int) -> list[Change]:
        """About `limit` changes or BATCH_BYTES, in whole transactions. Raises 410 outside the window."""
        changes, start = self._changes, version - self.oldest_version
        if not 0 <= start <= len(changes):
            raise errors.expired(f"too old resource version: {version} ({self.oldest_version})")
        end = min(start + limit, bisect_left(self._offsets, self._offsets[start] + BATCH_BYTES, start))
        while end < len(changes) and changes[end].transaction == changes[end - 1].transaction:
            end += 1
        return changes[start:end]

    def backwards(self) -> Iterator[Change]:
        return reversed(self._changes)

    def extend(self, changes: list[Change]) -> None:
        # Trimmed before the batch goes in, so that a reader that has kept up never misses it.
        offsets = self._offsets
        if (excess := len(self._changes) - self._window) > self._window // 16:
            self._forget(excess)
        if offsets[-1] - offsets[0] > WINDOW_BYTES:
            self._forget(bisect_left(offsets, offsets[-1] - WINDOW_BYTES * 15 // 16))
        self._changes += changes
        offsets += accumulate([len(change.data) for change in changes], initial=offsets.pop())

    def clear(self) -> None:
        self._forget(len(self._changes))

    def _forget(self, count: int) -> None:
        del self._changes[:count], self._offsets[:count]
        self.oldest_version += count
