"""Volcano's queues, on the same model."""

import asyncio

import pytest

from tests.scheduler.quota.teams import cluster, evicted, running, submit, why
from tests.support import GPU, node, pod, simulated

VERSION = "scheduling.volcano.sh/v1beta1"


def queue(name, **spec):
    return {"apiVersion": VERSION, "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def gang(name, under, size, **options):
    group = {
        "apiVersion": VERSION,
        "kind": "PodGroup",
        "metadata": {"name": name},
        "spec": {"minMember": size, "queue": under},
    }
    member = {"scheduling.k8s.io/group-name": name}
    return [group, *(pod(f"{name}-{index}", annotations=member, **options) for index in range(size))]


def singles(under, count, **options):
    return [item for index in range(count) for item in gang(f"{under}-{index}", under, 1, **options)]


async def by_queue(sim):
    found = {}
    for name, count in (await running(sim)).items():
        found[name[0]] = found.get(name[0], 0) + count
    return found


@simulated
async def test_a_capability_limits_only_the_resources_that_it_names():
    async with cluster() as sim:
        await submit(sim, [node("n", 8), queue("a", capability={GPU: 4})])
        hungry = gang("one", "a", 4, cpu=10)
        for member in hungry[1:]:
            member["spec"]["containers"][0]["resources"] = {"limits": {GPU: 1, "cpu": 10, "memory": "50Gi"}}
        await submit(sim, hungry, gang("two", "a", 1, cpu=1), gang("three", "a", 2, gpus=0, cpu=10))
        assert await running(sim) == {"one": 4, "three": 2}
        assert (await why(sim, "two"))[1].startswith(f'over quota by 1 {GPU} in queue "a"')


@pytest.mark.parametrize(("reclaimable", "after"), [(True, {"a": 6, "b": 2}), (False, {"b": 8})])
@simulated
async def test_a_queue_takes_back_what_it_deserves_from_one_that_is_reclaimable(reclaimable, after):
    async with cluster() as sim:
        await submit(
            sim,
            [
                node("n", 8),
                queue("a", deserved={GPU: 6}),
                queue("b", deserved={GPU: 2}, reclaimable=reclaimable),
            ],
        )
        await submit(sim, singles("b", 8, cpu=1), singles("a", 8, cpu=1))
        await asyncio.sleep(60)
        assert await by_queue(sim) == after


@simulated
async def test_weights_alone_divide_a_full_cluster():
    async with cluster() as sim:
        await submit(
            sim, [node("n", 8), queue("a", weight=3), queue("b", weight=1)], singles("b", 8), singles("a", 8)
        )
        await asyncio.sleep(60)
        assert await by_queue(sim) == {"a": 6, "b": 2}
        assert (await evicted(sim)).total() == 6
        assert (await why(sim, "a-7"))[0] == "Unschedulable"


@simulated
async def test_a_guarantee_is_never_lent_and_a_parent_limits_its_children_together():
    async with cluster() as sim:
        kept = queue("kept", guarantee={"resource": {GPU: 2}}, deserved={GPU: 2})
        family = [queue("dept", capability={GPU: 3}), queue("a", parent="dept"), queue("b", parent="dept")]
        await submit(
            sim, [node("n", 8), kept, *family, queue("c")], singles("a", 2), singles("b", 1), singles("c", 8)
        )
        await submit(sim, gang("another", "a", 1))
        assert await by_queue(sim) == {"a": 2, "b": 1, "c": 3}


@simulated
async def test_a_gang_waits_for_a_queue_that_does_not_exist():
    async with cluster() as sim:
        await submit(sim, [node("n", 8), queue("a")], gang("one", "b", 1), gang("two", "default", 1))
        assert await why(sim, "one") == ("WaitingForQuota", 'Volcano has no leaf queue "b"')
        assert await running(sim) == {"two": 1}


@simulated
async def test_a_queue_within_the_gpus_that_it_deserves_is_safe_whatever_cpu_it_uses():
    async with cluster() as sim:
        await submit(sim, [node("n", 4), queue("a", weight=9), queue("b", deserved={GPU: 4})])
        await submit(sim, singles("b", 4, cpu=15), singles("a", 1, cpu=1))
        await asyncio.sleep(10)
        assert not await evicted(sim)
