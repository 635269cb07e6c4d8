"""Pods and gangs that compete for too few volumes, while claims, volumes and nodes come and go."""

from muster.experiments.scenario.format import Patch, Step
from muster.fuzz.dice import Dice
from muster.fuzz.objects import address, manifest_of, policy
from muster.fuzz.stage import Stage
from muster.fuzz.teams import ONLY_QUEUES_FROM
from muster_core.config import ClusterConfig, Duration
from muster_core.model import resources
from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.resources import Manifest
from muster_core.model.volumes import NO_PROVISIONER
from muster_core.rpc import faults

ONLY_VOLUMES = range(2_000_000, 3_000_000)

_DRIVER, _POOL_DRIVER = "disk.example.com", "pool.example.com"
_ONCE, _MANY, _ONE_POD = "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"


def has_volumes(seed: int) -> bool:
    return seed in ONLY_VOLUMES or (seed < ONLY_QUEUES_FROM and seed % 10 == 8)


class VolumeLoad:
    def __init__(self, dice: Dice, span_s: float) -> None:
        self._dice, self._span_s = dice, span_s
        self._zones = ["a", "b", "c"][: dice.randint(1, 3)]
        self.node_names = [f"n{index}" for index in range(dice.randint(2, 5))]
        self.manifests: list[Manifest] = []
        self.steps: list[Step] = []
        self.gang_work: list[str] = []  # the addresses of gangs' pods
        self._shared: list[str] = []  # claims
        self._add_nodes()
        self._add_classes()
        for index in range(dice.randint(1, 7)):
            self._arrive(dice.one_of(0, 0, 0, self._moment()), self._static(f"pv{index}"))
        for index in range(dice.randint(1, 3)):
            self._add_shared_claim(f"shared{index}")
        for index in range(dice.randint(4, 9)):
            dice.one_of(self._add_pod, self._add_gang, self._add_gang, self._add_stateful_set)(f"j{index}")
        if dice.uses("moving nodes", 0.8):
            merges: list[Manifest] = [
                {"spec": {"unschedulable": True}},
                {"metadata": {"labels": {ZONE: "a"}}},
            ]
            merge = dice.choice(merges)
            patch = Patch(object=f"nodes/{dice.choice(self.node_names)}", merge=merge)
            self.steps.append(Step(at=self._moment(), patch=[patch]))
        if dice.uses("failed provisioning", 0.9):
            span, rate = Duration(dice.one_of(5, 20)), dice.one_of(0.4, 1.0)
            self.steps.append(
                Step(at=self._moment(), fault=faults.FailProvisioning(rate=rate, duration=span))
            )

    def _moment(self) -> Duration:
        """Often the same as another's, so that schedulers race."""
        return Duration(self._dice.randrange(0, int(self._span_s), self._dice.one_of(1, 10, 10)))

    def _arrive(self, at_s: float, *manifests: Manifest) -> None:
        self.steps.append(Step(at=Duration(at_s), apply=list(manifests)))

    def _may_delete(self, after_s: float, manifest: Manifest, probability: float) -> None:
        if self._dice.uses("deletions", probability):
            at_s = after_s + self._dice.one_of(0.05, 0.6, 3, 15)
            self.steps.append(Step(at=Duration(at_s), delete=[address(manifest)]))

    def _add_nodes(self) -> None:
        dice = self._dice
        for name in self.node_names:
            room = {"cpu": str(dice.one_of(2, 4, 16)), "memory": "8Gi", "pods": "110"}
            node = manifest_of(resources.NODES, name, status={"capacity": room})
            node["metadata"]["labels"] = {HOSTNAME: name, ZONE: dice.choice(self._zones)}
            self.manifests.append(node)
            if dice.uses("attach limits", 0.9):
                self.manifests.append(_limit(name, dice.randint(1, 3)))

    def _add_classes(self) -> None:
        dice = self._dice
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": dice.some_of(self._zones, 2)}]}]
        self.manifests += [
            _class("local", NO_PROVISIONER),
            _class("zonal", _DRIVER, allowedTopologies=zones if dice.has("allowed topologies") else []),
            _class("at-once", _DRIVER) | {"volumeBindingMode": "Immediate"},
            _class("pool", _POOL_DRIVER),
            manifest_of(resources.CSI_DRIVERS, _POOL_DRIVER, spec={"storageCapacity": True}),
        ]
        for zone in self._zones:
            fields = {"nodeTopology": {"matchLabels": {ZONE: zone}}, "capacity": f"{dice.randint(1, 6)}Gi"}
            room = manifest_of(resources.STORAGE_CAPACITIES, zone, "default", storageClassName="pool")
            self.manifests.append(room | fields)

    def _static(self, name: str) -> Manifest:
        dice = self._dice
        kind = dice.one_of("local", "local", "local", "local", "zonal", "at-once")
        where = (
            (HOSTNAME, dice.choice(self.node_names)) if kind == "local" else (ZONE, dice.choice(self._zones))
        )
        volume = _volume(name, kind, *where, gibibytes=dice.randint(1, 3))
        if kind == "at-once" and dice.chance(0.7):
            del volume["spec"]["nodeAffinity"]
            volume["metadata"]["labels"] = {ZONE: where[1]}
        volume["spec"]["persistentVolumeReclaimPolicy"] = dice.one_of("Retain", "Recycle", "Delete")
        return volume

    def _claim_spec(self, mode: str = _ONCE) -> Manifest:
        kind = self._dice.one_of("local", "local", "zonal", "zonal", "at-once", "pool", None)
        return _claim_spec(kind, self._dice.one_of(1, 1, 2), mode)

    def _add_shared_claim(self, name: str) -> None:
        at_s = self._dice.one_of(0, 0, self._moment())
        claim = _claim(name, self._claim_spec(self._dice.one_of(_ONCE, _MANY, _ONE_POD)))
        self._shared.append(name)
        self._arrive(at_s, claim)
        self._may_delete(at_s + 20, claim, 0.3)

    def _pods(self, names: list[str], **spec: object) -> list[Manifest]:
        """Equal pods, after the claims that they have to themselves."""
        dice, claims, pods = self._dice, [], []
        how = dice.one_of("own", "own", "own", "ephemeral", "ephemeral", "shared", "both", "none")
        wanted, shared, cpu = self._claim_spec(), dice.choice(self._shared), str(dice.one_of(1, 1, 2))
        timing = {"muster/run-for": f"{dice.one_of(4, 15)}s"} if dice.chance(0.5) else {}
        for name in names:
            volumes = [_mount(shared)] if how in ("shared", "both") else []
            if how == "ephemeral":
                volumes.append({"name": "own", "ephemeral": {"volumeClaimTemplate": {"spec": wanted}}})
            elif how in ("own", "both"):
                claims.append(_claim(name, self._claim_spec() if dice.uses("mixed claims", 0.3) else wanted))
                volumes.append(_mount(name))
            pod = manifest_of(
                resources.PODS, name, "default", spec=_pod_spec(cpu) | {"volumes": volumes} | spec
            )
            pod["metadata"]["annotations"] = timing
            pods.append(pod)
        return claims + pods

    def _priority(self) -> int:
        return self._dice.one_of(0, 10, 100) if self._dice.has("priorities") else 0

    def _add_pod(self, name: str) -> None:
        at_s, manifests = self._moment(), self._pods([name], priority=self._priority())
        self._arrive(at_s, *manifests)
        for manifest in manifests:
            self._may_delete(at_s, manifest, 0.4)

    def _add_gang(self, name: str) -> None:
        dice, at_s, priority = self._dice, self._moment(), self._priority()
        size = dice.randint(2, 4)
        spec = {"schedulingPolicy": policy(size - dice.uses("extras", 0.4)), "priority": priority}
        if dice.uses("topology", 0.5):
            spec["schedulingConstraints"] = {"topology": [{"key": ZONE}]}
        names = [f"{name}-{index}" for index in range(size)]
        manifests = self._pods(names, priority=priority, schedulingGroup={"podGroupName": name})
        self._arrive(at_s, manifest_of(resources.POD_GROUPS, name, "default", spec=spec), *manifests)
        self.gang_work += [address(item) for item in manifests if item["kind"] == "Pod"]
        self._may_delete(at_s, dice.choice(manifests), 0.3)

    def _add_stateful_set(self, name: str) -> None:
        dice, at_s = self._dice, self._moment()
        spec = {
            "replicas": dice.randint(1, 3),
            "podManagementPolicy": dice.one_of("OrderedReady", "Parallel"),
            "selector": {"matchLabels": {"set": name}},
            "template": {"metadata": {"labels": {"set": name}}, "spec": _pod_spec("1")},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": self._claim_spec()}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": dice.one_of("Retain", "Delete")},
        }
        stateful_set = manifest_of(resources.STATEFUL_SETS, name, "default", spec=spec)
        self._arrive(at_s, stateful_set)
        self._may_delete(at_s, stateful_set, 0.5)


