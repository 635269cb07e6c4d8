from collections.abc import Iterator

import numpy as np

from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.selectors import repels, tolerated
from muster_core.model.shape import Shape
from scheduler.cache.columns import Domains, Ints, Mask
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import MAX_SCORE, Filter, Nodes, Reads, Rejection, Score, Wake, scaled_to_max


class TaintToleration(Filter, Score):
    """Rejects nodes with an untolerated taint, and prefers those with few untolerated soft ones."""

    name = "TaintToleration"
    reads = Reads.NODES
    ignores_pod_rules = True
    wake_on = Wake.ROOM
    honours_taints = True

    def filters(self, pod: Pod, snapshot: Snapshot) -> bool:
        return len(_taint_sets(snapshot).names) > 1

    def filter(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        yield Rejection(repelled(pod.shape, nodes), "node(s) had untolerated taint(s)")

    def could_use(self, pod: Pod, node: Node) -> bool:
        return not repels(node.taints, pod.shape.tolerations)

    def scores(self, pod: Pod, snapshot: Snapshot) -> bool:
        return self.filters(pod, snapshot)

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        tolerations = pod.shape.tolerations
        return nodes.by_domain(
            _taint_sets(nodes.snapshot),
            lambda taints: sum(
                taint.effect == "PreferNoSchedule" and not tolerated(taint, tolerations)
                for taint in taints or ()
            ),
        )

    def normalize(self, scores: Ints) -> Ints:
        return np.subtract(MAX_SCORE, scaled_to_max(scores))


def repelled(shape: Shape, nodes: Nodes) -> Mask:
    return nodes.by_domain(
        _taint_sets(nodes.snapshot), lambda taints: repels(taints or (), shape.tolerations)
    )


def _taint_sets(snapshot: Snapshot) -> Domains:
    return snapshot.partition("taints", lambda node: node.taints or None)
