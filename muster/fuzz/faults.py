"""Random faults."""

from muster.fuzz.dice import Dice
from muster_core.config import ClusterConfig, Duration
from muster_core.rpc import faults
from muster_core.rpc.faults import CLIENT, Fault
from muster_core.rpc.transport import APISERVER, QUEUE, component_names


def steady_latency(dice: Dice, span_s: float) -> Fault:
    """Simulated calls take no time, so without this few events would fall between a plan and its commit."""
    delay, span = Duration(dice.one_of(0.005, 0.1, 0.6)), Duration(span_s)
    choices: list[Fault] = [
        faults.Delay(delay=delay, jitter=Duration(2 * delay), duration=span),
        faults.Delay(source="scheduler", target=APISERVER, delay=delay, jitter=Duration(1.5), duration=span),
        faults.LagWatch(
            target=dice.choice([QUEUE, "scheduler", "scheduler-0"]), delay=Duration(1), duration=span
        ),
        faults.SlowDisk(delay=delay, duration=span),
    ]
    return dice.choice(choices)


def random_fault(dice: Dice, config: ClusterConfig, nodes: list[str]) -> Fault:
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
        faults.SlowCycles(delay=dice.one_of(delay, Duration(12)), target=scheduler, duration=long_span),
        faults.SlowCycles(delay=Duration(12), name=dice.one_of("j0*", "j1*"), duration=long_span),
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
            faults.LoseNodes(duration=Duration(50)),
            faults.CrashNodes(node=node, duration=dice.one_of(span, long_span)),
            faults.FlapNodes(node=node, down=Duration(30), up=span, duration=long_span),
            faults.CrashPods(node=dice.one_of("*", node), rate=rate),
            faults.RefusePods(node=node, rate=rate, duration=span),
            faults.SlowStop(delay=long_span, rate=rate, duration=long_span),
        ]
    return dice.choice(choices)
