"""A queue entry, and the cohorts in which unschedulable ones wait."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from muster_core.model.pod import Pod
from scheduler.framework.wake import Wake
from scheduler.queue.heap import Lane


class State(StrEnum):
    GATED = "gated"
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    LEASED = "leased"


# Python 3.11 takes as long to find a member on its enum as to call a function.
GATED, ACTIVE, BACKOFF, UNSCHEDULABLE, LEASED = State


class Attempt(NamedTuple):
    time_s: float
    result: str
    message: str


class Entry(msgspec.Struct, eq=False):
    key: str
    lone: bool  # one pod, not a group
    age: tuple[str, int]
    first_seen_s: float
    booked_s: float  # the metrics have its time up to here
    pods: list[Pod]  # that wait
    state: State | None = None
    order: tuple[Any, ...] = ()
    needs_gang: bool = False  # a gang below its minimum
    running: bool = False  # and has bound members
    attempts: int = 0
    errors: int = 0  # in a row
    backoff_until_s: float = 0.0
    may_skip_backoff: bool = True
    raced: bool = False  # its last attempt missed a helpful event
    costly: bool = False  # its last attempt used up a search's budget
    cohort: "Cohort | None" = None
    changed: bool = False  # while it was leased
    blocked_since_s: float | None = None
    never_fits: bool = False
    message: str = ""
    invalid: bool = False  # gated by a fault in its tree of groups
    plugins: tuple[str, ...] = ()
    history: tuple[Attempt, ...] = ()


@dataclass(eq=False, slots=True)
class Cohort:
    """Entries that failed alike, so that one's next failure speaks for all.

    Waking a cohort releases only its first member; each that is leased releases the next, and one
    that fails puts the cohort back to sleep. A backlog thus costs one attempt an event, not thousands.
    """

    signature: Hashable
    kinds: list[Pod]
    wake_on: Wake
    members: Lane[Entry] = field(default_factory=Lane)
    released: Entry | None = None  # set while the cohort is awake
    window: int = 1  # how many of its members one lease may take
