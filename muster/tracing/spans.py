"""Turns marks into spans, and finds for each span its gang and the span that led to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from muster.checker.history import FaultMark
from muster.inputs.documents import brief, nearest
from muster_core.model.group import group_name
from muster_core.rpc.faults import names
from muster_core.rpc.tracing import MAX_MARKS, Begin, End, Full, Kind, Mark, Started

_WAITS = (Kind.GATED, Kind.QUEUED, Kind.BACKOFF, Kind.UNSCHEDULABLE, Kind.VICTIM_WAIT)
_IN_SCHEDULER = (Kind.CYCLE, Kind.PERMIT_WAIT, Kind.CLAIM_WAIT, Kind.COMMIT)
_FROM_A_PLAN = (Kind.VICTIM_EXIT, Kind.KUBELET_START)
# The queue and a node agent each learn from a watch of their own that a victim is gone.
_MAX_WATCHES_APART_US = 500_000
# A span follows from the gang's latest span of one of these kinds.
_FOLLOWS: dict[Kind, tuple[Kind, ...]] = {
    **dict.fromkeys(_WAITS, (*_WAITS, Kind.LEASE, *_IN_SCHEDULER)),
    Kind.LEASE: _WAITS,
    Kind.CYCLE: (Kind.LEASE,),
    **dict.fromkeys(_IN_SCHEDULER[1:], _IN_SCHEDULER),
    Kind.RECHECK: (Kind.COMMIT,),
}


@dataclass(slots=True, eq=False)
class Span:
    """Times are whole microseconds from the start of the trace."""

    process: str
    kind: Kind
    track: str | int
    gang: str  # or a lone pod. A victim's exit belongs to its preemptor.
    start_us: int
    end_us: int
    details: dict[str, Any]
    cause: "Span | None" = None

    @property
    def label(self) -> str:
        """The pod, for a span about one. Otherwise the gang."""
        return str(self.details.get("pod", self.gang)).removeprefix("default/")


@dataclass(frozen=True)
class FaultSpan:
    kind: str
    target: str
    start_us: int
    end_us: int


@dataclass
class Trace:
    processes: list[str]
    start_s: float  # Unix time
    end_us: int = 0
    spans: list[Span] = field(default_factory=list)  # by their start
    faults: list[FaultSpan] = field(default_factory=list)
    restarts: list[tuple[str, int]] = field(default_factory=list)  # the process and the time
    notes: list[str] = field(default_factory=list)  # on what it lacks

    def microseconds(self, time_s: float) -> int:
        return max(round((time_s - self.start_s) * 1e6), 0)

    def missing(self, gangs: Sequence[str]) -> list[str]:
        """A message for each that it does not have."""
        known = list(dict.fromkeys(span.gang for span in self.spans))
        return [
            f"the trace has no gang {brief(name)}" + (f"; {nearest(name, known[:2000])}" if known else "")
            for name in gangs
            if name.removeprefix("default/") not in known
        ]


def assemble(
    marks: Iterable[Mark], faults: Sequence[FaultMark], processes: list[str], start_s: float, end_s: float
) -> Trace:
    """Marks of one moment, as in virtual time, are set a microsecond apart in the order given."""
    trace = Trace(processes, start_s)
    reader = _Reader(trace, faults)
    for mark in sorted(marks, key=lambda mark: mark.time_s):
        if mark.time_s <= end_s:
            reader.take(mark)
    trace.end_us = max(trace.microseconds(end_s), reader.now_us + 1)
    for process in processes:
        if process in reader.lives:
            reader.end_life(process, trace.end_us)
        else:
            trace.notes.append(f"{process} is not in the trace: it was down, or runs on another machine")
    for fault in sorted(faults, key=lambda fault: fault.time):
        start_us = reader.struck_us.get(fault, trace.microseconds(fault.time))
        end_us = trace.end_us if fault.until is None else trace.microseconds(fault.until)
        trace.faults.append(FaultSpan(fault.kind, fault.target, start_us, max(end_us, start_us + 1)))
    return trace


def gang_name(key: str) -> str:
    """As a run's results name a job."""
    namespace = key.split("/")[1]
    return group_name(key) if namespace == "default" else f"{namespace}/{group_name(key)}"


@dataclass
class _Life:
    start_s: float
    last_us: int  # of its latest mark
    open: dict[str | int, Span] = field(default_factory=dict)  # by track


