"""Bugs that the fuzzer found, each cut down to its cause."""

import asyncio
import json

import pytest

from muster_core.model import resources
from muster_core.model.errors import ApiError
from muster_core.model.node import ZONE
from muster_core.rpc import operations
from muster_core.rpc.faults import CutWatch, Delay, ExpireWatches, FailBinds
from tests.support import bound, gang, node, pod, pod_group, pods, simulated, simulation, sleep_until, slots

PER_POD = {"AtomicGangBind": False}
PERMIT = {"WorkloadSchedulingCycle": False}
LIMITS = {"partialGangTimeout": 10, "preemptionTimeout": 10}


async def nominated(sim):
    return [name for name, item in (await pods(sim)).items() if item["status"].get("nominatedNodeName")]


@simulated
async def test_a_bind_that_counts_on_an_eviction_is_committed_after_it():
    web = {"app": "web"}
    rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": web}}]
    async with simulation(apiServer={"history": True}) as sim:
        await sim.client.create(node("a", 1, labels={ZONE: "a"}), node("b", 0, cpu=0, labels={ZONE: "b"}))
        await sim.client.create(pod("victim", labels=web, nodeName="a"))
        follower = pod("follower", 0, cpu=1, labels=web, topologySpreadConstraints=spread)
        await sim.client.create(pod("preemptor", priority=9), follower)
        await asyncio.sleep(5)
        writes = [(write["verb"], write["key"]) for write in map(json.loads, sim.disk.history)]
        assert writes.index(("preempt", "default/victim")) < writes.index(("bind", "default/follower"))


@simulated
async def test_a_nominee_whose_binds_fail_gives_its_room_back():
    async with simulation(scheduling=LIMITS) as sim:
        await sim.faults.inject(FailBinds(name="high"))
        await sim.client.create(*slots(1), pod("low", nodeName="n0"), pod("high", priority=9), pod("next"))
        await sleep_until(9)
        assert (await nominated(sim), await bound(sim)) == (["high"], {})
        await sleep_until(14)
        assert "high" not in await nominated(sim)


@simulated
async def test_a_nominee_at_permit_gives_its_nomination_up():
    async with simulation(featureGates=PERMIT, scheduling=LIMITS) as sim:
        await sim.client.create(*slots(1), pod("low", nodeName="n0"), *gang("g", 2, priority=9))
        await sleep_until(9)
        assert len(await nominated(sim)) == 1
        await sleep_until(14)
        assert await nominated(sim) == []


@simulated
async def test_the_last_bind_of_a_gang_is_refused_if_it_would_not_make_it_whole():
    async with simulation(featureGates=PER_POD, scheduling=LIMITS) as sim:
        await sim.faults.inject(Delay(source="scheduler", target="apiserver", delay=1))
        await sim.client.create(*slots(2), *gang("g", 2))
        while not await bound(sim):
            await asyncio.sleep(0.1)
        await sim.client.delete(resources.PODS, "default/g-0")
        await asyncio.sleep(5)
        assert await bound(sim) == {}


@simulated
async def test_a_restarted_queue_rolls_back_replacements_and_spares_the_old_members():
    async with simulation(featureGates=PER_POD, scheduling=LIMITS) as sim:
        await sim.client.create(*slots(4), *gang("g", 4))
        await asyncio.sleep(2)
        # The last to be bound goes, and with it the mark that the gang was whole.
        await sim.client.delete(resources.PODS, "default/g-2", "default/g-3")
        await sim.faults.inject(FailBinds(name="new-1"))
        await sim.client.create(pod("new-0", group="g"), pod("new-1", group="g"))
        await asyncio.sleep(2)
        assert set(await bound(sim)) == {"g-0", "g-1", "new-0"}
        await sim.restart("queue")
        await asyncio.sleep(15)
        assert set(await bound(sim)) == {"g-0", "g-1"}


@simulated
async def test_a_queue_that_missed_a_gang_being_whole_does_not_roll_it_back():
    async with simulation(featureGates=PER_POD, scheduling=LIMITS) as sim:
        await sim.faults.inject(Delay(source="scheduler", target="apiserver", delay=0.5))
        await sim.client.create(*slots(3), *gang("g", 3))
        while not await bound(sim):
            await asyncio.sleep(0.1)
        await sim.faults.inject(CutWatch(target="queue"))
        await asyncio.sleep(3)
        assert len(await bound(sim)) == 3
        await sim.client.delete(resources.PODS, "default/g-0")
        await sim.faults.heal()
        await asyncio.sleep(30)
        assert set(await bound(sim)) == {"g-1", "g-2"}


