"""Deployment: a ReplicaSet for each template that it has had, and the steps from old ones to the newest."""

from dataclasses import dataclass

from muster.controllers.workloads.plan import Child, Plan, Reader, Workload
from muster.controllers.workloads.status import after, condition, true_condition
from muster.controllers.workloads.templates import amended, marks_of, revision_of, share_of
from muster_core.model import resources
from muster_core.model.resources import Manifest

_HASH = "pod-template-hash"
_REVISION = "deployment.kubernetes.io/revision"
_CHANGE_CAUSE = "kubernetes.io/change-cause"
_COMPLETE = "NewReplicaSetAvailable"


@dataclass
class _Set:
    name: str
    number: int = 0  # its revision
    replicas: int = 0  # that it should have
    pods: int = 0
    running: int = 0
    terminating: int = 0
    is_settled: bool = True  # whether its status answers to its spec

    @classmethod
    def of(cls, manifest: Manifest) -> "_Set":
        metadata, status = manifest["metadata"], manifest.get("status") or {}
        number = (metadata.get("annotations") or {}).get(_REVISION, "")
        return cls(
            metadata["name"],
            int(number) if number.isdecimal() and len(number) < 19 else 0,
            manifest["spec"]["replicas"],
            status.get("replicas", 0),
            status.get("availableReplicas", 0),
            status.get("terminatingReplicas", 0),
            status.get("observedGeneration") == metadata["generation"],
        )

    @property
    def available(self) -> int:
        return min(self.running, self.replicas)

    @property
    def is_empty(self) -> bool:
        return self.is_settled and not (self.replicas or self.pods or self.terminating)


class Deployment(Reader):
    resource = resources.DEPLOYMENTS
    owns = (resources.REPLICA_SETS,)

    def plan(self, workload: Workload) -> Plan:
        spec, stored = workload.spec, workload.children[resources.REPLICA_SETS]
        revision = _revision(spec["template"])
        sets = sorted(map(_Set.of, stored.values()), key=lambda one: (one.number, one.name))
        # By template and not by name, since another cluster's hashes differ.
        same = (one for one in sets if _revision(stored[one.name]["spec"]["template"]) == revision)
        new = max(
            same, key=lambda one: (one.replicas, one.number), default=_Set(f"{workload.name}-{revision}")
        )
        old = [one for one in sets if one is not new]
        status, deadline_s = _status(workload, new, old)
        if spec.get("paused"):
            active = [one for one in sets if one.replicas] or sets[-1:]
            if len(active) == 1:
                active[0].replicas = spec["replicas"]
            return Plan(children=[_scaled(one) for one in sets], status=status)
        if spec["strategy"]["type"] == "Recreate":
            _recreate(spec, new, old)
        else:
            _roll(spec, new, old)
        new.number = max([new.number, 1, *(one.number + 1 for one in old)])
        history = [one for one in old if one.is_empty]
        forgotten = {one.name for one in history[: max(0, len(history) - spec["revisionHistoryLimit"])]}
        children = [
            _newest(workload, new, revision),
            *(_scaled(one) for one in old if one.name not in forgotten),
        ]
        return Plan((), children, status, {_REVISION: str(new.number)}, look_again_s=deadline_s)


def _revision(template: Manifest) -> str:
    labels, annotations = marks_of(template)
    return revision_of([labels | {_HASH: ""}, annotations, template["spec"]])


def _scaled(one: _Set) -> Child:
    return Child(resources.REPLICA_SETS, one.name, holds={"spec": {"replicas": one.replicas}})


def _newest(workload: Workload, new: _Set, revision: str) -> Child:
    template, selector = amended(workload.spec["template"], {_HASH: revision}), workload.spec["selector"]
    cause = {key: value for key, value in workload.annotations.items() if key == _CHANGE_CAUSE}
    annotations = cause | {_REVISION: str(new.number)}
    made = {
        "metadata": {"labels": marks_of(template)[0], "annotations": annotations},
        "spec": {
            "replicas": new.replicas,
            "selector": selector | {"matchLabels": selector.get("matchLabels", {}) | {_HASH: revision}},
            "template": template,
        },
    }
    holds = {"metadata": {"annotations": annotations}, "spec": {"replicas": new.replicas}}
    return Child(resources.REPLICA_SETS, new.name, lambda: made, holds)


