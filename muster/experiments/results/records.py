"""What the collector keeps of a job, of an attempt at it, and of its pods."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import msgspec

from muster.experiments.load.job import Submission

TOLERANCE_S = 1e-3


@dataclass(slots=True)
class JobRecord:
    """A group or a lone pod, over all its attempts. Times count from the start of the run."""

    name: str
    job_class: str
    arrival_s: float
    size: int = 0
    team: str = ""
    priority: int = 0
    amount: float = 0  # of the measured resource, by all pods together
    start_s: float | None = None  # when it first reached its minimum
    end_s: float | None = None
    outcome: str = "waiting"  # running, succeeded, failed, evicted or deleted
    resubmits: int = 0
    evicted_pods: int = 0
    victims: int = 0  # pods that were evicted for it
    lost: float = 0.0  # resource-seconds of pods that did not finish
    held: float = 0.0  # resource-seconds for which its pods held room, of which these and `lost` are parts:
    useful: float = 0.0
    checkpoints: float = 0.0
    restarts: float = 0.0
    slowdown: float = 0.0
    spoiled: float = 0.0  # of members that ran to their end in a gang that had lost another
    interruptions: int = 0  # of a job that resumes
    domains: tuple[int, ...] = ()  # that its first start used: of each topology level, then nodes
    runs: list[list[float]] = field(default_factory=list)  # start, and end unless it still runs
    # Likewise, the parts of its runs in which it had less than its minimum of pods on ready nodes.
    shortfalls: list[list[float]] = field(default_factory=list)

    @property
    def wait_s(self) -> float | None:
        return None if self.start_s is None else self.start_s - self.arrival_s


class Attempt:
    __slots__ = (
        "ended",
        "has_success",
        "healthy",
        "key",
        "live",
        "minimum",
        "nodes",
        "outcome",
        "record",
        "run",
        "short",
        "started",
        "submission",
        "useful",
    )

    def __init__(self, key: str, record: JobRecord, submission: Submission | None) -> None:
        self.key = key
        self.record = record
        self.submission = submission
        self.minimum = submission.job.gang.minimum if submission else 0
        self.live = submission.job.gang.size if submission else 0  # pods that have not ended
        self.ended = 0  # pods
        self.useful = 0.0
        self.nodes: list[str] = []  # until it starts
        self.started = False
        self.run: list[float] = []  # its element of the record's `runs`
        self.outcome = "succeeded"
        self.has_success = False
        self.healthy = 0  # pods that have succeeded, or are on ready nodes
        self.short: list[float] | None = None  # the shortfall that it is in

    def count_healthy(self, change: int, time_s: float) -> None:
        self.healthy += change
        if self.started and self.live and self.healthy < self.minimum:
            if self.short is None:
                self.short = [time_s]
                self.record.shortfalls.append(self.short)
        elif self.short is not None:
            self.short.append(time_s)
            if time_s - self.short[0] < TOLERANCE_S:  # Its pods went together.
                self.record.shortfalls.remove(self.short)
            self.short = None


class Pods(msgspec.Struct, eq=False):
    """One pod, or those of a `BulkWrite` for as long as they share their fate."""

    keys: Collection[str]
    attempt: Attempt | None  # None for one that was on its node from the beginning
    amount: float  # of each
    due_s: float
    claims: bool  # on devices
    nodes: Sequence[str] = ()  # where each holds room
    nominated: Sequence[str] = ()  # where room is held for each
    bound_s: float = 0.0
    preempting_s: float | None = None
    ended: bool = False

    def each(self) -> list["Pods"]:
        nodes, nominated = self.nodes, self.nominated
        return [
            msgspec.structs.replace(
                self, keys=(key,), nodes=nodes[at : at + 1], nominated=nominated[at : at + 1]
            )
            for at, key in enumerate(self.keys)
        ]
