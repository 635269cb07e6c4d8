"""A node's conditions, and the taints that follow from them."""

from muster_core.model.resources import Manifest

NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"

# By a condition's type and status: the key of its NoSchedule taint.
_TAINT_KEYS = {
    ("Ready", "False"): NOT_READY,
    ("Ready", "Unknown"): UNREACHABLE,
    ("MemoryPressure", "True"): "node.kubernetes.io/memory-pressure",
    ("DiskPressure", "True"): "node.kubernetes.io/disk-pressure",
    ("PIDPressure", "True"): "node.kubernetes.io/pid-pressure",
    ("NetworkUnavailable", "True"): "node.kubernetes.io/network-unavailable",
}


def ready_condition(node: Manifest) -> Manifest:
    """Empty until a kubelet or a user has reported one."""
    return next((item for item in _conditions(node) if item["type"] == "Ready"), {})


def taints_of(node: Manifest) -> list[Manifest]:
    return (node.get("spec") or {}).get("taints") or []


def with_no_schedule_taints(node: Manifest) -> list[Manifest]:
    """The node's taints, with exactly those of the conditions' NoSchedule taints that are called for."""
    states = ((item["type"], item["status"]) for item in _conditions(node))
    missing = dict.fromkeys(_TAINT_KEYS[state] for state in states if state in _TAINT_KEYS)
    kept = []
    for taint in taints_of(node):
        if taint["effect"] == "NoSchedule" and taint["key"] in _TAINT_KEYS.values():
            if taint["key"] not in missing:
                continue
            del missing[taint["key"]]
        kept.append(taint)
    return kept + [{"key": key, "effect": "NoSchedule"} for key in missing]


def eviction_taint_key(node: Manifest) -> str | None:
    """The key of the NoExecute taint that its Ready condition calls for."""
    return _TAINT_KEYS.get(("Ready", ready_condition(node).get("status", "")))


def is_eviction_taint(taint: Manifest) -> bool:
    return taint["effect"] == "NoExecute" and taint["key"] in (NOT_READY, UNREACHABLE)


def _conditions(node: Manifest) -> list[Manifest]:
    return (node.get("status") or {}).get("conditions") or []
