from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from muster_core.model.pod import Pod
from muster_core.model.selectors import matches
from muster_core.model.shape import PodTerm, Shape
from scheduler.cache.columns import NOMINATED, Counter, Ints, Mask, Term, terms_of
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import MAX_SCORE, ClusterEvents, Filter, Nodes, Reads, Rejection, Score, Wake
from scheduler.framework.capacity import UNLIMITED


class InterPodAffinity(Filter, Score):
    """The pod's affinity and anti-affinity to other pods, and theirs to it.

    A pod that is only nominated repels, but does not attract: it may never arrive.
    """

    name = "InterPodAffinity"
    reads = Reads.PODS
    wake_on = Wake.ROOM | Wake.PODS

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._hard_weight = int(args.get("hardPodAffinityWeight", 1))
        if not 0 <= self._hard_weight <= 100:
            raise ValueError(f"hardPodAffinityWeight: {self._hard_weight} is not from 0 to 100")
        self._ignore_existing = bool(args.get("ignorePreferredTermsOfExistingPods"))
        self._aimed: tuple[Any, list[Term]] = (None, [])

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        own = pod.shape.affinity or pod.shape.anti_affinity
        return bool(own) or any(term[0] == "anti-affinity" for term in self._aimed_at(pod, snapshot))

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        # A node gives only the first of the three reasons that applies.
        rejected = None
        if pod.shape.affinity:
            rejected = ~_attracted(pod, nodes)
            yield Rejection(rejected, "node(s) didn't match pod affinity rules")
        for mask, reason in self._repulsions(pod, nodes):
            yield Rejection(mask if rejected is None else mask & ~rejected, reason, resolvable=True)
            rejected = mask if rejected is None else mask | rejected

    def capacity(self, pod: Pod, nodes: Nodes) -> Ints:
        snapshot = nodes.snapshot
        capacity = np.full(snapshot.size, UNLIMITED)[nodes.rows]
        for term in pod.shape.anti_affinity:
            if _selects(term, pod.shape, pod.labels, snapshot):
                capacity[snapshot.label(term.topology_key).codes[nodes.rows] != 0] = 1
        for mask, _ in self._repulsions(pod, nodes):
            capacity[mask] = 0
        return capacity

    def could_block(self, other: Pod, pod: Pod) -> bool:
        return bool(other.shape.anti_affinity) or _any_matches(
            pod.shape.affinity + pod.shape.anti_affinity, other.labels
        )

    def could_help(self, pod: Pod, events: ClusterEvents) -> bool:
        own = pod.shape.affinity + pod.shape.anti_affinity
        if own and any(_any_matches(own, labels) for labels in events.moved_labels):
            return True
        return any(_any_matches(shape.anti_affinity, pod.labels) for shape in events.left_shapes)

    def scores(self, pod: Pod, snapshot: Snapshot) -> bool:
        if pod.shape.preferred_terms:
            return True
        return not self._ignore_existing and any(map(self._weight, self._aimed_at(pod, snapshot)))

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        snapshot = nodes.snapshot
        parts = [
            (weight, term, _selected((term,), snapshot, nominated=False))
            for weight, term in pod.shape.preferred_terms
        ]
        for aimed in self._aimed_at(pod, snapshot):
            if weight := self._weight(aimed):
                parts.append((weight, aimed[2], _owners(aimed, snapshot)))
        by_key: dict[str, Ints] = {}
        for weight, term, counter in parts:
            key = term.topology_key
            by_key[key] = weight * counter.per_domain(snapshot.label(key)) + by_key.get(key, 0)
        total: Any = 0
        for key, per_domain in by_key.items():
            per_domain[0] = 0
            total = total + per_domain[snapshot.label(key).codes[nodes.rows]]
        scores: Ints = total
        return scores

    def normalize(self, scores: Ints) -> Ints:
        least = int(scores.min())
        shares: Ints = (scores - least) / max(int(scores.max()) - least, 1)
        return (MAX_SCORE * shares).astype(np.int64)

    def _weight(self, term: Term) -> int:
        return self._hard_weight if term[0] == "affinity" else term[1]

    def _repulsions(self, pod: Pod, nodes: Nodes) -> Iterator[tuple[Mask, str]]:
        snapshot = nodes.snapshot
        own = [
            _occupied(term, _selected((term,), snapshot, nominated=True), nodes)
            for term in pod.shape.anti_affinity
        ]
        theirs = [
            _occupied(aimed[2], _owners(aimed, snapshot), nodes)
            for aimed in self._aimed_at(pod, snapshot)
            if aimed[0] == "anti-affinity"
        ]
        for masks, reason in (
            (own, "node(s) didn't match pod anti-affinity rules"),
            (theirs, "node(s) didn't satisfy existing pods anti-affinity rules"),
        ):
            if masks:
                yield masks[0] if len(masks) == 1 else np.logical_or.reduce(masks), reason

    def _aimed_at(self, pod: Pod, snapshot: Snapshot) -> list[Term]:
        """The placed pods' terms that select this pod."""
        key = (snapshot, snapshot.rules_epoch, pod.shape.namespace, snapshot.label_view(pod))
        if self._aimed[0] != key:
            self._aimed = (
                key,
                [
                    term
                    for term in snapshot.kinds.terms.matching(pod.labels)
                    if _selects(term[2], pod.shape, pod.labels, snapshot)
                ],
            )
        return self._aimed[1]


