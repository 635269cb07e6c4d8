"""The queue's decisions. It is told what happened and what time it is, and touches nothing outside itself."""

from collections.abc import Mapping

from muster_core import guard_hits
from muster_core.config import ClusterConfig
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import representatives
from muster_core.model.state import ClusterState
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cache.grouping import LONE_POD, Grouping, waiting_pods
from scheduler.framework import ClusterEvents, QueuedEntry, Wake
from scheduler.framework.profile import Profile
from scheduler.framework.teams import team_of
from scheduler.heap import Heap
from scheduler.queue.backoff import WAITS, Backoff
from scheduler.queue.entry import (
    ACTIVE,
    BACKOFF,
    GATED,
    LEASED,
    UNSCHEDULABLE,
    Entry,
    EquivalenceClass,
)
from scheduler.queue.free_room import FreeRoom
from scheduler.queue.gating import Gate, Gating
from scheduler.queue.hints import Hints, InFlightEvents, Waiter, WakeGuard
from scheduler.queue.leasing import Leasing
from scheduler.queue.line import OpenLine, StrictLine
from scheduler.queue.metrics import QueueMetrics
from scheduler.queue.reserving import Reserving
from scheduler.queue.states import States
from scheduler.queue.turns import Turns
from scheduler.queue.unschedulable import Unschedulables

_TURN_NOTICE_AGAIN_S = 2.0  # for an entry that had nothing to wait for but the schedulers


