"""Random work in every dialect, and what users do to it while it runs."""

from copy import deepcopy

from kubemodel import resources
from kubemodel.config import Duration
from kubemodel.node import HOSTNAME, ZONE
from kubemodel.resources import RESOURCES, Manifest
from muster.fuzz.dice import Dice
from muster.fuzz.pods import APPS, BLOCK, GPU, NAMESPACES, RACK, TAINT, random_node, random_template
from muster.scenario.format import Patch, Step

_KUEUE = "kueue.x-k8s.io/"
_CLASSES = {"low": 10, "high": 100, "patient": 50}


def _manifest(resource: str, name: str, namespace: str, version: str = "", **fields: object) -> Manifest:
    kind = RESOURCES[resource]
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": kind.api_version(version), "kind": kind.kind, "metadata": metadata, **fields}


def _address(resource: str, manifest: Manifest) -> str:
    return f"{resource}/{resources.key_of(manifest)}"


def _policy(minimum: int, field: str = "minCount") -> Manifest:
    return {"gang": {field: minimum}} if minimum else {"basic": {}}


class Load:
    def __init__(self, dice: Dice, span_s: float) -> None:
        self._dice = dice
        self._span_s = span_s
        self.nodes = [random_node(dice, f"n{index}") for index in range(dice.randint(2, 7))]
        self.node_names = [node["metadata"]["name"] for node in self.nodes]
        self.manifests = self.nodes + self._standing_objects()
        self.steps: list[Step] = []
        self.deleted_nodes: list[str] = []
        # Of the job that is being made.
        self._at_s = 0.0
        self.node_namespace = ""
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
            found.append(_manifest(resources.NAMESPACES, NAMESPACES[1], ""))
            found[-1]["metadata"]["labels"] = {"tier": "gold"}
        for name, value in _CLASSES.items() if dice.has("priority classes") else ():
            found.append(_manifest(resources.PRIORITY_CLASSES, name, "", value=value))
            if name == "patient":
                found[-1]["preemptionPolicy"] = "Never"
        for app in dice.some_of(APPS, 2) if dice.has("budgets") else ():
            limits: list[Manifest] = [{"minAvailable": 1}, {"maxUnavailable": 1}, {"minAvailable": "50%"}]
            spec = {"selector": {"matchLabels": {"app": app}}} | dice.choice(limits)
            found.append(_manifest(resources.BUDGETS, app, "default", spec=spec))
        return found

    def _add_job(self, name: str) -> None:
        dice = self._dice
        self._at_s = self.moment()
        self.node_namespace = NAMESPACES[dice.uses("namespaces", 0.3)]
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
        ):
            makers += [maker, maker] if dice.has(feature) else []
        self._submit(dice.choice(makers)(name))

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
            resource = resources.BY_KIND[manifest["apiVersion"], manifest["kind"]].name
            self._at_s = self._later()
            self.steps.append(Step(at=Duration(self._at_s), delete=[_address(resource, manifest)]))
            if dice.chance(0.7):
                again = deepcopy(manifest)
                if resource == resources.PODS and dice.chance(0.5):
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
            pod = _manifest(resources.PODS, f"{name}-{index}", self.node_namespace)
            pod["spec"] = deepcopy(template["spec"] | spec)
            for field in ("labels", "annotations"):
                if values := template["metadata"][field] | (metadata or {}).get(field, {}):
                    pod["metadata"][field] = values
            pods.append(pod)
        if dice.uses("scheduling gates", 0.2):
            pods[0]["spec"]["schedulingGates"] = [{"name": "example.com/wait"}]
            self._patch(resources.PODS, pods[0], {"spec": {"schedulingGates": None}})
        if dice.uses("relabelled pods", 0.3):
            self._patch(resources.PODS, pods[-1], {"metadata": {"labels": {"app": dice.choice(APPS)}}})
        if dice.uses("odd members", 0.1):
            oddities: list[Manifest] = [
                {"schedulerName": "someone-else"},
                {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
                {"nodeName": dice.choice(self.node_names), "schedulingGates": []},
            ]
            pods[-1]["spec"] |= dice.choice(oddities)
        return pods

    def _patch(self, resource: str, manifest: Manifest, merge: Manifest) -> None:
        self._patches.append(Patch(object=_address(resource, manifest), merge=merge))

    def _size(self) -> tuple[int, int]:
        """A gang's pods and its minimum."""
        size = self._dice.one_of(2, 2, 3, 3, 4, 5, 6)
        return size, self._dice.randint(0, size) if self._dice.uses("spare members", 0.5) else size

    def _group_spec(self, minimum: int, field: str = "minCount", keys: tuple[str, ...] = ()) -> Manifest:
        dice = self._dice
        spec: Manifest = {"schedulingPolicy": _policy(minimum, field)}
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
        group = _manifest(resources.POD_GROUPS, name, self.node_namespace, version, spec=spec)
        if dice.uses("preferred topology", 0.4):
            group["metadata"]["annotations"] = {"muster/preferred-topology": dice.one_of("true", RACK, BLOCK)}
        if minimum and dice.uses("changing minimums", 0.5):
            policy = _policy(dice.randint(1, size + 1))
            self._patch(resources.POD_GROUPS, group, {"spec": {"schedulingPolicy": policy}})
        return [group, *self._pods(name, size, schedulingGroup={"podGroupName": name})]

    def _other_dialect(self, name: str) -> list[Manifest]:
        dice, namespace, (size, minimum) = self._dice, self.node_namespace, self._size()
        match dice.one_of("v1alpha1", "coscheduling", "volcano"):
            case "v1alpha1":
                spec: Manifest = {"podGroups": [{"name": "w", "policy": _policy(minimum)}]}
                found = [_manifest(resources.WORKLOADS, name, namespace, "v1alpha1", spec=spec)]
                for replica in dice.some_of(["r0", "r1"], 2):
                    reference = {"name": name, "podGroup": "w", "podGroupReplicaKey": replica}
                    found += self._pods(f"{name}-{replica}", size, workloadRef=reference)
                return found
            case "coscheduling":
                spec = {"minMember": max(minimum, 1), "scheduleTimeoutSeconds": 10}
                group = _manifest(resources.COSCHEDULING_GROUPS, name, namespace, spec=spec)
                return [group, *self._pods(name, size, {"labels": {"scheduling.x-k8s.io/pod-group": name}})]
        group = _manifest(resources.VOLCANO_GROUPS, name, namespace, spec={"minMember": minimum})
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
        dice, namespace, workload = self._dice, self.node_namespace, workload or name

        def spec_of(spec: Manifest, template: str, above: str) -> Manifest:
            link = {"parentCompositePodGroupName": above} if above else {}
            reference = {"workloadName": workload, "templateName": template}
            return spec | self._priority | link | {"workloadRef": reference}

        count = 2 if parent else dice.randint(2, 3)
        spec = self._group_spec(dice.one_of(0, 1, 2, count, count), "minGroupCount", (ZONE, BLOCK))
        found = [_manifest(resources.COMPOSITES, name, namespace, spec=spec_of(spec, name, parent))]
        for child in (f"{name}-g{index}" for index in range(count)):
            if not parent and dice.chance(0.12):
                found += self._composite(child, workload, name)
                continue
            size = dice.one_of(1, 2, 2, 3)
            spec = self._group_spec(size - dice.uses("spare members", 0.3), keys=(RACK, HOSTNAME))
            found.append(_manifest(resources.POD_GROUPS, child, namespace, spec=spec_of(spec, child, name)))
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
        return [_manifest(resources.POD_GROUP_SETS, name, self.node_namespace, spec={"podGroups": parts})]

    def _batch_job(self, name: str) -> list[Manifest]:
        """Unlike bare pods, a Job's come back when they are evicted or rolled back."""
        (size, minimum), template = self._size(), self._template()
        template["spec"]["restartPolicy"] = "Never"
        spec = {"parallelism": size, "completions": size, "completionMode": "Indexed", "template": template}
        scheduling = {"scheduling": self._group_spec(minimum)}
        return [_manifest(resources.JOBS, name, self.node_namespace, spec=spec | scheduling)]

    def _change_node(self, node: Manifest) -> None:
        dice, self._at_s = self._dice, self.moment()
        at, address = Duration(self._at_s), _address(resources.NODES, node)
        changes: list[tuple[Manifest, Manifest]] = [
            ({"spec": {"unschedulable": True}}, {"spec": {"unschedulable": None}}),
            ({"spec": {"taints": [TAINT]}}, {"spec": {"taints": None}}),
            ({"metadata": {"labels": {RACK: None}}}, {"metadata": {"labels": {RACK: "r1"}}}),
            ({"metadata": {"labels": {ZONE: "z1", "disk": "ssd"}}}, {"metadata": {"labels": {ZONE: "z0"}}}),
        ]
        match dice.one_of("patch", "patch", "add", "delete"):
            case "patch":
                for time_s, merge in zip((at, self._later()), dice.choice(changes), strict=True):
                    self.steps.append(Step(at=time_s, patch=[Patch(object=address, merge=merge)]))
            case "add":
                self.steps.append(Step(at=at, apply=[random_node(dice, node["metadata"]["name"] + "-twin")]))
            case "delete":
                self.steps.append(Step(at=at, delete=[address]))
                self.deleted_nodes.append(node["metadata"]["name"])
                again = deepcopy(node)
                again["status"]["allocatable"][GPU] = again["status"]["capacity"][GPU] = dice.one_of("1", "4")
                self.steps.append(Step(at=self._later(), apply=[again]))
