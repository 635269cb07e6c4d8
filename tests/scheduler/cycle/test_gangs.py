"""Gangs end to end, in virtual time."""

import asyncio

import pytest

from muster_core.model import resources
from muster_core.rpc import operations
from muster_core.rpc.faults import LagWatch
from tests.support import (
    bound,
    condition,
    gang,
    node,
    phases,
    pod,
    pod_group,
    pods,
    simulated,
    simulation,
    slots,
)

KUBERNETES_1_35 = {"WorkloadSchedulingCycle": False, "AtomicGangBind": False, "DelayedPreemption": False}
BIND_MODES = pytest.mark.parametrize("gates", [{}, {"AtomicGangBind": False}], ids=["atomic", "per-pod"])


async def why(sim, name):
    return condition((await pods(sim))[name], "PodScheduled").get("message", "")


async def interleave(sim, first, second):
    await sim.client.create(first[0], second[0])
    for pair in zip(first[1:], second[1:], strict=True):
        for manifest in pair:
            await sim.client.create(manifest)
            await asyncio.sleep(0.1)


@BIND_MODES
@pytest.mark.parametrize("schedulers", [1, 3])
@simulated
async def test_g1_interleaved_gangs_do_not_deadlock(gates, schedulers):
    async with simulation(featureGates=gates, schedulers=schedulers) as sim:
        await sim.client.create(*slots(4))
        await interleave(sim, gang("a", 4, run_for="30s"), gang("b", 4))
        await asyncio.sleep(5)
        assert (len(await bound(sim, "a")), len(await bound(sim, "b"))) == (4, 0)
        assert "minCount (4) cannot be satisfied: 0 scheduled, 4 remaining" in await why(sim, "b-0")
        await asyncio.sleep(30)
        assert len(await bound(sim, "b")) == 4


@simulated
async def test_g1_stalls_until_the_timeout_under_the_gates_of_1_35():
    async with simulation(featureGates=KUBERNETES_1_35) as sim:
        a, b = gang("a", 4), gang("b", 4)
        await sim.client.create(
            *slots(4), *(manifest for pair in zip(a[1:], b[1:], strict=True) for manifest in pair)
        )
        await sim.client.create(a[0], b[0])
        await asyncio.sleep(295)
        assert await bound(sim) == {}
        assert (await sim.client.inspect("scheduler-0", "status"))["assumed"] == 4
        await asyncio.sleep(5.5)
        events = await sim.client.list(resources.EVENTS)
        assert any("rejected due to timeout after waiting 300s" in event["message"] for event in events)


@simulated
async def test_a_group_sets_its_own_permit_timeout():
    async with simulation(featureGates=KUBERNETES_1_35) as sim:
        group = pod_group("a", 2, annotations={"muster/permit-timeout": "20s"})
        await sim.client.create(*slots(1), group, *gang("a", 2)[1:])
        await asyncio.sleep(20.5)
        events = await sim.client.list(resources.EVENTS)
        assert any("after waiting 20s" in event["message"] for event in events)


@simulated
async def test_g2_a_gang_that_cannot_fit_holds_nothing():
    async with simulation() as sim:
        await sim.client.create(*slots(9), *gang("big", 10))
        await asyncio.sleep(600)  # long enough to have reserved, if it could ever fit
        await sim.client.create(pod("lone"))
        await asyncio.sleep(1)
        assert list(await bound(sim)) == ["lone"]
        assert not any(item["status"].get("nominatedNodeName") for item in (await pods(sim)).values())


@BIND_MODES
@simulated
async def test_g3_retries_release_everything(gates):
    async with simulation(featureGates=gates, queue={"flushAfter": "2s"}) as sim:
        await sim.client.create(*slots(2), pod("occupant", run_for="50s"))
        await asyncio.sleep(1)
        await sim.client.create(*gang("g", 2))
        for _ in range(48):
            await asyncio.sleep(1)
            assert await bound(sim, "g") == {}
        assert (await sim.client.inspect("queue", "explain", f"{resources.POD_GROUPS}/default/g"))[
            "attempts"
        ] > 10
        await asyncio.sleep(3)
        assert len(await bound(sim, "g")) == 2


@simulated
async def test_g4_room_freed_during_an_attempt_still_wakes_the_pod():
    async with simulation(queue={"flushAfter": 0}, nodeAgents=0) as sim:
        await sim.client.create(*slots(1), pod("occupant", nodeName="n0"))
        queue, held = sim.component("queue"), asyncio.Event()
        take_report = queue._take_report

        async def after_the_deletion(report):
            if report.failures:
                await held.wait()
            return await take_report(report)

        queue._take_report = after_the_deletion
        await sim.client.create(pod("p"))
        await asyncio.sleep(1)
        assert "Insufficient" in await why(sim, "p")
        await sim.client.delete(resources.PODS, "default/occupant")
        await asyncio.sleep(1)
        assert await bound(sim) == {}
        held.set()
        await asyncio.sleep(1)
        assert await bound(sim) == {"p": "n0"}


