"""How a component says what it is doing, while somebody records a trace. muster/tracing reads the marks.

A component marks where each span begins, and does not wait for its end. So a trace also shows what a process
was doing when it was killed.
"""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any

import msgspec

from muster_core.rpc.clock import now_s

MAX_MARKS = 500_000  # in one life of a process


class Kind(StrEnum):
    """Of a span, in the order in which a gang passes through them."""

    GATED = "gated"
    QUEUED = "queued"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    VICTIM_WAIT = "wait for victims"
    LEASE = "lease"
    CYCLE = "cycle"
    PERMIT_WAIT = "permit wait"
    CLAIM_WAIT = "wait for claims"
    COMMIT = "commit"
    RECHECK = "recheck"
    DISK = "disk"
    VICTIM_EXIT = "victim exit"
    KUBELET_START = "kubelet start"
    POD_EXIT = "pod exit"


class _Mark(msgspec.Struct, array_like=True, frozen=True, tag=True):
    process: str
    time_s: float


class Started(_Mark, frozen=True):
    """A process, or a new life of it, is traced from here on."""


class Full(_Mark, frozen=True):
    """It has made MAX_MARKS marks, and makes no more."""


class Begin(_Mark, frozen=True):
    """Also ends the span that is open on the same track."""

    track: str | int
    kind: Kind
    unit: str  # the key of a queue entry
    group: str  # if the unit is one member of it
    pods: Sequence[str]  # that it writes to, or is about
    details: dict[str, Any]


class End(_Mark, frozen=True):
    track: str | int | None  # None: all of the process's
    details: dict[str, Any]


Mark = Started | Full | Begin | End
Sink = Callable[[Mark], bool]  # False: nobody listens any more


class Tracer:
    """Test `on` before each call, so that an untraced run pays for nothing else."""

    def __init__(self) -> None:
        self.on = False
        self.on_start: list[Callable[[], None]] = []  # to begin the spans that are under way already
        self._process = ""
        self._sink: Sink | None = None
        self._marks = 0

    def connect(self, process: str, sink: Sink | None) -> None:
        """Starts a trace or, given None, stops it. The sink that it has already changes nothing."""
        if sink is self._sink:
            return
        self.on, self._process, self._sink, self._marks = sink is not None, process, sink, 0
        if self.on:
            self._write(Started(process, now_s()))
            for begin_spans in self.on_start:
                begin_spans()

    def begin(
        self,
        track: str | int,
        kind: Kind,
        unit: str,
        *,
        group: str = "",
        pods: Sequence[str] = (),
        **details: Any,
    ) -> None:
        self._write(Begin(self._process, now_s(), track, kind, unit, group, tuple(pods), details))

    def end(self, track: str | int, **details: Any) -> None:
        """Harmless if no span is open on the track."""
        self._write(End(self._process, now_s(), track, details))

    def end_all(self, **details: Any) -> None:
        self._write(End(self._process, now_s(), None, details))

    def _write(self, mark: Mark) -> None:
        if not self.on or self._sink is None:
            return
        self._marks += 1
        full = self._marks >= MAX_MARKS
        if not self._sink(Full(mark.process, mark.time_s) if full else mark) or full:
            self.on = False
