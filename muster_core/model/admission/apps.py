"""The fields of the kinds that keep pods running, and of CronJobs."""

import re
from typing import Any

from muster_core.model.admission.groups import MAX_REPLICAS
from muster_core.model.admission.meta import CONDITIONS, LABEL_SELECTOR, LABELS, METADATA
from muster_core.model.admission.pod_spec import POD_SPEC
from muster_core.model.admission.schema import (
    ANY_OBJECT,
    BOOLEAN,
    COUNT,
    INT64,
    TEXT,
    TIME,
    Choice,
    CountOrPercent,
    Field,
    Integer,
    List,
    Object,
    Problems,
    Rule,
)
from muster_core.model.resources import Manifest
from muster_core.model.selectors import label_selector, matches

_STATEFUL_SET_MUTABLE = (
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
)


class _Surge(CountOrPercent):
    """It may be more than 100%."""

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        if type(value) is str and re.fullmatch("[0-9]{1,6}%", value):
            return value
        return super().clean(value, path, problems)


def _check_template(spec: Manifest, selector: Manifest, path: str, problems: Problems) -> None:
    template = spec["template"]
    labels = template.get("metadata", {}).get("labels", {})
    if not any(selector.values()):
        problems.invalid(f"{path}.selector", spec["selector"], "empty selector is invalid")
    elif not matches(label_selector(selector), labels):
        problems.invalid(
            f"{path}.template.metadata.labels", labels, "`selector` does not match template `labels`"
        )
    Choice("Always").clean(template["spec"]["restartPolicy"], f"{path}.template.spec.restartPolicy", problems)
    if "activeDeadlineSeconds" in template["spec"]:
        problems.forbidden(
            f"{path}.template.spec.activeDeadlineSeconds", "not supported for pods that are replaced"
        )


def _check_workload(spec: Manifest, path: str, problems: Problems) -> None:
    _check_template(spec, spec["selector"], path, problems)


def _check_replication_controller(spec: Manifest, path: str, problems: Problems) -> None:
    spec["selector"] = spec.get("selector") or spec["template"].get("metadata", {}).get("labels", {})
    _check_template(spec, {"matchLabels": spec["selector"]}, path, problems)


def _strategy(other: str, defaults: Manifest) -> Object:
    """A rolling update, which is the default, or the `other` type."""
    rolling = Object({"maxUnavailable": CountOrPercent(), "maxSurge": _Surge(), "partition": COUNT})

    def complete(strategy: Manifest, path: str, problems: Problems) -> None:
        if strategy["type"] == "RollingUpdate":
            limits = strategy["rollingUpdate"] = defaults | strategy.get("rollingUpdate", {})
            if all(limits.get(name) in (0, "0%") for name in ("maxUnavailable", "maxSurge")):
                where = f"{path}.rollingUpdate.maxUnavailable"
                problems.invalid(where, limits["maxUnavailable"], "may not be 0 when `maxSurge` is 0")
        elif other == "Recreate" and "rollingUpdate" in strategy:
            problems.forbidden(
                f"{path}.rollingUpdate", "may not be specified when strategy `type` is 'Recreate'"
            )

    fields = {"type": Choice(other, "RollingUpdate"), "rollingUpdate": rolling}
    return Object(fields, defaults={"type": "RollingUpdate"}, rule=complete)


POD_TEMPLATE = Object({"metadata": METADATA, "spec": POD_SPEC}, defaults={"spec": {}})
_REPLICAS = Integer(0, MAX_REPLICAS)


def _workload(fields: dict[str, Field], defaults: Manifest, rule: Rule = _check_workload) -> Object:
    common = {"selector": LABEL_SELECTOR, "template": POD_TEMPLATE, "minReadySeconds": COUNT}
    required = () if "selector" in fields else ("selector",)
    return Object(common | fields, required=required, defaults={"template": {}, **defaults}, rule=rule)


