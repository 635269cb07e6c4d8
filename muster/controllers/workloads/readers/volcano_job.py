"""Volcano's Job: tasks in one gang, and policies that say what follows when a pod fails or is evicted."""

from collections.abc import Iterator
from dataclasses import replace

from muster.controllers.workloads.gang import Gang
from muster.controllers.workloads.plan import Plan, Reader, Role, Workload
from muster.controllers.workloads.roster import ENDED, LIVE, STATES, State
from muster.controllers.workloads.status import after
from muster.controllers.workloads.templates import amended, with_defaults
from muster_core.model import resources
from muster_core.model.dialects.volcano import TASK
from muster_core.model.resources import Manifest

_PHASES: dict[str, tuple[State, ...]] = {
    "Pending": ("waiting", "starting"),
    "Running": ("running",),
    "Succeeded": ("succeeded",),
    "Failed": ("failed",),
}
_ENDINGS = {"AbortJob": "Aborted", "TerminateJob": "Terminated", "CompleteJob": "Completed"}  # by action
_RESTARTS = ("RestartJob", "RestartTask", "RestartPod")


class VolcanoJob(Reader):
    resource = resources.VOLCANO_JOBS
    role_label = TASK

    def plan(self, workload: Workload) -> Plan:
        spec, state, status = workload.spec, workload.status.get("state", {}), _counts(workload)
        if (phase := state.get("phase")) in ("Failed", *_ENDINGS.values()):
            expires_s = after(state.get("lastTransitionTime"), spec.get("ttlSecondsAfterFinished"))
            return Plan(status=status, spares=ENDED, expires_s=None if phase == "Aborted" else expires_s)
        if phase == "Restarting":
            return _restart(workload, status)
        if verdict := _by_policy(workload) or _by_counts(workload):
            return workload.unchanged(status | verdict)
        plan = _pods(workload)
        minimum = plan.status["minAvailable"]
        has_started = workload.count("running", *ENDED) >= max(minimum, 1)
        return replace(
            plan, status=plan.status | status | _phase(workload, "Running" if has_started else "Pending")
        )


def _phase(workload: Workload, phase: str) -> Manifest:
    if workload.status.get("state", {}).get("phase") == phase:
        return {}
    return {"state": {"phase": phase, "lastTransitionTime": workload.now}}


def _counts(workload: Workload) -> Manifest:
    tasks = {
        name: {
            "phase": {phase: pods.count(*states) for phase, states in _PHASES.items() if pods.count(*states)}
        }
        for name, pods in workload.rosters.items()
        if pods.count(*LIVE, *ENDED)
    }
    totals = {phase.lower(): workload.count(*states) or None for phase, states in _PHASES.items()}
    return totals | {"terminating": workload.count("terminating") or None, "taskStatusCount": tasks or None}


def _minimum(task: Manifest) -> int:
    return int(task["minAvailable" if "minAvailable" in task else "replicas"])


def _pods(workload: Workload) -> Plan:
    """A task that depends on others is a gang of its own."""
    spec, gang, roles, later = workload.spec, Gang(workload), [], []
    marks = {"volcano.sh/job-name": workload.name, "volcano.sh/queue-name": spec.get("queue", "default")}
    for task in spec["tasks"]:
        name, own = task["name"], gang
        if task.get("dependsOn", {}).get("name"):
            if not (workload.pods(name).count(*STATES) or _may_start(workload, task["dependsOn"])):
                continue
            later.append(own := Gang(workload, name))
        template = amended(
            with_defaults(
                task["template"],
                **{field: spec.get(field) for field in ("schedulerName", "priorityClassName")},
            ),
            marks | {"volcano.sh/job-namespace": workload.metadata["namespace"]},
            marks | {TASK: name},
        )
        roles.append(Role(name, own.join(name, template, _minimum(task)), task["replicas"], complete=_number))
    first = [task for task in spec["tasks"] if not task.get("dependsOn", {}).get("name")]
    minimum = min(
        spec.get("minAvailable") or sum(map(_minimum, first)), sum(task["replicas"] for task in first)
    )
    handed_on = {field: spec[field] for field in ("queue", "networkTopology") if field in spec}
    groups = [
        *gang.children(minimum, **handed_on),
        *(group for one in later for group in one.children(**handed_on)),
    ]
    return Plan(roles, groups, {"minAvailable": minimum})


