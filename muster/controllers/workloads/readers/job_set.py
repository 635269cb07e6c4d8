"""JobSet: Jobs that start together, and that restart together when one fails."""

from functools import partial

from muster.controllers.workloads.gang import Gang, asks_for_topology
from muster.controllers.workloads.plan import Child, Plan, Reader, Workload
from muster.controllers.workloads.status import after, condition, true_condition
from muster.controllers.workloads.templates import (
    alone_in_domain,
    amended,
    marks_of,
    name_hash,
    with_defaults,
)
from muster_core.model import resources
from muster_core.model.dialects.kueue import KUEUE_REQUIRED, KUEUE_SLICE, KUEUE_SLICE_SIZE, POD_SET
from muster_core.model.resources import Manifest

_LABEL = "jobset.sigs.k8s.io/"
_ATTEMPT = _LABEL + "restart-attempt"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_MANAGER = _LABEL + "jobset-controller"

_Jobs = dict[str, list[Manifest]]  # by the name of their replicated Job


class JobSet(Reader):
    resource = resources.JOB_SETS
    owns = (resources.VOLCANO_GROUPS, resources.JOBS)

    def plan(self, workload: Workload) -> Plan:
        spec, stored = workload.spec, workload.children[resources.JOBS]
        if spec.get("managedBy", _MANAGER) != _MANAGER:
            return workload.unchanged()
        if end := true_condition(workload.manifest, "Completed", "Failed"):
            active = {name for name, job in stored.items() if not true_condition(job, "Complete", "Failed")}
            kept = [child for child in workload.kept_children() if child.name not in active]
            return Plan(
                children=kept,
                expires_s=after(end.get("lastTransitionTime"), spec.get("ttlSecondsAfterFinished")),
            )
        # A JobSet from another cluster may have lost its status.
        attempt = max([workload.status.get("restarts", 0), *map(_attempt, stored.values())])
        if any(_attempt(job) < attempt for job in stored.values()):
            current = [name for name, job in stored.items() if _attempt(job) == attempt]
            return Plan(children=[Child(resources.JOBS, name) for name in current])
        jobs: _Jobs = {part["name"]: [] for part in spec["replicatedJobs"]}
        for job in stored.values():
            jobs.get(marks_of(job)[0].get(_LABEL + "replicatedjob-name", ""), []).append(job)
        counts = {name: _counts(name, found) for name, found in jobs.items()}
        status = {"restarts": attempt, "replicatedJobsStatus": list(counts.values())}
        if verdict := _failure(workload, jobs, attempt) or _success(spec, counts):
            return workload.unchanged(status | verdict)
        suspended = condition(
            "Suspended", True if spec.get("suspend") else None, "SuspendedJobs", "jobset is suspended"
        )
        return Plan(
            children=_children(workload, jobs, counts, attempt), status=status | {"conditions": [suspended]}
        )


def _attempt(job: Manifest) -> int:
    text = marks_of(job)[0].get(_ATTEMPT, "")
    return int(text) if text.isdecimal() else 0


def _size(job_spec: Manifest) -> int:
    parallelism: int = job_spec.get("parallelism", 1)
    completions: int = job_spec.get("completions", parallelism)
    return min(parallelism, completions)


def _counts(name: str, jobs: list[Manifest]) -> Manifest:
    going = [job for job in jobs if not true_condition(job, "Complete", "Failed")]
    up = (
        job["status"].get("ready", 0) + job["status"].get("succeeded", 0) >= _size(job["spec"])
        for job in going
    )
    return {
        "name": name,
        "ready": sum(up),
        "active": sum(bool(job["status"].get("active")) for job in going),
        "suspended": sum(job["spec"]["suspend"] for job in going),
        "succeeded": sum(bool(true_condition(job, "Complete")) for job in jobs),
        "failed": sum(bool(true_condition(job, "Failed")) for job in jobs),
    }


def _end(state: str, reason: str, message: str) -> Manifest:
    return {"terminalState": state, "conditions": [condition(state, True, reason, message)]}


def _failure(workload: Workload, jobs: _Jobs, attempt: int) -> Manifest:
    failures = [
        (part, job["metadata"]["name"], found.get("reason"))
        for part, some in jobs.items()
        for job in some
        if (found := true_condition(job, "Failed"))
    ]
    if not failures:
        return {}
    message = f"jobset failed due to one or more job failures (first failed job: {failures[0][1]})"
    if (policy := workload.spec.get("failurePolicy")) is None:
        return _end("Failed", "FailedJobs", message)
    actions = (
        rule["action"]
        for rule in policy.get("rules", ())
        for part, _, reason in failures
        if part in (rule.get("targetReplicatedJobs") or [part])
        and reason in (rule.get("onJobFailureReasons") or [reason])
    )
    action, counted = next(actions, "RestartJobSet"), workload.status.get("restartsCountTowardsMax", 0)
    if action == "FailJobSet":
        return _end("Failed", "FailJobSetFailurePolicyAction", message)
    if action.endswith("IgnoreMaxRestarts"):
        return {"restarts": attempt + 1}
    if counted >= policy.get("maxRestarts", 0):
        return _end("Failed", "ReachedMaxRestarts", message)
    return {"restarts": attempt + 1, "restartsCountTowardsMax": counted + 1}


