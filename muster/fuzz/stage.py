"""Where a short story plays: on nodes that nothing else can use, so that no other event hides its outcome."""

from collections.abc import Callable
from copy import deepcopy

from muster.experiments.scenario.format import Patch, Step
from muster.fuzz.dice import Dice
from muster.fuzz.objects import address, manifest_of, policy
from muster_core.config import ClusterConfig, Duration
from muster_core.model import resources
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import Manifest
from muster_core.rpc import faults
from muster_core.rpc.transport import APISERVER

NODE_CPU = 8
_ASIDE = "aside"
_SETTING_UP_S = 1.3  # also keeps a story off the round times at which other work arrives


class Stage:
    """Its times count from the arrival of the work that the story is about."""

    def __init__(self, dice: Dice, config: ClusterConfig, name: str, at_s: float) -> None:
        self.dice, self.config = dice, config
        self.steps: list[Step] = []
        self.gang_work: list[str] = []  # the addresses of gangs' pods
        self._name = name
        self._zero_s = at_s + _SETTING_UP_S
        self._taint = {"key": _ASIDE, "value": name, "effect": "NoSchedule"}

    # Objects

    def name(self, part: str) -> str:
        return f"{self._name}-{part}"

    def node(self, part: str = "node") -> Manifest:
        room = {"cpu": str(NODE_CPU), "memory": "8Gi", "pods": "110"}
        node = manifest_of(
            resources.NODES, self.name(part), spec={"taints": [self._taint]}, status={"capacity": room}
        )
        node["metadata"]["labels"] = {HOSTNAME: self.name(part), _ASIDE: self._name}
        return node

    def pod(self, part: str, cpu: int = 1, on: str = "", group: str = "", **spec: object) -> Manifest:
        """`on` and `group` are the parts of the names of its node and its group."""
        container = {"name": "main", "image": "worker", "resources": {"requests": {"cpu": str(cpu)}}}
        rules = {"nodeSelector": {_ASIDE: self._name}, "tolerations": [self._taint]}
        spec = {"containers": [container]} | rules | spec
        if on:
            spec["nodeName"] = self.name(on)
        if group:
            spec["schedulingGroup"] = {"podGroupName": self.name(group)}
        pod = manifest_of(resources.PODS, self.name(part), "default", spec=spec)
        pod["metadata"]["labels"] = {"part": self.name(part)}
        if group:
            self.gang_work.append(address(pod))
        return pod

    def group(self, part: str, minimum: int, **spec: object) -> Manifest:
        spec["schedulingPolicy"] = policy(minimum)
        return manifest_of(resources.POD_GROUPS, self.name(part), "default", spec=spec)

    def work(self, cpu: int = 1) -> list[Manifest]:
        """A lone pod, or a gang of two, that needs this much of one node."""
        if cpu < 2 or self.dice.chance(0.6):
            return [self.pod("work", cpu)]
        return [self.group("gang", 2), *(self.pod(f"work-{n}", cpu // 2, group="gang") for n in range(2))]

    def affinity(self, kind: str, part: str) -> Manifest:
        term = {"labelSelector": {"matchLabels": {"part": self.name(part)}}, "topologyKey": HOSTNAME}
        return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    # Steps

    def set_up(self, *manifests: Manifest) -> None:
        self.apply(-_SETTING_UP_S, *manifests)

    def apply(self, at_s: float, *manifests: Manifest) -> None:
        self.steps.append(Step(at=self._time(at_s), apply=list(deepcopy(manifests))))

    def patch(self, at_s: float, manifest: Manifest, merge: Manifest) -> None:
        self.steps.append(Step(at=self._time(at_s), patch=[Patch(object=address(manifest), merge=merge)]))

    def delete(self, at_s: float, manifest: Manifest) -> None:
        self.steps.append(Step(at=self._time(at_s), delete=[address(manifest)]))

    def fault(self, at_s: float, fault: faults.Fault) -> None:
        self.steps.append(Step(at=self._time(at_s), fault=fault))

    def pause_planner(self, for_s: float) -> None:
        """Stops the scheduler that makes the next plan, before it has sent it."""
        self.fault(0, faults.Pause(target="scheduler", point="after-assume", duration=Duration(for_s)))

    def slow_commits(self, delay_s: float, for_s: float) -> None:
        delay, span = Duration(delay_s), Duration(for_s)
        self.fault(0, faults.Delay(source="scheduler", target=APISERVER, delay=delay, duration=span))

    def hold_plan(self) -> float:
        """Keeps the next plan from its commit for a while. Returns a time at which it is on its way."""
        if self.dice.chance(0.5):
            self.pause_planner(2)
        else:
            self.slow_commits(1, for_s=4)
        return self.dice.uniform(0.1, 0.9)

    def _time(self, at_s: float) -> Duration:
        return Duration(round(self._zero_s + at_s, 3))


Story = Callable[[Stage], None]
