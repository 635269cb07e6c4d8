"""An entry is a unit's place in the queue. Unschedulable ones wait in equivalence classes."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from muster_core.model.pod import Pod
from scheduler.framework import Ticket
from scheduler.heap import Heap
from scheduler.queue.hints import Waiter
from scheduler.queue.shortages import Demand


class State(StrEnum):
    GATED = "gated"
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    LEASED = "leased"


# Python 3.11 takes as long to find a member on its enum as to call a function.
GATED, ACTIVE, BACKOFF, UNSCHEDULABLE, LEASED = State


class PastAttempt(NamedTuple):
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
    extra: bool = False  # a gang that is whole already
    has_extras: bool = False  # a gang below its minimum that may have more pods than it needs
    priority: int = 0
    minimum_rank: int | None = None  # while the line counts it as a minimum
    attempts: int = 0
    errors: int = 0  # in a row
    backoff_until_s: float = 0.0
    may_skip_backoff: bool = True
    raced: bool = False  # its last attempt missed a helpful event
    costly: bool = False  # its last attempt used up a search's budget
    equals: "EquivalenceClass | None" = None  # while it is unschedulable, or their released member
    changed: bool = False  # while it was leased
    has_evicted: bool = False  # and waits for its victims' room
    preemptions_in_vain: int = 0  # since it last bound a pod
    not_before_s: float = 0.0  # after a slow attempt or preemptions in vain, nothing brings it back sooner
    may_reserve_at_s: float | None = None
    times_suspended: int = 0  # from reserving, in a row
    could_reserve: bool = False  # its last lease allowed it to reserve
    message: str = ""
    invalid: bool = False  # gated by a fault in its tree of groups
    plugins: tuple[str, ...] = ()
    history: tuple[PastAttempt, ...] = ()
    ticket: Ticket | None = None  # if it needs a turn from the GiveTurns plugin for each attempt
    awaits_turn: bool = False  # and is gated for that alone


@dataclass(eq=False, slots=True)
class EquivalenceClass:
    """Entries that failed alike, so that one's next failure speaks for all.

    Waking a class releases only its first member; each that is leased releases the next, and one
    that fails puts the class back to sleep. A backlog thus costs one attempt an event, not thousands.
    """

    signature: Hashable
    waiter: Waiter
    members: Heap[Entry] = field(default_factory=Heap)
    released: Entry | None = None  # set while the class is awake
    demand: Demand | None = None
    window: int = 1  # how many of its members one lease may take
