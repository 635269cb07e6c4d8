"""The pods, Workload, PodGroup and events of a Job, under names that the Job's uid fixes."""

from muster.controllers.names import Suffixes
from muster.controllers.ownership import owned, priority_of
from muster.controllers.queued import queue_labels
from muster_core.model import dialects, resources
from muster_core.model.admission.jobs import JOB_NAME_LABEL
from muster_core.model.dialects.kueue import MIN_PARALLELISM, QUEUE_NAME, QUEUED_SINCE
from muster_core.model.dialects.values import whole_number
from muster_core.model.group import COMPLETIONS_LEFT, JOB_SIZE, MORE
from muster_core.model.pod import JOB_UID_LABEL, Pod
from muster_core.model.resources import Manifest

INDEX_KEY = "batch.kubernetes.io/job-completion-index"
_TEMPLATE = "job"


class JobObjects:
    def __init__(self, job: Manifest) -> None:
        self._job, self._metadata, self._spec = job, job["metadata"], job["spec"]
        self.suffixes = Suffixes(self._metadata["uid"])
        self._workload = f"{self._metadata['name']}-{self.suffixes.of(0)}"
        self._group = f"{self._workload}-{_TEMPLATE}"
        has_group = {"schedulingGroup", "workloadRef"} & set(self._spec["template"]["spec"])
        self._makes_group = "scheduling" in self._spec and not has_group
        self.group_key = f"{self._metadata['namespace']}/{self._group}" if self._makes_group else ""
        given, own = self._spec["template"].get("metadata", {}), self._metadata.get("annotations", {})
        handed_on = {key: own[key] for key in dialects.OWNER_ANNOTATIONS if key in own}
        self._annotations: dict[str, str] = handed_on | given.get("annotations", {})
        marks = given.get("labels", {}), self._annotations
        self._names_group = bool(self._makes_group or has_group or dialects.named_group(*marks))
        self._is_group = not self._names_group and dialects.asks_for_group(*marks)
        self._queue_labels = queue_labels(self._spec["template"]) | queue_labels(job)
        self.is_queued = False

    def join_queue(self, active: list[Pod], has_queues: bool) -> None:
        """Makes a Job with a LocalQueue a gang. One that has started stays what it was when it did."""
        if QUEUE_NAME not in self._queue_labels:
            return
        self.is_queued = has_queues
        if not (self._names_group or self._is_group):
            self._is_group = next((JOB_SIZE in pod.annotations for pod in active if pod.node), has_queues)

    def is_outdated(self, pod: Pod) -> bool:
        """Whether it waits in a queue, or a gang, that is no longer the Job's."""
        if pod.node or QUEUE_NAME not in self._queue_labels:
            return False
        in_gang = JOB_SIZE in pod.annotations
        return (
            in_gang != self._is_group and not self._names_group
        ) or not self._queue_labels.items() <= pod.labels.items()

    def progress(self, succeeded: int) -> dict[str, str]:
        """The annotations from which the scheduler learns how large a wave of a gang is."""
        found, parallelism = {}, self._spec["parallelism"]
        completions = self._spec.get("completions", parallelism)
        if self._is_group:
            least = self._metadata.get("annotations", {}).get(MIN_PARALLELISM, "") if self.is_queued else ""
            found[JOB_SIZE] = str(max(1, min(parallelism, completions, whole_number(least) or parallelism)))
        if (self._is_group or self._names_group) and "completions" in self._spec:
            if completions - succeeded > parallelism:
                found[COMPLETIONS_LEFT] = MORE
            elif succeeded:
                found[COMPLETIONS_LEFT] = str(completions - succeeded)
        return found

    def pod(self, serial: int, index: int | None, progress: dict[str, str]) -> Manifest:
        template, name, uid = self._spec["template"], self._metadata["name"], self._metadata["uid"]
        given = template.get("metadata", {})
        indexed = {} if index is None else {INDEX_KEY: str(index)}
        own = {JOB_NAME_LABEL: name, "job-name": name, JOB_UID_LABEL: uid}
        stem = name if index is None else f"{name}-{index}"
        place = {QUEUED_SINCE: self._metadata["creationTimestamp"]} if self.is_queued else {}
        joins = {"schedulingGroup": {"podGroupName": self._group}} if self._makes_group else {}
        return owned(
            self._job,
            resources.PODS,
            f"{stem}-{self.suffixes.of(serial)}",
            template["spec"] | joins,
            labels=given.get("labels", {}) | self._queue_labels | own | indexed,
            annotations=self._annotations | progress | indexed | place,
        )

    def groups(self) -> list[tuple[str, Manifest]]:
        """The Workload and the PodGroup for `spec.scheduling`, each with its resource."""
        if not self._makes_group:
            return []
        spec = self._spec
        fields = (
            {"schedulingPolicy": {"basic": {}}} | spec["scheduling"] | priority_of(spec["template"]["spec"])
        )
        if (gang := fields["schedulingPolicy"].get("gang")) is not None:
            wanted = gang.get("minCount", spec["parallelism"])
            fields["schedulingPolicy"] = {
                "gang": {"minCount": max(1, min(wanted, spec.get("completions", wanted)))}
            }
        workload = {
            "controllerRef": {"apiGroup": "batch", "kind": "Job", "name": self._metadata["name"]},
            "podGroupTemplates": [fields | {"name": _TEMPLATE}],
        }
        group = fields | {"workloadRef": {"workloadName": self._workload, "templateName": _TEMPLATE}}
        labels = self._queue_labels
        return [
            (resources.WORKLOADS, owned(self._job, resources.WORKLOADS, self._workload, workload)),
            (resources.POD_GROUPS, owned(self._job, resources.POD_GROUPS, self._group, group, labels=labels)),
        ]
