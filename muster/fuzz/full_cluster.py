"""A cluster as its users know it: full from the start, partly of pods that never end, with a line of jobs.

Its pods have few placement rules. That leaves the checker able to prove what the policy should have done.
"""

from copy import deepcopy

from muster.experiments.scenario.format import Patch, Step
from muster.fuzz.dice import Dice
from muster.fuzz.objects import address, manifest_of, policy
from muster.fuzz.pods import APPS, BLOCK, GPU, RACK, TAINT, container
from muster_core.config import Duration
from muster_core.model import resources
from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import Manifest
from muster_core.rpc import faults

_POOL = "pool"
_PATIENT = "patient"  # a priority class that may not preempt
_PRIORITIES = (0, 10, 50, 100)
_CRITICAL = 1000


class FullCluster:
    def __init__(self, dice: Dice, span_s: int) -> None:
        self._dice = dice
        self._span_s = span_s
        self._gpus = dice.one_of(2, 2, 4)  # of each node
        self._pools = ["a", "b"] if dice.has("pools") else ["a"]
        # With one priority nobody can evict, and so whatever is blocked must reserve.
        self._priorities = dice.one_of((0,), (0, 10), _PRIORITIES, _PRIORITIES)
        self._nodes = [self._node(index) for index in range(dice.randint(3, 6 if self._gpus == 2 else 4))]
        self.node_names = [node["metadata"]["name"] for node in self._nodes]
        self.manifests = self._nodes + self._standing_objects()
        self.steps: list[Step] = []
        self._services: list[Manifest] = []
        for name in self.node_names:
            self._fill(name)
        for index in range(dice.randint(2, 4)):
            at_s = dice.randrange(1, span_s // 2)
            self._apply(at_s, self._big_job(f"j{index}"))
            if dice.chance(0.45):
                self._disturb(f"d{index}", at_s + dice.one_of(1, 2, 5, 14))
        for index in range(dice.randint(1, 2)):
            self._stream(f"s{index}")

    def _apply(self, at_s: float, manifests: list[Manifest]) -> None:
        self.steps.append(Step(at=Duration(at_s), apply=list(manifests)))

    # What is there at the start

    def _node(self, index: int) -> Manifest:
        room = {"cpu": "16", "memory": "64Gi", "pods": "110", GPU: str(self._gpus)}
        node = manifest_of(resources.NODES, f"n{index}", status={"capacity": room})
        place = {HOSTNAME: f"n{index}", ZONE: "z0", BLOCK: f"b{index // 4}", RACK: f"r{index // 2}"}
        node["metadata"]["labels"] = place | {_POOL: self._pools[index // 2 % len(self._pools)]}
        return node

    def _standing_objects(self) -> list[Manifest]:
        dice = self._dice
        found = [manifest_of(resources.PRIORITY_CLASSES, _PATIENT, value=50, preemptionPolicy="Never")]
        for app in dice.some_of(APPS, 2) if dice.chance(0.6) else ():
            limits: list[Manifest] = [{"maxUnavailable": 0}, {"maxUnavailable": 1}, {"minAvailable": "50%"}]
            spec = {"selector": {"matchLabels": {"app": app}}} | dice.choice(limits)
            found.append(manifest_of(resources.BUDGETS, app, "default", spec=spec))
        return found

    def _fill(self, node: str) -> None:
        dice, free = self._dice, self._gpus - self._dice.one_of(0, 0, 0, 1)
        if dice.has("daemons"):
            daemon = self._template(0, {"priority": _CRITICAL}, run_s=None)
            self.manifests.append(_pod(f"daemon-{node}", daemon, nodeName=node))
        while free:
            name, gpus = f"old-{node}-{free}", min(free, dice.one_of(1, 1, 2))
            priority = {"priority": dice.choice(self._priorities[:3])}
            template = self._template(gpus, priority, dice.one_of(None, None, 10, 25, 40, 60))
            if gpus == 2 and dice.uses("running gangs", 0.7):
                self.manifests += self._running_gang(name, priority, template, node)
            else:
                self.manifests.append(pod := _pod(name, template, nodeName=node))
                if pod["spec"]["restartPolicy"] == "Always":
                    self._services.append(pod)
            free -= gpus

    def _running_gang(self, name: str, priority: Manifest, template: Manifest, node: str) -> list[Manifest]:
        template["spec"]["containers"] = [container("main", {GPU: "1"})]
        spec = {"schedulingPolicy": policy(self._dice.one_of(1, 2, 2))} | priority
        if self._dice.chance(0.4):
            spec["disruptionMode"] = {"all": {}}
        return _group(name, spec, template, 2, nodeName=node)

    def _template(self, gpus: int, priority: Manifest, run_s: int | None) -> Manifest:
        """Of a job's pod or, without a run time, of a service's."""
        dice, annotations = self._dice, {}
        amounts = {GPU: str(gpus)} if gpus else {"cpu": "500m"}
        spec = priority | {"containers": [container("main", amounts)]}
        spec["restartPolicy"] = "Never" if run_s else "Always"
        if run_s:
            annotations["muster/run-for"] = f"{run_s}s"
            if dice.chance(0.7):
                error = dice.one_of(0.5, 2) if dice.uses("wrong estimates", 0.3) else 1
                annotations["muster/expected-runtime"] = f"{run_s * error:g}s"
        elif dice.uses("jobs that hang", 0.25):
            spec["restartPolicy"] = "Never"
        if dice.chance(0.45):
            annotations["muster/stop-takes"] = f"{dice.one_of(4, 18, 35)}s"
            spec["terminationGracePeriodSeconds"] = dice.one_of(20, 40)
        return {"metadata": {"labels": {"app": dice.choice(APPS)}, "annotations": annotations}, "spec": spec}

    # What arrives

    def _priority(self) -> Manifest:
        if self._dice.uses("patient jobs", 0.3):
            return {"priorityClassName": _PATIENT}
        return {"priority": self._dice.choice(self._priorities)}

    def _job_template(self, gpus: int, priority: Manifest, run_s: int | None) -> Manifest:
        template = self._template(gpus, priority, run_s)
        if len(self._pools) > 1 and self._dice.chance(0.7):
            template["spec"]["nodeSelector"] = {_POOL: self._dice.choice(self._pools)}
        return template

    def _big_job(self, name: str) -> list[Manifest]:
        dice, priority = self._dice, self._priority()
        kind = dice.one_of("pod", "pod", "gang", "gang", "small pods", "elastic", "indexed")
        gpus = dice.one_of(self._gpus, 2) if kind in ("pod", "gang") else 1
        template = self._job_template(gpus, priority, dice.one_of(5, 12, 30))
        if kind == "pod":
            return [_pod(name, template)]
        size = 2 if kind == "gang" else dice.randint(2, 4)
        spec: Manifest = {
            "schedulingPolicy": policy(dice.randint(1, size - 1) if kind == "elastic" else size)
        }
        if dice.uses("topology", 0.4):
            spec["schedulingConstraints"] = {"topology": [{"key": RACK}]}
        if kind == "indexed":
            return [self._indexed_job(name, template, size, spec)]
        found = _group(name, spec | priority, template, size)
        if "schedulingConstraints" not in spec and dice.chance(0.5):
            found[0]["metadata"]["annotations"] = {"muster/preferred-topology": dice.one_of("true", RACK)}
        return found

    def _indexed_job(self, name: str, template: Manifest, size: int, scheduling: Manifest) -> Manifest:
        completions = size + self._dice.one_of(0, 1, size)
        spec = {"parallelism": size, "completions": completions, "completionMode": "Indexed"}
        if self._dice.chance(0.5):
            spec["scheduling"] = scheduling
        return manifest_of(resources.JOBS, name, "default", spec=spec | {"template": template})

    def _stream(self, name: str) -> None:
        """Small jobs, which would take each GPU as it frees up."""
        dice, priority, at_s = self._dice, self._priority(), self._dice.randrange(1, self._span_s // 2)
        for index in range(dice.randint(2, 5)):
            at_s += dice.one_of(0, 1, 3, 7)
            template = self._job_template(1, priority, dice.one_of(2, 6, 20, 45))
            self._apply(at_s, [_pod(f"{name}-{index}", template)])

    def _disturb(self, name: str, at_s: float) -> None:
        """Something that may spoil a nomination or a reservation, or make it needless."""
        dice, node, at = self._dice, self._dice.choice(self._nodes), Duration(at_s)
        match dice.one_of("node change", "node change", "drain", "new node", "new service", "service ends"):
            case "node change":
                changes: list[Manifest] = [
                    {"spec": {"unschedulable": True}},
                    {"spec": {"taints": [TAINT]}},
                    {"metadata": {"labels": {_POOL: "c"}}},
                ]
                patch = Patch(object=address(node), merge=dice.choice(changes))
                self.steps.append(Step(at=at, patch=[patch]))
            case "drain":
                drain = faults.DrainNodes(
                    node=node["metadata"]["name"], duration=Duration(dice.one_of(3, 20))
                )
                self.steps.append(Step(at=at, fault=drain))
            case "new node":
                twin = deepcopy(node)
                twin["metadata"]["name"] = twin["metadata"]["labels"][HOSTNAME] = name
                self._apply(at_s, [twin])
            case "new service":
                self._apply(at_s, [_pod(name, self._template(1, {"priority": _CRITICAL}, run_s=None))])
            case "service ends" if self._services:
                service = self._services.pop(dice.randrange(len(self._services)))
                self.steps.append(Step(at=at, delete=[address(service)]))


def _pod(name: str, template: Manifest, **spec: object) -> Manifest:
    pod = manifest_of(resources.PODS, name, "default", spec=deepcopy(template["spec"]) | spec)
    pod["metadata"] |= {field: dict(values) for field, values in template["metadata"].items() if values}
    return pod


def _group(name: str, spec: Manifest, template: Manifest, size: int, **pod_spec: object) -> list[Manifest]:
    pod_spec["schedulingGroup"] = {"podGroupName": name}
    members = [_pod(f"{name}-{index}", template, **pod_spec) for index in range(size)]
    return [manifest_of(resources.POD_GROUPS, name, "default", spec=spec), *members]
