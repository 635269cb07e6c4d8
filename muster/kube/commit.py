"""Commit without a transaction: each plan is rechecked against our view, and then written pod by pod."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

from muster.kube.events import Events
from muster.kube.pool import for_each
from muster.kube.view import View
from muster.kube.writes import Writes
from muster_core.config import FeatureGates
from muster_core.model import errors
from muster_core.model.errors import ApiError
from muster_core.model.group import ROLLBACK, SCHEDULED_CONDITIONS
from muster_core.model.pod import RELEASED, Pod
from muster_core.model.resources import NODES, PODS
from muster_core.model.times import format_time
from muster_core.rpc import operations
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.generated.apiserver_pb2 import CommitRequest, CommitResponse, Refusal
from muster_core.rpc.plans import Plan, plans_of, stale
from muster_core.rpc.transport import Unavailable
from muster_core.rpc.writer import Writer

BINDS_AT_ONCE = 64
_WRITES_AT_ONCE = 16
_WATCH_PATIENCE_S = 30.0
_DELETION_PATIENCE_S = 180.0
_MAX_FENCED = 4096


class _Claim(NamedTuple):
    """Room for a bind that was sent, and that the watch has yet to show."""

    session: str
    pod: Pod
    node: str
    last: bool  # of its gang


@dataclass
class _Batch:
    session: str
    plans: Sequence[Plan]
    refusals: dict[int, ApiError] = field(default_factory=dict)
    awaited: list[Callable[[], bool]] = field(default_factory=list)  # what the view must come to show


class Committer:
    def __init__(
        self, view: View, writes: Writes, events: Events, later: Writer, gates: FeatureGates
    ) -> None:
        """`later` takes the writes that no plan needs to wait for."""
        self._view, self._writes, self._events, self._later = view, writes, events, later
        self._trees = gates.workload_scheduling_cycle  # whether composites' minimums are promised
        self._rolling_back: dict[str, tuple[Pod, float]] = {}  # by uid: deletions under way, and until when
        self._slots = asyncio.Semaphore(BINDS_AT_ONCE)
        self._claims: dict[str, _Claim] = {}  # by pod uid
        self._claimed: dict[str, dict[str, Pod]] = {}  # by node, then pod uid
        self._fenced: dict[str, None] = {}
        self._under_way: list[str] = []  # sessions
        self._ended = Signal()

    async def fence(self, session: str) -> None:
        self._fenced[session] = None
        if len(self._fenced) > _MAX_FENCED:
            del self._fenced[next(iter(self._fenced))]
        while session in self._under_way:
            await self._ended.wait()
        for uid in [uid for uid, claim in self._claims.items() if claim.session == session]:
            self._release(uid)

    async def commit(self, request: CommitRequest) -> CommitResponse:
        """Raises Unavailable if the outcome of any plan is unknown. A repeat finds out."""
        batch = _Batch(request.session, plans_of(request))
        if batch.session in self._fenced:
            raise ApiError(409, "Fenced", f"scheduler session {batch.session} was presumed dead")
        self._under_way.append(batch.session)
        try:
            # Evictions cannot be taken back, so they wait to learn the fate of the binds before them.
            for binds, run in groupby(range(len(batch.plans)), lambda i: batch.plans[i].action == Plan.BIND):
                await for_each(list(run), partial(self._apply, batch), BINDS_AT_ONCE if binds else 1)
                await self._catch_up(batch.awaited)
        finally:
            self._under_way.remove(batch.session)
            self._ended.notify()
        for index, plan in enumerate(batch.plans):
            if plan.action == Plan.BIND and len(plan.pods) == 1:
                self._conclude_bind(batch, index)
        refusals = [
            Refusal(index=index, code=error.code, reason=error.reason, message=error.message)
            for index, error in batch.refusals.items()
        ]
        return CommitResponse(refusals=refusals, version=self._view.version)

    async def _apply(self, batch: _Batch, index: int) -> None:
        plan = batch.plans[index]
        try:
            async with self._slots:
                if batch.session in self._fenced:
                    raise Unavailable(f"scheduler session {batch.session} was fenced during its commit")
                after_refusal = plan.dependent and any(other < index for other in batch.refusals)
                await (self._bind if plan.action == Plan.BIND else self._hold)(batch, plan, after_refusal)
        except ApiError as error:
            batch.refusals[index] = error

    async def _catch_up(self, awaited: list[Callable[[], bool]]) -> None:
        deadline_s = now_s() + _WATCH_PATIENCE_S
        while awaited:
            if awaited[-1]():
                awaited.pop()
            elif now_s() < deadline_s:
                await self._view.changed.wait(deadline_s - now_s())
            else:
                raise Unavailable("the watch does not show what was written")

    def _recheck(self, plan: Plan, after_refusal: bool) -> list[Pod]:
        view, version, pods = self._view, plan.snapshot_version, []
        if after_refusal:
            raise stale("an earlier plan that it counted on was refused")
        for key, uid, node in zip(plan.pods, plan.uids, plan.nodes, strict=True):
            pod = view.pod(key, uid)
            if pod is None or not pod.waiting or view.changed_at.get(f"{PODS}/{key}", 0) > version:
                raise stale(f"pod {key} was bound, changed or deleted")
            if node and view.changed_at.get(f"{NODES}/{node}", version + 1) > version:
                raise stale(f"node {node} was changed or deleted")
            if view.changed_at.get(pod.group, 0) > version or (plan.binding and not self._has_group(pod)):
                raise stale(f"group {pod.group} was changed or deleted")
            pods.append(pod)
        return pods

    def _has_group(self, pod: Pod) -> bool:
        return not pod.group or self._view.state.group(pod.group) is not None

    def _has_stopped_waiting(self, key: str, uid: str) -> bool:
        pod = self._view.pod(key, uid)
        return pod is None or not pod.waiting

    # Binds

    async def _bind(self, batch: _Batch, plan: Plan, after_refusal: bool) -> None:
        if len(plan.pods) != 1:
            raise errors.bad_request("Kubernetes binds one pod at a time: turn AtomicGangBind off")
        key, uid, node = plan.pods[0], plan.uids[0], plan.nodes[0]
        if self._has_stopped_waiting(key, uid):
            return
        claim = self._claims.get(uid)
        if claim is None or claim.node != node:  # Otherwise a repeat, of a bind that may have landed.
            self._release(uid)
            [pod] = self._recheck(plan, after_refusal)
            self._check_room(pod, node)
            if plan.binding == "whole" and pod.group:
                self._check_completes_gang(pod)
            claim = self._claims[uid] = _Claim(batch.session, pod, node, plan.binding == "whole")
            self._claimed.setdefault(node, {})[uid] = pod
        try:
            await self._writes.bind(claim.pod, node, plan.binding)
        except ApiError as error:
            # These two say that the pod is bound or gone, and the watch will tell which.
            if error.code not in (404, 409):
                self._release(uid)
                raise
        batch.awaited.append(partial(self._has_stopped_waiting, key, uid))

    def _check_room(self, pod: Pod, node: str) -> None:
        """Another scheduler may have taken it."""
        used = Counter(self._view.used.get(node))
        for other in self._claimed.get(node, {}).values():
            if not self._has_stopped_waiting(other.key, other.uid):
                used.update(other.shape.requests)
        allocatable = self._view.state.nodes[node].allocatable
        for resource, amount in pod.shape.requests.items():
            if used[resource] + amount > allocatable.get(resource, 0):
                raise stale(f"node {node} has too little {resource} left for pod {pod.key}")

    def _release(self, uid: str) -> _Claim | None:
        claim = self._claims.pop(uid, None)
        if claim is not None:
            del self._claimed[claim.node][uid]
            if not self._claimed[claim.node]:
                del self._claimed[claim.node]
        return claim

    def _conclude_bind(self, batch: _Batch, index: int) -> None:
        plan = batch.plans[index]
        key, uid, node = plan.pods[0], plan.uids[0], plan.nodes[0]
        claim, pod = self._release(uid), self._view.pod(key, uid)
        if pod is None or pod.node != node:
            batch.refusals.setdefault(index, stale(f"pod {key} was bound elsewhere, or deleted"))
            return
        batch.refusals.pop(index, None)
        if claim is None:
            return
        self._events.record(pod, "Scheduled", f"Successfully assigned {key} to {node}")
        if claim.pod.nominated_node:
            self._later.submit(key, operations.set_status(PODS, key, RELEASED, uid))
        state, group = self._view.state, pod.group
        if group.partition("/")[0] in SCHEDULED_CONDITIONS and plan.binding != "partial":
            for member in state.subtree(state.root_of(group)):
                if state.reaches_minimum(member):
                    self._mark_group(member, None, "Scheduled", plan.note)

    def _mark_group(self, name: str, kind: str | None, reason: str, message: str) -> None:
        resource, _, key = name.partition("/")
        if resource in SCHEDULED_CONDITIONS and (group := self._view.state.group(name)) is not None:
            kind = kind or SCHEDULED_CONDITIONS[resource]
            status = {"conditions": [{"type": kind, "status": "True", "reason": reason, "message": message}]}
            self._later.submit((name, kind), operations.set_status(resource, key, status, group.uid))

    # A gang's last bind and its rollback exclude each other, from sending either until the view shows it.

    def admit_deletion(self, pod: Pod, cause: str) -> None:
        if cause != ROLLBACK or not pod.group:
            return
        if self._is_whole(pod.group, {}):
            raise errors.conflict(PODS, pod.name, "its gang has become whole, and needs no rollback")
        gang = self._gang_of(pod.group)
        if any(claim.last and self._gang_of(claim.pod.group) == gang for claim in self._claims.values()):
            raise ApiError(503, "ServiceUnavailable", "the gang's last bind is under way: try again")
        self._forget_finished_rollbacks()
        self._rolling_back[pod.uid] = (pod, now_s() + _DELETION_PATIENCE_S)

    def _check_completes_gang(self, pod: Pod) -> None:
        """The last bind leaves a mark that says the gang is whole, so that must be true."""
        self._forget_finished_rollbacks()
        gang = self._gang_of(pod.group)
        doomed = any(self._gang_of(other.group) == gang for other, _ in self._rolling_back.values())
        if doomed or not self._is_whole(pod.group, {pod.group: 1}):
            raise stale(f"group {gang} would stay below its minimum")

    def _forget_finished_rollbacks(self) -> None:
        for uid, (pod, until_s) in list(self._rolling_back.items()):
            if self._is_leaving(pod) or until_s < now_s():
                del self._rolling_back[uid]

    def _gang_of(self, group: str) -> str:
        return self._view.state.root_of(group) if self._trees else group

    def _is_whole(self, group: str, extra: dict[str, int]) -> bool:
        return all(self._view.state.reaches_minimum(key, extra) for key in (group, self._gang_of(group)))

    # Evictions, nominations and reservations

    async def _hold(self, batch: _Batch, plan: Plan, after_refusal: bool) -> None:
        pods = self._recheck(plan, after_refusal)
        found = (self._view.pod(victim.pod, victim.uid) for victim in plan.victims)
        victims = [pod for pod in found if pod is not None and pod.holds_room and not pod.deletion]
        message = f"{pods[0].shape.scheduler_name}: preempting to make room for {plan.entry.split('/', 1)[1]}"
        held = plan.held_condition(format_time(now_s()))

        async def evict(pod: Pod) -> None:
            await self._writes.disrupt(pod, "PreemptionByScheduler", message)
            self._events.record(pod, "Preempted", message)
            batch.awaited.append(partial(self._is_leaving, pod))

        async def nominate(index: int) -> None:
            pod, node = pods[index], plan.nodes[index]
            status = {"nominatedNodeName": node, "conditions": [held]} if node else RELEASED
            written = await self._writes.patch_status(PODS, pod.key, status, {"uid": pod.uid})
            batch.awaited.append(lambda: self._view.revision >= written or self._is_leaving(pod))

        await for_each(victims, evict, _WRITES_AT_ONCE)
        for unit in dict.fromkeys(self._view.state.disruption_unit(pod.group) for pod in victims):
            self._mark_group(unit, "DisruptionTarget", "PreemptionByScheduler", message)
        await for_each(range(len(pods)), nominate, _WRITES_AT_ONCE)

    def _is_leaving(self, victim: Pod) -> bool:
        pod = self._view.pod(victim.key, victim.uid)
        return pod is None or bool(pod.deletion)
