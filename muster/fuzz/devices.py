"""Work that needs devices: whole, shared, partitioned or on the network, and more of it than fits."""

from copy import deepcopy

from muster.experiments.scenario.format import Step
from muster.fuzz.dice import Dice
from muster.fuzz.objects import address, manifest_of, policy
from muster_core.config import Duration
from muster_core.model import resources
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import Manifest

ONLY_DEVICES = range(3_000_000, 4_000_000)

_GPU, _NIC = "gpu.example.com", "nic.example.com"
_RACK = "cortex/topology-rack"
_HALVES = {"whole": "2", "half-0": "1", "half-1": "1"}


def has_devices(seed: int) -> bool:
    return seed in ONLY_DEVICES or (seed < 1_000_000 and seed % 20 == 13)


def _selectors(expression: str) -> list[Manifest]:
    return [{"cel": {"expression": expression}}]


def _slice(name: str, driver: str, spec: Manifest) -> Manifest:
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    return manifest_of(resources.RESOURCE_SLICES, name, spec={"driver": driver, "pool": pool} | spec)


def _having(attribute: str, value: str) -> Manifest:
    return {"selectors": _selectors(f'device.attributes["{_GPU}"].{attribute} == "{value}"')}


class DeviceLoad:
    def __init__(self, dice: Dice, span_s: int) -> None:
        self._dice, self._span_s = dice, span_s
        self.steps: list[Step] = []
        self.gang_work: list[str] = []
        self.node_names = [f"n{index}" for index in range(dice.randint(2, 4))]
        self.manifests = [
            manifest_of(
                resources.DEVICE_CLASSES, name, spec={"selectors": _selectors(f'device.driver == "{name}"')}
            )
            for name in (_GPU, _NIC)
        ]
        for index, name in enumerate(self.node_names):
            self._add_node(name, f"r{index // 2}")
        if dice.has("network devices"):
            self._add_fabric()
        self._templates = [f"t{index}" for index in range(dice.randint(1, 3))]
        for name in self._templates:
            spec = {"spec": self._claim_spec()}
            self.manifests.append(manifest_of(resources.CLAIM_TEMPLATES, name, "default", spec=spec))
        self._common = [f"common-{index}" for index in range(2)]
        for name in self._common:
            self.manifests.append(
                manifest_of(resources.RESOURCE_CLAIMS, name, "default", spec=self._claim_spec())
            )
        for index in range(dice.randint(7, 13)):
            self._add_work(f"j{index}", 0 if index < 3 else self._moment(), early=index < 3)
        for _ in range(dice.one_of(0, 0, 1, 2)):
            self._add_absence()

    def _moment(self) -> float:
        """Often the same as another's, so that things happen at once."""
        return float(self._dice.randrange(2, self._span_s, self._dice.one_of(1, 8)))

    def _add_node(self, name: str, rack: str) -> None:
        dice = self._dice
        node = manifest_of(
            resources.NODES, name, status={"capacity": {"cpu": "8", "memory": "8Gi", "pods": "110"}}
        )
        node["metadata"]["labels"] = {HOSTNAME: name, _RACK: rack}
        kind = "partitions" if dice.uses("partitions", 0.4) else "shares" if dice.uses("shares", 0.7) else ""
        devices: list[Manifest] = []
        spec: Manifest = {"nodeName": name, "devices": devices}
        for index in range(dice.one_of(1, 2, 2, 4)):
            attributes = {"model": {"string": dice.one_of("a", "a", "b")}, "numa": {"int": dice.randrange(2)}}
            device = {
                "name": f"gpu-{index}",
                "attributes": attributes,
                "capacity": {"memory": {"value": "100"}},
            }
            if kind != "partitions":
                devices.append(device | ({"allowMultipleAllocations": True} if kind else {}))
                continue
            counters = {"name": f"gpu-{index}", "counters": {"halves": {"value": "2"}}}
            spec.setdefault("sharedCounters", []).append(counters)
            for part, halves in _HALVES.items():
                draws = [{"counterSet": f"gpu-{index}", "counters": {"halves": {"value": halves}}}]
                devices.append(device | {"name": f"gpu-{index}-{part}", "consumesCounters": draws})
        self.manifests += [node, _slice(name, _GPU, spec)]

    def _add_fabric(self) -> None:
        rack = {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": _RACK, "operator": "In", "values": ["r0"]}]}]
        }
        reaches: list[Manifest] = [{"allNodes": True}, {"nodeSelector": rack}]
        ports = [{"name": f"port-{index}"} for index in range(self._dice.randint(1, 4))]
        self.manifests.append(_slice("fabric", _NIC, self._dice.choice(reaches) | {"devices": ports}))

    def _wish(self) -> Manifest:
        dice = self._dice
        wish: Manifest = {"deviceClassName": _GPU, "count": dice.one_of(1, 1, 1, 2)}
        if dice.uses("network devices", 0.3):
            return {"deviceClassName": _NIC, "count": 1}
        if dice.uses("all devices", 0.1):
            wish = {"deviceClassName": _GPU, "allocationMode": "All"}
        if dice.uses("shares", 0.7):
            wish["capacity"] = {"requests": {"memory": dice.one_of("30", "40", "60")}}
        return wish | (_having("model", dice.choice("ab")) if dice.uses("selectors", 0.5) else {})

    def _claim_spec(self) -> Manifest:
        dice, requests = self._dice, list[Manifest]()
        for index in range(2 if dice.uses("several requests", 0.3) else 1):
            if dice.uses("alternatives", 0.4):
                requests.append(
                    {"name": f"r{index}", "firstAvailable": [{"name": it} | self._wish() for it in "xy"]}
                )
            else:
                requests.append({"name": f"r{index}", "exactly": self._wish()})
        constraints = [{"matchAttribute": f"{_GPU}/numa"}] * dice.uses("constraints", 0.4)
        return {"devices": {"requests": requests, "constraints": constraints}}

    def _add_work(self, name: str, at_s: float, *, early: bool) -> None:
        dice, size = self._dice, self._dice.one_of(1, 1, 1, 2, 2, 3, 4)
        source = {"resourceClaimTemplateName": dice.choice(self._templates)}
        if dice.uses("shared claims", 0.4):
            source = {"resourceClaimName": dice.choice(self._common)}
        priority = 0 if early else dice.one_of(0, 0, 10, 100)
        container = {
            "name": "main",
            "image": "worker",
            "resources": {"requests": {"cpu": dice.one_of("1", "1", "3")}},
        }
        spec: Manifest = {"containers": [container], "priority": priority, "restartPolicy": "Never"}
        spec["resourceClaims"] = [{"name": "devices"} | source]
        annotations = {"muster/stop-takes": dice.one_of("0s", "0s", "3s")}
        if dice.chance(0.7):
            annotations["muster/run-for"] = dice.one_of("5s", "8s", "20s")
        made: list[Manifest] = []
        if size > 1:
            group: Manifest = {"schedulingPolicy": policy(size - dice.chance(0.2)), "priority": priority}
            if dice.uses("racks", 0.3):
                group["schedulingConstraints"] = {"topology": [{"key": _RACK}]}
            made.append(manifest_of(resources.POD_GROUPS, name, "default", spec=group))
            spec["schedulingGroup"] = {"podGroupName": name}
        for index in range(size):
            made.append(manifest_of(resources.PODS, f"{name}-{index}", "default", spec=deepcopy(spec)))
            made[-1]["metadata"]["annotations"] = dict(annotations)
            self.gang_work += [address(made[-1])] * (size > 1)
        self.steps.append(Step(at=Duration(at_s), apply=[*made]))
        if dice.chance(0.15):
            self.steps.append(Step(at=Duration(at_s + dice.one_of(0.05, 1, 10)), delete=[address(made[-1])]))

    def _add_absence(self) -> None:
        """A class, a slice, a template or a claim is deleted, and mostly made again."""
        dice, at_s = self._dice, self._moment()
        gone = dice.choice([manifest for manifest in self.manifests if manifest["kind"] != "Node"])
        self.steps.append(Step(at=Duration(at_s + dice.one_of(0, 0.1)), delete=[address(gone)]))
        if dice.chance(0.8):
            self.steps.append(Step(at=Duration(at_s + dice.one_of(0.5, 12, 70)), apply=[deepcopy(gone)]))
