"""Random cluster settings, with time limits short enough to be reached."""

from muster.fuzz.dice import Dice
from muster_core.config import (
    ApiServerSettings,
    ClusterConfig,
    Duration,
    FeatureGates,
    NodeLifecycle,
    QueueSettings,
    SchedulingSettings,
)


def random_settings(dice: Dice, *, usual: bool) -> ClusterConfig:
    """`usual` ones have the default gates and kubelets. Under those the policy promises the most."""
    generation = dice.choices(["default", "permit", "no gangs", "no groups"], [75, 15, 4, 6])[0]
    generation = "default" if usual else generation
    return ClusterConfig(
        node_pools=[],
        node_agents=1 if usual else dice.one_of(0, 1, 1, 1, 1, 1, 2, 2),
        schedulers=dice.one_of(1, 1, 2, 3),
        feature_gates=FeatureGates(
            generic_workload=generation != "no groups",
            gang_scheduling=generation in ("default", "permit"),
            workload_scheduling_cycle=generation == "default",
            opportunistic_batching=dice.chance(0.8),
            atomic_gang_bind=dice.chance(0.85 if usual else 0.6),
            delayed_preemption=usual or dice.chance(0.85),
        ),
        queue=QueueSettings(
            order=dice.one_of("priority", "priority", "priority", "priority", "largest-first", "fifo"),
            max_backoff=Duration(dice.one_of(2, 4)),
            # Without the periodic flush a lost wake-up stays lost, and so shows.
            flush_after=Duration(dice.one_of(0, 0, 0, 100)),
            lease_timeout=Duration(dice.one_of(4, 10)),
        ),
        scheduling=SchedulingSettings(
            permit_timeout=Duration(dice.one_of(8, 20)),
            partial_gang_timeout=Duration(dice.one_of(5, 15)),
            broken_gang_timeout=Duration(dice.one_of(8, 20)),
            preemption_timeout=Duration(dice.one_of(8, 20)),
            reserve_timeout=Duration(dice.one_of(15, 900)),
            reserve_after=dice.one_of(Duration(3) if usual else None, Duration(3), Duration(12)),
        ),
        node_lifecycle=NodeLifecycle(
            heartbeat_interval=Duration(10),
            grace_period=Duration(22),
            default_toleration=Duration(dice.one_of(3, 15)),
        ),
        api_server=ApiServerSettings(history=True, watch_window=dice.one_of(8, 100_000, 100_000)),
    )


def gangs_may_never_rest(config: ClusterConfig) -> bool:
    """Under 1.35's gates a gang may rightly time out at Permit, or evict in vain, for ever."""
    gates = config.feature_gates
    gangs = gates.generic_workload and gates.gang_scheduling
    return gangs and not (gates.workload_scheduling_cycle and gates.delayed_preemption)
