"""The reasons for which a commit is refused. `recheck.py` decides them."""

from enum import StrEnum

from muster_core import guard_hits
from muster_core.model.errors import ApiError


class Guard(StrEnum):
    FENCED = "fenced"
    POD_GONE = "pod gone"
    DEPENDENCY = "dependency"
    SNAPSHOT_TOO_OLD = "snapshot too old"
    POD_CHANGED = "pod changed"
    NODE_CHANGED = "node changed"
    NODE_NOMINATED = "node nominated"
    NODE_TAKEN = "node taken"
    POD_RULES = "pod rules"
    BROKEN_TREE = "broken tree"
    GROUP_CHANGED = "group changed"
    GROUP_TAKEN = "group taken"
    MINIMUM = "minimum"
    ROOM = "room"
    PORTS = "ports"
    CLAIM = "claim"
    QUOTA = "quota"
    VICTIM_MOVED = "victim moved"
    VICTIM_PRIORITY = "victim priority"
    WHOLE_DISRUPTION = "whole disruption"
    NEEDLESS_ROLLBACK = "needless rollback"


class Refused(ApiError):
    """An error that also names the guard that raised it."""

    def __init__(self, guard: Guard, error: ApiError) -> None:
        super().__init__(error.code, error.reason, error.message, error.details)
        self.guard = guard
        guard_hits.hit(guard)


def stale(guard: Guard, why: str) -> Refused:
    """A conflict, which the scheduler answers by trying again on a newer snapshot."""
    return Refused(guard, ApiError(409, "Conflict", f"the plan is out of date: {why}"))
