"""The queue's decisions. It is told what happened and what time it is, and touches nothing outside itself."""

import math
from collections.abc import Mapping
from typing import Any

from muster_core import guard_hits
from muster_core.config import ClusterConfig
from muster_core.model.pod import Pod
from muster_core.model.pod_lists import nominated_nodes, samples
from muster_core.model.state import ClusterState
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cache.grouping import LONE_POD, Grouping, waiting_pods
from scheduler.framework import ClusterEvents, QueuedEntry, Wake
from scheduler.framework.profile import Profile
from scheduler.framework.teams import team_of
from scheduler.heap import Heap
from scheduler.queue.entry import (
    ACTIVE,
    BACKOFF,
    GATED,
    LEASED,
    UNSCHEDULABLE,
    Entry,
    EquivalenceClass,
    PastAttempt,
)
from scheduler.queue.free_room import FreeRoom
from scheduler.queue.gating import Gate, Gating
from scheduler.queue.hints import Hints, InFlightEvents, Waiter, WakeGuard
from scheduler.queue.line import OpenLine, StrictLine
from scheduler.queue.metrics import QueueMetrics
from scheduler.queue.reserving import Reserving
from scheduler.queue.scouts import Scouts
from scheduler.queue.states import MAX_BACKOFFS_CUT_SHORT, States
from scheduler.queue.turns import Turns
from scheduler.queue.unschedulable import Unschedulables

