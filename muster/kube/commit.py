"""Commit without a transaction: each plan is rechecked against our view, and then written pod by pod.

The reasons for a refusal are in muster_core/commit/recheck.py.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

from muster.kube.claims import write_claims
from muster.kube.events import Events
from muster.kube.pool import for_each
from muster.kube.view import View
from muster.kube.writes import Writes
from muster_core.commit.fencing import FencedSessions
from muster_core.commit.recheck import Cluster, Rivals, disruption_groups, recheck, recheck_rollback
from muster_core.commit.refusals import Guard, stale
from muster_core.config import FeatureGates
from muster_core.model import errors
from muster_core.model.amendment import NO_AMENDMENT
from muster_core.model.errors import ApiError
from muster_core.model.group import ROLLBACK, SCHEDULED_CONDITIONS
from muster_core.model.pod import RELEASED, Pod
from muster_core.model.preempted import PREEMPTION
from muster_core.model.resources import PODS, Manifest
from muster_core.model.times import format_time
from muster_core.rpc import operations
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.generated.apiserver_pb2 import CommitRequest, CommitResponse, Refusal
from muster_core.rpc.plans import Plan, plans_of
from muster_core.rpc.transport import Unavailable
from muster_core.rpc.writer import Writer

BINDS_AT_ONCE = 256
_WRITES_AT_ONCE = 64
_WATCH_PATIENCE_S = 30.0
_DELETION_PATIENCE_S = 180.0
_ADVANCE_PATIENCE_S = 120.0


class _SentBind(NamedTuple):
    """A bind that was sent, and that the watch has yet to show."""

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
        self._cluster = Cluster(view.index, gates)
        self._rivals = Rivals((), view.state)  # none are known: Kubernetes' watch does not say who wrote
        self._rolling_back: dict[str, tuple[Pod, float]] = {}  # by uid: deletions under way, and until when
        self._slots = asyncio.Semaphore(BINDS_AT_ONCE)
        self._sent: dict[str, _SentBind] = {}  # by pod uid
        # By gang, from a partial bind until its last or a failed one: the session, and until when at most.
        self._advancing: dict[str, tuple[str, float]] = {}
        self._fenced = FencedSessions()
        self._under_way: list[str] = []  # sessions
        self._ended = Signal()

    async def fence(self, session: str) -> None:
        self._fenced.add(session)
        while session in self._under_way:
            await self._ended.wait()
        for uid in [uid for uid, sent in self._sent.items() if sent.session == session]:
            self._forget_bind(uid)
        self._advancing = {gang: item for gang, item in self._advancing.items() if item[0] != session}

    async def commit(self, request: CommitRequest) -> CommitResponse:
        """Raises Unavailable if the outcome of any plan is unknown. A repeat finds out."""
        batch = _Batch(request.session, plans_of(request))
        self._fenced.check(batch.session)
        self._under_way.append(batch.session)
        try:
            self._recheck_gangs(batch)
            # Evictions cannot be taken back, so they wait to learn the fate of the binds before them.
            for binds, run in groupby(range(len(batch.plans)), lambda i: batch.plans[i].places):
                await for_each(list(run), partial(self._apply, batch), BINDS_AT_ONCE if binds else 1)
                await self._catch_up(batch.awaited)
        finally:
            self._under_way.remove(batch.session)
            self._ended.notify()
        for index, plan in enumerate(batch.plans):
            if plan.action == Plan.BIND and len(plan.pods) == 1:
                self._conclude_bind(batch, index)
        self._end_advances(batch)
        refusals = [
            Refusal(index=index, code=error.code, reason=error.reason, message=error.message)
            for index, error in batch.refusals.items()
        ]
        return CommitResponse(refusals=refusals, version=self._view.version)

    async def _apply(self, batch: _Batch, index: int) -> None:
        plan = batch.plans[index]
        if index in batch.refusals:
            return
        try:
            async with self._slots:
                if batch.session in self._fenced:
                    raise Unavailable(f"scheduler session {batch.session} was fenced during its commit")
                after_refusal = plan.dependent and any(other < index for other in batch.refusals)
                if plan.action == Plan.BIND:
                    await self._bind(batch, plan, after_refusal)
                elif plan.action == Plan.CLAIM:
                    recheck(plan, self._cluster, self._rivals, after_refusal)
                    await write_claims(plan.claims, self._view, self._writes)
                else:
                    await self._nominate(batch, plan, after_refusal)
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

    def _has_stopped_waiting(self, key: str, uid: str) -> bool:
        pod = self._view.pod(key, uid)
        return pod is None or not pod.waiting

    # Binds

    def _recheck_gangs(self, batch: _Batch) -> None:
        """Members are sent side by side, so one whose place is already lost must hold the others back."""
        gangs: dict[str, list[int]] = {}
        for index, plan in enumerate(batch.plans):
            unsent = plan.uids[0] not in self._sent and not self._has_stopped_waiting(
                plan.pods[0], plan.uids[0]
            )
            if plan.binding == "partial" and unsent:
                gangs.setdefault(plan.entry, []).append(index)
        for entry, indexes in gangs.items():
            plans = [batch.plans[index] for index in indexes]
            together = Plan(
                entry,
                plans[0].snapshot_version,
                [plan.pods[0] for plan in plans],
                [plan.uids[0] for plan in plans],
                [plan.nodes[0] for plan in plans],
                amendments={key: item for plan in plans for key, item in plan.amendments.items()},
            )
            try:
                recheck(together, self._cluster, self._rivals)
            except ApiError as error:
                batch.refusals |= dict.fromkeys(indexes, error)

    async def _bind(self, batch: _Batch, plan: Plan, after_refusal: bool) -> None:
        if len(plan.pods) != 1 or plan.claims:
            raise errors.bad_request("Kubernetes binds one pod at a time: turn AtomicGangBind off")
        key, uid, node = plan.pods[0], plan.uids[0], plan.nodes[0]
        if self._has_stopped_waiting(key, uid):
            return
        sent, amendment = self._sent.get(uid), plan.amendments.get(key, NO_AMENDMENT)
        if sent is None or sent.node != node:  # Otherwise a repeat, of a bind that may have landed.
            self._forget_bind(uid)
            [pod] = recheck(plan, self._cluster, self._rivals, after_refusal).pods
            if plan.binding == "whole" and pod.group:
                self._check_no_rollback(pod)
            sent = self._sent[uid] = _SentBind(batch.session, pod, node, plan.binding == "whole")
            self._cluster.in_flight.setdefault(node, {})[uid] = amendment.annotated(pod)
        try:
            await self._writes.bind(sent.pod, node, plan.binding, amendment)
        except ApiError as error:
            # These two say that the pod is bound or gone, and the watch will tell which.
            if error.code not in (404, 409):
                self._forget_bind(uid)
                raise
        else:
            if plan.binding == "partial":
                self._advancing[plan.entry] = (batch.session, now_s() + _ADVANCE_PATIENCE_S)
        batch.awaited.append(partial(self._has_stopped_waiting, key, uid))

    def _end_advances(self, batch: _Batch) -> None:
        for index, plan in enumerate(batch.plans):
            if plan.binding == "whole" or (plan.binding and index in batch.refusals):
                self._advancing.pop(plan.entry, None)
        for gang in [gang for gang, (_, until_s) in self._advancing.items() if until_s < now_s()]:
            del self._advancing[gang]

    def _forget_bind(self, uid: str) -> _SentBind | None:
        sent = self._sent.pop(uid, None)
        if sent is not None:
            del self._cluster.in_flight[sent.node][uid]
            if not self._cluster.in_flight[sent.node]:
                del self._cluster.in_flight[sent.node]
        return sent

    def _conclude_bind(self, batch: _Batch, index: int) -> None:
        plan = batch.plans[index]
        key, uid, node = plan.pods[0], plan.uids[0], plan.nodes[0]
        sent, pod = self._forget_bind(uid), self._view.pod(key, uid)
        if pod is None or pod.node != node:
            batch.refusals.setdefault(
                index, stale(Guard.POD_CHANGED, f"pod {key} was bound elsewhere, or deleted")
            )
            return
        batch.refusals.pop(index, None)
        if sent is None:
            return
        self._events.record(pod, "Scheduled", f"Successfully assigned {key} to {node}")
        if sent.pod.nominated_node:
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
        recheck_rollback(pod, self._cluster)
        gang = self._gang_of(pod.group)
        if gang in self._advancing and self._advancing[gang][1] > now_s():
            raise errors.conflict(PODS, pod.name, "its gang's binds are under way")
        if any(sent.last and self._gang_of(sent.pod.group) == gang for sent in self._sent.values()):
            raise ApiError(503, "ServiceUnavailable", "the gang's last bind is under way: try again")
        self._forget_finished_rollbacks()
        self._rolling_back[pod.uid] = (pod, now_s() + _DELETION_PATIENCE_S)

    def _check_no_rollback(self, pod: Pod) -> None:
        """The recheck still counts the members that a rollback is deleting."""
        self._forget_finished_rollbacks()
        gang = self._gang_of(pod.group)
        if any(self._gang_of(other.group) == gang for other, _ in self._rolling_back.values()):
            raise stale(Guard.MINIMUM, f"group {gang} would stay below its minimum")

    def _forget_finished_rollbacks(self) -> None:
        for uid, (pod, until_s) in list(self._rolling_back.items()):
            if self._is_leaving(pod) or until_s < now_s():
                del self._rolling_back[uid]

    def _gang_of(self, group: str) -> str:
        return self._view.state.root_of(group) if self._cluster.trees else group

    # Evictions, nominations and reservations

    async def _nominate(self, batch: _Batch, plan: Plan, after_refusal: bool) -> None:
        proposal = recheck(plan, self._cluster, self._rivals, after_refusal)
        pods, victims = proposal.pods, proposal.victims
        message = f"{pods[0].shape.scheduler_name}: preempting to make room for {plan.entry.split('/', 1)[1]}"
        statuses, reasons = plan.nominations(format_time(now_s())), plan.reasons()

        async def evict(pod: Pod) -> None:
            why = (
                f"{pods[0].shape.scheduler_name}: preempting to accommodate {reasons[pod.key]}"
                if pod.key in reasons
                else message
            )
            await self._writes.disrupt(pod, PREEMPTION, why)
            self._events.record(pod, "Preempted", why)
            batch.awaited.append(partial(self._is_leaving, pod))

        async def nominate(index: int) -> None:
            pod, status = pods[index], statuses[index]
            if not self._writes.is_ours(pod):
                return  # A group of mixed schedulers is refused, and that clears nominations.
            metadata: Manifest = {"uid": pod.uid}
            if pod.key in plan.amendments:  # A write to a pod's status may change its annotations too.
                metadata["annotations"] = plan.amendments[pod.key].annotations
            written = await self._writes.patch_status(PODS, pod.key, status, metadata)
            batch.awaited.append(lambda: self._view.revision >= written or self._is_leaving(pod))

        await write_claims(plan.claims, self._view, self._writes)
        await for_each(victims, evict, _WRITES_AT_ONCE)
        for unit in disruption_groups(victims, self._cluster):
            self._mark_group(unit, "DisruptionTarget", PREEMPTION, message)
        await for_each(range(len(pods)), nominate, _WRITES_AT_ONCE)

    def _is_leaving(self, victim: Pod) -> bool:
        pod = self._view.pod(victim.key, victim.uid)
        return pod is None or bool(pod.deletion)
