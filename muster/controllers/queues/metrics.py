"""The queues' metrics, under Kueue's names."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client import Metric

from muster.controllers.queues.census import Census
from muster.controllers.queues.status import weighted_share
from muster_core.instruments import Count, Histogram, Labels, exposition, gauge
from muster_core.model.dialects.kueue import PRIORITY_CLASS
from muster_core.model.pod import Pod
from muster_core.model.preempted import PREEMPTION
from muster_core.model.quantity import unit_of
from muster_core.model.quota.record import Admission, admission_of
from muster_core.model.times import parse_time

_OF_QUEUE = ("cluster_queue",)
_OF_QUOTA = ("cohort", "cluster_queue", "flavor", "resource")
_GAUGES: dict[str, tuple[str, Labels]] = {
    "pending_workloads": ("Workloads that wait.", (*_OF_QUEUE, "status")),
    "reserving_active_workloads": ("Workloads that hold quota.", _OF_QUEUE),
    "admitted_active_workloads": ("Workloads that run.", _OF_QUEUE),
    "cluster_queue_status": ("1 for the state that the queue is in.", (*_OF_QUEUE, "status")),
    "cluster_queue_resource_reservation": ("Quota that is held.", _OF_QUOTA),
    "cluster_queue_resource_usage": ("Quota that is in use.", _OF_QUOTA),
    "cluster_queue_nominal_quota": ("Quota that the queue owns.", _OF_QUOTA),
    "cluster_queue_borrowing_limit": ("The most that the queue may borrow.", _OF_QUOTA),
    "cluster_queue_lending_limit": ("The most that the queue lends.", _OF_QUOTA),
    "cluster_queue_weighted_share": ("Its dominant share of what it borrows.", (*_OF_QUEUE, "cohort")),
    "cohort_weighted_share": ("Its dominant share of what it borrows.", ("cohort",)),
}
_EVICTION_REASONS = {PREEMPTION: "Preempted", "GangReleased": "NodeFailures"}


@dataclass
class _Run:
    """One admission of a workload."""

    pods: set[str] = field(default_factory=set)
    is_evicted: bool = False


class QueueMetrics:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}  # by workload
        self._workload_of: dict[str, str] = {}  # by the key of a pod that holds quota
        by_class = (*_OF_QUEUE, "priority_class")
        self.admitted = Count("kueue_admitted_workloads_total", "Admissions.", *by_class)
        self.reserved = Count("kueue_quota_reserved_workloads_total", "Admissions.", *by_class)
        self.evicted = Count("kueue_evicted_workloads_total", "Evictions.", *by_class, "reason")
        self.wait = Histogram(
            "kueue_admission_wait_time_seconds", "From creation to admission.", (2.5, 2, 13), *by_class
        )

    def pods_changed(self, changes: list[tuple[Pod | None, Pod, bool]], *, counts: bool = True) -> None:
        """Each is the old version, the new one, and whether that is gone. A batch may hold a whole life."""
        ended = []
        for old, pod, gone in changes:
            stays = pod.holds_room and not pod.deletion and not gone
            if old is not None and old.uid != pod.uid:
                self._forget(pod.key)
            is_new = old is None or old.uid != pod.uid or not old.node
            if not pod.node or (admission := admission_of(pod)) is None:
                continue
            if is_new:
                self._join(pod, admission, counts=counts)
            if not stays and pod.key in self._workload_of:
                self._count_eviction(pod, admission, counts=counts)
                ended.append(pod.key)
        for key in ended:
            self._forget(key)

    def _join(self, pod: Pod, admission: Admission, *, counts: bool) -> None:
        if admission.workload not in self._runs and counts:
            labels = (admission.queue, pod.labels.get(PRIORITY_CLASS, ""))
            self.admitted.add(labels)
            self.reserved.add(labels)
            self.wait.observe(max(admission.at / 1e6 - parse_time(pod.created), 0), labels)
        self._runs.setdefault(admission.workload, _Run()).pods.add(pod.key)
        self._workload_of[pod.key] = admission.workload

    def _count_eviction(self, pod: Pod, admission: Admission, *, counts: bool) -> None:
        run, cause = self._runs[self._workload_of[pod.key]], pod.condition("DisruptionTarget")
        if cause is not None and counts and not run.is_evicted:
            run.is_evicted, reason = True, cause.get("reason") or ""
            labels = (admission.queue, pod.labels.get(PRIORITY_CLASS, ""))
            self.evicted.add((*labels, _EVICTION_REASONS.get(reason, reason)))

    def _forget(self, key: str) -> None:
        if (workload := self._workload_of.pop(key, None)) is not None:
            self._runs[workload].pods.remove(key)
            if not self._runs[workload].pods:
                del self._runs[workload]

    def render(self, census: Census) -> str:
        return exposition(self, list(_gauges(census)))


def _gauges(census: Census) -> Iterator[Metric]:
    values: dict[str, dict[Labels, float]] = defaultdict(dict)
    for name, account in census.quotas.accounts.items():
        cohort, pending = account.spec.parent, census.pending(name)
        tried = sum(bool(route.problem or pods[0].condition("PodScheduled")) for route, pods in pending)
        values["pending_workloads"] |= {(name, "active"): len(pending) - tried, (name, "inadmissible"): tried}
        for metric in ("reserving_active_workloads", "admitted_active_workloads"):
            values[metric][name,] = len(account.workloads)
        state = "pending" if account.inactive else "active"
        values["cluster_queue_status"] |= {(name, it): it == state for it in ("pending", "active")}
        values["cluster_queue_weighted_share"][name, cohort] = weighted_share(account)
        for key, limits in account.spec.limits.items():
            amounts = {
                "resource_reservation": account.usage.get(key, 0),
                "resource_usage": account.usage.get(key, 0),
                "nominal_quota": limits.nominal,
                "borrowing_limit": limits.borrowing,
                "lending_limit": limits.lending,
            }
            for metric, amount in amounts.items():
                if amount is not None:
                    values[f"cluster_queue_{metric}"][cohort, name, *key] = amount / unit_of(key[1])
    for name, account in census.quotas.cohorts.items():
        values["cohort_weighted_share"][name,] = weighted_share(account)
    for metric, (text, labels) in _GAUGES.items():
        yield gauge(f"kueue_{metric}", text, labels, values[metric])
