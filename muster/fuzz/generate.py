"""From a seed to a scenario: settings, load and faults."""

from muster.experiments.scenario.format import Scenario, Step
from muster.fuzz.dice import Dice
from muster.fuzz.load import Load
from muster.fuzz.near_miss import near_miss
from muster_core.config import (
    ApiServerSettings,
    ClusterConfig,
    Duration,
    FeatureGates,
    NodeLifecycle,
    QueueSettings,
    SchedulingSettings,
)
from muster_core.rpc import faults
from muster_core.rpc.faults import CLIENT, Fault
from muster_core.rpc.transport import APISERVER, QUEUE, component_names

_SPAN_S = 50
# Longer than any limit in the settings below, with the time that the checker allows on top.
_QUIET_S = 45
_RESTLESS_S = 90  # how long gangs that may never rest are left to try


def generate(seed: int) -> Scenario:
    dice = Dice(seed)
    config = _settings(dice)
    load = Load(dice, _SPAN_S)
    arrivals = [step.at for step in load.steps]
    steps = list(load.steps)
    lasting = [name for name in load.node_names if name not in load.deleted_nodes]
    for _ in range(dice.one_of(0, 1, 2, 3, 4, 6)):
        # Mostly just before something arrives, so that there is work under way to break.
        at_s = (
            max(0, dice.choice(arrivals) - dice.one_of(0, 0, 0.5, 2)) if dice.chance(0.7) else load.moment()
        )
        steps.append(Step(at=Duration(round(at_s, 3)), fault=_fault(dice, config, lasting)))
    if dice.chance(0.35):
        steps.append(Step(at=Duration(0), fault=_latency(dice)))
    if dice.chance(0.25):
        steps += near_miss(dice, load.moment())
    steps.sort(key=lambda step: (step.at, step.fault is None))
    end_s = max(step.at + ((step.fault and step.fault.duration) or 0) for step in steps) + 5
    if gangs_may_never_rest(config) and load.gang_work:
        # Their owners give up in the end, so that every run has an ending to judge.
        steps.append(Step(at=Duration(end_s), heal=True))
        end_s += _RESTLESS_S
        steps.append(Step(at=Duration(end_s), delete=list(load.gang_work)))
    return Scenario(
        name=f"fuzz-{seed}",
        seed=seed,
        cluster=config,
        manifests=list(load.manifests),
        timeline=steps,
        duration=Duration(end_s),
        quiet_for=Duration(_QUIET_S),
    )


def gangs_may_never_rest(config: ClusterConfig) -> bool:
    """Under 1.35's gates a gang may rightly time out at Permit, or evict in vain, for ever."""
    gates = config.feature_gates
    gangs = gates.generic_workload and gates.gang_scheduling
    return gangs and not (gates.workload_scheduling_cycle and gates.delayed_preemption)


def _settings(dice: Dice) -> ClusterConfig:
    generation = dice.choices(["default", "permit", "no gangs", "no groups"], [80, 12, 3, 5])[0]
    return ClusterConfig(
        node_pools=[],
        node_agents=dice.one_of(0, 1, 1, 1, 1, 1, 2, 2),
        schedulers=dice.one_of(1, 1, 2, 3),
        feature_gates=FeatureGates(
            generic_workload=generation != "no groups",
            gang_scheduling=generation in ("default", "permit"),
            workload_scheduling_cycle=generation == "default",
            opportunistic_batching=dice.chance(0.8),
            atomic_gang_bind=dice.chance(0.65),
            delayed_preemption=dice.chance(0.85),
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
            reserve_after=dice.one_of(None, Duration(3), Duration(12)),
        ),
        node_lifecycle=NodeLifecycle(
            heartbeat_interval=Duration(10),
            grace_period=Duration(22),
            default_toleration=Duration(dice.one_of(3, 15)),
        ),
        api_server=ApiServerSettings(history=True, watch_window=dice.one_of(8, 100_000, 100_000)),
    )


