"""A trace, whatever its format."""

from dataclasses import dataclass, field

from muster.experiments.load.gangs import Gangs
from muster.experiments.load.job import Job
from muster_core.config import Duration
from muster_core.model.errors import BadInput

GPU = "nvidia.com/gpu"
MAX_JOBS = 2_000_000

_RESUBMITS = 1000


class Notes:
    """What was skipped, rounded or assumed: each kind once, with a count and its first example."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, str]] = {}

    def add(self, what: str, where: str) -> None:
        count, first = self._seen.get(what, (0, where))
        self._seen[what] = count + 1, first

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

    def next_name(self) -> str:
        """For the next job's objects. A trace's own names need not be valid, or unique."""
        return f"job-{len(self.jobs)}"

    def add(self, name: str, job_class: str, at_s: float, gang: Gangs) -> None:
        if len(self.jobs) == MAX_JOBS:
            raise BadInput(f"{self.source}: has more than {MAX_JOBS:,} jobs")
        self.jobs.append(Job(name=name, job_class=job_class, at_s=at_s, gang=gang, resubmits=_RESUBMITS))


def seconds(value: float | None) -> Duration | None:
    return None if value is None else Duration(value)
