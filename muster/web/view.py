"""What the live page shows. It runs on the API server's loop, so it never walks all the pods."""

import asyncio
import re
from contextlib import suppress
from itertools import islice
from typing import Any

from apiserver_stub.service import ApiServer
from muster.client.client import Client
from muster.faults.injector import target_of
from muster.faults.table import FaultTable
from muster_core.commit.index import EMPTY_NODE
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.errors import ApiError
from muster_core.model.group import group_name
from muster_core.model.node import Node
from muster_core.model.quantity import measured_resource, unit_of
from muster_core.rpc.clock import now_s
from muster_core.rpc.transport import QUEUE, Unavailable, component_names

_TIMEOUT_S = 1.5
_MAX_WAITING = 100
_PODS_ASKED_FOR_A_GANG = 8
_BOUND = re.compile(r"^scheduler_pod_scheduling_attempts_count (\S+)", re.MULTILINE)
_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class View:
    def __init__(self, server: ApiServer, client: Client, config: ClusterConfig, faults: FaultTable) -> None:
        self._faults = faults
        self._server = server
        self._client = client
        self._config = config
        self._version = ""
        self._nodes: list[tuple[str, str]] = []  # in the layout's order: name and resource
        self._racks: list[dict[str, Any]] = []
        self._resource = "cpu"

    async def state(self, known_layout: str) -> dict[str, Any]:
        """The racks are left out if the page has them already."""
        names = component_names(self._config)
        questions = [(QUEUE, "waiting"), (QUEUE, "metrics")]
        questions += [(name, "status") for name in names]
        waiting, metrics, *statuses = await asyncio.gather(*(self._ask(*one) for one in questions))
        status, bound = dict(zip(names, statuses, strict=True)), _BOUND.search(metrics or "")
        self._lay_out()
        return {
            "time": now_s(),
            "layout": self._version,
            "racks": None if known_layout == self._version else self._racks,
            "resource": self._resource,
            **self._occupancy(),
            "pods": len(self._server.store.objects[resources.PODS]),
            "boundTotal": None if metrics is None else float(bound[1]) if bound else 0,
            "queue": status.get(QUEUE),
            "waiting": (waiting or [])[:_MAX_WAITING],
            "components": {
                name: "down" if one is None else "ready" if one["ready"] else "starting"
                for name, one in status.items()
            },
            "faults": [
                {"kind": one.fault.kind, "target": target_of(one.fault), "since": one.since_s}
                for one in self._faults.read().in_force()
            ],
        }

    async def _ask(self, component: str, topic: str) -> Any:
        if component != QUEUE or self._config.schedulers:
            with suppress(Unavailable, ApiError):
                return await self._client.inspect(component, topic, timeout_s=_TIMEOUT_S)
        return None

    def _lay_out(self) -> None:
        if (version := str(self._server.store.last_durable[resources.NODES])) == self._version:
            return
        nodes, levels = self._server.index.state.nodes.values(), self._config.topology.levels
        racks: dict[str, list[Node]] = {}
        for node in nodes:
            rack = next((node.labels[key] for key in reversed(levels) if key in node.labels), "no rack")
            racks.setdefault(rack, []).append(node)
        self._version, self._nodes, self._racks = version, [], []
        self._resource = measured_resource(
            name for node in nodes for name, has in node.allocatable.items() if has
        )
        for rack, members in racks.items():
            rows = []
            for node in members:
                resource = self._resource if node.allocatable.get(self._resource) else "cpu"
                capacity = node.allocatable.get(resource, 0)
                down = any(taint.key in _DOWN for taint in node.taints)
                health = "not ready" if down else "cordoned" if node.unschedulable else ""
                self._nodes.append((node.name, resource))
                rows.append((node.name, resource, capacity / unit_of(resource), health))
            self._racks.append({"name": rack, "nodes": rows})

    def _occupancy(self) -> dict[str, Any]:
        """For each node its use, its pods, and the index of a gang that it holds, or -1."""
        occupancy, rows = self._server.index.occupancy, []
        gangs: dict[str, int] = {}
        for name, resource in self._nodes:
            one = occupancy.get(name, EMPTY_NODE)
            newest = islice(reversed(one.pods.values()), _PODS_ASKED_FOR_A_GANG)
            group = next((pod.group for pod in newest if pod.group), "")
            gang = gangs.setdefault(group, len(gangs)) if group else -1
            rows.append((one.used.get(resource, 0) / unit_of(resource), len(one.pods), gang))
        return {"nodes": rows, "gangs": [f"{key.split('/')[1]}/{group_name(key)}" for key in gangs]}
