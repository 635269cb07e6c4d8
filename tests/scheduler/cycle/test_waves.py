"""A gang with no member left running starts whole again, unless fewer completions remain."""

import asyncio

import pytest

from muster_core.model import resources
from muster_core.rpc.faults import FailBinds
from tests.scheduler.cycle.test_gangs import KUBERNETES_1_35
from tests.support import bound, gang, node, phases, pod, pod_group, simulated, simulation, sleep_until, slots

MODES = pytest.mark.parametrize(
    "gates", [{}, {"AtomicGangBind": False}, KUBERNETES_1_35], ids=["atomic", "per-pod", "permit"]
)
KOORDINATOR = {
    "gang.scheduling.koordinator.sh/name": "g",
    "gang.scheduling.koordinator.sh/min-available": "3",
}


def job(completions, annotations=None):
    template = pod("", run_for="10s", annotations=annotations, restartPolicy="Never")
    spec = {"parallelism": 3, "completions": completions}
    spec["template"] = {
        "metadata": {"annotations": template["metadata"]["annotations"]},
        "spec": template["spec"],
    }
    if not annotations:
        spec["scheduling"] = {"schedulingPolicy": {"gang": {}}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": spec}


async def count(sim, phase, prefix=""):
    return list((await phases(sim, prefix)).values()).count(phase)


async def cordon(sim, name):
    await sim.client.patch(resources.NODES, name, {"spec": {"unschedulable": True}})


@MODES
@pytest.mark.parametrize("annotations", [None, KOORDINATOR], ids=["own group", "koordinator"])
@pytest.mark.parametrize(("completions", "running"), [(9, 0), (6, 0), (5, 2), (4, 1)])
@simulated
async def test_a_second_wave_with_two_slots_starts_only_if_it_is_that_small(
    gates, annotations, completions, running
):
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(3), job(completions, annotations))
        await sleep_until(5)
        await cordon(sim, "n1")
        await sleep_until(16)
        assert (await count(sim, "Succeeded"), await count(sim, "Running")) == (3, running)


@MODES
@simulated
async def test_a_last_wave_starts_after_the_succeeded_pods_were_removed(gates):
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(3), job(5))
        await sleep_until(5)
        first = await bound(sim)
        for name in first.values():
            await cordon(sim, name)
        await sleep_until(15)
        for name in first:
            await sim.client.delete(resources.PODS, f"default/{name}")
        await sim.client.create(node("new", 2))
        await sleep_until(22)
        assert await count(sim, "Running") == 2


@MODES
@simulated
async def test_a_member_that_is_made_again_after_the_others_succeeded_starts_alone(gates):
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(3), *gang("g", 2, min_count=3, run_for="5s"), pod("last", group="g"))
        await sleep_until(10)
        await sim.client.delete(resources.PODS, "default/last")
        await sim.client.create(pod("again", group="g"))
        await sleep_until(15)
        assert len(await bound(sim, "again")) == 1


@MODES
@pytest.mark.parametrize("size", [3, 4])
@simulated
async def test_a_group_that_is_used_again_waits_for_all_of_its_new_pods(gates, size):
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(4), *gang("g", size, min_count=3, run_for="5s"))
        await sleep_until(20)
        for index, expected in enumerate([0, 0, 3]):
            await sim.client.create(pod(f"again-{index}", group="g"))
            await asyncio.sleep(3)
            assert len(await bound(sim, "again")) == expected


@simulated
async def test_a_member_left_over_from_the_last_wave_runs():
    async with simulation() as sim:
        await sim.client.create(*slots(2), *gang("g", 5, min_count=2, run_for="5s"))
        await sleep_until(30)
        assert await count(sim, "Succeeded") == 5


@simulated
async def test_a_later_wave_that_stays_partly_bound_is_rolled_back():
    settings = {"featureGates": {"AtomicGangBind": False}, "scheduling": {"partialGangTimeout": "5s"}}
    async with simulation(**settings) as sim:
        await sim.client.create(*slots(2), *gang("g", 2, run_for="5s"))
        await sleep_until(10)
        await sim.faults.inject(FailBinds(name="again-1", code=403))
        await sim.client.create(pod("again-0", group="g"), pod("again-1", group="g"))
        await sleep_until(12)
        assert list(await bound(sim, "again")) == ["again-0"]
        await sleep_until(30)
        assert await bound(sim, "again") == {}


@simulated
async def test_a_composite_that_is_used_again_waits_for_each_of_its_groups():
    link = {"workloadRef": {"workloadName": "w", "templateName": "t"}}
    top = pod_group("top", 1, schedulingPolicy={"gang": {"minGroupCount": 2}}, **link)
    below = {"group_spec": link | {"parentCompositePodGroupName": "top"}, "run_for": "5s"}
    async with simulation() as sim:
        await sim.client.create(*slots(2), top | {"kind": "CompositePodGroup"})
        await sim.client.create(*gang("a", 1, **below), *gang("b", 1, **below))
        await sleep_until(10)
        for group, expected in (("a", 0), ("b", 2)):
            await sim.client.create(pod(f"again-{group}", group=group))
            await asyncio.sleep(3)
            assert len(await bound(sim, "again")) == expected
