"""Under fifo, and if nobody reads why pods wait, a job that plainly lacks room gets no attempt."""

import asyncio

import pytest

from muster.runtime.simulation import Simulation
from muster_core.model import resources
from scheduler.cycle.scheduler import Scheduler
from tests.queues import flavor, queued, team
from tests.support import bound, gang, node, pod, simulated, simulation, slots


def unexplained():
    return Simulation(simulation(queue={"order": "fifo"}, nodeAgents=0).config, explains=False)


@pytest.fixture
def attempts(monkeypatch):
    keys, schedule, bind_following = [], Scheduler.schedule, Scheduler.bind_following

    def spy(self, key, *more):
        keys.append(key.rpartition("/")[2])
        return schedule(self, key, *more)

    def spy_on_following(self, *given):
        binds = bind_following(self, *given)
        keys.extend(bind.pods[0].name for bind in binds)
        return binds

    monkeypatch.setattr(Scheduler, "schedule", spy)
    monkeypatch.setattr(Scheduler, "bind_following", spy_on_following)
    return keys


async def then(sim, *manifests):
    await sim.client.create(*manifests)
    await asyncio.sleep(1)


@simulated
async def test_a_gang_is_tried_only_once_there_is_room_for_it(attempts):
    async with unexplained() as sim:
        await then(sim, *slots(3), pod("a"), pod("b"), pod("c"), *gang("g", 3), pod("behind", 0))
        for name in "abc":
            assert attempts == ["a", "b", "c"]
            await sim.client.delete(resources.PODS, name)
            await asyncio.sleep(1)
        assert attempts == ["a", "b", "c", "g", "behind"]
        assert len(await bound(sim)) == 4


@simulated
async def test_an_overfull_node_takes_no_room_from_the_others():
    async with unexplained() as sim:
        await then(sim, *slots(2), pod("large", 5, nodeName="n0"), pod("stray", 5, nodeName="gone"), pod("p"))
        assert await bound(sim, "p") == {"p": "n1"}


@pytest.mark.parametrize("shrinks", [True, False])
@simulated
async def test_nor_do_the_pods_of_a_node_that_has_shrunk_or_gone(shrinks):
    async with unexplained() as sim:
        await then(sim, node("large", 4), pod("old", 4))
        await sim.client.delete(resources.NODES, "large")
        await then(sim, *[node("large", 1)] * shrinks, node("small"), pod("p"))
        assert await bound(sim, "p") == {"p": "small"}


@simulated
async def test_a_gang_needs_room_only_for_its_minimum_and_its_extras_hold_nobody_up():
    async with unexplained() as sim:
        await then(sim, *slots(2), *gang("g", 5, min_count=2))
        await then(sim, pod("behind", 0))
        assert (len(await bound(sim, "g")), len(await bound(sim, "behind"))) == (2, 1)


@simulated
async def test_a_higher_priority_is_tried_because_it_may_evict():
    async with unexplained() as sim:
        await then(sim, *slots(1), pod("low"))
        await then(sim, pod("high", priority=10))
        assert await bound(sim) == {"high": "n0"}


@simulated
async def test_so_is_a_job_that_may_reclaim_its_quota():
    reclaims = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    async with unexplained() as sim:
        await then(sim, *slots(1), flavor(), *team("a", 0, **reclaims), *team("b", 1, **reclaims))
        await then(sim, queued(pod("borrower"), "a"))
        assert await bound(sim) == {"borrower": "n0"}
        await then(sim, queued(pod("owner"), "b"))
        assert await bound(sim) == {"owner": "n0"}
