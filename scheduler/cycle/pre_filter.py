"""What rules a unit out before any node is looked at."""

from muster_core.model.pod_lists import shapes_of
from muster_core.model.state import NO_MEMBERS, ClusterState
from muster_core.rpc.generated.queue_pb2 import Failure
from scheduler.cycle.outcome import Status
from scheduler.framework import Unit
from scheduler.framework.evaluator import Evaluator
from scheduler.placement.diagnosis import diagnose


def run_pre_filters(unit: Unit, evaluator: Evaluator) -> Status | None:
    snapshot = evaluator.snapshot
    if unit.group is not None and (message := _disagreement(unit, snapshot.state)):
        return Status(Failure.ERROR, message)
    plugins, (shape, *others) = evaluator.plugins, shapes_of(unit.pods)
    asked = plugins.pre_filters if others else plugins.pod_pre_filters(shape)
    for plugin in plugins.pre_filters:
        if verdict := plugin.pre_filter_unit(unit, snapshot):
            return Status(Failure.UNSCHEDULABLE, verdict, plugin.wake_on, [plugin.name])
        if plugin not in asked:
            continue
        for pod in unit.pods:
            if plugin.pre_filter(pod, snapshot):
                message = diagnose(pod, evaluator).message
                return Status(Failure.UNSCHEDULABLE, message, plugin.wake_on, [plugin.name])
    return None


def _disagreement(unit: Unit, state: ClusterState) -> str:
    """What the members must have in common and do not."""
    first = unit.pods[0].shape
    for key in state.subtree(unit.key):
        group, members = state.group(key), state.members.get(key, NO_MEMBERS)
        for shape in shapes_of(list(members) if members.placed else members.waiting_pods()):
            if shape.scheduler_name != first.scheduler_name:
                return _must_share("scheduler name", first.scheduler_name, shape.scheduler_name)
            if group is not None and group.priority is not None and group.priority != shape.priority:
                return _must_share("priority as the pod group's priority", shape.priority, group.priority)
            if group is not None and group.mixed_priorities:
                continue
            if shape.priority != first.priority:
                return _must_share("priority", first.priority, shape.priority)
            if shape.may_preempt != first.may_preempt:
                return _must_share("preemption policy", "PreemptLowerPriority", "Never")
    return ""


def _must_share(what: str, one: object, other: object) -> str:
    return f"all pods in a single pod group should have the same {what}, got {one} and {other}"
