import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from muster_core.model.node import HOSTNAME, ZONE
from muster_core.model.pod import Pod
from muster_core.model.resources import POD_OWNERS, REPLICATION_CONTROLLERS
from muster_core.model.selectors import Selector, equality_selector, label_selector, matches
from muster_core.model.shape import Shape, Spread
from scheduler.cache.columns import RUNNING, Counter, Domains, Ints, least
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import MAX_SCORE, ClusterEvents, Filter, Nodes, Reads, Rejection, Score, Wake
from scheduler.plugins.node_affinity import selected
from scheduler.plugins.taint_toleration import repelled

_REASON = "node(s) didn't match pod topology spread constraints"
_SYSTEM_DEFAULTS = (Spread(HOSTNAME, 3, None, required=False), Spread(ZONE, 5, None, required=False))
_IGNORED = -1


class PodTopologySpread(Filter, Score):
    """Keeps the number of matching pods even across the domains of a label."""

    name = "PodTopologySpread"
    reads = Reads.PODS
    watches = tuple(POD_OWNERS)
    wake_on = Wake.ROOM | Wake.PODS | Wake.OBJECTS

    def __init__(self, args: Mapping[str, Any]) -> None:
        defaulting = args.get("defaultingType", "System")
        if defaulting not in ("System", "List"):
            raise ValueError(f"defaultingType: {defaulting!r} is not System or List")
        self._system = defaulting == "System"
        listed = tuple(map(Spread.parse, args.get("defaultConstraints") or ()))
        if self._system and listed:
            raise ValueError("defaultConstraints needs defaultingType: List")
        self._defaults = _SYSTEM_DEFAULTS if self._system else listed

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        return bool(self._constraints(pod, snapshot, required=True))

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        snapshot = nodes.snapshot
        constraints = self._constraints(pod, snapshot, required=True)
        keys = tuple(constraint.topology_key for constraint in constraints)
        passed: Any = True  # A node gives the reason of the first constraint that it fails.
        for constraint in constraints:
            domains, populated = _eligible(pod.shape, constraint, keys, snapshot)
            counts = _matching(pod.shape, constraint, snapshot).per_domain(domains)
            fewest = least(counts[populated]) if len(populated) >= constraint.min_domains else 0
            crowded = counts > fewest + constraint.max_skew - matches(constraint.selector, pod.labels)
            crowded[0] = False
            label = snapshot.label(constraint.topology_key)
            missing, skewed = label.outside[nodes.rows], crowded[label.codes[nodes.rows]]
            if len(constraints) > 1:
                missing, skewed = missing & passed, skewed & passed
                passed = passed & ~(missing | skewed)
            yield Rejection(missing, f"{_REASON} (missing required label)")
            yield Rejection(skewed, _REASON, resolvable=True)

    def could_block(self, other: Pod, pod: Pod) -> bool:
        return self._counts(pod, other.labels)

    def could_help(self, pod: Pod, events: ClusterEvents) -> bool:
        resource, _, key = pod.shape.owner.partition("/")
        if key in events.objects.get(resource, ()):
            return True
        return any(self._counts(pod, labels) for labels in events.moved_labels)

    def _counts(self, pod: Pod, labels: Mapping[str, str]) -> bool:
        """Whether a pod with these labels may count in one of the pod's required constraints."""
        if not pod.shape.spread:
            return any(constraint.required for constraint in self._defaults)
        return any(item.required and matches(item.selector, labels) for item in pod.shape.spread)

    def scores(self, pod: Pod, snapshot: Snapshot) -> bool:
        return bool(self._constraints(pod, snapshot, required=False))

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        snapshot = nodes.snapshot
        constraints = self._constraints(pod, snapshot, required=False)
        # Only the system's defaults put up with nodes that lack one of the labels.
        strict = bool(pod.shape.spread) or not self._system
        keys = tuple(constraint.topology_key for constraint in constraints) if strict else ()
        all_codes = [snapshot.label(constraint.topology_key).codes[nodes.rows] for constraint in constraints]
        scored = np.logical_and.reduce([codes != 0 for codes in all_codes]) if strict else None
        total = np.zeros(len(all_codes[0]))
        for constraint, codes in zip(constraints, all_codes, strict=True):
            matching = _matching(pod.shape, constraint, snapshot)
            in_play = codes if scored is None else codes[scored]
            if constraint.topology_key == HOSTNAME:
                costs = matching.per_node[nodes.rows] * math.log(len(in_play) + 2) + (constraint.max_skew - 1)
                total += costs if codes.all() else costs * (codes != 0)
            else:
                counts = matching.per_domain(_eligible(pod.shape, constraint, keys, snapshot)[0])
                seen = np.zeros(len(counts), bool)
                seen[in_play] = True
                costs = counts * math.log(np.count_nonzero(seen) + 2) + (constraint.max_skew - 1)
                costs[0] = 0
                total += costs[codes]
        scores = (total + 0.5).astype(np.int64)
        return scores if scored is None else np.where(scored, scores, _IGNORED)

    def normalize(self, scores: Ints) -> Ints:
        most, lowest = int(scores.max()), least(scores)
        if most <= 0:
            return np.where(scores != _IGNORED, MAX_SCORE, 0)
        if lowest == _IGNORED:
            scored = scores != _IGNORED
            return np.where(scored, self.normalize(np.where(scored, scores, most)), 0)
        normalized: Ints = (MAX_SCORE * (most + lowest) - MAX_SCORE * scores) // most
        return normalized

    def _constraints(self, pod: Pod, snapshot: Snapshot, *, required: bool) -> list[Spread]:
        if pod.shape.spread:
            return [constraint for constraint in pod.shape.spread if constraint.required == required]
        # The defaults spread the pods of the same Services and the same owner.
        selector = tuple(term for service in snapshot.state.services.selecting(pod) for term in service)
        if pod.shape.owner:
            selector += _owner_selector(pod.shape.owner, snapshot)
        return [
            item._replace(selector=selector)
            for item in self._defaults
            if selector and item.required == required
        ]