def _success(spec: Manifest, counts: dict[str, Manifest]) -> Manifest:
    policy = spec.get("successPolicy", {})
    parts = [
        part
        for part in spec["replicatedJobs"]
        if part["name"] in (policy.get("targetReplicatedJobs") or counts)
    ]
    needed = 1 if policy.get("operator") == "Any" else sum(part["replicas"] for part in parts)
    if sum(counts[part["name"]]["succeeded"] for part in parts) < max(needed, 1):
        return {}
    return _end("Completed", "AllJobsCompleted", "jobset completed successfully")


def _children(workload: Workload, jobs: _Jobs, counts: dict[str, Manifest], attempt: int) -> list[Child]:
    """A replicated Job that waits for others is a gang of its own."""
    spec, parts = workload.spec, workload.spec["replicatedJobs"]
    in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    replicas = {part["name"]: part["replicas"] for part in parts}
    gangs, children, offset = [Gang(workload)], [], 0
    holds = {"spec": {"suspend": bool(spec.get("suspend"))}}

    def has_reached(name: str, state: str = "Ready") -> bool:
        fields = ("succeeded",) if state == "Complete" else ("ready", "succeeded", "failed")
        return bool(sum(counts[name][field] for field in fields) >= replicas[name])

    for position, part in enumerate(parts):
        awaited = [(one["name"], one["status"]) for one in part.get("dependsOn", ())]
        awaited += [(earlier["name"], "Ready") for earlier in parts[:position] if in_order]
        if jobs[part["name"]] or all(has_reached(*one) for one in awaited):
            if awaited:
                gangs.append(Gang(workload, part["name"]))
            job_spec = part["template"]["spec"]
            size = part["replicas"] * _size(job_spec)
            template = gangs[-1 if awaited else 0].join(part["name"], job_spec["template"], size)
            for index in range(part["replicas"]):
                name = f"{workload.name}-{part['name']}-{index}"
                marks = {"job-index": index, "job-global-index": offset + index, "restart-attempt": attempt}
                children.append(
                    Child(resources.JOBS, name, partial(_job, workload, part, template, name, marks), holds)
                )
        offset += part["replicas"]
    return [*(group for gang in gangs for group in gang.children()), *children]


def _job(
    workload: Workload, part: Manifest, template: Manifest, name: str, numbers: dict[str, int]
) -> Manifest:
    spec, given, key = workload.spec, part["template"]["spec"], name_hash(workload, name)
    own = numbers | {
        "jobset-name": workload.name,
        "jobset-uid": workload.metadata["uid"],
        "replicatedjob-name": part["name"],
        "replicatedjob-replicas": part["replicas"],
        "global-replicas": sum(one["replicas"] for one in spec["replicatedJobs"]),
        "job-key": key,
    }
    marks = {_LABEL + field: str(value) for field, value in own.items()}
    labels, annotations = marks_of(part["template"])
    template = with_defaults(amended(template, marks, marks), restartPolicy="OnFailure")
    if (network := spec.get("network", {})).get("enableDNSHostnames", True):
        template = amended(template, subdomain=network.get("subdomain") or workload.name)
    if KUEUE_SLICE in marks_of(template)[1] and KUEUE_SLICE_SIZE not in marks_of(template)[1]:
        template = amended(template, annotations={KUEUE_SLICE_SIZE: str(_size(given))})  # as Kueue does
    if topology := annotations.get(_EXCLUSIVE) or workload.annotations.get(_EXCLUSIVE):
        if not asks_for_topology(template):  # so that a domain is chosen which has room for the whole Job
            template = amended(template, {POD_SET: key}, {KUEUE_REQUIRED: topology})
        template = alone_in_domain(template, topology, _LABEL + "job-key", key)
    indexed = "completions" in given or "parallelism" not in given
    defaults = {"completionMode": "Indexed" if indexed else "NonIndexed"}
    return {
        "metadata": {"labels": labels | marks, "annotations": annotations | marks},
        "spec": defaults | given | {"template": template, "suspend": bool(spec.get("suspend"))},
    }
