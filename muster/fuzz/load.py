"""Random work in every dialect, and what users do to it while it runs."""

from copy import deepcopy

from muster.experiments.scenario.format import Patch, Step
from muster.fuzz.dialects import gang_with_roles, job_in_waves
from muster.fuzz.dice import Dice
from muster.fuzz.objects import address, manifest_of, policy
from muster.fuzz.pods import APPS, BLOCK, GPU, NAMESPACES, RACK, TAINT, random_node, random_template
from muster.fuzz.workloads import controlled_workload
from muster_core.config import Duration
from muster_core.model import resources
from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import Manifest

_KUEUE = "kueue.x-k8s.io/"
_WORK = ("Pod", "Job", "PodGroupSet", "PyTorchJob")
_CLASSES = {"low": 10, "high": 100, "patient": 50}


class Load:
    def __init__(self, dice: Dice, span_s: float) -> None:
        self._dice = dice
        self._span_s = span_s
        self.nodes = [random_node(dice, f"n{index}") for index in range(dice.randint(2, 7))]
        self.node_names = [node["metadata"]["name"] for node in self.nodes]
        self.manifests = self.nodes + self._standing_objects()
        self.steps: list[Step] = []
        self.deleted_nodes: list[str] = []
        self.gang_work: dict[str, None] = {}  # the addresses of gangs' pods, and of what makes such pods
        # Of the job that is being made.
        self._at_s = 0.0
        self._namespace = ""
        self._priority: Manifest = {}
        self._patches: list[Patch] = []
        for index in range(dice.randint(3, 9)):
            self._add_job(f"j{index}")
        for node in dice.some_of(self.nodes[1:], 3) if dice.has("node changes") else ():
            self._change_node(node)

    def moment(self) -> Duration:
        """Half of all moments fall on a few round times, where events race."""
        dice = self._dice
        return Duration(dice.randrange(0, int(self._span_s), 10 if dice.chance(0.5) else 1))

    def _later(self) -> Duration:
        return Duration(round(self._at_s + self._dice.one_of(0, 0.002, 0.5, 2, 6, 15), 3))

    def _standing_objects(self) -> list[Manifest]:
        dice, found = self._dice, []
        if dice.has("namespaces"):
            found.append(manifest_of(resources.NAMESPACES, NAMESPACES[1]))
            found[-1]["metadata"]["labels"] = {"tier": "gold"}
        for name, value in _CLASSES.items() if dice.has("priority classes") else ():
            found.append(manifest_of(resources.PRIORITY_CLASSES, name, value=value))
            if name == "patient":
                found[-1]["preemptionPolicy"] = "Never"
        for app in dice.some_of(APPS, 2) if dice.has("budgets") else ():
            limits: list[Manifest] = [{"minAvailable": 1}, {"maxUnavailable": 1}, {"minAvailable": "50%"}]
            spec = {"selector": {"matchLabels": {"app": app}}} | dice.choice(limits)
            found.append(manifest_of(resources.BUDGETS, app, "default", spec=spec))
        return found

    def _add_job(self, name: str) -> None:
        dice = self._dice
        self._at_s = self.moment()
        self._namespace = NAMESPACES[dice.uses("namespaces", 0.3)]
        if dice.uses("priority classes", 0.6):
            self._priority = {"priorityClassName": dice.choice(list(_CLASSES))}
        else:
            self._priority = {"priority": dice.one_of(10, 50, 100)} if dice.chance(0.45) else {}
        makers = [self._lone_pods, self._lone_pods, self._pod_group, self._pod_group, self._pod_group]
        for feature, maker in (
            ("dialects", self._other_dialect),
            ("kueue", self._kueue_group),
            ("composites", self._composite),
            ("sets", self._pod_group_set),
            ("jobs", self._batch_job),
            ("roles", self._gang_with_roles),
            ("waves", self._job_in_waves),
            ("workloads", self._controlled_workload),
        ):
            makers += [maker, maker] if dice.has(feature) else []
        maker, first_step = dice.choice(makers), len(self.steps)
        self._submit(maker(name))
        if maker != self._lone_pods:
            for step in self.steps[first_step:]:
                work = (item for item in step.apply if isinstance(item, dict) and item["kind"] in _WORK)
                self.gang_work |= dict.fromkeys(map(address, work))

    def _submit(self, manifests: list[Manifest]) -> None:
        dice = self._dice
        if dice.uses("trickle", 0.5):
            steps = [Step(at=self._later(), apply=[manifest]) for manifest in manifests]
        else:
            steps = [Step(at=Duration(self._at_s), apply=list(manifests))]
        # Each kind of step starts after the last of the kind before, so that its object exists.
        self._at_s = max(step.at for step in steps)
        steps += [Step(at=self._later(), patch=[patch]) for patch in self._patches]
        self._at_s, self._patches = max(step.at for step in steps), []
        self.steps += steps
        for manifest in dice.some_of(manifests, 2) if dice.uses("deletions", 0.5) else ():
            self._at_s = self._later()
            self.steps.append(Step(at=Duration(self._at_s), delete=[address(manifest)]))
            if dice.chance(0.7):
                again = deepcopy(manifest)
                if manifest["kind"] == "Pod" and dice.chance(0.5):
                    again["metadata"]["name"] += "-again"
                self.steps.append(Step(at=self._later(), apply=[again]))

    def _template(self) -> Manifest:
        template = random_template(self._dice, self.node_names)
        template["spec"] |= self._priority
        return template

    def _pods(
        self, name: str, count: int, metadata: Manifest | None = None, **spec: object
    ) -> list[Manifest]:
        dice, template, pods = self._dice, self._template(), []
        mixed = dice.uses("mixed gangs", 0.5)
        for index in range(count):
            if mixed and dice.chance(0.4):
                template = self._template()
            pod = manifest_of(resources.PODS, f"{name}-{index}", self._namespace)
            pod["spec"] = deepcopy(template["spec"] | spec)
            for field in ("labels", "annotations"):
                if values := template["metadata"][field] | (metadata or {}).get(field, {}):
                    pod["metadata"][field] = values
            pods.append(pod)
        if dice.uses("scheduling gates", 0.2):
            pods[0]["spec"]["schedulingGates"] = [{"name": "example.com/wait"}]
            self._patch(pods[0], {"spec": {"schedulingGates": None}})
        if dice.uses("relabelled pods", 0.3):
            self._patch(pods[-1], {"metadata": {"labels": {"app": dice.choice(APPS)}}})
        if dice.uses("odd members", 0.1):
            oddities: list[Manifest] = [
                {"schedulerName": "someone-else"},
                {
                    "schedulerName": "someone-else",
                    "nodeName": dice.choice(self.node_names),
                    "schedulingGates": [],
                },
                {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
                {"nodeName": dice.choice(self.node_names), "schedulingGates": []},
            ]
            pods[-1]["spec"] |= dice.choice(oddities)
        return pods

    def _patch(self, manifest: Manifest, merge: Manifest) -> None:
        self._patches.append(Patch(object=address(manifest), merge=merge))

    def _size(self) -> tuple[int, int]:
        """A gang's pods and its minimum."""
        size = self._dice.one_of(2, 2, 3, 3, 4, 5, 6)
        return size, self._dice.randint(0, size) if self._dice.uses("spare members", 0.5) else size

    def _group_spec(self, minimum: int, field: str = "minCount", keys: tuple[str, ...] = ()) -> Manifest:
        dice = self._dice
        spec: Manifest = {"schedulingPolicy": policy(minimum, field)}
        if dice.uses("topology", 0.5):
            key = dice.choice(keys or (ZONE, BLOCK, RACK, RACK, HOSTNAME, "disk"))
            spec["schedulingConstraints"] = {"topology": [{"key": key}]}
        if minimum and dice.uses("disruption modes", 0.6):
            spec["disruptionMode"] = {"all": {}}
        return spec

    def _lone_pods(self, name: str) -> list[Manifest]:
        return self._pods(name, self._dice.randint(1, 5))

    def _pod_group(self, name: str) -> list[Manifest]:
        dice, (size, minimum) = self._dice, self._size()
        spec = self._group_spec(minimum) | self._priority
        version = dice.one_of("v1alpha3", "v1alpha2") if dice.uses("dialects", 0.4) else ""
        if version == "v1alpha2" and "disruptionMode" in spec:
            spec["disruptionMode"] = "PodGroup"
        group = manifest_of(resources.POD_GROUPS, name, self._namespace, version, spec=spec)
        if dice.uses("preferred topology", 0.4):
            group["metadata"]["annotations"] = {"muster/preferred-topology": dice.one_of("true", RACK, BLOCK)}
        if minimum and dice.uses("changing minimums", 0.5):
            self._patch(group, {"spec": {"schedulingPolicy": policy(dice.randint(1, size + 1))}})
        return [group, *self._pods(name, size, schedulingGroup={"podGroupName": name})]

    def _other_dialect(self, name: str) -> list[Manifest]:
        dice, namespace, (size, minimum) = self._dice, self._namespace, self._size()
        match dice.one_of("v1alpha1", "coscheduling", "volcano"):
            case "v1alpha1":
                spec: Manifest = {"podGroups": [{"name": "w", "policy": policy(minimum)}]}
                found = [manifest_of(resources.WORKLOADS, name, namespace, "v1alpha1", spec=spec)]
                for replica in dice.some_of(["r0", "r1"], 2):
                    reference = {"name": name, "podGroup": "w", "podGroupReplicaKey": replica}
                    found += self._pods(f"{name}-{replica}", size, workloadRef=reference)
                return found
            case "coscheduling":
                spec = {"minMember": max(minimum, 1), "scheduleTimeoutSeconds": 10}
                group = manifest_of(resources.COSCHEDULING_GROUPS, name, namespace, spec=spec)
                return [group, *self._pods(name, size, {"labels": {"scheduling.x-k8s.io/pod-group": name}})]
        group = manifest_of(resources.VOLCANO_GROUPS, name, namespace, spec={"minMember": minimum})
        return [group, *self._pods(name, size, {"annotations": {"scheduling.k8s.io/group-name": name}})]

    def _kueue_group(self, name: str) -> list[Manifest]:
        dice, size = self._dice, self._dice.one_of(2, 3, 4, 4, 6)
        wishes = {"pod-group-total-count": str(size)}
        if dice.uses("topology", 0.5):
            wishes[dice.one_of("podset-required-topology", "podset-preferred-topology")] = BLOCK
        if dice.chance(0.6):
            wishes |= {
                "podset-slice-required-topology": dice.one_of(RACK, HOSTNAME),
                "podset-slice-size": "2",
            }
        annotations = {_KUEUE + key: value for key, value in wishes.items()}
        return self._pods(
            name, size, {"labels": {_KUEUE + "pod-group-name": name}, "annotations": annotations}
        )

    def _composite(self, name: str, workload: str = "", parent: str = "") -> list[Manifest]:
        dice, namespace, workload = self._dice, self._namespace, workload or name

        def spec_of(spec: Manifest, template: str, above: str) -> Manifest:
            link = {"parentCompositePodGroupName": above} if above else {}
            reference = {"workloadName": workload, "templateName": template}
            return spec | self._priority | link | {"workloadRef": reference}

        count = 2 if parent else dice.randint(2, 3)
        spec = self._group_spec(dice.one_of(0, 1, 2, count, count), "minGroupCount", (ZONE, BLOCK))
        found = [manifest_of(resources.COMPOSITES, name, namespace, spec=spec_of(spec, name, parent))]
        for child in (f"{name}-g{index}" for index in range(count)):
            if not parent and dice.chance(0.12):
                found += self._composite(child, workload, name)
                continue
            size = dice.one_of(1, 2, 2, 3)
            spec = self._group_spec(size - dice.uses("spare members", 0.3), keys=(RACK, HOSTNAME))
            found.append(manifest_of(resources.POD_GROUPS, child, namespace, spec=spec_of(spec, child, name)))
            found += self._pods(child, size, schedulingGroup={"podGroupName": child})
        return found

    def _pod_group_set(self, name: str) -> list[Manifest]:
        parts = [
            {
                "name": part,
                "spec": {"replicas": self._dice.randint(1, 3), "podSpec": self._template()["spec"]},
            }
            for part in self._dice.some_of(["leader", "workers"], 2)
        ]
        return [manifest_of(resources.POD_GROUP_SETS, name, self._namespace, spec={"podGroups": parts})]

    def _gang_with_roles(self, name: str) -> list[Manifest]:
        return gang_with_roles(self._dice, name, self._namespace, self._pods)

    def _job_in_waves(self, name: str) -> list[Manifest]:
        return job_in_waves(self._dice, name, self._namespace, self._template())

    def _controlled_workload(self, name: str) -> list[Manifest]:
        workload, scaling = controlled_workload(self._dice, name, self._namespace, self._template())
        self._patch(workload, scaling)
        return [workload]

    def _batch_job(self, name: str) -> list[Manifest]:
        """Unlike bare pods, a Job's come back when they are evicted or rolled back."""
        (size, minimum), template = self._size(), self._template()
        template["spec"]["restartPolicy"] = "Never"
        spec = {"parallelism": size, "completions": size, "completionMode": "Indexed", "template": template}
        scheduling = {"scheduling": self._group_spec(minimum)}
        return [manifest_of(resources.JOBS, name, self._namespace, spec=spec | scheduling)]

    def _change_node(self, node: Manifest) -> None:
        dice, self._at_s = self._dice, self.moment()
        at, where = Duration(self._at_s), address(node)
        changes: list[tuple[Manifest, Manifest]] = [
            ({"spec": {"unschedulable": True}}, {"spec": {"unschedulable": None}}),
            ({"spec": {"taints": [TAINT]}}, {"spec": {"taints": None}}),
            ({"metadata": {"labels": {RACK: None}}}, {"metadata": {"labels": {RACK: "r1"}}}),
            ({"metadata": {"labels": {ZONE: "z1", "disk": "ssd"}}}, {"metadata": {"labels": {ZONE: "z0"}}}),
        ]
        match dice.one_of("patch", "patch", "add", "delete"):
            case "patch":
                for time_s, merge in zip((at, self._later()), dice.choice(changes), strict=True):
                    self.steps.append(Step(at=time_s, patch=[Patch(object=where, merge=merge)]))
            case "add":
                self.steps.append(Step(at=at, apply=[random_node(dice, node["metadata"]["name"] + "-twin")]))
            case "delete":
                self.steps.append(Step(at=at, delete=[where]))
                self.deleted_nodes.append(node["metadata"]["name"])
                again = deepcopy(node)
                again["status"]["allocatable"][GPU] = again["status"]["capacity"][GPU] = dice.one_of("1", "4")
                self.steps.append(Step(at=self._later(), apply=[again]))
