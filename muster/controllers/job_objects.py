"""The pods, Workload, PodGroup and events of a Job, under names that the Job's uid fixes."""

import zlib

from muster.controllers.ownership import owned, priority_of, reference_to
from muster_core.model import dialects, resources
from muster_core.model.admission.jobs import JOB_NAME_LABEL
from muster_core.model.group import COMPLETIONS_LEFT, JOB_SIZE, MORE
from muster_core.model.pod import JOB_UID_LABEL
from muster_core.model.resources import Manifest

INDEX_KEY = "batch.kubernetes.io/job-completion-index"
_TEMPLATE = "job"
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX_LENGTH = 5
_SUFFIXES: int = len(_LETTERS) ** _SUFFIX_LENGTH
_STRIDE = 8_868_113  # coprime to _SUFFIXES, so that a suffix gives its serial number back
_UNSTRIDE = pow(_STRIDE, -1, _SUFFIXES)


class JobObjects:
    def __init__(self, job: Manifest) -> None:
        self._job, self._metadata, self._spec = job, job["metadata"], job["spec"]
        self._salt = zlib.crc32(self._metadata["uid"].encode())
        self._workload = f"{self._metadata['name']}-{self._suffix(0)}"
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

    def progress(self, succeeded: int) -> dict[str, str]:
        """The annotations from which the scheduler learns how large a wave of a gang is."""
        found, parallelism = {}, self._spec["parallelism"]
        completions = self._spec.get("completions", parallelism)
        if self._is_group:
            found[JOB_SIZE] = str(max(1, min(parallelism, completions)))
        if (self._is_group or self._names_group) and "completions" in self._spec:
            if completions - succeeded > parallelism:
                found[COMPLETIONS_LEFT] = MORE
            elif succeeded:
                found[COMPLETIONS_LEFT] = str(completions - succeeded)
        return found

    def serial_of(self, pod_name: str) -> int | None:
        """None for a pod that this Job did not make."""
        number, suffix = 0, pod_name.rpartition("-")[2]
        if len(suffix) != _SUFFIX_LENGTH or suffix.strip(_LETTERS):
            return None
        for letter in reversed(suffix):
            number = number * len(_LETTERS) + _LETTERS.index(letter)
        return (number - self._salt) * _UNSTRIDE % _SUFFIXES

    def pod(self, serial: int, index: int | None, progress: dict[str, str]) -> Manifest:
        template, name, uid = self._spec["template"], self._metadata["name"], self._metadata["uid"]
        given = template.get("metadata", {})
        indexed = {} if index is None else {INDEX_KEY: str(index)}
        own = {JOB_NAME_LABEL: name, "job-name": name, JOB_UID_LABEL: uid}
        stem = name if index is None else f"{name}-{index}"
        joins = {"schedulingGroup": {"podGroupName": self._group}} if self._makes_group else {}
        return owned(
            self._job,
            resources.PODS,
            f"{stem}-{self._suffix(serial)}",
            template["spec"] | joins,
            labels=given.get("labels", {}) | own | indexed,
            annotations=self._annotations | progress | indexed,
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
        return [
            (resources.WORKLOADS, owned(self._job, resources.WORKLOADS, self._workload, workload)),
            (resources.POD_GROUPS, owned(self._job, resources.POD_GROUPS, self._group, group)),
        ]

    def refusal_event(self, message: str, now: str) -> Manifest:
        """`kubectl describe job` shows events, and no conditions."""
        namespace, why = self._metadata["namespace"], f"Error creating: {message}"[:1024]
        name = f"{self._metadata['name']}.{zlib.crc32(why.encode(), self._salt):08x}"
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": namespace},
            "involvedObject": reference_to(self._job) | {"namespace": namespace},
            "type": "Warning",
            "reason": "FailedCreate",
            "message": why,
            "source": {"component": "job-controller"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }

    def _suffix(self, serial: int) -> str:
        number, base = (serial * _STRIDE + self._salt) % _SUFFIXES, len(_LETTERS)
        return "".join(_LETTERS[number // base**place % base] for place in range(_SUFFIX_LENGTH))
