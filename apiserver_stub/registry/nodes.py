"""What the registry adds to a user's write of a Node, in place of the kubelet that would report it."""

from muster_core.model.node_conditions import ready_condition, taints_of, with_no_schedule_taints
from muster_core.model.resources import Manifest


def tainted_by_conditions(node: Manifest) -> Manifest:
    """Adds the missing taints at once, since a pod could be bound before the controller has seen the node."""
    present = taints_of(node)
    missing = [taint for taint in with_no_schedule_taints(node) if taint not in present]
    return node | {"spec": node["spec"] | {"taints": present + missing}} if missing else node


def completed_status_patch(node: Manifest, changes: Manifest) -> Manifest:
    """Other conditions leave Ready as it is, and an allocatable amount that was all of capacity stays so."""
    status, completed = node["status"], dict(changes)
    conditions, ready = changes.get("conditions"), ready_condition(node)
    if ready and conditions and isinstance(conditions, list) and not any(map(_is_ready, conditions)):
        completed["conditions"] = [*conditions, ready]
    if isinstance(changes.get("capacity"), dict) and "allocatable" not in changes:
        capacity, allocatable = status.get("capacity", {}), status.get("allocatable", {})
        completed["allocatable"] = {
            name: amount
            for name, amount in changes["capacity"].items()
            if allocatable.get(name) == capacity.get(name)
        }
    return completed


def _is_ready(condition: object) -> bool:
    return isinstance(condition, dict) and condition.get("type") == "Ready"
