"""Pods with ResourceClaims in a whole cluster: gangs, templates, release and preemption."""

import asyncio

import pytest

from muster.client.manifests import apply_items, items_of
from muster.controllers.devices.claims import UNUSED_FOR_S
from muster.experiments.scenario.loading import load_scenario
from muster.experiments.scenario.runner import simulate
from muster.inputs.cluster_config import parse_config
from muster_core.model.errors import ApiError, BadInput
from muster_core.model.resources import (
    CLAIM_TEMPLATES,
    DEVICE_CLASSES,
    NODES,
    PODS,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
)
from tests.devices import (
    DRIVER,
    allocated,
    claim,
    claiming,
    device_class,
    from_template,
    naming,
    node_with,
    resource_slice,
    template,
    wish,
)
from tests.scheduler.bench import Workbench
from tests.support import GPU, ROOT, bound, condition, gang, node, phases, pod, pods, simulated, simulation

ONE = from_template("one")
BOTH_BINDERS = pytest.mark.parametrize("gates", [{"AtomicGangBind": True}, {"AtomicGangBind": False}])


async def set_up(sim, **nodes):
    objects = [one for name, count in nodes.items() for one in node_with(name, count)]
    await sim.client.create(device_class(), template("one"), *objects)


async def why(sim, name):
    return condition((await pods(sim))[name], "PodScheduled")["message"]


@BOTH_BINDERS
@simulated
async def test_a_claim_that_members_share_is_allocated_once_and_keeps_them_together(gates):
    async with simulation(featureGates=gates) as sim:
        await set_up(sim, m=2, n=2)
        await sim.client.create(claim("common"), *gang("g", 2, cpu=8, **naming("common")))
        await asyncio.sleep(5)
        [home] = set((await bound(sim)).values())
        [stored] = await sim.client.list(RESOURCE_CLAIMS)
        assert await allocated(sim) == {"g-0": [f"{home}/gpu-0"]}
        assert [consumer["name"] for consumer in stored["status"]["reservedFor"]] == ["g-0", "g-1"]


@simulated
async def test_a_shared_claim_goes_where_the_whole_gang_has_room():
    async with simulation() as sim:
        await sim.client.create(device_class(), *node_with("m", 1, cpu=100), *node_with("n", 1, cpu=120))
        await sim.client.create(pod("filler", 0, cpu=20, nodeName="n"), pod("other", 0, cpu=1, nodeName="m"))
        await sim.client.create(claim("common"), *gang("g", 2, cpu=50, **naming("common")))
        await asyncio.sleep(5)
        assert await bound(sim, "g") == {"g-0": "n", "g-1": "n"}


@BOTH_BINDERS
@simulated
async def test_a_gang_that_lacks_one_device_holds_none(gates):
    async with simulation(featureGates=gates) as sim:
        await set_up(sim, m=2, n=1)
        await sim.client.create(*gang("g", 4, **ONE))
        await asyncio.sleep(5)
        assert (await bound(sim), await allocated(sim)) == ({}, {})
        assert "3 scheduled, 1 remaining. It cannot fit" in await why(sim, "g-0")
        await sim.client.create(pod("lone", **ONE))
        await asyncio.sleep(1)
        assert list(await bound(sim)) == list(await allocated(sim)) == ["lone"]
        await sim.client.create(*node_with("o", 2))
        await asyncio.sleep(5)
        assert len({name for names in (await allocated(sim)).values() for name in names}) == 5


@simulated
async def test_devices_pass_from_pod_to_pod_and_no_claim_is_left():
    async with simulation() as sim:
        await set_up(sim, n=1)
        await sim.client.create(*(pod(name, run_for="10s", **ONE) for name in "abc"), pod("last", **ONE))
        await asyncio.sleep(33)
        assert await phases(sim) == dict.fromkeys("abc", "Succeeded") | {"last": "Running"}
        assert await allocated(sim) == {"last": ["n/gpu-0"]}
        await sim.client.delete(PODS, "default/last")
        await asyncio.sleep(2)
        assert await sim.client.list(RESOURCE_CLAIMS) == []


