"""Watches a cluster from outside: what state its pods are in, and whether anything still moves."""

from collections.abc import Iterator

import msgspec

from muster.experiments.scenario.format import Expectation, Range
from muster_core.model import resources
from muster_core.model.pod import RUN_FOR, Pod, decode_pod
from muster_core.model.resources import MODELLED, Manifest
from muster_core.model.times import MAX_DURATION_S
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.faults import matches_name
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.transport import Transport

_WATCHED = [name for name in MODELLED if name not in (resources.LEASES, resources.EVENTS)]
_PAUSE_S = 0.05


class Observer:
    def __init__(self, transport: Transport) -> None:
        self.informer = Informer(transport, _WATCHED, self._on_changes, pause_s=_PAUSE_S)
        self.changed = Signal()
        self.changed_s = now_s()

    def nodes(self) -> list[Manifest]:
        return [msgspec.json.decode(data) for data in self.informer.objects[resources.NODES].values()]

    def pods(self, pattern: str = "*") -> list[Pod]:
        found = self.informer.objects[resources.PODS]
        return [decode_pod(data) for key, data in found.items() if matches_name(pattern, key)]

    def counts(self, pattern: str = "*") -> dict[str, int]:
        return count_states(self.pods(pattern))

    def has_stopping_pods(self) -> bool:
        found = self.informer.objects[resources.PODS].values()
        return any(pod.deletion and pod.holds_room for pod in map(decode_pod, found))

    def longest_run_s(self) -> float | None:
        """Of the running pods that will end by themselves."""
        times = (pod.duration_s(RUN_FOR) for pod in self.pods() if pod.phase == "Running")
        return max((one for one in times if one is not None and one < MAX_DURATION_S), default=None)

    def unmet(self, expectation: Expectation) -> Iterator[str]:
        counts = self.counts(expectation.pods)
        for state, amount in expectation.amounts().items():
            if not _allows(amount, counts[state]):
                yield f"{expectation.pods}: expected {_text(amount)} {state}, found {counts[state]}"
        if expectation.domains:
            used = {pod.node for pod in self.pods(expectation.pods) if pod.holds_room and not pod.deletion}
            labels = [
                node["metadata"].get("labels") or {}
                for node in self.nodes()
                if node["metadata"]["name"] in used
            ]
            for key, amount in expectation.domains.items():
                if not _allows(amount, count := len({one[key] for one in labels if key in one})):
                    yield f"{expectation.pods}: expected {_text(amount)} values of {key}, found {count}"

    def _on_changes(self, changes: list[Change]) -> None:
        if changes:
            self.changed_s = now_s()
            self.changed.notify()


def why_waiting(pods: list[Pod], *, explained: bool) -> str:
    """Of the commonest kind of pod that waits. Empty if none does."""
    kinds: dict[str, list[Pod]] = {}
    for pod in sorted(pods, key=lambda pod: (pod.created, pod.key)):
        if pod.waiting:
            kinds.setdefault(f"{pod.shape.scheduler_name} {pod.shape.requests}", []).append(pod)
    if not kinds:
        return ""
    pod = max(kinds.values(), key=len)[0]
    untried = f'the scheduler "{pod.shape.scheduler_name}" has not tried it'
    why = (pod.condition("PodScheduled") or {}).get("message") or untried
    waiting = f"pods still waiting: {sum(map(len, kinds.values())):,}, such as {pod.key}"
    return f"{waiting}: {why}" if explained else f"{waiting}; a run with check: true says why"


def count_states(pods: list[Pod]) -> dict[str, int]:
    return {
        "total": len(pods),
        "waiting": sum(pod.waiting for pod in pods),
        "bound": sum(pod.holds_room and not pod.deletion for pod in pods),
        "running": sum(pod.phase == "Running" and not pod.deletion for pod in pods),
        "succeeded": sum(pod.phase == "Succeeded" for pod in pods),
        "failed": sum(pod.phase == "Failed" for pod in pods),
    }


def _allows(amount: int | Range, count: int) -> bool:
    if isinstance(amount, int):
        return count == amount
    return amount.min <= count and (amount.max is None or count <= amount.max)


def _text(amount: int | Range) -> str:
    if isinstance(amount, int):
        return str(amount)
    return f"at least {amount.min}" if amount.max is None else f"{amount.min} to {amount.max}"