REPLICA_SET_SPEC = _workload({"replicas": _REPLICAS}, {"replicas": 1})
REPLICATION_CONTROLLER_SPEC = _workload(
    {"replicas": _REPLICAS, "selector": LABELS}, {"replicas": 1}, _check_replication_controller
)
DEPLOYMENT_SPEC = _workload(
    {
        "replicas": _REPLICAS,
        "strategy": _strategy("Recreate", {"maxUnavailable": "25%", "maxSurge": "25%"}),
        "revisionHistoryLimit": COUNT,
        "progressDeadlineSeconds": COUNT,
        "paused": BOOLEAN,
    },
    {"replicas": 1, "strategy": {}, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600},
)
DAEMON_SET_SPEC = _workload(
    {
        "updateStrategy": _strategy("OnDelete", {"maxUnavailable": 1, "maxSurge": 0}),
        "revisionHistoryLimit": COUNT,
    },
    {"updateStrategy": {}, "revisionHistoryLimit": 10},
)
STATEFUL_SET_SPEC = _workload(
    {
        "replicas": _REPLICAS,
        "serviceName": TEXT,
        "podManagementPolicy": Choice("OrderedReady", "Parallel"),
        "updateStrategy": _strategy("OnDelete", {"partition": 0}),
        "revisionHistoryLimit": COUNT,
        "ordinals": Object({"start": COUNT}),
        "volumeClaimTemplates": List(Object({"metadata": METADATA, "spec": ANY_OBJECT})),
        "persistentVolumeClaimRetentionPolicy": Object(
            dict.fromkeys(("whenDeleted", "whenScaled"), Choice("Delete", "Retain")),
            defaults={"whenDeleted": "Retain", "whenScaled": "Retain"},
        ),
    },
    {
        "replicas": 1,
        "podManagementPolicy": "OrderedReady",
        "updateStrategy": {},
        "revisionHistoryLimit": 10,
        "persistentVolumeClaimRetentionPolicy": {},
    },
)
CRON_JOB_SPEC = Object(
    {
        "schedule": TEXT,
        "timeZone": TEXT,
        "suspend": BOOLEAN,
        "concurrencyPolicy": Choice("Allow", "Forbid", "Replace"),
        "successfulJobsHistoryLimit": COUNT,
        "failedJobsHistoryLimit": COUNT,
        "jobTemplate": Object(
            {"metadata": METADATA, "spec": Object({"template": POD_TEMPLATE}, required=("template",))},
            required=("spec",),
        ),
    },
    required=("schedule", "jobTemplate"),
    defaults={
        "suspend": False,
        "concurrencyPolicy": "Allow",
        "successfulJobsHistoryLimit": 3,
        "failedJobsHistoryLimit": 1,
    },
)
CRON_JOB_STATUS = Object({"active": List(ANY_OBJECT), "lastScheduleTime": TIME, "lastSuccessfulTime": TIME})

NO_REPLICAS = {"replicas": 0}
NO_DAEMONS = dict.fromkeys(
    ("currentNumberScheduled", "desiredNumberScheduled", "numberMisscheduled", "numberReady"), 0
)
STATUS = Object(
    {
        **dict.fromkeys(("replicas", "readyReplicas", "availableReplicas", "updatedReplicas"), COUNT),
        **dict.fromkeys((*NO_DAEMONS, "updatedNumberScheduled", "numberAvailable", "collisionCount"), COUNT),
        "observedGeneration": INT64,
        "conditions": CONDITIONS,
    }
)


def check_selector_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    problems.immutable("spec", old, new, ["selector"])


def check_stateful_set_change(old: Manifest, new: Manifest, problems: Problems) -> None:
    if _identity(old) != _identity(new):
        allowed = ", ".join(f"'{name}'" for name in _STATEFUL_SET_MUTABLE)
        problems.forbidden(
            "spec", f"updates to statefulset spec for fields other than {allowed} are forbidden"
        )


def _identity(spec: Manifest) -> object:
    """Of the claims only what they ask for, since a Go client sends them back with empty fields added."""
    claims = [
        (claim.get("metadata", {}).get("name"), claim.get("spec", {}).get("resources"))
        for claim in spec.get("volumeClaimTemplates", ())
    ]
    return spec["selector"], spec.get("serviceName", ""), spec["podManagementPolicy"], claims