@simulated
async def test_a_named_claim_outlives_its_pods_but_not_with_its_devices():
    async with simulation() as sim:
        await set_up(sim, n=1)
        await sim.client.create(
            claim("common"), *(pod(f"p{n}", run_for=f"{n}0s", **naming("common")) for n in (1, 2))
        )
        await asyncio.sleep(15)
        assert await allocated(sim) == {"p2": ["n/gpu-0"]}
        await asyncio.sleep(10)
        [stored] = await sim.client.list(RESOURCE_CLAIMS)
        assert (stored["status"], stored["metadata"].get("finalizers")) == ({}, None)


@simulated
async def test_a_deleted_claim_keeps_its_devices_while_its_pod_runs():
    async with simulation() as sim:
        await set_up(sim, n=1)
        await sim.client.create(*claiming("a", run_for="10s"), pod("b", **ONE))
        await asyncio.sleep(1)
        await sim.client.delete(RESOURCE_CLAIMS, "default/a")
        await asyncio.sleep(5)
        assert await allocated(sim) == {"a": ["n/gpu-0"]}
        await asyncio.sleep(10)
        assert len(await sim.client.list(RESOURCE_CLAIMS)) == 1
        assert await allocated(sim) == {"b": ["n/gpu-0"]}


@pytest.mark.parametrize("late", ["template", "claim", "class", "slice"])
@simulated
async def test_a_pod_says_what_is_missing_and_starts_when_that_comes(late):
    objects = {
        "template": template("one"),
        "claim": claim("c"),
        "class": device_class(),
        "slice": resource_slice("n", 2),
    }
    said = {
        "template": 'ResourceClaimTemplate "one", which must exist in namespace "default"',
        "claim": 'resourceclaim "c" not found',
        "class": f"device class {DRIVER} does not exist",
        "slice": "1 cannot allocate all claims",
    }
    async with simulation(queue={"flushAfter": 0}, scheduling={"reserveAfter": None}) as sim:
        both = ONE["resourceClaims"] + naming("c")["resourceClaims"]
        missing = objects.pop(late)
        await sim.client.create(node("n"), *objects.values(), pod("p", 0, resourceClaims=both))
        await asyncio.sleep(20)
        assert said[late] in await why(sim, "p")
        await sim.client.create(missing)
        await asyncio.sleep(2)
        assert await bound(sim) == {"p": "n"}


@BOTH_BINDERS
@simulated
async def test_a_gang_evicts_just_enough_for_its_devices_and_nobody_takes_them_meanwhile(gates):
    async with simulation(featureGates=gates) as sim:
        await set_up(sim, m=2, n=2)
        await sim.client.create(*(pod(f"low-{n}", stop_takes=f"{5 * n + 1}s", **ONE) for n in range(4)))
        await asyncio.sleep(2)
        await sim.client.create(
            *gang("g", 3, priority=10, **ONE), *(pod(f"next-{n}", **ONE) for n in range(3))
        )
        await asyncio.sleep(30)
        assert sorted(name[:-2] for name in await bound(sim)) == ["g", "g", "g", "low"]
        assert len(await pods(sim, "next")) == 3


@simulated
async def test_a_preemptor_need_not_wait_for_the_controller_to_release_its_victims_devices():
    async with simulation(controllers={"disabled": ["resourceclaim"]}) as sim:
        await set_up(sim, n=2)
        await sim.client.create(*claiming("a"), *claiming("b"))
        await asyncio.sleep(2)
        await sim.client.create(*claiming("urgent", priority=10))
        await asyncio.sleep(5)
        assert len(await pods(sim)) == 2
        assert sorted(await allocated(sim)) == sorted(await bound(sim)) in (["a", "urgent"], ["b", "urgent"])


@simulated
async def test_a_large_gang_is_not_starved_of_devices_by_small_pods():
    async with simulation(scheduling={"reserveAfter": "5s"}) as sim:
        await set_up(sim, n=4)
        for index in range(12):
            await sim.client.create(pod(f"small-{index}", run_for="40s", **ONE))
            if index == 3:
                await sim.client.create(*gang("g", 4, **ONE))
            await asyncio.sleep(10)
        assert len(await bound(sim, "g")) == 4


