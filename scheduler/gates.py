"""The scheduler's only reader of the feature gates. They choose its parts, once, at start-up."""

from dataclasses import dataclass

from muster_core.config import FeatureGates
from scheduler.cache.grouping import Grouping, MembersOneByOne, NoGroups
from scheduler.framework import Bind, PostFilter
from scheduler.plugins.default_binder import AtomicBinder, PerPodBinder
from scheduler.plugins.default_preemption import DelayedPreemption, EagerPreemption


@dataclass(frozen=True)
class Parts:
    grouping: Grouping
    preemption: type[PostFilter]
    binder: type[Bind]
    max_committing_pods: int  # beyond which a scheduler leases no more
    max_cached_shapes: int  # whose rankings are kept from one pod to the next


def choose_parts(gates: FeatureGates) -> Parts:
    grouping: Grouping = NoGroups()
    if gates.generic_workload and gates.gang_scheduling:
        grouping = Grouping() if gates.workload_scheduling_cycle else MembersOneByOne()
    return Parts(
        grouping=grouping,
        preemption=DelayedPreemption if gates.delayed_preemption else EagerPreemption,
        binder=AtomicBinder if gates.atomic_gang_bind else PerPodBinder,
        # Gangs bound pod by pod advance side by side, so a long line would keep each partly bound for long.
        max_committing_pods=20_000 if gates.atomic_gang_bind else 1_000,
        max_cached_shapes=4096 if gates.opportunistic_batching else 0,
    )
