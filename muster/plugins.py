"""Everything that a scheduler plugin needs to import. docs/plugins.md is the guide."""

from muster_core.model.pod import Pod
from scheduler.cache.columns import Ints
from scheduler.framework.interface import (
    Bind,
    Candidates,
    Filter,
    Nodes,
    Permit,
    PlacementGenerate,
    PlacementScore,
    PostFilter,
    PreEnqueue,
    PreFilter,
    QueuedEntry,
    QueueSort,
    Reads,
    Rejection,
    Reserve,
    Score,
)
from scheduler.framework.wake import Wake

__all__ = [
    "Bind",
    "Candidates",
    "Filter",
    "Ints",
    "Nodes",
    "Permit",
    "PlacementGenerate",
    "PlacementScore",
    "Pod",
    "PostFilter",
    "PreEnqueue",
    "PreFilter",
    "QueueSort",
    "QueuedEntry",
    "Reads",
    "Rejection",
    "Reserve",
    "Score",
    "Wake",
]