@simulated
async def test_a_rollback_that_comes_after_the_last_bind_is_refused():
    async with simulation(featureGates=PER_POD) as sim:
        await sim.client.create(*slots(2), *gang("g", 2))
        await asyncio.sleep(1)
        with pytest.raises(ApiError, match="needs no rollback"):
            await sim.client.write([operations.delete(resources.PODS, "default/g-0", cause="GangRollback")])


@simulated
async def test_at_permit_a_composites_child_is_a_gang_of_its_own():
    def under(template):
        return {"workloadRef": {"workloadName": "w", "templateName": template}}

    parent = pod_group("job", 1, schedulingPolicy={"gang": {"minGroupCount": 2}}, **under("job"))
    parent |= {"apiVersion": "scheduling.k8s.io/v1alpha3", "kind": "CompositePodGroup"}
    x, y = (gang(name, 2, group_spec={"parentCompositePodGroupName": "job"} | under(name)) for name in "xy")
    async with simulation(featureGates=PERMIT | PER_POD, scheduling=LIMITS) as sim:
        await sim.faults.inject(FailBinds(name="y-1"))
        await sim.client.create(*slots(4), parent, *x, *y)
        await asyncio.sleep(2)
        assert set(await bound(sim)) == {"x-0", "x-1", "y-0"}
        await asyncio.sleep(15)
        assert set(await bound(sim)) == {"x-0", "x-1"}


@simulated
async def test_a_relist_wakes_what_failed_on_a_pod_that_the_queue_never_saw():
    async with simulation(nodeAgents=0, queue={"flushAfter": 0}) as sim:
        await sim.client.create(*slots(1))
        await sim.faults.inject(Delay(source="scheduler", target="queue", delay=2))
        await sim.client.create(pod("first", 2))  # Ends the lease call that was already waiting.
        await asyncio.sleep(0.1)
        await sim.client.create(pod("p"))
        await asyncio.sleep(0.1)
        await sim.faults.inject(CutWatch(target="queue"))
        await sim.client.create(pod("visitor", nodeName="n0"))
        await asyncio.sleep(10)
        assert await bound(sim) == {"visitor": "n0"}
        await sim.client.delete(resources.PODS, "default/visitor")
        await sim.faults.inject(ExpireWatches(target="queue"))
        await sim.faults.heal()
        await asyncio.sleep(30)
        assert await bound(sim) == {"p": "n0"}


@simulated
async def test_an_all_group_is_released_for_a_member_that_the_queue_never_saw_running():
    async with simulation(nodeAgents=0, scheduling={"brokenGangTimeout": 10}) as sim:
        await sim.faults.inject(Delay(source="scheduler", target="apiserver", delay=1))
        await sim.client.create(*slots(2), *gang("g", 2, group_spec={"disruptionMode": {"all": {}}}))
        await asyncio.sleep(0.5)
        await sim.faults.inject(CutWatch(target="queue"))
        await asyncio.sleep(3)
        assert len(await bound(sim)) == 2
        await sim.client.delete(resources.PODS, "default/g-0")
        await sim.faults.inject(ExpireWatches(target="queue"))
        await sim.faults.heal()
        await asyncio.sleep(30)
        assert await bound(sim) == {}


@simulated
async def test_in_strict_order_a_preemptor_keeps_its_turn_while_its_victims_leave():
    async with simulation(queue={"order": "fifo"}) as sim:
        await sim.client.create(*slots(2), *gang("g", 2, stop_takes=1))
        await asyncio.sleep(2)
        await sim.client.create(pod("high", priority=9))
        await asyncio.sleep(0.5)
        assert await nominated(sim) == ["high"]
        await sim.client.create(pod("replacement", group="g"))  # A running gang sorts first.
        await asyncio.sleep(5)
        assert "high" in await bound(sim)


@simulated
async def test_a_report_names_no_version_that_the_queue_will_never_see():
    unwatched = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1}
    async with simulation(nodeAgents=0) as sim:
        await sim.client.create(*slots(1), pod("big", 2))
        await asyncio.sleep(1)
        await sim.faults.inject(CutWatch(target="scheduler"))
        # The same failure again writes no condition, which would move the queue's watch on.
        await sim.client.patch(resources.PODS, "default/big", {"metadata": {"labels": {"try": "again"}}})
        await asyncio.sleep(0.1)
        await sim.client.create(unwatched | {"metadata": {"name": "unwatched"}})
        await sim.faults.heal()
        await asyncio.sleep(5)
        status = await sim.client.inspect("queue")
        assert (status["leased"], status["unschedulable"]) == (0, 1)
