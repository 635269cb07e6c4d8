"""Who gives way to whom, and that nobody gives way in vain."""

import asyncio

import pytest

from muster_core.model import resources
from tests.queues import flavor, kueue, queued, quota, team
from tests.scheduler.quota.teams import (
    RECLAIMING,
    admissions,
    cluster,
    cohort_of,
    evicted,
    job,
    queued_gang,
    running,
    submit,
    why,
)
from tests.support import bound, condition, node, pod, pods, simulated

RACK = "example.com/rack"


def racked(*racks, gpus=2):
    return [node(f"n{index}", gpus, labels={RACK: rack}) for index, rack in enumerate(racks)]


def teams(**gpus):
    return [item for item in cohort_of(**gpus) if item["kind"] != "Node"]


@simulated
async def test_a_borrower_replaces_its_own_lower_priority():
    async with cluster(fair=True) as sim:
        await submit(sim, cohort_of(a=2, b=2), job("low", "a", 4), job("high", "a", 4, priority=10))
        await asyncio.sleep(120)
        assert await running(sim) == {"high": 4}
        assert await evicted(sim) == {"low": 4}


@pytest.mark.parametrize("fair", [False, True])
@pytest.mark.parametrize("restarted", [None, "queue", "scheduler-0"])
@simulated
async def test_victims_that_come_back_do_not_take_the_quota_again(fair, restarted):
    async with cluster(fair) as sim:
        borrowers = [
            job(f"b{index}", "b", 2, stop_takes=f"{1 + 8 * index}s", priority=5) for index in range(4)
        ]
        await submit(sim, cohort_of(a=4, b=4), *borrowers, job("owner", "a", 4))
        if restarted:
            await sim.restart(restarted)
        await asyncio.sleep(18)  # One victim has left, and is back in line.
        assert await running(sim) == {"b0": 2, "b1": 2}
        await asyncio.sleep(300)
        assert await running(sim) == {"b0": 2, "b1": 2, "owner": 4}
        assert await evicted(sim) == {"b2": 2, "b3": 2}
        await sim.client.delete(resources.JOBS, "owner")
        await asyncio.sleep(5)
        assert await running(sim) == {f"b{index}": 2 for index in range(4)}


@pytest.mark.parametrize("together", [False, True])
@simulated
async def test_fair_sharing_evicts_only_for_the_gang_that_will_run(together):
    async with cluster(fair=True) as sim:
        pool = kueue("Cohort", "all", spec={"resourceGroups": quota(8)})
        await submit(sim, [pool, *cohort_of(a=0, b=0)], *(job(f"a{index}", "a", 2) for index in range(4)))
        gangs = [queued_gang(f"b{size}", "b", size) for size in (6, 5, 4, 3)]
        await submit(sim, *([[item for one in gangs for item in one]] if together else gangs))
        await asyncio.sleep(120)
        assert await running(sim) == {"a0": 2, "a1": 2, "b4": 4}
        assert await evicted(sim) == {"a2": 2, "a3": 2}


@pytest.mark.parametrize("fair", [False, True])
@simulated
async def test_quota_that_comes_free_goes_to_its_owner_before_an_older_higher_borrower(fair):
    async with cluster(fair) as sim:
        await submit(
            sim, cohort_of(a=4, b=4), job("first", "a", 4, run_for="30s"), job("b1", "b", 4, priority=10)
        )
        await submit(sim, job("borrower", "b", 4, priority=10), job("owner", "a", 4))
        await asyncio.sleep(60)
        assert await running(sim) == {"b1": 4, "owner": 4}
        assert not await evicted(sim)


@simulated
async def test_nobody_is_evicted_for_a_gang_that_no_rack_could_hold():
    async with cluster() as sim:
        await submit(sim, [*teams(a=4, b=2), *racked("r1", "r1", "r2", "r2")])
        fixed = [pod(f"fixed-{index}", nodeName=f"n{index}", priority=100) for index in (0, 2)]
        await submit(sim, fixed, *(job(f"b{index}", "b", 2) for index in range(3)))
        await submit(sim, queued_gang("owner", "a", 4, topology=RACK))
        await asyncio.sleep(200)
        assert await running(sim) == {"fixed": 2, "b0": 2, "b1": 2, "b2": 2}
        assert not await evicted(sim)
        assert not await admissions(sim, "owner")
        assert (await why(sim, "owner"))[0] == "Unschedulable"
        await sim.client.delete(resources.JOBS, "b0")
        await submit(sim, job("b3", "b", 2))  # It borrows all of the owner's quota again.
        assert (await running(sim))["b3"] == 2


