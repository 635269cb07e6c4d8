"""Answers that depend only on a node's amounts, kept for the nodes that have the same room later.

Plugins take 70 µs to judge a few nodes, however few. Looking one up takes 0.2 µs.
"""

from collections.abc import Collection

from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot

MAX_ROWS = 200  # More are quicker to judge than to look up.
_MAX_ROOMS = 512


class ByRoom:
    """`plus` is the fingerprint of what is imagined to be on each row as well."""

    def __init__(self, snapshot: Snapshot, usable: Mask, if_unusable: int) -> None:
        self._rooms, self._usable, self._if_unusable = snapshot.rooms, usable.data, if_unusable
        self._known: dict[int, int] = {}

    def fill(self, column: Ints, rows: Collection[int], plus: int = 0) -> bool:
        """Sets these cells. False if it does not know them all, and may have set only some."""
        cells, known, rooms, usable = column.data, self._known, self._rooms, self._usable
        try:
            for row in rows:
                cells[row] = known[rooms[row] + plus] if usable[row] else self._if_unusable
        except KeyError:
            return False
        return True

    def learn(self, column: Ints, rows: Collection[int], plus: int = 0) -> None:
        if not rows:
            return
        if len(self._known) + len(rows) > _MAX_ROOMS:
            self._known.clear()
        cells, rooms = column.data, self._rooms
        self._known.update({rooms[row] + plus: cells[row] for row in rows if self._usable[row]})
