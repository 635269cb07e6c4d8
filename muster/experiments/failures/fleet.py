"""What a cluster's health checks and repair crew do about crashes: events go in, and writes come out.

They mark a node as not ready, fail its pods, bring it back, and keep the spares. None of that needs
heartbeats or kubelets, so an outage costs a few writes however long it lasts.
"""

from collections import Counter, defaultdict

import msgspec

from muster.experiments.failures.settings import Failures, labels_of
from muster.experiments.load.pod_summary import pod_summary
from muster.experiments.load.trainer import SPARE
from muster_core.model import resources
from muster_core.model.node_conditions import is_eviction_taint, with_no_schedule_taints
from muster_core.model.pod import Progress
from muster_core.model.resources import Manifest
from muster_core.model.times import format_time
from muster_core.rpc import operations
from muster_core.rpc.faults import NODE_CRASHED
from muster_core.rpc.generated.apiserver_pb2 import Operation

_DOWN = {"type": "Ready", "status": "False", "reason": NODE_CRASHED, "message": "The node has crashed."}
_UP = {"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "The node has been repaired."}
_DEAD = msgspec.json.encode(
    {
        "phase": "Failed",
        "reason": NODE_CRASHED,
        "message": "The pod's node crashed.",
        "conditions": [{"type": "Ready", "status": "False", "reason": "PodFailed"}],
    }
)


class Fleet:
    def __init__(self, failures: Failures) -> None:
        self._failures = failures
        self._wanted = {group: rates.spares or 0 for group, rates in failures.groups().items()}
        self.nodes: dict[str, bytes] = {}
        self._groups: dict[str, str] = {}  # by node
        self._pods_on: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._node_of: dict[str, str] = {}
        self._spares: dict[str, set[str]] = {group: set() for group in self._wanted}
        self._marked: set[str] = set()  # known to be down
        self._marked_in: Counter[str] = Counter()  # by group
        self._stale: dict[str, bool] = {}  # nodes to write: whether their Ready condition changes too
        self._sent: dict[str, bool] = {}  # likewise, those of the last batch
        self._dead: dict[str, None] = {}  # pods to fail

    @property
    def has_writes(self) -> bool:
        return bool(self._stale or self._dead)

    def set_node(self, name: str, data: bytes) -> dict[str, str] | None:
        """Returns the labels of a node that is new."""
        self.nodes[name] = data
        if name in self._groups:
            return None
        labels = labels_of(msgspec.json.decode(data))
        self._groups[name] = self._failures.group_of(labels)
        return labels

    def remove_node(self, name: str) -> None:
        self._set_marked(name, False)
        self._spares[self._groups.pop(name)].discard(name)
        self._stale.pop(name, None)
        del self.nodes[name]

    def set_pod(self, key: str, data: bytes, deleted: bool, progress: Progress) -> None:
        node, phase, _, _ = pod_summary(data, progress)
        if deleted or phase in ("Succeeded", "Failed"):
            self._dead.pop(key, None)
            if (node := self._node_of.pop(key, "")) != "":
                del self._pods_on[node][key]
                self._offer(node)
        elif node and key not in self._node_of:
            self._node_of[key], self._pods_on[node][key] = node, None
            if node in (spares := self._spares[self._groups.get(node, "")]):
                spares.remove(node)
                self._stale.setdefault(node, False)

    def choose_spares(self) -> None:
        """The last nodes, which leaves the most racks whole."""
        for name in reversed(self.nodes):
            self._offer(name)

    def notice(self, node: str) -> None:
        self._set_marked(node, True)
        self._spares[self._groups[node]].discard(node)
        self._dead |= self._pods_on[node]

    def repair(self, node: str) -> None:
        self._dead |= self._pods_on[node]
        if node in self._marked:
            self._set_marked(node, False)
            group = self._groups[node]
            if len(self._spares[group]) < self._wanted[group]:
                self._spares[group].add(node)

    def node_writes(self, unix_s: float) -> list[Operation]:
        """Each is conditional. Tell `refused` of those that fail."""
        self._sent, self._stale = self._stale, {}
        return [self._patch(name, with_ready, unix_s) for name, with_ready in self._sent.items()]

    def refused(self, name: str) -> None:
        if name in self.nodes:
            self._stale[name] = self._stale.get(name, False) or self._sent[name]

    def pod_writes(self) -> list[Operation]:
        """A pod fails only once its node is tainted, or its replacement could be bound there."""
        keys = [key for key in self._dead if self._node_of[key] not in self._stale]
        for key in keys:
            del self._dead[key]
        return [operations.set_status(resources.PODS, key, _DEAD) for key in keys]

    def _set_marked(self, node: str, marked: bool) -> None:
        if marked != (node in self._marked):
            self._marked ^= {node}
            self._marked_in[self._groups[node]] += 1 if marked else -1
            self._stale[node] = True

    def _offer(self, node: str) -> None:
        """An empty node becomes a spare if the nodes under repair will not make up the number."""
        if (group := self._groups.get(node)) is None or self._pods_on[node] or node in self._marked:
            return
        if len(self._spares[group]) + self._marked_in[group] < self._wanted[group]:
            self._spares[group].add(node)
            self._stale.setdefault(node, False)

    def _patch(self, name: str, with_ready: bool, unix_s: float) -> Operation:
        node: Manifest = msgspec.json.decode(self.nodes[name])
        changes: Manifest = {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}}
        down = name in self._marked
        if with_ready:
            ready = (_DOWN if down else _UP) | {"lastTransitionTime": format_time(unix_s)}
            others = [one for one in node.get("status", {}).get("conditions") or () if one["type"] != "Ready"]
            node["status"] = changes["status"] = {"conditions": [*others, ready]}
        taints = [one for one in with_no_schedule_taints(node) if one["key"] != SPARE]
        if with_ready and not down:
            taints = [one for one in taints if not is_eviction_taint(one)]
        if name in self._spares[self._groups[name]]:
            taints.append({"key": SPARE, "effect": "NoSchedule"})
        return operations.patch(resources.NODES, name, changes | {"spec": {"taints": taints or None}})
