"""Marks nodes that miss their heartbeats, heals them when they return, and taints nodes by their conditions.

Silence is measured in the controller's own heartbeats, as they come back through its watch. While the API
server is away or the watch is stalled none come back, so no node is blamed for the controller's deafness.
"""

import math

import msgspec

from muster.controllers.controller import Controller
from muster.controllers.eviction_pace import EvictionPace
from muster.controllers.view import View
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.json_search import mentioning
from muster_core.model.node_conditions import (
    eviction_taint_key,
    is_eviction_taint,
    ready_condition,
    taints_of,
    with_no_schedule_taints,
)
from muster_core.model.pod import decode_pod
from muster_core.model.resources import Manifest, shard_of
from muster_core.model.times import format_time
from muster_core.rpc import heartbeats, operations
from muster_core.rpc.generated.apiserver_pb2 import Operation
from muster_core.rpc.informer import Change
from muster_core.rpc.transport import CONTROLLERS

_TICKS_OF_GRACE = 8
_TICKS_OF_A_MISSED_BEAT = _TICKS_OF_GRACE // 2 + 1  # the grace period is at least two heartbeats
_CLOCK = ""  # the key of the controller's own heartbeat
_EVICTIONS = "/evictions"  # the key of the turns that nodes take to lose their pods
_OWN_LEASE = f"{heartbeats.NAMESPACE}/{CONTROLLERS}"
# The message tells a node that this controller gave up on from one that was created as not ready.
_GAVE_UP = "The node agent stopped reporting this node."
_NODE_LOST = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown", "message": _GAVE_UP}
_LAST_REPORTED = "lastReported"  # in _NODE_LOST: the condition that it replaced, unless that was True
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
        self._pace = EvictionPace(settings)
        self._unready: set[str] = set()
        self.mark(_CLOCK)

    def observe(self, resource: str, changes: list[Change], now_s: float) -> None:
        if resource == resources.PODS:
            for _, _, data, _ in changes:
                if _mentions_not_ready(data):
                    self.mark(decode_pod(data).node)
            return
        for _, key, data, deleted in changes:
            if resource == resources.NODES:
                self._observe_node(key, None if deleted else msgspec.json.decode(data))
            elif key == _OWN_LEASE and not deleted:
                self._tick()
            elif key in self._agents and not deleted:
                self._hear(self._agents[key], heartbeats.silent_nodes(msgspec.json.decode(data)))
        self.mark(_EVICTIONS)

    def reconcile(self, key: str, now_s: float) -> list[Operation]:
        self._listed = True
        if key == _CLOCK:
            return self._beat(now_s)
        if key == _EVICTIONS:
            self._take_turns(now_s)
            return []
        if (node := self.view.get(resources.NODES, key)) is None:
            return []
        ready = ready_condition(node)
        given_up = ready.get("message") == _GAVE_UP
        if self._lost(key):
            if not given_up:
                reported = {_LAST_REPORTED: ready} if ready.get("status", "True") != "True" else {}
                return [_set_ready(node, _NODE_LOST | reported)]
        elif given_up:
            agent = shard_of(key, len(self._heard))
            if self._proven[agent] and key not in self._silent[agent]:
                return [_set_ready(node, _last_reported(ready))]
        return self._taint(node, now_s) + self._mark_pods(node)

    def _observe_node(self, name: str, node: Manifest | None) -> None:
        self._pace.set_node(name, node)
        if node is not None and eviction_taint_key(node):
            self._unready.add(name)
            self.mark(name)
        elif node is None or name in self._unready or self._lost(name) or self._taint(node, 0.0):
            self._unready.discard(name)
            self.mark(name)

    def _take_turns(self, now_s: float) -> None:
        changed, next_s = self._pace.advance(now_s, self._is_quiet)
        for name in changed:
            self.mark(name)
        if next_s < math.inf:
            self.mark_at(_EVICTIONS, next_s)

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

    def _is_quiet(self, name: str) -> bool:
        """Whether it has missed a heartbeat, though its grace period may not be over."""
        agent = shard_of(name, len(self._heard))
        missed = self._periodic and self._ticks - self._heard[agent] > _TICKS_OF_A_MISSED_BEAT
        return missed or name in self._silent[agent]

    def _taint(self, node: Manifest, now_s: float) -> list[Operation]:
        """The write that brings the node's taints in line with its conditions, if one is needed."""
        metadata, taints = node["metadata"], with_no_schedule_taints(node)
        key = eviction_taint_key(node) if self._pace.may_evict(metadata["name"]) else None
        evicting = [taint for taint in taints if is_eviction_taint(taint)]
        if [taint["key"] for taint in evicting] != ([key] if key else []):
            taints = [taint for taint in taints if taint not in evicting]
            if key:
                # Going from not ready to unreachable, or back, gives the pods no new time.
                since = (evicting[0].get("timeAdded") if evicting else None) or format_time(now_s)
                taints.append({"key": key, "effect": "NoExecute", "timeAdded": since})
        if taints == taints_of(node):
            return []
        changes = {
            "metadata": {"resourceVersion": metadata["resourceVersion"]},
            "spec": {"taints": taints or None},
        }
        return [operations.patch(resources.NODES, metadata["name"], changes, metadata["uid"])]

    def _mark_pods(self, node: Manifest) -> list[Operation]:
        """The writes that make the running pods as ready as their node."""
        down = eviction_taint_key(node) is not None
        status = {"conditions": [_POD_LOST if down else _POD_BACK]}
        return [
            operations.set_status(resources.PODS, pod.key, status, pod.uid)
            for pod in self.view.pods_on(node["metadata"]["name"])
            if pod.phase == "Running"
            and ((pod.condition("Ready") or {}).get("reason") == "NodeNotReady") != down
        ]


def _last_reported(given_up: Manifest) -> Manifest:
    """What a node that returns says of itself: what it said before it was lost."""
    reported = given_up.get(_LAST_REPORTED)
    if not isinstance(reported, dict) or reported.get("status") not in ("False", "Unknown"):
        return _NODE_BACK
    return {"type": "Ready"} | {
        name: reported[name] for name in ("status", "reason", "message") if name in reported
    }


def _set_ready(node: Manifest, condition: Manifest) -> Operation:
    metadata = node["metadata"]
    status = {"resourceVersion": metadata["resourceVersion"], "conditions": [condition]}
    return operations.set_status(resources.NODES, metadata["name"], status, metadata["uid"])
