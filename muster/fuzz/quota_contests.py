"""Short stories in which two or three teams want the same quota. Random load seldom makes them."""

from muster.fuzz.dice import Dice
from muster.fuzz.queue_stage import RECLAIMS, flavor, job, queued, quota, team
from muster.fuzz.races.quota import quota_is_lowered, quota_is_taken
from muster.fuzz.stage import NODE_CPU, Stage, Story
from muster_core.config import ClusterConfig
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import Manifest

_HALF = NODE_CPU // 2


def quota_contests(dice: Dice, config: ClusterConfig, times_s: list[float]) -> list[Stage]:
    """A different story at each of these times. A race comes last, since its fault excuses much."""
    stories: list[Story] = [owner_returns, owner_returns, borrowers_meet, borrower_outranks_an_owner]
    stories += [outsider_evicts_a_gang, first_flavor_has_no_room, nominees_node_changes]
    race = quota_is_taken if config.schedulers > 1 and dice.chance(0.7) else quota_is_lowered
    stages = [Stage(dice, config, f"quota{index}", at_s) for index, at_s in enumerate(times_s)]
    for stage, story in zip(stages, [*dice.sample(stories, len(stages) - 1), race], strict=True):
        story(stage)
    return stages


def _set_up(stage: Stage, *queues: Manifest) -> Manifest:
    """With as many CPUs as quota, or twice that. Returns the first node."""
    nodes = [stage.node(f"node-{index}") for index in range(stage.dice.one_of(1, 2))]
    stage.set_up(*nodes, flavor(stage), *queues)
    return nodes[0]


def owner_returns(stage: Stage) -> None:
    """The borrower's jobs differ in size, in priority, and in how long they take to stop."""
    dice = stage.dice
    _set_up(stage, *team(stage, "a", _HALF), *team(stage, "b", _HALF))
    for index, cpu in enumerate(dice.one_of((1, 1, 6), (1, 3, 4), (2, 2, 2, 2), (1, 2, 5))):
        size, slow_s = dice.one_of(1, cpu), dice.one_of(0, 1, 3)
        work = job(stage, f"b{index}", size, cpu // size, slow_s, priority=dice.one_of(index, index, 0))
        stage.apply(0, *queued(stage, "b", work))
    stage.apply(2, *queued(stage, "a", *stage.work(dice.one_of(2, _HALF))))
    stage.apply(2.5, *queued(stage, dice.one_of("a", "b"), stage.pod("filler")))


def borrowers_meet(stage: Stage) -> None:
    """Only one of them can run, and it must then be left in peace."""
    dice = stage.dice
    preemption = RECLAIMS | dice.one_of({}, {"borrowWithinCohort": {"policy": "LowerPriority"}})
    for index, part in enumerate("ab"):
        work = job(stage, part, 1, dice.one_of(5, 5, 6), stop_takes_s=1, priority=dice.one_of(0, 0, 1))
        stage.apply(index, *queued(stage, part, work))
    _set_up(stage, *(it for part in "ab" for it in team(stage, part, _HALF, preemption=preemption)))


def borrower_outranks_an_owner(stage: Stage) -> None:
    preemption = RECLAIMS | {"borrowWithinCohort": {"policy": "LowerPriority"}}
    _set_up(stage, *team(stage, "a", _HALF, preemption=preemption), *team(stage, "b", _HALF))
    for index in range(stage.dice.one_of(2, 3)):
        stage.apply(0, *queued(stage, "b", job(stage, f"b{index}", 1, 2)))
    stage.apply(2, *queued(stage, "a", stage.pod("urgent", stage.dice.one_of(5, 6), priority=9)))


def outsider_evicts_a_gang(stage: Stage) -> None:
    stage.set_up(stage.node(), flavor(stage), *team(stage, "a", NODE_CPU))
    stage.apply(0, *queued(stage, "a", job(stage, "gang", 4, 2, stage.dice.one_of(0, 2))))
    stage.apply(2, stage.pod("outsider", 2, priority=9))


def first_flavor_has_no_room(stage: Stage) -> None:
    parts = ("first", "second")
    nodes = [stage.node(part) for part in parts]
    flavors = [flavor(stage, part, nodeLabels={HOSTNAME: stage.name(part)}) for part in parts]
    tenant = stage.pod("tenant", NODE_CPU - 1, on="first")
    stage.set_up(*nodes, *flavors, tenant, *team(stage, "a", 0, **quota(stage, _HALF, parts)))
    stage.apply(0, *queued(stage, "a", *stage.work(2)))


def nominees_node_changes(stage: Stage) -> None:
    """While the victim is still stopping."""
    node = _set_up(stage, *team(stage, "a", _HALF), *team(stage, "b", _HALF))
    stage.apply(0, *queued(stage, "b", job(stage, "slow", 1, 6, stop_takes_s=25)))
    stage.apply(2, *queued(stage, "a", *stage.work(_HALF)))
    if stage.dice.chance(0.5):
        stage.patch(3, node, {"spec": {"unschedulable": True}})
    else:
        stage.apply(3, stage.pod("squatter", 6, priority=9))
