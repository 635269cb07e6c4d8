"""The extension points, and the code that runs the plugins of a profile."""

from muster_core.model.claims import Claim
from scheduler.framework.events import ClusterEvents, Wake
from scheduler.framework.interface import (
    MAX_SCORE,
    Bind,
    ClaimObjects,
    Commit,
    Filter,
    FollowPods,
    NamedNodes,
    Permit,
    Plugin,
    PreEnqueue,
    PreFilter,
    QueuedEntry,
    QueueSort,
    Reads,
    Rejection,
    Reserve,
    Score,
    TrackPods,
    scaled_to_max,
)
from scheduler.framework.nodes import ALL_ROWS, Nodes
from scheduler.framework.unit import Unit
from scheduler.framework.unit_interface import (
    Candidates,
    Handle,
    PlacementGenerate,
    PlacementScore,
    PostFilter,
    Preemption,
)

__all__ = [
    "ALL_ROWS",
    "MAX_SCORE",
    "Bind",
    "Candidates",
    "Claim",
    "ClaimObjects",
    "ClusterEvents",
    "Commit",
    "Filter",
    "FollowPods",
    "Handle",
    "NamedNodes",
    "Nodes",
    "Permit",
    "PlacementGenerate",
    "PlacementScore",
    "Plugin",
    "PostFilter",
    "PreEnqueue",
    "PreFilter",
    "Preemption",
    "QueueSort",
    "QueuedEntry",
    "Reads",
    "Rejection",
    "Reserve",
    "Score",
    "TrackPods",
    "Unit",
    "Wake",
    "scaled_to_max",
]
