from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.selectors import NodeTerm, Requirement
from muster_core.model.shape import Shape, compile_shape
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import Filter, NamedNodes, Nodes, Reads, Rejection, Score, Wake, scaled_to_max


class NodeAffinity(Filter, Score):
    """The node selector, and required and preferred node affinity."""

    name = "NodeAffinity"
    reads = Reads.NODES
    ignores_pod_rules = True
    wake_on = Wake.ROOM

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._added = compile_shape("", {"affinity": {"nodeAffinity": args.get("addedAffinity")}})

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        if self._added.node_terms is not None:
            yield Rejection(
                ~selected(self._added, nodes), "node(s) didn't match scheduler-enforced node affinity"
            )
        if pod.shape.node_selector or pod.shape.node_terms is not None:
            yield Rejection(~selected(pod.shape, nodes), "node(s) didn't match Pod's node affinity/selector")

    def could_use(self, pod: Pod, node: Node) -> bool:
        return pod.shape.selects_node(node)

    def named_nodes(self, pod: Pod) -> NamedNodes | None:
        """If every term names some. kube-scheduler filters no others."""
        names: set[str] = set()
        for term in pod.shape.node_terms or ():
            lists = [set(field.values) for field in term.fields if field.operator == "In"]
            if not lists:
                return None
            names |= set.intersection(*lists)
        return NamedNodes(names, "pod affinity terms conflict") if pod.shape.node_terms else None

    def scores(self, pod: Pod, snapshot: Snapshot) -> bool:
        return bool(pod.shape.preferred_node_terms or self._added.preferred_node_terms)

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        terms = pod.shape.preferred_node_terms + self._added.preferred_node_terms
        scores: Ints = np.sum([weight * term_mask(term, nodes.snapshot) for weight, term in terms], axis=0)
        return scores[nodes.rows]

    def normalize(self, scores: Ints) -> Ints:
        return scaled_to_max(scores)


def selected(shape: Shape, nodes: Nodes) -> Mask:
    snapshot = nodes.snapshot
    mask = np.ones(snapshot.size, bool)
    for requirement in shape.node_selector:
        mask &= _label_mask(requirement, snapshot)
    if shape.node_terms is not None:
        any_term = np.zeros(snapshot.size, bool)
        for term in shape.node_terms:
            any_term |= term_mask(term, snapshot)
        mask &= any_term
    return mask[nodes.rows]


def term_mask(term: NodeTerm, snapshot: Snapshot) -> Mask:
    mask = np.full(snapshot.size, bool(term.labels or term.fields))
    for requirement in term.labels:
        mask &= _label_mask(requirement, snapshot)
    for field in term.fields:
        named = np.zeros(snapshot.size, bool)
        named[[snapshot.row_of[name] for name in field.values if name in snapshot.row_of]] = True
        mask &= named if field.operator == "In" else ~named
    return mask


def _label_mask(requirement: Requirement, snapshot: Snapshot) -> Mask:
    if requirement.operator not in ("In", "NotIn"):
        return snapshot.memo(
            requirement, lambda: Nodes(snapshot).map_label(requirement.key, requirement.accepts)
        )
    # Looked up by value, because a label such as the hostname has as many values as there are nodes.
    label = snapshot.label(requirement.key)
    listed = np.zeros(len(label.names), bool)
    listed[[code for value in requirement.values if (code := label.code_of(value))]] = True
    return (listed if requirement.operator == "In" else ~listed)[label.codes]
