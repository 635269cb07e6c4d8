"""The figures of one run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from muster.experiments.results.collector import Collector
from muster.experiments.results.goodput import held_time
from muster.experiments.results.records import JobRecord
from muster.experiments.results.teams import TeamSeries
from muster.experiments.results.usage import Series
from muster_core.model.preempted import PREEMPTION
from muster_core.model.quantity import unit_of

if TYPE_CHECKING:  # It would bring the checker with it.
    from muster.tracing.spans import Trace

FORMAT_VERSION = 1
WAIT_FIGURES = ("mean", "p50", "p90", "p95", "p99", "max")

_AT_ONCE_S = 0.5
_SIZE_BANDS = ((1, "1"), (4, "2-4"), (16, "5-16"), (64, "17-64"), (256, "65-256"), (float("inf"), "257+"))


@dataclass(frozen=True, kw_only=True)
class Run:
    """All that is known of a run, for the terminal, JSON, CSV and the report."""

    name: str
    virtual: bool
    seed: int
    settings: dict[str, Any]
    results: dict[str, Any]
    jobs: list[JobRecord]
    levels: Sequence[str]  # what JobRecord.domains counts
    series: Series
    checker: dict[str, Any] | None  # None: it did not run
    teams: dict[str, TeamSeries] = field(default_factory=dict)
    faults: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unmet: list[str] = field(default_factory=list)
    measured: bool = True  # False: there was a load, and none of its jobs started
    interrupted: bool = False
    trace: "Trace | None" = None
    traced_gangs: Sequence[str] = ()  # whose spans the report shows

    @property
    def ok(self) -> bool:
        return not self.unmet and (self.checker is None or self.checker["ok"])

    def to_plain(self) -> dict[str, Any]:
        return {
            "formatVersion": FORMAT_VERSION,
            "version": metadata.version("muster"),
            "name": self.name,
            "time": "virtual" if self.virtual else "real",
            "seed": self.seed,
            "ok": self.ok,
            "measured": self.measured,
            "seconds": self.results["seconds"],
            "results": self.results,
            "faults": self.faults,
            "unmet": self.unmet,
            "notes": self.notes,
            "checker": self.checker,
            "settings": self.settings,
        }


def summarise(collector: Collector, metrics: str) -> dict[str, Any]:
    """Of a closed collector. `metrics` is the cluster's Prometheus page at the end."""
    jobs, areas = collector.jobs, collector.usage.integrals()
    started = [job for job in jobs if job.start_s is not None]
    bound = sum(map(len, collector.pod_waits.values()))
    span_s = collector.last_bind_s - (jobs[0].arrival_s if jobs else 0.0)
    classes: dict[str, list[JobRecord]] = {}
    sizes: dict[str, list[JobRecord]] = {band: [] for _, band in _SIZE_BANDS}
    for job in jobs:
        classes.setdefault(job.job_class, []).append(job)
        sizes[_band(job.size)].append(job)
    at_once = not jobs or jobs[-1].arrival_s - jobs[0].arrival_s < _AT_ONCE_S
    unit = unit_of(collector.resource)
    held = held_time(jobs, unit)
    return {
        "seconds": round(collector.usage.time_s, 3),
        "jobs": {"total": len(jobs), "started": len(started), **Counter(job.outcome for job in jobs)},
        "pods": {"total": collector.pods, "bound": bound},
        "throughput": {"pods_per_s": _ratio(bound, span_s), "jobs_per_s": _ratio(len(started), span_s)},
        "job_wait_s": _job_waits(jobs),
        "pod_wait_s": _pod_waits(collector),
        "by_class": {
            name: _of_some(own, unit) | {"pod_wait_s": _pod_waits(collector, job_class=name)}
            for name, own in classes.items()
        },
        "by_size": {
            band: _of_some(own, unit) | {"pod_wait_s": _pod_waits(collector, band=band)}
            for band, own in sizes.items()
            if own
        },
        "by_team": _by_team(collector, held["hours"], unit),
        "held_time": held,
        "time_went_pod_s": _time_went(collector, areas.waiting, metrics),
        "usage": {
            "resource": collector.resource,
            "resource_hours": round(collector.usage.used_s / unit / 3600, 6),
            "goodput": held["goodput"],
            "useful_utilisation": _ratio(sum(job.useful for job in jobs), areas.capacity),
            "utilisation": _ratio(areas.working, areas.capacity),
            "utilisation_while_arriving": None if at_once else _ratio(*collector.at_last_arrival),
            "fragmentation": _ratio(areas.stranded, areas.capacity - areas.working - areas.down),
            "held_idle": _ratio(areas.held, areas.capacity),
            "not_ready": _ratio(areas.down, areas.capacity),
        },
        "topology": _topology([job for job in started if job.size > 1], [*collector.levels, "node"]),
        **collector.cost.results(collector.usage.time_s),
        "evictions": {
            "pods": collector.evictions.total(),
            "by_cause": dict(collector.evictions),
            "preempted": collector.evictions[PREEMPTION],
            "wasted": sum(job.victims for job in jobs if job.start_s is None),
            "resubmits": sum(job.resubmits for job in jobs),
            "lost_resource_s": round(collector.lost / unit, 3),
        },
    }


