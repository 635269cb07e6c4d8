"""Why something does not fit: kube-scheduler's message for a pod, and how close a group comes."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from muster_core.model.pod import Pod
from scheduler.cache.columns import Ints, Mask
from scheduler.cache.topology import bound_on_pods, pinned_domain
from scheduler.framework import ALL_ROWS, Nodes, Unit, Wake
from scheduler.framework.evaluator import Evaluator
from scheduler.placement.placer import Placer

TOPOLOGY_PLUGIN = "TopologyPlacementGenerator"
GANG_PLUGIN = "GangScheduling"
_CANNOT_FIT = "It cannot fit"


@dataclass
class Diagnosis:
    """Each node is charged to the first plugin that rejects it."""

    total: int
    remaining: Mask  # the nodes that no plugin has rejected
    resolvable: Mask  # rejected, but evictions could help
    reasons: Counter[str] = field(default_factory=Counter)
    plugins: Counter[str] = field(default_factory=Counter)
    wake_on: Wake = Wake.ROOM
    verdict: str = ""  # stands in place of the reasons

    def reject(self, plugin: str, rejections: list[tuple[Mask, str]]) -> bool:
        before = self.remaining
        for mask, reason in rejections:
            if count := int(np.count_nonzero(before & mask)):
                self.reasons[reason] += count
                self.remaining = self.remaining & ~mask
        if self.remaining is not before:
            self.plugins[plugin] += int(np.count_nonzero(before & ~self.remaining))
        return self.remaining is not before

    @property
    def message(self) -> str:
        return unavailable(self.total, self.verdict or self.reasons)


def unavailable(total: int, reasons: str | dict[str, int]) -> str:
    if not total:
        return "no nodes available to schedule pods."
    if not isinstance(reasons, str):
        reasons = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items() if count))
    return f"0/{total} nodes are available: {reasons}."


def diagnose(
    pod: Pod, evaluator: Evaluator, outside: list[tuple[Mask, str]] | None = None, extra: Ints | None = None
) -> Diagnosis:
    """`outside` holds what topology has ruled out already; `extra` imagines more such pods on each node."""
    snapshot = evaluator.snapshot
    found = Diagnosis(len(snapshot.state.nodes), snapshot.present, np.zeros(snapshot.size, bool))
    for pre_filter in evaluator.plugins.pre_filters:
        if verdict := pre_filter.pre_filter(pod, snapshot):
            found.reject(pre_filter.name, [(snapshot.present, verdict)])
            found.verdict, found.wake_on = verdict, pre_filter.wake_on
            return found
    found.reject(TOPOLOGY_PLUGIN, outside or [])
    for plugin in evaluator.plugins.filters:
        if (named := plugin.named_nodes(pod)) is not None:
            others = np.ones(snapshot.size, bool)
            others[[snapshot.row_of[name] for name in named.names if name in snapshot.row_of]] = False
            found.reject(plugin.name, [(others, f"node(s) didn't satisfy plugin(s) [{plugin.name}]")])
            found.verdict = found.verdict if named.names else named.why_none
    nodes = Nodes(snapshot, ALL_ROWS, None if extra is None else (pod.shape, extra))
    for plugin in evaluator.plugins.filters:
        if plugin.filters(pod, snapshot):
            rejections, before = list(plugin.filter(pod, nodes)), found.remaining
            if found.reject(plugin.name, [(item.nodes, item.reason) for item in rejections]):
                found.wake_on |= plugin.wake_on
                for item in rejections:
                    if item.resolvable:
                        found.resolvable |= before & item.nodes
    for resource, amount in pod.shape.requests.items():
        found.resolvable &= snapshot.allocatable(resource) >= amount
    return found


@dataclass
class Shortfall:
    """How close a group comes."""

    unit: Unit  # the group that falls short, which may be a child of the one asked about
    fit: int
    domain: str = ""  # the closest, when a topology is required
    rows: Ints | None = None  # of that domain
    blocked: Pod | None = None  # the first member that does not fit
    diagnosis: Diagnosis | None = None
    cause: str = ""  # when no member is to blame


def shortfall(unit: Unit, placer: Placer) -> Shortfall:
    evaluator, topology = placer.evaluator, placer.topology
    snapshot = evaluator.snapshot
    found, outside = Shortfall(unit, 0), []
    if key := unit.required_topology:
        if not topology.carried(key):
            return Shortfall(unit, 0, cause=f'no node carries the topology label "{key}"')
        level = topology.level(key)
        domains = topology.domains(level)
        code = pinned_domain(domains, unit.bound_rows)
        if code == 0:
            return Shortfall(unit, 0, cause=f'the members that are bound do not share one "{key}" domain')
        code = code or 1 + int(bound_on_pods(domains, None, placer.capacities(unit, None))[0][1:].argmax())
        found.domain, found.rows = topology.describe(level, code), domains.rows(code)
        outside = [
            (domains.codes == 0, f'node(s) lacked the topology label "{key}"'),
            ((domains.codes != 0) & (domains.codes != code), "node(s) were in another domain"),
        ]
    kinds = placer.hardest_first(unit.pods, found.rows)
    first = kinds[0][0]
    if len(kinds) == 1 and not first.shape.has_pod_rules and not evaluator.cluster_filters(first):
        capacity = evaluator.capacity(first)
        found.fit = min(len(unit.pods), int((capacity if found.rows is None else capacity[found.rows]).sum()))
        if found.fit < len(unit.pods):
            found.blocked, found.diagnosis = (
                unit.pods[found.fit],
                diagnose(first, evaluator, outside, capacity),
            )
    else:
        mark = snapshot.mark()
        left = placer.place_greedily(kinds, found.rows, len(unit.pods))
        found.fit = len(unit.pods) - len(left)
        if left:
            found.blocked, found.diagnosis = left[0], diagnose(left[0], evaluator, outside)
        snapshot.rollback(mark)
    if unit.children and found.fit >= unit.min_pods:
        child = next((child for child in unit.children if placer.try_out(child, found.rows) is None), None)
        if child is not None and (below := shortfall(child, placer)).fit < max(child.min_pods, 1):
            return below
        found.cause = "its groups do not fit together within their topology constraints"
    return found


def group_message(root: Unit, found: Shortfall, gave_up: bool) -> str:
    unit, group = found.unit, found.unit.group
    assert group is not None
    if unit.optional:
        head = "pod group is unschedulable"
    elif group.composite:
        head = (
            f"minGroupCount ({group.min_count}) cannot be satisfied: {found.fit} of {unit.min_pods} pods fit"
        )
    else:
        scheduled = max(0, group.min_count - unit.min_pods) + found.fit if unit is root else found.fit
        minimum = group.min_count if unit is root else unit.min_pods
        remaining = max(minimum - scheduled, 0)
        head = f"minCount ({minimum}) cannot be satisfied: {scheduled} scheduled, {remaining} remaining"
    if unit is not root:
        head = f'role "{unit.role}": {head}' if unit.role else f'group "{group.name}": {head}'
    if group.priority_class:
        unused = f'priorityClassName "{group.priority_class}" is not honoured'
        head += f". The group's {unused}: it has its pods' priority, {root.priority}"
    verdict = "The search gave up, so a placement may exist" if gave_up else _CANNOT_FIT
    if found.cause or found.diagnosis is None or found.blocked is None:
        return f"{head}. {verdict}: {found.cause or 'no placement was accepted'}."
    where = f" in the closest domain, {found.domain}" if found.domain else ""
    return f"{head}. {verdict}. For pod {found.blocked.name}{where}: {found.diagnosis.message}"


def until_victims_leave(message: str) -> str:
    """A group's message, once evictions are known to make room for it."""
    return message.replace(_CANNOT_FIT, "It does not fit yet", 1)