@BIND_MODES
@simulated
async def test_g5_a_finishing_gang_is_left_alone(gates):
    async with simulation(featureGates=gates, scheduling={"brokenGangTimeout": "20s"}) as sim:
        members = [
            pod(f"g-{index}", group="g", run_for=time) for index, time in enumerate(["10s", "200s", "200s"])
        ]
        await sim.client.create(*slots(3), pod_group("g", 3, disruptionMode={"all": {}}), *members)
        await asyncio.sleep(100)
        assert await phases(sim) == {"g-0": "Succeeded", "g-1": "Running", "g-2": "Running"}
        await sim.client.delete(resources.PODS, "default/g-0")
        await asyncio.sleep(110)
        assert await phases(sim) == {"g-1": "Succeeded", "g-2": "Succeeded"}


@BIND_MODES
@simulated
async def test_g6_a_replacement_joins_its_gang(gates):
    async with simulation(featureGates=gates) as sim:
        members = [pod("g-0", group="g", run_for="5s"), pod("g-1", group="g"), pod("g-2", group="g")]
        await sim.client.create(*slots(3), pod_group("g", 3), *members)
        await asyncio.sleep(10)
        await sim.client.write([operations.set_status(resources.PODS, "default/g-1", {"phase": "Failed"})])
        await sim.client.create(pod("g-1-again", group="g"))
        await asyncio.sleep(1)
        assert (await phases(sim))["g-1-again"] == "Running"


@simulated
async def test_a_gang_is_gated_until_its_group_and_enough_pods_exist():
    async with simulation() as sim:
        group, first, second = gang("g", 2)
        await sim.client.create(*slots(2), first)
        await asyncio.sleep(1)
        assert await why(sim, "g-0") == 'waiting for pods\'s pod group "g" to appear in scheduling queue'
        await sim.client.create(group)
        await asyncio.sleep(1)
        assert (await why(sim, "g-0")).startswith("waiting for minCount pods from a gang")
        await sim.client.create(second)
        await asyncio.sleep(1)
        assert len(await bound(sim)) == 2
        stored = await sim.client.get(resources.POD_GROUPS, "default/g")
        assert condition(stored, "PodGroupInitiallyScheduled")["status"] == "True"


@simulated
async def test_extra_and_late_members_join_when_there_is_room():
    async with simulation() as sim:
        await sim.client.create(*slots(3), *gang("g", 4, min_count=2))
        await asyncio.sleep(1)
        assert len(await bound(sim)) == 3
        assert "pod group is unschedulable" in await why(sim, "g-3")
        await sim.client.create(node("n3", gpus=2), pod("g-late", group="g"))
        await asyncio.sleep(1)
        assert len(await bound(sim)) == 5


@simulated
async def test_a_basic_group_binds_what_fits():
    async with simulation() as sim:
        await sim.client.create(*slots(2), *gang("g", 5, min_count=0))
        await asyncio.sleep(1)
        assert len(await bound(sim)) == 2


@pytest.mark.parametrize("gates", [{"GenericWorkload": False}, {"GangScheduling": False}])
@simulated
async def test_with_gangs_off_members_bind_one_by_one(gates):
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(2), *gang("g", 3))
        await asyncio.sleep(1)
        assert len(await bound(sim)) == 2


@BIND_MODES
@simulated
async def test_s1_a_raised_minimum_is_never_seen_late(gates):
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(7), *gang("g", 2))
        await asyncio.sleep(1)
        await sim.faults.inject(LagWatch(delay=3.0))
        await sim.client.patch(
            resources.POD_GROUPS, "default/g", {"spec": {"schedulingPolicy": {"gang": {"minCount": 8}}}}
        )
        await sim.client.create(*(pod(f"g-{index}", group="g") for index in range(2, 8)))
        await asyncio.sleep(120)
        assert sorted(await bound(sim)) == ["g-0", "g-1"]


@pytest.mark.parametrize("gates", [{}, KUBERNETES_1_35], ids=["queued", "at-permit"])
@simulated
async def test_s2_a_deleted_group_releases_room_and_its_pods_bind_when_it_returns(gates):
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(2), *gang("g", 3))
        await asyncio.sleep(2)
        await sim.client.delete(resources.POD_GROUPS, "default/g")
        await sim.client.create(pod("lone", run_for="5s"))
        await asyncio.sleep(3)
        assert list(await bound(sim)) == ["lone"]
        assert (await sim.client.inspect("scheduler-0", "status"))["assumed"] == 0
        assert await why(sim, "g-0") == 'pod group "g" is being deleted'
        await sim.client.patch(resources.POD_GROUPS, "default/g", {"metadata": {"finalizers": None}})
        await asyncio.sleep(3)
        assert "to appear" in await why(sim, "g-0")
        await sim.client.create(node("n2"), pod_group("g", 3))
        await asyncio.sleep(3)
        assert len(await bound(sim, "g")) == 3


