"""A node is one slot and a pod fills it, unless a test says otherwise."""

import asyncio
from collections import Counter

import pytest

from muster.autoscaler.marks import LEAVING, STARTING, has_taint
from muster.cli.fault import parse_fault
from muster.inputs.cluster_config import RACK, parse_config
from muster.plugins import Wake
from muster_core.model import resources
from muster_core.model.errors import BadInput
from muster_core.model.node import ZONE
from muster_core.rpc import operations
from tests.queues import cluster_queue, flavor, queued, team
from tests.scheduler.framework.test_equivalence import NEEDS, OnlyWhereItSays
from tests.scheduler.framework.test_plugins import enabling
from tests.support import GPU, bound, gang, pod, simulated, simulation, sleep_until


def pool(name="gpu", count=0, gpus=1, autoscale=(), **more):
    scale = {"max": 10, "startupTakes": "60s", "idleFor": "100s"} | dict(autoscale)
    return {"name": name, "count": count, "resources": {GPU: gpus}, "autoscale": scale} | more


def cluster(*pools, seed=0, **settings):
    lifecycle = {"heartbeatInterval": "100s", "gracePeriod": "1000s"}
    return simulation(seed, nodePools=list(pools), nodeLifecycle=lifecycle, **settings)


async def nodes(sim):
    return {one["metadata"]["name"]: one for one in await sim.client.list(resources.NODES)}


async def labels_of(sim, key):
    return Counter(one["metadata"]["labels"][key] for one in (await nodes(sim)).values())


@simulated
async def test_a_gang_gets_exactly_its_nodes_at_once_and_gives_them_back():
    async with cluster(pool()) as sim:
        await sim.client.create(*gang("g", 3, run_for="50s"))
        sizes = set()
        for time_s in range(1, 20):
            await sleep_until(time_s / 10)
            sizes.add(len(await nodes(sim)))
        assert sizes == {0, 3}
        await sleep_until(59)
        assert not await bound(sim)
        await sleep_until(65)
        assert (len(await nodes(sim)), len(await bound(sim))) == (3, 3)
        await sleep_until(205)
        assert len(await nodes(sim)) == 3
        await sleep_until(220)
        assert not await nodes(sim)


@simulated
async def test_a_gang_beyond_the_maximum_gets_no_node_and_holds_up_no_other():
    async with cluster(pool(autoscale={"max": 4})) as sim:
        await sim.client.create(*gang("big", 5))
        await sleep_until(90)
        assert not await nodes(sim)
        await sim.client.create(*gang("small", 2))
        await sleep_until(160)
        assert (len(await nodes(sim)), set(await bound(sim))) == (2, {"small-0", "small-1"})


@simulated
async def test_a_gang_that_waits_for_quota_gets_no_node_until_it_has_the_quota():
    async with cluster(pool()) as sim:
        await sim.client.create(flavor(), *team("a", 2), *(queued(one, "a") for one in gang("g", 3)))
        await sleep_until(90)
        assert not await nodes(sim)
        more = {"spec": cluster_queue("a", 3)["spec"]}
        await sim.client.try_write([operations.patch(resources.CLUSTER_QUEUES, "a", more)])
        await sleep_until(160)
        assert len(await nodes(sim)) == len(await bound(sim)) == 3


@simulated
async def test_gangs_that_share_a_quota_get_only_the_nodes_that_it_lets_them_use_together():
    async with cluster(pool()) as sim:
        gangs = [queued(one, "a") for name in "xyz" for one in gang(name, 2)]
        await sim.client.create(flavor(), *team("a", 5), *gangs)
        await sleep_until(90)
        assert len(await nodes(sim)) == len(await bound(sim)) == 4


@simulated
async def test_claims_get_nodes_whose_devices_are_yet_to_be_published():
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}
    template = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": "gpu"},
        "spec": {"spec": {"devices": {"requests": [request]}}},
    }
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    async with cluster(pool(gpus=2, devices={})) as sim:
        await sim.client.create(template, *gang("g", 5, gpus=0, resourceClaims=claims))
        await sleep_until(70)
        assert (len(await nodes(sim)), len(await bound(sim))) == (3, 5)


@simulated
async def test_nodes_wait_for_the_last_of_their_gang_however_long_they_idle():
    async with cluster(pool(autoscale={"max": 4, "startupJitter": "1000s", "idleFor": "10s"})) as sim:
        await sim.client.create(*gang("g", 4))
        await sleep_until(2)
        first = {name: one["metadata"]["uid"] for name, one in (await nodes(sim)).items()}
        waited_s = 0
        while not await bound(sim):
            waited_s += 5 * any(not has_taint(one, STARTING) for one in (await nodes(sim)).values())
            await asyncio.sleep(5)
        assert waited_s > 100 and len(first) == len(await bound(sim)) == 4
        assert {name: one["metadata"]["uid"] for name, one in (await nodes(sim)).items()} == first


