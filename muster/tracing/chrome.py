"""A trace in Chrome's trace event format, which Perfetto opens."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from muster.tracing.spans import Span, Trace
from muster_core.rpc.faults import role_of
from muster_core.rpc.tracing import Kind

Event = dict[str, Any]

# What a process's rows are called. Cycles have a row of their own, since they run one at a time.
_ROWS = {"apiserver": "plans", "queue": "entries", "scheduler": "binding", "nodeagent": "pods"}
_FAULTS = "faults"


def chrome_json(trace: Trace) -> str:
    about = {"startUnixSeconds": trace.start_s, "notes": trace.notes}
    return msgspec.json.encode({"traceEvents": list(_events(trace)), "metadata": about}).decode()


class _Threads:
    """The format lets spans of one thread only nest, so those that overlap are dealt into several."""

    def __init__(self, processes: Sequence[str]) -> None:
        self.pids = {name: number for number, name in enumerate(processes, 1)}
        self.names: list[Event] = []
        self._count = 0

    def deal(self, process: str, row: str, times: Sequence[tuple[int, int]]) -> Iterator[Event]:
        """The thread of each start and end, which come by their start."""
        busy: list[tuple[int, int]] = []
        free: list[int] = []
        pid = self.pids[process]
        for start_us, end_us in times:
            while busy and busy[0][0] <= start_us:
                heapq.heappush(free, heapq.heappop(busy)[1])
            if not free:
                self._count += 1
                free.append(len(self.pids) + self._count)  # A thread with a process's number is its main one.
                self.names.append(_named("thread_name", pid, row) | {"tid": free[0]})
            tid = heapq.heappop(free)
            heapq.heappush(busy, (end_us, tid))
            yield {"pid": pid, "tid": tid}


def _events(trace: Trace) -> Iterator[Event]:
    threads = _Threads([_FAULTS, *trace.processes])
    faults = list(threads.deal(_FAULTS, _FAULTS, [(one.start_us, one.end_us) for one in trace.faults]))
    places = _places(trace.spans, threads)
    for name, pid in threads.pids.items():
        yield _named("process_name", pid, name)
    yield from threads.names
    # Perfetto's axis counts from the first event.
    yield {"ph": "i", "s": "g", "name": "start", "cat": "trace", "ts": 0}
    for fault, place in zip(trace.faults, faults, strict=True):
        name = f"{fault.kind}: {fault.target}"
        yield {"ph": "X", "name": name, "cat": "fault", **_during(fault.start_us, fault.end_us), **place}
    for process, time_us in trace.restarts:
        pid = threads.pids[process]
        yield {"ph": "i", "s": "p", "name": "restarted", "cat": "restart", "ts": time_us, "pid": pid}
    for span in trace.spans:
        yield {
            "ph": "X",
            "name": f"{span.kind}: {span.label}",
            "cat": span.kind,
            **_during(span.start_us, span.end_us),
            **places[span],
            "args": {"gang": span.gang, **span.details},
        }
    # Each end of an arrow binds to the span that encloses its time, so these come after the spans.
    for number, span in enumerate(trace.spans, 1):
        if span.cause is not None:
            arrow = {"name": span.gang, "cat": "gang", "id": number}
            yield {"ph": "s", **arrow, "ts": span.cause.start_us, **places[span.cause]}
            yield {"ph": "f", "bp": "e", **arrow, "ts": span.start_us, **places[span]}


def _places(spans: Sequence[Span], threads: _Threads) -> dict[Span, Event]:
    """Spans that follow each other without a gap, such as the states of one entry, stay in one row."""
    rows: defaultdict[tuple[str, str], list[list[Span]]] = defaultdict(list)
    latest: dict[tuple[str, str, str | int], list[Span]] = {}
    for span in spans:
        row = "cycles" if span.kind is Kind.CYCLE else _ROWS.get(role_of(span.process), "work")
        run = latest.get((span.process, row, span.track))
        if run is None or run[-1].end_us != span.start_us:
            run = latest[span.process, row, span.track] = []
            rows[span.process, row].append(run)
        run.append(span)
    places: dict[Span, Event] = {}
    for (process, row), runs in rows.items():
        dealt = threads.deal(process, row, [(run[0].start_us, run[-1].end_us) for run in runs])
        for run, place in zip(runs, dealt, strict=True):
            places |= dict.fromkeys(run, place)
    return places


def _named(what: str, pid: int, name: str) -> Event:
    return {"ph": "M", "name": what, "pid": pid, "args": {"name": name}}


def _during(start_us: int, end_us: int) -> Event:
    return {"ts": start_us, "dur": end_us - start_us}
