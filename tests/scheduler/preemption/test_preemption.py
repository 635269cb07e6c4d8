"""Preemption and reservations."""

import asyncio

import pytest

from muster_core.model import resources
from tests.scheduler.bench import Workbench, evicted
from tests.scheduler.placement.test_topology import BLOCK, RACK, child, composite, near, racks
from tests.support import (
    bound,
    condition,
    gang,
    node,
    pod,
    pod_group,
    pods,
    simulated,
    simulation,
    sleep_until,
    slots,
)

ALL = {"disruptionMode": {"all": {}}}


def lows(nodes, **options):
    return [pod(f"low-{name}", nodeName=name, **options) for name in nodes]


async def victims(sim):
    events = await sim.client.list(resources.EVENTS)
    return sorted(event["involvedObject"]["name"] for event in events if event["reason"] == "Preempted")


async def nominated(sim, prefix=""):
    found = await pods(sim, prefix)
    return {name: at for name, item in found.items() if (at := item["status"].get("nominatedNodeName"))}


@pytest.mark.parametrize(("delayed", "evictions"), [(True, 0), (False, 2)])
@simulated
async def test_p1_only_eager_preemption_evicts_for_a_gang_that_cannot_fit(delayed, evictions):
    async with simulation(featureGates={"DelayedPreemption": delayed}) as sim:
        await sim.client.create(*slots(3), *lows(["n0", "n1"]), pod("top", priority=100, nodeName="n2"))
        await sim.client.create(*gang("g", 3, priority=50))
        await asyncio.sleep(30)
        assert len(await victims(sim)) == evictions
        assert await bound(sim, "g") == {}
        assert await nominated(sim) == {}


@simulated
async def test_a_gang_that_keeps_evicting_in_vain_backs_off():
    async with simulation(featureGates={"DelayedPreemption": False}, queue={"maxBackoff": "10s"}) as sim:
        await sim.client.create(*slots(2), *lows(["n0"]), pod("top", priority=100, nodeName="n1"))
        await sim.client.create(*gang("g", 2, priority=50))
        for number in range(600):  # As a controller would, for a minute.
            if not await pods(sim, "low"):
                await sim.client.create(pod(f"low-{number}", nodeName="n0"))
                await sim.client.patch(resources.NODES, "n0", {"metadata": {"labels": {"wake": str(number)}}})
            await asyncio.sleep(0.1)
        assert 3 <= len(await victims(sim)) <= 3 + 60 / 10


@pytest.mark.parametrize(
    "gates", [{}, {"DelayedPreemption": False}, {"AtomicGangBind": False}, {"WorkloadSchedulingCycle": False}]
)
@simulated
async def test_p2_free_room_and_victims_add_up(gates):
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(4), *lows(["n0", "n1", "n2"], stop_takes="5s"))
        await sim.client.create(*gang("g", 4, priority=10))
        await asyncio.sleep(2)
        assert condition((await pods(sim))["low-n0"], "DisruptionTarget")["reason"] == "PreemptionByScheduler"
        await asyncio.sleep(8)
        assert len(await victims(sim)) == 3
        assert len(await bound(sim, "g")) == 4


@simulated
async def test_a_gang_that_waits_for_victims_is_not_told_that_it_cannot_fit():
    async with simulation() as sim:
        await sim.client.create(*slots(2), *lows(["n0", "n1"], stop_takes="5s"))
        await sim.client.create(*gang("g", 2, priority=10))
        await asyncio.sleep(10)
        events = await sim.client.list(resources.EVENTS)
    said = [event["message"] for event in events if event["reason"] == "FailedScheduling"]
    assert any(text.endswith("pod group preemption: waiting for 2 pod(s) to leave.") for text in said)
    assert all("It does not fit yet" in text for text in said)


@simulated
async def test_p3_victims_come_from_the_rack_that_the_gang_gets():
    nodes = racks({"a/x": [1, 1], "a/y": [1, 1]})
    async with simulation() as sim:
        await sim.client.create(*nodes, *lows(item["metadata"]["name"] for item in nodes))
        await sim.client.create(*gang("g", 2, priority=10, topology=RACK))
        await asyncio.sleep(5)
        got = sorted((await bound(sim, "g")).values())
        assert got in (["a-x-0", "a-x-1"], ["a-y-0", "a-y-1"])
        assert await victims(sim) == [f"low-{name}" for name in got]


@pytest.mark.parametrize("second_priority", [5, 10])
@simulated
async def test_p4_preemptors_keep_their_own_nodes(second_priority):
    nodes = racks({"a/x": [1, 1], "a/y": [1, 1]})
    slow, quick = (
        lows(["a-x-0", "a-x-1"], stop_takes="25s"),
        lows(["a-y-0", "a-y-1"], stop_takes="2s", priority=1),
    )
    async with simulation() as sim:
        await sim.client.create(*nodes, *slow, *quick, *gang("w1", 2, priority=10, topology=RACK))
        await asyncio.sleep(3)
        await sim.client.create(*gang("w2", 2, priority=second_priority, topology=RACK))
        await asyncio.sleep(40)
        assert {name[:2] + at[:3] for name, at in (await bound(sim)).items()} == {"w1a-x", "w2a-y"}
        assert len(await victims(sim)) == 4


