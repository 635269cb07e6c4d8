"""Where quota is plentiful and nodes are not, a backlog of pods that differ costs few attempts."""

import asyncio

import pytest

from muster_core.model import resources
from scheduler.cycle.scheduler import Scheduler
from tests.queues import flavor, kueue, queued, quota, team
from tests.scheduler.quota.teams import RECLAIMING, cluster, evicted, running, submit
from tests.support import node, pod, simulated


def teams(preemption=RECLAIMING, **gpus):
    def groups(count):
        return quota(count) + quota(1000, "cpus", "cpu")

    made = (
        team(name, 0, cohortName="all", preemption=preemption, resourceGroups=groups(n))
        for name, n in gpus.items()
    )
    return [flavor(), flavor("cpus"), *(item for objects in made for item in objects)]


def backlog(queue, count, name=None, **options):
    return [queued(pod(f"{name or queue}-{n}", cpu=f"{100 + n}m", **options), queue) for n in range(count)]


@pytest.mark.parametrize("fair", [False, True])
@simulated
async def test_each_pod_that_ends_costs_a_few_attempts_and_its_room_goes_to_the_owner(fair, monkeypatch):
    attempts, schedule = [], Scheduler.schedule
    monkeypatch.setattr(Scheduler, "schedule", lambda *given: attempts.append(1) or schedule(*given))
    async with cluster(fair, scheduling={"reserveAfter": None}) as sim:
        await submit(sim, [node("n", 10), *teams(a=100, b=0)], [pod(f"other-{n}") for n in range(10)])
        await submit(sim, backlog("b", 40), backlog("a", 40))
        attempts.clear()
        for index in range(10):
            await sim.client.delete(resources.PODS, f"other-{index}")
            await asyncio.sleep(3)
        assert (await running(sim), await evicted(sim)) == ({"a": 10}, {})
        assert len(attempts) <= 50


@simulated
async def test_an_owner_that_sleeps_for_lack_of_room_evicts_once_another_queue_comes_to_borrow():
    async with cluster(scheduling={"reserveAfter": None}) as sim:
        await submit(
            sim, [node("n", 4), *teams(a=100, b=4)], backlog("b", 2, gpus=2), backlog("a", 8, gpus=2)
        )
        await asyncio.sleep(30)
        assert await running(sim) == {"b": 2}
        await submit(sim, [node("small", 1), *backlog("b", 1, "more")])
        await asyncio.sleep(15)
        assert (await running(sim))["a"] == 1


@simulated
async def test_room_goes_to_the_higher_workload_priority_among_those_that_lacked_it():
    async with cluster(scheduling={"reserveAfter": None}) as sim:
        high = kueue("WorkloadPriorityClass", "high", value=5)
        await submit(sim, [node("n", 3), high, *teams({}, a=100)], pod("other-0", 3), backlog("a", 8, "low"))
        await submit(sim, backlog("a", 8, "high", labels={"kueue.x-k8s.io/priority-class": "high"}))
        await sim.client.delete(resources.PODS, "other-0")
        await asyncio.sleep(1)
        assert await running(sim) == {"high": 3}