def volume_race(dice: Dice, config: ClusterConfig, at_s: float) -> Stage:
    stage = Stage(dice, config, "race", at_s)
    dice.one_of(_taken_meanwhile, _taken_meanwhile, _last_part_comes_late)(stage)
    return stage


def _last_part_comes_late(stage: Stage) -> None:
    """Only the arrival of its claim, its volume or its class can wake the pod."""
    node, name = stage.name("node"), stage.name("claim")
    volume, claim = _volume(stage.name("pv"), name, HOSTNAME, node), _claim(name, _claim_spec(name, 1, _ONCE))
    parts = [claim, volume, _class(name, NO_PROVISIONER)]
    late = parts.pop(stage.dice.one_of(0, 0, 1, 2))
    stage.set_up(stage.node(), *parts)
    stage.apply(0, stage.pod("work", volumes=[_mount(name)]))
    stage.apply(stage.dice.one_of(0.01, 20), late)


def _taken_meanwhile(stage: Stage) -> None:
    """While a plan is on its way, someone else takes its volume, its claim or its node's last attachment."""
    node, name = stage.name("node"), stage.name("claim")
    what = stage.dice.one_of("volume", "claim", "attachment")
    mode = _ONE_POD if what == "claim" else _ONCE
    rival = stage.pod("rival", on="node", volumes=[_mount(name if what == "claim" else stage.name("other"))])
    volumes = [_volume(stage.name(part), name, HOSTNAME, node, mode=mode) for part in ("pv", "spare")]
    claims = [_claim(it, _claim_spec(name, 1, mode)) for it in (name, stage.name("other"))]
    if what != "volume":
        for claim, volume in zip(claims, volumes, strict=True):
            claim["spec"]["volumeName"] = volume["metadata"]["name"]
    limit = _limit(node, 1 if what == "attachment" else 9)
    stage.set_up(stage.node(), limit, _class(name, NO_PROVISIONER), *volumes, *claims)
    on_its_way_s = stage.hold_plan()
    stage.apply(0, stage.pod("work", volumes=[_mount(name)]))
    if what == "volume":
        stage.patch(
            on_its_way_s, volumes[0], {"spec": {"claimRef": {"namespace": "default", "name": "absent"}}}
        )
    else:
        stage.apply(on_its_way_s, rival)


