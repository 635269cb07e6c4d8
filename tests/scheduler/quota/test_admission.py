"""What a queue admits, in which order and on which flavor, and what the others are told."""

import asyncio

import pytest

from muster.client.explain import explain, in_words
from muster_core.model import resources
from tests.queues import cluster_queue, flavor, kueue, queued, quota, team
from tests.scheduler.quota.teams import (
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
from tests.support import GPU, bound, node, pod, pod_group, pods, simulated

LARGE = node("large", 100)
SPOT = {"key": "spot", "value": "true", "effect": "NoSchedule"}


def two_flavors(fast=2, slow=2, **spec):
    """Team a with the flavors fast and slow, in that order. Each has a node of its name."""
    [group] = quota(fast, "fast")
    group["flavors"] += quota(slow, "slow")[0]["flavors"]
    names = ("fast", "slow")
    return [
        *(flavor(name, nodeLabels={"kind": name}) for name in names),
        *(node(name, 4, labels={"kind": name}) for name in names),
        *team("a", 0, resourceGroups=[group], **spec),
    ]


async def nodes_of(sim, prefix):
    return set((await bound(sim, prefix)).values())


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"featureGates": {"AtomicGangBind": False}},
        {"featureGates": {"WorkloadSchedulingCycle": False}},
        {"queue": {"order": "fifo"}},
    ],
    ids=str,
)
@simulated
async def test_a_job_waits_for_quota_and_starts_when_some_comes_free(settings):
    async with cluster(**settings) as sim:
        await submit(
            sim,
            [flavor(), LARGE, *team("a", 4)],
            job("one", "a", 3, run_for="10s"),
            job("two", "a", 2, gpus=2),
        )
        assert await running(sim) == {"one": 3}
        assert (await why(sim, "two"))[0] == "WaitingForQuota"
        await asyncio.sleep(7)
        assert await running(sim) == {"two": 2}


@pytest.mark.parametrize(
    ("own", "lender", "admitted"), [({}, {}, 8), ({"borrowingLimit": 1}, {}, 5), ({}, {"lendingLimit": 3}, 7)]
)
@simulated
async def test_borrowing_stops_at_the_limits(own, lender, admitted):
    async with cluster() as sim:
        a, b = (
            team(name, 0, cohortName="all", resourceGroups=quota(4, **more))
            for name, more in (("a", own), ("b", lender))
        )
        await submit(sim, [flavor(), LARGE, *a, *b], [queued(pod(f"a-{index}"), "a") for index in range(10)])
        assert await running(sim) == {"a": admitted}


@simulated
async def test_several_schedulers_and_their_restarts_do_not_overspend():
    async with cluster(schedulers=3) as sim:
        await submit(sim, cohort_of(a=3, b=3, c=1))
        await sim.client.create(
            *(item for n in range(12) for item in queued_gang(f"g{n}", "abc"[n % 3], 3, min_count=1))
        )
        for name in ("scheduler-0", "queue", "apiserver"):
            await asyncio.sleep(5)
            assert (await running(sim)).total() == 7
            await sim.restart(name)


@pytest.mark.parametrize(("strategy", "passes"), [("BestEffortFIFO", True), ("StrictFIFO", False)])
@pytest.mark.parametrize("lacks", ["quota", "room"])
@simulated
async def test_a_small_job_passes_a_blocked_one_unless_the_queue_is_strict(strategy, passes, lacks):
    async with cluster() as sim:
        gpus, room = (4, 9) if lacks == "quota" else (9, 4)
        await submit(sim, [flavor(), node("n", room), *team("a", gpus, queueingStrategy=strategy)])
        await submit(sim, job("first", "a", 2), job("large", "a", 4), job("small", "a", 1))
        assert ("small" in await running(sim)) == passes
        if not passes:
            assert "is StrictFIFO, and default/large" in (await why(sim, "small"))[1]
        await sim.client.delete(resources.JOBS, "large")
        await asyncio.sleep(1)
        assert "small" in await running(sim)


@simulated
async def test_a_workload_priority_class_orders_the_queue_and_not_the_pods_priority():
    async with cluster() as sim:
        await submit(sim, [flavor(), LARGE, kueue("WorkloadPriorityClass", "high", value=9), *team("a", 1)])
        high = {"kueue.x-k8s.io/priority-class": "high"}
        await submit(
            sim,
            job("first", "a", 1, run_for="9s"),
            job("old", "a", 1, priority=5),
            job("new", "a", 1, labels=high),
        )
        await asyncio.sleep(5)
        assert await running(sim) == {"new": 1}


