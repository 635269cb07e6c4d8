"""The queue's side of the GiveTurns extension point."""

from muster_core.model.state import ClusterState
from scheduler.framework import ClusterEvents, GiveTurns, QueuedEntry, Review, Wake
from scheduler.queue.entry import ACTIVE, BACKOFF, GATED, LEASED, Entry, State


class _NoTurns(GiveTurns):
    def review(self, state: ClusterState, now_s: float) -> Review:
        return Review()

    def governs_any(self, state: ClusterState) -> bool:
        return False


class Turns:
    """Each pool has at most one entry in the active queue, so leases follow the plugin's order."""

    def __init__(self, plugin: GiveTurns | None, state: ClusterState) -> None:
        self._plugin, self._state = plugin or _NoTurns({}), state
        self.reason = self._plugin.reason
        self.in_use = False
        self._called: dict[str, Entry] = {}  # by pool: its turn has come, and it is not leased yet
        self._pool_of: dict[Entry, str] = {}

    def review(self, events: ClusterEvents, now_s: float) -> bool:
        """Returns whether every entry must join again."""
        events.pools, everything = self._plugin.review(self._state, now_s)
        self.in_use = self._plugin.governs_any(self._state)
        return everything

    def join(self, entry: Entry, queued: QueuedEntry) -> bool:
        """Returns whether it has got another ticket."""
        old, entry.ticket = entry.ticket, self._plugin.join(queued, self._state) if self.in_use else None
        if old is not None and entry.ticket is None:
            self._leave(entry)
        return entry.ticket != old

    def redirect(self, entry: Entry, state: State | None) -> State | None:
        """The state that an entry with a ticket takes, when it is sent to this one."""
        if state is ACTIVE and entry.awaits_turn and entry in self._pool_of:
            entry.awaits_turn = False
            return state
        self._uncall(entry)
        if state is None or state is GATED:
            self._leave(entry)
        elif state is not LEASED:
            # A backoff that may be cut short would let it pass the others of its pool.
            early = state is BACKOFF and entry.may_skip_backoff and not entry.costly
            entry.awaits_turn = state is ACTIVE or early
            entry.may_skip_backoff &= early or state is not BACKOFF
            self._plugin.set_ready(entry.key, entry.awaits_turn)
        return GATED if entry.awaits_turn else state

    def wake_on(self, entry: Entry, asked: Wake) -> Wake:
        """If no plugin reports on the entry's pool, any event may be the one that it waits for."""
        if Wake.ADMISSION not in asked or (entry.ticket and Wake.ADMISSION in self._plugin.wake_on):
            return asked
        return asked | Wake.ANYTHING

    def could_evict(self, entry: Entry, now_s: float) -> bool:
        return self._plugin.could_evict(entry.key, self._state, now_s)

    @property
    def called_pools(self) -> set[str]:
        return set(self._called)

    def may_call(self) -> bool:
        return self.in_use and self._plugin.has_turns()

    def call(self, entries: dict[str, Entry], busy: set[str], now_s: float) -> list[Entry]:
        """Those whose turn has come. Each is to be sent to ACTIVE."""
        if not self.may_call():
            return []
        called = [entries[key] for key in self._plugin.next_turns(busy, self._state, now_s)]
        for entry in called:
            assert entry.ticket is not None
            self._called[entry.ticket.pool], self._pool_of[entry] = entry, entry.ticket.pool
        return called

    def explain(self, entry: Entry, now_s: float) -> bool:
        """Updates the message of an entry that awaits its turn. False if its turn is about to come."""
        entry.message, entry.invalid = self._plugin.why_waiting(entry.key, self._state, now_s), False
        return bool(entry.message)

    def _leave(self, entry: Entry) -> None:
        self._uncall(entry)
        entry.ticket, entry.awaits_turn = None, False
        self._plugin.leave(entry.key)

    def _uncall(self, entry: Entry) -> None:
        if entry in self._pool_of:
            del self._called[self._pool_of.pop(entry)]
