"""The queue's metrics, under kube-scheduler's names."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from muster_core.instruments import Count, Histogram, Labels, exposition, gauge
from muster_core.model.state import ClusterState
from scheduler.cache.grouping import waiting_pods
from scheduler.queue.entry import LEASED, UNSCHEDULABLE, Entry, State

_QUEUES = [state for state in State if state is not LEASED]
_ATTEMPTS = [*map(str, range(15)), "15+"]


class QueueMetrics:
    def __init__(self) -> None:
        self._moves: dict[tuple[State, str, bool], list[int]] = defaultdict(lambda: [0, 0])  # entries, pods
        self._pod_seconds = dict.fromkeys(State, 0.0)
        self.incoming_pods = Count(
            "scheduler_queue_incoming_pods_total", "Pods added to a queue.", "queue", "event"
        )
        self.incoming = Count(
            "scheduler_queue_incoming_entities_total", "Entries added.", "queue", "type", "event"
        )
        self.pod_seconds = Count(
            "muster_queue_pod_seconds_total", "Time that pods have spent in a state.", "state"
        )
        self.expired_sessions = Count(
            "muster_queue_expired_sessions_total", "Schedulers that restarted or were presumed dead."
        )
        self.abandoned_seconds = Count(
            "muster_queue_abandoned_pod_seconds_total", "Time that pods waited in such schedulers' leases."
        )
        self.latency = Histogram(
            "scheduler_pod_scheduling_sli_duration_seconds",
            "From queued to bound.",
            (0.01, 2, 20),
            "attempts",
        )
        self.attempts = Histogram(
            "scheduler_pod_scheduling_attempts", "Attempts until a pod was bound.", (1, 2, 5)
        )
        self.gang_latency = Histogram(
            "muster_gang_scheduling_duration_seconds",
            "From a gang's first pod to its binding.",
            (0.01, 2, 24),
        )

    def book(self, entry: Entry, now_s: float) -> None:
        """Counts the time so far, before the entry's state or its number of pods changes."""
        if entry.state is not None:
            self._pod_seconds[entry.state] += (now_s - entry.booked_s) * len(entry.pods)
        entry.booked_s = now_s

    def moved(self, entry: Entry, state: State | None, event: str, now_s: float) -> None:
        if entry.booked_s != now_s:
            self.book(entry, now_s)
        if state is not None and state is not LEASED:
            counts = self._moves[state, event, entry.lone]
            counts[0] += 1
            counts[1] += len(entry.pods)

    def session_expired(self, leased: Iterable[Entry], state: ClusterState, now_s: float) -> None:
        """Pods that it had bound by then did not wait."""
        self.expired_sessions.add()
        for entry in leased:
            self.abandoned_seconds.add((), (now_s - entry.booked_s) * len(waiting_pods(entry.key, state)))
            entry.booked_s = now_s

    def scheduled(self, entry: Entry, pods: int, now_s: float) -> None:
        seconds = now_s - entry.first_seen_s
        self.latency.observe(seconds, (_ATTEMPTS[min(entry.attempts, 15)],), pods)
        self.attempts.observe(entry.attempts, (), pods)
        if entry.needs_gang:
            self.gang_latency.observe(seconds)

    def render(self, entries: Iterable[Entry], profile_of: dict[str, str]) -> str:
        self.incoming.values, self.incoming_pods.values = {}, {}
        for (state, event, lone), (count, pods) in self._moves.items():
            self.incoming.add((state, "pod" if lone else "podgroup", event), count)
            self.incoming_pods.add((state, event), pods)
        self.pod_seconds.values = {(state,): seconds for state, seconds in self._pod_seconds.items()}
        pending: Counter[Labels] = Counter({(queue,): 0 for queue in _QUEUES})
        queued: Counter[Labels] = Counter(
            {(queue, kind): 0 for queue in _QUEUES for kind in ("pod", "podgroup")}
        )
        stuck_pods: Counter[Labels] = Counter()
        stuck_groups: Counter[Labels] = Counter()
        for entry in entries:
            if entry.state is None or entry.state is LEASED:
                continue
            pending[(entry.state,)] += len(entry.pods)
            queued[entry.state, "pod" if entry.lone else "podgroup"] += 1
            for plugin in entry.plugins if entry.state is UNSCHEDULABLE else ():
                labels = (plugin, profile_of.get(entry.pods[0].shape.scheduler_name, ""))
                stuck_pods[labels] += len(entry.pods)
                stuck_groups[labels] += not entry.lone
        by = ("plugin", "profile")
        gauges = [
            gauge("scheduler_pending_pods", "Pods that wait.", ("queue",), pending),
            gauge("scheduler_queued_entities", "Pods and groups that wait.", ("queue", "type"), queued),
            gauge("scheduler_unschedulable_pods", "Pods that a plugin rejects.", by, stuck_pods),
            gauge("muster_unschedulable_podgroups", "Groups that a plugin rejects.", by, +stuck_groups),
        ]
        return exposition(self, gauges)
