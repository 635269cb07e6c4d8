"""Short stories that each aim at one guard. Random load and faults would seldom get their timing right.

A race does harm if its guard is missing, and none otherwise.
"""

from muster.fuzz.dice import Dice
from muster.fuzz.races import commits, wake_ups
from muster.fuzz.stage import Stage
from muster_core.config import ClusterConfig


def races(dice: Dice, config: ClusterConfig, times_s: list[float]) -> list[Stage]:
    """A different race at each of these times, out of those that the settings allow."""
    possible = [*commits.possible(config), *wake_ups.RACES]
    stages = [Stage(dice, config, f"race{index}", at_s) for index, at_s in enumerate(times_s)]
    for stage, race in zip(stages, dice.sample(possible, len(stages)), strict=True):
        race(stage)
    return stages
