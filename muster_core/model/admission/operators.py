"""The fields that Muster's controllers read of other projects' workloads, and how many pods each asks for."""

from collections.abc import Callable, Iterable
from typing import Any

from muster_core.model import resources
from muster_core.model.admission.apps import POD_TEMPLATE
from muster_core.model.admission.groups import MAX_REPLICAS
from muster_core.model.admission.meta import CONDITIONS, LABELS, METADATA, dns_label, label_value
from muster_core.model.admission.schema import (
    ANY_OBJECT,
    BOOLEAN,
    COUNT,
    INT32,
    INT32_MAX,
    TEXT,
    TIME,
    Choice,
    CountOrPercent,
    Field,
    Integer,
    List,
    Map,
    Object,
    Problems,
    Rule,
    Text,
)
from muster_core.model.dialects.values import MAX_ROLES
from muster_core.model.resources import Manifest


class _Template(Field):
    """The operators have their own defaults for a pod's restart policy and scheduler."""

    def clean(self, value: Any, path: str, problems: Problems) -> Any:
        cleaned = POD_TEMPLATE.clean(value, path, problems)
        for name in ("restartPolicy", "schedulerName"):
            if not (value.get("spec") or {}).get(name):
                del cleaned["spec"][name]
        return cleaned

    def openapi(self) -> Manifest:
        return POD_TEMPLATE.openapi()


_TEMPLATE = _Template()
_NAME = Text(dns_label)
_NAMES = List(TEXT)
_SECONDS = Integer(0, INT32_MAX, bits=64)
_REPLICAS = Integer(0, MAX_REPLICAS)


def _limited(count: Callable[[Manifest], int], check: Rule | None = None) -> Rule:
    def rule(spec: Manifest, path: str, problems: Problems) -> None:
        if (total := count(spec)) > MAX_REPLICAS:
            problems.invalid(path, total, f"must ask for at most {MAX_REPLICAS} pods in all")
        if check:
            check(spec, path, problems)

    return rule


def _check_names(names: Iterable[str], known: Iterable[str], path: str, problems: Problems) -> None:
    for name in sorted(set(names) - set(known)):
        problems.add("FieldValueNotFound", path, "Not found", f'"{name[:63]}"')


def _parts(item: Object, key: str = "name") -> List:
    return List(item, merge_key=key, unique=True, most=MAX_ROLES)


def _job_set_pods(spec: Manifest) -> int:
    parts = spec["replicatedJobs"]
    return sum(part["replicas"] * max(1, part["template"]["spec"].get("parallelism", 1)) for part in parts)


def _check_job_set(spec: Manifest, path: str, problems: Problems) -> None:
    names = [part["name"] for part in spec["replicatedJobs"]]
    for index, part in enumerate(spec["replicatedJobs"]):
        awaited = (one["name"] for one in part.get("dependsOn", ()))
        _check_names(awaited, names[:index], f"{path}.replicatedJobs[{index}].dependsOn", problems)
    targets = spec.get("successPolicy", {}).get("targetReplicatedJobs", ())
    _check_names(targets, names, f"{path}.successPolicy.targetReplicatedJobs", problems)


_JOB_TEMPLATE = Object(
    {
        "metadata": METADATA,
        "spec": Object(
            {"parallelism": COUNT, "completions": COUNT, "template": _TEMPLATE}, required=("template",)
        ),
    },
    required=("spec",),
)
_AWAITED = Object({"name": TEXT, "status": Choice("Ready", "Complete")}, required=("name", "status"))
_FAILURE_RULE = Object(
    {"action": TEXT, "onJobFailureReasons": _NAMES, "targetReplicatedJobs": _NAMES}, required=("action",)
)
_JOB_SET = Object(
    {
        "replicatedJobs": _parts(
            Object(
                {
                    "name": _NAME,
                    "replicas": _REPLICAS,
                    "template": _JOB_TEMPLATE,
                    "dependsOn": List(_AWAITED),
                },
                required=("name", "template"),
                defaults={"replicas": 1},
            )
        ),
        "network": Object({"enableDNSHostnames": BOOLEAN, "subdomain": TEXT}),
        "successPolicy": Object({"operator": Choice("All", "Any"), "targetReplicatedJobs": _NAMES}),
        "failurePolicy": Object({"maxRestarts": COUNT, "rules": List(_FAILURE_RULE)}),
        "startupPolicy": Object({"startupPolicyOrder": Choice("AnyOrder", "InOrder")}),
        "suspend": BOOLEAN,
        "managedBy": TEXT,
        "ttlSecondsAfterFinished": COUNT,
    },
    required=("replicatedJobs",),
    rule=_limited(_job_set_pods, _check_job_set),
)

