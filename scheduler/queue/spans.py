"""The queue's part of a trace: one span for each state that an entry passes through."""

from muster_core.rpc.tracing import Kind, Tracer
from scheduler.queue.core import SchedulingQueue
from scheduler.queue.entry import ACTIVE, BACKOFF, GATED, LEASED, Entry

_KINDS = {GATED: Kind.GATED, ACTIVE: Kind.QUEUED, BACKOFF: Kind.BACKOFF, LEASED: Kind.LEASE}


def trace_entries(tracer: Tracer, queue: SchedulingQueue) -> None:
    def moved(entry: Entry, event: str) -> None:
        if tracer.on:
            _mark_state(tracer, entry, event)
        else:
            queue.states.on_move = None

    def start() -> None:
        queue.states.on_move = moved
        for entry in queue.entries.values():
            _mark_state(tracer, entry, "TraceStarted")

    tracer.on_start.append(start)


def _mark_state(tracer: Tracer, entry: Entry, event: str) -> None:
    if entry.state is None:
        tracer.end(entry.key)
        return
    kind = _KINDS.get(entry.state, Kind.UNSCHEDULABLE)
    failed = kind in (Kind.BACKOFF, Kind.UNSCHEDULABLE)
    tracer.begin(
        entry.key,
        Kind.VICTIM_WAIT if failed and entry.has_evicted else kind,
        entry.key,
        group=entry.pods[0].group if entry.lone else "",
        waiting=len(entry.pods),
        event=event,
        message=entry.message if failed else "",
    )
