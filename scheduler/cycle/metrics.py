"""A scheduler's metrics, under kube-scheduler's names."""

from collections.abc import Callable

from muster_core.instruments import Count, Histogram, exposition, gauge
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cache.cache import Cache
from scheduler.cache.grouping import LONE_POD
from scheduler.cycle.outcome import Nominate, Outcome, Status
from scheduler.framework import Preemption, Unit
from scheduler.placement.placer import Placer

_SECONDS = (0.001, 2, 15)
_RESULTS = {
    Failure.UNSCHEDULABLE: "unschedulable",
    Failure.REJECTED: "unschedulable",
    Failure.ERROR: "error",
    Failure.CONFLICT: "error",
    Failure.WAITING_ON_PREEMPTION: "waiting_on_preemption",
}


class SchedulerMetrics:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        by = ("result", "profile")
        self.attempts = Count("scheduler_schedule_attempts_total", "Attempts to schedule pods.", *by)
        self.attempt_seconds = Histogram(
            "scheduler_scheduling_attempt_duration_seconds", "A pod's cycle and binding.", _SECONDS, *by
        )
        self.cycle_seconds = Histogram(
            "scheduler_scheduling_algorithm_duration_seconds", "A pod's cycle.", _SECONDS
        )
        self.group_attempts = Count(
            "scheduler_podgroup_schedule_attempts_total", "Attempts to schedule groups.", *by
        )
        self.group_attempt_seconds = Histogram(
            "scheduler_podgroup_scheduling_attempt_duration_seconds",
            "A group's cycle and binding.",
            _SECONDS,
            *by,
        )
        self.group_cycle_seconds = Histogram(
            "scheduler_podgroup_scheduling_algorithm_duration_seconds", "A group's cycle.", _SECONDS
        )
        self.permit_seconds = Histogram(
            "scheduler_permit_wait_duration_seconds", "Waits at Permit.", _SECONDS, "result"
        )
        self.preemptions = Count("scheduler_preemption_attempts_total", "Searches for a pod's victims.")
        self.victims = Histogram("scheduler_preemption_victims", "Victims chosen for a pod.", (1, 2, 7))
        self.group_preemptions = Count(
            "scheduler_workload_preemption_attempts_total", "Searches for a group's victims.", "result"
        )
        self.group_victims = Histogram(
            "scheduler_workload_preemption_victims", "Victims chosen for a group.", (1, 2, 11)
        )
        self.disruptions = Histogram(
            "scheduler_preemption_workload_disruptions",
            "Groups that lose pods to one preemption.",
            (1, 2, 11),
            "preemptor",
        )
        self.budget_violations = Count(
            "scheduler_preemption_pdb_violations_total", "Victims beyond a disruption budget.", "preemptor"
        )
        by = ("preemptor", "result")
        self.evaluation_seconds = Histogram(
            "scheduler_preemption_evaluation_duration_seconds", "Choosing victims.", (0.001, 2, 16), *by
        )
        self.execution_seconds = Histogram(
            "scheduler_preemption_execution_duration_seconds", "Committing evictions.", (0.001, 2, 16), *by
        )
        self.placements = Count(
            "scheduler_generated_placements_total", "Domains that could hold a group.", "profile"
        )
        self.evaluations = Count(
            "scheduler_placement_evaluations_total", "Trials in a domain.", "result", "profile"
        )
        self.batching = Count(
            "scheduler_batch_attempts_total", "Uses of the per-shape cache.", "profile", "result"
        )
        self.conflicts = Count("muster_commit_conflicts_total", "Plans refused as out of date.")

    def cycles_ended(self, unit_key: str, seconds: float, count: int) -> None:
        """Of a unit, and of the plain pods that were placed with it."""
        histogram = self.cycle_seconds if unit_key.startswith(LONE_POD) else self.group_cycle_seconds
        histogram.observe(seconds / count, (), count)

    def attempt_ended(self, outcome: Outcome, status: Status | None, started_s: float) -> None:
        if outcome.profile is None:
            return
        seconds = self._clock() - started_s
        labels = ("scheduled" if status is None else _RESULTS[status.result], outcome.profile.name)
        if not outcome.unit_key.startswith(LONE_POD):
            self.group_attempt_seconds.observe(seconds, labels)
        if status is not None and status.result == Failure.CONFLICT:
            self.conflicts.add()
        elif status is not None and status.result == Failure.WAITING_ON_PREEMPTION:
            labels = ("unschedulable", labels[1])
        self.attempt_seconds.observe(seconds, labels, len(outcome.pods))

    def permit_ended(self, allowed: bool, seconds: float, pods: int) -> None:
        self.permit_seconds.observe(seconds, ("Success" if allowed else "Unschedulable",), pods)

    def preempt(self, unit: Unit, search: Callable[[], Preemption | str]) -> Preemption | str:
        """Runs a search for victims, and records it."""
        started_s = self._clock()
        found = search()
        result, preemptor = "Unschedulable" if isinstance(found, str) else "Success", _preemptor(unit.key)
        self.evaluation_seconds.observe(self._clock() - started_s, (preemptor, result))
        if unit.group is None:
            self.preemptions.add()
        else:
            self.group_preemptions.add((result,))
        if isinstance(found, Preemption):
            victims = [pod for pod in found.victims if not pod.deletion]
            (self.victims if unit.group is None else self.group_victims).observe(len(victims))
            self.disruptions.observe(len({pod.group for pod in victims if pod.group}), (preemptor,))
            self.budget_violations.add((preemptor,), found.budget_violations)
        return found

    def evictions_ended(self, outcome: Nominate, committed: bool, seconds: float) -> None:
        labels = (_preemptor(outcome.unit_key), "success" if committed else "error")
        self.execution_seconds.observe(seconds, labels)

    def render(self, cache: Cache, placers: list[Placer]) -> str:
        self.attempts.values = self.attempt_seconds.counts()
        self.group_attempts.values = self.group_attempt_seconds.counts()
        for placer in placers:
            evaluator, name = placer.evaluator, placer.profile.name
            self.placements.values[(name,)] = placer.generated
            self.evaluations.values |= {
                ("feasible", name): placer.feasible,
                ("infeasible", name): placer.infeasible,
            }
            self.batching.values |= {
                (name, "hint_used"): evaluator.reused,
                (name, "no_hint"): evaluator.computed,
            }
        sizes: dict[tuple[str, ...], float] = {
            ("nodes",): len(cache.state.nodes),
            ("pods",): len(cache.snapshot.placed),
            ("assumed_pods",): len(cache.assumed),
        }
        return exposition(
            self, [gauge("scheduler_cache_size", "Objects in the scheduler's cache.", ("type",), sizes)]
        )


def _preemptor(unit_key: str) -> str:
    if unit_key.startswith(LONE_POD):
        return "pod"
    return "compositepodgroup" if unit_key.startswith("composite") else "podgroup"