def _owner_selector(owner: str, snapshot: Snapshot) -> Selector:
    resource, _, key = owner.partition("/")
    given = (snapshot.objects(resource).get(key, {}).get("spec") or {}).get("selector")
    selector = equality_selector(given) if resource == REPLICATION_CONTROLLERS else label_selector(given)
    snapshot.read_labels(selector)
    return selector or ()


def _matching(shape: Shape, constraint: Spread, snapshot: Snapshot) -> Counter:
    namespace, selector = shape.namespace, constraint.selector or None  # An empty selector counts no pod.
    return snapshot.selector_counter(
        ("spread", namespace, selector),
        lambda kind: (
            kind.presence == RUNNING and kind.shape.namespace == namespace and matches(selector, kind.labels)
        ),
        selector,
    )


def _eligible(
    shape: Shape, constraint: Spread, keys: tuple[str, ...], snapshot: Snapshot
) -> tuple[Domains, Ints]:
    """The label's domains without the nodes whose pods do not count, and the codes that keep a node."""

    def build() -> tuple[Domains, Ints]:
        counted, nodes = snapshot.present.copy(), Nodes(snapshot)
        for key in keys:
            counted &= snapshot.label(key).codes != 0
        if constraint.honor_affinity:
            counted &= selected(shape, nodes)
        if constraint.honor_taints:
            counted &= ~repelled(shape, nodes)
        label = snapshot.label(constraint.topology_key)
        codes = label.codes * counted
        return Domains(codes, label.names), np.flatnonzero(np.bincount(codes)[1:]) + 1

    affinity = (shape.node_selector, shape.node_terms) if constraint.honor_affinity else None
    tolerations = shape.tolerations if constraint.honor_taints else None
    return snapshot.memo(("spread", constraint.topology_key, keys, affinity, tolerations), build)