def _any_matches(terms: tuple[PodTerm, ...], labels: Mapping[str, str]) -> bool:
    """By labels alone, whatever the namespace."""
    return any(matches(term.selector, labels) for term in terms)


def _selects(term: PodTerm, shape: Shape, labels: Mapping[str, str], snapshot: Snapshot) -> bool:
    return term.selects(shape.namespace, labels, snapshot.state.namespace_labels.get(shape.namespace, {}))


def _selected(terms: tuple[PodTerm, ...], snapshot: Snapshot, *, nominated: bool) -> Counter:
    """The placed pods that all of the terms select."""
    return snapshot.selector_counter(
        ("selected", terms, nominated),
        lambda kind: (
            (nominated or kind.presence != NOMINATED)
            and all(_selects(term, kind.shape, kind.labels, snapshot) for term in terms)
        ),
        terms[0].selector,
    )


def _owners(term: Term, snapshot: Snapshot) -> Counter:
    nominated = term[0] == "anti-affinity"
    return snapshot.counter(
        ("owners", term),
        lambda kind: terms_of(kind.shape).count(term) if nominated or kind.presence != NOMINATED else 0,
        [term],
    )


def _occupied(term: PodTerm, counter: Counter, nodes: Nodes) -> Mask:
    """The nodes whose domain holds a counted pod."""
    label = nodes.snapshot.label(term.topology_key)
    mask: Mask
    if label.are_single_rows:
        mask = (counter.per_node[nodes.rows] > 0) & ~label.outside[nodes.rows]
    else:
        occupied = counter.per_domain(label) > 0
        occupied[0] = False
        mask = occupied[label.codes[nodes.rows]]
    return mask


def starts_anywhere(pod: Pod, snapshot: Snapshot) -> bool:
    """The first of a set of pods that attract each other may go anywhere that has the labels."""
    terms = pod.shape.affinity
    counter = _selected(terms, snapshot, nominated=False)
    if any(counter.per_domain(snapshot.label(term.topology_key))[1:].any() for term in terms):
        return False
    return all(_selects(term, pod.shape, pod.labels, snapshot) for term in terms)


def _attracted(pod: Pod, nodes: Nodes) -> Mask:
    snapshot, terms = nodes.snapshot, pod.shape.affinity
    counter = _selected(terms, snapshot, nominated=False)
    labels = [snapshot.label(term.topology_key) for term in terms]
    if starts_anywhere(pod, snapshot):
        masks = [label.codes[nodes.rows] != 0 for label in labels]
    else:
        masks = [_occupied(term, counter, nodes) for term in terms]
    attracted: Mask = masks[0] if len(masks) == 1 else np.logical_and.reduce(masks)
    return attracted
