"""Order, wake-ups, metrics and explanations."""

import asyncio

import pytest
from prometheus_client.parser import text_string_to_metric_families

from muster.cli.explain import render
from muster.client.explain import explain
from muster_core.model import resources
from muster_core.model.errors import BadInput
from tests.scheduler.placement.test_topology import RACK, near, racks
from tests.support import bound, gang, node, pod, simulated, simulation


async def metric(sim, component, name, **labels):
    families = text_string_to_metric_families(await sim.client.inspect(component, "metrics"))
    samples = [sample for family in families for sample in family.samples]
    return sum(item.value for item in samples if item.name == name and labels.items() <= item.labels.items())


async def attempts(sim):
    return await metric(sim, "scheduler-0", "scheduler_schedule_attempts_total")


@pytest.mark.parametrize(
    ("order", "urgent", "expected"),
    [
        ("priority", False, {"small", "lone"}),
        ("priority", True, {"urgent", "small"}),
        ("largest-first", False, {"large"}),
        ("fifo", True, {"small"}),  # The large gang blocks those behind it.
    ],
)
@simulated
async def test_queue_orders(order, urgent, expected):
    async with simulation(queue={"order": order}) as sim:
        for manifests in (
            gang("small", 2),
            gang("large", 3),
            [pod("lone")],
            [pod("urgent", priority=1)] * urgent,
        ):
            await sim.client.create(*manifests)
            await asyncio.sleep(5)
        await sim.client.create(node("n", 3))
        await asyncio.sleep(1)
        assert {name.partition("-")[0] for name in await bound(sim)} == expected


@simulated
async def test_only_an_event_that_could_help_wakes_an_entry():
    async with simulation(nodeAgents=0) as sim:
        await sim.client.create(node("small", 1), pod("other", nodeName="small"), pod("p", 2))
        await asyncio.sleep(20)
        await sim.client.delete(resources.PODS, "other")
        await sim.client.create(
            node("tainted", 2, taints=[{"key": "k", "effect": "NoSchedule"}]), pod("x", nodeName="small")
        )
        await asyncio.sleep(20)
        assert await attempts(sim) == 1
        await sim.client.patch(resources.NODES, "tainted", {"spec": {"taints": None}})
        await asyncio.sleep(1)
        assert (await bound(sim))["p"] == "tainted"


@simulated
async def test_a_matching_pod_wakes_a_pod_that_waits_for_it():
    async with simulation(nodeAgents=0) as sim:
        await sim.client.create(node("n", 8), pod("follower", affinity=near("x")))
        await asyncio.sleep(20)
        await sim.client.create(pod("stranger", nodeName="n", labels={"app": "y"}))
        await asyncio.sleep(20)
        assert await attempts(sim) == 1
        await sim.client.patch(resources.PODS, "stranger", {"metadata": {"labels": {"app": "x"}}})
        await asyncio.sleep(1)
        assert "follower" in await bound(sim)


@simulated
async def test_a_backlog_of_equal_pods_costs_few_attempts_and_keeps_its_order():
    async with simulation(nodeAgents=0) as sim:
        backlog = [pod(f"p{index:03}", labels={"index": str(index)}) for index in range(200)]
        await sim.client.create(node("n", 1), *backlog)
        await asyncio.sleep(20)
        before = await attempts(sim)
        await sim.client.create(node("m", 3))
        await asyncio.sleep(1)
        assert sorted(await bound(sim)) == ["p000", "p001", "p002", "p003"]
        assert await attempts(sim) - before < 10


@simulated
async def test_gates_change_across_a_restart_and_nothing_is_lost():
    disk = None
    for index, cycle in enumerate([True, False, True]):
        sim = simulation(seed=index, featureGates={"WorkloadSchedulingCycle": cycle, "AtomicGangBind": cycle})
        sim.disk = disk = disk or sim.disk
        async with sim:
            # Each life finishes the gang that the one before left waiting, and leaves one of its own.
            await sim.client.create(node(f"n{index}", 2 if index else 0))
            await asyncio.sleep(2)
            await sim.client.create(*gang(f"g{index}", 2))
            await asyncio.sleep(2)
            assert sorted(await bound(sim)) == [
                f"g{life}-{member}" for life in range(index) for member in (0, 1)
            ]


