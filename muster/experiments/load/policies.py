"""The policies that `--policy` names, as cluster settings."""

from typing import Any

from muster.inputs.documents import brief, nearest
from muster_core.model.errors import BadInput

BACKFILL = "backfill"

_POLICIES = {  # the queue's order, and the wait before a blocked gang reserves room
    "priority": ("priority", None),
    "fifo": ("fifo", None),
    "largest-first": ("largest-first", None),
    BACKFILL: ("priority", 0),
}


def policy_settings(name: str) -> dict[str, Any]:
    """Values by their path in cluster.yaml."""
    if name not in _POLICIES:
        raise BadInput(f"--policy: unknown policy {brief(name)}; {nearest(name, _POLICIES)}")
    order, reserve_after = _POLICIES[name]
    return {"queue.order": order, "scheduling.reserveAfter": reserve_after}