@simulated
async def test_a_job_starts_with_as_many_pods_as_quota_allows_down_to_its_minimum():
    async with cluster() as sim:
        least = {"kueue.x-k8s.io/job-min-parallelism": "3"}
        await submit(sim, [flavor(), LARGE, *team("a", 7)], job("one", "a", 2), job("two", "a", 9, least))
        assert await running(sim) == {"one": 2, "two": 5}
        await sim.client.delete(resources.JOBS, "one")
        await asyncio.sleep(2)
        assert await running(sim) == {"two": 7}


@simulated
async def test_each_pod_of_a_group_without_a_minimum_is_admitted_and_evicted_by_itself():
    async with cluster() as sim:
        members = [pod(f"b-{index}", group="b") for index in range(5)]
        await submit(
            sim, cohort_of(a=2, b=2), [queued(pod_group("b", 0), "b"), *members], queued(pod("a-0"), "a")
        )
        assert await running(sim) == {"a": 1, "b": 3}
        assert await evicted(sim) == {"b": 1}


@simulated
async def test_flavors_are_used_in_order_and_confine_pods_to_their_nodes():
    async with cluster() as sim:
        await submit(sim, two_flavors(), *(job(name, "a", 2) for name in ("one", "two", "three")))
        assert [await nodes_of(sim, name) for name in ("one", "two", "three")] == [{"fast"}, {"slow"}, set()]
        assert [item["flavors"] for item in (await admissions(sim, "two")).values()] == [{GPU: "slow"}] * 2


@simulated
async def test_a_flavor_is_passed_over_if_the_pod_rules_it_out_or_its_nodes_are_full():
    async with cluster() as sim:
        await submit(sim, two_flavors(4, 4), job("picky", "a", 1, nodeSelector={"kind": "slow"}))
        await submit(sim, pod("other", 3, nodeName="fast"), job("two", "a", 2))
        assert await nodes_of(sim, "picky") == await nodes_of(sim, "two") == {"slow"}


@pytest.mark.parametrize(("when", "chosen"), [("MayStopSearch", "fast"), ("TryNextFlavor", "slow")])
@pytest.mark.parametrize("rule", ["whenCanBorrow", "whenCanPreempt"])
@simulated
async def test_fungibility_says_whether_to_look_past_borrowing_or_preempting(rule, when, chosen):
    async with cluster() as sim:
        spec = {
            "cohortName": "all",
            "flavorFungibility": {rule: when},
            "preemption": {"withinClusterQueue": "LowerPriority"},
        }
        lent = 2 if rule == "whenCanBorrow" else 0
        lender = team("b", 0, cohortName="all", resourceGroups=quota(lent, "fast"))
        await submit(
            sim, [*two_flavors(**spec), *lender], job("low", "a", 2), job("high", "a", 2, priority=5)
        )
        assert await nodes_of(sim, "high") == {chosen}


@pytest.mark.parametrize("tolerations", [[], [SPOT]])
@simulated
async def test_a_tainted_flavor_needs_a_toleration_which_it_may_supply_itself(tolerations):
    async with cluster() as sim:
        spot = flavor(nodeLabels={"kind": "spot"}, nodeTaints=[SPOT], tolerations=tolerations)
        await submit(
            sim, [spot, node("n", labels={"kind": "spot"}, taints=[SPOT]), *team("a", 4)], job("one", "a", 1)
        )
        [found] = (await pods(sim)).values()
        if tolerations:
            assert found["status"]["phase"] == "Running"
            assert SPOT in found["spec"]["tolerations"]
        else:
            assert (await why(sim, "one"))[1].endswith('"any" has the untolerated taint spot')


@simulated
async def test_a_topology_gives_the_levels_over_which_a_gang_may_widen():
    async with cluster() as sim:
        levels = [{"nodeLabel": key} for key in ("block", "rack")]
        places = [
            ("b1", "r1"),
            ("b2", "r1"),
            ("b3", "r1"),
            ("b2", "r2"),
        ]  # Racks' names repeat across blocks.
        nodes = [
            node(f"n{n}", 2, labels={"pool": "tas", "block": b, "rack": r}) for n, (b, r) in enumerate(places)
        ]
        setup = [
            kueue("Topology", "t", spec={"levels": levels}),
            flavor(nodeLabels={"pool": "tas"}, topologyName="t"),
        ]
        await submit(sim, [*setup, *nodes, node("unplaced", 8, labels={"pool": "tas"}), *team("a", 20)])
        group = queued(pod_group("near", 4, annotations={"muster/preferred-topology": "rack"}), "a")
        await submit(
            sim, [group, *(pod(f"near-{index}", group="near") for index in range(4))], job("rest", "a", 5)
        )
        assert await nodes_of(sim, "near") == {"n1", "n3"}
        assert await nodes_of(sim, "rest") == set()


