"""The pods, the Workload and the PodGroup of a Job, under names that the Job's uid fixes."""

import zlib

from kubemodel import resources
from kubemodel.admission.jobs import JOB_NAME_LABEL
from kubemodel.resources import RESOURCES, Manifest

INDEX_KEY = "batch.kubernetes.io/job-completion-index"
_TEMPLATE = "job"
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX_LENGTH = 5
_SUFFIXES: int = len(_LETTERS) ** _SUFFIX_LENGTH
_STRIDE = 8_868_113  # coprime to _SUFFIXES, so that a suffix gives its serial number back
_UNSTRIDE = pow(_STRIDE, -1, _SUFFIXES)
_PRIORITY_FIELDS = ("priorityClassName", "priority", "preemptionPolicy")


class JobObjects:
    def __init__(self, job: Manifest) -> None:
        self._metadata, self._spec = job["metadata"], job["spec"]
        self._salt = zlib.crc32(self._metadata["uid"].encode())
        self._workload = f"{self._metadata['name']}-{self._suffix(0)}"
        self._group = f"{self._workload}-{_TEMPLATE}"
        pod_spec = self._spec["template"]["spec"]
        self._makes_group = "scheduling" in self._spec and not {"schedulingGroup", "workloadRef"} & set(
            pod_spec
        )

    def serial_of(self, pod_name: str) -> int | None:
        """None for a pod that this Job did not make."""
        number, suffix = 0, pod_name.rpartition("-")[2]
        if len(suffix) != _SUFFIX_LENGTH or suffix.strip(_LETTERS):
            return None
        for letter in reversed(suffix):
            number = number * len(_LETTERS) + _LETTERS.index(letter)
        return (number - self._salt) * _UNSTRIDE % _SUFFIXES

    def pod(self, serial: int, index: int | None) -> Manifest:
        template, name, uid = self._spec["template"], self._metadata["name"], self._metadata["uid"]
        given = template.get("metadata", {})
        indexed = {} if index is None else {INDEX_KEY: str(index)}
        own = {JOB_NAME_LABEL: name, "job-name": name, "batch.kubernetes.io/controller-uid": uid}
        stem = name if index is None else f"{name}-{index}"
        metadata = self._owned(f"{stem}-{self._suffix(serial)}")
        metadata["labels"] = given.get("labels", {}) | own | indexed
        if annotations := given.get("annotations", {}) | indexed:
            metadata["annotations"] = annotations
        joins = {"schedulingGroup": {"podGroupName": self._group}} if self._makes_group else {}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"] | joins}

    def groups(self) -> list[tuple[str, Manifest]]:
        """The Workload and the PodGroup for `spec.scheduling`, each with its resource."""
        if not self._makes_group:
            return []
        spec, pod_spec = self._spec, self._spec["template"]["spec"]
        fields = {"schedulingPolicy": {"basic": {}}} | spec["scheduling"]
        fields |= {name: pod_spec[name] for name in _PRIORITY_FIELDS if name in pod_spec}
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
            self._object(resources.WORKLOADS, self._workload, workload),
            self._object(resources.POD_GROUPS, self._group, group),
        ]

    def _object(self, resource: str, name: str, spec: Manifest) -> tuple[str, Manifest]:
        header = {"apiVersion": RESOURCES[resource].api_version(), "kind": RESOURCES[resource].kind}
        return resource, {**header, "metadata": self._owned(name), "spec": spec}

    def _owned(self, name: str) -> Manifest:
        owner = {"apiVersion": "batch/v1", "kind": "Job", "controller": True, "blockOwnerDeletion": True}
        reference = owner | {"name": self._metadata["name"], "uid": self._metadata["uid"]}
        return {"name": name, "namespace": self._metadata["namespace"], "ownerReferences": [reference]}

    def _suffix(self, serial: int) -> str:
        number, base = (serial * _STRIDE + self._salt) % _SUFFIXES, len(_LETTERS)
        return "".join(_LETTERS[number // base**place % base] for place in range(_SUFFIX_LENGTH))
