"""Work whose only obstacle goes in a way that the queue could easily miss."""

from muster.fuzz.stage import NODE_CPU, Stage, Story
from muster_core.config import Duration
from muster_core.rpc import faults
from muster_core.rpc.transport import QUEUE


def obstacle_goes_during_the_attempt(stage: Stage) -> None:
    dice, node = stage.dice, stage.node()
    delay, span = Duration(dice.one_of(0.4, 1)), Duration(5)
    # Each keeps the scheduler's verdict on its way, or its snapshot old, while the obstacle goes.
    lags: list[faults.Fault] = [
        faults.Delay(source="scheduler", target=QUEUE, delay=delay, duration=span),
        faults.LagWatch(target="scheduler", delay=delay, duration=span),
    ]
    stage.fault(-1, dice.choice(lags))
    stage.apply(0, *stage.work(2))
    gone_s = dice.uniform(0, delay)
    match dice.one_of("occupant", "occupant", "cordon", "no node"):
        case "occupant":
            occupant = stage.pod("occupant", NODE_CPU, on="node", terminationGracePeriodSeconds=0)
            stage.set_up(node, occupant)
            stage.delete(gone_s, occupant)
        case "cordon":
            node["spec"]["unschedulable"] = True
            stage.set_up(node)
            stage.patch(gone_s, node, {"spec": {"unschedulable": None}})
        case "no node":
            stage.apply(gone_s, node)


def obstacle_was_only_assumed(stage: Stage) -> None:
    """It is deleted before its bind, so no write ever shows it leaving the node."""
    first = stage.pod("first", NODE_CPU, priority=1)
    stage.set_up(stage.node())
    stage.slow_commits(1, for_s=4)
    stage.apply(0, first, *stage.work(2))
    stage.delete(stage.dice.uniform(0.1, 0.9), first)


RACES: list[Story] = [*2 * [obstacle_goes_during_the_attempt], *2 * [obstacle_was_only_assumed]]
