"""A plugin's claims on other objects are part of the plan. Licence seats, in ConfigMaps, stand for any."""

import asyncio

import pytest

from muster.plugins import Claim, ClaimObjects, Reads, Wake
from muster_core.model.resources import CONFIG_MAPS
from tests.scheduler.bench import Workbench, placed
from tests.scheduler.framework.test_plugins import enabling
from tests.support import bound, condition, gang, node, pod, pods, simulated, simulation

LICENSED = {"licensed": "yes"}


class Seats(ClaimObjects):
    """Each licensed pod takes a seat. One that is labelled `slow` must be activated by someone else."""

    name = "Seats"
    reads = Reads.PODS
    watches = (CONFIG_MAPS,)
    wake_on = Wake.OBJECTS
    ready_timeout_s = 30

    def claims_for(self, pod):
        return "licensed" in pod.labels

    def claims(self, pods, nodes, snapshot):
        seats = snapshot.objects(CONFIG_MAPS)
        free = [key for key, seat in seats.items() if "holder" not in seat.get("data", {})]
        if len(free) < len(pods):
            return "too few seats"
        return [
            self._change(key, seats[key], None, pod.name, slow="slow" in seats[key]["metadata"]["labels"])
            for pod, key in zip(pods, free, strict=False)
        ]

    def ready(self, pod, node, snapshot):
        for seat in snapshot.objects(CONFIG_MAPS).values():
            if seat.get("data", {}).get("holder") == pod.name:
                return "slow" not in seat["metadata"]["labels"] or "active" in seat["data"]
        return "its seat was taken away"

    def release(self, pods, snapshot):
        return [
            self._change(key, seat, holder, None)
            for key, seat in snapshot.objects(CONFIG_MAPS).items()
            if (holder := seat.get("data", {}).get("holder")) in [pod.name for pod in pods]
        ]

    def _change(self, key, seat, old, new, slow=False):
        patch, expect = ({"data": {"holder": holder}} for holder in (new, old))
        return Claim(CONFIG_MAPS, key, seat["metadata"]["uid"], patch, expect, slow)


SEATS = enabling(f"{__name__}:Seats")


def seats(count, speed="quick"):
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"s{index}", "labels": {speed: "yes"}}}
        for index in range(count)
    ]


async def holders(sim):
    return [seat.get("data", {}).get("holder") for seat in await sim.client.list(CONFIG_MAPS)]


def test_a_claim_is_assumed_until_its_plan_is_forgotten():
    licensed = [pod(name, labels=LICENSED) for name in "ab"]
    bench = Workbench(node("n", 8), *seats(1), *licensed, scheduling=SEATS)
    first = bench.attempt_pod("a")
    assert bench.attempt_pod("b").status.message == "too few seats"
    bench.cache.claims.forget(first.plan.claims)
    assert placed(bench.attempt_pod("b")) == {"b": "n"}


@pytest.mark.parametrize("atomic", [True, False])
@simulated
async def test_a_gang_gets_all_of_its_claims_or_none(atomic):
    async with simulation(scheduling=SEATS, featureGates={"AtomicGangBind": atomic}) as sim:
        await sim.client.create(node("n", 8), *seats(2), *gang("g", 3, labels=LICENSED))
        await asyncio.sleep(5)
        assert (await bound(sim), await holders(sim)) == ({}, [None, None])
        await sim.client.create(seats(3)[2])
        await asyncio.sleep(5)
        assert sorted(await bound(sim)) == await holders(sim) == ["g-0", "g-1", "g-2"]


@simulated
async def test_a_plan_falls_whole_if_another_writer_takes_what_it_claims():
    async with simulation(scheduling=SEATS) as sim:
        await sim.client.create(node("n", 8), *seats(2))
        await asyncio.sleep(1)
        server = sim.component("apiserver")

        def take_a_seat(writer, verb, resource, key):
            if verb == "commit":
                server.registry.patch(CONFIG_MAPS, "default/s1", {"data": {"holder": "rival"}})

        server.intercept = take_a_seat
        await sim.client.create(*gang("g", 2, labels=LICENSED))
        await asyncio.sleep(5)
        assert (await bound(sim), await holders(sim)) == ({}, [None, "rival"])


@simulated
async def test_no_member_is_bound_before_every_slow_claim_is_ready():
    async with simulation(scheduling=SEATS) as sim:
        await sim.client.create(node("n", 2), *seats(2, "slow"), *gang("g", 2, labels=LICENSED))
        await asyncio.sleep(1)
        await sim.client.create(pod("later"))
        for seat in ("s0", "s1"):
            await asyncio.sleep(5)
            assert (await bound(sim), await holders(sim)) == ({}, ["g-0", "g-1"])
            await sim.client.patch(CONFIG_MAPS, f"default/{seat}", {"data": {"active": "yes"}})
        await asyncio.sleep(0.1)
        assert sorted(await bound(sim)) == ["g-0", "g-1"]


@simulated
async def test_claims_that_never_get_ready_are_given_up_and_released():
    async with simulation(scheduling=SEATS) as sim:
        await sim.client.create(node("n", 2), *seats(2, "slow"), *gang("g", 2, labels=LICENSED))
        await asyncio.sleep(5)
        await sim.client.patch("nodes", "n", {"spec": {"unschedulable": True}})
        await asyncio.sleep(25.5)
        assert "not ready after 30s" in condition((await pods(sim))["g-0"], "PodScheduled")["message"]
        await asyncio.sleep(10)
        assert (await bound(sim), await holders(sim)) == ({}, [None, None])


@simulated
async def test_a_preemptor_takes_the_room_of_a_gang_that_awaits_its_claims():
    async with simulation(scheduling=SEATS) as sim:
        await sim.client.create(node("n", 2), *seats(2, "slow"), *gang("g", 2, labels=LICENSED))
        await asyncio.sleep(1)
        await sim.client.create(pod("urgent", 2, priority=10))
        await asyncio.sleep(5)
        assert (list(await bound(sim)), len(await pods(sim))) == (["urgent"], 3)
