"""Teams under queues: random trees of quota, work that wants more than there is, and changes of both."""

from copy import deepcopy

from muster.experiments.scenario.format import Patch, Step
from muster.fuzz.dice import Dice
from muster.fuzz.objects import address, manifest_of, policy
from muster_core.config import Duration, QuotaSettings
from muster_core.model import resources
from muster_core.model.dialects import kueue
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import Manifest

# Every seed from here on has queues, and of those below it one in ten. Other features take later ranges.
ONLY_QUEUES_FROM = 1_000_000

_GPU = "nvidia.com/gpu"
_RACK = "cortex/topology-rack"
_POOL = "pool"
_CYCLE = "own-parent"
_TAINT = {"key": "spot", "value": "true", "effect": "NoSchedule"}
_PRIORITIES = (0, 10, 100)
_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


def has_queues(seed: int) -> bool:
    return seed >= ONLY_QUEUES_FROM or seed % 10 == 2


def quota_settings(dice: Dice) -> QuotaSettings:
    fair = dice.chance(0.4)
    return QuotaSettings(fair_sharing=fair, usage_half_life=Duration(20) if dice.chance(0.15) else None)


class Teams:
    def __init__(self, dice: Dice, span_s: int) -> None:
        self._dice, self._span_s = dice, span_s
        self.manifests: list[Manifest] = []
        self.steps: list[Step] = []
        self.node_names: list[str] = []
        self._volcano = dice.chance(0.12)
        self._flavors = ["x", "y"] if dice.uses("flavors", 0.8) else ["x"]
        self._tainted = len(self._flavors) > 1 and dice.chance(0.3)  # the last flavor's nodes
        self._covered = [_GPU, "cpu"] if dice.has("two resources") else [_GPU]
        self._names = [f"team-{letter}" for letter in "abcd"[: dice.one_of(2, 2, 3, 3, 4)]]
        self._owned = 0  # GPUs
        self._queues: list[Manifest] = []
        self._add_volcano_queues() if self._volcano else self._add_queues()
        self._add_nodes()
        # One team fills the cluster first, so that the others have something to reclaim.
        early = dice.one_of(0, 2, 4, 6)
        for index in range(early + dice.randint(5, 10)):
            if index < early:
                self._add_work(f"j{index}", self._names[0], dice.one_of(0, 1))
            else:
                self._add_work(f"j{index}", dice.choice(self._names), self._moment())
        if dice.has("budgets"):
            spec = {"selector": {"matchLabels": {kueue.QUEUE_NAME: self._names[0]}}, "maxUnavailable": 1}
            self.manifests.append(manifest_of(resources.BUDGETS, "budget", "default", spec=spec))
        for _ in range(dice.one_of(0, 0, 1, 3)):
            self._add_change()

    def _moment(self) -> float:
        """Often the same as another's, so that things happen at once."""
        return float(self._dice.randrange(2, self._span_s, self._dice.one_of(1, 8)))

    # Queues

    def _add_queues(self) -> None:
        dice = self._dice
        for name in self._flavors:
            spec: Manifest = {"nodeLabels": {_POOL: name}} if len(self._flavors) > 1 else {}
            if self._tainted and name == self._flavors[-1]:
                spec["tolerations"] = [_TAINT]
            self.manifests.append(manifest_of(resources.RESOURCE_FLAVORS, name, spec=spec))
        for value in _PRIORITIES:
            self.manifests.append(manifest_of(resources.WORKLOAD_PRIORITY_CLASSES, f"p{value}", value=value))
        nested = dice.uses("nested cohorts", 0.7)
        if nested or dice.has("cohort quota"):
            spec = {"resourceGroups": self._quota(dice.one_of(0, 2, 4), limits=False)}
            self.manifests.append(manifest_of(resources.COHORTS, "all", spec=spec))
        if nested:
            spec = {"parentName": "all", "resourceGroups": self._quota(dice.one_of(0, 0, 2), limits=True)}
            self.manifests.append(manifest_of(resources.COHORTS, "inner", spec=spec | self._weight()))
        for name in self._names:
            cohort = "" if dice.uses("loners", 0.25) else "inner" if nested and dice.chance(0.5) else "all"
            self._queues.append(manifest_of(resources.CLUSTER_QUEUES, name, spec=self._queue_spec(cohort)))
            local = manifest_of(resources.LOCAL_QUEUES, name, "default", spec={"clusterQueue": name})
            self.manifests.append(self._queues[-1])
            if dice.uses("late queues", 0.2):
                self.steps.append(Step(at=Duration(self._moment()), apply=[local]))
            else:
                self.manifests.append(local)

    def _queue_spec(self, cohort: str) -> Manifest:
        dice = self._dice
        reclaim = dice.one_of("Any", "Any", "Any", "LowerPriority", "Never")
        within = dice.one_of("LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority", "Never")
        preemption: Manifest = {"reclaimWithinCohort": reclaim, "withinClusterQueue": within}
        if reclaim != "Never" and dice.uses("evicting to borrow", 0.6):
            threshold = dice.one_of({}, {"maxPriorityThreshold": 0})
            preemption["borrowWithinCohort"] = {"policy": "LowerPriority"} | threshold
        spec = {
            "namespaceSelector": {},
            "resourceGroups": self._quota(dice.one_of(0, 2, 2, 3, 4, 4), limits=bool(cohort)),
            "preemption": preemption,
            "queueingStrategy": "StrictFIFO" if dice.uses("strict queues", 0.4) else "BestEffortFIFO",
        }
        if dice.uses("fungibility", 0.6):
            fields = ("whenCanBorrow", "whenCanPreempt")
            spec["flavorFungibility"] = {
                name: dice.one_of("MayStopSearch", "TryNextFlavor") for name in fields
            }
        return spec | self._weight() | ({"cohortName": cohort} if cohort else {})

    def _weight(self) -> Manifest:
        dice = self._dice
        return {"fairSharing": {"weight": dice.one_of("0", "500m", "2")}} if dice.uses("weights", 0.5) else {}

    def _quota(self, gpus: int, *, limits: bool) -> list[Manifest]:
        dice, flavors = self._dice, []
        for name in self._flavors:
            amounts = []
            for resource in self._covered:
                nominal = gpus if resource == _GPU else gpus + dice.one_of(0, 2, 8)
                amounts.append({"name": resource, "nominalQuota": nominal})
                if limits and dice.uses("borrowing limits", 0.5):
                    amounts[-1]["borrowingLimit"] = dice.one_of(0, 1, 2, 4)
                if limits and dice.uses("lending limits", 0.5):
                    amounts[-1]["lendingLimit"] = dice.randint(0, nominal)
            flavors.append({"name": name, "resources": amounts})
            self._owned += gpus
            gpus = dice.randint(0, gpus)
        return [{"coveredResources": list(self._covered), "flavors": flavors}]

    def _add_volcano_queues(self) -> None:
        dice, nested = self._dice, self._dice.has("nested cohorts")
        if nested:
            spec: Manifest = {"capability": {_GPU: dice.one_of(4, 6)}}
            self.manifests.append(manifest_of(resources.VOLCANO_QUEUES, "inner", spec=spec))
        for name in self._names:
            deserved = dice.one_of(0, 2, 4)
            self._owned += max(deserved, 2)
            spec = {"weight": dice.one_of(1, 1, 3), "reclaimable": dice.chance(0.8)}
            spec |= {"deserved": {_GPU: deserved}} if deserved else {}
            spec |= {"capability": {_GPU: deserved + dice.one_of(1, 2)}} if dice.chance(0.6) else {}
            spec |= {"guarantee": {"resource": {_GPU: 1}}} if deserved and dice.chance(0.2) else {}
            spec |= {"parent": "inner"} if nested and dice.chance(0.5) else {}
            self._queues.append(manifest_of(resources.VOLCANO_QUEUES, name, spec=spec))
        self.manifests += self._queues

    def _add_nodes(self) -> None:
        """Fewer GPUs than quota, as many, or more."""
        gpus = self._dice.one_of(2, 4, 4)
        count = round(self._owned * self._dice.one_of(0.7, 1, 1, 1, 2) / gpus)
        for index in range(min(max(count, len(self._flavors)), 8)):
            room = {"cpu": "16", "memory": "64Gi", "pods": "110", _GPU: str(gpus)}
            node = manifest_of(resources.NODES, name := f"n{index}", status={"capacity": room})
            pool = self._flavors[index % len(self._flavors)]
            node["metadata"]["labels"] = {HOSTNAME: name, _RACK: f"r{index // 2}", _POOL: pool}
            if self._tainted and pool == self._flavors[-1]:
                node["spec"] = {"taints": [_TAINT]}
            self.manifests.append(node)
            self.node_names.append(name)

    def _add_change(self) -> None:
        dice, queue, at_s = self._dice, self._dice.choice(self._queues), self._moment()
        undone_s = Duration(at_s + dice.one_of(0.5, 4, 12))
        changes: list[Manifest] = [{"capability": {_GPU: dice.one_of(4, 8)}}]
        if not self._volcano:
            changes = [
                {"resourceGroups": self._quota(dice.one_of(0, 1, 6), limits=False)},
                {"stopPolicy": dice.one_of("Hold", "HoldAndDrain")},
                {"cohortName": "elsewhere"},
                {"cohortName": _CYCLE},
                {"namespaceSelector": {"matchLabels": {"no": "such"}}},
            ]
        if dice.chance(0.75):
            target, merge = address(queue), dice.choice(changes)
            self.steps.append(Step(at=Duration(at_s), patch=[Patch(object=target, merge={"spec": merge})]))
            if merge.get("cohortName") == _CYCLE:
                looped = manifest_of(resources.COHORTS, _CYCLE, spec={"parentName": _CYCLE})
                self.steps.append(Step(at=Duration(at_s), apply=[looped]))
            if "stopPolicy" in merge and dice.chance(0.8):
                resumed = {"spec": {"stopPolicy": "None"}}
                self.steps.append(Step(at=undone_s, patch=[Patch(object=target, merge=resumed)]))
        else:
            gone = dice.choice([it for it in self.manifests if it["kind"] != "Node"])
            self.steps.append(Step(at=Duration(at_s), delete=[address(gone)]))
            self.steps.append(Step(at=undone_s, apply=[deepcopy(gone)]))

    # Work

    def _add_work(self, name: str, queue: str, at_s: float) -> None:
        dice = self._dice
        size, marks = dice.one_of(1, 1, 2, 2, 3, 4), self._marks(queue)
        template = self._template(gpus=dice.one_of(1, 1, 1, 2))
        make = dice.one_of(self._job, self._job, self._job, self._gang, self._pods, self._other_workload)
        if dice.uses("composites", 0.2):
            make = self._composite
        made = make(name, size, template, marks)
        self.steps.append(Step(at=Duration(at_s), apply=list(made)))
        if dice.uses("deletions", 0.25):
            self.steps.append(
                Step(at=Duration(at_s + dice.one_of(0.3, 5, 20)), delete=list(map(address, made)))
            )

    def _marks(self, queue: str) -> Manifest:
        """The metadata that puts work under a queue, or seldom under none."""
        dice = self._dice
        if dice.uses("work under no queue", 0.2):
            return {"labels": {}, "annotations": {}}
        if self._volcano:
            return {"labels": {}, "annotations": {_VOLCANO_QUEUE: queue}}
        ranked = {kueue.PRIORITY_CLASS: f"p{dice.choice(_PRIORITIES)}"} if dice.uses("classes", 0.7) else {}
        return {"labels": {kueue.QUEUE_NAME: queue} | ranked, "annotations": {}}

    def _template(self, gpus: int) -> Manifest:
        dice = self._dice
        requests = {_GPU: str(gpus)} | ({"cpu": str(dice.one_of(1, 2))} if "cpu" in self._covered else {})
        container = {"name": "main", "image": "worker", "resources": {"limits": requests}}
        spec: Manifest = {"containers": [container], "restartPolicy": "Never"}
        spec["priority"] = dice.choice(_PRIORITIES) if dice.chance(0.6) else 0
        if dice.uses("node selectors", 0.3):
            spec["nodeSelector"] = {_POOL: dice.choice(self._flavors)}
        annotations = {}
        if dice.chance(0.5):
            annotations["muster/run-for"] = f"{dice.one_of(4, 9, 25)}s"
            if dice.uses("estimates", 0.7):
                annotations["muster/expected-runtime"] = annotations["muster/run-for"]
        if dice.uses("slow stops", 0.7):
            annotations["muster/stop-takes"] = f"{dice.one_of(1, 3, 12)}s"
        return {"metadata": {"labels": {}, "annotations": annotations}, "spec": spec}

    def _job(self, name: str, size: int, template: Manifest, marks: Manifest) -> list[Manifest]:
        """It comes back when it is evicted."""
        dice = self._dice
        template["metadata"]["annotations"] |= marks["annotations"]
        if dice.uses("racks", 0.4):
            template["metadata"]["annotations"][kueue.KUEUE_REQUIRED] = _RACK
        spec = {"parallelism": size, "completions": size * dice.one_of(1, 1, 1, 2), "template": template}
        spec["suspend"] = bool(marks["labels"]) and dice.chance(0.3)
        job = manifest_of(resources.JOBS, name, "default", spec=spec)
        job["metadata"]["labels"] = marks["labels"]
        if size > 2 and dice.uses("partial admission", 0.6):
            job["metadata"]["annotations"] = {kueue.MIN_PARALLELISM: "2"}
        return [job]

    def _gang(self, name: str, size: int, template: Manifest, marks: Manifest) -> list[Manifest]:
        """Its queue is named on its group."""
        dice = self._dice
        minimum = size - 1 if size > 2 and dice.uses("partial admission", 0.6) else size
        spec = {"schedulingPolicy": policy(minimum)}
        if dice.uses("racks", 0.4):
            spec["schedulingConstraints"] = {"topology": [{"key": _RACK}]}
        group = manifest_of(resources.POD_GROUPS, name, "default", spec=spec)
        group["metadata"]["labels"] = marks["labels"]
        template["spec"]["schedulingGroup"] = {"podGroupName": name}
        return [group, *_copies(name, size, template, marks | {"labels": {}})]

    def _composite(self, name: str, size: int, template: Manifest, marks: Manifest) -> list[Manifest]:
        """A leader and its workers, which may differ. Its queue is named on the composite."""
        workload = {"workloadRef": {"workloadName": name, "templateName": "part"}}
        spec: Manifest = {"schedulingPolicy": policy(self._dice.one_of(1, 2, 2), "minGroupCount")} | workload
        made = [manifest_of(resources.COMPOSITES, name, "default", spec=spec)]
        made[0]["metadata"]["labels"] = marks["labels"]
        for part, count in ((f"{name}-leader", 1), (f"{name}-workers", size)):
            spec = {"schedulingPolicy": policy(count), "parentCompositePodGroupName": name} | workload
            template["spec"]["schedulingGroup"] = {"podGroupName": part}
            made.append(manifest_of(resources.POD_GROUPS, part, "default", spec=spec))
            made += _copies(part, count, template, marks | {"labels": {}})
            template["spec"]["containers"][0]["resources"]["limits"][_GPU] = "1"
        return made

    def _pods(self, name: str, size: int, template: Manifest, marks: Manifest) -> list[Manifest]:
        """Each by itself, or as one of Kueue's pod groups."""
        if self._dice.chance(0.5):
            template["metadata"]["labels"][kueue.KUEUE_LABEL] = name
            template["metadata"]["annotations"][kueue.KUEUE_COUNT] = str(size)
        return _copies(name, size, template, marks)

    def _other_workload(self, name: str, size: int, template: Manifest, marks: Manifest) -> list[Manifest]:
        template["metadata"]["annotations"] |= marks["annotations"]
        if self._dice.chance(0.5) and not self._volcano:
            roles = {"Master": {"template": template}, "Worker": {"replicas": size, "template": template}}
            made = manifest_of(resources.PYTORCH_JOBS, name, "default", spec={"pytorchReplicaSpecs": roles})
        else:
            # A pod that ended would be replaced for ever, and the run would never come to rest.
            for key in ("muster/run-for", "muster/expected-runtime"):
                template["metadata"]["annotations"].pop(key, None)
            template["metadata"]["labels"]["set"] = name
            template["spec"]["restartPolicy"] = "Always"
            spec = {"replicas": size, "selector": {"matchLabels": {"set": name}}, "template": template}
            made = manifest_of(resources.DEPLOYMENTS, name, "default", spec=spec)
        made["metadata"]["labels"] = marks["labels"]
        return [deepcopy(made)]


def _copies(name: str, count: int, template: Manifest, marks: Manifest) -> list[Manifest]:
    pods = []
    for index in range(count):
        pod = manifest_of(resources.PODS, f"{name}-{index}", "default", spec=deepcopy(template["spec"]))
        pod["metadata"] |= {field: template["metadata"][field] | marks[field] for field in marks}
        pods.append(pod)
    return pods
