import asyncio

from muster_core import guard_hits
from muster_core.commit.refusals import Guard
from muster_core.rpc.faults import Delay
from muster_core.rpc.virtual_loop import run_virtual
from tests.support import node, pod, simulation


def test_hits_are_counted_across_a_restart_and_only_while_counting():
    async def lose_a_race_in_each_of_two_lives():
        async with simulation() as sim:
            await sim.faults.inject(Delay(source="scheduler", target="apiserver", delay=1))
            for name in "ab":
                await sim.client.create(node(name, 1, labels={"name": name}))
                await asyncio.sleep(5)
                await sim.client.create(pod(f"slow-{name}", nodeSelector={"name": name}))
                await asyncio.sleep(0.5)
                await sim.client.create(pod(f"rival-{name}", nodeName=name))
                await asyncio.sleep(5)
                await sim.restart("apiserver")
                await sim.restart("scheduler-0")

    with guard_hits.counting() as hits:
        run_virtual(lose_a_race_in_each_of_two_lives())
    guard_hits.hit(Guard.ROOM)
    assert hits[Guard.ROOM] == 2
