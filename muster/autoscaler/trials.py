"""A scheduler that binds nothing, whose picture of the cluster can hold nodes that are not there yet."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from muster_core.config import ClusterConfig
from muster_core.model import resources
from muster_core.model.devices.published import published
from muster_core.model.node import parse_node
from muster_core.model.pod import Pod
from muster_core.model.quantity import format_amount
from muster_core.model.resources import Manifest
from muster_core.model.selectors import repels
from muster_core.model.shape import Shape, compile_shape
from muster_core.rpc import operations
from muster_core.rpc.generated.queue_pb2 import Failure
from muster_core.rpc.informer import Change
from scheduler.cache.grouping import LONE_POD, waiting_pods
from scheduler.configuration import load_profiles, watched_resources
from scheduler.cycle.metrics import SchedulerMetrics
from scheduler.cycle.outcome import Bind, Nominate, Outcome
from scheduler.cycle.planner import forget
from scheduler.cycle.scheduler import Scheduler
from scheduler.framework import QueuedEntry, Wake
from scheduler.framework.followers import Followers, pod_keys
from scheduler.framework.teams import team_of
from scheduler.gates import choose_parts
from scheduler.queue.gating import Gating


class Fit(NamedTuple):
    """What a trial placed."""

    pods: int = 0
    evicts: bool = False
    nodes: Mapping[str, int] = {}  # how many of the pods went to each
    awaits_victims: bool = False  # It placed nothing, but has evicted for itself already.
    speaks_for_equals: bool = False  # It placed nothing, and neither would an equal unit.

    def as_good_as(self, other: "Fit") -> bool:
        return self.pods >= other.pods and self.evicts <= other.evicts


class Trials:
    def __init__(self, config: ClusterConfig) -> None:
        # Even where the real scheduler takes members one by one, nodes are of use only to a whole gang.
        gates = replace(config.feature_gates, workload_scheduling_cycle=True, delayed_preemption=True)
        config = replace(config, feature_gates=gates)
        self._profiles = load_profiles(config)
        self.watches = watched_resources(self._profiles)
        self._scheduler = Scheduler(
            config, choose_parts(gates), self._profiles, SchedulerMetrics(lambda: 0.0)
        )
        self._cache = self._scheduler.cache
        self.state = self._cache.state
        self._followers = Followers(self._profiles.values(), self.state)
        self._gating = Gating(self.state, self._profiles)
        self._daemons: dict[str, Shape] = {}
        self._kept: list[Outcome] = []
        self._kept_nodes: set[str] = set()  # imagined ones, which kept trials have used
        self._imagined: set[str] = set()  # the others
        self._slices: dict[str, list[str]] = {}  # imagined ones, by node
        self._device_classes: set[str] = set()  # likewise

    def observe(self, changes: list[Change], now_s: float) -> None:
        self._cache.apply(changes, self._cache.version + 1, (), now_s)
        self._followers.follow(pod_keys(changes), now_s)

    def set_daemon_set(self, key: str, manifest: Manifest | None) -> None:
        self._daemons.pop(key, None)
        if manifest is not None:
            self._daemons[key] = compile_shape(key.partition("/")[0], manifest["spec"]["template"]["spec"])

    def takes(self, pod: Pod) -> bool:
        return pod.shape.scheduler_name in self._profiles

    def in_queue_order(self, pod_keys: Iterable[str]) -> dict[str, list[Pod]]:
        """The waiting pods of each unit that nothing gates. `pod_keys` come oldest first."""
        state, units = self.state, {}
        order: dict[str, tuple[Any, ...]] = {}
        keys = dict.fromkeys(self._cache.grouping.unit_key(state.pods[key], state) for key in pod_keys)
        for arrival, key in enumerate(keys):
            pods = waiting_pods(key, state)
            if not pods or not self.takes(pods[0]):
                continue
            if self._gating.for_pod(pods[0]) if key.startswith(LONE_POD) else self._gating.for_group(key):
                continue
            running = bool(state.bound_under(key)) and not state.reaches_minimum(key)
            age = (min(pod.created for pod in pods), arrival)
            sorter = self._profiles[pods[0].shape.scheduler_name].queue_sort
            order[key] = sorter.sort_key(QueuedEntry(pods[0].shape.priority, len(pods), running, age))
            units[key] = pods
        return {key: units[key] for key in sorted(units, key=order.__getitem__)}

    def signature(self, key: str, pods: list[Pod]) -> Hashable:
        """Equal for units that would fare alike."""
        group = None if key.startswith(LONE_POD) else self.state.group(key)
        if group and (group.composite or group.has_roles or self.state.bound_under(key)):
            return key
        if any(pod.shape.has_claims or pod.shape.has_pod_rules or pod.nominated_node for pod in pods):
            return key
        profile = self._profiles.get(pods[0].shape.scheduler_name)
        if profile and (profile.tells_pods_apart or profile.claimers_of(pods[0])):
            return key
        route = self.state.quotas.route(pods[0]) if self.state.quotas.enabled else None
        labels = pods[0].label_key if self._cache.snapshot.kinds.repelling_keys else b""
        return (
            frozenset(Counter(pod.shape for pod in pods).items()),
            group and replace(group, key="", uid="", workload=""),
            (team_of(pods[0], self.state), route and (route.queue, route.priority), labels),
        )

    def attempt(self, key: str, nodes: Mapping[str, Manifest], now_s: float, *, keep: bool = False) -> Fit:
        """Schedules the unit with these nodes added. With `keep`, later trials see the placement."""
        self._imagine(nodes)
        outcome = self._scheduler.schedule(key, now_s)
        if isinstance(outcome, Bind | Nominate):
            placed = Counter(filter(None, outcome.plan.nodes))
            fit = Fit(placed.total(), isinstance(outcome, Nominate), placed)
        else:
            status = outcome.status
            fit = Fit(
                awaits_victims=status.result == Failure.WAITING_ON_PREEMPTION,
                speaks_for_equals=Wake.ANYTHING not in status.wake_on,
            )
        if keep and fit.pods:
            self._kept.append(outcome)
            self._kept_nodes |= self._imagined & fit.nodes.keys()
            self._imagined -= fit.nodes.keys()
        elif outcome.plan is not None:
            forget(outcome, self._cache)
        return fit

    def reset(self) -> None:
        """Back to the cluster as it is."""
        while self._kept:
            forget(self._kept.pop(), self._cache)
        self._imagined |= self._kept_nodes
        self._kept_nodes.clear()
        self._imagine({})
        self._apply([(resources.DEVICE_CLASSES, key, b"", True) for key in sorted(self._device_classes)])
        self._device_classes.clear()

    def _imagine(self, nodes: Mapping[str, Manifest]) -> None:
        changes: list[Change] = []
        for name in sorted(self._imagined - nodes.keys()):
            changes.append((resources.NODES, name, b"", True))
            changes += [(resources.RESOURCE_SLICES, key, b"", True) for key in self._slices.pop(name, ())]
        for name, node in nodes.items():
            if name not in self._imagined:
                changes.append((resources.NODES, name, msgspec.json.encode(self._less_daemons(node)), False))
                changes += self._devices_of(node)
        self._imagined = set(nodes)
        self._apply(changes)

    def _apply(self, changes: list[Change]) -> None:
        if changes:
            self._cache.apply(changes, self._cache.version + 1)

    def _devices_of(self, node: Manifest) -> Iterator[Change]:
        """What its driver will publish, unless that is there already."""
        for manifest in published([node]):
            resource, key = operations.resource_of(manifest), manifest["metadata"]["name"]
            if resource in self.watches and key not in self.state.objects.get(resource, ()):
                if resource == resources.RESOURCE_SLICES:
                    self._slices.setdefault(node["metadata"]["name"], []).append(key)
                else:
                    self._device_classes.add(key)
                manifest["metadata"]["uid"] = key
                yield resource, key, msgspec.json.encode(manifest), False

    def _less_daemons(self, manifest: Manifest) -> Manifest:
        """DaemonSets will take their share of a new node."""
        if not self._daemons:
            return manifest
        node = parse_node(manifest)
        room = Counter(node.allocatable)
        for shape in self._daemons.values():
            if shape.selects_node(node) and not repels(node.taints, shape.tolerations):
                room.subtract(shape.requests)
        left = {name: format_amount(name, max(room[name], 0)) for name in node.allocatable}
        return manifest | {"status": {"allocatable": left}}
