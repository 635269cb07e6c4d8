import numpy as np

from muster_core.model.pod import Pod
from scheduler.cache.columns import Ints
from scheduler.cache.snapshot import Snapshot
from scheduler.framework import MAX_SCORE, Nodes, Reads, Score

_MIN_BYTES = 23 * 2**20
_MAX_BYTES_PER_CONTAINER = 1000 * 2**20


class ImageLocality(Score):
    """Prefers nodes that already have the pod's images, the more so the more widespread those are."""

    name = "ImageLocality"
    reads = Reads.NODES
    ignores_pod_rules = True

    def scores(self, pod: Pod, snapshot: Snapshot) -> bool:
        return any(_tagged(image) in snapshot.image_bytes for image in pod.shape.images)

    def score(self, pod: Pod, nodes: Nodes) -> Ints:
        snapshot = nodes.snapshot
        total = np.zeros(snapshot.size, np.int64)
        most = _MAX_BYTES_PER_CONTAINER * len(pod.shape.images)
        for image in pod.shape.images:
            if sizes := snapshot.image_bytes.get(_tagged(image)):
                size_bytes, rows = sizes[min(sizes)], list(sizes)  # the size as the first node reports it
                share = int(min(size_bytes, 2**50) * (len(rows) / int(snapshot.present.sum())))
                total[rows] = np.minimum(total[rows] + share, most)
        return MAX_SCORE * (np.clip(total[nodes.rows], _MIN_BYTES, most) - _MIN_BYTES) // (most - _MIN_BYTES)


def _tagged(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