def _class(name: str, provisioner: str, **fields: object) -> Manifest:
    waits = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest_of(resources.STORAGE_CLASSES, name) | waits | fields


def _limit(node: str, count: int) -> Manifest:
    driver = {"name": _DRIVER, "nodeID": node, "topologyKeys": [ZONE], "allocatable": {"count": count}}
    return manifest_of(resources.CSI_NODES, node, spec={"drivers": [driver]})


def _volume(name: str, kind: str, key: str, value: str, gibibytes: int = 1, mode: str = _ONCE) -> Manifest:
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    spec = {
        "storageClassName": kind,
        "capacity": {"storage": f"{gibibytes}Gi"},
        "accessModes": [mode],
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    source = (
        {"local": {"path": "/disk"}}
        if kind == "local"
        else {"csi": {"driver": _DRIVER, "volumeHandle": name}}
    )
    return manifest_of(resources.VOLUMES, name, spec=spec | source)


def _claim_spec(kind: str | None, gibibytes: int, mode: str) -> Manifest:
    spec: Manifest = {"accessModes": [mode], "resources": {"requests": {"storage": f"{gibibytes}Gi"}}}
    return spec | ({"storageClassName": kind} if kind else {})


def _claim(name: str, spec: Manifest) -> Manifest:
    return manifest_of(resources.VOLUME_CLAIMS, name, "default", spec=dict(spec))


def _mount(claim: str) -> Manifest:
    return {"name": claim, "persistentVolumeClaim": {"claimName": claim}}


def _pod_spec(cpu: str) -> Manifest:
    return {"containers": [{"name": "main", "image": "worker", "resources": {"requests": {"cpu": cpu}}}]}