def local_queue(**spec):
    return kueue("LocalQueue", "a", spec={"clusterQueue": "a"} | spec)


BAD = {  # what is applied over team a, what its job is told, and what mends it
    "no flavor": (
        [cluster_queue("a", 0, resourceGroups=quota(4, "gone"))],
        'ResourceFlavor "gone" does not exist',
        [flavor("gone")],
    ),
    "no topology": (
        [
            flavor("tas", nodeLabels={"kubernetes.io/hostname": "large"}, topologyName="t"),
            cluster_queue("a", 0, resourceGroups=quota(4, "tas")),
        ],
        'Topology "t"',
        team("a", 4),
    ),
    "cycle": (
        [
            kueue("Cohort", "x", spec={"parentName": "y"}),
            kueue("Cohort", "y", spec={"parentName": "x"}),
            cluster_queue("a", 4, cohortName="x"),
        ],
        "its cohorts form a cycle: x -> y -> x",
        [kueue("Cohort", "y", spec={"parentName": "top"})],
    ),
    "limit without a cohort": (
        [cluster_queue("a", 0, resourceGroups=quota(4, borrowingLimit=1))],
        "needs a cohort above it",
        team("a", 4),
    ),
    "held": (
        [cluster_queue("a", 4, stopPolicy="Hold")],
        'ClusterQueue "a" is inactive: it is stopped',
        team("a", 4, stopPolicy="None"),
    ),
    "held locally": (
        [local_queue(stopPolicy="Hold")],
        'LocalQueue "default/a" is stopped',
        [local_queue(stopPolicy="None")],
    ),
    "another namespace": (
        [cluster_queue("a", 4, namespaceSelector={"matchLabels": {"team": "a"}})],
        'does not select "default"',
        [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "labels": {"team": "a"}}}],
    ),
    "resource without quota": (
        [cluster_queue("a", 0, resourceGroups=quota(4, resource="cpu"))],
        f"has no quota for {GPU}",
        team("a", 4),
    ),
}


@pytest.mark.parametrize("fault", BAD)
@simulated
async def test_a_fault_in_a_queue_is_named_evicts_nothing_and_can_be_mended(fault):
    broken, words, mended = BAD[fault]
    async with cluster() as sim:
        await submit(sim, [flavor(), LARGE, *team("a", 4)], job("old", "a", 1))
        await sim.client.apply(*broken)
        await submit(sim, job("new", "a", 1, priority=9))
        reason, message = await why(sim, "new")
        assert reason == "WaitingForQuota"
        assert words in message
        assert await running(sim) == {"old": 1}
        await sim.client.apply(*mended)
        await asyncio.sleep(1)
        assert await running(sim) == {"old": 1, "new": 1}


@simulated
async def test_a_job_waits_for_a_queue_or_a_priority_class_that_does_not_exist():
    async with cluster() as sim:
        await submit(sim, [flavor(), LARGE, *team("a", 4)], job("one", "b", 1))
        await submit(sim, job("two", "a", 1, labels={"kueue.x-k8s.io/priority-class": "high"}))
        assert (await why(sim, "one"))[1] == 'LocalQueue "default/b" does not exist'
        assert (await why(sim, "two"))[1] == 'WorkloadPriorityClass "high" does not exist'
        await submit(sim, kueue("LocalQueue", "b", spec={"clusterQueue": "b"}))
        assert (await why(sim, "one"))[1] == 'ClusterQueue "b", of LocalQueue "default/b", does not exist'
        await submit(sim, [cluster_queue("b", 1), kueue("WorkloadPriorityClass", "high", value=1)])
        assert await running(sim) == {"one": 1, "two": 1}


@simulated
async def test_pods_from_before_the_queue_count_and_the_label_means_nothing_without_queues():
    async with cluster() as sim:
        await submit(
            sim, LARGE, queued(pod("old-0", 3), "a"), [flavor(), *team("a", 4)], queued(pod("new-0", 2), "a")
        )
        assert await running(sim) == {"old": 1}
        await sim.client.delete(resources.CLUSTER_QUEUES, "a")
        await asyncio.sleep(1)
        assert await running(sim) == {"old": 1, "new": 1}