def _latency(dice: Dice) -> Fault:
    """Simulated calls take no time, so without this few events would fall between a plan and its commit."""
    delay, span = Duration(dice.one_of(0.005, 0.1, 0.6)), Duration(_SPAN_S + 20)
    choices: list[Fault] = [
        faults.Delay(delay=delay, jitter=Duration(2 * delay), duration=span),
        faults.Delay(source="scheduler", target=APISERVER, delay=delay, jitter=Duration(1.5), duration=span),
        faults.LagWatch(
            target=dice.choice([QUEUE, "scheduler", "scheduler-0"]), delay=Duration(1), duration=span
        ),
        faults.SlowDisk(delay=delay, duration=span),
    ]
    return dice.choice(choices)


def _fault(dice: Dice, config: ClusterConfig, nodes: list[str]) -> Fault:
    components = component_names(config)
    scheduler = f"scheduler-{dice.randrange(config.schedulers)}"
    target = dice.one_of(scheduler, dice.choice(components))
    caller = dice.one_of("*", scheduler, dice.choice([name for name in components if name != APISERVER]))
    source, server = dice.one_of(
        (caller, APISERVER), (caller, APISERVER), (scheduler, QUEUE), ("*", "*"), (CLIENT, APISERVER)
    )
    span, long_span = Duration(dice.one_of(1, 3, 8, 14)), Duration(dice.one_of(10, 35, 50))
    delay = Duration(dice.one_of(0.01, 0.3, 2, 6))
    rate = dice.one_of(0.3, 0.6, 1.0)
    node = dice.choice(nodes)
    points = ["after-assume", "after-commit"]
    points += [] if config.feature_gates.workload_scheduling_cycle else ["permit-wait"]
    points += [] if config.feature_gates.atomic_gang_bind else ["between-binds"] * 3
    verbs: list[faults.Verb] = ["create", "status", "delete", "bind", "commit", "list", "watch", "patch"]
    choices: list[Fault] = [
        faults.Kill(target=target, duration=dice.one_of(None, span)),
        faults.Kill(target=dice.one_of(APISERVER, QUEUE), duration=dice.one_of(None, span)),
        faults.Kill(target="scheduler", point=dice.choice(points), duration=dice.one_of(None, span)),
        faults.Kill(target=APISERVER, point="before-commit-reply"),
        faults.Pause(target=target, duration=span),
        faults.Pause(target="scheduler", point=dice.choice(points), duration=span),
        faults.Restart(target=faults.role_of(target)),
        faults.Delay(source=source, target=server, delay=delay, jitter=delay, duration=span),
        faults.Loss(source=source, target=server, rate=rate, duration=span),
        faults.LoseReplies(source=source, target=server, rate=rate, duration=span),
        faults.Duplicate(source=source, target=server, rate=rate, duration=span),
        faults.Partition(source=source, target=server, one_way=dice.chance(0.5), duration=span),
        faults.CutWatch(target=caller, duration=span),
        faults.LagWatch(target=caller, delay=delay, duration=span),
        faults.ExpireWatches(target=caller),
        faults.ApiErrors(
            verbs=tuple(dice.some_of(verbs, 3)), rate=rate, code=dice.one_of(429, 500, 503), duration=span
        ),
        faults.FailBinds(
            name=dice.one_of("*", "*-1"), rate=rate, code=dice.one_of(500, 403, 409), duration=long_span
        ),
        faults.Throttle(per_second=dice.one_of(1, 5), duration=span),
        faults.SlowDisk(delay=delay, duration=span),
        faults.FullDisk(duration=span),
        faults.DrainNodes(node=node, duration=span),
    ]
    if not config.feature_gates.atomic_gang_bind:
        # What leaves a gang partly bound is rare otherwise.
        strand: list[Fault] = [
            faults.FailBinds(name=dice.one_of("*-1", "*-2", "*-1*"), code=403, duration=long_span),
            faults.Kill(target="scheduler", point="between-binds", duration=dice.one_of(span, long_span)),
        ]
        choices += 3 * strand
    if config.node_agents:
        choices += [
            faults.LoseNodes(node=node, duration=long_span),
            faults.FlapNodes(node=node, down=Duration(30), up=span, duration=long_span),
            faults.CrashPods(node=dice.one_of("*", node), rate=rate),
            faults.RefusePods(node=node, rate=rate, duration=span),
            faults.SlowStop(delay=long_span, rate=rate, duration=long_span),
        ]
    return dice.choice(choices)
