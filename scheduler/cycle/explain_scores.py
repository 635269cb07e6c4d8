"""Why a pod got its node, for `muster explain`. It changes nothing.

A cycle keeps no scores, which would slow every pod down. So they are computed again when someone asks,
in a trial that takes back what has happened since the pod was bound.
"""

import math
from collections.abc import Sequence
from functools import partial
from operator import eq
from typing import Any

import msgspec
import numpy as np

from muster_core.model.pod import Pod, decode_pod
from muster_core.model.quota.record import admission_of
from scheduler.cache.columns import Ints
from scheduler.cache.nominator import Viewer
from scheduler.cache.snapshot import Snapshot
from scheduler.cache.topology import pinned_domain
from scheduler.cycle.scheduler import Scheduler
from scheduler.framework import Nodes, Reads
from scheduler.placement.placer import Placer

_RUNNERS_UP = 3
_ABOVE_ALL = 2**63  # a priority


class Since(msgspec.Struct):
    """What has changed since a pod was bound."""

    arrived: list[str] = []  # the keys of pods
    left: list[str] = []  # pods as JSON
    added_nodes: list[str] = []
    changed_nodes: int = 0
    nominated: bool = False  # whether the pod went to its nominated node


class ScoresRequest(msgspec.Struct):
    pod: str
    since: Since | None = None  # None if that is not known


def explain_scores(request: ScoresRequest, scheduler: Scheduler) -> dict[str, Any] | None:
    """For a pod that this scheduler sees bound. None if it does not, or if the pod is not one of its own."""
    cache, snapshot, since = scheduler.cache, scheduler.cache.snapshot, request.since or Since()
    pod = cache.state.pods.get(request.pod)
    cycle = scheduler.cycles.get(pod.shape.scheduler_name) if pod else None
    if pod is None or cycle is None or pod.node not in cache.state.nodes:
        return None
    cache.nominator.show_to(Viewer("", _ABOVE_ALL, only_behind=()))
    peers = [one.node for one in cache.state.bound_under(pod.group)] if pod.group else []
    try:
        for key in (pod.key, *since.arrived, *cache.assumed):
            if key in snapshot.placed:
                snapshot.remove(key)
        for gone in (decode_pod(data.encode()) for data in since.left):
            if gone.key not in snapshot.placed and gone.node in snapshot.row_of:
                snapshot.add(gone, snapshot.row_of[gone.node])
        found = score_nodes(pod, pod.node, peers, cycle.placer, since.added_nodes)
    finally:
        snapshot.rollback(0)
    return found | {
        "asOf": "now" if request.since is None else "binding",
        "nominated": since.nominated,
        "changedNodes": since.changed_nodes,
        "hasClaims": pod.shape.has_claims,
    }


def score_nodes(
    pod: Pod, node: str, peers: Sequence[str], placer: Placer, without: Sequence[str] = ()
) -> dict[str, Any]:
    """The scores of `node` and of the best others, for a pod that is not in the snapshot.

    `peers` are the nodes of its gang.
    """
    evaluator, snapshot = placer.evaluator, placer.evaluator.snapshot
    own = snapshot.row_of[node]
    rows, domain = _domain(pod, [node, *peers], placer)
    rows = np.setdiff1d(rows, [snapshot.row_of[name] for name in without if name in snapshot.row_of])
    rows = _of_its_flavors(pod, rows, snapshot)
    feasible = evaluator.ranked_rows(pod, rows)[0]
    scored = np.union1d(feasible, [own])
    nodes, weights, scores = Nodes(snapshot, scored), {}, {}
    for plugin, weight in evaluator.plugins.scorers_reading(list(Reads), pod, snapshot):
        raw = plugin.score(pod, nodes)
        weights[plugin.name] = weight
        scores[plugin.name] = weight * (raw if plugin.reads is Reads.ROOM else plugin.normalize(raw))
    totals = sum(scores.values(), np.zeros(len(scored), np.int64))
    best_first = np.argsort(np.where(scored == own, -math.inf, -totals), kind="stable")
    return {
        "considered": len(rows),
        "feasible": len(feasible),
        "domain": domain or None,
        "fits": own in feasible,
        "weights": weights,
        "nodes": [
            {
                "node": snapshot.names[scored[index]],
                "total": int(totals[index]),
                "plugins": {name: int(column[index]) for name, column in scores.items()},
            }
            for index in best_first[: 1 + _RUNNERS_UP]
        ],
    }


def _of_its_flavors(pod: Pod, rows: Ints, snapshot: Snapshot) -> Ints:
    """A flavor's node labels bind a pod that was admitted under it, though they are not in its spec."""
    if (admission := admission_of(pod)) is not None:
        for flavor in admission.flavors.values():
            for key, value in snapshot.state.quotas.flavor(flavor).labels.items():
                rows = rows[Nodes(snapshot, rows).map_label(key, partial(eq, value))]
    return rows


def _domain(pod: Pod, nodes: Sequence[str], placer: Placer) -> tuple[Ints, str]:
    """The rows that the pod could choose from once its gang had a domain, and that domain's name."""
    snapshot, topology = placer.evaluator.snapshot, placer.topology
    group = snapshot.state.group(pod.group) if pod.group else None
    taken = [snapshot.row_of[name] for name in nodes if name in snapshot.row_of]
    for level in topology.levels_for(group.required_topology, group.preferred_topology) if group else ():
        domains = topology.domains(level)
        if level and (code := pinned_domain(domains, taken)):
            return domains.rows(code), topology.describe(level, code)
    return np.flatnonzero(snapshot.present), ""
