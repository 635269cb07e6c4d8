"""One piece of work, whether drawn from a distribution or read from a trace."""

import math
from dataclasses import dataclass

import msgspec

from muster.experiments.load.gangs import Gangs
from muster.experiments.load.work import Training, Work


class Job(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # for people: any text. The objects are named by `gang`.
    job_class: str
    at_s: float  # the intended arrival
    gang: Gangs
    member_gap_s: float = 0.0  # from one pod's creation to the next
    group_last: bool = False  # the PodGroup is created after its pods
    resubmits: int = 0  # how often it starts over after losing a pod
    resubmit_after_s: float = 0.0
    training: Training | None = None  # With it, the job outlives the loss of a pod.


@dataclass(slots=True)
class Stint:
    """What the writes do not tell of an attempt at a job that resumes. The trainer keeps it up to date."""

    work: Work  # of the job, over all its attempts
    pods: int = 0  # created so far, replacements included
    finished_s: float = math.inf


class Submission(msgspec.Struct, frozen=True):
    """One attempt at a job. Its pods are `<name>-0`, `<name>-1` and so on, in the default namespace."""

    job: Job
    name: str
    at_s: float
    number: int = 0  # 0 for the first
    stint: Stint | None = None
