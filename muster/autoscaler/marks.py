"""The autoscaler keeps its state in Node objects, so a restart loses nothing but the idle times."""

import math
from contextlib import suppress
from copy import deepcopy

from muster_core.model import resources
from muster_core.model.node_conditions import taints_of
from muster_core.model.resources import Manifest
from muster_core.model.times import format_time, parse_time
from muster_core.rpc import operations
from muster_core.rpc.generated.apiserver_pb2 import Operation

STARTING = "muster/starting"  # a taint
LEAVING = "ToBeDeletedByClusterAutoscaler"  # a taint

_STARTS_AT = "muster/starts-at"
_STARTED_FOR = "muster/started-for"
_KEEP = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def has_taint(node: Manifest, key: str) -> bool:
    return any(taint["key"] == key for taint in taints_of(node))


def as_starting(node: Manifest, starts_at_s: float, unit_key: str) -> Manifest:
    """It has room for no pod, which also keeps off those that tolerate every taint."""
    node = deepcopy(node)
    notes = {_STARTS_AT: format_time(math.ceil(starts_at_s))} | ({_STARTED_FOR: unit_key} if unit_key else {})
    node["metadata"]["annotations"] = _annotations(node) | notes
    node["spec"]["taints"] = [*taints_of(node), {"key": STARTING, "effect": "NoSchedule"}]
    node["status"]["allocatable"]["pods"] = "0"
    return node


def as_started(node: Manifest) -> Manifest:
    status = node.get("status") or {}
    return node | {
        "spec": (node.get("spec") or {}) | {"taints": _without(node, STARTING)},
        "status": status | {"allocatable": (status.get("allocatable") or {}) | _pod_room(node)},
    }


def starts_at_s(node: Manifest) -> float:
    with suppress(ValueError):  # A user may have edited it.
        return parse_time(_annotations(node).get(_STARTS_AT, ""))
    return 0.0


def started_for(node: Manifest) -> str:
    return _annotations(node).get(_STARTED_FOR, "")


def is_kept(node: Manifest) -> bool:
    return _annotations(node).get(_KEEP) == "true"


def finish_starting(node: Manifest) -> Operation:
    """The next of two writes: the status, then the taint."""
    metadata, room = node["metadata"], _pod_room(node)
    if not room.items() <= ((node.get("status") or {}).get("allocatable") or {}).items():
        status = {"allocatable": as_started(node)["status"]["allocatable"]}
        return operations.set_status(resources.NODES, metadata["name"], status, metadata["uid"])
    return set_taint(node, STARTING, present=False)


def set_taint(node: Manifest, key: str, *, present: bool) -> Operation:
    metadata = node["metadata"]
    taints = _without(node, key) + ([{"key": key, "effect": "NoSchedule"}] if present else [])
    changes = {
        "metadata": {"resourceVersion": metadata["resourceVersion"]},
        "spec": {"taints": taints or None},
    }
    return operations.patch(resources.NODES, metadata["name"], changes, metadata["uid"])


def remove(node: Manifest) -> Operation:
    """An earlier write may still be on its way to take the node's taint off."""
    return operations.delete_unchanged(resources.NODES, node)


def _annotations(node: Manifest) -> dict[str, str]:
    return node["metadata"].get("annotations") or {}


def _without(node: Manifest, key: str) -> list[Manifest]:
    return [taint for taint in taints_of(node) if taint["key"] != key]


def _pod_room(node: Manifest) -> Manifest:
    capacity = (node.get("status") or {}).get("capacity") or {}
    return {"pods": capacity["pods"]} if "pods" in capacity else {}
