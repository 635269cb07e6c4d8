"""The fields of a Job, and which of them may change."""

import re

from muster_core.model.admission.groups import GROUP_FIELDS, MAX_REPLICAS, policy
from muster_core.model.admission.meta import CONDITIONS, LABEL_SELECTOR, METADATA
from muster_core.model.admission.pod_spec import POD_SPEC
from muster_core.model.admission.schema import (
    BOOLEAN,
    COUNT,
    INT32,
    INT32_MAX,
    TEXT,
    TIME,
    Choice,
    Integer,
    List,
    Map,
    Object,
    Problems,
    Text,
)
from muster_core.model.ranges import Ranges
from muster_core.model.resources import Manifest

JOB_NAME_LABEL = "batch.kubernetes.io/job-name"
_POLICIES = ("podFailurePolicy", "successPolicy", "backoffLimitPerIndex")
_STEERING = ("nodeSelector", "affinity", "tolerations", "schedulingGates")


def _check_policies(spec: Manifest, path: str, problems: Problems) -> None:
    for name in ("successPolicy", "backoffLimitPerIndex"):
        if name in spec and spec["completionMode"] != "Indexed":
            problems.invalid(f"{path}.{name}", spec[name], "requires indexed completion mode")
    actions = [rule["action"] for rule in spec.get("podFailurePolicy", {}).get("rules", ())]
    if ("maxFailedIndexes" in spec or "FailIndex" in actions) and "backoffLimitPerIndex" not in spec:
        problems.required(f"{path}.backoffLimitPerIndex", "with maxFailedIndexes or the action FailIndex")
    if "podFailurePolicy" in spec:
        Choice("Failed").clean(
            spec.setdefault("podReplacementPolicy", "Failed"), f"{path}.podReplacementPolicy", problems
        )
        Choice("Never").clean(
            spec["template"]["spec"]["restartPolicy"], f"{path}.template.spec.restartPolicy", problems
        )
    for index, rule in enumerate(spec.get("successPolicy", {}).get("rules", ())):
        if max(Ranges(rule.get("succeededIndexes", "")).end, rule.get("succeededCount", 0)) > spec.get(
            "completions", 0
        ):
            problems.invalid(f"{path}.successPolicy.rules[{index}]", rule, "must be within the completions")


def _check_failure_rule(rule: Manifest, path: str, problems: Problems) -> None:
    if rule.get("onPodConditions") == []:  # as a Go client sends it
        del rule["onPodConditions"]
    problems.one_of(path, rule, "onExitCodes", "onPodConditions")


def _check_success_rule(rule: Manifest, path: str, problems: Problems) -> None:
    if "succeededIndexes" not in rule and "succeededCount" not in rule:
        problems.required(path, "at least one of succeededCount or succeededIndexes must be specified")


_INDEXES = Text(
    lambda text: "" if re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*", text, re.ASCII) else "must be like 0,3-5"
)
_FAILURE_RULE = Object(
    {
        "action": Choice("Count", "FailIndex", "FailJob", "Ignore"),
        "onExitCodes": Object(
            {"containerName": TEXT, "operator": Choice("In", "NotIn"), "values": List(INT32, most=255)},
            required=("operator", "values"),
        ),
        "onPodConditions": List(
            Object({"type": TEXT, "status": TEXT}, required=("type",), defaults={"status": "True"}), most=20
        ),
    },
    required=("action",),
    rule=_check_failure_rule,
)
_SUCCESS_RULE = Object({"succeededIndexes": _INDEXES, "succeededCount": COUNT}, rule=_check_success_rule)


def _check_job(spec: Manifest, path: str, problems: Problems) -> None:
    if "parallelism" not in spec:
        spec["parallelism"] = 1
        spec.setdefault("completions", 1)
    pod_spec = spec["template"]["spec"]
    if pod_spec["restartPolicy"] == "Always":
        problems.required(f"{path}.template.spec.restartPolicy", 'valid values: "OnFailure", "Never"')
    if spec["completionMode"] == "Indexed" and "completions" not in spec:
        problems.required(f"{path}.completions", "when completion mode is Indexed")
    spec.setdefault("backoffLimit", INT32_MAX if "backoffLimitPerIndex" in spec else 6)
    _check_policies(spec, path, problems)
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
        "backoffLimitPerIndex": COUNT,
        "maxFailedIndexes": COUNT,
        "podFailurePolicy": Object({"rules": List(_FAILURE_RULE, most=20)}),
        "successPolicy": Object({"rules": List(_SUCCESS_RULE, most=20)}, required=("rules",)),
        "activeDeadlineSeconds": Integer(0, INT32_MAX, bits=64),
        "ttlSecondsAfterFinished": COUNT,
        "suspend": BOOLEAN,
        "managedBy": TEXT,
        "podReplacementPolicy": Choice("TerminatingOrFailed", "Failed"),
        "selector": LABEL_SELECTOR,
        "scheduling": Object(GROUP_FIELDS | {"schedulingPolicy": policy()}),
        "template": Object({"metadata": METADATA, "spec": POD_SPEC}, defaults={"spec": {}}),
    },
    defaults={"template": {}, "completionMode": "NonIndexed", "suspend": False},
    rule=_check_job,
)
JOB_STATUS = Object(
    {
        **dict.fromkeys(("active", "ready", "succeeded", "failed", "terminating"), COUNT),
        **dict.fromkeys(("startTime", "completionTime"), TIME),
        "completedIndexes": TEXT,
        "failedIndexes": TEXT,
        "countedPods": TEXT,  # this and the next are Muster's own: see controllers.job
        "indexFailures": Map(
            lambda key: "" if re.fullmatch("[0-9]{1,10}", key) else "must be an index", COUNT
        ),
        "conditions": CONDITIONS,
    }
)


def check_job_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    problems.immutable("spec", old, new, ("selector", "completionMode", "managedBy", *_POLICIES))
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