@simulated
async def test_p5_a_nomination_that_can_no_longer_work_is_cleared():
    async with simulation() as sim:
        await sim.client.create(node("n", cpu=4), pod("p0", 0, cpu=2, nodeName="n", stop_takes="10s"))
        await sim.client.create(pod("p1", 0, cpu=3, priority=10))
        await asyncio.sleep(2)
        assert await nominated(sim) == {"p1": "n"}
        await sim.client.create(pod("p2", 0, cpu=1.5, priority=20))
        await asyncio.sleep(2)
        await sim.client.create(pod("low", 0, cpu=2))
        await asyncio.sleep(10)
        assert await nominated(sim) == {}
        assert sorted(await bound(sim)) == ["low", "p2"]


@simulated
async def test_p6_a_recreated_victim_is_evicted_once():
    async with simulation() as sim:
        await sim.client.create(*slots(3), pod("low-0", stop_takes="3s"))
        await asyncio.sleep(1)
        await sim.client.create(*gang("four", 4, priority=10), *gang("three", 3, priority=10))
        made = 1
        for _ in range(200):
            await asyncio.sleep(1)
            if all(item["metadata"].get("deletionTimestamp") for item in (await pods(sim, "low")).values()):
                await sim.client.create(pod(f"low-{made}"))
                made += 1
        assert await victims(sim) == ["low-0"]
        assert sorted(await bound(sim)) == ["three-0", "three-1", "three-2"]


@pytest.mark.parametrize("known", [True, False], ids=["known-run-times", "unknown-run-times"])
@pytest.mark.parametrize(("reserve_after", "starts"), [("30s", True), (None, False)])
@simulated
async def test_p7_a_reservation_ends_starvation(known, reserve_after, starts):
    annotations = {"muster/expected-runtime": "40s"} if known else {}
    async with simulation(scheduling={"reserveAfter": reserve_after}) as sim:
        await sim.client.create(*slots(4))
        for index in range(13):
            await sleep_until(1 + 10 * index)
            await sim.client.create(pod(f"small-{index}", run_for="40s", annotations=annotations))
            if index == 4:
                await sleep_until(45)
                await sim.client.create(*gang("g", 4))
            if index == 11:
                await sleep_until(45 + 30 + 40.5)
                assert len(await bound(sim, "g")) == (4 if starts else 0)


@simulated
async def test_only_work_that_ends_in_time_backfills():
    def lasting(name, time):
        return pod(name, run_for=time, annotations={"muster/expected-runtime": time})

    async with simulation(scheduling={"reserveAfter": "5s"}) as sim:
        await sim.client.create(*slots(2), lasting("first", "100s"))
        await asyncio.sleep(1)
        await sim.client.create(*gang("g", 2))
        await asyncio.sleep(9)
        await sim.client.create(
            lasting("long", "95s"), pod("unknown"), pod("short", run_for="60s", activeDeadlineSeconds=80)
        )
        await asyncio.sleep(1)
        assert sorted(await bound(sim)) == ["first", "short"]
        assert "reserved" in condition((await pods(sim))["long"], "PodScheduled")["message"]
        await sleep_until(102)
        assert len(await bound(sim, "g")) == 2


@pytest.mark.parametrize("restarted", [None, "scheduler-0", "queue", "apiserver"])
@simulated
async def test_freed_room_is_held_while_the_last_victim_leaves(restarted):
    async with simulation() as sim:
        await sim.client.create(
            *slots(2), *lows(["n0"]), *lows(["n1"], stop_takes="20s"), *gang("g", 2, priority=10)
        )
        await asyncio.sleep(2)
        if restarted:
            await sim.restart(restarted)
        await sim.client.create(pod("equal", priority=10), pod("lower"))
        await asyncio.sleep(8)
        assert list(await bound(sim)) == ["low-n1"]
        await asyncio.sleep(15)
        assert sorted(await bound(sim)) == ["g-0", "g-1"]


@simulated
async def test_a_waiting_gang_takes_room_that_appears_sooner():
    async with simulation() as sim:
        await sim.client.create(*slots(1), *lows(["n0"], stop_takes="25s"), *gang("g", 1, priority=10))
        await asyncio.sleep(2)
        await sim.client.create(node("fresh"))
        await asyncio.sleep(1)
        assert await bound(sim, "g") == {"g-0": "fresh"}


@simulated
async def test_after_the_timeout_a_gang_starts_over_without_the_stuck_victim():
    stuck, other = lows(["n0"]) + lows(["n1"], priority=1)
    stuck["metadata"]["finalizers"] = ["example.com/never"]
    async with simulation(nodeAgents=0, scheduling={"preemptionTimeout": "60s"}) as sim:
        await sim.client.create(*slots(2), stuck, other, *gang("g", 1, priority=10))
        await asyncio.sleep(58)
        assert (await nominated(sim), await victims(sim)) == ({"g-0": "n0"}, ["low-n0"])
        await asyncio.sleep(5)
        assert await bound(sim, "g") == {"g-0": "n1"}