@simulated
async def test_a_plan_falls_if_another_writer_allocates_its_device():
    async with simulation() as sim:
        await set_up(sim, n=1)
        await sim.client.create(claim("rival"))
        server = sim.component("apiserver")
        result = {"request": "r0", "driver": DRIVER, "pool": "n", "device": "gpu-0"}

        def take_the_device(writer, verb, resource, key):
            if verb == "commit":
                status = {"allocation": {"devices": {"results": [result]}}}
                server.registry.patch(RESOURCE_CLAIMS, "default/rival", {"status": status})

        server.intercept = take_the_device
        await sim.client.create(*claiming("a"))
        await asyncio.sleep(5)
        assert (await bound(sim), await allocated(sim)) == ({}, {"rival": ["n/gpu-0"]})


@simulated
async def test_devices_that_were_claimed_for_a_pod_that_never_gets_a_turn_are_given_back():
    async with simulation() as sim:
        await set_up(sim, n=1)
        await sim.client.create(*claiming("a", schedulingGates=[{"name": "never"}]))
        result = {"request": "r0", "driver": DRIVER, "pool": "n", "device": "gpu-0"}
        consumer = {"resource": "pods", "name": "a", "uid": (await pods(sim))["a"]["metadata"]["uid"]}
        status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [consumer]}
        metadata = {"finalizers": ["resource.kubernetes.io/delete-protection"]}
        await sim.client.patch(RESOURCE_CLAIMS, "default/a", {"metadata": metadata, "status": status})
        await asyncio.sleep(UNUSED_FOR_S - 5)
        assert await allocated(sim) == {"a": ["n/gpu-0"]}
        await asyncio.sleep(10)
        assert await allocated(sim) == {}


@simulated
async def test_a_pool_publishes_its_gpus_as_devices_for_as_long_as_its_nodes_exist():
    devices = {"shared": True, "attributes": {"model": "H100"}, "capacity": {"memory": "80Gi"}}
    pool = {"name": "gpu", "count": 2, "resources": {GPU: 1}, "devices": devices}
    half = {"deviceClassName": "gpu.nvidia.com", "capacity": {"requests": {"share": "500m"}}}
    whole = wish(1, 'device.attributes["gpu.nvidia.com"].model == "H100"', device_class="gpu.nvidia.com")
    async with simulation(nodePools=[pool]) as sim:
        await sim.client.create(
            *claiming("a", half), *claiming("b", half), *claiming("c", whole), pod("plain")
        )
        await asyncio.sleep(5)
        held = await allocated(sim)
        assert held["a"] == held["b"] != held["c"]
        assert f"2 Insufficient {GPU}" in await why(sim, "plain")
        await sim.client.delete(NODES, "gpu-0")
        await asyncio.sleep(2)
        assert [one["spec"]["nodeName"] for one in await sim.client.list(RESOURCE_SLICES)] == ["gpu-1"]


@pytest.mark.parametrize(
    ("pool", "said"),
    [
        ({"devices": {}}, "needs 1 to 128 GPUs"),
        ({"resources": {GPU: 8}, "devices": {"driver": "no name"}}, "devices.driver"),
        ({"resources": {GPU: 8}, "devices": {"attributes": {"a-b": 1}}}, "C identifier"),
        ({"resources": {GPU: 8}, "devices": {"capacity": {"memory": "much"}}}, "expected a quantity"),
        ({"resources": {GPU: 8}, "devices": {"share": True}}, "shared"),
    ],
)
def test_a_pool_with_bad_devices_is_refused(pool, said):
    with pytest.raises(BadInput, match=said):
        parse_config({"nodePools": [{"name": "p"} | pool]}, "test")


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (claim("c", {"count": 1}), "deviceClassName: Required"),
        (claim("c", wish(-1)), "count: Invalid value"),
        (claim("c", wish(allocationMode="All")), "must not be specified"),
        (claim("c", constraints=[{"matchAttribute": "numa"}]), "must include a domain"),
        (claim("c", constraints=[{"matchAttribute": "a/b", "requests": ["r9"]}]), "name of a request"),
        (template("t", []), "exactly one of"),
        (resource_slice("n", 1, nodeName="n", allNodes=True), "exactly one of"),
        (resource_slice("n", 129), "at most 128"),
    ],
)
@simulated
async def test_a_malformed_object_is_refused(manifest, said):
    async with simulation() as sim:
        with pytest.raises(ApiError, match=said):
            await sim.client.create(manifest)


