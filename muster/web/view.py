"""What the live page shows of the stored objects. It runs on the API server's loop, and asks nobody."""

from collections import Counter
from itertools import islice
from typing import Any, NamedTuple

from apiserver_stub.service import ApiServer
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.devices.gpus import Gpus
from muster_core.model.node import Node
from muster_core.model.pod import Pod
from muster_core.model.quantity import unit_of
from muster_core.model.state import NO_MEMBERS

_MAX_PODS_OF_A_NODE = 500
# What a node is measured in: GPUs, of any vendor and as devices too, if it has any.
_GPU, _CPU = "gpu", "cpu"


class _Share(NamedTuple):
    """What one group has of a node."""

    group: str  # "" for the pods that have none
    used: float
    pods: int
    terminating: int


class View:
    def __init__(self, server: ApiServer, config: ClusterConfig) -> None:
        self._server = server
        self._state = server.index.state
        self._gpus = Gpus(server.index.devices, self._state.objects)
        self._levels = config.topology.levels
        self._version = ""
        self._nodes: dict[str, tuple[int, str]] = {}  # in the layout's order: the place and the resource
        self._racks: list[dict[str, Any]] = []
        self._resource = _CPU
        # By node, with what they were counted from. Comparing those is far quicker than counting again.
        self._shares: dict[str, tuple[tuple[object, ...], list[_Share]]] = {}

    def state(self, known_layout: str, node: str = "", entry: str = "") -> dict[str, Any]:
        """The racks are left out if the page has them. `node` and `entry` are what its user looks at."""
        self._lay_out()
        gangs: dict[str, dict[str, Any]] = {}  # by queue entry
        nodes, holds = self._occupancy(gangs), self._holds(gangs)
        on_node = self._server.index.occupancy.get(node)
        pods = islice(on_node.pods.values(), _MAX_PODS_OF_A_NODE) if on_node else ()
        return {
            "layout": self._version,
            "racks": None if known_layout == self._version else self._racks,
            "resource": self._resource,
            "nodes": nodes,
            "holds": holds,
            "gangs": list(gangs.values()),
            "pods": len(self._state.pods),
            "node": node,
            "podsOnNode": [(one.key, _phase(one)) for one in pods],
            "devicesOnNode": self._devices(node),
            "standing": self._standing(entry),
        }

    def _standing(self, entry: str) -> list[object]:
        """When this changes, the page asks for the entry's explanation again."""
        state = self._state
        if pod := state.pods.get(entry.removeprefix(f"{resources.PODS}/")):
            return [pod.uid, pod.node, _phase(pod), pod.condition("PodScheduled")]
        waiting = state.waiting_under(entry)
        why = waiting[0].condition("PodScheduled") if waiting else None
        return [state.group(entry) is None, len(state.bound_under(entry)), len(waiting), why]

    def _lay_out(self) -> None:
        written = self._server.store.last_durable
        if (version := f"{written[resources.NODES]}.{written[resources.RESOURCE_SLICES]}") == self._version:
            return
        nodes = self._state.nodes.values()
        racks: dict[tuple[str, ...], list[Node]] = {}  # by path, for two blocks may each have a rack "1"
        for node in nodes:
            path = tuple([node.labels[key] for key in self._levels if key in node.labels])
            racks.setdefault(path, []).append(node)
        self._version, self._nodes, self._racks, self._resource = version, {}, [], _CPU
        for path, members in racks.items():
            rows = []
            for node in members:
                if capacity := float(self._gpus.of_node(node)):
                    resource = self._resource = _GPU
                else:
                    resource, capacity = _CPU, node.allocatable.get(_CPU, 0) / unit_of(_CPU)
                health = "not ready" if node.down else "cordoned" if node.unschedulable else ""
                self._nodes[node.name] = (len(self._nodes), resource)
                rows.append((node.name, resource, capacity, health))
            self._racks.append({"name": path[-1] if path else "no rack", "nodes": rows})

    def _occupancy(self, gangs: dict[str, dict[str, Any]]) -> list[list[tuple[int, float, int]]]:
        """For each node and each gang on it: the gang's index or -1, its use and its pods."""
        occupancy, known, rows = self._server.index.occupancy, self._shares, []
        self._shares, claims_version = {}, self._server.store.last_durable[resources.RESOURCE_CLAIMS]
        for name, (_, resource) in self._nodes.items():
            by_gang: dict[int, tuple[int, float, int]] = {}
            if on_node := occupancy.get(name):
                source, counted = (resource, claims_version, *on_node.pods.values()), known.get(name)
                if counted is None or counted[0] != source:
                    counted = source, self._count(list(on_node.pods.values()), resource)
                self._shares[name] = counted
                for group, used, pods, terminating in counted[1]:
                    index = -1
                    if group:
                        gang = self._gang(self._state.root_of(group), gangs)
                        gang["terminating"] += terminating
                        index = gang["index"]
                    _, used_before, pods_before = by_gang.get(index, (index, 0.0, 0))
                    by_gang[index] = index, used_before + used, pods_before + pods
            rows.append(list(by_gang.values()))
        return rows

    def _holds(self, gangs: dict[str, dict[str, Any]]) -> list[tuple[int, int, int]]:
        """The room that is kept for waiting pods: the node's place, the gang's index, and how many pods."""
        held = Counter[tuple[int, int]]()
        for pod in [pod for pod in self._state.pods.values() if pod.nominated_node]:
            if pod.waiting and pod.nominated_node in self._nodes:
                entry = self._state.root_of(pod.group) if pod.group else f"{resources.PODS}/{pod.key}"
                gang = self._gang(entry, gangs)
                if "hold" not in gang:
                    reason = pod.nomination_reason()
                    gang["hold"] = "reservation" if reason.reservation else "preemption"
                    gang["expectedStart"] = reason.expected_start_s
                held[self._nodes[pod.nominated_node][0], gang["index"]] += 1
        return [(place, index, pods) for (place, index), pods in held.items()]

    def _gang(self, entry: str, gangs: dict[str, dict[str, Any]]) -> dict[str, Any]:
        if (gang := gangs.get(entry)) is None:
            state = self._state
            members = [state.members.get(key, NO_MEMBERS) for key in state.subtree(entry)]
            runs = any(one.bound for one in members)
            gang = gangs[entry] = {
                "index": len(gangs),
                "entry": entry,
                "waiting": sum(len(one.waiting) for one in members),
                "terminating": 0,
                "short": runs and state.group(entry) is not None and not state.reaches_minimum(entry),
            }
        return gang

    def _count(self, pods: list[Pod], resource: str) -> list[_Share]:
        groups: dict[str, list[Pod]] = {}
        for pod in pods:
            groups.setdefault(pod.group, []).append(pod)
        use_of = self._gpus.of_pod if resource == _GPU else _cpus
        return [
            _Share(group, sum(map(use_of, members)), len(members), sum(pod.deletion != "" for pod in members))
            for group, members in sorted(groups.items())
        ]

    def _devices(self, node: str) -> list[tuple[str, float, int]]:
        """For each driver: how many of the node's devices are allocated, and how many it has."""
        ledger, drivers = self._server.index.devices, dict[str, list[float]]()
        for shelf in ledger.inventory.shelves_of(node) if node else ():
            for device in shelf.devices:
                drivers.setdefault(device.id[0], []).append(ledger.usage.fullness(device))
        return [(driver, sum(parts), len(parts)) for driver, parts in drivers.items()]


def _cpus(pod: Pod) -> float:
    return pod.shape.requests.get(_CPU, 0) / unit_of(_CPU)


def _phase(pod: Pod) -> str:
    return "Terminating" if pod.deletion else pod.phase
