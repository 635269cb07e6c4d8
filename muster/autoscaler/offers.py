"""The sets of new nodes that are worth offering to a unit. The scheduler then chooses among them."""

from collections import Counter
from collections.abc import Container, Iterator
from itertools import count, islice, zip_longest
from typing import NamedTuple

from muster.inputs.pool_layout import PoolLayout, Slot
from muster_core.model.node import ZONE
from muster_core.model.resources import Manifest

Offer = dict[str, Manifest]  # by name


class Demand(NamedTuple):
    pods: int
    requires_topology: bool
    prefers_topology: bool
    has_pod_rules: bool

    @property
    def minds_topology(self) -> bool:
        return self.requires_topology or self.prefers_topology or self.has_pod_rules


class PoolOffers:
    """Of one pool, during one round of planning."""

    def __init__(self, layout: PoolLayout, nodes: list[Manifest], taken: Container[str]) -> None:
        """`nodes` are the pool's, and `taken` has the name of every node of the cluster."""
        assert layout.pool.autoscale is not None
        self.layout = layout
        self.room = layout.pool.autoscale.max - len(nodes)
        self._taken = taken
        self._added: set[str] = set()
        self._in_zone = Counter(map(_zone_of, nodes))
        self._first_free = [0] * len(layout.zones)

    def add(self, node: Manifest) -> None:
        self.room -= 1
        self._added.add(node["metadata"]["name"])
        self._in_zone[_zone_of(node)] += 1

    def even(self, wanted: int) -> Offer:
        """As many as the pool has room for, dealt over the zones from the emptiest."""
        wanted = self._within_room(wanted)
        turns = zip_longest(*(islice(self._free(zone), wanted) for zone in self._zones()))
        return self._offer(list(islice((slot for turn in turns for slot in turn), wanted)))

    def gaps(self, wanted: int) -> Offer:
        """What fills the racks that have nodes already."""
        return self._offer([slot for zone in self._zones() for slot in self._gaps(zone, wanted)])

    def everywhere(self, demand: Demand) -> Offer:
        """Enough for the whole unit in each zone, a new rack and a new block: maybe more than `room`."""
        layout, wanted, slots = self.layout, self._within_room(demand.pods), list[Slot]()
        for zone in self._zones():
            if demand.minds_topology:
                for span in filter(None, (layout.per_rack, layout.per_block)):
                    starts = self._empty_runs(zone, span)
                    slots += islice(self._free(zone, next(starts)), wanted)
                    if demand.has_pod_rules:  # Its pods may have to stand apart.
                        slots += (Slot(zone, start) for start in islice(starts, wanted))
                slots += self._gaps(zone, wanted)
            slots += islice(self._free(zone), wanted)
        return self._offer(slots)

    def _within_room(self, wanted: int) -> int:
        return max(min(wanted, self.room), 0)

    def _offer(self, slots: list[Slot]) -> Offer:
        return {self.layout.name(slot): self.layout.node(slot) for slot in dict.fromkeys(slots)}

    def _zones(self) -> list[int]:
        zones = self.layout.zones
        return sorted(range(len(zones)), key=lambda zone: self._in_zone[zones[zone]])

    def _is_free(self, slot: Slot) -> bool:
        name = self.layout.name(slot)
        return name not in self._taken and name not in self._added

    def _free(self, zone: int, start: int = 0) -> Iterator[Slot]:
        while not self._is_free(Slot(zone, self._first_free[zone])):
            self._first_free[zone] += 1
        return filter(self._is_free, (Slot(zone, at) for at in count(max(start, self._first_free[zone]))))

    def _empty_runs(self, zone: int, span: int) -> Iterator[int]:
        """The first offsets of the racks, or blocks, that have no node."""
        for start in count(self._first_free[zone] // span * span, span):
            if all(self._is_free(Slot(zone, at)) for at in range(start, start + span)):
                yield start

    def _gaps(self, zone: int, wanted: int) -> Iterator[Slot]:
        if not (span := self.layout.per_rack):
            return
        unseen = self._in_zone[self.layout.zones[zone]]
        # A node that a user has put in the pool has no slot, so the search needs an end of its own.
        for start in range(0, (unseen + max(self.room, 0)) * span, span):
            if unseen <= 0:
                return
            free = [slot for at in range(start, start + span) if self._is_free(slot := Slot(zone, at))]
            unseen -= span - len(free)
            if len(free) < span:
                yield from free[: self._within_room(wanted)]


def _zone_of(node: Manifest) -> str:
    return str(node["metadata"]["labels"].get(ZONE, ""))
