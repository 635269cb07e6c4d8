"""The API server's part of a trace: each plan's recheck, and its wait for the disk."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from muster_core.rpc.generated.apiserver_pb2 import Refusal
from muster_core.rpc.plans import Plan
from muster_core.rpc.tracing import Kind, Tracer


def trace_rechecks(tracer: Tracer, plans: Sequence[Plan]) -> None:
    """The plans of one call are checked in one go, so their spans are equally long."""
    for plan in plans:
        tracer.begin(id(plan), Kind.RECHECK, plan.entry, batch=len(plans))


@contextmanager
def tracing_disk(tracer: Tracer, plans: Sequence[Plan], refusals: Sequence[Refusal]) -> Iterator[None]:
    refused = {refusal.index: refusal.message for refusal in refusals}
    for index, plan in enumerate(plans):
        if index in refused:
            tracer.end(id(plan), result="refused", message=refused[index])
        else:
            pods = [*plan.pods, *(victim.pod for victim in plan.victims)]
            tracer.begin(id(plan), Kind.DISK, plan.entry, pods=pods)
    result = "failed"
    try:
        yield
        result = "durable"
    finally:
        for plan in plans:
            tracer.end(id(plan), result=result)
