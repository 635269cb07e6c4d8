"""Answers that depend only on a node's amounts, kept for the nodes that have the same room later.

Plugins take 70 µs to judge a few nodes, however few. Looking one up takes 0.2 µs.
"""

from collections.abc import Collection, Iterable, Sequence

from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.interface import Plugin

_MAX_ROWS = 200  # More are quicker to judge than to look up.
_MAX_ROOMS = 512


class ByRoom:
    """`plus` is the fingerprint of what is imagined to be on each row as well."""

    def __init__(self, snapshot: Snapshot, usable: Mask, if_unusable: int, plugins: Iterable[Plugin]) -> None:
        """`plugins` are those that give the answers."""
        self._snapshot, self._enabled = snapshot, all(plugin.reads_only_amounts for plugin in plugins)
        self._fingerprints, self._usable, self._if_unusable = snapshot.fingerprints, usable.data, if_unusable
        self._known: dict[int, int] = {}

    def few_rows(self, since: int, more: Sequence[int] = ()) -> Collection[int]:
        """The rows that have been touched since, and more. None at all unless they are worth looking up."""
        touched = self._snapshot.touched
        # With few pods, the same rows are touched again and again.
        most = _MAX_ROWS * (20 if len(self._snapshot.placed) <= _MAX_ROWS else 1)
        if not self._enabled or len(touched) - since + len(more) > most:
            return ()
        rows = {*touched[since:], *more}
        return rows if len(rows) <= _MAX_ROWS else ()

    def fill(self, column: Ints, rows: Collection[int], plus: int = 0) -> bool:
        """Sets these cells. False if it does not know them all, and may have set only some."""
        cells, known, fingerprints, usable = column.data, self._known, self._fingerprints, self._usable
        try:
            for row in rows:
                cells[row] = known[fingerprints[row] + plus] if usable[row] else self._if_unusable
        except KeyError:
            return False
        return True

    def learn(self, column: Ints, rows: Collection[int], plus: int = 0) -> None:
        if not rows:
            return
        if len(self._known) + len(rows) > _MAX_ROOMS:
            self._known.clear()
        cells, fingerprints = column.data, self._fingerprints
        self._known.update({fingerprints[row] + plus: cells[row] for row in rows if self._usable[row]})
