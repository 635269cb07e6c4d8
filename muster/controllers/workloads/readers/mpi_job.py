"""Kubeflow's MPIJob: worker pods, and a Job for the launcher, whose end is the MPIJob's."""

from dataclasses import replace
from functools import partial

from muster.controllers.workloads.gang import GROUP_NAME, Gang
from muster.controllers.workloads.plan import Child, Plan, Role, Workload
from muster.controllers.workloads.readers.kubeflow import (
    LABEL,
    KubeflowJob,
    counts_of,
    ended,
    minimum_of,
    said,
    template_of,
)
from muster.controllers.workloads.status import true_condition
from muster.controllers.workloads.templates import amended, marks_of
from muster_core.model import resources
from muster_core.model.resources import Manifest

_OPERATOR = "mpi-operator"


class MPIJob(KubeflowJob):
    resource = resources.MPI_JOBS
    owns = (resources.VOLCANO_GROUPS, resources.JOBS)
    role_label = LABEL + "job-role"

    def run(self, workload: Workload, gang: Gang) -> Plan:
        specs, name = workload.spec["mpiReplicaSpecs"], f"{workload.name}-launcher"
        job, pods = workload.children[resources.JOBS].get(name, {}), workload.pods("worker")
        counted = {field: job.get("status", {}).get(field) for field in ("active", "succeeded", "failed")}
        launcher = {field: count for field, count in counted.items() if count}
        status: Manifest = {
            "replicaStatuses": {"Launcher": launcher, "Worker": counts_of(workload, "Worker")}
        }
        if true_condition(job, "Complete"):
            return ended(workload, "Succeeded", status=status)
        if failure := true_condition(job, "Failed"):
            return ended(workload, "Failed", f"its launcher failed: {failure.get('reason')}", status)
        roles, workers = [], specs.get("Worker", {}).get("replicas", 0)
        if workers:
            restarts = specs["Worker"].get("restartPolicy", "Never")
            template = gang.join(
                "worker", template_of(workload, specs["Worker"], _OPERATOR, restarts), workers
            )
            complete = partial(_number, workload)
            roles = [Role("worker", template, workers, replaces_ended=restarts != "Never", complete=complete)]
        waits = workload.spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
        if job:  # One from another cluster is in no gang of ours.
            waits = marks_of(job["spec"]["template"])[1].get(GROUP_NAME) != gang.name
        restarts = specs["Launcher"].get("restartPolicy", "OnFailure")
        template = amended(
            template_of(workload, specs["Launcher"], _OPERATOR, restarts),
            {self.role_label: "launcher"},
            hostname=name,
            subdomain=workload.name,
        )
        spec = {
            "template": template if waits else gang.join("launcher", template, 1),
            "backoffLimit": workload.spec["runPolicy"].get("backoffLimit"),
            "podReplacementPolicy": "Failed",
        }
        minimum = minimum_of(workload)
        children = gang.children(min(minimum, workers) if minimum and waits else minimum)
        if job or not waits or pods.count("running") >= workers:
            made = {"metadata": {"labels": {"app": workload.name}}, "spec": spec}
            children.append(Child(resources.JOBS, name, lambda: made))
        if job.get("status", {}).get("ready") and pods.count("running") >= workers:
            status["conditions"] = [said(workload, "Running")]
        return Plan(roles, children, status)

    def clean_up(self, workload: Workload) -> Plan:
        """A launcher that has outlived the job's deadline is stopped."""
        plan, jobs = super().clean_up(workload), workload.children[resources.JOBS]
        running = [name for name, job in jobs.items() if not true_condition(job, "Complete", "Failed")]
        return replace(plan, children=[child for child in plan.children if child.name not in running])


def _number(workload: Workload, pod: Manifest, ordinal: str) -> None:
    index = int(ordinal) + bool(workload.spec.get("runLauncherAsWorker"))
    pod["metadata"]["labels"][LABEL + "replica-index"] = str(index)
    pod["spec"] |= {"hostname": pod["metadata"]["name"], "subdomain": workload.name}
