"""The topology tree: which nodes share a zone, a block or a rack, going by their current labels."""

from collections.abc import Sequence

import numpy as np

from muster_core.model.group import NARROWEST
from muster_core.model.node import Node
from scheduler.cache.columns import Domains, Ints
from scheduler.cache.snapshot import Snapshot

# A level is the label keys that its domains' nodes agree on. They must carry those marked required.
Level = tuple[tuple[str, bool], ...]
_NODE = "(node)"
CLUSTER: Level = ()


class Topology:
    def __init__(self, snapshot: Snapshot, keys: Sequence[str]) -> None:
        """`keys` runs from the widest level to the narrowest."""
        self._snapshot = snapshot
        self._keys = tuple(keys)

    def level(self, key: str) -> Level:
        """A key of the tree takes the wider ones along, so equal rack names in two blocks differ."""
        keys = self._tree_of(key)
        wider = keys[: keys.index(key)] if key in keys else ()
        return (*((name, False) for name in wider if self.carried(name)), (key, True))

    def _tree_of(self, key: str) -> tuple[str, ...]:
        """The cluster's levels or, for a key that is not among them, those of a Topology that has it."""
        objects = self._snapshot.state.quotas.topologies
        if not objects or key in self._keys:
            return self._keys
        return next((keys for _, keys in sorted(objects.items()) if key in keys), self._keys)

    def carried(self, key: str) -> bool:
        return len(self._snapshot.label(key).names) > 1

    def levels_for(self, required: str, preferred: str) -> list[Level]:
        """The levels to try, narrowest first."""
        if not (required or preferred):
            return []
        keys = self._tree_of(required or preferred)
        return self._snapshot.memo(
            ("levels", keys, required, preferred), lambda: self._levels_for(keys, required, preferred)
        )

    def _levels_for(self, keys: tuple[str, ...], required: str, preferred: str) -> list[Level]:
        widest = self.level(required) if required else CLUSTER
        ladder = [key for key in reversed(keys) if self.carried(key)]
        if required in ladder:
            ladder = ladder[: ladder.index(required)]
        if preferred == NARROWEST:
            ladder = [_NODE, *ladder]
        elif preferred in ladder:
            ladder = ladder[ladder.index(preferred) :]
        elif preferred and preferred not in keys and self.carried(preferred):
            count = len(self.domains(self.level(preferred)).names)
            ladder = [preferred, *(key for key in ladder if len(self.domains(self.level(key)).names) < count)]
        elif not preferred or self.carried(preferred):
            ladder = []
        return [*(widest + self.level(key) for key in ladder), widest]

    def domains(self, level: Level) -> Domains:
        return self._snapshot.partition(("level", level), lambda node: _path(node, level))

    def within(self, key: str, rows: Ints | None, bound_rows: Sequence[int]) -> Ints | None:
        """Those of `rows` that members already bound leave open to a group that requires `key`."""
        if not bound_rows:
            return rows
        domains = self.domains(self.level(key))
        code = pinned_domain(domains, bound_rows)
        if code is None:
            return rows
        rows = np.arange(len(domains.codes)) if rows is None else rows
        inside: Ints = rows[(domains.codes[rows] == code) & (code != 0)]
        return inside

    def describe(self, level: Level, code: int) -> str:
        path = self.domains(level).names[code]
        return ",".join(
            f"{key}={value}" for (key, _), value in zip(level, path, strict=True) if value is not None
        )


def pinned_domain(domains: Domains, bound_rows: Sequence[int]) -> int | None:
    """The one domain that holds the bound members; 0 if there is no such domain; None without members."""
    if not bound_rows:
        return None
    codes = domains.codes[list(bound_rows)]
    return int(codes[0]) if (codes == codes[0]).all() else 0


def bound_on_pods(
    domains: Domains, rows: Ints | None, capacities: list[tuple[int, Ints]]
) -> tuple[Ints, Ints]:
    """Per domain: how many of the pods it could take at most, and its room in pods.

    `capacities` has, for each kind of pod, how many wait and how many each of `rows` takes.
    """
    totals = [(count, domains.total(capacity, rows)) for count, capacity in capacities]
    if len(totals) == 1:
        return np.minimum(totals[0][1], totals[0][0]), totals[0][1]
    could_take = np.sum([np.minimum(total, count) for count, total in totals], axis=0)
    # Room is counted in whole gangs, which the scarcest kind of member limits.
    gangs = np.min([total / count for count, total in totals], axis=0)
    return could_take, np.maximum(gangs * sum(count for count, _ in totals), could_take)


def _path(node: Node, level: Level) -> tuple[str | None, ...] | None:
    path = tuple(node.name if key == _NODE else node.labels.get(key) for key, _ in level)
    return (
        None
        if any(needed and value is None for (_, needed), value in zip(level, path, strict=True))
        else path
    )