def team_series(collector: Collector) -> dict[str, TeamSeries]:
    step_s, levels = collector.usage.series()
    return {
        name: team.series(collector.usage.time_s, step_s, len(levels))
        for name, team in sorted(collector.teams.by_name.items())
    }


def _of_some(jobs: list[JobRecord], unit: int) -> dict[str, Any]:
    return {"job_wait_s": _job_waits(jobs), "held_time": held_time(jobs, unit)}


def _by_team(collector: Collector, all_hours: float, unit: int) -> dict[str, Any]:
    teams: dict[str, list[JobRecord]] = {name: [] for name in sorted(collector.teams.by_name)}
    for job in collector.jobs:
        if job.team:
            teams[job.team].append(job)
    found = {}
    for name, own in teams.items():
        found[name] = one = _of_some(own, unit)
        one |= collector.teams.by_name[name].figures(collector.usage.time_s, unit)
        one["share"] = _ratio(one["held_time"]["hours"], all_hours)
        one["evicted_pods"] = sum(job.evicted_pods for job in own)
    return found


def _ratio(part: float, whole: float) -> float | None:
    return float(f"{part / whole:.6g}") if whole > 1e-4 else None


def _job_waits(jobs: list[JobRecord]) -> dict[str, Any]:
    waits = [wait_s for job in jobs if (wait_s := job.wait_s) is not None]
    return _spread(waits) | {"never_started": len(jobs) - len(waits)}


def _pod_waits(collector: Collector, job_class: str | None = None, band: str | None = None) -> dict[str, Any]:
    chosen = [
        waits
        for (name, size), waits in collector.pod_waits.items()
        if job_class in (None, name) and band in (None, _band(size))
    ]
    return _spread(np.concatenate([[], *chosen]))


def _band(size: int) -> str:
    return next(band for most, band in _SIZE_BANDS if size <= most)


def _spread(values: Any) -> dict[str, Any]:
    """Percentiles are values that occurred, by the nearest rank."""
    figures: Iterable[float | None] = [None] * 6
    if len(values):
        ranked = np.percentile(values, [50, 90, 95, 99, 100], method="inverted_cdf")
        figures = (round(max(float(value), 0.0), 4) for value in (np.mean(values), *ranked))
    return {"count": len(values), **dict(zip(WAIT_FIGURES, figures, strict=True))}


def _topology(gangs: list[JobRecord], levels: list[str]) -> dict[str, Any]:
    found = {}
    for index, level in enumerate(levels):
        if counts := [job.domains[index] for job in gangs if job.domains[index]]:
            found[level] = {
                "mean_domains": _ratio(sum(counts), len(counts)),
                "in_one": _ratio(counts.count(1), len(counts)),
            }
    return found


def _time_went(collector: Collector, waiting_s: float, metrics: str) -> dict[str, float]:
    """The writes give the whole wait exactly. What the components do not account for was spent queued."""
    totals: dict[str, float] = {}
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            name = sample.labels.get("state") or sample.name.removeprefix("scheduler_")
            totals[name] = totals.get(name, 0.0) + sample.value

    def total(name: str) -> float:
        return totals.get(name, 0.0)

    # A group's cycle is timed once, and all its pods wait for it.
    members = total("schedule_attempts_total") - total("scheduling_algorithm_duration_seconds_count")
    mean_size = members / max(total("podgroup_scheduling_algorithm_duration_seconds_count"), 1)
    cycle_s = total("scheduling_algorithm_duration_seconds_sum")
    cycle_s += total("podgroup_scheduling_algorithm_duration_seconds_sum") * max(mean_size, 1)
    permit_s = total("permit_wait_duration_seconds_sum")
    claimed = {
        "gated": total("gated"),
        "cycle": cycle_s,
        "permit": permit_s,
        "preemption": collector.preempting_s,
        "bind": max(total("leased") - permit_s - cycle_s, 0.0),
    }
    if total("muster_queue_expired_sessions_total"):
        # A scheduler that restarted has forgotten its cycles and permit waits, which must not pass for binds.
        rest_s, attempts_s = claimed["bind"], total("scheduling_attempt_duration_seconds_sum")
        claimed["bind"] = min(max(attempts_s - permit_s - cycle_s, 0.0), rest_s)
        claimed["recovery"] = total("muster_queue_abandoned_pod_seconds_total")
        claimed["unknown"] = rest_s - claimed["bind"]
    # A lease outlasts the bind by the time that its report takes.
    for phase, seconds in claimed.items():
        claimed[phase] = min(seconds, waiting_s)
        waiting_s -= claimed[phase]
    phases = {"submit": collector.submitting_s, "gated": 0.0, "queued": waiting_s} | claimed
    return {phase: round(seconds, 3) for phase, seconds in phases.items()}
