"""The pods, Workload, PodGroup and events of a Job, under names that the Job's uid fixes."""

from muster.controllers.names import Suffixes
from muster.controllers.ownership import owned, priority_of
from muster_core.model import dialects, resources
from muster_core.model.admission.jobs import JOB_NAME_LABEL
from muster_core.model.group import COMPLETIONS_LEFT, JOB_SIZE, MORE
from muster_core.model.pod import JOB_UID_LABEL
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
            f"{stem}-{self.suffixes.of(serial)}",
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
