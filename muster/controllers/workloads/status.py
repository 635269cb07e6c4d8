"""Reading and writing a workload's status."""

from collections.abc import Mapping
from typing import Any

from muster_core.model.resources import Manifest
from muster_core.model.times import parse_time


def condition(kind: str, is_true: bool | None, reason: str = "", message: str = "") -> Manifest:
    """None removes the condition."""
    status = None if is_true is None else str(is_true)
    return {"type": kind, "status": status, "reason": reason, "message": message}


def true_condition(manifest: Manifest, *kinds: str) -> Manifest | None:
    conditions = (manifest.get("status") or {}).get("conditions") or ()
    return next(
        (item for item in conditions if item.get("type") in kinds and item.get("status") == "True"), None
    )


def after(time: str | None, seconds: int | None) -> float | None:
    """When a deadline or a time to live runs out. None if there is none."""
    return None if not time or seconds is None else parse_time(time) + seconds


def holds(stored: Mapping[str, Any], patch: Mapping[str, Any]) -> bool:
    """Whether a merge patch would change nothing."""
    return all(
        holds(stored.get(name) or {}, value) if isinstance(value, dict) else stored.get(name) == value
        for name, value in patch.items()
    )


def is_reported(stored: Manifest, status: Manifest) -> bool:
    """Whether writing the status would change nothing."""
    conditions = {item.get("type"): item for item in stored.get("conditions") or ()}
    return all(stored.get(name) == value for name, value in status.items() if name != "conditions") and all(
        item["type"] not in conditions
        if item["status"] is None
        else holds(conditions.get(item["type"], {}), item)
        for item in status.get("conditions", ())
    )
