"""The choice of victims among budgets and gangs: exact when they are few, and right when they are many."""

import asyncio
import itertools
from collections import Counter
from random import Random

import pytest

from muster_core.model import resources
from muster_core.rpc import operations
from tests.scheduler.bench import Workbench, evicted
from tests.scheduler.placement.test_topology import RACK, racks
from tests.scheduler.preemption.test_preemption import budget, lows, nominated, running, victims
from tests.support import bound, gang, node, pod, simulated, simulation, sleep_until, slots


def apps_of(names):
    return Counter(name.rpartition("-")[0] for name in names)


@pytest.mark.parametrize("seed", range(60))
def test_no_other_victims_would_spare_a_budget_or_a_priority(seed):
    random = Random(seed)
    running_pods = [
        (f"{random.choice('abc')}-{row}{index}", row, size, random.randint(1, 3))
        for row in range(3)
        for index, size in enumerate(random.choice([[4], [2, 2], [1, 3], [1, 1, 2]]))
    ]
    allowed = {app: random.randint(0, 2) for app in "ab"}
    count, size, lone = random.randint(1, 2), random.randint(2, 4), seed % 3 == 0
    count = 1 if lone else count

    def harm(chosen):
        taken = apps_of(item[0] for item in chosen)
        return sum(max(0, taken[app] - limit) for app, limit in allowed.items()), max(
            item[3] for item in chosen
        )

    least = min(
        harm(chosen)
        for length in range(1, len(running_pods) + 1)
        for chosen in itertools.combinations(running_pods, length)
        if sum(sum(item[2] for item in chosen if item[1] == row) // size for row in range(3)) >= count
    )
    totals = apps_of(item[0] for item in running_pods)
    allowed = {app: min(limit, totals[app]) for app, limit in allowed.items()}
    bench = Workbench(
        *(node(f"n{row}", 4) for row in range(3)),
        *(budget(app, totals[app] - limit) for app, limit in allowed.items()),
        *(
            pod(name, gpus, nodeName=f"n{row}", priority=rank, labels={"app": name[0]})
            for name, row, gpus, rank in running_pods
        ),
        *([pod("p", size, priority=9)] if lone else gang("p", count, gpus=size, priority=9)),
    )
    names = evicted(bench.attempt_pod("p") if lone else bench.attempt_group("p"))
    assert harm([item for item in running_pods if item[0] in names]) == least


def test_among_many_apps_each_loses_only_what_its_budget_allows():
    """Of 60 nodes, only the last four hold pods of four different apps. The dearer app is never needed."""
    placed = [
        pod(f"app{row}-{index}", nodeName=f"n{row}", labels={"app": f"app{row}"})
        for row in range(56)
        for index in range(4)
    ]
    placed += [
        pod(
            f"app{4 * row + index}-x",
            nodeName=f"n{56 + row}",
            labels={"app": f"app{4 * row + index}"},
            priority=row // 3,
        )
        for row in range(4)
        for index in range(4)
    ]
    budgets = [budget(f"app{row}", 4 if row < 16 else 3) for row in range(56)]
    bench = Workbench(
        *(node(f"n{row}", 4) for row in range(60)), *budgets, *placed, *gang("g", 3, gpus=4, priority=9)
    )
    assert evicted(bench.attempt_group("g")) == sorted(f"app{index}-x" for index in range(12))


@pytest.mark.parametrize("topology", [None, RACK])
@pytest.mark.parametrize(("wanted", "broken"), [(10, 1), (25, 3)])
def test_as_few_gangs_as_possible_are_broken(wanted, broken, topology):
    nodes = racks({"a/x": [8] * 10})
    names = [item["metadata"]["name"] for item in nodes]
    others = [item for index in range(8) for item in running(gang(f"v{index}", 10), names)]
    found = evicted(
        Workbench(*nodes, *others, *gang("g", wanted, priority=9, topology=topology)).attempt_group("g")
    )
    assert (len(found), len(apps_of(found))) == (wanted, broken)


def test_one_large_gang_is_broken_rather_than_many_small_ones():
    nodes = [node(f"n{row}", 2) for row in range(40)]
    small = [item for index in range(20) for item in running(gang(f"s{index}", 2), [f"n{index}"] * 2)]
    large = running(gang("large", 40), [f"n{20 + index // 2}" for index in range(40)])
    assert apps_of(
        evicted(Workbench(*nodes, *small, *large, *gang("g", 8, priority=9)).attempt_group("g"))
    ) == {"large": 8}


def test_two_lone_pods_go_before_one_member_of_a_large_gang():
    others = [
        *running(gang("v", 4, gpus=2), "abcd"),
        *(pod(f"lone-{index}", nodeName="e") for index in range(2)),
    ]
    bench = Workbench(*(node(name, 2) for name in "abcde"), *others, *gang("g", 1, gpus=2, priority=9))
    assert evicted(bench.attempt_group("g")) == ["lone-0", "lone-1"]


def test_evictions_on_their_way_count_against_the_budget():
    web = [pod(f"web-{name}", nodeName=name, labels={"app": "web"}) for name in ("n0", "n1")]
    bench = Workbench(
        *slots(3),
        *web,
        budget("web", 1),
        *lows(["n2"], priority=1),
        pod("p", priority=9),
        pod("q", priority=9),
    )
    assert [evicted(bench.attempt_pod(name)) for name in "pq"] == [["web-n0"], ["low-n2"]]


UNUSABLE = {
    "cordoned": operations.patch(resources.NODES, "n0", {"spec": {"unschedulable": True}}),
    "tainted": operations.patch(
        resources.NODES, "n0", {"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}}
    ),
    "relabelled": operations.patch(resources.NODES, "n0", {"metadata": {"labels": {"ok": None}}}),
    "deleted": operations.delete(resources.NODES, "n0"),
}


@pytest.mark.parametrize("lone", [False, True], ids=["gang", "pod"])
@pytest.mark.parametrize("change", UNUSABLE)
@simulated
async def test_a_preemptor_starts_over_at_once_when_its_node_becomes_unusable(change, lone):
    wish = {"priority": 9, "nodeSelector": {"ok": "1"}}
    async with simulation() as sim:
        await sim.client.create(*(node(name, labels={"ok": "1"}) for name in ("n0", "n1")))
        await sim.client.create(*lows(["n0"], stop_takes="25s"), *lows(["n1"], priority=1))
        await asyncio.sleep(1)
        await sim.client.create(*([pod("p-0", **wish)] if lone else gang("p", 1, **wish)))
        await asyncio.sleep(2)
        assert await nominated(sim) == {"p-0": "n0"}
        await sim.client.write([UNUSABLE[change]])
        await asyncio.sleep(1)
        assert await bound(sim, "p") == {"p-0": "n1"}


@pytest.mark.parametrize("restarted", [None, "queue", "scheduler-0"])
@simulated
async def test_room_is_kept_for_as_long_as_a_victim_is_within_its_grace_period(restarted):
    slow = lows(["n0"], stop_takes="50m", terminationGracePeriodSeconds=3600)
    async with simulation(nodeLifecycle={"heartbeatInterval": "10m", "gracePeriod": "1h"}) as sim:
        await sim.client.create(*slots(2), *slow, *lows(["n1"]))
        await asyncio.sleep(1)
        await sim.client.create(*gang("g", 2, priority=9), pod("filler"))
        await asyncio.sleep(200)
        if restarted:
            await sim.restart(restarted)
        await sleep_until(2990)
        assert list(await bound(sim)) == ["low-n0"]
        await sleep_until(3005)
        assert (sorted(await bound(sim)), await victims(sim)) == (["g-0", "g-1"], ["low-n0", "low-n1"])


def test_a_lone_pod_that_needs_a_port_spares_whoever_does_not_use_it():
    def with_port(manifest):
        manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return manifest

    others = [with_port(pod("user", nodeName="n")), pod("bystander", nodeName="n")]
    assert evicted(Workbench(node("n", 4), *others, with_port(pod("p", priority=9))).attempt_pod("p")) == [
        "user"
    ]


def test_lower_priorities_that_free_nothing_of_use_are_spared_however_many():
    helpers = [pod(f"helper-{index}", 0, cpu=1, nodeName="n") for index in range(40)]
    large = [pod(f"large-{index}", nodeName="n", priority=1) for index in range(30)]
    bench = Workbench(node("n", 30), *helpers, *large, *gang("g", 30, priority=9))
    assert apps_of(evicted(bench.attempt_group("g"))) == {"large": 30}


@pytest.mark.parametrize("order", ["abc", "cab", "bca"])
def test_of_equal_pods_that_no_kubelet_has_started_the_one_that_was_bound_last_goes(order):
    def bound_at(name, minute):
        since = {
            "type": "PodScheduled",
            "status": "True",
            "lastTransitionTime": f"2026-01-01T00:0{minute}:00Z",
        }
        return pod(name, nodeName="n") | {"status": {"phase": "Pending", "conditions": [since]}}

    running = [bound_at(name, {"a": 1, "b": 3, "c": 2}[name]) for name in order]
    bench = Workbench(node("n", 3), *running, pod("urgent", priority=10))
    assert evicted(bench.attempt_pod("urgent")) == ["b"]


def test_a_later_preemptor_sees_that_pods_have_started_since_the_last():
    def low(name, status):
        manifest = pod(f"low-{name}", nodeName=name, priority=0) | {"status": status}
        manifest["metadata"]["uid"] = name
        return manifest

    preemptors = [pod("first", priority=9), pod("second", priority=9)]
    bench = Workbench(*map(node, "abc"), *(low(name, {"phase": "Pending"}) for name in "abc"), *preemptors)
    assert evicted(bench.attempt_pod("first")) == ["low-a"]
    for name, second in (("b", 10), ("c", 50)):
        bench.add(low(name, {"phase": "Running", "startTime": f"2026-01-01T00:00:{second}Z"}))
    assert evicted(bench.attempt_pod("second")) == ["low-c"]