@simulated
async def test_an_owner_evicts_the_borrowers_in_its_rack_rather_than_the_newest():
    async with cluster() as sim:
        await submit(sim, [*teams(a=8, b=4), *racked("r1", "r1", "r2", "r3")])
        on = [
            job(f"b{index}", "b", 2, nodeSelector={"kubernetes.io/hostname": f"n{index}"})
            for index in range(4)
        ]
        await submit(sim, *on, queued_gang("owner", "a", 4, topology=RACK))
        await asyncio.sleep(120)
        assert await evicted(sim) == {"b0": 2, "b1": 2}
        assert await running(sim) == {"owner": 4, "b2": 2, "b3": 2}


@simulated
async def test_lack_of_room_takes_no_more_from_a_queue_than_it_borrows():
    async with cluster() as sim:
        await submit(sim, [*teams(a=8, b=2), *racked("r1", "r1")], job("b0", "b", 2), job("b1", "b", 2))
        await submit(sim, queued_gang("owner", "a", 4, priority=100))
        await asyncio.sleep(120)
        assert not await evicted(sim)


@pytest.mark.parametrize("size", [1, 2])
@simulated
async def test_priority_evicts_pods_under_no_queue_and_spares_another_team_within_its_quota(size):
    async with cluster() as sim:
        await submit(
            sim, [*teams(a=8, b=2), *racked("r1", "r1")], job("b", "b", 2), pod("loose-0", 2, priority=5)
        )
        urgent = (
            queued_gang("urgent", "a", 2, priority=100)
            if size > 1
            else queued(pod("urgent-0", priority=100), "a")
        )
        await submit(sim, urgent, queued(pod("more-0", 2, priority=100), "a"))
        await asyncio.sleep(10)
        assert await evicted(sim) == {"loose": 1}
        assert await running(sim) == {"b": 2, "urgent": size}


@simulated
async def test_an_owner_a_borrower_and_pods_under_no_queue_do_not_evict_each_other_in_a_circle():
    loose = job("loose", "a", 2, priority=10)
    del loose["metadata"]["labels"]
    async with cluster() as sim:
        await submit(sim, [*teams(a=2, b=0), node("n0", 2)], loose, job("owner", "a", 2))
        await submit(sim, job("borrower", "b", 2, priority=100, stop_takes="12s"))
        await asyncio.sleep(300)
        assert (await running(sim), await evicted(sim)) == ({"loose": 2}, {})
        await sim.client.delete(resources.JOBS, "owner")
        await asyncio.sleep(310)  # until the queue's flush
        assert (await running(sim), await evicted(sim)) == ({"borrower": 2}, {"loose": 2})


@simulated
async def test_a_borrower_spares_a_pod_that_would_evict_the_running_owner():
    loose = job("loose", "a", 1, priority=10)
    del loose["metadata"]["labels"]
    async with cluster() as sim:
        await submit(sim, [*teams(a=1, b=0, c=1), node("n0", 2)], loose, job("owner", "a", 1))
        await submit(sim, job("borrower", "b", 1, priority=100))
        assert (await running(sim), await evicted(sim)) == ({"loose": 1, "owner": 1}, {})


@simulated
async def test_a_pod_under_no_queue_evicts_a_queued_gang_whole():
    async with cluster() as sim:
        await submit(
            sim, [*teams(a=4), *racked("r1", "r1")], queued_gang("a", "a", 4), pod("top-0", priority=9)
        )
        assert await evicted(sim) == {"a": 4}


