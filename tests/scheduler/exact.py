"""Placement and preemption against an exact solver, on seeded small instances.

`python -m tests.scheduler.exact` runs the full comparison; the tests run its first seeds.
"""

from collections import Counter
from random import Random
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from tests.scheduler.bench import Workbench, evicted, placed
from tests.support import node, pod, pod_group

BLOCK, RACK = "cortex/topology-block", "cortex/topology-rack"


class Machine(NamedTuple):
    name: str
    room: tuple[int, int]  # GPUs, CPUs
    block: str
    rack: str

    def manifest(self):
        return node(self.name, self.room[0], cpu=self.room[1], labels={BLOCK: self.block, RACK: self.rack})


class Tenant(NamedTuple):
    """Pods that are evicted together."""

    name: str
    priority: int
    pods: list[tuple[int, tuple[int, int]]]  # machine index, size


def solve(machines, sizes, allowed, tenants=(), evictable=lambda tenant: False):
    """The fewest pods to evict so that `sizes` fit on the `allowed` machines, or None."""
    kinds = Counter(sizes)
    cells = [(size, index) for size in kinds for index in allowed]
    rows, low, high = [], [], []
    for size, count in kinds.items():
        rows.append([cell[0] == size for cell in cells] + [0] * len(tenants))
        low.append(count), high.append(count)
    for index in allowed:
        for resource in (0, 1):
            used = [sum(size[resource] for at, size in tenant.pods if at == index) for tenant in tenants]
            rows.append([size[resource] * (at == index) for size, at in cells] + [-amount for amount in used])
            low.append(-np.inf), high.append(machines[index].room[resource] - sum(used))
    cost = [0] * len(cells) + [len(tenant.pods) for tenant in tenants]
    bounds = Bounds(0, [len(sizes)] * len(cells) + [int(evictable(tenant)) for tenant in tenants])
    result = milp(
        cost, constraints=LinearConstraint(rows, low, high), integrality=np.ones(len(cost)), bounds=bounds
    )
    assert result.status in (0, 2), result.message  # optimal, or proved infeasible
    return round(result.fun) if result.status == 0 else None


def domains(machines, level):
    found = {}
    for index, machine in enumerate(machines):
        key = (machine.name, (machine.block, machine.rack), machine.block, "")[level]
        found.setdefault(key, []).append(index)
    return list(found.values())


def random_machines(random, count):
    return [
        Machine(
            f"n{index}",
            (random.choice([4, 6, 8]), random.randint(16, 64)),
            random.choice("ab"),
            random.choice("xy"),
        )
        for index in range(count)
    ]


def members(sizes, **spec):
    return [pod(f"g-{index:02}", gpus, cpu=cpu, group="g", **spec) for index, (gpus, cpu) in enumerate(sizes)]


def fits(machines, sizes, where):
    return all(
        sum(size[resource] for size, at in zip(sizes, where, strict=True) if at == machine.name)
        <= machine.room[resource]
        for machine in machines
        for resource in (0, 1)
    )


def compare_placement(seed):
    """A gang of 2 to 5 shapes that wants 75 to 100% of a resource of the cluster or of one domain."""
    random = Random(seed)
    machines = random_machines(random, random.randint(3, 8))
    target = random.choice(domains(machines, random.choice([1, 2, 3, 3, 3])))
    room = [
        sum(machines[index].room[resource] for index in target) * random.uniform(0.75, 1)
        for resource in (0, 1)
    ]
    shapes = [(random.randint(0, 5), random.randint(3, 36)) for _ in range(random.randint(2, 5))]
    sizes = shapes[:2]
    for size in random.choices(shapes, k=30):
        if len(sizes) < 16 and all(sum(item[r] for item in [*sizes, size]) <= room[r] for r in (0, 1)):
            sizes.append(size)
    random.shuffle(sizes)
    narrowest = next(
        (
            level
            for level in range(4)
            if any(solve(machines, sizes, found) is not None for found in domains(machines, level))
        ),
        None,
    )
    counts = Counter(instances=1, feasible=narrowest is not None)
    for annotations in ({}, {"muster/preferred-topology": "true"}):
        group = pod_group("g", len(sizes), annotations=annotations)
        bench = Workbench(*(machine.manifest() for machine in machines), group, *members(sizes))
        if not annotations:
            in_order = [[member] for member in bench.cache.state.pods.values()]
            counts["placed in order, greedily"] += not bench.placer.place_greedily(in_order, None, len(sizes))
            bench.cache.snapshot.rollback(0)
        decision = bench.attempt_group("g")
        where = [at for _, at in sorted(placed(decision).items())]
        if where:
            assert fits(machines, sizes, where), seed
            used = [machine for machine in machines if machine.name in where]
            level = next(level for level in range(4) if len(domains(used, level)) == 1)
            counts["at the narrowest level" if annotations else "placed"] += (
                not annotations or level == narrowest
            )
        else:
            counts["wrongly said cannot fit"] += (
                "cannot fit" in decision.status.message and narrowest is not None
            )
            counts["gave up"] += "gave up" in decision.status.message
    return counts


