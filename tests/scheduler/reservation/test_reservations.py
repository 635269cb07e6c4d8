"""A reservation gets its unit started, and keeps no more room idle than it must."""

import asyncio

import pytest

from muster.cli.explain import render
from muster.client.explain import explain
from muster_core.model import resources
from muster_core.rpc import operations
from tests.scheduler.placement.test_topology import RACK, racks
from tests.scheduler.preemption.test_preemption import budget, nominated, victims
from tests.support import bound, condition, gang, node, pod, pods, simulated, simulation, sleep_until, slots


def cluster(**scheduling):
    return simulation(
        scheduling={"reserveAfter": "5s"} | scheduling,
        nodeLifecycle={"heartbeatInterval": "10m", "gracePeriod": "1h"},
    )


def lasting(name, time, gpus=1, **options):
    return pod(name, gpus, run_for=time, annotations={"muster/expected-runtime": time}, **options)


async def message(sim, name):
    return condition((await pods(sim))[name], "PodScheduled")["message"]


async def stream(sim, until, *, every_s=10, for_s=900, **options):
    """Submits small pods until `until` has a node. Returns the time."""
    clock = asyncio.get_running_loop().time
    for index in range(for_s // every_s):
        if await bound(sim, until):
            return clock()
        await sim.client.create(pod(f"small-{index}", **options))
        await asyncio.sleep(every_s)
    return None


@simulated
async def test_nothing_is_reserved_behind_a_service_until_that_is_deleted():
    async with cluster() as sim:
        await sim.client.create(*slots(3), pod("service", nodeName="n0"), *gang("g", 3))
        await asyncio.sleep(10)
        assert await nominated(sim) == {}
        assert "default/service, which may never end" in await message(sim, "g-0")
        await sim.client.create(pod("job", run_for="100s"))
        await asyncio.sleep(40)
        await sim.client.delete(resources.PODS, "default/service")
        await asyncio.sleep(1)
        assert len(await nominated(sim)) == 3
        assert "waits for default/job to end, at an unknown time" in await message(sim, "g-0")


@simulated
async def test_a_job_of_unknown_length_is_waited_for_only_until_the_timeout():
    async with cluster(reserveTimeout="10m") as sim:
        await sim.client.create(*slots(2), pod("job", nodeName="n0", restartPolicy="Never"), *gang("g", 2))
        await asyncio.sleep(10)
        await sim.client.create(pod("small"))
        await sleep_until(590)
        assert await bound(sim, "small") == {}
        await sleep_until(610)
        assert (await bound(sim, "small"), await nominated(sim)) == ({"small": "n1"}, {})


@simulated
async def test_where_jobs_are_seen_to_run_long_a_reservation_waits_longer():
    async with cluster(reserveTimeout="10m") as sim:
        await sim.client.create(*slots(2), pod("earlier", restartPolicy="Never"))
        await asyncio.sleep(3600)
        await sim.client.write(
            [operations.set_status(resources.PODS, "default/earlier", {"phase": "Succeeded"})]
        )
        await sim.client.create(pod("job", nodeName="n0", restartPolicy="Never"), *gang("g", 2))
        await asyncio.sleep(7100)
        assert len(await nominated(sim)) == 2
        await asyncio.sleep(200)
        assert await nominated(sim) == {}


@simulated
async def test_a_pod_that_outlasts_its_estimate_is_given_up_on():
    async with cluster(reserveTimeout="10m") as sim:
        late = pod("late", nodeName="n0", annotations={"muster/expected-runtime": "100s"})
        await sim.client.create(*slots(2), late, *gang("g", 2))
        await sleep_until(690)
        assert len(await nominated(sim)) == 2
        await sleep_until(710)
        assert await nominated(sim) == {}


@simulated
async def test_a_service_that_lands_on_reserved_room_ends_the_reservation():
    async with cluster() as sim:
        await sim.client.create(*slots(3), lasting("job", "1h", nodeName="n0"), *gang("g", 3))
        await asyncio.sleep(10)
        await sim.client.create(pod("important", priority=5), pod("small"))
        await asyncio.sleep(2)
        assert (sorted(await bound(sim)), await nominated(sim)) == (["important", "job", "small"], {})


@simulated
async def test_a_reservation_leaves_a_node_that_is_cordoned():
    async with cluster() as sim:
        running = [lasting("a", "1h", nodeName="n0"), lasting("b", "2h", nodeName="n1")]
        await sim.client.create(*slots(3), *running, *gang("g", 2))
        await asyncio.sleep(10)
        assert sorted((await nominated(sim)).values()) == ["n0", "n2"]
        await sim.client.write([operations.patch(resources.NODES, "n2", {"spec": {"unschedulable": True}})])
        await asyncio.sleep(1)
        assert sorted((await nominated(sim)).values()) == ["n0", "n1"]


@simulated
async def test_a_node_that_is_free_now_is_not_kept_when_enough_others_free_up_together():
    async with cluster() as sim:
        running = [lasting(name, "1h", nodeName=name) for name in ("n1", "n2")]
        await sim.client.create(*slots(3), *running, *gang("g", 2))
        await asyncio.sleep(10)
        await sim.client.create(pod("service"))
        await sleep_until(3602)
        assert await bound(sim, "service") == {"service": "n0"}
        assert len(await bound(sim, "g")) == 2


@simulated
async def test_what_the_gang_will_not_need_of_a_reserved_node_stays_in_use():
    async with cluster() as sim:
        await sim.client.create(node("n", 8), lasting("job", "1h", 4), pod("big", 6))
        await asyncio.sleep(10)
        await sim.client.create(*(pod(f"service-{index}") for index in range(3)))
        await asyncio.sleep(20)
        assert len(await bound(sim, "service")) == 2
        await sleep_until(3602)
        assert (len(await bound(sim, "service")), await bound(sim, "big")) == (2, {"big": "n"})


@pytest.mark.parametrize(
    ("gang_options", "guard", "lent"),
    [({}, [], True), ({"preemptionPolicy": "Never"}, [], False), ({}, [budget("spot", 1)], False)],
    ids=["evictable", "the gang never preempts", "under a budget"],
)
@simulated
async def test_reserved_room_is_lent_to_work_that_the_gang_can_evict(gang_options, guard, lent):
    async with cluster() as sim:
        peer = lasting("peer", "1h", priority=5)
        await sim.client.create(*slots(2), *guard, peer, *gang("g", 2, priority=5, **gang_options))
        await asyncio.sleep(10)
        await sim.client.create(pod("spot", labels={"app": "spot"}))
        await asyncio.sleep(10)
        await sim.client.create(pod("equal", priority=5))
        await asyncio.sleep(10)
        assert (bool(await bound(sim, "spot")), await bound(sim, "equal")) == (lent, {})
        await sleep_until(3602)
        assert (len(await bound(sim, "g")), await victims(sim)) == (2, ["spot"] * lent)


@simulated
async def test_units_on_different_nodes_reserve_side_by_side_and_rivals_take_turns():
    nodes = [node(f"{pool}{index}", labels={"pool": pool}) for pool in "abc" for index in range(2)]
    running = [lasting(pool, "1h", nodeName=f"{pool}0") for pool in "abc"]
    gangs = [item for pool in "ab" for item in gang(f"in-{pool}", 2, nodeSelector={"pool": pool})]
    async with cluster() as sim:
        await sim.client.create(*nodes, *running, *gangs, *gang("second", 2, nodeSelector={"pool": "a"}))
        await sim.client.create(*gang("anywhere", 4))
        await asyncio.sleep(20)
        owners = {(name.rpartition("-")[0], at[0]) for name, at in (await nominated(sim)).items()}
        assert owners == {("in-a", "a"), ("in-b", "b")}
        assert "reserves no room while default/in-a, which is ahead" in await message(sim, "anywhere-0")


@pytest.mark.parametrize("restarted", [None, "queue", "scheduler-0"])
@simulated
async def test_a_large_lone_pod_starts_behind_a_stream_of_small_ones(restarted):
    async with cluster() as sim:
        early = [pod(f"early-{index}", run_for=f"{20 + 10 * index}s") for index in range(3)]
        await sim.client.create(node("n", 4), *early, pod("big", 4))
        await asyncio.sleep(7)
        if restarted:
            await sim.restart(restarted)
        assert await stream(sim, "big", run_for="35s") <= 50


@simulated
async def test_a_gang_does_not_hop_for_ever_between_racks_whose_jobs_take_turns():
    nodes = racks({"a/x": [1, 1], "a/y": [1, 1], "a/z": [1, 1]})
    early = [
        pod(f"early-{index}", run_for=f"{100 + 30 * (index % 2 * 3 + index // 2)}s") for index in range(6)
    ]
    async with cluster() as sim:
        for member, at in zip(early, nodes, strict=True):
            member["spec"]["nodeName"] = at["metadata"]["name"]
        await sim.client.create(*nodes, *early, *gang("g", 2, topology=RACK))
        assert await stream(sim, "g", run_for="180s") <= 400


@simulated
async def test_a_backlog_that_no_reservation_helps_costs_few_attempts():
    async with cluster() as sim:
        await sim.client.create(
            node("n", 2), pod("service"), *(pod(f"big-{index}", 2) for index in range(200))
        )
        await asyncio.sleep(20)
        await stream(sim, "big", for_s=200, run_for="5s")
        attempts = [
            (await sim.client.inspect("queue", "explain", f"pods/default/big-{index}"))["attempts"]
            for index in range(200)
        ]
        assert sum(attempts) < 300


@simulated
async def test_explain_says_what_a_reservation_waits_for_or_why_there_is_none():
    async def explained(name):
        return " ".join(" ".join(render(await explain(sim.transport, sim.config, name, "default"))).split())

    async with cluster() as sim:
        running = [pod("service", nodeName="n0"), lasting("job", "1h", nodeName="n1")]
        await sim.client.create(*slots(3), *running, *gang("all", 3), *gang("two", 2))
        await asyncio.sleep(400)
        assert (
            "Reservation It reserves no room, because it would wait for default/service"
            in await explained("podgroup/all")
        )
        assert "waits for default/job to end, which should be by 2026-01-01T01:00:00Z" in await explained(
            "podgroup/two"
        )


@simulated
async def test_a_pod_of_unknown_length_that_is_not_in_the_way_does_not_stop_backfill():
    async with cluster() as sim:
        running = [lasting("job", "1h", nodeName="n0"), pod("helper", 0, cpu=1, nodeName="n0", run_for="5h")]
        await sim.client.create(*slots(2), *running, *gang("g", 2))
        await asyncio.sleep(10)
        await sim.client.create(lasting("short", "10m"))
        await asyncio.sleep(1)
        assert await bound(sim, "short") == {"short": "n1"}
        assert "waits for default/job, default/short to end" in await message(sim, "g-0")
