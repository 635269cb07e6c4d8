"""What a run measured, by Kueue's definitions, and Kueue's ranges for it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from muster.experiments.perf.kueue.generator import Generator, millicores
from muster.inputs.documents import convert, load_document, nearest
from muster_core.config import Section
from muster_core.model.errors import BadInput


@dataclass
class ClassTotals:
    """Over the workloads of one class that have ended."""

    workloads: int = 0
    evictions: int = 0
    to_admission_s: float = 0.0  # to the last admission of each
    to_finish_s: float = 0.0


@dataclass
class Totals:
    seconds: float = 0.0
    pods: int = 0  # of the workloads that have ended, without those that were evicted
    classes: defaultdict[str, ClassTotals] = field(default_factory=lambda: defaultdict(ClassTotals))
    # By class of queue: millicores times seconds.
    held: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def to_plain(self, generator: Generator) -> dict[str, Any]:
        quota: Counter[str] = Counter()
        for queue in generator.queues():
            quota[queue.kind.class_name] += millicores(queue.kind.nominal_quota)
        return {
            "workloads": sum(totals.workloads for totals in self.classes.values()),
            "pods": self.pods,
            "seconds": round(self.seconds, 4),
            "queue_classes": {
                name: {"use": round(self.held[name] / (owned * self.seconds), 4) if owned else None}
                for name, owned in quota.items()
            },
            "workload_classes": {
                name: {
                    "workloads": totals.workloads,
                    "evictions": totals.evictions,
                    "mean_time_to_admission_s": round(totals.to_admission_s / totals.workloads, 3),
                    "mean_time_to_finish_s": round(totals.to_finish_s / totals.workloads, 3),
                }
                for name, totals in sorted(self.classes.items())
            },
        }


class _Command(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    max_wall_ms: float = 0


class Ranges(Section, frozen=True, kw_only=True):
    """A rangespec file."""

    cmd: _Command = _Command()
    cluster_queue_classes_min_usage: dict[str, float] = {}  # percent
    wl_classes_max_avg_time_to_admission_ms: dict[str, float] = {}

    def misses(self, result: dict[str, Any]) -> Iterator[str]:
        if 0 < (most_s := self.cmd.max_wall_ms / 1000) < result["seconds"]:
            yield f"the run took {result['seconds']:g} s, and may take {most_s:g} s"
        for name, least in self.cluster_queue_classes_min_usage.items():
            if (percent := 100 * (result["queue_classes"][name]["use"] or 0)) < least:
                yield f"queues of class {name} used {percent:.1f}% of their quota, and must use {least:g}%"
        for name, most_ms in self.wl_classes_max_avg_time_to_admission_ms.items():
            if (mean_s := result["workload_classes"][name]["mean_time_to_admission_s"]) > most_ms / 1000:
                yield f"class {name} waited {mean_s:g} s on average, and may wait {most_ms / 1000:g} s"


def load_ranges(path: Path, generator: Generator) -> Ranges:
    ranges = convert(load_document(path), Ranges, str(path))
    kinds = [queue.kind for queue in generator.queues()]
    sets = [one for kind in kinds for one in kind.workloads_sets if one.count]
    for named, generated in (
        (ranges.cluster_queue_classes_min_usage, {kind.class_name for kind in kinds}),
        (
            ranges.wl_classes_max_avg_time_to_admission_ms,
            {it.class_name for one in sets for it in one.workloads},
        ),
    ):
        for name in sorted(named.keys() - generated):
            raise BadInput(f'{path}: the generator has no class "{name}"; {nearest(name, sorted(generated))}')
    return ranges
