"""The autoscaler keeps each pool within its maximum, and removes no node that has work."""

from collections import Counter

from muster.checker.case import REACTION_S, Case
from muster.checker.history import Write
from muster.checker.objects import Node, Pod
from muster_core.model import resources

_POOL = "muster/pool"
_STARTING = "muster/starting"
_LEAVING = "ToBeDeletedByClusterAutoscaler"
_COME_WITH_NODES = (b'"DaemonSet"', b'"kubernetes.io/config.mirror"')


class Autoscaling:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._settings = {
            pool.name: pool.autoscale for pool in case.config.node_pools or () if pool.autoscale
        }
        self._sizes = Counter[str]()
        self._changed_by_others_s = -REACTION_S  # when anyone else last added or removed one of the nodes
        self._work: dict[str, str] = {}  # by pod key: its node

    def pod_written(self, write: Write, pod: Pod | None) -> None:
        if not self._settings:
            return
        if pod is None or not pod.occupies:
            self._work.pop(write.key, None)
        elif write.key not in self._work and not any(map(bytes(write.object).__contains__, _COME_WITH_NODES)):
            # One that comes in spite of the taint takes its chance, as with Kubernetes' autoscaler.
            node = self._case.world.nodes.get(pod.node)
            self._work[write.key] = "" if node is None or _has_taint(node, _LEAVING) else pod.node

    def node_written(self, write: Write, old: Node | None, new: Node | None) -> None:
        old_pool, new_pool = (node.labels.get(_POOL, "") if node else "" for node in (old, new))
        if old_pool == new_pool or not self._settings.keys() & {old_pool, new_pool}:
            return
        self._sizes.update({old_pool: -1, new_pool: 1})
        if not write.writer.startswith("controllers"):
            self._changed_by_others_s = write.time
        elif old is None:
            if (size := self._sizes[new_pool]) > (most := self._settings[new_pool].max):
                self._out_of_limits(
                    write, f"pool {new_pool} grew to {size} nodes, above its maximum of {most}"
                )
        elif new is None and not _has_taint(old, _STARTING):  # One that failed to start goes regardless.
            if working := next((key for key, node in self._work.items() if node == old.name), None):
                message = f"node {old.name} was removed while pod {working} was on it"
                subjects = (resources.NODES, old.name), (resources.PODS, working)
                self._case.report.violation("busy-node", message, *subjects)
            self._case.report.counts["idle nodes removed"] += 1

    def _out_of_limits(self, write: Write, message: str) -> None:
        """An order may have been made before another's change was seen, or been held up by a fault."""
        if self._case.clock.calm_for(self._changed_by_others_s, REACTION_S) <= write.time and (
            self._case.clock.is_calm(write.time - REACTION_S, write.time)
        ):
            self._case.report.violation("pool-maximum", message, (resources.NODES, write.key))


def _has_taint(node: Node, key: str) -> bool:
    return any(taint[0] == key for taint in node.taints)
