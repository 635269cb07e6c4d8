"""Roles, and the requests of other schedulers: each is honoured, or the pod says that it is not."""

import asyncio
import json
from collections import Counter

import pytest

from muster_core.model import resources
from tests.scheduler.cycle.test_gangs import KUBERNETES_1_35, why
from tests.support import bound, node, pod, pods, simulated, simulation, slots

KUEUE = "kueue.x-k8s.io/"
VOLCANO, KAI = "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2alpha2"
IN_VOLCANO = {"scheduling.k8s.io/group-name": "g"}
RACK = {KUEUE + "podset-required-topology": "rack"}
LAYERS = KUEUE + "podset-slice-required-topology-constraints"
TASKS = [{"name": "lead", "minMember": 1}, {"name": "work", "minMember": 2}]


def racks(**sizes):
    """A node's name starts with its block's letter, and its first two letters are its rack."""
    return [
        node(f"{rack}-{index}", labels={"block": rack[0], "rack": rack})
        for rack, size in sizes.items()
        for index in range(size)
    ]


def group(api_version, **spec):
    return {"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": "g"}, "spec": spec}


def members(role, count, annotations, **options):
    return [pod(f"{role}-{index}", annotations=annotations, **options) for index in range(count)]


def in_kueue(total, role):
    wishes = {"pod-group-name": "g", "pod-group-total-count": str(total), "role-hash": role}
    return {KUEUE + key: value for key, value in wishes.items()}


def with_role(dialect, role, count, **options):
    annotations = {
        "volcano": IN_VOLCANO | {"volcano.sh/task-spec": role},
        "kai": {"pod-group-name": "g"},
        "yunikorn": {
            "yunikorn.apache.org/task-group-name": role,
            "yunikorn.apache.org/task-groups": json.dumps(TASKS),
        },
    }
    labels = {"kai": {"kai.scheduler/subgroup-name": role}, "yunikorn": {"applicationId": "g"}}
    return members(role, count, annotations[dialect], labels=labels.get(dialect), **options)


async def racks_of(sim, prefix=""):
    await asyncio.sleep(3)
    return Counter(name[:2] for name in (await bound(sim, prefix)).values())


@pytest.mark.parametrize("gates", [{}, KUBERNETES_1_35], ids=["default", "permit"])
@pytest.mark.parametrize("dialect", ["volcano", "kai", "yunikorn"])
@simulated
async def test_enough_workers_do_not_start_without_their_leader(dialect, gates):
    groups = [group(VOLCANO, minMember=3, minTaskMember={"lead": 1, "work": 2}), group(KAI, subGroups=TASKS)]
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(4), *groups, *with_role(dialect, "work", 4))
        await asyncio.sleep(10)
        assert '1 more of "lead"' in await why(sim, "work-0")
        await sim.client.create(*with_role(dialect, "lead", 1, gpus=2))
        assert await racks_of(sim) == {}
        await sim.client.create(node("big", 2, taints=[]))
        await asyncio.sleep(30)
        if not gates:  # At Permit the workers may have taken the leader's node.
            assert len(await bound(sim)) == 5


@simulated
async def test_pods_beyond_the_roles_minimums_make_up_the_groups():
    async with simulation() as sim:
        await sim.client.create(*slots(3), group(VOLCANO, minMember=4, minTaskMember={"lead": 1, "work": 1}))
        await sim.client.create(*with_role("volcano", "a", 4), *with_role("volcano", "work", 2))
        await sim.client.create(*with_role("volcano", "lead", 1))
        assert await racks_of(sim) == {}
        await sim.client.create(node("more"))
        await asyncio.sleep(15)
        assert Counter(name[:-2] for name in await bound(sim)) == {"lead": 1, "work": 1, "a": 2}