@simulated
async def test_a_node_that_fails_to_start_is_replaced_and_the_others_stay():
    async with cluster(pool(autoscale={"max": 6, "startupFailureRate": 0.5, "idleFor": "10s"})) as sim:
        await sim.client.create(*gang("g", 6))
        asked, started = set(), set()
        while not await bound(sim):
            for one in (await nodes(sim)).values():
                (asked if has_taint(one, STARTING) else started).add(one["metadata"]["uid"])
            await asyncio.sleep(10)
        assert len(asked) > 6 and started
        assert started <= {one["metadata"]["uid"] for one in (await nodes(sim)).values()}


@simulated
async def test_small_pods_share_new_nodes_and_later_rounds_add_no_more():
    async with cluster(pool(gpus=8)) as sim:
        await sim.client.create(*gang("small", 12), *gang("large", 2, gpus=8))
        for index in range(5):
            await asyncio.sleep(5)
            await sim.client.create(pod(f"hopeless-{index}", gpus=9))
        await sleep_until(50)
        assert len(await nodes(sim)) == 4


@simulated
async def test_free_room_is_used_first_and_a_pod_that_tolerates_everything_waits_for_the_start():
    async with cluster(pool(count=2)) as sim:
        await sim.client.create(*gang("g", 3, tolerations=[{"operator": "Exists"}]))
        await sleep_until(55)
        assert (len(await nodes(sim)), await bound(sim)) == (3, {})
        await sleep_until(65)
        assert len(await bound(sim)) == 3


@pytest.mark.parametrize(("size", "most", "added"), [(2, 10, 2), (3, 10, 3), (3, 4, 0), (5, 10, 0)])
@simulated
async def test_a_gang_that_needs_one_rack_gets_nodes_in_one_rack(size, most, added):
    async with cluster(pool(count=2, nodesPerRack=4, autoscale={"max": most})) as sim:
        await sim.client.create(pod("a"), pod("b"), *gang("g", size, topology=RACK))
        await sleep_until(70)
        assert len(await nodes(sim)) == 2 + added == len(await bound(sim))
        assert sorted((await labels_of(sim, RACK)).values()) == {2: [4], 3: [2, 3], 0: [2]}[added]


@simulated
async def test_a_gang_that_prefers_one_rack_gets_a_new_one_and_not_the_gaps():
    async with cluster(pool(count=2, nodesPerRack=4)) as sim:
        wish = {"annotations": {"muster/preferred-topology": RACK}}
        await sim.client.create(pod("a"), pod("b"), *gang("g", 4, group_spec=wish))
        await sleep_until(5)
        assert sorted((await labels_of(sim, RACK)).values()) == [2, 4]


@simulated
async def test_zones_fill_evenly_unless_a_gang_names_one():
    async with cluster(pool(zones=["a", "b"], autoscale={"max": 11})) as sim:
        await sim.client.create(*gang("any", 4))
        await sleep_until(5)
        assert await labels_of(sim, ZONE) == {"a": 2, "b": 2}
        await sleep_until(70)
        await sim.client.create(*gang("b", 7, nodeSelector={ZONE: "b"}))
        await sleep_until(140)
        assert (await labels_of(sim, ZONE), len(await bound(sim))) == ({"a": 2, "b": 9}, 11)


@simulated
async def test_the_cheapest_pool_grows_and_a_gang_may_span_pools():
    pools = pool("dear", gpus=8, pricePerHour=30), pool("cheap", gpus=2, pricePerHour=5)
    async with cluster(*pools) as sim:
        await sim.client.create(*gang("a", 4))
        await sleep_until(70)
        assert await labels_of(sim, "muster/pool") == {"cheap": 2}
        group, head, worker = gang("b", 2, gpus=2)
        for member, name in ((head, "cheap"), (worker, "dear")):
            member["spec"]["nodeSelector"] = {"muster/pool": name}
        await sim.client.create(group, head, worker)
        await sleep_until(140)
        assert (await labels_of(sim, "muster/pool"), len(await bound(sim))) == ({"cheap": 3, "dear": 1}, 6)


@simulated
async def test_work_that_preemption_serves_gets_no_node_but_its_victims_successor_does():
    async with cluster(pool(count=1)) as sim:
        await sim.client.create(pod("low", stop_takes="20s"))
        await sleep_until(2)
        await sim.client.create(pod("high", priority=10))
        await sleep_until(40)
        assert (len(await nodes(sim)), list(await bound(sim))) == (1, ["high"])
        await sim.client.create(pod("low-again"))
        await sleep_until(45)
        assert len(await nodes(sim)) == 2


