"""Follows a cluster's writes, as they happen or from a history, and keeps one record for each job."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from muster.experiments.load.job import Submission
from muster.experiments.load.pod_summary import pod_summary
from muster.experiments.load.work import Work
from muster.experiments.results.cost import Cost
from muster.experiments.results.meter import DEVICE_KINDS, Meter
from muster.experiments.results.teams import Teams
from muster.experiments.results.usage import Usage
from muster_core.model import dialects, resources
from muster_core.model.group import group_name
from muster_core.model.json_search import mentioning
from muster_core.model.pod import Pod, Progress, decode_pod, next_pod
from muster_core.model.state import GROUP_RESOURCES, ClusterState

PREEMPTION = "PreemptionByScheduler"
UNCLASSED = "other"

FOLLOWED = (resources.NODES, resources.WORKLOADS, *GROUP_RESOURCES, *resources.QUOTA_KINDS, *DEVICE_KINDS)
_TOLERANCE_S = 1e-3
_mentions_owners = mentioning("ownerReferences")
_DISRUPTION = "DisruptionTarget"
_mentions_disruption = mentioning(_DISRUPTION)


@dataclass(slots=True)
class JobRecord:
    """A group or a lone pod, over all its attempts. Times count from the start of the run."""

    name: str
    job_class: str
    arrival_s: float
    size: int = 0
    team: str = ""
    priority: int = 0
    amount: float = 0  # of the measured resource, by all pods together
    start_s: float | None = None  # when it first reached its minimum
    end_s: float | None = None
    outcome: str = "waiting"  # running, succeeded, failed, evicted or deleted
    resubmits: int = 0
    evicted_pods: int = 0
    victims: int = 0  # pods that were evicted for it
    lost: float = 0.0  # resource-seconds of pods that did not finish
    held: float = 0.0  # resource-seconds for which its pods held room, of which these and `lost` are parts:
    useful: float = 0.0
    checkpoints: float = 0.0
    restarts: float = 0.0
    slowdown: float = 0.0
    spoiled: float = 0.0  # of members that ran to their end in a gang that had lost another
    interruptions: int = 0  # of a job that resumes
    domains: tuple[int, ...] = ()  # that its first start used: of each topology level, then nodes
    runs: list[list[float]] = field(default_factory=list)  # start, and end unless it still runs
    # Likewise, the parts of its runs in which it had less than its minimum of pods on ready nodes.
    shortfalls: list[list[float]] = field(default_factory=list)

    @property
    def wait_s(self) -> float | None:
        return None if self.start_s is None else self.start_s - self.arrival_s


class _Attempt:
    __slots__ = (
        "ended",
        "has_success",
        "healthy",
        "key",
        "live",
        "minimum",
        "nodes",
        "outcome",
        "record",
        "short",
        "started",
        "submission",
        "useful",
    )

    def __init__(self, key: str, record: JobRecord, submission: Submission | None) -> None:
        self.key = key
        self.record = record
        self.submission = submission
        self.minimum = submission.job.gang.minimum if submission else 0
        self.live = submission.job.gang.size if submission else 0  # pods that have not ended
        self.ended = 0  # pods
        self.useful = 0.0
        self.nodes: list[str] = []  # until it starts
        self.started = False
        self.outcome = "succeeded"
        self.has_success = False
        self.healthy = 0  # pods that have succeeded, or are on ready nodes
        self.short: list[float] | None = None  # the shortfall that it is in

    def count_healthy(self, change: int, time_s: float) -> None:
        self.healthy += change
        if self.started and self.live and self.healthy < self.minimum:
            if self.short is None:
                self.short = [time_s]
                self.record.shortfalls.append(self.short)
        elif self.short is not None:
            self.short.append(time_s)
            if time_s - self.short[0] < _TOLERANCE_S:  # Its pods went together.
                self.record.shortfalls.remove(self.short)
            self.short = None


class _Pod:
    __slots__ = (
        "amount",
        "attempt",
        "bound_s",
        "claims",
        "due_s",
        "ended",
        "node",
        "nominated",
        "preempting_s",
    )

    def __init__(self, attempt: _Attempt | None, amount: float, due_s: float) -> None:
        self.attempt = attempt  # None for one that was on its node from the beginning
        self.amount = amount
        self.claims = False  # on devices
        self.due_s = due_s
        self.node = self.nominated = ""  # where it holds room, and where room is held for it
        self.bound_s = 0.0
        self.preempting_s: float | None = None
        self.ended = False


class Collector:
    def __init__(self, resource: str, levels: Sequence[str]) -> None:
        self.resource = resource
        self.levels = levels
        self.usage = Usage()
        self.cost = Cost()
        self.jobs: list[JobRecord] = []
        self.pod_waits: defaultdict[tuple[str, int], array[float]] = defaultdict(
            lambda: array("d")
        )  # by class and job size
        self.pods = 0  # that asked for a node
        self.evictions: Counter[str] = Counter()  # by cause
        self.lost = 0.0
        self.submitting_s = 0.0  # pod-seconds from intended arrival to creation
        self.preempting_s = 0.0  # pod-seconds of waiting for victims
        self.last_bind_s = 0.0
        self.at_last_arrival = (0.0, 0.0)  # the integrals of use and of capacity
        self._state = ClusterState()
        self._meter = Meter(resource, self._state)
        self.teams = Teams(resource, self._state.quotas)
        self._pods: dict[str, _Pod] = {}
        self._attempts: dict[str, _Attempt] = {}
        self._may_resubmit: dict[str, JobRecord] = {}
        self._resuming: list[tuple[JobRecord, Work]] = []
        self._of_workloads: set[str] = set()  # the groups that were made for a JobSet or the like
        self._unclaimed_victims = 0
        self._down: set[str] = set()  # nodes
        self._running_on: defaultdict[str, dict[_Pod, _Attempt]] = defaultdict(dict)

    def expect(self, submission: Submission) -> None:
        """Call before its first pod is observed."""
        job, gang = submission.job, submission.job.gang
        if (record := self._may_resubmit.get(gang.name) if submission.number else None) is None:
            record = JobRecord(job.name, job.job_class, job.at_s, gang.size, self.teams.named(gang.team))
            self.jobs.append(record)
            if submission.stint:
                self._resuming.append((record, submission.stint.work))
        if job.resubmits or job.training:
            self._may_resubmit[gang.name] = record
        record.resubmits = submission.number
        key = f"default/{submission.name}"
        self._attempts[key] = _Attempt(key, record, submission)

    def observe(
        self, time_s: float, resource: str, key: str, data: bytes, deleted: bool, progress: Progress = ""
    ) -> None:
        if time_s > self.usage.time_s:
            self.usage.advance(time_s)
        if resource == resources.PODS:
            self._observe_pod(self.usage.time_s, key, data, deleted, progress)
        elif resource in FOLLOWED and not (
            resource == resources.POD_GROUPS and not deleted and key in self._attempts
        ):
            manifest = None if deleted else msgspec.json.decode(data)
            self._state.set_object(resource, key, manifest)
            self.teams.review_quotas(self.usage.time_s)
            if resource == resources.VOLCANO_GROUPS and _mentions_owners(data):
                self._of_workloads.add(f"{resource}/{key}")
            if resource == resources.NODES:
                self.cost.set_node(key, manifest, self.usage.time_s)
                capacity = 0 if deleted else self._meter.of_node(self._state.nodes[key])
                self.usage.set_capacity(key, capacity)
                self._set_down(key, deleted or self._state.nodes[key].down)
            elif resource == resources.RESOURCE_SLICES:
                self._meter.set_slice(key, manifest)
                if node := self._state.nodes.get(msgspec.json.decode(data)["spec"].get("nodeName")):
                    self.usage.set_capacity(node.name, self._meter.of_node(node))

    def _set_down(self, node: str, down: bool) -> None:
        if down != (node in self._down):
            self._down ^= {node}
            self.usage.set_down(node, down)
            for attempt in self._running_on[node].values():
                attempt.count_healthy(-1 if down else 1, self.usage.time_s)

    def close(self, time_s: float) -> None:
        self.usage.advance(time_s)
        for pod in self._pods.values():
            self._nominate(pod, "", b"", time_s)
            if pod.node and pod.attempt is not None:
                pod.attempt.record.held += (held := pod.amount * (time_s - pod.bound_s))
                pod.attempt.record.useful += 0.0 if pod.ended else held
        for record, work in self._resuming:
            work.advance(time_s)
            self._take_account(record, work)
        self.jobs.sort(key=lambda job: job.arrival_s)

    def _take_account(self, record: JobRecord, work: Work) -> None:
        """Only the job itself knows what it did with its pods' time."""
        each = record.amount / record.size
        self.lost += each * work.lost_pod_s - record.lost
        record.useful, record.lost = each * work.useful_pod_s, each * work.lost_pod_s
        record.checkpoints, record.restarts = each * work.checkpoints_pod_s, each * work.restarts_pod_s
        record.slowdown, record.interruptions = each * work.slowdown_pod_s, work.interruptions

    def _observe_pod(self, time_s: float, key: str, data: bytes, deleted: bool, progress: Progress) -> None:
        pod = self._pods.get(key)
        if pod is None:
            new = next_pod(None, data, progress)
            pod = self._pods[key] = self._add_pod(new, time_s)
            pod.claims = new.shape.needs_devices
            node, phase, nominated, terminating = new.node, new.phase, new.nominated_node, bool(new.deletion)
        else:
            node, phase, nominated, terminating = pod_summary(data, progress)
        finished = phase in ("Succeeded", "Failed")
        if not pod.ended:
            ending = deleted or terminating or finished
            if nominated or pod.nominated:
                self._nominate(pod, "" if node or ending else nominated, data, time_s)
            if node and not pod.node:
                self._bind(pod, node, data, time_s)
            if ending:
                self._end(pod, phase, data, time_s)
        if pod.node and (deleted or finished):
            self.usage.change(pod.node, -pod.amount)
            if pod.attempt is not None:
                pod.attempt.record.held += pod.amount * (time_s - pod.bound_s)
                self.teams.use(pod.attempt.record.team, -pod.amount, time_s)
            pod.node = ""
        if deleted:
            del self._pods[key]

    def _add_pod(self, pod: Pod, time_s: float) -> _Pod:
        amount = self._meter.of_pod(pod)
        if not pod.waiting:
            return _Pod(None, amount, time_s)
        self.pods += 1
        self.usage.waiting += 1
        prefix, _, index = pod.key.rpartition("-")
        attempt, due_s = self._attempts.get(prefix), time_s
        sent = attempt.submission if attempt else None
        if attempt and sent and index.isdigit() and int(index) < attempt.record.size:
            due_s = min(sent.at_s + int(index) * sent.job.member_gap_s, time_s)
            self.submitting_s += time_s - due_s
            if not sent.number:
                attempt.record.amount += amount
        elif not (attempt and sent and sent.stint):  # Otherwise it is a replacement.
            attempt = self._unannounced(pod, time_s)
            attempt.live += 1
            if not attempt.started:
                attempt.record.size += 1
                attempt.record.amount += amount
        attempt.record.priority = pod.shape.priority
        if attempt.record.outcome != "running":
            attempt.record.outcome, attempt.record.end_s = "waiting", None
        if attempt.record.start_s is None:
            self.at_last_arrival = self.usage.used_s - self.usage.used_down_s, self.usage.capacity_s
        return _Pod(attempt, amount, due_s)

    def _unannounced(self, pod: Pod, time_s: float) -> _Attempt:
        """For a pod from a manifest or a controller."""
        key = pod.group or f"{resources.PODS}/{pod.key}"
        if (attempt := self._attempts.get(key)) is None:
            name = group_name(key) if pod.group else pod.name
            namespace = pod.key.partition("/")[0]
            record = JobRecord(name if namespace == "default" else f"{namespace}/{name}", UNCLASSED, time_s)
            record.team = self.teams.of_pod(pod)
            self.jobs.append(record)
            attempt = self._attempts[key] = _Attempt(key, record, None)
        return attempt

    def _nominate(self, pod: _Pod, node: str, data: bytes, time_s: float) -> None:
        if pod.nominated:
            self.usage.change(pod.nominated, wanted=-pod.amount)
        if pod.preempting_s is not None:
            self.preempting_s += time_s - pod.preempting_s
        pod.nominated, pod.preempting_s = node, None
        if node:
            self.usage.change(node, wanted=pod.amount)
            if not decode_pod(data).nomination_reason().reservation:
                pod.preempting_s = time_s
                # In the log, a plan's nominations follow its evictions directly.
                if pod.attempt is not None:
                    pod.attempt.record.victims += self._unclaimed_victims
                self._unclaimed_victims = 0

    def _bind(self, pod: _Pod, node: str, data: bytes, time_s: float) -> None:
        if pod.claims:  # Only now is it known which devices it has.
            asked, pod.amount = pod.amount, self._meter.of_pod(decode_pod(data))
            if pod.attempt is not None and pod.attempt.record.start_s is None:
                pod.attempt.record.amount += pod.amount - asked
        pod.node, pod.bound_s = node, time_s
        self.usage.change(node, pod.amount)
        if (attempt := pod.attempt) is None:
            return
        record = attempt.record
        self.teams.use(record.team, pod.amount, time_s)
        self.usage.waiting -= 1
        self.last_bind_s = time_s
        self.pod_waits[record.job_class, record.size].append(time_s - pod.due_s)
        self._running_on[node][pod] = attempt
        attempt.count_healthy(node not in self._down, time_s)
        if attempt.started:
            return
        attempt.nodes.append(node)
        if len(attempt.nodes) >= (minimum := attempt.minimum or self._minimum(decode_pod(data))):
            attempt.minimum = minimum
            attempt.started, record.outcome, record.end_s = True, "running", None
            record.runs.append([time_s])
            if record.start_s is None:
                record.start_s, record.domains = time_s, self._domains(attempt.nodes)
            attempt.nodes = []

    def _minimum(self, pod: Pod) -> int:
        if not pod.group:
            return 1
        group = self._state.group(pod.group)
        if group is None:
            group = dialects.group_without_object(
                pod.group, [dialects.read_wishes(pod.labels, pod.annotations)], 1
            )
        return group.min_count if group else 1

    def _domains(self, names: list[str]) -> tuple[int, ...]:
        distinct = set(names)
        labels = [node.labels for name in distinct if (node := self._state.nodes.get(name))]
        return (*(len({one[key] for one in labels if key in one}) for key in self.levels), len(distinct))

    def _end(self, pod: _Pod, phase: str, data: bytes, time_s: float) -> None:
        pod.ended, attempt = True, pod.attempt
        ran_s = time_s - pod.bound_s if pod.node else 0.0
        run_s = attempt.submission.job.gang.run_for if attempt and attempt.submission else None
        disruption = decode_pod(data).condition(_DISRUPTION) if _mentions_disruption(data) else None
        # Without kubelets a pod that has had its time is deleted, and never says that it succeeded.
        had_its_time = pod.node and run_s is not None and ran_s >= run_s - _TOLERANCE_S
        if stint := attempt.submission.stint if attempt and attempt.submission else None:
            had_its_time = time_s >= stint.finished_s - _TOLERANCE_S
        if disruption and pod.node and phase != "Succeeded":
            outcome, cause = "evicted", str(disruption.get("reason"))
            self.evictions[cause] += 1
            self._unclaimed_victims += cause == PREEMPTION
        elif phase == "Failed":
            outcome = "failed"
        else:
            outcome = "succeeded" if phase == "Succeeded" or had_its_time else "deleted"
        given_up = outcome == "deleted" and attempt is not None and attempt.outcome in ("evicted", "failed")
        lost = pod.amount * ran_s if outcome in ("evicted", "failed") or given_up else 0.0
        self.lost += lost
        if attempt is None:
            return
        self.usage.waiting -= not pod.node
        if pod.node and not attempt.started and outcome != "succeeded":
            attempt.nodes.remove(pod.node)
        attempt.record.lost += lost
        attempt.record.useful += pod.amount * ran_s - lost
        attempt.useful += pod.amount * ran_s - lost
        attempt.record.evicted_pods += outcome == "evicted"
        if attempt.outcome == "succeeded":
            attempt.outcome = outcome
        attempt.has_success |= phase == "Succeeded"
        if attempt.outcome == "deleted" and attempt.has_success and attempt.key in self._of_workloads:
            attempt.outcome = "succeeded"  # Its controller stops the others once the leader has finished.
        attempt.ended += 1
        attempt.live = stint.pods - attempt.ended if stint else attempt.live - 1
        if stint and had_its_time:
            attempt.outcome = "succeeded"
        if outcome == "deleted" and attempt.started and attempt.submission is None:
            attempt.minimum = self._minimum(decode_pod(data))  # Its owner may have scaled it down.
        was_healthy = bool(self._running_on[pod.node].pop(pod, None)) and pod.node not in self._down
        attempt.count_healthy((outcome == "succeeded") - was_healthy, time_s)
        if not attempt.live:
            self._end_attempt(attempt, time_s)

    def _end_attempt(self, attempt: _Attempt, time_s: float) -> None:
        record, sent = attempt.record, attempt.submission
        del self._attempts[attempt.key]
        if attempt.started:
            next(run for run in record.runs if len(run) == 1).append(time_s)
        record.outcome, record.end_s = attempt.outcome, time_s
        needs_all = sent and not (sent.stint or sent.job.gang.lone or sent.job.gang.min_count == 0)
        if needs_all and attempt.outcome in ("evicted", "failed") and attempt.healthy < attempt.minimum:
            record.useful -= attempt.useful
            record.spoiled += attempt.useful
        if sent is not None and attempt.outcome == "succeeded":
            self._may_resubmit.pop(sent.job.gang.name, None)
