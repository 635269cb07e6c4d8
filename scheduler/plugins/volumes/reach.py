"""Which nodes can use some storage."""

import numpy as np

from muster_core.model.selectors import NodeTerm
from muster_core.model.volumes import Reach
from scheduler.cache.columns import Domains, Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.plugins.node_affinity import term_mask

_MAX_REMEMBERED_ROWS = 4_000_000
_MAX_REMEMBERED_MASKS = 64


class NodeSets:
    """Its answers are kept until one of the labels that they read changes on some node."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._rows: dict[Reach, Ints] = {}
        self._outside: dict[Reach, Mask] = {}
        self._remembered = 0
        self._labels: dict[str, Domains] = {}
        self._seen = (-1, 0)
        self._version = 0

    def version(self) -> int:
        """Moves on when earlier answers no longer hold."""
        snapshot = self._snapshot
        now = (snapshot.epoch, len(snapshot.changed_nodes))
        if now != self._seen:
            labels = self._labels.items()
            if now[0] != self._seen[0] or any(snapshot.label(key) is not was for key, was in labels):
                self._rows, self._labels, self._remembered = {}, {}, 0
                self._outside.clear()
                self._version += 1
            self._seen = now
        return self._version

    def rows(self, reach: Reach) -> Ints:
        self.version()
        rows = self._rows.get(reach)
        if rows is None:
            snapshot = self._snapshot
            mask = np.zeros(snapshot.size, bool)
            for selector in reach:
                mask |= term_mask(NodeTerm(selector, ()), snapshot) if selector else True
                self._labels.update((item.key, snapshot.label(item.key)) for item in selector)
            if self._remembered > _MAX_REMEMBERED_ROWS:
                self._rows, self._remembered = {}, 0
            rows = self._rows[reach] = np.flatnonzero(mask)
            self._remembered += len(rows) + 100
        return rows

    def outside(self, reach: Reach) -> Mask:
        """The mask may be shared: do not change it."""
        self.version()
        mask = self._outside.get(reach)
        if mask is None:
            if len(self._outside) >= _MAX_REMEMBERED_MASKS:
                self._outside.clear()
            mask = self._outside[reach] = np.ones(self._snapshot.size, bool)
            mask[self.rows(reach)] = False
        return mask

    def named(self, *nodes: str) -> Mask:
        mask, row_of = np.zeros(self._snapshot.size, bool), self._snapshot.row_of
        mask[[row_of[node] for node in nodes if node in row_of]] = True
        return mask
