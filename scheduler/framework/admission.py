"""The extension points for a limit that units share, such as quota. docs/plugins.md is the guide.

`Admit` runs in a scheduler, and sets the terms on which a unit may take nodes. `GiveTurns` runs in the queue,
and says in which order such units are tried, and which are not worth an attempt.
"""

from collections.abc import Collection, Container, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from muster_core.model.state import ClusterState
from scheduler.cache.snapshot import Snapshot
from scheduler.framework.interface import Plugin, QueuedEntry
from scheduler.framework.unit import Unit
from scheduler.framework.unit_interface import Handle


@dataclass(frozen=True)
class Offer:
    """One way to admit a unit. Nothing is evicted for it unless its pods will also have nodes."""

    unit: Unit  # some or all of the pods, perhaps with narrower shapes, and with `amendments` and `spared`
    # The placed pods that must be gone first, by key. Each value ends "preempting to accommodate ...".
    victims: Mapping[str, str] = field(default_factory=dict)
    renewal: bool = False  # it repeats the unit's nomination, so its victims are leaving already


class Admit(Plugin):
    reason: ClassVar[str] = "Unschedulable"  # of the condition of a pod that gets no offer

    def governs_any(self, state: ClusterState) -> bool:
        """Asked in the queue's process. False says that `governs` is False for every unit."""
        return True

    def governs(self, unit: Unit, snapshot: Snapshot) -> bool:
        """The other methods are asked only if this is True. The first plugin that says so decides alone."""
        raise NotImplementedError

    def offers(self, unit: Unit, snapshot: Snapshot, now_s: float) -> Iterator[Offer]:
        """The best first. The first whose pods fit on nodes is taken."""
        raise NotImplementedError

    def why_not(self, unit: Unit, snapshot: Snapshot, now_s: float) -> str:
        """For a unit that has got no offer."""
        raise NotImplementedError

    def make_room(self, offer: Offer, placer: Handle, now_s: float) -> Offer | None:
        """For an offer whose pods do not fit: the same with other victims. Leaves the snapshot as it was."""
        return None


class Ticket(NamedTuple):
    pool: str  # The units of one pool get their turns one after another.
    kind: Hashable  # Of two units with equal tickets and pods, the one's failure speaks for the other.
    line: str = ""  # When room frees up, each line of a pool puts forward one of the units that lacked it:
    rank: tuple[int, ...] = ()  # that with the smallest rank, and then the first in the queue's order


class Review(NamedTuple):
    pools: Collection[str] = ()  # in which something has changed: this wakes those with Wake.ADMISSION
    everything: bool = False  # every unit must `join` again


class GiveTurns(Plugin):
    """A unit with a ticket is gated before each attempt, until `next_turns` names it."""

    reason: ClassVar[str] = "Unschedulable"  # of the condition of a pod that waits for its turn

    def review(self, state: ClusterState, now_s: float) -> Review:
        """Asked after each batch of watch events."""
        raise NotImplementedError

    def governs_any(self, state: ClusterState) -> bool:
        """False skips `join`."""
        return True

    def join(self, entry: QueuedEntry, state: ClusterState) -> Ticket | None:
        """For a unit that has arrived or changed. None lets it go ahead as usual."""
        raise NotImplementedError

    def set_ready(self, key: str, ready: bool) -> None:
        """The unit's turn, if it had one, is over. `ready` says whether it now waits for another."""
        raise NotImplementedError

    def leave(self, key: str) -> None:
        raise NotImplementedError

    def has_turns(self) -> bool:
        """False if `next_turns` would name nobody."""
        raise NotImplementedError

    def next_turns(self, busy: Container[str], state: ClusterState, now_s: float) -> list[str]:
        """The keys of at most one ready unit for each pool that is not `busy`."""
        raise NotImplementedError

    def could_evict(self, key: str, state: ClusterState, now_s: float) -> bool:
        """For a unit that lacks room. False spares it an attempt until enough is free."""
        return True

    def why_waiting(self, key: str, state: ClusterState, now_s: float) -> str:
        """For a ready unit. Empty if its turn is about to come."""
        raise NotImplementedError