@simulated
async def test_what_a_claim_asks_for_cannot_change():
    async with simulation() as sim:
        await sim.client.create(template("one"))
        with pytest.raises(ApiError, match="immutable"):
            await sim.client.patch(CLAIM_TEMPLATES, "default/one", {"spec": template("one", wish(2))["spec"]})


def test_the_example_leaves_whole_gpus_for_a_gang_by_packing_shares():
    result = simulate(load_scenario(ROOT / "examples/devices/scenario.yaml"))
    assert result.ok
    assert result.verdict.counts["device allocations"] == 14


@simulated
async def test_the_pods_of_a_dump_keep_their_devices_and_give_them_back_when_they_end():
    async with simulation() as old:
        await set_up(old, n=2)
        await old.client.create(pod("a", **ONE), *claiming("b"))
        await asyncio.sleep(2)
        kinds = (NODES, PODS, DEVICE_CLASSES, RESOURCE_SLICES, CLAIM_TEMPLATES, RESOURCE_CLAIMS)
        dump, before = [one for kind in kinds for one in await old.client.list(kind)], await allocated(old)
    async with simulation(seed=1) as sim:
        await apply_items(sim.client, items_of(dump, "dump"))
        await sim.client.create(pod("c", **ONE), pod("d", **ONE))
        await asyncio.sleep(5)
        assert await allocated(sim) == before
        assert len(before) == 2
        for name in "ab":
            await sim.client.delete(PODS, f"default/{name}")
        await asyncio.sleep(5)
        assert sorted(await allocated(sim)) == ["c", "d"]


@simulated
async def test_a_gang_keeps_its_devices_while_its_volumes_are_provisioned():
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    scratch = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}]
    async with simulation(volumes={"provisionTakes": "20s"}) as sim:
        await set_up(sim, n=2)
        await sim.client.create(*gang("g", 2, volumes=scratch, **ONE))
        await asyncio.sleep(5)
        await sim.client.create(pod("later", **ONE))
        await asyncio.sleep(5)
        assert (await bound(sim), sorted(await allocated(sim))) == ({}, ["g-0", "g-1"])
        await asyncio.sleep(20)
        assert sorted(await bound(sim)) == sorted(await allocated(sim)) == ["g-0", "g-1"]


@pytest.mark.parametrize("member", [0, 1])
@simulated
async def test_a_gang_is_woken_when_someone_else_allocates_any_members_claim(member):
    async with simulation() as sim:
        await set_up(sim, n=1)
        await sim.client.create(*gang("g", 2, **ONE))
        await asyncio.sleep(100)
        found = sorted(await sim.client.list(RESOURCE_CLAIMS), key=lambda one: one["metadata"]["name"])[
            member
        ]
        request = found["spec"]["devices"]["requests"][0]["name"]
        results = [{"request": request, "driver": DRIVER, "pool": "elsewhere", "device": "x"}]
        status = {"allocation": {"devices": {"results": results}}}
        await sim.client.patch(RESOURCE_CLAIMS, f"default/{found['metadata']['name']}", {"status": status})
        await asyncio.sleep(5)
        assert await bound(sim) == {"g-0": "n", "g-1": "n"}


def test_a_device_stays_taken_while_its_claim_has_the_finalizer_and_not_yet_the_allocation():
    first, second = (claim(name) for name in "ab")
    first["metadata"]["uid"] = "a-claim"
    waiting = [pod(name, **naming(name)) for name in "ab"]
    bench = Workbench(device_class(), *node_with("n", 2), first, second, *waiting)

    def device_of(outcome):
        [result] = outcome.plan.claims[0].patch["status"]["allocation"]["devices"]["results"]
        return result["device"]

    planned = bench.attempt_pod("a")
    first["metadata"] |= planned.plan.claims[0].patch["metadata"]
    bench.add(first)
    assert (device_of(planned), device_of(bench.attempt_pod("b"))) == ("gpu-0", "gpu-1")
