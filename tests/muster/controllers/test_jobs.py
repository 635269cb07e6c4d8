import asyncio
from contextlib import asynccontextmanager
from random import Random

import pytest

from muster.controllers import controller
from muster.controllers.names import Suffixes
from muster_core.model.ranges import Ranges
from muster_core.model.resources import JOBS, POD_GROUPS, PODS, WORKLOADS
from muster_core.rpc import operations
from tests.apiserver_stub.samples import gang_of, job, priority_class
from tests.support import bound, condition, node, pod, pod_group, pods, simulated, simulation

INDEX = "batch.kubernetes.io/job-completion-index"


async def status_after(sim, seconds):
    await asyncio.sleep(seconds)
    return (await sim.client.get(JOBS, "j"))["status"]


async def live(sim):
    found = await pods(sim)
    return {name: item for name, item in found.items() if item["status"]["phase"] in ("Pending", "Running")}


async def end(sim, name, phase):
    await sim.client.write([operations.set_status(PODS, f"default/{name}", {"phase": phase})])


@pytest.mark.parametrize("mode", ["NonIndexed", "Indexed"])
@pytest.mark.parametrize("disturbance", ["none", "restarts", "cleanup"])
@simulated
async def test_each_completion_runs_once_within_the_parallelism(mode, disturbance):
    async with simulation() as sim:
        await sim.client.create(
            node("n", 8), job("j", pod("t", run_for="10s"), parallelism=3, completions=7, completionMode=mode)
        )
        seen = {}
        for _ in range(20):
            await asyncio.sleep(3)
            seen |= await pods(sim)
            assert len(await live(sim)) <= 3
            if disturbance == "restarts":
                await sim.restart("controllers")
            elif disturbance == "cleanup":
                done = (await pods(sim)).keys() - (await live(sim)).keys()
                await asyncio.sleep(0.5)
                await sim.client.delete(PODS, *sorted(done))
        status = await status_after(sim, 1)
        assert (len(seen), status["succeeded"], condition({"status": status}, "Complete")["status"]) == (
            7,
            7,
            "True",
        )
        if mode == "Indexed":
            assert status["completedIndexes"] == "0-6"
            assert sorted(item["metadata"]["labels"][INDEX] for item in seen.values()) == list("0123456")


@simulated
async def test_failed_pods_are_replaced_up_to_the_backoff_limit():
    async with simulation() as sim:
        await sim.client.create(
            node("n", 8), job("j", parallelism=2, completions=2, completionMode="Indexed", backoffLimit=2)
        )
        for _ in range(3):
            assert (await status_after(sim, 10))["active"] == 2
            (name,) = (name for name in await live(sim) if name.startswith("j-1-"))
            await end(sim, name, "Failed")
        status = await status_after(sim, 10)
        assert (status["failed"], condition({"status": status}, "Failed")["reason"]) == (
            3,
            "BackoffLimitExceeded",
        )
        assert await live(sim) == {}


@simulated
async def test_a_deleted_pod_is_replaced_while_it_stops_and_is_no_failure():
    async with simulation() as sim:
        await sim.client.create(node("n", 2), job("j", pod("t", stop_takes="20s"), backoffLimit=0))
        await asyncio.sleep(5)
        await sim.client.delete(PODS, *await pods(sim))
        assert (await status_after(sim, 5)).items() >= {"active": 1, "terminating": 1}.items()
        status = await status_after(sim, 60)
        assert (status["active"], status.get("failed"), len(await pods(sim))) == (1, None, 1)


@simulated
async def test_suspending_and_scaling():
    async with simulation() as sim:
        await sim.client.create(node("n", 2), job("j", pod("t"), parallelism=4, suspend=True))
        for spec, count in (
            ({}, 0),
            ({"suspend": False}, 4),
            ({"parallelism": 2}, 2),
            ({"suspend": True}, 0),
        ):
            before = await bound(sim)
            await sim.client.patch(JOBS, "j", {"spec": spec})
            status = await status_after(sim, 5)
            assert (len(await pods(sim)), "startTime" in status) == (count, count > 0)
            assert condition({"status": status}, "Suspended")["status"] == str(count == 0)
            if count == 2:
                assert await bound(sim) == before  # The waiting pods went first.