_RUN_POLICY = Object(
    {
        "cleanPodPolicy": Choice("None", "Running", "All"),
        "ttlSecondsAfterFinished": COUNT,
        "activeDeadlineSeconds": _SECONDS,
        "backoffLimit": COUNT,
        "suspend": BOOLEAN,
        "managedBy": TEXT,
        "schedulingPolicy": Object({"minAvailable": COUNT, "priorityClass": TEXT}),
    }
)
_REPLICA_SPEC = Object(
    {
        "replicas": _REPLICAS,
        "template": _TEMPLATE,
        "restartPolicy": Choice("Always", "OnFailure", "Never", "ExitCode"),
    },
    required=("template",),
    defaults={"replicas": 1},
)


def _kubeflow(field: str, *types: str) -> Object:
    """The replica types may be written in any case."""
    spelt = {name.lower(): name for name in types}

    def check(spec: Manifest, path: str, problems: Problems) -> None:
        spec[field] = {spelt[name.lower()]: replicas for name, replicas in spec[field].items()}
        if not spec[field]:
            problems.required(f"{path}.{field}")
        elif "Launcher" in types and "Launcher" not in spec[field]:
            problems.required(f"{path}.{field}[Launcher]")

    specs = Map(
        lambda name: "" if name.lower() in spelt else f"must be one of {', '.join(types)}", _REPLICA_SPEC
    )
    return Object(
        {field: specs, "runPolicy": _RUN_POLICY},
        required=(field,),
        defaults={"runPolicy": {}},
        rule=_limited(lambda spec: sum(one["replicas"] for one in spec[field].values()), check),
    )


def ray_workers(group: Manifest) -> int:
    """The pods of a worker group."""
    replicas: int = min(
        max(group.get("replicas", 0), group.get("minReplicas", 0)), group.get("maxReplicas", INT32_MAX)
    )
    return 0 if group.get("suspend") else replicas * int(group.get("numOfHosts", 1))


_WORKER_GROUP = Object(
    {
        **dict.fromkeys(("replicas", "minReplicas", "maxReplicas", "numOfHosts"), COUNT),
        "groupName": Text(lambda name: "is the head's" if name == "headgroup" else label_value(name)),
        "template": _TEMPLATE,
        "suspend": BOOLEAN,
        "scaleStrategy": Object({"workersToDelete": _NAMES}),
    },
    required=("groupName", "template"),
)
_RAY_CLUSTER = Object(
    {
        "headGroupSpec": Object({"template": _TEMPLATE}, required=("template",)),
        "workerGroupSpecs": _parts(_WORKER_GROUP, "groupName"),
        "enableInTreeAutoscaling": BOOLEAN,
        "suspend": BOOLEAN,
        "managedBy": TEXT,
    },
    required=("headGroupSpec",),
    defaults={"workerGroupSpecs": []},
    rule=_limited(lambda spec: 1 + sum(map(ray_workers, spec["workerGroupSpecs"]))),
)


def _check_ray_job(spec: Manifest, path: str, problems: Problems) -> None:
    if "rayClusterSpec" not in spec and "ray.io/cluster" not in spec.get("clusterSelector", {}):
        problems.required(f"{path}.rayClusterSpec", "or ray.io/cluster in clusterSelector")


_RAY_JOB = Object(
    {
        **dict.fromkeys(("backoffLimit", "ttlSecondsAfterFinished", "activeDeadlineSeconds"), COUNT),
        **dict.fromkeys(("suspend", "shutdownAfterJobFinishes"), BOOLEAN),
        **dict.fromkeys(("submissionMode", "managedBy"), TEXT),
        "rayClusterSpec": _RAY_CLUSTER,
        "clusterSelector": LABELS,
        "submitterPodTemplate": _TEMPLATE,
        "submitterConfig": Object({"backoffLimit": COUNT}),
    },
    rule=_check_ray_job,
)