_TURN_NOTICE_AGAIN_S = 2.0  # for an entry that had nothing to wait for but the schedulers
_FIRST_CONFLICT_DELAY_S = 0.005
_HISTORY = 5
_MAX_PROBE_S = 0.2
# After these, each costs a whole backoff. Or a victim that is replaced at once is evicted without pause.
_PREEMPTIONS_IN_VAIN_BEFORE_BACKOFF = 2
_WAITS = (Failure.UNSCHEDULABLE, Failure.WAITING_ON_PREEMPTION)
_RESULT_NAMES = {number: name.lower() for name, number in Failure.Result.items()}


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
        self.counts, self._timers, self._probes = self.states.counts, self.states.timers, self.states.probes
        self._scouts = Scouts(self.unschedulables)
        self._shortage_window = 1  # how many of the classes whose shortage has ended are tried at a time
        self._in_flight = InFlightEvents(self._hints)
        self._flush: Heap[str] = Heap()  # the next one, if it is planned
        self._idle_since_flush = False  # nothing has changed since the last flush
        self._strict_window = 1
        self._arrivals = 0
        self._group_gates: dict[str, Gate | None] = {}
        self.timers = (  # each says when `tick` has work
            *(self._timers, self._flush, self._probes, self._line.minimum_only),
            *(self.reserving.waits, self._scouts.trying, self.unschedulables.reviews),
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
                first.created if len(pods) == 1 else min([pod.created for pod in samples(pods)]),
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
                self._weigh_gang(entry)
            entry.order = self._sort.sort_key(self._queued(entry))
        if self.turns.in_use or entry.ticket:
            retry |= self.turns.join(entry, self._queued(entry))
        if retry:
            self.states.move(entry, ACTIVE, event, now_s)
            if fresh and any(map(_has_reservation, samples(pods))):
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

    def _weigh_gang(self, entry: Entry) -> None:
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

    # Leases

    def has_work(self, now_s: float) -> bool:
        return bool(
            self.counts[ACTIVE]
            or self.counts[BACKOFF]
            or self.turns.may_call()
            or self._shortages_ended(1, now_s)
            or (self.turns.in_use and self._scouts.any_due(now_s))
        )

    def is_blocked(self) -> bool:
        """Whether active entries stand behind one that waits."""
        return self.strict and bool(self.counts[ACTIVE]) and self._line.first(idle=True) is None

    def lease(self, max_pods: int, now_s: float) -> list[Entry]:
        if self._sort.sort_again(now_s):
            self._sort_again(now_s)
        self._call_turns(now_s)
        leased: list[Entry] = []
        taken: dict[EquivalenceClass, int] = {}
        idle, beyond = not self.counts[ACTIVE], self._wake_after_shortages(now_s)
        while max_pods > 0 and (entry := self._line.first(idle=idle)) is not None:
            passes = beyond is not None and beyond < entry.order and entry not in self._probes
            if passes and (leased or self._probes):
                break
            has_turn, was_blocked = entry in self.reserving.turns, entry.may_reserve_at_s is not None
            if was_blocked and not has_turn and self._reserver_goes_before(entry.order):
                break
            if self.strict and len(leased) >= self._strict_window:
                self._strict_window *= 2
                break
            if (equals := entry.equals) is not None:
                taken[equals] = taken.get(equals, 0) + 1
                if taken[equals] > equals.window:
                    equals.window *= 2
                    break  # Not skipped: those behind it must not overtake.
            self.states.move(entry, LEASED, "", now_s)
            entry.changed, entry.had_turn = False, has_turn
            if has_turn and not entry.raced:
                self._probes.push(entry, now_s + _MAX_PROBE_S)
            entry.attempts += 1
            max_pods -= len(entry.pods)
            leased.append(entry)
            if entry.ticket and max_pods > 0:
                self._call_turns(now_s)
        return leased

    def _reserver_goes_before(self, order: tuple[Any, ...]) -> bool:
        """Whether one is due or being tried. If it binds, the next must reserve before any waiter passes.

        One that is woken during its attempts does not count, or steady churn would hold up all behind it.
        """
        return any(
            entry.order < order and not entry.raced and (entry.state is ACTIVE or entry in self._probes)
            for entry in self.reserving.turns
        )

    def _call_turns(self, now_s: float) -> None:
        while self.turns.in_use:
            for equals in self._scouts.due(now_s):
                self.states.wake(equals, "AssignedPodUpdate", now_s)
            busy = self._scouts.busy_pools(now_s) | self.turns.called_pools
            for entry in self.turns.call(self.entries, busy, now_s):
                self.states.activate(entry, "TurnGiven", now_s)
                self._scouts.called(entry, now_s)
            if not self._scouts.passed_over(busy | self.turns.called_pools):
                return

    def _review(self, equals: EquivalenceClass, now_s: float) -> None:
        """For a class with tickets that is short of free room."""
        entry = equals.members.first()
        assert entry is not None
        if Wake.EVICTABLE in equals.waiter.wake_on or self.turns.could_evict(entry, now_s):
            self.states.wake(equals, "AssignedPodUpdate", now_s)
        else:
            entry.backoff_until_s = now_s + self._settings.initial_backoff
            self.unschedulables.review_after_an_event(equals)

    def _shortages_ended(self, limit: int, now_s: float) -> list[EquivalenceClass]:
        shortages = self.unschedulables.shortages
        return [] if shortages is None else shortages.ended(limit, now_s)

    def _wake_after_shortages(self, now_s: float) -> tuple[Any, ...] | None:
        """Wakes only the first few, for they may take all the room. Returns the order of the next, if any."""
        count = 0 if self._probes else self._shortage_window
        for place, equals in enumerate(self._shortages_ended(count + 1, now_s)):
            order: tuple[Any, ...] = equals.members.first_order()
            if place == count or self._reserver_goes_before(order):
                return order
            self.states.wake(equals, "AssignedPodUpdate", now_s)
            if (entry := equals.released) is not None and not entry.costly:
                self._probes.push(entry, now_s + _MAX_PROBE_S)
                if entry.state is BACKOFF:
                    self.states.end_backoff(entry, now_s)
        return None

    def minimum_only(self) -> list[str]:
        """The leased gangs that are to place no extras yet."""
        return [entry.key for entry in self._line.minimum_only]

    def scheduled(self, entry: Entry, now_s: float) -> None:
        """The queue has already seen the binding. Members that are left over get a turn of their own."""
        if entry.ticket:
            self._scouts.reported(entry, fitted=True)
        before = len(entry.pods)
        left = len(waiting_pods(entry.key, self._state)) if before > 1 else 0
        self.metrics.scheduled(entry, max(before - left, 0), now_s)
        self.reserving.unblock(entry)
        if entry in self._probes and not entry.had_turn:
            self._shortage_window = min(self._shortage_window + 1, MAX_BACKOFFS_CUT_SHORT)
        entry.errors, entry.preemptions_in_vain, entry.has_evicted = 0, 0, False
        self._group_gates.clear()
        self._reconsider(entry.key, entry, True, "PodUpdate", now_s)

    def failed(self, entry: Entry, failure: Failure, now_s: float) -> None:
        result, changed = failure.result, entry.changed
        self._group_gates.clear()
        if result == Failure.SKIPPED:
            entry.attempts -= 1
            self._reconsider(entry.key, entry, True, "LeaseReturned", now_s)
            return
        self._strict_window = 1
        self._scouts.reported(entry, fitted=False)
        if entry in self._probes and not entry.had_turn:
            self._shortage_window = 1
        if result == Failure.UNSCHEDULABLE and entry.has_evicted:
            entry.preemptions_in_vain += 1
            if entry.preemptions_in_vain > _PREEMPTIONS_IN_VAIN_BEFORE_BACKOFF:
                entry.not_before_s = now_s + self._backoff_s(entry, result)
        if result in _WAITS:
            entry.has_evicted = result == Failure.WAITING_ON_PREEMPTION
        entry.history = (
            *entry.history[1 - _HISTORY :],
            PastAttempt(now_s, _RESULT_NAMES[result], failure.message),
        )
        if failure.slow_s:
            entry.not_before_s = now_s + failure.slow_s
        if self._reconsider(entry.key, entry, changed, "ScheduleAttemptFailure", now_s) is None:
            return
        entry.message, entry.plugins = failure.message or entry.message, tuple(failure.plugins)
        waits = result in _WAITS
        entry.errors = 0 if waits else entry.errors + 1
        entry.backoff_until_s = now_s + self._backoff_s(entry, result)
        entry.may_skip_backoff, entry.costly = waits, failure.costly
        if not waits:
            self.states.move(entry, BACKOFF, "ScheduleAttemptFailure", now_s)
            return
        if result == Failure.UNSCHEDULABLE and (entry.needs_gang or entry.lone):
            self.reserving.block(entry, now_s)
        else:
            self.reserving.unblock(entry)
        wake_on = self.turns.wake_on(entry, Wake(failure.wake_on))
        labelled = Wake.PODS in wake_on  # Otherwise no rule reads their labels.
        kinds = list(
            {
                (pod.shape, labelled and pod.label_key, pod.shape.has_claims and pod.uid): pod
                for pod in samples(entry.pods)
            }.values()
        )
        nominated = frozenset(nominated_nodes(entry.pods))
        waiter = Waiter(kinds, wake_on, nominated, entry.ticket.pool if entry.ticket else "")
        missed = changed or self._in_flight.could_help(failure.snapshot_version, waiter)
        if missed and not changed and entry.ticket and failure.min_pods:
            # A shortage is judged on the cluster as it is now, so the event matters only if there is none.
            self._park(entry, waiter, failure, now_s)
            if entry.equals and not self.unschedulables.review_soon(entry.equals, now_s):
                self.states.wake(entry.equals, "ScheduleAttemptFailure", now_s)
        elif missed:
            if not (entry.raced or entry.costly):
                entry.backoff_until_s = now_s  # It keeps its place in line, but not twice in a row.
            entry.raced = True
            if failure.never_fits:
                self.reserving.bar(entry, (), now_s)
            self.states.release(entry, "ScheduleAttemptFailure", now_s)
        else:
            entry.raced = False
            self._park(entry, waiter, failure, now_s)

    def reports_ended(self, now_s: float) -> None:
        self._choose_reservers(now_s)

    def _backoff_s(self, entry: Entry, result: int) -> float:
        first_s = _FIRST_CONFLICT_DELAY_S if result == Failure.CONFLICT else self._settings.initial_backoff
        most_s = self._settings.max_backoff * (
            1 if result == Failure.CONFLICT else math.sqrt(len(entry.pods))
        )
        delay_s: float = min(first_s * 2 ** min((entry.errors or entry.attempts) - 1, 30), most_s)
        return max(delay_s, _FIRST_CONFLICT_DELAY_S)

    # Waiting

    def _park(self, entry: Entry, waiter: Waiter, failure: Failure, now_s: float) -> None:
        self.states.move(entry, UNSCHEDULABLE, "ScheduleAttemptFailure", now_s)
        retry_after_s = failure.retry_after_s
        has_turn = entry in self.reserving.turns and not failure.never_fits
        equals = self.unschedulables.join(entry, waiter, failure, has_turn=has_turn, strict=self.strict)
        entry.equals = equals
        equals.members.push(entry, entry.order)
        equals.window = 1
        # Its released member would fail alike.
        self.states.take_back(equals, "ScheduleAttemptFailure", now_s)
        self.unschedulables.sleep(equals, now_s)
        if failure.never_fits:
            self.reserving.bar(entry, equals.members, now_s)
        if retry_after_s:
            self._timers.push(entry, now_s + retry_after_s)
        if not self._idle_since_flush or Wake.ANYTHING in waiter.wake_on:
            self._plan_flush(now_s)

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
        self._line.minimum_only.pop_through(now_s)
        self._probes.pop_through(now_s)
        self._scouts.tick(now_s)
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
