"""A node agent: one process that hosts the simulated kubelets of its share of the nodes."""

import asyncio
import math
from typing import Any

from muster_core.model import resources
from muster_core.rpc import heartbeats
from muster_core.rpc.clock import Signal, now_s
from muster_core.rpc.faults import ActiveFault
from muster_core.rpc.generated.apiserver_pb2 import Operation, Refusal
from muster_core.rpc.informer import Change, Informer
from muster_core.rpc.transport import Context, Handlers
from muster_core.rpc.writer import Writer
from nodeagent.faults import NodeFaults
from nodeagent.kubelets import Kubelets
from nodeagent.node_leases import node_heartbeats
from nodeagent.spans import PodSpans


class NodeAgent:
    def __init__(self, context: Context, index: int) -> None:
        self._context = context
        self._writer = Writer(context, self._on_refusal)
        # Its own writer, so that a backlog of pod reports cannot make the nodes look dead.
        self._heartbeat_writer = Writer(context)
        self._kubelets = Kubelets(self._writer)
        self._informer = Informer(
            context.transport,
            (resources.NODES, resources.PODS),
            self._on_changes,
            shard=index,
            shards=context.config.node_agents,
        )
        self._spans = PodSpans(context.tracer, self._informer)
        self._changed = Signal()
        self._wake_s = math.inf
        self._reported_silent: set[str] | None = None

    @property
    def ready(self) -> bool:
        return self._informer.synced

    def handlers(self) -> Handlers:
        return {}

    def inspect(self, topic: str, argument: str) -> Any:
        if topic != "status":
            return None
        return {
            "ready": self.ready,
            "nodes": len(self._informer.objects[resources.NODES]),
            "silentNodes": len(self._kubelets.silent),
            "pods": self._kubelets.pod_count,
            "unsent": len(self._writer),
        }

    def set_faults(self, faults: list[ActiveFault]) -> None:
        self._kubelets.set_faults(NodeFaults(faults), now_s())
        self._changed.notify()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for part in (self._informer, self._writer, self._heartbeat_writer):
                tasks.create_task(part.run())
            await self._informer.reach(0)
            await self._keep_time()

    async def _keep_time(self) -> None:
        interval_s = self._context.config.node_lifecycle.heartbeat_interval or math.inf
        beat_s = 0.0
        while True:
            now = now_s()
            self._kubelets.on_time(now)
            if now >= beat_s or self._kubelets.silent != self._reported_silent:
                beat_s, self._reported_silent = now + interval_s, self._kubelets.silent
                renewal = heartbeats.renewal(self._context.name, now, self._reported_silent)
                self._heartbeat_writer.submit("lease", renewal)
                if not self._context.config.controllers.runs("node-lifecycle"):
                    nodes = self._informer.objects[resources.NODES]
                    for slot, operation in node_heartbeats(nodes, self._reported_silent, now):
                        self._heartbeat_writer.submit(slot, operation)
            self._wake_s = min(beat_s, self._kubelets.next_deadline_s() or math.inf)
            await self._changed.wait(None if self._wake_s == math.inf else self._wake_s - now)

    def _on_changes(self, changes: list[Change]) -> None:
        if self._context.tracer.on:
            self._spans.follow(changes)
        self._kubelets.on_changes(changes, now_s(), self._informer.progress)
        sooner = (self._kubelets.next_deadline_s() or math.inf) < self._wake_s
        if sooner or self._kubelets.silent != self._reported_silent:
            self._changed.notify()

    def _on_refusal(self, operation: Operation, refusal: Refusal) -> None:
        self._kubelets.on_refusal(operation, now_s())
        self._changed.notify()