@simulated
async def test_a_leftover_worker_does_not_start_without_the_leader_that_was_lost():
    async with simulation() as sim:
        await sim.client.create(*slots(3), *with_role("yunikorn", "lead", 1))
        await sim.client.create(*with_role("yunikorn", "work", 3, run_for="20s"))
        await asyncio.sleep(5)
        assert "Insufficient nvidia.com/gpu" in await why(sim, "work-2")
        await sim.client.delete(resources.PODS, "default/lead-0")
        await asyncio.sleep(25)
        assert '1 more of "lead"' in await why(sim, "work-2")


@simulated
async def test_each_role_has_its_own_domain_and_a_replacement_returns_to_it():
    async with simulation() as sim:
        await sim.client.create(*racks(a1=3, a2=2, a3=1), *members("a", 1, in_kueue(6, "a")))
        await sim.client.create(
            *members("x", 2, in_kueue(6, "x") | RACK), *members("y", 3, in_kueue(6, "y") | RACK)
        )
        assert [await racks_of(sim, role) for role in "xy"] == [{"a2": 2}, {"a1": 3}]
        await sim.client.create(*racks(a0=1))
        await sim.client.delete(resources.PODS, "default/y-0")
        await sim.client.create(*members("y-again", 1, in_kueue(6, "y") | RACK))
        assert await racks_of(sim, "y") == {"a1": 3}


@pytest.mark.parametrize(("sizes", "expected"), [({"a1": 2, "a2": 1}, {}), ({"a1": 2, "a2": 3}, {"a2": 3})])
@simulated
async def test_the_roles_of_a_pod_set_group_share_a_domain(sizes, expected):
    shared = RACK | {KUEUE + "podset-group-name": "both"}
    async with simulation() as sim:
        await sim.client.create(*racks(**sizes), pod("cpu", 0, annotations=in_kueue(4, "cpu")))
        await sim.client.create(
            *members("gx", 1, in_kueue(4, "x") | shared), *members("gy", 2, in_kueue(4, "y") | shared)
        )
        assert await racks_of(sim, "g") == expected


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"a1": 3, "a2": 1, "b1": 2, "b2": 2}, {}),
        ({"a1": 6, "b1": 2}, {}),
        ({"a1": 3, "a2": 3, "b1": 1, "b2": 4}, {"a1": 2, "a2": 2, "b2": 4}),
    ],
)
@simulated
async def test_every_layer_of_slices_holds(sizes, expected):
    layers = json.dumps([{"topology": "block", "size": 4}, {"topology": "rack", "size": 2}])
    async with simulation() as sim:
        await sim.client.create(*racks(**sizes), *members("w", 8, in_kueue(8, "w") | {LAYERS: layers}))
        assert await racks_of(sim) == expected


