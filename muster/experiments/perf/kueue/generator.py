"""Reads a generator file: the queues, and the workloads that arrive in each."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from muster.experiments.perf.opcodes import MAX_OBJECTS, Amount
from muster.inputs.documents import convert
from muster_core.config import Section
from muster_core.model.errors import BadInput
from muster_core.model.quantity import amount

MAX_QUEUES = 20_000
MAX_NODES = 20_000

Quantity = str | int | float
Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=86_400_000)]
# It becomes a part of names.
ClassName = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?\Z")]


class Template(Section, frozen=True, kw_only=True):
    class_name: ClassName
    request: Quantity  # of CPU, for each pod
    runtime_ms: Milliseconds = 0
    priority: Annotated[int, msgspec.Meta(ge=-(10**9), le=10**9)] = 0
    pod_count: Amount = 1
    tas_constraint: Literal["", "required", "preferred", "balanced"] = ""
    tas_level: str = ""
    slice_size: Amount = 0

    @property
    def pods(self) -> int:
        return self.pod_count or 1


class WorkloadSet(Section, frozen=True, kw_only=True):
    count: Amount
    creation_interval_ms: Milliseconds = 0
    workloads: list[Template]


class QueueSet(Section, frozen=True, kw_only=True):
    class_name: ClassName
    count: Amount
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    workloads_sets: list[WorkloadSet] = []


class CohortSet(Section, frozen=True, kw_only=True):
    class_name: ClassName
    count: Amount
    queues_sets: list[QueueSet]


class Capacity(Section, frozen=True, kw_only=True):
    cpu: Quantity = "96"
    memory: Quantity = "256Gi"


class Level(Section, frozen=True, kw_only=True):
    name: ClassName
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_NODES)]
    node_label: str
    capacity: Capacity = Capacity()


class Topology(Section, frozen=True, kw_only=True):
    name: str
    levels: Annotated[list[Level], msgspec.Meta(min_length=2, max_length=16)]


class Flavor(Section, frozen=True, kw_only=True):
    name: str = "rf"
    node_label: str = ""
    topology_name: str = ""


class Queue(NamedTuple):
    name: str  # of the ClusterQueue, its namespace and its LocalQueue
    cohort: str
    kind: QueueSet


class Generator(Section, frozen=True, kw_only=True):
    cohorts: Annotated[list[CohortSet], msgspec.Meta(min_length=1)]
    topology: Topology | None = None
    resource_flavor: Flavor = Flavor()

    def queues(self) -> Iterator[Queue]:
        for cohorts in self.cohorts:
            for cohort in (f"{cohorts.class_name}-{index}" for index in range(cohorts.count)):
                for number, kind in enumerate(cohorts.queues_sets):
                    for index in range(kind.count):
                        yield Queue(f"{kind.class_name}-{number}-{index}-{cohort}", cohort, kind)


def millicores(quantity: Quantity) -> int:
    return amount("cpu", quantity)


def is_kueue_file(document: Any) -> bool:
    """A scheduler_perf config is a list."""
    return isinstance(document, dict) and bool(document)


def read_generator(document: Any, path: Path) -> Generator:
    if "cohorts" not in document:
        raise BadInput(
            f"{path}: is neither a list of scheduler_perf cases nor Kueue's generator, with `cohorts`"
        )
    generator = convert(document, Generator, str(path))
    queues = pods = 0
    for outer, cohorts in enumerate(generator.cohorts):
        for inner, kind in enumerate(cohorts.queues_sets):
            _check_queues(kind, cohorts, f"{path}: cohorts[{outer}].queuesSets[{inner}]")
            queues += (count := cohorts.count * kind.count)
            pods += count * sum(one.count * it.pods for one in kind.workloads_sets for it in one.workloads)
    nodes = math.prod(level.count for level in generator.topology.levels) if generator.topology else 0
    sizes = (("queues", queues, MAX_QUEUES), ("pods", pods, MAX_OBJECTS), ("nodes", nodes, MAX_NODES))
    for what, count, most in sizes:
        if count > most:
            raise BadInput(f"{path}: {count:,} {what} are more than the limit of {most:,}")
    if not pods:
        raise BadInput(f"{path}: generates no workload")
    return generator


def _check_queues(kind: QueueSet, cohorts: CohortSet, where: str) -> None:
    most = sum(other.count * _cpu(other.nominal_quota, where) for other in cohorts.queues_sets)
    if kind.borrowing_limit is not None:
        most = min(most, _cpu(kind.nominal_quota, where) + _cpu(kind.borrowing_limit, where))
    for template in (template for one in kind.workloads_sets for template in one.workloads):
        here = f"{where}: class {template.class_name}"
        if kind.count and template.pods * _cpu(template.request, here) > most:
            raise BadInput(f"{here}: asks for more CPU than its queue could ever have")
        if not template.tas_level and (template.pods > 1 or template.tas_constraint):
            raise BadInput(f"{here}: podCount and tasConstraint need a tasLevel")
        if (template.tas_constraint == "balanced") != bool(template.slice_size):
            raise BadInput(f"{here}: sliceSize and `tasConstraint: balanced` need each other")


def _cpu(quantity: Quantity, where: str) -> int:
    try:
        return millicores(quantity)
    except ValueError as error:
        raise BadInput(f"{where}: {error}") from None