def _check_volcano_job(spec: Manifest, path: str, problems: Problems) -> None:
    tasks = spec["tasks"]
    for index, task in enumerate(tasks):
        task.setdefault("name", f"default{index}")
    for index, task in enumerate(tasks):
        if task.get("minAvailable", 0) > task["replicas"]:
            problems.invalid(
                f"{path}.tasks[{index}].minAvailable", task["minAvailable"], "must not exceed replicas"
            )
        others = (other["name"] for other in tasks if other is not task)
        _check_names(
            task.get("dependsOn", {}).get("name", ()), others, f"{path}.tasks[{index}].dependsOn", problems
        )
    if spec.get("minAvailable", 0) > sum(task["replicas"] for task in tasks):
        problems.invalid(
            f"{path}.minAvailable", spec["minAvailable"], "must not exceed the replicas of all tasks"
        )


_POLICIES = List(
    Object({"action": TEXT, "event": TEXT, "events": _NAMES, "exitCode": INT32}, required=("action",))
)
_TASK = Object(
    {
        "name": _NAME,
        "replicas": _REPLICAS,
        "minAvailable": COUNT,
        "template": _TEMPLATE,
        "policies": _POLICIES,
        "dependsOn": Object({"name": _NAMES, "iteration": Choice("any", "all")}),
    },
    required=("template",),
    defaults={"replicas": 0},
)
_VOLCANO_JOB = Object(
    {
        **dict.fromkeys(("minAvailable", "minSuccess", "maxRetry", "ttlSecondsAfterFinished"), COUNT),
        **dict.fromkeys(("schedulerName", "priorityClassName", "queue"), TEXT),
        "tasks": _parts(_TASK),
        "policies": _POLICIES,
        "networkTopology": ANY_OBJECT,
    },
    required=("tasks",),
    defaults={"maxRetry": 3},
    rule=_limited(lambda spec: sum(task["replicas"] for task in spec["tasks"]), _check_volcano_job),
)

_ROLLING = Object(
    {"maxUnavailable": CountOrPercent(), "partition": COUNT}, defaults={"maxUnavailable": 1, "partition": 0}
)
_LEADER_WORKER_SET = Object(
    {
        "replicas": _REPLICAS,
        "leaderWorkerTemplate": Object(
            {
                "leaderTemplate": _TEMPLATE,
                "workerTemplate": _TEMPLATE,
                "size": Integer(1),
                "restartPolicy": Choice(
                    "RecreateGroupOnPodRestart", "RecreateGroupAfterStart", "None", "Default"
                ),
                "volumeClaimTemplates": List(Object({"metadata": METADATA, "spec": ANY_OBJECT})),
            },
            required=("workerTemplate",),
            defaults={"size": 1, "restartPolicy": "RecreateGroupOnPodRestart"},
        ),
        "rolloutStrategy": Object(
            {"rollingUpdateConfiguration": _ROLLING}, defaults={"rollingUpdateConfiguration": {}}
        ),
        "startupPolicy": Choice("LeaderCreated", "LeaderReady"),
        "networkConfig": ANY_OBJECT,
    },
    required=("leaderWorkerTemplate",),
    defaults={"replicas": 1, "rolloutStrategy": {}, "startupPolicy": "LeaderCreated"},
    rule=_limited(lambda spec: spec["replicas"] * spec["leaderWorkerTemplate"]["size"]),
)

SPECS = {
    resources.JOB_SETS: _JOB_SET,
    resources.PYTORCH_JOBS: _kubeflow("pytorchReplicaSpecs", "Master", "Worker"),
    resources.TF_JOBS: _kubeflow("tfReplicaSpecs", "Chief", "Master", "PS", "Worker", "Evaluator"),
    resources.MPI_JOBS: _kubeflow("mpiReplicaSpecs", "Launcher", "Worker"),
    resources.RAY_CLUSTERS: _RAY_CLUSTER,
    resources.RAY_JOBS: _RAY_JOB,
    resources.VOLCANO_JOBS: _VOLCANO_JOB,
    resources.LEADER_WORKER_SETS: _LEADER_WORKER_SET,
}
_STATUS = Object(
    {"conditions": CONDITIONS, **dict.fromkeys(("startTime", "completionTime", "endTime"), TIME)}
)
# The conditions of Volcano's Job have no type.
_VOLCANO_STATUS = Object({"state": Object({"phase": TEXT, "lastTransitionTime": TIME})})
STATUSES = dict.fromkeys(SPECS, _STATUS) | {resources.VOLCANO_JOBS: _VOLCANO_STATUS}