class _Reader:
    def __init__(self, trace: Trace, faults: Sequence[FaultMark]) -> None:
        self._trace = trace
        self._kills = [fault for fault in faults if fault.kind in ("kill", "restart")]
        self.now_us = -1
        self.lives: dict[str, _Life] = {}
        self.struck_us: dict[FaultMark, int] = {}  # when kills came, among the marks of their moment
        self._groups: dict[str, str] = {}  # of the members that are scheduled one by one
        self._latest: dict[tuple[str, Kind], Span] = {}  # by the key of a unit or a group
        self._written_by: dict[str, Span] = {}  # by pod: the disk span of the last plan that touched it
        self._last_exit: dict[str, Span] = {}  # by preemptor
        self._woken: dict[str, Span] = {}  # by preemptor: its wake-up, until it waits for victims again

    def take(self, mark: Mark) -> None:
        self.now_us = max(self._trace.microseconds(mark.time_s), self.now_us + 1)
        if isinstance(mark, Started):
            if mark.process in self.lives:
                self.end_life(mark.process, None)
                self._trace.restarts.append((mark.process, self.now_us))
            self.lives[mark.process] = _Life(mark.time_s, self.now_us)
            return
        life = self.lives.setdefault(
            mark.process, _Life(mark.time_s, self.now_us)
        )  # The clock may be set back.
        life.last_us = self.now_us
        if isinstance(mark, Full):
            self._cut(life, self.now_us, "the trace is full")
            when = f"{self.now_us / 1e6:.3f}s"
            self._trace.notes.append(
                f"{mark.process} is traced only until {when}: {MAX_MARKS:,} marks at most"
            )
            return
        previous = None if mark.track is None else life.open.get(mark.track)
        for track in list(life.open) if mark.track is None else [mark.track]:
            if (span := life.open.pop(track, None)) is None:
                continue
            span.end_us = self.now_us
            if isinstance(mark, End):
                span.details |= _given(mark.details)
            if span.kind is Kind.VICTIM_EXIT:
                self._victim_left(span)
        if isinstance(mark, Begin):
            life.open[mark.track] = span = self._begin(mark, previous)
            self._trace.spans.append(span)

    def end_life(self, process: str, trace_end_us: int | None) -> None:
        """Without the trace's end, the process has died. Unless a fault says when, its last mark does."""
        life = self.lives[process]
        kills = (one for one in self._kills if names(one.target, process) and one.time >= life.start_s)
        kill = min(kills, key=lambda one: one.time, default=None)
        if kill is not None and self._trace.microseconds(kill.time) <= (trace_end_us or self.now_us):
            killed_us = max(self._trace.microseconds(kill.time), life.last_us + 1)
            self.struck_us[kill] = min(killed_us, self.struck_us.get(kill, killed_us))
            self._cut(life, killed_us, "the process was killed")
        elif trace_end_us is None:
            self._cut(life, life.last_us + 1, "the process died")
        else:
            self._cut(life, trace_end_us, "the trace ended")

    def _victim_left(self, span: Span) -> None:
        """It led to its preemptor's next wake-up, or to the one just before, if the queue knew first."""
        woken = self._woken.get(span.gang)
        if woken and woken.start_us > max(span.start_us, span.end_us - _MAX_WATCHES_APART_US):
            woken.cause = span
        else:
            self._last_exit[span.gang] = span

    def _cut(self, life: _Life, end_us: int, why: str) -> None:
        for span in life.open.values():
            span.end_us, span.details["unfinished"] = end_us, why
        life.open.clear()

    def _begin(self, mark: Begin, previous: Span | None) -> Span:
        if mark.group:
            self._groups[mark.unit] = mark.group
        group = self._groups.get(mark.unit, mark.unit)
        details = _given(mark.details)
        if group != mark.unit:
            details["pod"] = mark.unit.partition("/")[2]
        span = Span(mark.process, mark.kind, mark.track, gang_name(group), self.now_us, self.now_us, details)
        if mark.kind in _FROM_A_PLAN:
            if (plan := self._written_by.pop(mark.pods[0], None)) is not None:
                span.cause, span.gang = plan, plan.gang
        elif mark.kind is Kind.DISK:
            span.cause = previous
            self._written_by.update(dict.fromkeys(mark.pods, span))
        else:
            span.cause = self._cause(span, mark.unit) or self._cause(span, group)
        self._latest[mark.unit, mark.kind] = self._latest[group, mark.kind] = span
        return span

    def _cause(self, span: Span, key: str) -> Span | None:
        earlier = (self._latest.get((key, kind)) for kind in _FOLLOWS.get(span.kind, ()))
        cause = max(filter(None, earlier), key=lambda other: other.start_us, default=None)
        if span.kind is Kind.VICTIM_WAIT:
            self._woken.pop(span.gang, None)
        elif span.kind is Kind.QUEUED and cause is not None and cause.kind is Kind.VICTIM_WAIT:
            self._woken[span.gang] = span
            return self._last_exit.pop(span.gang, cause)
        return cause


def _given(details: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in details.items() if value != ""}