DIALECTS = {
    "v1alpha1": (
        [
            {
                "apiVersion": "scheduling.k8s.io/v1alpha1",
                "kind": "Workload",
                "metadata": {"name": "w"},
                "spec": {"podGroups": [{"name": "workers", "policy": {"gang": {"minCount": 3}}}]},
            }
        ],
        {"workloadRef": {"name": "w", "podGroup": "workers", "podGroupReplicaKey": "r0"}},
    ),
    **{
        version: ([pod_group("g", 3) | {"apiVersion": f"scheduling.k8s.io/{version}"}], {"group": "g"})
        for version in ("v1alpha2", "v1alpha3", "v1beta1")
    },
    "coscheduling": (
        [
            {
                "apiVersion": "scheduling.x-k8s.io/v1alpha1",
                "kind": "PodGroup",
                "metadata": {"name": "g"},
                "spec": {"minMember": 3},
            }
        ],
        {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
    ),
    "volcano": (
        [
            {
                "apiVersion": "scheduling.volcano.sh/v1beta1",
                "kind": "PodGroup",
                "metadata": {"name": "g"},
                "spec": {"minMember": 3},
            }
        ],
        {"annotations": {"scheduling.k8s.io/group-name": "g"}},
    ),
    "kueue": (
        [],
        {
            "labels": {"kueue.x-k8s.io/pod-group-name": "g"},
            "annotations": {"kueue.x-k8s.io/pod-group-total-count": "3"},
        },
    ),
}


@pytest.mark.parametrize("gates", [{}, KUBERNETES_1_35], ids=["cycle", "permit"])
@pytest.mark.parametrize("dialect", DIALECTS)
@simulated
async def test_every_dialect_is_all_or_nothing(dialect, gates):
    objects, membership = DIALECTS[dialect]
    async with simulation(featureGates=gates) as sim:
        await sim.client.create(*slots(2), *objects, *(pod(f"g-{index}", **membership) for index in range(3)))
        await asyncio.sleep(2)
        assert await bound(sim) == {}
        await sim.client.create(node("n2"))
        await asyncio.sleep(2)
        assert len(await bound(sim)) == 3


@simulated
async def test_replicas_of_one_workload_are_independent():
    async with simulation() as sim:
        members = [
            pod(
                f"{replica}-{index}",
                workloadRef={"name": "w", "podGroup": "workers", "podGroupReplicaKey": replica},
            )
            for replica in ("r0", "r1")
            for index in range(3)
        ]
        await sim.client.create(*slots(5), *DIALECTS["v1alpha1"][0], *members)
        await asyncio.sleep(1)
        assert sorted(await bound(sim)) == ["r0-0", "r0-1", "r0-2"]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"priority": 5}, "same priority, got 0 and 5"),
        ({"schedulerName": "muster"}, "same scheduler name, got default-scheduler and muster"),
        (
            {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]},
            'persistentvolumeclaim "c" not found',
        ),
    ],
)
@simulated
async def test_an_odd_member_fails_the_group_and_says_why(odd, message):
    async with simulation() as sim:
        await sim.client.create(*slots(2), *gang("g", 1, min_count=2), pod("g-odd", group="g", **odd))
        await asyncio.sleep(3)
        assert await bound(sim) == {}
        assert message in await why(sim, "g-0")


@pytest.mark.parametrize(("group_spec", "members_bound"), [({"priority": 1}, 0), ({}, 1)])
@simulated
async def test_members_must_have_the_priority_of_a_group_that_names_one(group_spec, members_bound):
    async with simulation() as sim:
        await sim.client.create(*slots(1), pod_group("g", 1, **group_spec), pod("g-0", group="g", priority=5))
        await asyncio.sleep(3)
        assert len(await bound(sim)) == members_bound
        assert members_bound or "same priority as the pod group's priority, got 5 and 1" in await why(
            sim, "g-0"
        )


@simulated
async def test_scheduling_gates_hold_a_gang_until_they_are_lifted():
    async with simulation() as sim:
        gated = pod("g-gated", group="g", schedulingGates=[{"name": "example.com/quota"}])
        await sim.client.create(*slots(2), *gang("g", 1, min_count=2), gated)
        await asyncio.sleep(3)
        assert await bound(sim) == {}
        await sim.client.patch(resources.PODS, "default/g-gated", {"spec": {"schedulingGates": None}})
        await asyncio.sleep(1)
        assert len(await bound(sim)) == 2


@simulated
async def test_pods_of_another_scheduler_are_left_alone():
    async with simulation() as sim:
        await sim.client.create(
            *slots(2), pod("theirs", schedulerName="volcano"), pod("ours", schedulerName="muster")
        )
        await asyncio.sleep(3)
        assert list(await bound(sim)) == ["ours"]


@simulated
async def test_an_all_group_that_stays_below_its_minimum_is_released_whole():
    async with simulation(scheduling={"brokenGangTimeout": "60s"}) as sim:
        whole = gang("all", 3, group_spec={"disruptionMode": {"all": {}}})
        await sim.client.create(*slots(6), *whole, *gang("single", 3))
        await asyncio.sleep(1)
        await sim.client.delete(resources.PODS, "default/all-0", "default/single-0")
        await asyncio.sleep(55)
        assert len(await bound(sim)) == 4
        await asyncio.sleep(10)
        assert sorted(await bound(sim)) == ["single-1", "single-2"]
