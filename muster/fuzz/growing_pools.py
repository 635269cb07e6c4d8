"""Gangs that come and go on pools that grow and shrink, with times short enough for these to cross."""

from msgspec.structs import replace

from muster.experiments.load.gangs import Gangs, gang_manifests
from muster.experiments.scenario.format import Step
from muster.fuzz.dice import Dice
from muster.inputs.pool_layout import RACK
from muster_core.config import Autoscale, Duration, NodePool
from muster_core.model.node import ZONE

_GPU = "nvidia.com/gpu"
_ONE_SEED_IN = 20


def has_growing_pools(seed: int) -> bool:
    return seed % _ONE_SEED_IN == _ONE_SEED_IN - 3


def growing_pools(dice: Dice) -> list[NodePool]:
    """After a fixed one, whose node the faults can name."""
    pools = [NodePool(name="fixed", resources={_GPU: 2})]
    for name in ("small", "large")[: dice.one_of(1, 1, 2)]:
        most = dice.randint(2, 7)
        scale = Autoscale(
            min=dice.one_of(0, 0, 1),
            max=most,
            startup_takes=Duration(dice.one_of(0, 2, 8)),
            startup_jitter=Duration(dice.one_of(0, 0, 10)),
            startup_failure_rate=dice.one_of(0, 0, 0.3),
            idle_for=Duration(dice.one_of(0, 1, 2, 4)),
        )
        pools.append(
            NodePool(
                name=name,
                count=dice.randint(0, most),
                resources={_GPU: 2 * len(pools)},
                zones=dice.one_of(["a"], ["a", "b"]),
                nodes_per_rack=dice.one_of(2, 3),
                autoscale=scale,
            )
        )
    return pools


def gang_arrivals(dice: Dice, span_s: float) -> list[Step]:
    steps = []
    for index in range(dice.randint(6, 14)):
        size = dice.one_of(1, 1, 2, 3, 4, 6)
        gang = Gangs(
            name=f"j{index}",
            size=size,
            min_count=dice.randint(1, size) if dice.uses("elastic", 0.3) else None,
            requests={_GPU: dice.one_of(1, 2, 2)},
            priority=dice.one_of(0, 10) if dice.has("priorities") else None,
            run_for=Duration(dice.randint(1, 12)),
        )
        if dice.uses("topology", 0.5):
            key = dice.one_of(RACK, ZONE)
            gang = dice.one_of(replace(gang, required_topology=key), replace(gang, preferred_topology=key))
        at_s = Duration(round(dice.uniform(0, span_s), 1))
        steps.append(Step(at=at_s, apply=list(gang_manifests(gang, gang.name))))
    return steps