@simulated
async def test_a_work_queue_ends_once_one_pod_has_succeeded_and_the_rest_have_ended():
    async with simulation() as sim:
        await sim.client.create(node("n", 2), job("j", parallelism=2))
        await asyncio.sleep(5)
        first, second = await pods(sim)
        await end(sim, first, "Succeeded")
        assert "completionTime" not in await status_after(sim, 5)
        await end(sim, second, "Failed")
        assert "completionTime" in await status_after(sim, 5)
        assert len(await pods(sim)) == 2


@simulated
async def test_deadline_then_time_to_live():
    async with simulation() as sim:
        await sim.client.create(job("j", activeDeadlineSeconds=30, ttlSecondsAfterFinished=30))
        assert "conditions" not in await status_after(sim, 25)
        assert condition({"status": await status_after(sim, 10)}, "Failed")["reason"] == "DeadlineExceeded"
        await asyncio.sleep(30)
        assert await sim.client.list(JOBS) == await sim.client.list(PODS) == []


@simulated
async def test_a_refused_pod_is_reported_and_tried_again():
    async with simulation() as sim:
        await sim.client.create(job("j", pod("t", priorityClassName="late")))
        refusal = condition({"status": await status_after(sim, 5)}, "muster/FailedCreate")
        assert "no PriorityClass with name late" in refusal["message"]
        await sim.client.create(priority_class("late", 1))
        status = await status_after(sim, 70)
        assert (status["active"], status.get("conditions")) == (1, None)


@pytest.mark.parametrize("through", ["template", "scheduling"])
@simulated
async def test_a_job_is_a_gang(through):
    if through == "template":
        objects = [pod_group("g", 3), job("j", pod("t", group="g"), parallelism=3)]
    else:
        gang = job(
            "j",
            pod("t", priorityClassName="high"),
            parallelism=3,
            scheduling={"schedulingPolicy": {"gang": {}}},
        )
        objects = [priority_class("high", 5), gang]
    async with simulation() as sim:
        await sim.client.create(node("a", 2), *objects)
        await asyncio.sleep(20)
        assert (len(await pods(sim)), await bound(sim)) == (3, {})
        await sim.client.create(node("b"))
        await asyncio.sleep(20)
        assert len(await bound(sim)) == 3


@simulated
async def test_the_group_follows_min_count_and_goes_with_the_job():
    async with simulation() as sim:
        await sim.client.create(
            node("n", 2), job("j", pod("t"), parallelism=3, scheduling={"schedulingPolicy": gang_of(3)})
        )
        await asyncio.sleep(5)
        await sim.client.patch(JOBS, "j", {"spec": {"scheduling": {"schedulingPolicy": gang_of(2)}}})
        await asyncio.sleep(20)
        assert len(await bound(sim)) == 2
        (workload,) = await sim.client.list(WORKLOADS)
        assert workload["spec"]["podGroupTemplates"][0]["schedulingPolicy"] == gang_of(2)
        await sim.client.delete(JOBS, "j")
        await asyncio.sleep(5)
        assert [await sim.client.list(resource) for resource in (WORKLOADS, POD_GROUPS, PODS)] == [[]] * 3


@pytest.mark.parametrize("seed", range(20))
def test_ranges_take_in_numbers_as_a_set_does(seed):
    random = Random(seed)
    old, new = random.sample(range(30), 12), random.choices(range(30), k=12)
    text, everything = ",".join(map(str, old)), {*old, *new}
    ranges = Ranges(text, new)
    assert str(ranges) == str(Ranges(",".join(map(str, everything))))
    assert [ranges.count_below(limit) for limit in (15, 99)] == [
        len(everything & {*range(15)}),
        len(everything),
    ]
    assert {number for number in range(30) if number in Ranges(text)} == set(old)


