"""The unschedulable entries, in their equivalence classes, and which classes an event should wake."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from itertools import islice

import msgspec

from muster_core.model.pod import Pod
from muster_core.model.pod_lists import nominated_nodes, representatives, shapes_of
from muster_core.model.state import ClusterState
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.framework import ClusterEvents, Wake
from scheduler.framework.profile import Profile
from scheduler.heap import Heap
from scheduler.queue.entry import Entry, EquivalenceClass
from scheduler.queue.hints import Hints, Waiter
from scheduler.queue.occupancy import RoomView
from scheduler.queue.shortages import Demand, Shortages

# With fewer classes, trying each at every event costs little, and keeps their messages up to date.
MIN_CLASSES_FOR_SHORTAGES = 4
_MAX_SHORT_FLUSHED = 16
_FREE_ROOM = RoomView(-math.inf, True, with_tickets=True)


class Unschedulables:
    """A sleeping class is woken by the plugins' hints or, if it is short of room, when that ends."""

    def __init__(self, state: ClusterState, profiles: Mapping[str, Profile], hints: Hints) -> None:
        self._state, self._profiles, self._hints = state, profiles, hints
        self._classes: dict[Hashable, EquivalenceClass] = {}
        self._by_hints: dict[EquivalenceClass, None] = {}
        self._to_recheck: dict[EquivalenceClass, None] = {}  # for a shortage, at the next event
        self._nominated_on: dict[str, dict[EquivalenceClass, None]] = {}  # those with a shortage, by node
        # Those with tickets and a shortage. After an event, evictions may help them, whatever room is free.
        self._to_review: dict[str, dict[EquivalenceClass, None]] = {}  # at the next event, by pool
        self.reviews: Heap[EquivalenceClass] = Heap()  # by time
        self.shortages: Shortages[EquivalenceClass] | None = None

    def to_flush(self) -> list[EquivalenceClass]:
        """Of those that are known to be short of room, only the few that have slept longest."""
        short = (
            equals
            for equals in self._classes.values()
            if equals.released is None and equals not in self._by_hints
        )
        return [*self._by_hints, *islice(short, _MAX_SHORT_FLUSHED)]

    def woken_by_hints(self) -> list[EquivalenceClass]:
        """All that sleep, but those whose shortage the bound pods alone explain."""
        nominees = (equals for classes in self._nominated_on.values() for equals in classes)
        return list(dict.fromkeys([*self._by_hints, *nominees]))

    def waiter_of(self, entry: Entry, wake_on: Wake) -> Waiter:
        kinds = representatives(entry.pods)
        if len(kinds) > 1:
            kinds = list({self._kind_of(pod, wake_on): pod for pod in kinds}.values())
        nominated = frozenset(nominated_nodes(entry.pods))
        return Waiter(kinds, wake_on, nominated, entry.ticket.pool if entry.ticket else "")

    def join(
        self, entry: Entry, waiter: Waiter, failure: Failure, *, may_reserve: bool, strict: bool
    ) -> EquivalenceClass:
        """The entry's class. Call `sleep` once its members are in place."""
        signature = entry.key if failure.retry_after_s or may_reserve else self._signature(entry, waiter)
        if entry.ticket is not None:
            signature = signature, entry.ticket
        equals = self._classes.get(signature)
        if equals is None:
            equals = self._classes[signature] = EquivalenceClass(signature, waiter)
        demand = None if may_reserve or strict else self._demand(entry, waiter, failure)
        if demand is not None and (entry.ticket or Wake.ADMISSION in waiter.wake_on):
            # Its victims are not chosen by priority, so only free room can be counted.
            plain = entry.ticket and Wake.ANYTHING not in waiter.wake_on and not waiter.nominated_nodes
            demand = demand._replace(view=_FREE_ROOM) if plain else None
        if demand is not None and equals.demand is not None:  # The shortest member may backfill.
            demand = demand._replace(runtime_s=min(demand.runtime_s, equals.demand.runtime_s))
        equals.demand = demand
        return equals

    def sleep(self, equals: EquivalenceClass, now_s: float) -> None:
        if self.shortages is None and len(self._classes) >= MIN_CLASSES_FOR_SHORTAGES:
            self.shortages = Shortages(self._state)
        self.stop_watching(equals)
        self._by_hints[equals] = None
        if equals.demand is not None and not self._note_shortage(equals, now_s):
            self._to_recheck[equals] = None  # The binds that took its room may not have shown up yet.

    def stop_watching(self, equals: EquivalenceClass) -> None:
        """For a class that is awake, or has no members left."""
        self._by_hints.pop(equals, None)
        self._to_recheck.pop(equals, None)
        if equals.waiter.pool:
            self._to_review.get(equals.waiter.pool, {}).pop(equals, None)
            self.reviews.discard(equals)
        if self.shortages is not None:
            self.shortages.discard(equals)
        for node in self._nominated_on.keys() & equals.waiter.nominated_nodes:
            self._nominated_on[node].pop(equals, None)
            if not self._nominated_on[node]:
                del self._nominated_on[node]

    def remove(self, equals: EquivalenceClass) -> None:
        self.stop_watching(equals)
        del self._classes[equals.signature]

    def helped_by(self, events: ClusterEvents, now_s: float) -> list[EquivalenceClass]:
        """Those whose shortage has ended are not among them: they are woken in turn, as leases are given."""
        candidates, self._to_recheck = self._to_recheck, {}
        for equals in candidates:
            self._note_shortage(equals, now_s)
        if self._to_review:
            everywhere = events.room_on or events.everything or events.selectors_changed or events.objects
            for pool in [pool for pool in self._to_review if everywhere or pool in events.pools]:
                for equals in list(self._to_review[pool]):
                    self.review_soon(equals, now_s)
                del self._to_review[pool]
        helped = {equals: None for equals in self._by_hints if self._hints.could_help(events, equals.waiter)}
        if self._nominated_on:
            for node in sorted(events.room_on.keys() | events.disturbed_nodes):
                helped |= self._nominated_on.get(node, {})
        return list(helped)

    def review_soon(self, equals: EquivalenceClass, now_s: float) -> bool:
        """Once its backoff has ended. False if it is not one of those that are reviewed."""
        if self._to_review.get(equals.waiter.pool, {}).pop(equals, True):
            return False
        first = equals.members.first()
        self.reviews.push(equals, max(first.backoff_until_s if first else 0.0, now_s))
        return True

    def review_after_an_event(self, equals: EquivalenceClass) -> None:
        self._to_review.setdefault(equals.waiter.pool, {})[equals] = None

    def _note_shortage(self, equals: EquivalenceClass, now_s: float) -> bool:
        shortages, demand = self.shortages, equals.demand
        if (
            shortages is None
            or demand is None
            or not shortages.add(equals, equals.members.first_order(), demand, now_s)
        ):
            return False
        del self._by_hints[equals]
        if demand.view.with_tickets:
            self.review_after_an_event(equals)
        for node in equals.waiter.nominated_nodes:
            self._nominated_on.setdefault(node, {})[equals] = None
        return True

    def _signature(self, entry: Entry, waiter: Waiter) -> Hashable:
        pods, wake_on, nominated_nodes, _ = waiter
        if wake_on & (Wake.ANYTHING | Wake.RESERVED) or nominated_nodes:
            return entry.key
        alike = {self._waits_like(pod, wake_on) for pod in pods}
        if len(alike) > 1:
            return entry.key
        kind = (alike.pop(), wake_on)
        if entry.lone:
            return kind
        group = self._state.group(entry.key)
        if group is None or group.composite or self._state.members[entry.key].placed:
            return entry.key
        return kind, len(entry.pods), msgspec.structs.replace(group, key="", uid="", workload="")

    def _kind_of(self, pod: Pod, wake_on: Wake) -> Hashable:
        """Equal for pods that the same events could help. A hint may go by the names of a pod's claims."""
        profile = self._profiles.get(pod.shape.scheduler_name)
        if profile is None or profile.tells_pods_apart or pod.shape.has_claims or profile.claimers_of(pod):
            return pod.uid
        return pod.shape, _labels_read(pod, wake_on)

    def _waits_like(self, pod: Pod, wake_on: Wake) -> Hashable:
        """Equal for pods that no plugin can tell apart. The failure of one then speaks for the other."""
        profile = self._profiles.get(pod.shape.scheduler_name)
        if profile is None or profile.tells_pods_apart:
            return pod.uid
        claims = [plugin.waits_like(pod, self._state.objects) for plugin in profile.claimers_of(pod)]
        if None in claims or (pod.shape.has_claims and not claims):
            return pod.uid
        return pod.shape, _labels_read(pod, wake_on), *claims

    def _demand(self, entry: Entry, waiter: Waiter, failure: Failure) -> Demand | None:
        """Room without which an attempt is sure to fail, and to change nothing. None if there is no such."""
        shapes = shapes_of(entry.pods)
        profile = self._profiles.get(entry.pods[0].shape.scheduler_name)
        if profile is None or not failure.min_pods:
            return None
        if not profile.evicts_only_lower_priorities:
            return None  # It may evict although the unit will not fit.
        if failure.result == Failure.WAITING_ON_PREEMPTION:
            # Besides what happens on its own nodes, only room that is free right now could be of use.
            first, *others = (shape.requests for shape in shapes)
            least = {
                name: min([amount, *(other.get(name, 0) for other in others)])
                for name, amount in first.items()
            }
            by_room = waiter.wake_on == Wake.ROOM and waiter.nominated_nodes
            return Demand(least, 1, RoomView(-math.inf, True), math.nan, 0.0) if by_room else None
        shape, count = entry.pods[0].shape, len(entry.pods)
        if len(shapes) > 1:
            [(shape, count)] = Counter([pod.shape for pod in entry.pods]).most_common(1)
        priorities = {shape.priority for shape in shapes}
        evicts = profile.post_filters and any(shape.may_preempt for shape in shapes)
        by_taints = any(plugin.honours_taints for plugin in profile.node_plugins.filters)
        tolerations = shape.tolerations if by_taints else None
        view = RoomView(max(priorities) if evicts else -math.inf, False, tolerations)
        priority = shape.priority if len(priorities) == 1 and not entry.running else math.nan
        return Demand(
            shape.requests,
            failure.min_pods - (len(entry.pods) - count),
            view,
            priority,
            _runtime_s(entry.pods),
        )


def _labels_read(pod: Pod, wake_on: Wake) -> bytes:
    return pod.label_key if Wake.PODS in wake_on else b""


def _runtime_s(pods: list[Pod]) -> float:
    """A lower bound on how long they run together. Infinite if one does not say."""
    runtime_s = pods[0].expected_runtime_s()
    return math.inf if runtime_s is None else runtime_s
