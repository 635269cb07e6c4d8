"""KubeRay's RayCluster, a head with groups of workers, and RayJob, one job on a cluster of its own."""

from dataclasses import replace

from muster.controllers.names import Suffixes
from muster.controllers.workloads.gang import Gang
from muster.controllers.workloads.plan import Child, Plan, Reader, Role, Workload
from muster.controllers.workloads.status import after, condition, true_condition
from muster.controllers.workloads.templates import amended, marks_of, with_defaults
from muster_core.model import resources
from muster_core.model.admission.operators import ray_workers
from muster_core.model.pod import RUN_FOR
from muster_core.model.resources import Manifest
from muster_core.model.times import parse_duration, parse_time

_HEAD_GROUP = "headgroup"
_MAX_PREFIX = 50
_NOT_STARTED = dict.fromkeys(("jobStatus", "rayJobInfo", "startTime"))
_MANAGER = "ray.io/kuberay-operator"
_SUBMITTER_RESOURCES = {
    "limits": {"cpu": "1", "memory": "1Gi"},
    "requests": {"cpu": "500m", "memory": "200Mi"},
}


class RayCluster(Reader):
    resource = resources.RAY_CLUSTERS
    role_label = "ray.io/group"

    def plan(self, workload: Workload) -> Plan:
        spec, gang = workload.spec, Gang(workload)
        if spec.get("managedBy", _MANAGER) != _MANAGER:
            return workload.unchanged()
        if spec.get("suspend"):
            state = None if workload.rosters else "suspended"
            return Plan(status={"state": state, "readyWorkerReplicas": None, "availableWorkerReplicas": None})
        template = gang.join(_HEAD_GROUP, _template(workload, spec["headGroupSpec"], "head"), 1)
        prefix = f"{workload.name[:_MAX_PREFIX]}-head"
        roles = [Role(_HEAD_GROUP, template, 1, prefix, numbered=False, replaces_ended=True)]
        for group in spec["workerGroupSpecs"]:
            name, count = group["groupName"], ray_workers(group)
            least = ray_workers(group | {"replicas": 0}) if spec.get("enableInTreeAutoscaling") else count
            template = gang.join(name, _template(workload, group, "worker"), least)
            prefix = f"{workload.name}-{name}"[:_MAX_PREFIX].lower() + "-worker"
            named = group.get("scaleStrategy", {}).get("workersToDelete", ())
            roles.append(
                Role(name, template, count, prefix, numbered=False, replaces_ended=True, leave_first=named)
            )
        head = workload.pods(_HEAD_GROUP).count("running")
        is_ready = all(workload.pods(role.name).count("running") >= role.count for role in roles)
        conditions = [
            condition("HeadPodReady", head > 0, "HeadPodRunningAndReady" if head else "HeadPodNotReady")
        ]
        if is_ready:
            conditions.append(condition("RayClusterProvisioned", True, "AllPodRunningAndReadyFirstTime"))
        status = {
            "observedGeneration": workload.metadata["generation"],
            "state": "ready" if is_ready else None,
            "desiredWorkerReplicas": sum(role.count for role in roles[1:]) or None,
            "readyWorkerReplicas": workload.count("running") - head or None,
            "availableWorkerReplicas": workload.count("running") - head or None,
            "conditions": conditions,
        }
        return Plan(roles, gang.children(), status)


def _template(workload: Workload, group: Manifest, node_type: str) -> Manifest:
    defaults = {
        "ray.io/is-ray-node": "yes",
        "ray.io/identifier": f"{workload.name}-{node_type}"[-63:].lstrip("-."),
        "app.kubernetes.io/name": "kuberay",
        "app.kubernetes.io/created-by": "kuberay-operator",
    }
    fixed = {"ray.io/cluster": workload.name, "ray.io/node-type": node_type}
    return amended(group["template"], defaults | marks_of(group["template"])[0] | fixed)


class RayJob(Reader):
    resource = resources.RAY_JOBS
    owns = (resources.RAY_CLUSTERS, resources.JOBS)

    def plan(self, workload: Workload) -> Plan:
        spec, status = workload.spec, workload.status
        if spec.get("managedBy", _MANAGER) != _MANAGER:
            return workload.unchanged()
        if status.get("jobDeploymentStatus") in ("Complete", "Failed"):
            return _shut_down(workload)
        is_clear = not any(workload.children.values())
        if spec.get("suspend"):
            state = "Suspended" if is_clear else "Suspending"
            return Plan(status={"jobDeploymentStatus": state} | _NOT_STARTED)
        if status.get("jobDeploymentStatus") in ("Retrying", "Suspending") and not is_clear:
            return Plan()
        deadline_s = after(status.get("startTime"), spec.get("activeDeadlineSeconds"))
        if deadline_s is not None and workload.now_s >= deadline_s:
            return _ended(workload, "DeadlineExceeded")
        return _run(workload, deadline_s)