class SchedulingQueue:
    def __init__(
        self,
        config: ClusterConfig,
        state: ClusterState,
        profiles: Mapping[str, Profile],
        grouping: Grouping,
        explains: bool,
    ) -> None:
        """Unless it `explains`, an attempt whose only result would be a message may be left out."""
        self._settings, self._state, self._profiles = config.queue, state, profiles
        self._grouping = grouping
        self._hints = Hints(profiles)
        self._gating = Gating(state, profiles)
        self._sort = next(iter(profiles.values())).queue_sort
        self.turns = Turns(next(iter(profiles.values())).give_turns, state)
        self.strict = config.queue.order == "fifo"  # Nothing passes an entry that waits.
        reserves = grouping.reserves and not self.strict
        self.reserving = Reserving(config.scheduling.reserve_after if reserves else None)
        self.metrics = QueueMetrics()
        self.entries: dict[str, Entry] = {}
        self.free_room = FreeRoom(state, profiles) if self.strict and not explains else None
        self._line = StrictLine(self.free_room) if self.strict else OpenLine()
        self.unschedulables = Unschedulables(state, profiles, self._hints)
        self.states = States(self._line, self.turns, self.reserving, self.unschedulables, self.metrics)
        self.counts, self._timers = self.states.counts, self.states.timers
        self.leasing = Leasing(
            self.entries,
            self._line,
            self.states,
            self.turns,
            self.reserving,
            self.unschedulables,
            self.strict,
        )
        self._backoff = Backoff(config.queue)
        self._in_flight = InFlightEvents(self._hints)
        self._flush: Heap[str] = Heap()  # the next one, if it is planned
        self._idle_since_flush = False  # nothing has changed since the last flush
        self._arrivals = 0
        self._group_gates: dict[str, Gate | None] = {}
        # Each says when `tick` has work.
        self.timers = (
            self._timers,
            self._flush,
            self.reserving.waits,
            self.unschedulables.reviews,
            *self.leasing.timers,
        )

    # What the watch says

    def update(self, changed: Mapping[str, bool], events: ClusterEvents, now_s: float) -> None:
        """`changed` has the entries whose pods or groups changed: True if that deserves a new attempt."""
        if self.turns.review(events, now_s):
            again = {key: bool(entry.ticket or changed.get(key)) for key, entry in self.entries.items()}
            changed = {**changed, **again}
        if self._idle_since_flush and (changed or events):
            self._idle_since_flush = False
            self._plan_flush(now_s)
        if self._sort.sort_again(now_s):
            self._sort_again(now_s)
        self._group_gates.clear()
        for key, retry in changed.items():
            entry = self.entries.get(key)
            if entry is not None and entry.state is LEASED:
                entry.changed |= retry
            else:
                self._reconsider(key, entry, retry, "PodUpdate" if entry else "PodAdd", now_s)
        if not self.counts[LEASED]:
            self._in_flight.forget()
        if self.entries and events:
            self._wake_for(events, now_s)
        self._choose_reservers(now_s)

    def _wake_for(self, events: ClusterEvents, now_s: float) -> None:
        if self.counts[LEASED]:
            self._in_flight.add(events)
        helped = self.unschedulables.helped_by(events, now_s)
        if events.room_on:
            self.reserving.room_changed(now_s)
        for equals in helped:
            self.states.wake(equals, "NodeUpdate" if events.nodes_changed else "AssignedPodUpdate", now_s)
        if len(helped) > 1:
            self.states.keep_order([equals.released for equals in helped if equals.released], now_s)

    def room_freed(self, now_s: float) -> None:
        """A scheduler forgot pods that it had assumed. No watch event says where."""
        if self.counts[LEASED]:
            for entry in self.entries.values():
                entry.changed |= entry.state is LEASED
        for equals in self.unschedulables.woken_by_hints():
            if equals.waiter.wake_on:
                guard_hits.hit(WakeGuard.FORGOTTEN_ASSUMPTION)
                self.states.wake(equals, "AssumedPodDelete", now_s)

    def _reconsider(
        self, key: str, entry: Entry | None, retry: bool, event: str, now_s: float
    ) -> Entry | None:
        """Brings an entry in line with the cluster. Returns it if it is neither gone nor gated."""
        pods = waiting_pods(key, self._state)
        if not (pods and self._is_ours(key, pods)):
            if entry is not None:
                self.states.move(entry, None, event, now_s)
                self.reserving.unblock(entry)
                del self.entries[key]
            return None
        first = pods[0]
        if entry is None:
            self._arrivals += 1
            age = (
                first.created if len(pods) == 1 else min([pod.created for pod in representatives(pods)]),
                self._arrivals,
            )
            entry = self.entries[key] = Entry(key, key.startswith(LONE_POD), age, now_s, now_s, pods)
        else:
            self.metrics.book(entry, now_s)
            entry.pods = pods
        if (gate := self._gate(entry)) is not None:
            if entry.state is not GATED or entry.awaits_turn:
                self.states.move(entry, GATED, event, now_s)
                self.reserving.unblock(entry)
            entry.message, entry.invalid = gate
            if entry not in self._timers:
                self.states.plan_notice(entry, now_s)
            return None
        fresh = entry.state is None
        if retry := retry or fresh or entry.state is GATED:
            entry.priority = first.shape.priority if entry.lone else self._state.priority_of(first)
            entry.running = False
            if first.group:
                self._classify_gang(entry)
            entry.order = self._sort.sort_key(self._queued(entry))
        if self.turns.in_use or entry.ticket:
            retry |= self.turns.join(entry, self._queued(entry))
        if retry:
            self.states.move(entry, ACTIVE, event, now_s)
            if fresh and any(map(_has_reservation, representatives(pods))):
                self.reserving.resume(entry)
        return entry

    def _queued(self, entry: Entry) -> QueuedEntry:
        pods, team = entry.pods, team_of(entry.pods[0], self._state)
        return QueuedEntry(
            entry.priority, len(pods), entry.running, entry.age, entry.extra, entry.key, team, pods
        )

    def _sort_again(self, now_s: float) -> None:
        """Nobody is woken by this: no room has come free."""
        classes: dict[EquivalenceClass, None] = {}
        for entry in self.entries.values():
            if (entry.state is not GATED or entry.awaits_turn) and (
                order := self._sort.sort_key(self._queued(entry))
            ) != entry.order:
                entry.order = order
                self._line.reorder(entry)
                self.reserving.reorder(entry)
                if entry.equals is not None:
                    entry.equals.members.move(entry, order)
                    classes[entry.equals] = None
        if classes and self.unschedulables.shortages is not None:
            self.unschedulables.shortages.reorder(lambda equals: equals.members.first_order())
        for equals in classes:
            if equals.released and equals.members and equals.members.first_order() < equals.released.order:
                self.states.take_back(equals, "QueueSorted", now_s)
                self.states.wake(equals, "QueueSorted", now_s)

    def _is_ours(self, key: str, pods: list[Pod]) -> bool:
        for pod in pods:
            if pod.shape.scheduler_name in self._profiles:
                return self._grouping.unit_key(pods[0], self._state) == key
        return False

    def _classify_gang(self, entry: Entry) -> None:
        state, root = self._state, entry.pods[0].group if entry.lone else entry.key
        group = None if entry.lone else state.group(root)
        if group is None or group.composite or group.roles:
            short, may_have_extras = not state.reaches_minimum(root), True
        else:
            need = state.members[root].need(group).pods
            short, may_have_extras = need > 0, len(entry.pods) > need
        entry.running = short and bool(state.bound_under(root))
        is_gang = bool(group and group.min_count)
        entry.needs_gang, entry.extra = is_gang and short, is_gang and not short
        entry.has_extras = entry.needs_gang and may_have_extras

    def _gate(self, entry: Entry) -> Gate | None:
        if not entry.lone:
            return self._gating.for_group(entry.key)
        gate, group = self._gating.for_pod(entry.pods[0]), entry.pods[0].group
        if gate is None and group:  # A member that is scheduled by itself.
            if group not in self._group_gates:
                self._group_gates[group] = self._gating.for_group(group)
            return self._group_gates[group]
        return gate

    # Leases and reports

    def lease(self, max_pods: int, now_s: float) -> list[Entry]:
        if self._sort.sort_again(now_s):
            self._sort_again(now_s)
        return self.leasing.lease(max_pods, now_s)

    def scheduled(self, entry: Entry, now_s: float) -> None:
        """The queue has already seen the binding. Members that are left over get an attempt of their own."""
        self.leasing.attempt_ended(entry, fitted=True)
        before = len(entry.pods)
        left = len(waiting_pods(entry.key, self._state)) if before > 1 else 0
        self.metrics.scheduled(entry, max(before - left, 0), now_s)
        self.reserving.unblock(entry)
        self._backoff.reset(entry)
        self._group_gates.clear()
        self._reconsider(entry.key, entry, True, "PodUpdate", now_s)

    def failed(self, entry: Entry, failure: Failure, now_s: float) -> None:
        result, changed = failure.result, entry.changed
        self._group_gates.clear()
        if result == Failure.SKIPPED:
            entry.attempts -= 1
            self._reconsider(entry.key, entry, True, "LeaseReturned", now_s)
            return
        self.leasing.attempt_ended(entry, fitted=False)
        self._backoff.record(entry, failure, now_s)
        if self._reconsider(entry.key, entry, changed, "ScheduleAttemptFailure", now_s) is None:
            return
        entry.message, entry.plugins = failure.message or entry.message, tuple(failure.plugins)
        self._backoff.start(entry, failure, now_s)
        if result not in WAITS:
            self.states.move(entry, BACKOFF, "ScheduleAttemptFailure", now_s)
            return
        if result == Failure.UNSCHEDULABLE and (entry.needs_gang or entry.lone):
            self.reserving.block(entry, now_s)
        else:
            self.reserving.unblock(entry)
        self._wait_unless_helped(entry, failure, changed, now_s)

    def reports_ended(self, now_s: float) -> None:
        self._choose_reservers(now_s)

    # Waiting

    def _wait_unless_helped(self, entry: Entry, failure: Failure, changed: bool, now_s: float) -> None:
        """`changed`: its own pods or groups did, during the attempt."""
        waiter = self.unschedulables.waiter_of(entry, self.turns.wake_on(entry, Wake(failure.wake_on)))
        if not (changed or self._in_flight.could_help(failure.snapshot_version, waiter)):
            entry.raced = False
            self._park(entry, waiter, failure, now_s)
        elif not changed and entry.ticket and failure.min_pods:
            # A shortage is judged on the cluster as it is now, so the event matters only if there is none.
            self._park(entry, waiter, failure, now_s)
            if entry.equals and not self.unschedulables.review_soon(entry.equals, now_s):
                self.states.wake(entry.equals, "ScheduleAttemptFailure", now_s)
        else:
            if not (entry.raced or entry.costly):
                entry.backoff_until_s = now_s  # It keeps its place in line, but not twice in a row.
            entry.raced = True
            if failure.never_fits:
                self.reserving.suspend(entry, (), now_s)
            self.states.release(entry, "ScheduleAttemptFailure", now_s)

    def _park(self, entry: Entry, waiter: Waiter, failure: Failure, now_s: float) -> None:
        self.states.move(entry, UNSCHEDULABLE, "ScheduleAttemptFailure", now_s)
        retry_after_s = failure.retry_after_s
        may_reserve = entry in self.reserving.reservers and not failure.never_fits
        equals = self.unschedulables.join(entry, waiter, failure, may_reserve=may_reserve, strict=self.strict)
        entry.equals = equals
        equals.members.push(entry, entry.order)
        equals.window = 1
        # Its released member would fail alike.
        self.states.take_back(equals, "ScheduleAttemptFailure", now_s)
        self.unschedulables.sleep(equals, now_s)
        if failure.never_fits:
            self.reserving.suspend(entry, equals.members, now_s)
        if retry_after_s:
            self._timers.push(entry, now_s + retry_after_s)
        if not self._idle_since_flush or Wake.ANYTHING in waiter.wake_on:
            self._plan_flush(now_s)

    def _review(self, equals: EquivalenceClass, now_s: float) -> None:
        """For a class with tickets that is short of free room."""
        entry = equals.members.first()
        assert entry is not None
        if Wake.EVICTABLE in equals.waiter.wake_on or self.turns.could_evict(entry, now_s):
            self.states.wake(equals, "AssignedPodUpdate", now_s)
        else:
            entry.backoff_until_s = now_s + self._settings.initial_backoff
            self.unschedulables.review_after_an_event(equals)

    def _plan_flush(self, now_s: float) -> None:
        if self._settings.flush_after and not self._flush:
            self._flush.push("flush", now_s + self._settings.flush_after)

    def _choose_reservers(self, now_s: float) -> None:
        for entry in self.reserving.choose(now_s):
            if entry.state is LEASED:
                entry.changed = True
            elif entry.state is UNSCHEDULABLE:
                self.states.move(entry, ACTIVE, "ReservationChanged", now_s)

    # Time

    def tick(self, now_s: float) -> list[Entry]:
        """Returns the gated entries whose pods should now be told why they wait."""
        gated = []
        self.leasing.tick(now_s)
        for equals in self.unschedulables.reviews.pop_through(now_s):
            self._review(equals, now_s)
        while (entry := self._timers.first()) is not None and self._timers.first_order() <= now_s:
            self._timers.discard(entry)
            if entry.awaits_turn and not self.turns.explain(entry, now_s):
                self._timers.push(entry, now_s + _TURN_NOTICE_AGAIN_S)
            elif entry.state is GATED:
                self.reserving.unblock(entry)
                gated.append(entry)
            elif entry.state is BACKOFF:
                self.states.end_backoff(entry, now_s)
            else:
                self.states.move(entry, ACTIVE, "RetryTimeout", now_s)
        if self._flush.pop_through(now_s):
            self._idle_since_flush = not self._settings.flush_when_idle
            for equals in self.unschedulables.to_flush():
                self.states.wake(equals, "UnschedulableTimeout", now_s)
        self._choose_reservers(now_s)
        return gated


def _has_reservation(pod: Pod) -> bool:
    return bool(pod.nominated_node) and pod.nomination_reason().reservation