def _limits(spec: Manifest) -> tuple[int, int]:
    """How many pods may be extra, and how many unavailable."""
    if spec["strategy"]["type"] == "Recreate":
        return 0, 0
    limits, replicas = spec["strategy"]["rollingUpdate"], spec["replicas"]
    surge = share_of(limits["maxSurge"], replicas, round_up=True)
    unavailable = share_of(limits["maxUnavailable"], replicas, round_up=False)
    return surge, min(unavailable if surge or unavailable else 1, replicas)


def _recreate(spec: Manifest, new: _Set, old: list[_Set]) -> None:
    if all(one.is_empty for one in old):
        new.replicas = spec["replicas"]
    for one in old:
        one.replicas = 0


def _roll(spec: Manifest, new: _Set, old: list[_Set]) -> None:
    wanted, (surge, unavailable) = spec["replicas"], _limits(spec)
    room = wanted + surge - sum(max(one.replicas, one.pods) for one in old)
    new.replicas = min(wanted, max(new.replicas, room))
    spare = sum(one.replicas for one in old) + new.available - (wanted - unavailable)
    for one in old:  # Pods that do not run go first, as they cost no availability.
        leaving = max(0, min(spare, one.replicas - one.available))
        one.replicas, spare = one.replicas - leaving, spare - leaving
    spare = sum(one.available for one in (new, *old)) - (wanted - unavailable)
    for one in old:
        leaving = max(0, min(spare, one.replicas))
        one.replicas, spare = one.replicas - leaving, spare - leaving


def _status(workload: Workload, new: _Set, old: list[_Set]) -> tuple[Manifest, float | None]:
    """And when the rollout is overdue."""
    spec, sets = workload.spec, [new, *old]
    pods, running = sum(one.pods for one in sets), sum(one.running for one in sets)
    counts = {
        "observedGeneration": workload.metadata["generation"],
        "replicas": pods or None,
        "updatedReplicas": new.pods or None,
        "readyReplicas": running or None,
        "availableReplicas": running or None,
        "unavailableReplicas": max(0, sum(one.replicas for one in sets) - running) or None,
    }
    if running >= spec["replicas"] - _limits(spec)[1]:
        available = condition(
            "Available", True, "MinimumReplicasAvailable", "Deployment has minimum availability."
        )
    else:
        why = "Deployment does not have minimum availability."
        available = condition("Available", False, "MinimumReplicasUnavailable", why)
    has_moved = any(workload.status.get(name) != value for name, value in counts.items())
    progress = _progress(workload, new.name, pods == new.pods == running == spec["replicas"], has_moved)
    deadline_s = None
    if progress["reason"] == "ReplicaSetUpdated":
        deadline_s = after(progress.get("lastUpdateTime"), spec["progressDeadlineSeconds"])
    if deadline_s is not None and workload.now_s >= deadline_s:
        why = f'ReplicaSet "{new.name}" has timed out progressing.'
        progress = condition("Progressing", False, "ProgressDeadlineExceeded", why)
    stored = workload.children[resources.REPLICA_SETS].get(new.name, {})
    failure = [found] if (found := true_condition(stored, "ReplicaFailure")) else []
    return counts | {"conditions": [available, progress, *failure]}, deadline_s


def _progress(workload: Workload, name: str, is_complete: bool, has_moved: bool) -> Manifest:
    conditions = workload.status.get("conditions") or ()
    before: Manifest = next((item for item in conditions if item["type"] == "Progressing"), {})
    complete = condition("Progressing", True, _COMPLETE, f'ReplicaSet "{name}" has successfully progressed.')
    if workload.spec.get("paused"):
        return condition("Progressing", True, "DeploymentPaused", "Deployment is paused") | {
            "status": "Unknown"
        }
    if is_complete or before.get("message") == complete["message"]:
        return complete
    if "reason" in before and not has_moved:
        return before
    moving = condition("Progressing", True, "ReplicaSetUpdated", f'ReplicaSet "{name}" is progressing.')
    return moving | {"lastUpdateTime": workload.now}
