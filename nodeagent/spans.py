"""A node agent's part of a trace: from the news that a pod is bound or deleted, until its report is seen."""

from muster_core.model import resources
from muster_core.model.pod import decode_pod
from muster_core.model.preempted import PREEMPTION
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.tracing import Kind, Tracer


class PodSpans:
    def __init__(self, tracer: Tracer, informer: Informer) -> None:
        self._tracer, self._informer = tracer, informer
        self._open: dict[str, tuple[str, Kind]] = {}  # by pod key, with its uid
        tracer.on_start.append(self._start)

    def follow(self, changes: list[Change]) -> None:
        for resource, key, data, deleted in changes:
            if resource == resources.PODS:
                self._follow_pod(key, None if deleted else data)

    def _start(self) -> None:
        self._open.clear()
        for key, data in self._informer.objects[resources.PODS].items():
            self._follow_pod(key, data)

    def _follow_pod(self, key: str, data: bytes | None) -> None:
        pod = None if data is None else decode_pod(data)
        if pod is None or not pod.holds_room or (pod.phase == "Running" and not pod.deletion):
            if self._open.pop(key, None):
                self._tracer.end(key, result="gone" if pod is None else pod.phase)
            return
        kind = Kind.KUBELET_START
        if pod.deletion:
            cause = (pod.condition("DisruptionTarget") or {}).get("reason")
            kind = Kind.VICTIM_EXIT if cause == PREEMPTION else Kind.POD_EXIT
        if self._open.get(key) != (pod.uid, kind):
            self._open[key] = pod.uid, kind
            unit = pod.group or f"{resources.PODS}/{key}"
            self._tracer.begin(key, kind, unit, pods=[key], pod=key, node=pod.node)
