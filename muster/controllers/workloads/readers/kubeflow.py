"""Kubeflow's PyTorchJob and TFJob, and the run policy that they share with MPIJob."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import ClassVar

from muster.controllers.workloads.gang import Gang
from muster.controllers.workloads.plan import Plan, Reader, Role, Workload
from muster.controllers.workloads.roster import ENDED, STATES, Member
from muster.controllers.workloads.status import after, condition, true_condition
from muster.controllers.workloads.templates import amended, with_defaults
from muster_core.model import resources
from muster_core.model.resources import Manifest

LABEL = "training.kubeflow.org/"
_SPARED = {"None": STATES, "Running": ENDED, "All": ()}  # by cleanPodPolicy
_FIRST_RETRIED_EXIT_CODE = 128


class KubeflowJob(Reader):
    role_label = LABEL + "replica-type"
    managers: ClassVar[tuple[str, ...]] = ("kubeflow.org/training-operator", "kubeflow.org/mpi-operator")

    @abstractmethod
    def run(self, workload: Workload, gang: Gang) -> Plan:
        """For a job that is neither suspended nor over."""

    def plan(self, workload: Workload) -> Plan:
        policy, status = workload.spec["runPolicy"], workload.status
        if policy.get("managedBy", self.managers[0]) not in self.managers:
            return workload.unchanged()
        if true_condition(workload.manifest, "Succeeded", "Failed"):
            return self.clean_up(workload)
        if policy.get("suspend"):
            conditions = [said(workload, "Created"), said(workload, "Suspended"), condition("Running", None)]
            return Plan(status={"startTime": None, "conditions": conditions})
        in_line = workload.is_queued and not workload.count("starting", "running", *ENDED)
        deadline_s = after(status.get("startTime"), policy.get("activeDeadlineSeconds"))
        if deadline_s is not None and workload.now_s >= deadline_s:
            return ended(workload, "Failed", "it was active longer than specified deadline")
        plan = self.run(workload, Gang(workload))
        conditions = [
            said(workload, "Created"),
            condition("Suspended", None),
            *plan.status.get("conditions", ()),
        ]
        since = None if in_line else status.get("startTime") or workload.now
        started = {"startTime": since, "conditions": conditions}
        return replace(plan, status=plan.status | started, look_again_s=deadline_s)

    def clean_up(self, workload: Workload) -> Plan:
        policy = workload.spec["runPolicy"]
        counts = {
            kind: {name: count for name, count in counted.items() if name != "active"}
            for kind, counted in workload.status.get("replicaStatuses", {}).items()
        }
        return replace(
            workload.unchanged({"replicaStatuses": counts}),
            spares=_SPARED[policy.get("cleanPodPolicy", "None")],
            expires_s=after(workload.status.get("completionTime"), policy.get("ttlSecondsAfterFinished")),
        )


def said(workload: Workload, kind: str, why: str = "") -> Manifest:
    job = workload.manifest["kind"]
    message = f"{job} {workload.name} is {kind.lower()}{why and f' because {why}'}."
    return condition(kind, True, job + kind, message)


def ended(workload: Workload, kind: str, why: str = "", status: Manifest | None = None) -> Plan:
    """Pods are cleaned up only once the status says that the job is over."""
    conditions = [said(workload, "Running") | {"status": "False"}, said(workload, kind, why)]
    return workload.unchanged((status or {}) | {"completionTime": workload.now, "conditions": conditions})


def counts_of(workload: Workload, kind: str) -> Manifest:
    pods = workload.pods(kind.lower())
    counts = {
        "active": pods.count("running"),
        "succeeded": pods.count("succeeded"),
        "failed": pods.count("failed"),
    }
    return {name: count for name, count in counts.items() if count}


def template_of(workload: Workload, replicas: Manifest, operator: str, restart_policy: str) -> Manifest:
    scheduling = workload.spec["runPolicy"].get("schedulingPolicy", {})
    labels = {LABEL + "operator-name": operator, LABEL + "job-name": workload.name}
    template = with_defaults(replicas["template"], priorityClassName=scheduling.get("priorityClass"))
    return amended(
        template, labels, restartPolicy="Never" if restart_policy == "ExitCode" else restart_policy
    )


def minimum_of(workload: Workload) -> int | None:
    minimum: int | None = workload.spec["runPolicy"].get("schedulingPolicy", {}).get("minAvailable")
    return minimum


class _TrainingJob(KubeflowJob):
    field: ClassVar[str]
    restart_policy: ClassVar[str]

    @abstractmethod
    def master(self, specs: Manifest) -> str:
        """The replica type whose first pod leads, if any."""

    @abstractmethod
    def has_succeeded(self, workload: Workload, specs: Manifest) -> bool: ...

    def run(self, workload: Workload, gang: Gang) -> Plan:
        specs, roles, failures = workload.spec[self.field], [], []
        operator = f"{workload.manifest['kind'].lower()}-controller"
        status: Manifest = {"replicaStatuses": {kind: counts_of(workload, kind) for kind in specs}}
        if self.has_succeeded(workload, specs):
            return ended(workload, "Succeeded", status=status)
        for kind, replicas in specs.items():
            name, restarts = kind.lower(), replicas.get("restartPolicy", self.restart_policy)
            failed = list(workload.pods(name).members("failed"))
            if any(not _is_retried(member, restarts) for member in failed):
                return ended(workload, "Failed", f"{len(failed)} {kind} replica(s) failed", status)
            failures += failed
            template = gang.join(
                name, template_of(workload, replicas, operator, restarts), replicas["replicas"]
            )
            complete = partial(_number, kind == self.master(specs))
            roles.append(Role(name, template, replicas["replicas"], complete=complete))
        # A failed pod is replaced once the status has counted it.
        counted = set(workload.status.get("countedPods", ()))
        restarts = workload.status.get("restarts", 0) + sum(member.uid not in counted for member in failures)
        status |= {"restarts": restarts or None, "countedPods": sorted(one.uid for one in failures) or None}
        if restarts > workload.spec["runPolicy"].get("backoffLimit", restarts):
            return ended(workload, "Failed", "it has reached the specified backoff limit", status)
        if workload.count("running"):
            status["conditions"] = [said(workload, "Running")]
        deletes = [member for member in failures if member.uid in counted]
        return Plan(roles, gang.children(minimum_of(workload)), status, deletes=deletes)


def _number(leads: bool, pod: Manifest, ordinal: str) -> None:
    pod["metadata"]["labels"][LABEL + "replica-index"] = ordinal
    if leads and ordinal == "0":
        pod["metadata"]["labels"][LABEL + "job-role"] = "master"


def _is_retried(member: Member, restart_policy: str) -> bool:
    if restart_policy != "ExitCode":
        return restart_policy != "Never"
    return all(code >= _FIRST_RETRIED_EXIT_CODE for code in member.exit_codes())


def _all_succeeded(workload: Workload, specs: Manifest, kind: str) -> bool:
    return kind in specs and workload.pods(kind.lower()).count("succeeded") >= max(1, specs[kind]["replicas"])


class PyTorchJob(_TrainingJob):
    resource = resources.PYTORCH_JOBS
    field = "pytorchReplicaSpecs"
    restart_policy = "OnFailure"

    def master(self, specs: Manifest) -> str:
        return "Master" if "Master" in specs else ""

    def has_succeeded(self, workload: Workload, specs: Manifest) -> bool:
        if "elasticPolicy" in workload.spec and not self.master(specs):
            return workload.count("succeeded") > 0
        return _all_succeeded(workload, specs, self.master(specs) or "Worker")


class TFJob(_TrainingJob):
    resource = resources.TF_JOBS
    field = "tfReplicaSpecs"
    restart_policy = "Never"

    def master(self, specs: Manifest) -> str:
        return next((kind for kind in ("Chief", "Master") if kind in specs), "Worker")

    def has_succeeded(self, workload: Workload, specs: Manifest) -> bool:
        if self.master(specs) == "Worker" and workload.spec.get("successPolicy") != "AllWorkers":
            return workload.pods("worker").state_of(f"{workload.name}-worker-0") == "succeeded"
        return _all_succeeded(workload, specs, self.master(specs))
