"""What the time that jobs held went on."""

from collections.abc import Iterable
from typing import Any

from muster.experiments.results.records import JobRecord

PARTS = ("useful", "slowdown", "checkpoints", "lost", "restarts", "waiting")


def held_time(jobs: Iterable[JobRecord], unit: int) -> dict[str, Any]:
    """In resource-hours. `waiting` is the rest: for a failure to be noticed, for members, or to stop."""
    held, interruptions, parts = 0.0, 0, dict.fromkeys(PARTS, 0.0)
    for job in jobs:
        held += job.held
        interruptions += job.interruptions
        parts["useful"] += job.useful
        parts["slowdown"] += job.slowdown
        parts["checkpoints"] += job.checkpoints
        parts["lost"] += job.lost + job.spoiled
        parts["restarts"] += job.restarts
    parts["waiting"] = held - sum(parts.values())
    hours = {name: round(max(seconds, 0.0) / unit / 3600, 6) for name, seconds in parts.items()}
    return {
        "goodput": round(min(max(parts["useful"] / held, 0.0), 1.0), 6) if held > 1e-4 else None,
        "hours": round(held / unit / 3600, 6),
        "parts": hours,
        "interruptions": interruptions,
    }
