"""Which nodes have no work, and since when."""

from muster_core.model.json_search import mentioning
from muster_core.model.pod import Pod

_MIRROR = "kubernetes.io/config.mirror"
_mentions_daemon_set = mentioning("DaemonSet")


def comes_with_node(pod: Pod) -> bool:
    """Such a pod neither asks for a node nor keeps one."""
    if _MIRROR in pod.annotations:
        return True
    owners = pod.manifest()["metadata"].get("ownerReferences") if _mentions_daemon_set(pod.data) else None
    return any(owner.get("kind") == "DaemonSet" for owner in owners or ())


class IdleNodes:
    def __init__(self) -> None:
        self.since_s: dict[str, float] = {}  # by node, of those that are followed and idle
        self._followed: set[str] = set()
        self._work: dict[str, set[str]] = {}  # by node: the pods that hold room there, or are nominated to
        self._node_of: dict[str, str] = {}

    def follow(self, node: str, now_s: float) -> None:
        if node not in self._followed:
            self._followed.add(node)
            self.restart(node, now_s)

    def forget(self, node: str) -> None:
        self._followed.discard(node)
        self.since_s.pop(node, None)

    def has_work(self, node: str) -> bool:
        return node in self._work

    def restart(self, node: str, now_s: float) -> None:
        """Its idle time counts from now."""
        if node in self._followed and node not in self._work:
            self.since_s[node] = now_s

    def set_pod(self, key: str, pod: Pod | None, now_s: float) -> None:
        node = ""
        if not (pod is None or pod.finished or comes_with_node(pod)):
            node = pod.node or pod.nominated_node
        old = self._node_of.pop(key, "")
        if old and old != node:
            self._work[old].discard(key)
            if not self._work[old]:
                del self._work[old]
                self.restart(old, now_s)
        if node:
            self._node_of[key] = node
            self._work.setdefault(node, set()).add(key)
            self.since_s.pop(node, None)