def running(members, nodes):
    group, *found = members
    for member, name in zip(found, nodes, strict=True):
        member["spec"]["nodeName"] = name
    return [group, *found]


def budget(app, min_available):
    spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": min_available}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec}


def started(manifest, time):
    return manifest | {"status": {"phase": "Running", "startTime": f"2026-01-01T{time}:00Z"}}


# name: (what runs on the two-GPU nodes a and b, the GPUs wanted, the victims)
VICTIMS = {
    "lowest priority, though more pods": (
        [pod("a0", nodeName="a"), pod("a1", nodeName="a"), pod("b0", 2, nodeName="b", priority=1)],
        2,
        ["a0", "a1"],
    ),
    "fewest pods": (
        [pod("a0", nodeName="a"), pod("a1", nodeName="a"), pod("b0", 2, nodeName="b")],
        2,
        ["b0"],
    ),
    "whoever can stay does": (
        [
            pod("a0", nodeName="a", priority=2),
            pod("a1", nodeName="a", priority=1),
            pod("b0", 2, nodeName="b", priority=9),
        ],
        1,
        ["a1"],
    ),
    "budgets before priorities": (
        [
            pod("a0", 2, nodeName="a", labels={"app": "x"}),
            budget("x", 1),
            pod("b0", 2, nodeName="b", priority=5),
        ],
        2,
        ["b0"],
    ),
    "budgets are best effort": (
        [
            pod("a0", 2, nodeName="a", labels={"app": "x"}),
            budget("x", 1),
            pod("b0", 2, nodeName="b", priority=10),
        ],
        2,
        ["a0"],
    ),
    "an all group goes whole": (
        running(gang("v", 4, group_spec=ALL), "aabb"),
        1,
        ["v-0", "v-1", "v-2", "v-3"],
    ),
    "an all group costs its members everywhere": (
        [*running(gang("v", 3, group_spec=ALL), "aab"), pod("b0", nodeName="b")],
        1,
        ["b0"],
    ),
    "spare members go first": (
        [*running(gang("needed", 1, gpus=2), "a"), *running(gang("spare", 1, min_count=0, gpus=2), "b")],
        2,
        ["spare-0"],
    ),
    "equal priority is safe": (
        [pod("a0", 2, nodeName="a", priority=10), pod("b0", 2, nodeName="b", priority=10)],
        1,
        [],
    ),
}


@pytest.mark.parametrize("as_gang", [False, True], ids=["pod", "gang"])
@pytest.mark.parametrize("name", VICTIMS)
def test_choice_of_victims(name, as_gang):
    placed, gpus, expected = VICTIMS[name]
    preemptor = gang("p", 1, gpus=gpus, priority=10) if as_gang else [pod("p", gpus, priority=10)]
    bench = Workbench(node("a", 2), node("b", 2), *placed, *preemptor)
    assert evicted(bench.attempt_group("p") if as_gang else bench.attempt_pod("p")) == expected


def test_among_equal_nodes_the_youngest_victim_goes():
    placed = [
        started(pod(name, nodeName=name), time)
        for name, time in (("a", "01:00"), ("b", "03:00"), ("c", "02:00"))
    ]
    assert evicted(Workbench(*map(node, "abc"), *placed, pod("p", priority=1)).attempt_pod("p")) == ["b"]


def test_a_pod_that_never_preempts_says_so():
    bench = Workbench(*slots(1), *lows(["n0"]), pod("p", priority=10, preemptionPolicy="Never"))
    assert bench.attempt_pod("p").status.message == (
        "0/1 nodes are available: 1 Insufficient nvidia.com/gpu. "
        "preemption: not eligible due to preemptionPolicy=Never."
    )


def test_a_pod_in_the_way_of_anti_affinity_is_the_only_victim():
    nodes = racks({"a/x": [4, 4]})
    placed = [pod("enemy", nodeName="a-x-1", labels={"app": "x"}), pod("bystander", nodeName="a-x-1")]
    apart = near("x", RACK, "podAntiAffinity")
    assert evicted(
        Workbench(*nodes, *placed, *gang("g", 2, priority=5, affinity=apart)).attempt_group("g")
    ) == ["enemy"]


def test_a_composite_preempts_for_all_its_groups_at_once():
    nodes = racks({"a/x": [1, 1], "a/y": [1, 1], "b/x": [1, 1], "b/y": [1]})
    groups = [*child("r0", 2, topology=RACK, priority=5), *child("r1", 2, topology=RACK, priority=5)]
    bench = Workbench(*nodes, *lows(["a-x-0", "a-y-1", "b-x-0"]), composite("job", 2, BLOCK), *groups)
    assert evicted(bench.attempt_group("job", resources.COMPOSITES)) == ["low-a-x-0", "low-a-y-1"]


def test_only_the_minimum_is_worth_an_eviction():
    bench = Workbench(
        *slots(3), *lows(["n0", "n1", "n2"]), pod_group("g", 2, priority=5), *gang("g", 3, priority=5)[1:]
    )
    assert len(evicted(bench.attempt_group("g"))) == 2
