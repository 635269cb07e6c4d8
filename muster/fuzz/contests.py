"""Short stories in which a few pods want the same room, and the policy says who gets it.

On a whole cluster there is usually some other good choice, so a wrong one can seldom be proved.
"""

from muster.fuzz.dice import Dice
from muster.fuzz.objects import manifest_of
from muster.fuzz.stage import NODE_CPU, Stage
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import Manifest

_HALF, _QUARTER = NODE_CPU // 2, NODE_CPU // 4
_PRIORITIES = (0, 5, 10)
_PREEMPTOR = 20
_CRITICAL = 1000


def contests(dice: Dice, config: ClusterConfig, times_s: list[float]) -> list[Stage]:
    """A contest at each of these times."""
    kinds = 2 * [_line_for_a_node, _choice_of_victims, _wait_for_victims, _big_job_behind_small_ones]
    kinds += [_gang_loses_a_member, _narrow_domain_has_room, _extras_or_a_minimum, _room_for_many_equals]
    kinds += [_group_is_used_again, _line_for_a_port]
    stages = [Stage(dice, config, f"contest{index}", at_s) for index, at_s in enumerate(times_s)]
    for stage, contest in zip(stages, dice.sample(kinds, len(stages)), strict=True):
        contest(stage)
    return stages


def _annotated(manifest: Manifest, **annotations: object) -> Manifest:
    """With Muster's annotations, such as run_for."""
    named = {f"muster/{name.replace('_', '-')}": str(value) for name, value in annotations.items()}
    manifest["metadata"]["annotations"] = named
    return manifest


def _running_for(pod: Manifest, run_s: int) -> Manifest:
    return _annotated(pod, run_for=f"{run_s}s", expected_runtime=f"{run_s}s")


def _gang(stage: Stage, part: str, minimum: int, size: int, cpu: int, priority: int = 0) -> list[Manifest]:
    members = [stage.pod(f"{part}-{index}", cpu, group=part, priority=priority) for index in range(size)]
    return [stage.group(part, minimum, priority=priority), *members]


def _pod_or_gang(stage: Stage, part: str, cpu: int, priority: int) -> list[Manifest]:
    if stage.dice.chance(0.5):
        return [stage.pod(part, cpu, priority=priority)]
    return _gang(stage, part, 2, 2, cpu // 2, priority)


def _protect(stage: Stage, pod: Manifest) -> Manifest:
    spec = {"selector": {"matchLabels": pod["metadata"]["labels"]}, "maxUnavailable": 0}
    return manifest_of(resources.BUDGETS, pod["metadata"]["name"], "default", spec=spec)


def _with_port(pod: Manifest) -> Manifest:
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8000}]
    return pod


def _occupied_until(stage: Stage, free_at_s: float, cpu: int = NODE_CPU) -> None:
    occupant = stage.pod("occupant", cpu, on="node", priority=_CRITICAL, terminationGracePeriodSeconds=0)
    stage.set_up(stage.node(), _with_port(occupant))
    stage.delete(free_at_s, occupant)


def _line_for_a_node(stage: Stage) -> None:
    """When it comes free, one rival has waited, one is at the end of its backoff, and one is arriving."""
    dice = stage.dice
    _occupied_until(stage, 2.5)
    for at_s, priority in zip((0, 1.55, 2.5), dice.sample(_PRIORITIES, 3), strict=True):
        cpu = dice.one_of(_HALF, NODE_CPU, NODE_CPU)
        stage.apply(at_s, *_pod_or_gang(stage, f"rival{priority}", cpu, priority))


def _line_for_a_port(stage: Stage) -> None:
    """The queue keeps count of room but not of ports, so only a hint wakes the one that is backing off."""
    _occupied_until(stage, 2.5, cpu=1)
    stage.apply(1.55, _with_port(stage.pod("first", priority=stage.dice.one_of(5, 10))))
    stage.apply(2.5, _with_port(stage.pod("second", priority=stage.dice.choice(_PRIORITIES))))


def _extras_or_a_minimum(stage: Stage) -> None:
    _occupied_until(stage, 2.5)
    stage.apply(0, *_gang(stage, "elastic", stage.dice.randint(1, 2), 4, _QUARTER))
    stage.apply(stage.dice.one_of(0, 1), *_pod_or_gang(stage, "rival", _HALF, 0))