def _run(workload: Workload, deadline_s: float | None) -> Plan:
    spec, status, clusters = workload.spec, workload.status, workload.children[resources.RAY_CLUSTERS]
    job = workload.children[resources.JOBS].get(workload.name, {})
    children, name = [], spec.get("clusterSelector", {}).get("ray.io/cluster")
    if name is None:
        suffix = Suffixes(workload.metadata["uid"]).of(status.get("failed", 0))
        name = next(iter(clusters), f"{workload.name}-{suffix}")
        children.append(Child(resources.RAY_CLUSTERS, name, lambda: _cluster(workload)))
    since = status.get("rayJobInfo", {}).get("startTime")
    if not since and (
        job or not children or clusters.get(name, {}).get("status", {}).get("state") == "ready"
    ):
        since = workload.now
    end_s = None
    if since and spec.get("submissionMode", "K8sJobMode") == "K8sJobMode":
        children.append(Child(resources.JOBS, workload.name, lambda: _submitter(workload)))
    elif since and RUN_FOR in workload.annotations:
        end_s = parse_time(since) + parse_duration(workload.annotations[RUN_FOR])
    if true_condition(job, "Complete") or (end_s is not None and workload.now_s >= end_s):
        return _ended(workload, "")
    if true_condition(job, "Failed"):
        return _ended(workload, "SubmissionFailed")
    running = {
        "rayClusterName": name,
        "startTime": None if workload.is_queued and not since else status.get("startTime") or workload.now,
        "jobDeploymentStatus": "Running" if since else "Initializing",
        "jobStatus": "RUNNING" if since else None,
        "rayJobInfo": {"startTime": since} if since else None,
    }
    soonest_s = min((time_s for time_s in (deadline_s, end_s) if time_s is not None), default=None)
    return Plan(children=children, status=running, look_again_s=soonest_s)


def _origin(workload: Workload) -> dict[str, str]:
    return {"ray.io/originated-from-cr-name": workload.name, "ray.io/originated-from-crd": "RayJob"}


def _cluster(workload: Workload) -> Manifest:
    labels = marks_of(workload.manifest)[0] | _origin(workload)
    return {"metadata": {"labels": labels}, "spec": workload.spec["rayClusterSpec"]}


def _submitter(workload: Workload) -> Manifest:
    spec = workload.spec
    image = "rayproject/ray"
    if "rayClusterSpec" in spec:
        image = spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"][0].get("image")
    container = {"name": "ray-job-submitter", "image": image, "resources": _SUBMITTER_RESOURCES}
    template = with_defaults(
        spec.get("submitterPodTemplate") or {"spec": {"containers": [container]}}, restartPolicy="Never"
    )
    runs_for = {key: value for key, value in workload.annotations.items() if key == RUN_FOR}
    retries = spec.get("submitterConfig", {}).get("backoffLimit", 2)
    job = {"backoffLimit": retries, "template": amended(template, annotations=runs_for)}
    return {"metadata": {"labels": _origin(workload)}, "spec": job}


def _ended(workload: Workload, failure: str) -> Plan:
    if not failure:
        done = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "succeeded": 1}
        return workload.unchanged(done | {"endTime": workload.now})
    failed = workload.status.get("failed", 0) + 1
    if failure != "DeadlineExceeded" and failed <= workload.spec.get("backoffLimit", 0):
        return workload.unchanged(_NOT_STARTED | {"jobDeploymentStatus": "Retrying", "failed": failed})
    over = {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "reason": failure, "failed": failed}
    return workload.unchanged(over | {"endTime": workload.now})


def _shut_down(workload: Workload) -> Plan:
    if not workload.spec.get("shutdownAfterJobFinishes"):
        return workload.unchanged()
    due_s = after(workload.status.get("endTime"), workload.spec.get("ttlSecondsAfterFinished", 0))
    if due_s is not None and workload.now_s < due_s:
        return replace(workload.unchanged(), look_again_s=due_s)
    jobs = workload.children[resources.JOBS]
    over = (name for name, job in jobs.items() if true_condition(job, "Complete", "Failed"))
    return Plan(children=[Child(resources.JOBS, name) for name in over])