def _may_start(workload: Workload, depends: Manifest) -> bool:
    tasks = (task for task in workload.spec["tasks"] if task["name"] in depends["name"])
    ready = [workload.pods(task["name"]).count("running", "succeeded") >= _minimum(task) for task in tasks]
    return any(ready) if depends.get("iteration") == "any" else all(ready)


def _number(pod: Manifest, ordinal: str) -> None:
    pod["metadata"]["labels"]["volcano.sh/task-index"] = ordinal
    pod["metadata"]["annotations"]["volcano.sh/task-index"] = ordinal


def _events(workload: Workload, task: Manifest) -> Iterator[str]:
    pods = workload.pods(task["name"])
    before = workload.status.get("taskStatusCount", {}).get(task["name"], {}).get("phase", {})
    if pods.count("failed"):
        yield "PodFailed"
    if pods.count(*LIVE, *ENDED) < min(sum(before.values()), task["replicas"]):
        yield "PodEvicted"
    if pods.count("succeeded") >= max(task["replicas"], 1):
        yield "TaskCompleted"


def _by_policy(workload: Workload) -> Manifest:
    for task in workload.spec["tasks"]:
        for event in _events(workload, task):
            policies = (*task.get("policies", ()), *workload.spec.get("policies", ()))
            action = next((one["action"] for one in policies if _applies(one, event, workload, task)), "")
            if action in _ENDINGS:
                return _phase(workload, _ENDINGS[action])
            if action in _RESTARTS:
                names = {
                    "RestartJob": [one["name"] for one in workload.spec["tasks"]],
                    "RestartTask": [task["name"]],
                }
                retries = workload.status.get("retryCount", 0) + 1
                if retries >= workload.spec["maxRetry"]:
                    return _phase(workload, "Failed") | {"retryCount": retries}
                return _phase(workload, "Restarting") | {
                    "retryCount": retries,
                    "restartingTasks": names.get(action),
                }
    return {}


def _applies(policy: Manifest, event: str, workload: Workload, task: Manifest) -> bool:
    if "exitCode" in policy:
        failed = workload.pods(task["name"]).members("failed")
        return event == "PodFailed" and any(policy["exitCode"] in member.exit_codes() for member in failed)
    return not {event, "*"}.isdisjoint([policy.get("event"), *policy.get("events", ())])


def _by_counts(workload: Workload) -> Manifest:
    spec, tasks, succeeded = workload.spec, workload.spec["tasks"], workload.count("succeeded")
    if succeeded and succeeded >= spec.get("minSuccess", succeeded + 1):
        return _phase(workload, "Completed")
    if workload.count(*ENDED) < max(1, sum(task["replicas"] for task in tasks)):
        return {}
    by_task = sum(map(_minimum, tasks))
    minimum = spec.get("minAvailable") or by_task
    is_short = minimum >= by_task and any(
        workload.pods(one["name"]).count("succeeded") < _minimum(one) for one in tasks
    )
    return _phase(
        workload, "Failed" if is_short or succeeded < minimum or "minSuccess" in spec else "Completed"
    )


def _restart(workload: Workload, status: Manifest) -> Plan:
    """Nothing is made until the pods that restart have gone."""
    names = workload.status.get("restartingTasks", ())
    leaving = [
        member
        for name, pods in workload.rosters.items()
        for member in (pods.members(*LIVE, *ENDED) if name in names else pods.members("failed"))
    ]
    if not leaving and not workload.count("terminating"):
        status |= _phase(workload, "Pending") | {"restartingTasks": None}
    return replace(workload.unchanged(status), deletes=leaving)