@simulated
async def test_metrics_after_a_known_workload():
    async with simulation(nodeAgents=0) as sim:
        await sim.client.create(node("n", 4), *gang("fits", 3), pod("lone"))
        await asyncio.sleep(1)
        await sim.client.create(*gang("stuck", 2), *gang("incomplete", 1, min_count=2))
        await asyncio.sleep(1)
        expected = [
            (
                "scheduler-0",
                "scheduler_schedule_attempts_total",
                {"result": "scheduled", "profile": "default-scheduler"},
                4,
            ),
            ("scheduler-0", "scheduler_podgroup_schedule_attempts_total", {"result": "scheduled"}, 1),
            ("scheduler-0", "scheduler_podgroup_schedule_attempts_total", {"result": "unschedulable"}, 1),
            ("scheduler-0", "scheduler_podgroup_scheduling_algorithm_duration_seconds_count", {}, 2),
            ("scheduler-0", "scheduler_cache_size", {"type": "pods"}, 4),
            ("queue", "scheduler_pending_pods", {"queue": "unschedulable"}, 2),
            ("queue", "scheduler_pending_pods", {"queue": "gated"}, 1),
            ("queue", "scheduler_queued_entities", {"queue": "unschedulable", "type": "podgroup"}, 1),
            ("queue", "muster_unschedulable_podgroups", {"plugin": "NodeResourcesFit"}, 1),
            ("queue", "scheduler_pod_scheduling_sli_duration_seconds_count", {"attempts": "1"}, 4),
            ("queue", "muster_gang_scheduling_duration_seconds_bucket", {"le": "0.01"}, 1),
        ]
        assert [(*row[:3], await metric(sim, *row[:2], **row[2])) for row in expected] == expected
        reasons = sorted(event["reason"] for event in await sim.client.list(resources.EVENTS))
        assert reasons == ["FailedScheduling"] * 3 + ["Scheduled"] * 4


@simulated
async def test_metrics_of_permit_waits_and_preemption():
    async with simulation(featureGates={"WorkloadSchedulingCycle": False}) as sim:
        await sim.client.create(
            node("n", 2), pod("low", nodeName="n", stop_takes="3s"), *gang("g", 2, priority=1)
        )
        await asyncio.sleep(10)
        assert (
            await metric(sim, "scheduler-0", "scheduler_permit_wait_duration_seconds_count", result="Success")
            == 2
        )
        assert await metric(sim, "scheduler-0", "scheduler_preemption_victims_sum") == 1


@simulated
async def test_explain_names_the_closest_domain_and_what_it_lacks():
    async with simulation() as sim:
        await sim.client.create(*racks({"a/x": [2, 2], "a/y": [2]}), *gang("g", 3, gpus=2, topology=RACK))
        await asyncio.sleep(1)
        found = await explain(sim.transport, sim.config, "podgroup/g", "default")
        assert (found["state"], found["members"]["exist"], found["wouldFit"]) == ("unschedulable", 3, 2)
        assert found["closestDomain"] == "cortex/topology-block=a,cortex/topology-rack=x"
        assert found["rejectedBy"] == {"TopologyPlacementGenerator": 1, "NodeResourcesFit": 2}
        assert [attempt["result"] for attempt in found["recentAttempts"]] == ["unschedulable"]
        assert "nvidia.com/gpu: needs 6 in total, 4 free, short by 2" in "\n".join(render(found))
        assert (await explain(sim.transport, sim.config, "pod/g-0", "default"))["wouldFit"] == 2
        with pytest.raises(BadInput, match="there is no"):
            await explain(sim.transport, sim.config, "podgroup/other", "default")


@simulated
async def test_explain_shows_reservations_and_who_evicted_whom():
    async with simulation(scheduling={"reserveAfter": "1s"}) as sim:
        await sim.client.create(
            node("n"), pod("low", nodeName="n"), *gang("high", 1, priority=7, run_for="1h"), *gang("next", 1)
        )
        await asyncio.sleep(5)
        for target in ("podgroup/high", "pod/low"):
            (eviction,) = (await explain(sim.transport, sim.config, target, "default"))["evictions"]
            assert eviction["pod"] == "default/low"
            assert "default/high has priority 7, against 0" in eviction["message"]
        text = "\n".join(render(await explain(sim.transport, sim.config, "podgroup/next", "default")))
        assert "reservation for default/next: 1 pods on n" in text