@simulated
async def test_an_elastic_gang_takes_what_the_pool_allows():
    async with cluster(pool(autoscale={"max": 4})) as sim:
        await sim.client.create(*gang("g", 6, min_count=2))
        await sleep_until(70)
        assert len(await nodes(sim)) == len(await bound(sim)) == 4


@simulated
async def test_under_fifo_nothing_is_added_for_work_behind_a_gang_that_cannot_start():
    async with cluster(pool(autoscale={"max": 4}), queue={"order": "fifo"}) as sim:
        await sim.client.create(*gang("big", 5))
        await sleep_until(2)
        await sim.client.create(pod("behind"))
        await sleep_until(30)
        assert not await nodes(sim)


@simulated
async def test_daemons_take_their_share_of_a_new_node_and_do_not_keep_it():
    template = pod("", gpus=0, cpu=4, labels={"app": "agent"})
    spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    daemons = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec}
    async with cluster(pool()) as sim:
        await sim.client.create(daemons, pod("too-large", cpu=30))
        await sleep_until(2)
        assert not await nodes(sim)
        await sim.client.try_write([operations.delete(resources.PODS, "default/too-large")])
        await sim.client.create(pod("fits", cpu=28, run_for="10s"))
        await sleep_until(68)
        assert (len(await nodes(sim)), len(await bound(sim, "agent")), len(await bound(sim))) == (1, 1, 2)
        await sleep_until(190)
        assert not await nodes(sim)


@simulated
async def test_the_minimum_is_reached_and_kept_and_so_is_a_node_that_is_marked_to_stay():
    async with cluster(pool("low", autoscale={"min": 2}), pool("high", count=5, autoscale={"min": 1})) as sim:
        stay = {"metadata": {"annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}}}
        await sim.client.try_write(operations.patch(resources.NODES, f"high-{n}", stay) for n in (0, 1))
        await sim.client.try_write([operations.delete(resources.NODES, "low-0")])
        await sleep_until(400)
        assert set(await nodes(sim)) == {"low-0", "low-1", "high-0", "high-1"}


@simulated
async def test_a_pod_that_binds_just_before_the_taint_saves_its_node():
    async with cluster(pool(count=1)) as sim:
        await sleep_until(99)
        await sim.faults.inject(parse_fault("delay", ["source=controllers", "target=apiserver", "delay=3s"]))
        await sleep_until(101.5)  # The taint is on its way.
        await sim.client.create(pod("late"))
        await sleep_until(105)
        assert has_taint((await nodes(sim))["gpu-0"], LEAVING) and await bound(sim) == {"late": "gpu-0"}
        await sleep_until(300)
        assert not has_taint((await nodes(sim))["gpu-0"], LEAVING)


@simulated
async def test_a_removal_is_refused_once_the_node_has_lost_its_taint():
    async with cluster(pool(count=1)) as sim:
        await sleep_until(99)
        await sim.faults.inject(parse_fault("delay", ["source=controllers", "target=apiserver", "delay=3s"]))
        while not has_taint((await nodes(sim))["gpu-0"], LEAVING):
            await asyncio.sleep(0.1)
        await sim.client.patch(resources.NODES, "gpu-0", {"spec": {"taints": None}})
        await sim.client.create(pod("late"))
        await sleep_until(300)
        assert await bound(sim) == {"late": "gpu-0"}


@simulated
async def test_a_restart_neither_repeats_an_order_nor_forgets_it():
    async with cluster(pool()) as sim:
        await sim.client.create(*gang("g", 3))
        await sleep_until(30)
        await sim.restart("controllers")
        await sleep_until(65)
        assert len(await nodes(sim)) == len(await bound(sim)) == 3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pool(autoscale={"min": 11}), "autoscale.min: invalid value 11: more than max, 10"),
        (pool(count=11), "count: invalid value 11: more than autoscale.max"),
        (pool(autoscale={"startupFailureRate": 1}), "startupFailureRate"),
        (pool(autoscale={"idleFor": "-1s"}), "idleFor"),
        (pool(pricePerHour=-3), "pricePerHour"),
        (pool(labels={"muster/pool": "other"}), "finds its nodes by this label"),
        ({"name": "gpu", "autoscale": {}}, "max"),
    ],
)
def test_wrong_settings_are_named(given, message):
    with pytest.raises(BadInput, match=message):
        parse_config({"nodePools": [given]}, "test")


class WakesOnRoom(OnlyWhereItSays):
    wake_on = Wake.ROOM


@simulated
async def test_a_pod_gets_a_node_although_a_plugin_keeps_an_older_one_of_its_shape_off_every_pool():
    plugin = enabling(f"{__name__}:WakesOnRoom")
    async with cluster(pool(labels={"is": "b"}), scheduling=plugin) as sim:
        await sim.client.create(*(pod(name, annotations={NEEDS: name}) for name in "ab"))
        await sleep_until(90)
        assert list(await bound(sim)) == ["b"]
