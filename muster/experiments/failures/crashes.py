"""Decides when nodes crash, are noticed and come back. Times count from the jobs' time 0."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from muster.experiments.failures.fleet import Fleet
from muster.experiments.failures.outages import Outages
from muster.experiments.failures.recorded import load_fault_trace
from muster.experiments.failures.settings import Failures, mean_s
from muster.experiments.load.submitter import CLOCK_STEP_S
from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.pod import Progress
from muster_core.rpc.informer import Change, with_progress
from muster_core.rpc.timers import Timers

RETRY_S = 0.05  # for the watch to bring the version of a node that a write conflicted with
_REPAIRS_OF_PATIENCE = 50


class Load(Protocol):
    """The jobs, which feel a crash before the cluster knows of it."""

    def node_crashed(self, node: str) -> None: ...

    def node_repaired(self, node: str) -> None: ...


class Crashes:
    """Feed it from a watch on nodes and pods. Then `begin`, and `step`; `fleet` has what is to be written."""

    def __init__(self, failures: Failures, config: ClusterConfig, seed: int, load: Load) -> None:
        self._failures, self._seed, self._load = failures, seed, load
        self._trace = None if failures.trace is None else load_fault_trace(failures.trace)
        given_s = failures.notice_takes
        self._notice_s = config.node_lifecycle.grace_period if given_s is None else given_s
        self.fleet = Fleet(failures)
        self._outages = Outages(failures, seed, {})
        self._new: dict[str, dict[str, str]] = {}  # nodes that have no outages planned yet, with their labels
        self._notices = Timers()  # by node
        self._stopped = False
        self.stalled = False  # whether it was stopped for lack of patience

    @property
    def has_work(self) -> bool:
        """Apart from what falls due at `next_s`."""
        return self.fleet.has_writes or bool(self._new)

    def next_s(self) -> float:
        return min(self._outages.next_s(), self._notices.next_s() or math.inf)

    def end_s(self, duration_s: float | None) -> float | None:
        """The duration; without one the end of the trace; and without that None, for after the last job."""
        return self._trace.end_s + RETRY_S if duration_s is None and self._trace is not None else duration_s

    def patience_s(self, now_s: float) -> float:
        """How long jobs may stand still and yet be waiting for a repair."""
        if self._trace is not None:
            return max(self._trace.end_s - now_s, 0.0)
        repairs = [
            takes for one in self._failures.groups().values() for takes in (one.repair_takes, one.rack_repair)
        ]
        return _REPAIRS_OF_PATIENCE * max(mean_s(takes) for takes in repairs if takes is not None)

    def results(self) -> dict[str, Any]:
        """Once it has stopped."""
        return {"outages": self._outages.count, "node_down_s": round(self._outages.down_s(0.0), 3)}

    def notes(self) -> list[str]:
        if self.stalled:
            return [f"the run ended because no job had run for {_REPAIRS_OF_PATIENCE} times the repair time"]
        recorded = 0 if self._trace is None else sum(map(len, self._trace.outages.values()))
        if (left := recorded - self._outages.count) <= 0:
            return []
        return [f"{left:,} of the fault trace's {recorded:,} outages come after the end, and are left out"]

    def take_changes(self, changes: list[Change], progress: Sequence[Progress], now_s: float) -> None:
        for (resource, key, data, deleted), moved in with_progress(changes, progress):
            if resource == resources.PODS:
                self.fleet.set_pod(key, data, deleted, moved)
            elif resource == resources.NODES and deleted:
                self._remove(key, now_s)
            elif resource == resources.NODES and (labels := self.fleet.set_node(key, data)) is not None:
                self._new[key] = labels

    def begin(self) -> None:
        """Sets the spares aside. Raises BadInput."""
        if self._trace is not None:
            nodes = [msgspec.json.decode(data) for data in self.fleet.nodes.values()]
            self._outages = Outages(self._failures, self._seed, self._trace.on(nodes))
        self._add_new_nodes(0.0)
        self.fleet.choose_spares()

    def step(self, now_s: float) -> None:
        self._add_new_nodes(now_s)
        for node, down in self._outages.pop_due(now_s + CLOCK_STEP_S):
            if down:
                self._load.node_crashed(node)
                self._notices.set(node, now_s + self._notice_s)
            else:
                self._repair(node)
        for node in self._notices.pop_due(now_s + CLOCK_STEP_S):
            self.fleet.notice(node)

    def stop(self, now_s: float, *, repair: bool) -> None:
        """No node fails after this. With `repair`, those that are down come back now."""
        self._stopped = True
        for node in self._outages.stop(now_s):
            if repair:
                self._repair(node)

    def _add_new_nodes(self, at_s: float) -> None:
        if self._new and not self._stopped:
            self._outages.add_nodes(self._new, at_s)
        self._new = {}

    def _repair(self, node: str) -> None:
        self._notices.cancel(node)
        self.fleet.repair(node)
        self._load.node_repaired(node)

    def _remove(self, node: str, now_s: float) -> None:
        if node in self._outages.down:
            self._load.node_repaired(node)
        self._new.pop(node, None)
        self._notices.cancel(node)
        self._outages.remove_node(node, now_s)
        self.fleet.remove_node(node)