def test_ranges():
    ranges = Ranges("1,3-5,9-2,x", [2, 8])
    assert (str(ranges), ranges.end, ranges.count_below(4)) == ("1-5,8", 9, 3)
    assert (
        list(ranges.missing_below(10))
        == [number for number in range(10) if number not in ranges]
        == [0, 6, 7, 9]
    )


@simulated
async def test_a_job_does_not_look_again_at_pods_that_it_has_counted(monkeypatch):
    async with simulation() as sim:
        await sim.client.create(node("n", 8), job("j", pod("t", run_for="2s"), parallelism=2, completions=99))
        assert (await status_after(sim, 50))["succeeded"] >= 40
        looked_at, serial_of = set(), Suffixes.serial_of
        monkeypatch.setattr(Suffixes, "serial_of", lambda *both: looked_at.add(both[1]) or serial_of(*both))
        await asyncio.sleep(3)
        assert 2 <= len(looked_at) <= 8


@simulated
async def test_a_job_whose_counts_were_reset_counts_its_pods_again():
    async with simulation() as sim:
        await sim.client.create(node("n", 8), job("j", pod("t"), parallelism=1, completions=9))
        for _ in range(3):
            await asyncio.sleep(1)
            await end(sim, *await live(sim), "Succeeded")
        assert (await status_after(sim, 1))["succeeded"] == 3
        reset = {"succeeded": None, "countedPods": None}
        await sim.client.write([operations.set_status(JOBS, "default/j", reset)])
        assert (await status_after(sim, 1))["succeeded"] == 3


@simulated
async def test_a_pod_that_is_deleted_as_soon_as_it_succeeds_still_counts():
    async with simulation() as sim:
        await sim.client.create(node("n", 8), job("j", pod("t"), parallelism=1, completions=2))
        await asyncio.sleep(1)
        key = f"default/{next(iter(await live(sim)))}"
        succeed = operations.set_status(PODS, key, {"phase": "Succeeded"})
        await sim.client.write([succeed, operations.delete(PODS, key)])
        assert (await status_after(sim, 1))["succeeded"] == 1
        assert (await status_after(sim, 10))["succeeded"] == 1


@asynccontextmanager
async def resting_job(monkeypatch, rest_s_a_pod):
    """Of 50 pods, with the names of those left. One pod's end is counted, and the next falls in the rest."""
    monkeypatch.setattr(controller, "_FEWEST_TO_REST", 40)
    monkeypatch.setattr(controller, "_REST_S_A_POD", rest_s_a_pod)
    async with simulation(schedulers=0) as sim:
        await sim.client.create(job("j", pod("t"), parallelism=50, completions=50))
        await asyncio.sleep(200 * rest_s_a_pod)
        names = iter(await pods(sim))
        await end(sim, next(names), "Succeeded")
        assert (await status_after(sim, 1))["succeeded"] == 1
        await end(sim, next(names), "Succeeded")
        yield sim, names


@simulated
async def test_a_large_job_gathers_single_changes_but_not_a_wave_of_them(monkeypatch):
    async with resting_job(monkeypatch, 0.1) as (sim, names):
        assert (await status_after(sim, 1))["succeeded"] == 1
        assert (await status_after(sim, 4))["succeeded"] == 2
        for _ in range(7):
            await end(sim, next(names), "Succeeded")
        assert (await status_after(sim, 0.5))["succeeded"] == 9


@simulated
async def test_the_check_on_its_own_writes_does_not_cut_a_large_jobs_rest_short(monkeypatch):
    async with resting_job(monkeypatch, 0.2) as (sim, _):
        assert (await status_after(sim, 8))["succeeded"] == 1
        assert (await status_after(sim, 2))["succeeded"] == 2
