"""Work whose only obstacle goes while its first attempt is under way, so that a wake-up is easily lost."""

from muster.experiments.scenario.format import Patch, Step
from muster.fuzz.dice import Dice
from muster.fuzz.objects import address, manifest_of, policy
from muster_core.config import Duration
from muster_core.model import resources
from muster_core.model.node import HOSTNAME
from muster_core.model.resources import Manifest
from muster_core.rpc import faults
from muster_core.rpc.transport import QUEUE

# A node that nothing else can use: any later event on it would wake the work, and hide the loss.
_NODE = "aside"
_TAINT = {"key": _NODE, "effect": "NoSchedule"}


def near_miss(dice: Dice, at_s: float) -> list[Step]:
    size, delay = dice.one_of(1, 1, 2), Duration(dice.one_of(0.4, 1))
    room = {"cpu": "8", "memory": "8Gi", "pods": "110"}
    node = manifest_of(resources.NODES, _NODE, spec={"taints": [_TAINT]}, status={"capacity": room})
    node["metadata"]["labels"] = {HOSTNAME: _NODE}
    work = [_pod(f"{_NODE}-{index}", cpu=1) for index in range(size)]
    if size > 1:
        for pod in work:
            pod["spec"]["schedulingGroup"] = {"podGroupName": _NODE}
        work.append(
            manifest_of(resources.POD_GROUPS, _NODE, "default", spec={"schedulingPolicy": policy(size)})
        )
    arrival_s = at_s + 1
    obstacle, relief = _obstacle(dice, node, Duration(round(arrival_s + dice.uniform(0, delay), 3)))
    # Each keeps the scheduler's verdict on its way, or its snapshot old, while the obstacle goes.
    span = Duration(5)
    lags: list[faults.Fault] = [
        faults.Delay(source="scheduler", target=QUEUE, delay=delay, duration=span),
        faults.LagWatch(target="scheduler", delay=delay, duration=span),
    ]
    return [
        Step(at=Duration(at_s), fault=dice.choice(lags), apply=list(obstacle)),
        Step(at=Duration(arrival_s), apply=list(work)),
        relief,
    ]


def _obstacle(dice: Dice, node: Manifest, until: Duration) -> tuple[list[Manifest], Step]:
    """What to create at first, and the step that clears the way."""
    match dice.one_of("occupant", "occupant", "cordon", "no node"):
        case "occupant":
            occupant = _pod("occupant", cpu=8, nodeName=_NODE, terminationGracePeriodSeconds=0)
            return [node, occupant], Step(at=until, delete=[address(occupant)])
        case "cordon":
            node["spec"]["unschedulable"] = True
            uncordon = Patch(object=address(node), merge={"spec": {"unschedulable": None}})
            return [node], Step(at=until, patch=[uncordon])
    return [], Step(at=until, apply=[node])


def _pod(name: str, cpu: int, **spec: object) -> Manifest:
    container = {"name": "main", "image": "worker", "resources": {"requests": {"cpu": str(cpu)}}}
    spec |= {"containers": [container], "nodeSelector": {HOSTNAME: _NODE}, "tolerations": [_TAINT]}
    return manifest_of(resources.PODS, name, "default", spec=spec)
