"""Marks nodes that miss their heartbeats as unreachable, and heals them when they return.

Silence is measured in the controller's own heartbeats, as they come back through its watch. While the API
server is away or the watch is stalled none come back, so no node is blamed for the controller's deafness.
"""

import msgspec

from muster.controllers.controller import Controller
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.json_search import mentioning
from muster_core.model.pod import decode_pod
from muster_core.model.resources import Manifest, shard_of
from muster_core.model.times import format_time
from muster_core.rpc import heartbeats, operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change
from muster_core.rpc.transport import CONTROLLERS

UNREACHABLE = "node.kubernetes.io/unreachable"

_TICKS_OF_GRACE = 8
_CLOCK = ""  # the key of the controller's own heartbeat
_OWN_LEASE = f"{heartbeats.NAMESPACE}/{CONTROLLERS}"
# The message tells a node that this controller gave up on from one that was created as not ready.
_GAVE_UP = "The node agent stopped reporting this node."
_NODE_LOST = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "message": _GAVE_UP}
_NODE_BACK = {
    "type": "Ready",
    "status": "True",
    "reason": "KubeletReady",
    "message": "kubelet is posting ready status",
}
_POD_LOST = {"type": "Ready", "status": "False", "reason": "NodeNotReady"}
_POD_BACK = {"type": "Ready", "status": "True", "reason": "NodeReady"}
_mentions_not_ready = mentioning("NodeNotReady")
_mentions_giving_up = mentioning(_GAVE_UP)
_mentions_unreachable = mentioning(UNREACHABLE)


class NodeLifecycle(Controller):
    """Its keys are node names."""

    watches = (resources.LEASES, resources.NODES, resources.PODS)

    def __init__(self, view: View, config: ClusterConfig) -> None:
        super().__init__(view, config)
        settings = config.node_lifecycle
        self._periodic = settings.heartbeat_interval > 0
        self._tick_s = max(settings.grace_period, 2 * settings.heartbeat_interval, 0.1) / _TICKS_OF_GRACE
        self._agents = {
            f"{heartbeats.NAMESPACE}/nodeagent-{index}": index for index in range(config.node_agents)
        }
        self._ticks = 0
        self._next_tick_s = 0.0
        self._heard = [0] * config.node_agents  # the tick of each agent's last heartbeat
        self._silent: list[dict[str, int]] = [{} for _ in self._heard]  # since which tick, by agent and node
        # The first list may hold the Lease of an agent that is long dead, and that must heal nothing.
        self._listed = False
        self._proven = [not self._periodic] * config.node_agents
        self.mark(_CLOCK)

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == resources.PODS:
            for _, _, data, _ in changes:
                if _mentions_not_ready(data):
                    self.mark(decode_pod(data).node)
            return
        for _, key, data, deleted in changes:
            if resource == resources.NODES:
                if deleted or _mentions_giving_up(data) or _mentions_unreachable(data) or self._lost(key):
                    self.mark(key)
            elif key == _OWN_LEASE and not deleted:
                self._tick()
            elif key in self._agents and not deleted:
                self._hear(self._agents[key], heartbeats.silent_nodes(msgspec.json.decode(data)))

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        self._listed = True
        if key == _CLOCK:
            return self._beat(now_s)
        if (node := self.view.get(resources.NODES, key)) is None:
            return []
        conditions = (node.get("status") or {}).get("conditions") or ()
        ready: Manifest = next((item for item in conditions if item.get("type") == "Ready"), {})
        given_up = ready.get("message") == _GAVE_UP
        if self._lost(key):
            return self._consequences(node, True, now_s) if given_up else [_set_ready(node, _NODE_LOST)]
        if ready.get("status") == "True":
            # Writes that were on their way when the node came back may have landed since.
            return self._consequences(node, False, now_s)
        agent = shard_of(key, len(self._heard))
        if given_up and self._proven[agent] and key not in self._silent[agent]:
            return self._consequences(node, False, now_s) or [_set_ready(node, _NODE_BACK)]
        return []

    def _beat(self, now_s: float) -> list[Operation]:
        if not self._periodic and all(
            self._expired(since) for nodes in self._silent for since in nodes.values()
        ):
            return []
        if now_s >= self._next_tick_s:
            self._next_tick_s = now_s + self._tick_s
        self.mark_at(_CLOCK, self._next_tick_s)
        return [heartbeats.renewal(CONTROLLERS, self._next_tick_s - self._tick_s)]

    def _tick(self) -> None:
        self._ticks += 1
        just_expired = self._ticks - _TICKS_OF_GRACE - 1
        for agent, heard in enumerate(self._heard):
            if self._periodic and heard == just_expired:
                self._mark_nodes_of(agent)
            for name, since in self._silent[agent].items():
                if since == just_expired:
                    self.mark(name)

    def _hear(self, agent: int, silent: list[str]) -> None:
        if self._listed and (
            not self._proven[agent] or (self._periodic and self._expired(self._heard[agent]))
        ):
            self._proven[agent] = True
            self._mark_nodes_of(agent)
        before = self._silent[agent]
        self._heard[agent] = self._ticks
        self._silent[agent] = {name: before.get(name, self._ticks) for name in silent}
        for name in before:
            if name not in self._silent[agent]:
                self.mark(name)
        if not self._periodic:
            self.mark(_CLOCK)

    def _mark_nodes_of(self, agent: int) -> None:
        for name, data in self.view.objects[resources.NODES].items():
            if shard_of(name, len(self._heard)) == agent and (_mentions_giving_up(data) or self._lost(name)):
                self.mark(name)

    def _expired(self, tick: int) -> bool:
        return self._ticks - tick > _TICKS_OF_GRACE

    def _lost(self, name: str) -> bool:
        agent = shard_of(name, len(self._heard))
        if self._periodic and self._expired(self._heard[agent]):
            return True
        return self._expired(self._silent[agent].get(name, self._ticks))

    def _consequences(self, node: Manifest, lost: bool, now_s: float) -> list[Operation]:
        """The writes that bring the node's taints and its pods' readiness in line."""
        metadata = node["metadata"]
        writes = []
        taints = (node.get("spec") or {}).get("taints") or []
        others = [taint for taint in taints if taint["key"] != UNREACHABLE]
        if len(taints) - len(others) != (2 if lost else 0):
            if lost:
                others.append({"key": UNREACHABLE, "effect": "NoSchedule"})
                others.append({"key": UNREACHABLE, "effect": "NoExecute", "timeAdded": format_time(now_s)})
            changes = {
                "metadata": {"resourceVersion": metadata["resourceVersion"]},
                "spec": {"taints": others or None},
            }
            writes.append(operations.patch(resources.NODES, metadata["name"], changes, metadata["uid"]))
        for pod in self.view.pods_on(metadata["name"]):
            if (
                pod.phase == "Running"
                and ((pod.condition("Ready") or {}).get("reason") == "NodeNotReady") != lost
            ):
                status = {"conditions": [_POD_LOST if lost else _POD_BACK]}
                writes.append(operations.set_status(resources.PODS, pod.key, status, pod.uid))
        return writes


def _set_ready(node: Manifest, condition: Manifest) -> Operation:
    metadata = node["metadata"]
    return operations.set_status(
        resources.NODES, metadata["name"], {"conditions": [condition]}, metadata["uid"]
    )
