"""Short stories about one node with one device."""

from muster.fuzz.dice import Dice
from muster.fuzz.objects import manifest_of
from muster.fuzz.stage import Stage
from muster_core.config import ClusterConfig, Duration
from muster_core.model import resources
from muster_core.model.resources import Manifest
from muster_core.rpc import faults

_BETWEEN_S = 30


class _OneDevice:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.node, self.driver = stage, stage.node(), stage.name("driver")
        selectors = [{"cel": {"expression": f'device.driver == "{self.driver}"'}}]
        self.device_class = manifest_of(resources.DEVICE_CLASSES, self.driver, spec={"selectors": selectors})
        pool = {"name": "pool", "generation": 1, "resourceSliceCount": 1}
        spec = {
            "driver": self.driver,
            "nodeName": stage.name("node"),
            "pool": pool,
            "devices": [{"name": "one"}],
        }
        self.slice = manifest_of(resources.RESOURCE_SLICES, self.driver, spec=spec)

    def set_up(self, *more: Manifest) -> None:
        self.stage.set_up(self.node, self.device_class, self.slice, *more)

    def claim(self, part: str) -> Manifest:
        spec = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": self.driver}}]}}
        return manifest_of(resources.RESOURCE_CLAIMS, self.stage.name(part), "default", spec=spec)

    def work(self, part: str, priority: int = 0) -> list[Manifest]:
        """A claim and its pod."""
        claims = [{"name": "device", "resourceClaimName": self.stage.name(part)}]
        return [self.claim(part), self.stage.pod(part, priority=priority, resourceClaims=claims)]


def device_is_withdrawn(one: _OneDevice) -> None:
    """While a plan for it is on its way."""
    stage = one.stage
    one.set_up()
    at_s = stage.hold_plan()
    stage.apply(0, *one.work("work"))
    stage.delete(at_s, one.slice)
    if stage.dice.chance(0.5):
        stage.apply(at_s, one.slice | {"spec": one.slice["spec"] | {"devices": [{"name": "another"}]}})


def device_comes_late(one: _OneDevice) -> None:
    first, last = one.stage.dice.sample([one.slice, one.device_class], 2)
    one.stage.set_up(one.node, first)
    one.stage.apply(0, *one.work("work"))
    one.stage.apply(20, last)  # after its leave to reserve, which brings one more attempt


def device_is_wanted_back(one: _OneDevice) -> None:
    one.set_up(*one.work("low"))
    one.stage.apply(1, *one.work("high", priority=100))


def claim_is_deleted_in_use(one: _OneDevice) -> None:
    claim, pod = one.work("work")
    one.set_up(claim, pod)
    one.stage.delete(2, claim)
    one.stage.apply(2, *one.work("next"))
    one.stage.delete(8, pod)


def node_goes_after_the_claim(one: _OneDevice) -> None:
    """Bound pod by pod, the claim is written and the bind is not."""
    one.set_up()
    one.stage.fault(0, faults.FailBinds(name=one.stage.name("work"), code=403, duration=Duration(2)))
    one.stage.apply(0, *one.work("work"))
    one.stage.patch(1, one.node, {"spec": {"unschedulable": True}})


def device_stories(dice: Dice, config: ClusterConfig, at_s: float) -> list[Stage]:
    stories = dice.sample([device_is_withdrawn, device_is_wanted_back, claim_is_deleted_in_use], 2)
    stories += [] if config.feature_gates.atomic_gang_bind else [node_goes_after_the_claim]
    stories += [device_comes_late] * dice.chance(0.5)  # last, so that nothing else wakes its pod
    stages = [
        Stage(dice, config, f"aside{index}", at_s + index * _BETWEEN_S) for index in range(len(stories))
    ]
    for story, stage in zip(stories, stages, strict=True):
        story(_OneDevice(stage))
    return stages
