"""A trace, whatever its format."""

import math
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from muster.experiments.load.gangs import Gangs
from muster.experiments.load.job import Job
from muster_core.config import Duration
from muster_core.model.errors import BadInput
from muster_core.model.quantity import amounts

GPU = "nvidia.com/gpu"
ROUNDED_SHARE = "rounded up from a share of a GPU to a whole one"
MAX_JOBS = 2_000_000

_RESUBMITS = 1000


class Notes:
    """What was skipped, rounded or assumed: each kind once, with a count and its first example."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, str]] = {}

    def add(self, what: str, where: str) -> None:
        count, first = self._seen.get(what, (0, where))
        self._seen[what] = count + 1, first

    def discard(self, what: str) -> None:
        self._seen.pop(what, None)

    def lines(self) -> list[str]:
        return [
            f"{count:,} {'job' if count == 1 else 'jobs'} {what} (first: {first})"
            for what, (count, first) in self._seen.items()
        ]


@dataclass
class Trace:
    source: str
    format: str
    jobs: list[Job] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)
    remarks: list[str] = field(default_factory=list)  # about the file as a whole
    processors: int | None = None  # of the machine that it was recorded on
    node_size: Counter[str] = field(default_factory=Counter)  # the most that a job held of one node there
    # By the name of a job's gang:
    recorded_waits_s: dict[str, float] = field(default_factory=dict)
    gpu_shares: dict[str, int] = field(default_factory=dict)  # of one GPU, in thousandths
    # Its requests are those of all its pods together, and its size is the fewest pods. If it has no
    # requests, each pod takes a whole node.
    totals: set[str] = field(default_factory=set)

    def next_name(self) -> str:
        """For the next job's objects. A trace's own names need not be valid, or unique."""
        return f"job-{len(self.jobs)}"

    def add(
        self,
        name: str,
        job_class: str,
        at_s: float,
        gang: Gangs,
        *,
        team: str = "",
        waited_s: float | None = None,
        is_total: bool = False,
        on_nodes: int = 0,
    ) -> None:
        """`on_nodes` is how many nodes it ran on, if the trace says."""
        if len(self.jobs) == MAX_JOBS:
            raise BadInput(f"{self.source}: has more than {MAX_JOBS:,} jobs")
        if team:
            gang = replace(gang, team=team)
        self.jobs.append(Job(name=name, job_class=job_class, at_s=at_s, gang=gang, resubmits=_RESUBMITS))
        if waited_s is not None and waited_s >= 0:
            self.recorded_waits_s[gang.name] = waited_s
        if is_total:
            self.totals.add(gang.name)
        if on_nodes:
            for resource, amount in amounts(gang.requests).items():
                each = math.ceil(amount / on_nodes) if is_total else amount
                self.node_size[resource] = max(self.node_size[resource], each)


def seconds(value: float | None) -> Duration | None:
    return None if value is None else Duration(value)