def _room_for_many_equals(stage: Stage) -> None:
    _occupied_until(stage, 2.5)
    stage.apply(0, *(stage.pod(f"equal{index}", _QUARTER, priority=5) for index in range(4)))
    stage.apply(0, stage.pod("lower", _QUARTER))


def _choice_of_victims(stage: Stage) -> None:
    dice = stage.dice
    for node in ("node", "other")[: dice.one_of(1, 1, 2)]:
        sizes = dice.one_of(4 * [_QUARTER], [_QUARTER, _QUARTER, _HALF])
        for index, cpu in enumerate(sizes):
            victim = stage.pod(f"{node}-{index}", cpu, on=node, priority=dice.choice(_PRIORITIES))
            stage.set_up(victim, *([_protect(stage, victim)] if dice.chance(0.25) else []))
        stage.set_up(stage.node(node))
    preemptor = _pod_or_gang(stage, "preemptor", dice.one_of(_QUARTER, _HALF), _PREEMPTOR)
    if len(preemptor) == 1:
        if dice.chance(0.5):  # With more than resources at stake, victims are chosen by other code.
            _with_port(preemptor[0])
        elif dice.chance(0.5):
            preemptor[0]["spec"]["preemptionPolicy"] = "Never"
    stage.apply(0, *preemptor)


def _wait_for_victims(stage: Stage) -> None:
    """Half of the room is free at once. The rest takes longer than the preemption's timeout."""
    dice, node = stage.dice, stage.node()
    slow = stage.pod("slow", _HALF, on="node", terminationGracePeriodSeconds=40)
    stage.set_up(node, stage.pod("quick", _HALF, on="node"), _annotated(slow, stop_takes="35s"))
    stage.apply(0, *_pod_or_gang(stage, "preemptor", NODE_CPU, _PREEMPTOR))
    stage.apply(dice.one_of(1, 3), stage.pod("filler", _HALF, priority=dice.one_of(0, _PREEMPTOR)))
    match dice.one_of("nothing", "nothing", "new node", "cordon", "higher priority"):
        case "new node":
            stage.apply(0.5, stage.node("other"))
        case "cordon":
            stage.patch(2, node, {"spec": {"unschedulable": True}})
        case "higher priority":
            stage.apply(2, stage.pod("critical", _HALF, priority=_CRITICAL))


def _big_job_behind_small_ones(stage: Stage) -> None:
    dice, priority = stage.dice, 10
    occupant = stage.pod("occupant", _HALF, on="node", priority=_CRITICAL)
    stage.set_up(stage.node(), _running_for(occupant, 35) if dice.chance(0.75) else occupant)
    stage.apply(0, *_pod_or_gang(stage, "big", NODE_CPU, priority))
    for index in range(2):
        small = stage.pod(f"small{index}", _QUARTER, priority=dice.one_of(0, priority))
        budgets = [_protect(stage, small)] if dice.chance(0.5) else []
        at_s = (stage.config.scheduling.reserve_after or 0) + 2 + 3 * index
        stage.apply(at_s, *budgets, _running_for(small, dice.one_of(4, 50, 50)))


def _gang_loses_a_member(stage: Stage) -> None:
    group, *members = _gang(stage, "gang", 2, 2, _HALF)
    group["spec"]["disruptionMode"] = {"all": {}}
    stage.set_up(stage.node(), group, *members)
    if stage.dice.chance(0.5):
        stage.delete(0, members[0])
    else:
        stage.apply(0, stage.pod("preemptor", _HALF, priority=_PREEMPTOR))


def _group_is_used_again(stage: Stage) -> None:
    """Its first pod has succeeded, and its second must wait."""
    group = manifest_of(resources.COSCHEDULING_GROUPS, stage.name("gang"), "default", spec={"minMember": 1})
    first, second = _running_for(stage.pod("first", _HALF), 1), stage.pod("second", NODE_CPU)
    for pod in (first, second):
        pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = stage.name("gang")
    occupant = stage.pod("occupant", _HALF, on="node", priority=_CRITICAL)
    stage.set_up(stage.node(), _running_for(occupant, 20), group, first)
    stage.apply(stage.dice.one_of(-1, 2), second)


def _narrow_domain_has_room(stage: Stage) -> None:
    group, *members = _gang(stage, "gang", 2, stage.dice.randint(2, 4), _QUARTER)
    stage.set_up(stage.node(), stage.node("other"))
    stage.apply(0, _annotated(group, preferred_topology=stage.dice.one_of("true", HOSTNAME)), *members)