@pytest.mark.parametrize("size", [1, 2])
@simulated
async def test_an_owner_whose_node_is_cordoned_while_it_waits_moves_and_evicts_nobody_else(size):
    async def nominated(sim):
        return {item["status"]["nominatedNodeName"] for item in (await pods(sim, "owner")).values()}

    async with cluster() as sim:
        await submit(
            sim, [*teams(a=2, b=0), node("n0", 1), node("n1", 8)], job("b", "b", 2, stop_takes="20s")
        )
        await submit(sim, queued_gang("owner", "a", size))
        assert len(await nominated(sim)) == size
        first = min(await nominated(sim))
        await sim.client.patch(resources.NODES, first, {"spec": {"unschedulable": True}})
        await asyncio.sleep(2)
        assert first not in await nominated(sim)
        await asyncio.sleep(20)
        assert (await running(sim), await evicted(sim)) == ({"owner": size}, {"b": 2})


@simulated
async def test_a_victim_is_told_for_whom_it_goes_and_why():
    async with cluster() as sim:
        await submit(
            sim, cohort_of(a=2, b=0), queued_gang("b", "b", 2, stop_takes="20s"), queued(pod("mine"), "a")
        )
        told = condition((await pods(sim))["b-0"], "DisruptionTarget")["message"]
        assert told.endswith('to accommodate default/mine of ClusterQueue "a" due to InCohortReclamation')


@pytest.mark.parametrize(
    ("policy", "winner"), [("LowerPriority", "new"), ("LowerOrNewerEqualPriority", "old")]
)
@simulated
async def test_an_older_job_displaces_a_newer_equal_only_if_the_policy_says_so(policy, winner):
    async with cluster() as sim:
        await submit(
            sim, [flavor(), node("large", 9), *team("a", 4, preemption={"withinClusterQueue": policy})]
        )
        await submit(sim, job("first", "a", 2, run_for="10s"), job("old", "a", 4), job("new", "a", 2))
        await asyncio.sleep(120)
        assert list(await running(sim)) == [winner]


@pytest.mark.parametrize(("threshold", "victims"), [(3, {"b": 4}), (2, {})])
@simulated
async def test_a_borrower_evicts_only_up_to_its_priority_threshold(threshold, victims):
    policies = RECLAIMING | {
        "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": threshold}
    }
    async with cluster() as sim:
        await submit(
            sim, cohort_of(policies, a=2, b=2), job("b", "b", 4, priority=3), job("a", "a", 3, priority=9)
        )
        assert await evicted(sim) == victims


@simulated
async def test_an_owner_starts_over_without_a_victim_that_never_leaves():
    async with cluster(nodeAgents=0, scheduling={"preemptionTimeout": "60s"}) as sim:
        stuck = queued(pod("stuck-0", 2), "b")
        stuck["metadata"]["finalizers"] = ["example.com/never"]
        await submit(
            sim, cohort_of(a=4, b=0), queued(pod("other-0", 2), "b"), stuck, queued(pod("owner-0", 2), "a")
        )
        await asyncio.sleep(55)
        assert (await evicted(sim), await bound(sim, "owner")) == ({"stuck": 1}, {})
        await asyncio.sleep(10)
        assert (await evicted(sim), await bound(sim, "owner")) == (
            {"stuck": 1, "other": 1},
            {"owner-0": "large"},
        )


@simulated
async def test_two_teams_stop_evicting_each_other_where_their_shares_alone_would_not():
    async with cluster(fair=True) as sim:
        await submit(sim, [kueue("Cohort", "all", spec={"resourceGroups": quota(7)}), *cohort_of(a=0, b=0)])
        await submit(
            sim, job("stays", "b", 2, priority=9), job("middling", "b", 4, priority=5), job("small", "b", 1)
        )
        await submit(sim, job("large", "a", 5))
        await asyncio.sleep(100)
        settled = await evicted(sim)
        assert 1 < settled["large"] // 5 <= 3
        await asyncio.sleep(400)
        assert await evicted(sim) == settled


@simulated
async def test_work_whose_queue_is_deleted_is_not_evicted_for_another_queue():
    async with cluster() as sim:
        await submit(sim, [*teams(a=2, b=2), *racked("r1")], job("b", "b", 2), job("a", "a", 2, priority=9))
        await sim.client.delete(resources.CLUSTER_QUEUES, "b")
        await asyncio.sleep(10)
        assert await running(sim) == {"b": 2}
