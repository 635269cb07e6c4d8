"""SIGKILLs every role in turn on a real cluster under load, and has the checker judge the history.

python benchmarks/kills.py [--kills 100] [--per-pod] [--history FILE]
"""

import argparse
import asyncio
import os
import sys
import tempfile
from bisect import bisect_left
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median

from muster.checker.history import Ack, Write, parse_history, save_history
from muster.cli.terminal import print_table
from muster.experiments.scenario.format import Gangs, Scenario
from muster.experiments.scenario.runner import Controls, Result, run_real
from muster.runtime import launcher
from muster.runtime.host import role_of
from muster_core.config import ClusterConfig, Duration, FeatureGates, NodePool
from muster_core.rpc.clock import now_s
from muster_core.rpc.faults import Kill
from muster_core.rpc.transport import component_names

GANGS_PER_S = 10
GANG_SIZE = 8


def scenario(seconds: float, per_pod: bool) -> Scenario:
    """About two thirds of the GPUs are in use, so a gang that is late is late because of a kill."""
    pool = NodePool(name="gpu", count=30, resources={"nvidia.com/gpu": 8})
    load = Gangs(
        name="job",
        size=GANG_SIZE,
        count=int(seconds * GANGS_PER_S),
        every=Duration(1 / GANGS_PER_S),
        run_for=Duration(2),
        requests={"nvidia.com/gpu": 1},
    )
    cluster = ClusterConfig(node_pools=[pool], feature_gates=FeatureGates(atomic_gang_bind=not per_pod))
    return Scenario(name="kills", cluster=cluster, gangs=[load], until="finished", quiet_for=Duration(15))


async def kill_in_turn(state: Path, controls: Controls, kills: int, every_s: float) -> int:
    """Returns how many kills were made under load and gave the component a new process."""
    while controls.player is None or controls.player.stage == "starting":
        await asyncio.sleep(0.1)
    player, random, struck = controls.player, Random(0), 0
    async with launcher.connect(state) as cluster:
        by_role = defaultdict(list)
        for name in component_names(cluster.config):
            by_role[role_of(name)].append(name)
        for index, role in enumerate(islice(cycle(by_role), kills)):
            await asyncio.sleep(player.start_s + (index + 1 + random.random() / 4) * every_s - now_s())
            if player.stage != "running":
                print(f"the load ended after {index} kills: give a longer --every", file=sys.stderr)
                break
            name = random.choice(by_role[role])
            before = cluster.pids()[name]
            await player.injector.run(Kill(target=name))
            await cluster.wait_ready()
            struck += cluster.pids()[name] != before
            print(f"{index + 1}/{kills} {name}", file=sys.stderr)
    return struck


async def experiment(kills: int, every_s: float, per_pod: bool) -> tuple[Result, int]:
    controls = Controls()
    with tempfile.TemporaryDirectory(prefix="muster-kills-") as folder:
        async with asyncio.TaskGroup() as tasks:
            killing = tasks.create_task(kill_in_turn(Path(folder), controls, kills, every_s))
            plan = scenario((kills + 3) * every_s, per_pod)
            result = await run_real(plan, controls=controls, state_dir=Path(folder))
    return result, killing.result()


def report(result: Result, struck: int) -> None:
    records = list(parse_history(result.history))
    binds = sorted(record.time for record in records if isinstance(record, Write) and record.verb == "bind")
    ready_s, bind_s = defaultdict(list), defaultdict(list)
    for mark in result.marks:
        if mark.until is not None and (index := bisect_left(binds, mark.until)) < len(binds):
            ready_s[role_of(mark.target)].append(mark.until - mark.time)
            bind_s[role_of(mark.target)].append(binds[index] - mark.time)
    rows = [
        [role, str(len(times)), *(f"{of(one):.2f}" for one in (times, bind_s[role]) for of in (median, max))]
        for role, times in ready_s.items()
    ]
    print_table(["ROLE", "KILLS", "READY MEDIAN S", "READY MAX S", "THEN A BIND, MEDIAN S", "MAX S"], rows)
    acks = sum(isinstance(record, Ack) for record in records)
    print(f"{struck} kills, {acks:,} acknowledged writes, {len(binds):,} binds, pods: {result.pods}")
    print(f"load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    print(*result.notes, *result.verdict.notes, *result.verdict.violations, sep="\n")
    print(f"{sum(result.verdict.broken.values())} violations")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--every", type=float, default=5.0, help="seconds from one kill to the next")
    parser.add_argument("--per-pod", action="store_true", help="turn AtomicGangBind off")
    parser.add_argument("--history", type=Path, help="keep the history in this file")
    options = parser.parse_args()
    result, struck = asyncio.run(experiment(options.kills, options.every, options.per_pod))
    if options.history:
        save_history(options.history, result.history)
    report(result, struck)
    sys.exit(0 if result.ok and result.ending.settled and struck == options.kills else 1)


if __name__ == "__main__":
    main()