def compare_preemption(seed):
    """A full cluster of lone pods and `all` groups at three priorities, and a gang of one or two shapes."""
    random = Random(seed)
    machines = random_machines(random, random.randint(3, 6))
    free, tenants = [list(machine.room) for machine in machines], []
    for number in range(24):
        size, pods = (random.randint(1, 4), random.randint(2, 14)), []
        for _ in range(random.choice([1, 1, 1, 2, 3])):
            if places := [
                index for index, room in enumerate(free) if room[0] >= size[0] and room[1] >= size[1]
            ]:
                index = random.choice(places)
                free[index] = [have - want for have, want in zip(free[index], size, strict=True)]
                pods.append((index, size))
        if pods:
            tenants.append(Tenant(f"v{number}", random.choice([1, 1, 2, 3, 20]), pods))
    shapes = [(random.randint(1, 4), random.randint(2, 20)) for _ in range(random.randint(1, 2))]
    sizes, level = random.choices(shapes, k=random.randint(2, 6)), random.choice([1, 2, 3, 3])

    def fewest(top):
        costs = [
            solve(machines, sizes, found, tenants, lambda t: t.priority <= top)
            for found in domains(machines, level)
        ]
        return min((cost for cost in costs if cost is not None), default=None)

    top, minimum = next(((top, cost) for top in range(4) if (cost := fewest(top)) is not None), (None, None))
    manifests = [machine.manifest() for machine in machines]
    for tenant in tenants:
        group = tenant.name if len(tenant.pods) > 1 else None
        if group:
            manifests.append(
                pod_group(group, len(tenant.pods), priority=tenant.priority, disruptionMode={"all": {}})
            )
        manifests += [
            pod(
                f"{tenant.name}-{index}",
                gpus,
                cpu=cpu,
                group=group,
                priority=tenant.priority,
                nodeName=machines[at].name,
            )
            for index, (at, (gpus, cpu)) in enumerate(tenant.pods)
        ]
    group = pod_group("g", len(sizes), priority=10, topology=(None, RACK, BLOCK, None)[level])
    victims = evicted(Workbench(*manifests, group, *members(sizes, priority=10)).attempt_group("g"))
    gone = [tenant for tenant in tenants if f"{tenant.name}-0" in victims]
    assert len(victims) == sum(len(tenant.pods) for tenant in gone), seed
    if not minimum:
        assert not victims, seed
        return Counter(instances=1)
    staying = [tenant for tenant in tenants if tenant not in gone]
    assert not gone or any(
        solve(machines, sizes, found, staying) == 0 for found in domains(machines, level)
    ), seed
    return Counter(
        {
            "instances": 1,
            "needed evictions": 1,
            "lowest top priority": max((tenant.priority for tenant in gone), default=None) == top,
            "pods evicted": len(victims),
            "minimum pods": minimum,
        }
    )


def total(compare, seeds):
    counts = Counter()
    for seed in range(seeds):
        counts.update(compare(seed))
    return counts


if __name__ == "__main__":
    for compare, seeds in ((compare_placement, 2000), (compare_preemption, 1000)):
        print(
            compare.__name__, {name: int(count) for name, count in total(compare, seeds).items()}, flush=True
        )
