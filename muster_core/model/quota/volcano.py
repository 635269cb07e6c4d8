"""Volcano's queues, as ClusterQueues and cohorts under one root.

`deserved` is the nominal quota, `capability` limits borrowing, and `guarantee` is never lent. Only the nodes
limit the root. So in a full cluster a gang lacks room, not quota, and may reserve some or make a pool grow.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from muster_core.model.node import Node
from muster_core.model.quantity import amounts
from muster_core.model.quota.accounts import ancestors
from muster_core.model.quota.specs import HOLD, Inactive, Limits, QueueSpec, ResourceGroup
from muster_core.model.resources import Manifest

PREFIX = "volcano/"  # of their names, which may equal those of ClusterQueues
ROOT = PREFIX + "root"
FLAVOR = ""
_UNLIMITED = 2**100
_UNMODELLED = ("priority", "affinity", "extendClusters")
_NOT_A_LEAF = Inactive("NotALeaf", "it has child queues, and only a leaf takes work")


class Queue(NamedTuple):
    parent: str = ROOT
    deserved: Mapping[str, int] = {}
    capability: Mapping[str, int] = {}
    guarantee: Mapping[str, int] = {}
    policies: QueueSpec = QueueSpec()


def read_queue(manifest: Manifest) -> Queue:
    spec = manifest.get("spec") or {}
    closed = (manifest.get("status") or {}).get("state") in ("Closed", "Closing")
    policies = QueueSpec(
        weight=float(spec.get("weight") or 1),
        strict=spec.get("dequeueStrategy") == "fifo",
        stop=HOLD if closed else "",
        within_queue="LowerPriority",
        reclaim="Any",
        reclaimable=spec.get("reclaimable") is not False,
        shares_fairly=True,
        admits_uncovered=True,
        unmodelled=tuple(f"spec.{name}" for name in _UNMODELLED if spec.get(name)),
    )
    return Queue(
        PREFIX + (spec.get("parent") or "root"),
        amounts(spec.get("deserved")),
        amounts(spec.get("capability")),
        amounts((spec.get("guarantee") or {}).get("resource")),
        policies,
    )


def as_specs(
    by_name: Mapping[str, Queue], nodes: Iterable[Node]
) -> tuple[dict[str, QueueSpec], dict[str, QueueSpec]]:
    """The queues and the cohorts. One that has children is both: it keeps counting what it runs."""
    queues = {PREFIX + name: queue for name, queue in by_name.items()}
    total: Counter[str] = Counter()
    for node in nodes:
        total.update(node.allocatable)
    named = {name for item in queues.values() for name in (*item.deserved, *item.capability, *item.guarantee)}
    covered = sorted((total.keys() - {"pods"}) | named)
    root = queues.pop(ROOT, Queue())
    parents = {name: queue.parent for name, queue in queues.items()}
    groups = (ResourceGroup(tuple(covered), (FLAVOR,)),)
    # Of each queue's children, in sum: what they own, and what they do not lend.
    owned: dict[str, Counter[str]] = {}
    kept: dict[str, Counter[str]] = {}
    leaves, cohorts = {}, {}
    for name in sorted(queues, key=lambda name: -len(ancestors(name, parents))):
        queue, limits = queues[name], {}
        for resource in covered:
            below, most = owned.get(name, Counter())[resource], queue.capability.get(resource)
            keeps = max(queue.guarantee.get(resource, 0), kept.get(name, Counter())[resource])
            owns = max(keeps, queue.deserved.get(resource, 0))
            owns = max(below, owns if most is None else min(owns, most))
            limits[FLAVOR, resource] = Limits(
                owns - below, None if most is None else most - owns, max(owns - keeps, 0)
            )
            owned.setdefault(queue.parent, Counter())[resource] += owns
            kept.setdefault(queue.parent, Counter())[resource] += keeps
        spec = replace(queue.policies, parent=queue.parent, limits=limits, groups=groups)
        if queue.parent != ROOT and queue.parent not in queues:
            missing = f'its parent queue "{queue.parent.removeprefix(PREFIX)}" does not exist'
            spec = replace(spec, invalid=Inactive("ParentNotFound", missing))
        if name in parents.values():
            cohorts[name] = spec
            spec = replace(spec, parent=name, limits=dict.fromkeys(limits, Limits()), invalid=_NOT_A_LEAF)
        leaves[name] = spec
    limits = {}
    for resource in covered:
        in_all = total[resource] if kept.get(ROOT, Counter())[resource] else _UNLIMITED
        in_all = min(in_all, root.capability.get(resource, in_all))
        limits[FLAVOR, resource] = Limits(max(in_all - owned.get(ROOT, Counter())[resource], 0))
    cohorts[ROOT] = QueueSpec(limits=limits, capacity={resource: total[resource] for resource in covered})
    return leaves, cohorts
