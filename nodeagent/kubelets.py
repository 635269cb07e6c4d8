"""The kubelets of one agent's nodes: changes and the time go in, writes come out."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import msgspec

from muster_core.model import resources
from muster_core.model.json_search import mentioning
from muster_core.model.node import parse_node
from muster_core.model.node_conditions import ready_condition
from muster_core.model.pod import RUN_FOR, STOP_TAKES, Pod, Progress, next_pod
from muster_core.model.times import format_time, parse_time
from muster_core.rpc import operations
from muster_core.rpc.faults import NODE_CRASHED, CrashPods, RefusePods, SlowStop
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change, with_progress
from muster_core.rpc.timers import Timers
from nodeagent import status
from nodeagent.faults import NodeFaults

_RESEND_AFTER_S = 5.0
_mentions_deadline = mentioning("activeDeadlineSeconds")


class Outbox(Protocol):
    def submit(self, slot: Hashable, operation: Operation) -> None: ...

    def withdraw(self, slot: Hashable) -> None: ...


class _Worker:
    """A bound pod that has not ended, as far as the API server knows."""

    __slots__ = ("counted", "deleted_s", "end", "pod", "removing", "started_s")

    def __init__(self, pod: Pod) -> None:
        self.pod = pod
        self.counted = False  # whether its requests count against the node
        self.started_s: float | None = None
        self.deleted_s: float | None = None
        self.end: bytes | None = None  # its final status, once decided
        self.removing = False


class _Host:
    __slots__ = ("allocatable", "ready", "registration", "used", "workers")

    def __init__(self) -> None:
        self.allocatable: dict[str, int] | None = None  # None while there is no such Node
        self.ready = True  # by its taints, which keep a dead pod's replacement away
        self.registration: Operation | None = None  # while the Node has no Ready condition
        self.used: dict[str, int] = {}
        self.workers: dict[str, _Worker] = {}


class _LimitsSpec(msgspec.Struct, gc=False):
    activeDeadlineSeconds: int | None = None


class _LimitsMetadata(msgspec.Struct, gc=False):
    deletionGracePeriodSeconds: int | None = None
    finalizers: list[str] | None = None


class _Limits(msgspec.Struct, gc=False):
    metadata: _LimitsMetadata
    spec: _LimitsSpec


_decode_limits = msgspec.json.Decoder(_Limits).decode


class Kubelets:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._hosts: dict[str, _Host] = {}
        self._workers: dict[str, _Worker] = {}
        self._timers = Timers()  # by pod key
        self._resends = Timers()  # by pod key or node name
        self._faults = NodeFaults()
        self._next_flap_s: float | None = None
        self.silent: set[str] = set()

    @property
    def pod_count(self) -> int:
        return len(self._workers)

    def next_deadline_s(self) -> float | None:
        deadlines = (self._timers.next_s(), self._resends.next_s(), self._next_flap_s)
        return min((deadline for deadline in deadlines if deadline is not None), default=None)

    def on_changes(self, changes: list[Change], now_s: float, progress: Sequence[Progress] = ()) -> None:
        # Whatever frees or already holds room is counted before any pod is admitted: a list has no order.
        touched: list[_Worker] = []
        nodes: list[str] = []
        noticed: list[str] = []  # nodes that have just been marked as not ready
        for (resource, key, data, deleted), moved in with_progress(changes, progress):
            if resource == resources.NODES:
                was_ready = key not in self._hosts or self._hosts[key].ready
                self._set_node(key, None if deleted else data)
                if was_ready and not deleted and not self._hosts[key].ready:
                    noticed.append(key)
                nodes.append(key)
            elif (worker := self._set_pod(key, None if deleted else data, moved, now_s)) is not None:
                touched.append(worker)
        self._update_silence_of(nodes, now_s)
        self._report_deaths(self._faults.crashed.intersection(noticed), now_s)
        for name in nodes:
            self._sync_node(name, now_s)
        for worker in touched:
            if self._workers.get(worker.pod.key) is worker:
                self._sync(worker, now_s)

    def on_time(self, now_s: float) -> None:
        if self._next_flap_s is not None and self._next_flap_s <= now_s:
            self._update_silence(now_s)
        for key in self._timers.pop_due(now_s):
            self._sync(self._workers[key], now_s)
        for key in self._resends.pop_due(now_s):
            if (worker := self._workers.get(key)) is None:
                self._sync_node(key, now_s)
            else:
                worker.removing = False
                self._report(worker)
                self._sync(worker, now_s)

    def on_refusal(self, operation: Operation, now_s: float) -> None:
        """The usual cause is an object that is gone. If it is still here later, the write is repeated."""
        self._resends.set(operation.key, now_s + _RESEND_AFTER_S)

    def set_faults(self, faults: NodeFaults, now_s: float) -> None:
        affects_pods = faults.of_pods != self._faults.of_pods
        self._report_deaths(self._faults.crashed - faults.crashed, now_s)
        self._faults = faults
        self._update_silence(now_s)
        if affects_pods:
            for worker in self._workers.values():
                self._sync(worker, now_s)

    def _report_deaths(self, crashed: set[str], now_s: float) -> None:
        """Once the crash is known: the node has been marked as not ready, or is back."""
        for name in sorted(crashed & self._hosts.keys()):
            for worker in self._hosts[name].workers.values():
                if worker.end is None and not (worker.removing or worker.pod.finished):
                    worker.started_s = worker.started_s or now_s
                    self._end(worker, "Failed", NODE_CRASHED, "The pod's node crashed: injected fault")

    def _update_silence(self, now_s: float) -> None:
        before, self.silent = self.silent, self._faults.silent(self._hosts, now_s)
        self._next_flap_s = self._faults.next_flap_s(now_s)
        for name in sorted(before - self.silent):
            self._sync_node(name, now_s)

    def _update_silence_of(self, nodes: list[str], now_s: float) -> None:
        """`silent` is replaced, never changed in place: the agent compares it with what it last reported."""
        silent = self._faults.silent((name for name in nodes if name in self._hosts), now_s)
        if silent != self.silent.intersection(nodes):
            self.silent = self.silent.difference(nodes) | silent

    def _host(self, name: str) -> _Host:
        return self._hosts.get(name) or self._hosts.setdefault(name, _Host())

    def _drop_if_unused(self, name: str, host: _Host) -> None:
        if host.allocatable is None and not host.workers:
            del self._hosts[name]

    def _set_node(self, name: str, data: bytes | None) -> None:
        host = self._host(name)
        if data is None:
            host.allocatable = host.registration = None
            self._outbox.withdraw(name)
            self._drop_if_unused(name, host)
            return
        manifest = msgspec.json.decode(data)
        node = parse_node(manifest)
        host.allocatable, host.ready = node.allocatable, not node.down
        if ready_condition(manifest):
            host.registration = None
            self._outbox.withdraw(name)
        else:
            # With a precondition, so that it cannot overwrite a condition that a user sets meanwhile.
            report = status.NODE_READY | {"resourceVersion": manifest["metadata"]["resourceVersion"]}
            host.registration = operations.set_status(resources.NODES, name, report)

    def _sync_node(self, name: str, now_s: float) -> None:
        if (host := self._hosts.get(name)) is None or name in self.silent:
            return
        if host.registration is not None:
            self._outbox.submit(name, host.registration)
        # Pods whose time ran out while the node was silent leave before new ones are admitted.
        for worker in sorted(host.workers.values(), key=lambda worker: worker.started_s is None):
            self._sync(worker, now_s)

    def _set_pod(self, key: str, data: bytes | None, progress: Progress, now_s: float) -> _Worker | None:
        worker = self._workers.get(key)
        pod = None if data is None else next_pod(worker.pod if worker else None, data, progress)
        gone = pod is None or not pod.node or (pod.finished and not pod.deletion)
        if worker is not None and (pod is None or gone or pod.uid != worker.pod.uid):
            self._forget(worker)
            worker = None
        if pod is None or gone:
            return None
        if worker is None:
            worker = self._workers[key] = self._host(pod.node).workers[key] = _Worker(pod)
        elif worker.counted and pod.shape is not worker.pod.shape:
            self._count_requests(worker, False)
        worker.pod = pod
        if pod.phase == "Running" and worker.started_s is None:
            # Timestamps are rounded down to the second. Rounding up here keeps a timer from firing early.
            worker.started_s = min(parse_time(pod.started) + 1, now_s) if pod.started else now_s
        ended = worker.end is not None or worker.removing or pod.finished
        self._count_requests(worker, worker.started_s is not None and not ended)
        return worker

    def _forget(self, worker: _Worker) -> None:
        pod = worker.pod
        self._count_requests(worker, False)
        host = self._hosts[pod.node]
        del self._workers[pod.key], host.workers[pod.key]
        self._drop_if_unused(pod.node, host)
        self._timers.cancel(pod.key)
        self._outbox.withdraw(pod.key)

    def _count_requests(self, worker: _Worker, counted: bool) -> None:
        if worker.counted != counted:
            worker.counted = counted
            used, sign = self._hosts[worker.pod.node].used, 1 if counted else -1
            for resource, amount in worker.pod.shape.requests.items():
                used[resource] = used.get(resource, 0) + sign * amount

    def _sync(self, worker: _Worker, now_s: float) -> None:
        pod = worker.pod
        host = self._hosts[pod.node]
        if host.allocatable is None or pod.node in self.silent:
            return
        if pod.deletion:
            self._stop(worker, now_s)
        elif worker.end is None:
            if worker.started_s is None:
                self._admit(worker, host.allocatable, host.used, now_s)
            if worker.started_s is not None and worker.end is None:
                self._run(worker, worker.started_s, now_s)

    def _admit(
        self, worker: _Worker, allocatable: dict[str, int], used: dict[str, int], now_s: float
    ) -> None:
        worker.started_s = now_s
        if self._faults.of_pods and any(self._faults.striking(RefusePods, worker.pod)):
            return self._end(worker, "Failed", "UnexpectedAdmissionError", "Pod was rejected: injected fault")
        for resource, amount in worker.pod.shape.requests.items():
            taken, capacity = used.get(resource, 0), allocatable.get(resource, 0)
            if taken + amount > capacity:
                message = (
                    f"Pod was rejected: Node didn't have enough resource: {resource},"
                    f" requested: {amount}, used: {taken}, capacity: {capacity}"
                )
                return self._end(worker, "Failed", f"OutOf{resource}", message)
        self._count_requests(worker, True)
        return self._report(worker)

    def _run(self, worker: _Worker, started_s: float, now_s: float) -> None:
        pod = worker.pod
        if self._faults.of_pods and any(self._faults.striking(CrashPods, pod)):
            return self._end(worker, "Failed", "Error", "The pod crashed: injected fault")
        lasts_s = run_for_s = pod.duration_s(RUN_FOR)
        if _mentions_deadline(pod.data):
            limit_s = _decode_limits(pod.data).spec.activeDeadlineSeconds
            if limit_s is not None and (run_for_s is None or limit_s < run_for_s):
                lasts_s = limit_s
        if lasts_s is None:
            return None
        if now_s < started_s + lasts_s:
            return self._timers.set(pod.key, started_s + lasts_s)
        if lasts_s == run_for_s:
            return self._end(worker, "Succeeded")
        message = "Pod was active on the node longer than the specified deadline"
        return self._end(worker, "Failed", "DeadlineExceeded", message)

    def _stop(self, worker: _Worker, now_s: float) -> None:
        pod = worker.pod
        metadata = _decode_limits(pod.data).metadata
        grace_s = metadata.deletionGracePeriodSeconds or 0
        if worker.counted:
            if worker.deleted_s is None:
                worker.deleted_s = min(parse_time(pod.deletion) - grace_s + 1, now_s)
            takes_s = [min(pod.duration_s(STOP_TAKES) or 0, grace_s)]
            takes_s += [fault.delay for fault in self._faults.striking(SlowStop, pod)]
            if now_s < (stopped_s := worker.deleted_s + max(takes_s)):
                return self._timers.set(pod.key, stopped_s)
        if metadata.finalizers and not pod.finished:
            # The object will outlast the pod, and would go on holding its room unless it says so.
            if worker.end is None:
                worker.started_s = worker.started_s or now_s
                self._end(worker, "Failed", "Terminated", "The pod was deleted")
        elif not worker.removing:
            worker.removing = True
            self._count_requests(worker, False)
            self._outbox.submit(
                pod.key, operations.delete(resources.PODS, pod.key, pod.uid, grace_period_s=0)
            )
        return None

    def _end(self, worker: _Worker, phase: str, reason: str = "", message: str = "") -> None:
        assert worker.started_s is not None
        worker.end = status.ended(phase, worker.pod.started or format_time(worker.started_s), reason, message)
        self._count_requests(worker, False)
        self._timers.cancel(worker.pod.key)
        self._report(worker)

    def _report(self, worker: _Worker) -> None:
        pod = worker.pod
        if worker.started_s is not None:
            body = worker.end or status.running(pod.started or format_time(worker.started_s))
            operation = Operation(
                verb=Operation.STATUS, resource=resources.PODS, key=pod.key, uid=pod.uid, body=body
            )
            self._outbox.submit(pod.key, operation)
