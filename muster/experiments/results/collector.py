"""Follows a cluster's writes, as they happen or from a history, and keeps one record for each job."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import msgspec

from muster.experiments.load.job import Submission
from muster.experiments.load.pod_summary import pod_summary
from muster.experiments.load.work import Work
from muster.experiments.results.cost import Cost
from muster.experiments.results.meter import DEVICE_KINDS, Meter
from muster.experiments.results.records import TOLERANCE_S, Attempt, JobRecord, Pods
from muster.experiments.results.teams import Teams
from muster.experiments.results.usage import Usage
from muster_core.model import dialects, resources
from muster_core.model.bulk_write import BulkWrite
from muster_core.model.group import group_name
from muster_core.model.json_search import mentioning
from muster_core.model.pod import Pod, Progress, decode_pod, next_pod
from muster_core.model.preempted import PREEMPTION
from muster_core.model.resources import Manifest
from muster_core.model.state import GROUP_RESOURCES, ClusterState

UNCLASSED = "other"

FOLLOWED = (resources.NODES, resources.WORKLOADS, *GROUP_RESOURCES, *resources.QUOTA_KINDS, *DEVICE_KINDS)
_mentions_owners = mentioning("ownerReferences")
_DISRUPTION = "DisruptionTarget"
_mentions_disruption = mentioning(_DISRUPTION)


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
        self._pods: dict[str, Pods] = {}
        self._attempts: dict[str, Attempt] = {}
        self._may_resubmit: dict[str, JobRecord] = {}
        self._resuming: list[tuple[JobRecord, Work]] = []
        self._of_workloads: set[str] = set()  # the groups that were made for a JobSet or the like
        self._unclaimed_victims = 0
        self._down: set[str] = set()  # nodes
        self._running_on: defaultdict[str, dict[Pods, Attempt]] | None = None  # until a node goes down
        self._domain_of: list[dict[str, str]] = [{} for _ in levels]  # for each level, by node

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
        self._attempts[key] = Attempt(key, record, submission)

    def observe(
        self, time_s: float, resource: str, key: str, data: bytes, deleted: bool, progress: Progress = ""
    ) -> None:
        if time_s > self.usage.time_s:
            self.usage.advance(time_s)
        if resource == resources.PODS:
            self._observe_pod(key, data, deleted, progress)
        elif resource in FOLLOWED and not (
            resource == resources.POD_GROUPS and not deleted and key in self._attempts
        ):
            manifest = msgspec.json.decode(data)
            self.take_object(time_s, resource, key, None if deleted else manifest)
            if resource == resources.VOLCANO_GROUPS and _mentions_owners(data):
                self._of_workloads.add(f"{resource}/{key}")
            elif resource == resources.RESOURCE_SLICES:
                self._meter.set_slice(key, None if deleted else manifest)
                if node := self._state.nodes.get(manifest["spec"].get("nodeName")):
                    self.usage.set_capacity(node.name, self._meter.of_node(node))

    def take_object(self, time_s: float, resource: str, key: str, manifest: Manifest | None) -> None:
        self.usage.advance(time_s)
        self._state.set_object(resource, key, manifest)
        self.teams.review_quotas(self.usage.time_s)
        if resource == resources.NODES:
            node = self._state.nodes.get(key)
            for level, domain_of in zip(self.levels, self._domain_of, strict=True):
                domain_of.pop(key, None)
                if node is not None and level in node.labels:
                    domain_of[key] = node.labels[level]
            self.cost.set_node(key, manifest, self.usage.time_s)
            self.usage.set_capacity(key, self._meter.of_node(node) if node else 0)
            self._set_down(key, node is None or node.down)

    def take_bulk_write(self, time_s: float, write: BulkWrite) -> None:
        self.usage.advance(time_s)
        first, keys, members = write.first, write.pods.keys(), write.pods.values()
        pods = self._pods.get(first.key) or self._add(keys, first)
        if len(pods.keys) != len(keys):  # They arrived in parts, or have parted since.
            for key, pod in write.pods.items():
                self._observe_pod(key, pod.data, write.deleted, pod)
            return
        pods.keys = keys  # Their order may be another now.
        nodes = (pods.nodes or [pod.node for pod in members]) if first.node else ()
        nominated = [pod.nominated_node for pod in members] if first.nominated_node else ()
        self._follow(pods, nodes, nominated, first.phase, write.deleted, bool(first.deletion), first.data)

    def _set_down(self, node: str, down: bool) -> None:
        if down != (node in self._down):
            self._down ^= {node}
            self.usage.set_down(node, down)
            if self._running_on is None:
                self._running_on = defaultdict(dict)
                for pods in dict.fromkeys(self._pods.values()):
                    self._file(pods)
            for pods, attempt in self._running_on[node].items():
                attempt.count_healthy(pods.nodes.count(node) * (-1 if down else 1), self.usage.time_s)

    def _file(self, pods: Pods) -> None:
        if self._running_on is not None and pods.attempt is not None and not pods.ended:
            for node in pods.nodes:
                self._running_on[node][pods] = pods.attempt

    def _unfile(self, pods: Pods) -> None:
        if self._running_on is not None:
            for node in pods.nodes:
                self._running_on[node].pop(pods, None)

    def close(self, time_s: float) -> None:
        self.usage.advance(time_s)
        for pods in dict.fromkeys(self._pods.values()):
            self._nominate(pods, (), b"", time_s)
            if pods.nodes and pods.attempt is not None:
                pods.attempt.record.held += (held := pods.amount * len(pods.keys) * (time_s - pods.bound_s))
                pods.attempt.record.useful += 0.0 if pods.ended else held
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
        if work.done and record.end_s is not None:  # even if it lost a pod in its last moment
            record.outcome = "succeeded"

    def _observe_pod(self, key: str, data: bytes, deleted: bool, progress: Progress) -> None:
        pods = self._pods.get(key)
        if pods is None:
            pods = self._add((key,), progress := next_pod(None, data, progress))
        elif len(pods.keys) > 1:
            self._part(pods)
            pods = self._pods[key]
        node, phase, nominated, terminating = pod_summary(data, progress)
        self._follow(pods, node and (node,), nominated and (nominated,), phase, deleted, terminating, data)

    def _part(self, pods: Pods) -> None:
        self._unfile(pods)
        for key, one in zip(pods.keys, pods.each(), strict=True):
            self._pods[key] = one
            self._file(one)

    def _follow(
        self,
        pods: Pods,
        nodes: Sequence[str],
        nominated: Sequence[str],
        phase: str,
        deleted: bool,
        terminating: bool,
        data: bytes,
    ) -> None:
        """`data` is the JSON of one of them."""
        time_s, finished = self.usage.time_s, phase in ("Succeeded", "Failed")
        if not pods.ended:
            ending = deleted or terminating or finished
            if nominated or pods.nominated:
                self._nominate(pods, () if nodes or ending else nominated, data, time_s)
            if nodes and not pods.nodes:
                self._bind(pods, nodes, data, time_s)
            if ending:
                self._end(pods, phase, data, time_s)
        if pods.nodes and (deleted or finished):
            self.usage.use(pods.nodes, -pods.amount)
            if pods.attempt is not None:
                amount = pods.amount * len(pods.keys)
                pods.attempt.record.held += amount * (time_s - pods.bound_s)
                self.teams.use(pods.attempt.record.team, -amount, time_s)
            pods.nodes = ()
        if deleted:
            for key in pods.keys:
                del self._pods[key]

    def _add(self, keys: Collection[str], pod: Pod) -> Pods:
        """`pod` is the first of them."""
        pods = Pods(keys, None, self._meter.of_pod(pod), self.usage.time_s, pod.shape.needs_devices)
        self._pods |= dict.fromkeys(keys, pods)
        if not pod.waiting:
            return pods
        count, time_s = len(keys), self.usage.time_s
        self.pods += count
        self.usage.waiting += count
        prefix, _, index = pod.key.rpartition("-")
        attempt = self._attempts.get(prefix)
        sent = attempt.submission if attempt else None
        if attempt and sent and index.isdigit() and int(index) < attempt.record.size:
            pods.due_s = min(sent.at_s + int(index) * sent.job.member_gap_s, time_s)
            self.submitting_s += (time_s - pods.due_s) * count
            if not sent.number:
                attempt.record.amount += pods.amount * count
        elif not (attempt and sent and sent.stint):  # Otherwise it is a replacement.
            attempt = self._unannounced(pod, time_s)
            attempt.live += count
            if not attempt.started:
                attempt.record.size += count
                attempt.record.amount += pods.amount * count
        attempt.record.priority = pod.shape.priority
        if attempt.record.outcome != "running":
            attempt.record.outcome, attempt.record.end_s = "waiting", None
        if attempt.record.start_s is None:
            self.at_last_arrival = self.usage.used_s - self.usage.used_down_s, self.usage.capacity_s
        pods.attempt = attempt
        return pods

    def _unannounced(self, pod: Pod, time_s: float) -> Attempt:
        """For a pod from a manifest or a controller."""
        key = pod.group or f"{resources.PODS}/{pod.key}"
        if (attempt := self._attempts.get(key)) is None:
            name = group_name(key) if pod.group else pod.name
            namespace = pod.key.partition("/")[0]
            record = JobRecord(name if namespace == "default" else f"{namespace}/{name}", UNCLASSED, time_s)
            record.team = self.teams.of_pod(pod)
            self.jobs.append(record)
            attempt = self._attempts[key] = Attempt(key, record, None)
        return attempt

    def _nominate(self, pods: Pods, nodes: Sequence[str], data: bytes, time_s: float) -> None:
        self.usage.use(pods.nominated, 0, -pods.amount)
        if pods.preempting_s is not None:
            self.preempting_s += (time_s - pods.preempting_s) * len(pods.keys)
        pods.nominated, pods.preempting_s = nodes, None
        self.usage.use(nodes, 0, pods.amount)
        if nodes and not decode_pod(data).nomination_reason().reservation:
            pods.preempting_s = time_s
            # In the log, a plan's nominations follow its evictions directly.
            if pods.attempt is not None:
                pods.attempt.record.victims += self._unclaimed_victims
            self._unclaimed_victims = 0

    def _bind(self, pods: Pods, nodes: Sequence[str], data: bytes, time_s: float) -> None:
        attempt, count = pods.attempt, len(nodes)
        if pods.claims:  # Only now is it known which devices it has.
            asked, pods.amount = pods.amount, self._meter.of_pod(decode_pod(data))
            if attempt is not None and attempt.record.start_s is None:
                attempt.record.amount += (pods.amount - asked) * count
        pods.nodes, pods.bound_s = nodes, time_s
        self.usage.use(nodes, pods.amount)
        if attempt is None:
            return
        record = attempt.record
        self.teams.use(record.team, pods.amount * count, time_s)
        self.usage.waiting -= count
        self.last_bind_s = time_s
        self.pod_waits[record.job_class, record.size].fromlist([time_s - pods.due_s] * count)
        self._file(pods)
        attempt.count_healthy(self._healthy(nodes), time_s)
        if attempt.started:
            return
        attempt.nodes += nodes
        if len(attempt.nodes) >= (minimum := attempt.minimum or self._minimum(decode_pod(data))):
            attempt.minimum = minimum
            attempt.started, record.outcome, record.end_s = True, "running", None
            attempt.run.append(time_s)
            record.runs.append(attempt.run)
            if record.start_s is None:
                record.start_s, record.domains = time_s, self._domains(attempt.nodes[:minimum])
            attempt.nodes = []

    def _healthy(self, nodes: Sequence[str]) -> int:
        return sum([node not in self._down for node in nodes]) if self._down else len(nodes)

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
        nodes = set(names)
        found = [len({*map(level.get, nodes), None}) - 1 if level else 0 for level in self._domain_of]
        return *found, len(nodes)

    def _end(self, pods: Pods, phase: str, data: bytes, time_s: float) -> None:
        pods.ended, attempt, count = True, pods.attempt, len(pods.keys)
        ran_s = time_s - pods.bound_s if pods.nodes else 0.0
        held = pods.amount * count * ran_s
        run_s = attempt.submission.job.gang.run_for if attempt and attempt.submission else None
        disruption = decode_pod(data).condition(_DISRUPTION) if _mentions_disruption(data) else None
        # Without kubelets a pod that has had its time is deleted, and never says that it succeeded.
        had_its_time = pods.nodes and run_s is not None and ran_s >= run_s - TOLERANCE_S
        if stint := attempt.submission.stint if attempt and attempt.submission else None:
            had_its_time = time_s >= stint.finished_s - TOLERANCE_S
        if disruption and pods.nodes and phase != "Succeeded":
            outcome, cause = "evicted", str(disruption.get("reason"))
            self.evictions[cause] += count
            self._unclaimed_victims += count * (cause == PREEMPTION)
        elif phase == "Failed":
            outcome = "failed"
        else:
            outcome = "succeeded" if phase == "Succeeded" or had_its_time else "deleted"
        given_up = outcome == "deleted" and attempt is not None and attempt.outcome in ("evicted", "failed")
        lost = held if outcome in ("evicted", "failed") or given_up else 0.0
        self.lost += lost
        if attempt is None:
            return
        self.usage.waiting -= count - len(pods.nodes)
        if not attempt.started and outcome != "succeeded":
            for node in pods.nodes:
                attempt.nodes.remove(node)
        attempt.record.lost += lost
        attempt.record.useful += held - lost
        attempt.useful += held - lost
        attempt.record.evicted_pods += count * (outcome == "evicted")
        if attempt.outcome == "succeeded":
            attempt.outcome = outcome
        attempt.has_success |= phase == "Succeeded"
        if attempt.outcome == "deleted" and attempt.has_success and attempt.key in self._of_workloads:
            attempt.outcome = "succeeded"  # Its controller stops the others once the leader has finished.
        attempt.ended += count
        attempt.live = stint.pods - attempt.ended if stint else attempt.live - count
        if stint and had_its_time:
            attempt.outcome = "succeeded"
        if outcome == "deleted" and attempt.started and attempt.submission is None:
            attempt.minimum = self._minimum(decode_pod(data))  # Its owner may have scaled it down.
        self._unfile(pods)
        attempt.count_healthy(count * (outcome == "succeeded") - self._healthy(pods.nodes), time_s)
        if not attempt.live:
            self._end_attempt(attempt, time_s)

    def _end_attempt(self, attempt: Attempt, time_s: float) -> None:
        record, sent = attempt.record, attempt.submission
        del self._attempts[attempt.key]
        if attempt.started:
            attempt.run.append(time_s)
        record.outcome, record.end_s = attempt.outcome, time_s
        needs_all = sent and not (sent.stint or sent.job.gang.lone or sent.job.gang.min_count == 0)
        if needs_all and attempt.outcome in ("evicted", "failed") and attempt.healthy < attempt.minimum:
            record.useful -= attempt.useful
            record.spoiled += attempt.useful
        if sent is not None and attempt.outcome == "succeeded":
            self._may_resubmit.pop(sent.job.gang.name, None)
