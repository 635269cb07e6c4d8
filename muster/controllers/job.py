"""Runs Jobs: parallelism, completions, Indexed mode, failure policies, suspension, deadlines and gangs.

Each pod has a serial number, which its name encodes. The Job's status lists the serials that its counts
include, so a pod is counted once, across restarts and after it is deleted, without a finalizer that would
keep a preempted pod's room from its preemptor.
"""

from dataclasses import dataclass, field
from itertools import islice

from muster.controllers.controller import Controller
from muster.controllers.job_objects import INDEX_KEY, JobObjects
from muster.controllers.job_policies import Failures, meets_success_policy
from muster.controllers.ownership import owner_keys, refusal_event
from muster.controllers.view import View, owner_uids
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.admission.schema import INT32_MAX
from muster_core.model.json_search import mentioning
from muster_core.model.pod import Pod, decode_pod
from muster_core.model.ranges import Ranges
from muster_core.model.resources import CLUSTER_QUEUES, JOBS, Manifest, key_of
from muster_core.model.times import format_time, parse_time
from muster_core.rpc import operations
from muster_core.rpc.batches import BATCH_BYTES
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.informer import Change

FAILED_CREATE = "muster/FailedCreate"
_MANAGER = "kubernetes.io/job-controller"
_MAX_BACKOFF_S = 60.0
_MAX_ASKED = 2000  # pods on their way at once; fewer if their template is large
_ENDINGS = {
    "CompletionsReached": ("SuccessCriteriaMet", "Complete", "Reached expected number of succeeded pods"),
    "BackoffLimitExceeded": ("FailureTarget", "Failed", "Job has reached the specified backoff limit"),
    "SuccessPolicy": ("SuccessCriteriaMet", "Complete", "Matched a rule of the success policy"),
    "PodFailurePolicy": ("FailureTarget", "Failed", ""),
    "FailedIndexes": ("FailureTarget", "Failed", "Job has failed indexes"),
    "MaxFailedIndexesExceeded": (
        "FailureTarget",
        "Failed",
        "Job has exceeded the specified maximal number of failed indexes",
    ),
    "DeadlineExceeded": ("FailureTarget", "Failed", "Job was active longer than specified deadline"),
}
_mentions_success = mentioning("Succeeded")
_mentions_disruption = mentioning("DisruptionTarget")


@dataclass
class _Memory:
    """What smooths over a lagging view. Losing it costs at worst a surplus pod, which is then deleted."""

    uid: str
    next_serial: int = 0
    asked: dict[int, int | None] = field(default_factory=dict)  # serial: index, until the pod shows up
    succeeded: int = 0
    failed: int = 0
    backoff_s: float = 0.0
    not_before_s: float = 0.0
    refusal: str = ""
    was_evicted: bool = False  # a pod was, and the status may not say so yet
    deleted: list[Pod] = field(default_factory=list)  # after they succeeded, until the status counts them


class _Tally:
    """A Job's counts: its status, and the pods that have ended since that was written."""

    def __init__(self, job: Manifest, pods: dict[int, Pod]) -> None:
        spec, status = job["spec"], job["status"]
        self.indexed = spec["completionMode"] == "Indexed"
        before = Ranges(status.get("countedPods", ""))
        ended = {serial: pod for serial, pod in pods.items() if pod.finished and serial not in before}
        done = [pod for pod in ended.values() if pod.phase == "Succeeded"]
        self.counted = Ranges(status.get("countedPods", ""), ended)
        self.succeeded = min(status.get("succeeded", 0) + len(done), INT32_MAX)
        self.indexes = Ranges()
        if self.indexed:
            indexes = (index for index in map(_index, done) if index is not None)
            self.indexes = Ranges(status.get("completedIndexes", ""), indexes)
            self.succeeded = self.indexes.count_below(spec["completions"])
        # A pod that was deleted, evicted or preempted is replaced, but is not the Job's failure.
        failed = (pod for pod in ended.values() if pod.phase == "Failed" and not pod.deletion)
        self.failures = Failures(job, ((pod, _index(pod)) for pod in failed), self.indexes)
        self.failed = self.failures.count
        self.failed_indexes = self.failures.indexes.count_below(spec.get("completions", 0))
        # The indexes that need no more pods.
        self.over = Ranges(f"{self.indexes},{self.failures.indexes}") if self.failed_indexes else self.indexes
        self.completions = self.over.count_below(spec["completions"]) if self.indexed else self.succeeded
        unfinished = [pod for pod in pods.values() if not pod.finished]
        self.active = [pod for pod in unfinished if not pod.deletion]
        self.terminating = [pod for pod in unfinished if pod.deletion]

    def status(self) -> Manifest:
        return {
            "active": len(self.active) or None,
            "ready": sum(pod.phase == "Running" for pod in self.active),
            "terminating": len(self.terminating),
            "succeeded": self.succeeded or None,
            "failed": self.failed or None,
            "completedIndexes": str(self.indexes) or None,
            "failedIndexes": str(self.failures.indexes) or None,
            "indexFailures": self.failures.by_index or None,
            "countedPods": str(self.counted) or None,
        }


