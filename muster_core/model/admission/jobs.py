"""The fields of a Job, and which of them may change."""

from muster_core.model.admission.groups import GROUP_FIELDS, MAX_REPLICAS, policy
from muster_core.model.admission.meta import CONDITIONS, LABEL_SELECTOR, METADATA
from muster_core.model.admission.pod_spec import POD_SPEC
from muster_core.model.admission.schema import (
    BOOLEAN,
    COUNT,
    INT32_MAX,
    TEXT,
    TIME,
    Choice,
    Integer,
    Object,
    Problems,
)
from muster_core.model.resources import Manifest

JOB_NAME_LABEL = "batch.kubernetes.io/job-name"
_UNMODELLED = ("podFailurePolicy", "successPolicy", "backoffLimitPerIndex", "maxFailedIndexes")
_STEERING = ("nodeSelector", "affinity", "tolerations", "schedulingGates")


def _check_job(spec: Manifest, path: str, problems: Problems) -> None:
    if "parallelism" not in spec:
        spec["parallelism"] = 1
        spec.setdefault("completions", 1)
    pod_spec = spec["template"]["spec"]
    if pod_spec["restartPolicy"] == "Always":
        problems.required(f"{path}.template.spec.restartPolicy", 'valid values: "OnFailure", "Never"')
    if spec["completionMode"] == "Indexed" and "completions" not in spec:
        problems.required(f"{path}.completions", "when completion mode is Indexed")
    for name in _UNMODELLED:
        if name in spec:
            problems.forbidden(f"{path}.{name}", "not supported by Muster's Job controller")
    gang = spec.get("scheduling", {}).get("schedulingPolicy", {}).get("gang", {})
    if gang.get("minCount", 0) > spec["parallelism"]:
        where = f"{path}.scheduling.schedulingPolicy.gang.minCount"
        problems.invalid(where, gang["minCount"], f"must not exceed parallelism, {spec['parallelism']}")


JOB_SPEC = Object(
    {
        "parallelism": Integer(0, MAX_REPLICAS),
        "completions": COUNT,
        "completionMode": Choice("NonIndexed", "Indexed"),
        "backoffLimit": COUNT,
        "activeDeadlineSeconds": Integer(0, INT32_MAX, bits=64),
        "ttlSecondsAfterFinished": COUNT,
        "suspend": BOOLEAN,
        "managedBy": TEXT,
        "podReplacementPolicy": Choice("TerminatingOrFailed", "Failed"),
        "selector": LABEL_SELECTOR,
        "scheduling": Object(GROUP_FIELDS | {"schedulingPolicy": policy()}),
        "template": Object({"metadata": METADATA, "spec": POD_SPEC}, defaults={"spec": {}}),
    },
    defaults={"template": {}, "completionMode": "NonIndexed", "backoffLimit": 6, "suspend": False},
    rule=_check_job,
)
JOB_STATUS = Object(
    {
        **dict.fromkeys(("active", "ready", "succeeded", "failed", "terminating"), COUNT),
        **dict.fromkeys(("startTime", "completionTime"), TIME),
        "completedIndexes": TEXT,
        "countedPods": TEXT,  # Muster's own: see controllers.job
        "conditions": CONDITIONS,
    }
)


def check_job_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    problems.immutable("spec", old, new, ("selector", "completionMode", "managedBy"))
    if not (new["completionMode"] == "Indexed" and new["completions"] == new["parallelism"]):
        problems.immutable("spec", old, new, ["completions"])
    if _scheduling(old) != _scheduling(new):
        problems.immutable("spec", old, new, ["scheduling"])
    if _template(old, old["suspend"]) != _template(new, old["suspend"]):
        problems.immutable("spec", old, new, ["template"])


def _scheduling(spec: Manifest) -> Manifest:
    scheduling: Manifest = spec.get("scheduling", {})
    return scheduling | {"schedulingPolicy": "gang" in scheduling.get("schedulingPolicy", {})}


def _template(spec: Manifest, suspended: bool) -> object:
    """A suspended Job's pods may still be steered and labelled, which is how queueing systems admit it."""
    pod_spec = spec["template"]["spec"]
    if suspended:
        return pod_spec | dict.fromkeys(_STEERING)
    return pod_spec, spec["template"].get("metadata", {})
