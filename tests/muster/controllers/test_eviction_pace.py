import asyncio

import pytest

from muster_core.model.node import ZONE
from muster_core.model.resources import NODES
from muster_core.rpc.faults import LoseNodes
from tests.support import node, pod, pods, simulated, simulation

HASTY = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}]


async def evicting(sim):
    return [
        item["metadata"]["name"]
        for item in await sim.client.list(NODES)
        if any(taint["effect"] == "NoExecute" for taint in item["spec"].get("taints", ()))
    ]


async def terminating(sim):
    return [name for name, item in (await pods(sim)).items() if "deletionTimestamp" in item["metadata"]]


@simulated
async def test_nothing_is_evicted_when_every_agent_falls_silent_and_returns_in_turn():
    async with simulation(schedulers=0) as sim:
        for index in range(8):
            await sim.client.create(
                node(f"n{index}"), pod(f"p{index}", nodeName=f"n{index}", tolerations=HASTY)
            )
        for act in (sim.pause, sim.resume):
            for agent in ("nodeagent-0", "nodeagent-1"):
                await asyncio.sleep(8)
                act(agent)
            await asyncio.sleep(400)
            assert (await evicting(sim), await terminating(sim), len(await pods(sim))) == ([], [], 8)


@simulated
async def test_evictions_stop_with_the_last_node_and_resume_after_the_first_is_back():
    async with simulation(schedulers=0) as sim:
        await sim.client.create(node("a"), node("b"), pod("p", nodeName="a"))
        await asyncio.sleep(1)
        await sim.faults.inject(LoseNodes(node="a"))
        await asyncio.sleep(60)
        assert await evicting(sim) == ["a"]
        last = await sim.faults.inject(LoseNodes(node="b"))
        await asyncio.sleep(60)
        await sim.restart("controllers")
        await asyncio.sleep(400)
        assert (await evicting(sim), await terminating(sim)) == ([], [])
        await sim.faults.heal(last.id)
        await asyncio.sleep(360)
        assert (await evicting(sim), await terminating(sim)) == (["a"], ["p"])


PACES = {  # name: (settings, nodes that are (down, up) by zone, nodes tainted after 25 s)
    "no limit by default": ({}, [(9, 1)], 9),
    "one node every ten seconds": ({"nodeEvictionRate": 0.1}, [(5, 5)], 3),
    "each zone has its own rate": ({"nodeEvictionRate": 0.1}, [(5, 5), (5, 5)], 6),
    "a rate of zero": ({"nodeEvictionRate": 0}, [(1, 5)], 0),
    "a small unhealthy zone stops": ({"nodeEvictionRate": 0.1}, [(6, 4)], 0),
    "two nodes make no zone unhealthy": ({"nodeEvictionRate": 0.1}, [(2, 1)], 2),
    "a large unhealthy zone slows down": ({"largeClusterSizeThreshold": 9}, [(6, 4)], 1),
    "a secondary rate": ({"largeClusterSizeThreshold": 9, "secondaryNodeEvictionRate": 0.05}, [(6, 4)], 2),
    "a higher threshold": ({"unhealthyZoneThreshold": 0.7}, [(6, 4)], 3),
    "a zone that is lost whole": ({"nodeEvictionRate": 0.1}, [(6, 0), (0, 1)], 3),
}


@pytest.mark.parametrize("name", PACES)
@simulated
async def test_evictions_keep_to_the_rate_limits(name):
    settings, zones, expected = PACES[name]
    nodes = []
    for zone, (down, up) in enumerate(zones):
        for index in range(down + up):
            nodes.append(node(f"z{zone}-{index}", labels={ZONE: str(zone)}))
            nodes[-1]["status"]["conditions"] = [{"type": "Ready", "status": str(index >= down)}]
    async with simulation(schedulers=0, nodeLifecycle=settings) as sim:
        await sim.client.create(*nodes)
        await asyncio.sleep(25)
        assert len(await evicting(sim)) == expected