class Jobs(Controller):
    watches = (JOBS, resources.WORKLOADS, resources.POD_GROUPS, CLUSTER_QUEUES, resources.PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        self._memories: dict[str, _Memory] = {}
        self._has_queues = False

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == JOBS:
            for _, key, _, _ in changes:
                self.mark_after_rest(key)
        elif resource == CLUSTER_QUEUES:
            if self._has_queues != bool(self.view.objects[CLUSTER_QUEUES]):
                self._has_queues = not self._has_queues
                for key in self.view.objects[JOBS]:
                    self.mark(key)
        elif self.view.objects[JOBS]:
            for change in changes:
                _, _, data, deleted = change
                for key in owner_keys([change], "Job"):
                    self.mark_after_rest(key)
                    if self._has_queues and key in self._memories and _mentions_disruption(data):
                        self._memories[key].was_evicted = True
                    if deleted and _mentions_success(data):
                        self._keep_until_counted(key, decode_pod(data))

    def _keep_until_counted(self, key: str, deleted: Pod) -> None:
        memory = self._memories.get(key)
        if memory is not None and deleted.phase == "Succeeded" and memory.uid in owner_uids(deleted.data):
            memory.deleted.append(deleted)

    def refused(self, key: str, operation: Operation, refusal: Refusal) -> None:
        if operation.verb == Operation.CREATE and refusal.reason != "AlreadyExists" and key in self._memories:
            self._memories[key].refusal = self._memories[key].refusal or refusal.message
            self.mark(key)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        job = self.view.get(JOBS, key)
        if (
            job is None
            or "deletionTimestamp" in job["metadata"]
            or job["spec"].get("managedBy", _MANAGER) != _MANAGER
        ):
            self._memories.pop(key, None)
            return []
        uid, objects = job["metadata"]["uid"], JobObjects(job)
        pods = self._pods_that_matter(job, objects)
        self.rest(key, len(pods), now_s)
        tally = _Tally(job, pods)
        status = tally.status()
        if ended := _true(job, "Complete") or _true(job, "Failed"):
            self._memories.pop(key, None)
            writes = [*map(_delete, tally.active), *self._expire(job, ended, now_s)]
        elif reason := self._ending(job, tally, now_s):
            writes = list(map(_delete, tally.active))
            status |= _final_status(reason, tally.failures.fatal, now_s)
        else:
            memory = self._remember(job, pods, tally, now_s)
            objects.join_queue(tally.active, self._has_queues)
            writes = self._scale(job, objects, tally, memory, now_s)
            in_line = objects.is_queued and not any(pod.node and not pod.deletion for pod in pods.values())
            status |= _running_status(job, memory.refusal, in_line, now_s)
            memory.was_evicted &= in_line and "startTime" in job["status"]
            if memory.was_evicted:  # Its deadline starts again with its next admission.
                status["startTime"] = None
            if memory.refusal and not _true(job, FAILED_CREATE):
                writes.append(operations.create(refusal_event(job, memory.refusal, format_time(now_s))))
        if any(job["status"].get(name) != value for name, value in status.items()):
            writes.append(operations.set_status(JOBS, key, status, uid))
        return writes

    def _pods_that_matter(self, job: Manifest, objects: JobObjects) -> dict[int, Pod]:
        """By serial. A pod that has ended and is in the status' counts is looked at for the last time."""
        uid, counted = job["metadata"]["uid"], Ranges(job["status"].get("countedPods", ""))
        owned = self.view.unsettled_pods_of(uid)
        if self.view.settled_count(uid) > counted.count_below(counted.end):  # Somebody reset the status.
            owned = self.view.pods_owned_by(uid)
        memory = self._memories.get(key_of(job))
        if memory is not None and memory.uid == uid:
            owned = memory.deleted + owned
        pods: dict[int, Pod] = {}
        settled: set[Pod] = set()
        for pod in owned:
            if (serial := objects.suffixes.serial_of(pod.key)) is not None:
                pods[serial] = pod
                if pod.finished and serial in counted:
                    settled.add(pod)
        self.view.settle(uid, settled)
        if memory is not None:
            memory.deleted = [pod for pod in memory.deleted if pod not in settled]
        return pods

    def _ending(self, job: Manifest, tally: _Tally, now_s: float) -> str:
        spec, started = job["spec"], job["status"].get("startTime")
        if tally.failures.fatal:
            return "PodFailurePolicy"
        if tally.failed > spec["backoffLimit"]:
            return "BackoffLimitExceeded"
        if tally.failed_indexes > spec.get("maxFailedIndexes", INT32_MAX):
            return "MaxFailedIndexesExceeded"
        if tally.failed_indexes and tally.completions >= spec["completions"]:
            return "FailedIndexes"
        if meets_success_policy(spec, tally.indexes):
            return "SuccessPolicy"
        if tally.succeeded >= spec.get("completions", 1) and ("completions" in spec or not tally.active):
            return "CompletionsReached"
        if started and "activeDeadlineSeconds" in spec and not spec["suspend"]:
            deadline_s = parse_time(started) + spec["activeDeadlineSeconds"]
            if now_s >= deadline_s:
                return "DeadlineExceeded"
            self.mark_at(key_of(job), deadline_s)
        return ""

    def _expire(self, job: Manifest, ended: Manifest, now_s: float) -> list[Operation]:
        ttl_s, metadata = job["spec"].get("ttlSecondsAfterFinished"), job["metadata"]
        if ttl_s is None:
            return []
        expiry_s = parse_time(ended.get("lastTransitionTime") or metadata["creationTimestamp"]) + ttl_s
        if now_s >= expiry_s:
            return [operations.delete(JOBS, key_of(job), metadata["uid"])]
        self.mark_at(key_of(job), expiry_s)
        return []

    def _remember(self, job: Manifest, pods: dict[int, Pod], tally: _Tally, now_s: float) -> _Memory:
        key, uid = key_of(job), job["metadata"]["uid"]
        memory = self._memories.get(key)
        if memory is None or memory.uid != uid:
            memory = self._memories[key] = _Memory(uid, succeeded=tally.succeeded, failed=tally.failed)
        memory.next_serial = max(memory.next_serial, tally.counted.end, max(pods, default=-1) + 1)
        memory.asked = {serial: index for serial, index in memory.asked.items() if serial not in pods}
        if tally.succeeded > memory.succeeded:
            memory.succeeded, memory.backoff_s = tally.succeeded, 0.0
        if tally.failed > memory.failed:
            memory.failed = tally.failed
            memory.backoff_s = min(max(1.0, 2 * memory.backoff_s), _MAX_BACKOFF_S)
            memory.not_before_s = now_s + memory.backoff_s
        return memory

    def _scale(
        self, job: Manifest, objects: JobObjects, tally: _Tally, memory: _Memory, now_s: float
    ) -> list[Operation]:
        spec = job["spec"]
        wanted = 0 if spec["suspend"] else spec["parallelism"]
        if "completions" in spec:
            wanted = min(wanted, spec["completions"] - tally.completions)
        elif tally.succeeded:  # A work queue: once one pod finds it empty, no more are needed.
            wanted = min(wanted, len(tally.active))
        index_of = _worth_keeping(tally, spec)
        kept = [pod for pod in index_of if pod.node or not objects.is_outdated(pod)][:wanted]
        group = self.view.get(resources.POD_GROUPS, objects.group_key)
        if group is not None and "deletionTimestamp" in group["metadata"]:
            # It admits no pod, and one that waited would keep it from going and being made again.
            kept = [pod for pod in kept if pod.node]
            wanted = len(kept)
        taken, room = set(map(index_of.get, kept)), wanted - len(kept)
        if spec.get("podReplacementPolicy") == "Failed":  # A pod keeps its turn until it has stopped.
            taken.update(map(_index, tally.terminating))
            room = max(0, room - len(tally.terminating))

        def needed(index: int | None) -> bool:
            return index is None or not (
                index in taken or index in tally.over or index >= spec["completions"]
            )

        memory.asked = dict(islice((item for item in memory.asked.items() if needed(item[1])), room))
        if now_s < memory.not_before_s:
            self.mark_at(key_of(job), memory.not_before_s)
        else:
            taken.update(memory.asked.values())
            free = filter(needed, tally.over.missing_below(spec["completions"])) if tally.indexed else None
            most = min(_MAX_ASKED, 1 + BATCH_BYTES // len(self.view.objects[JOBS][key_of(job)]))
            for _ in range(min(room, most) - len(memory.asked)):
                memory.asked[memory.next_serial] = None if free is None else next(free)
                memory.next_serial += 1
        progress = objects.progress(tally.completions)
        creates = self._group_writes(objects) if wanted else []
        creates += [
            operations.create(objects.pod(serial, index, progress)) for serial, index in memory.asked.items()
        ]
        if not creates:
            memory.refusal = ""
        if progress and not memory.asked:
            creates += _tell_progress(kept, progress)
        staying = {pod.key for pod in kept}
        return creates + [_delete(pod) for pod in tally.active if pod.key not in staying]

    def _group_writes(self, objects: JobObjects) -> list[Operation]:
        writes = []
        for resource, wanted in objects.groups():
            stored = self.view.get(resource, key_of(wanted))
            name = "podGroupTemplates" if resource == resources.WORKLOADS else "schedulingPolicy"
            if stored is None:
                writes.append(operations.create(wanted))
            elif stored["spec"].get(name) != wanted["spec"][name]:
                writes.append(
                    operations.patch(resource, key_of(wanted), {"spec": {name: wanted["spec"][name]}})
                )
        return writes


def _tell_progress(pods: list[Pod], progress: dict[str, str]) -> list[Operation]:
    """The scheduler goes by the lowest figures among a Job's pods, so it is enough to correct one."""
    waiting = [pod for pod in pods if not pod.node]
    if not waiting or any(progress.items() <= pod.annotations.items() for pod in waiting):
        return []
    changes = {"metadata": {"annotations": progress}}
    return [operations.patch(resources.PODS, waiting[0].key, changes, waiting[0].uid)]


def _index(pod: Pod) -> int | None:
    text = pod.annotations.get(INDEX_KEY, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 10 else None


def _worth_keeping(tally: _Tally, spec: Manifest) -> dict[Pod, int | None]:
    """Active pods with their indexes: those furthest along first, and one for each unfinished index."""
    ranked = sorted(
        tally.active, key=lambda pod: (pod.phase != "Running", not pod.node, pod.created, pod.key)
    )
    if not tally.indexed:
        return dict.fromkeys(ranked)
    by_index: dict[int, Pod] = {}
    for pod in ranked:
        if (index := _index(pod)) is not None and index < spec["completions"] and index not in tally.over:
            by_index.setdefault(index, pod)
    return dict(zip(by_index.values(), by_index, strict=True))


def _delete(pod: Pod) -> Operation:
    return operations.delete(resources.PODS, pod.key, pod.uid)


def _true(job: Manifest, kind: str) -> Manifest | None:
    conditions = job["status"].get("conditions", ())
    return next((item for item in conditions if item["type"] == kind and item["status"] == "True"), None)


def _final_status(reason: str, why: str, now_s: float) -> Manifest:
    interim, final, message = _ENDINGS[reason]
    verdict = {"status": "True", "reason": reason, "message": why or message}
    status: Manifest = {"conditions": [{"type": kind, **verdict} for kind in (interim, final)]}
    return status | ({"completionTime": format_time(now_s)} if final == "Complete" else {})


def _running_status(job: Manifest, refusal: str, in_line: bool, now_s: float) -> Manifest:
    """The start time, and the conditions that have to change. A deadline does not run before admission."""
    suspend = job["spec"]["suspend"]
    started = job["status"].get("startTime") or (None if in_line else format_time(now_s))
    status: Manifest = {"startTime": None if suspend else started}
    conditions: list[Manifest] = []
    if suspend != bool(_true(job, "Suspended")):
        reason, message = ("JobSuspended", "Job suspended") if suspend else ("JobResumed", "Job resumed")
        conditions.append({"type": "Suspended", "status": str(suspend), "reason": reason, "message": message})
    if bool(refusal) != bool(_true(job, FAILED_CREATE)):
        state = "True" if refusal else None
        conditions.append(
            {"type": FAILED_CREATE, "status": state, "reason": "FailedCreate", "message": refusal}
        )
    return status | ({"conditions": conditions} if conditions else {})
