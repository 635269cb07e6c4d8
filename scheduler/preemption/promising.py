"""Where evictions look cheapest, for all nodes at once. Only those nodes are then examined pod by pod."""

from collections.abc import Iterator

import numpy as np

from muster_core.model.pod import Pod
from scheduler.cache.columns import RUNNING, TERMINATING, Ints, Mask, Presence
from scheduler.cache.kinds import requesting
from scheduler.cache.snapshot import Snapshot

_MAX_TIERS = 8


def promising_rows(pod: Pod, snapshot: Snapshot, resolvable: Mask) -> Iterator[tuple[int, Ints]]:
    """Each priority, from the lowest, with the rows where evicting up to it first frees enough."""
    tiers = sorted(priority for priority in snapshot.priorities if priority < pod.shape.priority)
    if len(tiers) > _MAX_TIERS:
        tiers = [*tiers[: _MAX_TIERS - 1], tiers[-1]]

    for tier in tiers:
        enough, share = resolvable.copy(), np.zeros(snapshot.size)
        for resource, amount in pod.shape.requests.items():
            short = amount + snapshot.requested(resource) - snapshot.allocatable(resource)
            leaving, running = (
                _used_by(snapshot, resource, tier, presence) for presence in (TERMINATING, RUNNING)
            )
            enough &= short <= leaving + running
            share = np.maximum(share, (short - leaving) / np.maximum(running, 1))
        rows = np.flatnonzero(enough)
        victims = (share * _used_by(snapshot, "pods", tier, RUNNING))[rows]  # an estimate
        if len(rows):
            yield tier, rows[np.argsort(victims, kind="stable")]
        resolvable = resolvable & ~enough


def _used_by(snapshot: Snapshot, resource: str, tier: int, presence: Presence) -> Ints:
    return snapshot.counter(
        ("used", resource, tier, presence),
        lambda kind: (
            kind.shape.requests.get(resource, 0)
            if kind.presence == presence and kind.shape.priority <= tier
            else 0
        ),
        requesting(resource),
    ).per_node