@pytest.mark.parametrize(
    ("own", "template", "expected"),
    [
        ({}, RACK, {}),
        ({}, {KUEUE + "podset-required-topology": "block"}, {"a1": 2, "a2": 1}),
        (
            {"kai.scheduler/batch-min-member": "3", "kai.scheduler/topology-required-placement": "rack"},
            {},
            {},
        ),
    ],
)
@simulated
async def test_a_plain_job_that_asks_for_a_topology_is_a_gang(own, template, expected):
    spec = {"metadata": {"annotations": template}, "spec": pod("", restartPolicy="Never")["spec"]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j", "annotations": own}}
    async with simulation() as sim:
        await sim.client.create(
            *racks(a1=2, a2=1, b1=1), job | {"spec": {"parallelism": 3, "template": spec}}
        )
        assert await racks_of(sim) == expected


@simulated
async def test_a_gang_of_mixed_priorities_preempts_at_the_lowest():
    async with simulation() as sim:
        await sim.client.create(*slots(2), pod("old", priority=5), group(VOLCANO, minMember=2))
        await asyncio.sleep(1)
        await sim.client.create(
            *members("a", 1, IN_VOLCANO, priority=9), *members("b", 1, IN_VOLCANO, priority=3)
        )
        await asyncio.sleep(5)
        assert list(await bound(sim)) == ["old"]
        await sim.client.create(node("more"), pod("low", priority=2, nodeName="more"))
        await asyncio.sleep(15)
        assert set(await pods(sim)) == set(await bound(sim)) == {"old", "a-0", "b-0"}


@pytest.mark.parametrize(
    ("spec", "annotations", "named"),
    [
        ({"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}, IN_VOLCANO, "spec.networkTopology"),
        ({"subGroupPolicy": [{"name": "s"}]}, IN_VOLCANO, "spec.subGroupPolicy"),
        ({"minTaskMember": {"ps": "one"}}, IN_VOLCANO, "minTaskMember"),
        ({}, {LAYERS: "[{"}, LAYERS),
        ({}, {LAYERS: '[{"topology": "rack", "sizes": [1, 2]}]'}, "sizes"),
        ({}, {LAYERS: '[{"topology": "a", "size": 4}, {"topology": "b", "size": 3}]'}, "must divide"),
        ({}, {"yunikorn.apache.org/task-groups": '[{"name": "a"}]'}, "minMember"),
        ({}, {"kai.scheduler/batch-min-member": "all"}, "not a positive whole number"),
        ({}, {"gang.scheduling.koordinator.sh/groups": '["a/b", "a/c"]'}, "koordinator.sh/groups"),
        ({}, {"volcano.sh/network-topology-mode": "hard"}, "HyperNodes"),
    ],
)
@simulated
async def test_a_request_that_is_not_honoured_holds_the_pod_and_is_named(spec, annotations, named):
    async with simulation() as sim:
        await sim.client.create(
            *slots(1), group(VOLCANO, minMember=1, **spec), pod("p", annotations=annotations)
        )
        await asyncio.sleep(10)
        assert await bound(sim) == {}
        assert "is not honoured" in await why(sim, "p")
        assert named in await why(sim, "p")


@simulated
async def test_a_waiting_gang_says_that_its_groups_priority_class_does_not_count():
    async with simulation() as sim:
        await sim.client.create(*slots(1), group(VOLCANO, minMember=2, priorityClassName="urgent"))
        await sim.client.create(*members("p", 2, IN_VOLCANO))
        await asyncio.sleep(3)
        assert 'priorityClassName "urgent" is not honoured' in await why(sim, "p-0")


@pytest.mark.parametrize("policy", ["Failed", "TerminatingOrFailed"])
@simulated
async def test_a_terminating_pod_is_replaced_when_the_policy_says(policy):
    template = {
        "metadata": {"annotations": {"muster/stop-takes": "10s"}},
        "spec": pod("", restartPolicy="Never")["spec"],
    }
    spec = {"parallelism": 2, "completions": 2, "completionMode": "Indexed", "podReplacementPolicy": policy}
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "j"},
        "spec": spec | {"template": template},
    }
    async with simulation() as sim:
        await sim.client.create(*slots(3), job)
        await asyncio.sleep(2)
        (first,) = await pods(sim, "j-1")
        await sim.client.delete(resources.PODS, f"default/{first}")
        await asyncio.sleep(3)
        assert len(await pods(sim)) == (2 if policy == "Failed" else 3)
        await asyncio.sleep(10)
        assert set(await bound(sim, "j-1")) - {first}


@simulated
async def test_a_coscheduling_group_is_not_finished_while_a_pod_waits():
    labels = {"scheduling.x-k8s.io/pod-group": "g"}
    async with simulation() as sim:
        await sim.client.create(*slots(1), group("scheduling.x-k8s.io/v1alpha1", minMember=1))
        await sim.client.create(pod("done", labels=labels, run_for="1s"), pod("big", 2, labels=labels))
        await asyncio.sleep(5)
        (found,) = await sim.client.list(resources.COSCHEDULING_GROUPS)
        assert (found["status"]["succeeded"], found["status"]["phase"]) == (1, "Scheduling")