@simulated
async def test_explain_tells_a_lack_of_quota_from_a_lack_of_room():
    async def said(sim, name):
        _, sections = in_words(await explain(sim.transport, sim.config, f"podgroup/{name}", "default"))
        return " ".join(line for lines in sections.values() for line in lines)

    async with cluster() as sim:
        await submit(
            sim, cohort_of({}, a=32, b=8), queued_gang("b", "b", 4, gpus=8), queued_gang("a", "a", 3, gpus=8)
        )
        words = await said(sim, "a")
        assert f'over quota by 16 {GPU} in ClusterQueue "a"' in words
        assert "b borrows 24 of yours" in words
        assert "it does not lack room" in words
        await submit(sim, queued_gang("picky", "a", 1, nodeSelector={"no": "node"}))
        assert (await why(sim, "picky"))[0] == "Unschedulable"
        assert "quota" not in await said(sim, "picky")


@simulated
async def test_a_gang_reserves_room_only_while_its_quota_would_admit_it():
    async def reserved(sim):
        return sum("nominatedNodeName" in item["status"] for item in (await pods(sim, "large")).values())

    async with cluster(scheduling={"reserveAfter": "5s"}) as sim:
        blocker = pod("blocker", 2, annotations={"muster/expected-runtime": "1h"})
        await submit(sim, [flavor(), node("n", 4), *team("a", 4)], blocker, queued_gang("large", "a", 4))
        await asyncio.sleep(10)
        assert await reserved(sim) == 4
        await sim.client.apply(cluster_queue("a", 3))
        await submit(sim, pod("small-0"))
        await asyncio.sleep(100)
        assert await reserved(sim) == 0
        assert "small" in await running(sim)


@pytest.mark.parametrize(("weight", "shares"), [(1, {"a": 6, "b": 6}), (2, {"a": 8, "b": 4})])
@simulated
async def test_fair_sharing_divides_what_is_lent_by_weight(weight, shares):
    async with cluster(fair=True) as sim:
        teams = [
            *team("a", 0, cohortName="all", fairSharing={"weight": weight}),
            *team("b", 0, cohortName="all"),
        ]
        await submit(
            sim,
            [flavor(), LARGE, *teams],
            [queued(pod(f"{name}-{n}"), name) for name in "ab" for n in range(12)],
        )
        await submit(sim, kueue("Cohort", "all", spec={"resourceGroups": quota(12)}))
        assert await running(sim) == shares


@pytest.mark.parametrize(("half_life", "next_up"), [(None, "a"), ("1h", "b"), ("2s", "a")])
@simulated
async def test_whoever_has_used_less_lately_borrows_first_and_old_use_fades(half_life, next_up):
    async with cluster(fair=True, quota={"usageHalfLife": half_life}) as sim:
        await submit(
            sim, [kueue("Cohort", "all", spec={"resourceGroups": quota(1)}), *cohort_of({}, a=0, b=0, c=0)]
        )
        for name, time in (("a", "100s"), ("b", "10s"), ("c", "20s")):
            await submit(sim, queued(pod(f"past-{name}", run_for=time), name))
        await asyncio.sleep(110)
        await submit(sim, queued(pod("a-0"), "a"), queued(pod("b-0"), "b"))
        await asyncio.sleep(20)
        assert await running(sim) == {next_up: 1}


@simulated
async def test_the_local_queues_of_one_queue_can_take_turns_by_their_use():
    async with cluster() as sim:
        by_use = team("a", 1, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})
        await submit(sim, [flavor(), LARGE, *by_use, kueue("LocalQueue", "b", spec={"clusterQueue": "a"})])
        await submit(
            sim, queued(pod("past", run_for="10s"), "a"), queued(pod("a-0"), "a"), queued(pod("b-0"), "b")
        )
        await asyncio.sleep(10)
        assert await running(sim) == {"b": 1}


@pytest.mark.parametrize(("disabled", "admitted"), [("*", 1), ("QuotaTurns", 1), ("Quota QuotaTurns", 2)])
@simulated
async def test_a_profile_turns_quota_off_only_by_naming_it(disabled, admitted):
    plugins = {
        "disabled": [{"name": name} for name in disabled.split()],
        "enabled": [{"name": name} for name in ("PrioritySort", "NodeResourcesFit", "DefaultBinder")],
    }
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"plugins": {"multiPoint": plugins}}],
    }
    async with cluster(scheduling={"configuration": configuration}) as sim:
        await submit(
            sim, [flavor(), LARGE, *team("a", 1)], [queued(pod(f"a-{index}"), "a") for index in range(2)]
        )
        assert await running(sim) == {"a": admitted}
        await submit(sim, queued(pod("b-0"), "b"), team("b", 1))
        assert await running(sim) == {"a": admitted, "b": 1}
