"""Topology, mixed gangs and composites."""

import asyncio
from collections import Counter

import pytest

from muster.inputs.documents import load_documents
from muster_core.model import resources
from scheduler.placement.search import Search
from tests.scheduler.bench import Workbench, placed
from tests.support import (
    bound,
    condition,
    gang,
    node,
    pod,
    pod_group,
    pods,
    shared_data,
    simulated,
    simulation,
)

BLOCK, RACK = "cortex/topology-block", "cortex/topology-rack"
HOSTNAME = "kubernetes.io/hostname"


def racks(layout):
    """{"block/rack": [GPUs of each node]}. A node is called <block>-<rack>-<index>."""
    return [
        node(
            f"{path.replace('/', '-')}-{index}",
            gpus,
            labels=dict(zip((BLOCK, RACK), path.split("/"), strict=True)),
        )
        for path, sizes in layout.items()
        for index, gpus in enumerate(sizes)
    ]


def by_rack(decision):
    return dict(Counter(name.rpartition("-")[0] for name in placed(decision).values()))


def preferring(level, size):
    return [pod_group("g", size, annotations={"muster/preferred-topology": level}), *gang("g", size)[1:]]


def composite(name, minimum, topology=None, parent=None):
    spec = {
        "workloadRef": {"workloadName": "w", "templateName": "t"},
        "schedulingPolicy": {"gang": {"minGroupCount": minimum}},
    }
    if topology:
        spec["schedulingConstraints"] = {"topology": [{"key": topology}]}
    if parent:
        spec["parentCompositePodGroupName"] = parent
    return {
        "apiVersion": "scheduling.k8s.io/v1alpha3",
        "kind": "CompositePodGroup",
        "metadata": {"name": name},
        "spec": spec,
    }


def child(name, size, parent="job", **options):
    links = {"parentCompositePodGroupName": parent, "workloadRef": {"workloadName": "w", "templateName": "t"}}
    return gang(name, size, group_spec=links, **options)


@pytest.mark.parametrize("nodes", [(53, 31), (31, 53)])
@pytest.mark.parametrize("members", [(30, 50), (50, 30)])
def test_t1_a_mixed_gang_is_placed_in_every_order(nodes, members):
    bench = Workbench(
        *(node(f"has-{cpu}", cpu=cpu) for cpu in nodes),
        pod_group("g", 2),
        *(pod(f"g{index}-{cpu}", 0, cpu=cpu, group="g") for index, cpu in enumerate(members)),
    )
    found = {name[3:]: at for name, at in placed(bench.attempt_group("g")).items()}
    assert found == {"30": "has-31", "50": "has-53"}


@simulated
async def test_t2_a_missing_label_is_named_and_then_mended():
    async with simulation() as sim:
        await sim.client.create(node("n1", labels={"rack": "a"}), node("n2"), *gang("g", 2, topology="rack"))
        await asyncio.sleep(2)
        assert await bound(sim) == {}
        message = condition((await pods(sim))["g-0"], "PodScheduled")["message"]
        assert '1 node(s) lacked the topology label "rack"' in message
        assert "closest domain, rack=a" in message
        await sim.client.patch(resources.NODES, "n2", {"metadata": {"labels": {"rack": "a"}}})
        await asyncio.sleep(1)
        assert sorted((await bound(sim)).values()) == ["n1", "n2"]


@simulated
async def test_the_cortex_sample_lands_in_rack_2():
    files = [shared_data("cortex/nodes.yaml"), shared_data("cortex/podgroupset.yaml")]
    async with simulation() as sim:
        await sim.client.create(*(manifest for path in files for manifest in load_documents(path)))
        await asyncio.sleep(5)
        nodes = (await bound(sim)).values()
        assert len(nodes) == 3
        assert all("rack-2" in name for name in nodes)


def test_a_key_that_no_node_carries_is_named():
    status = Workbench(node("n"), *gang("g", 1, topology="example.com/row")).attempt_group("g").status
    assert 'no node carries the topology label "example.com/row"' in status.message
    plan = Workbench(node("n"), *preferring("example.com/row", 1)).attempt_group("g").plan
    assert plan.note == 'no node carries the preferred topology label "example.com/row"'


def test_the_tightest_domain_wins():
    bench = Workbench(
        *racks({"a/big": [4, 4], "a/snug": [2, 1], "a/small": [2]}), *gang("g", 3, topology=RACK)
    )
    assert by_rack(bench.attempt_group("g")) == {"a-snug": 3}


def test_a_domain_for_all_members_beats_one_for_the_minimum():
    bench = Workbench(*racks({"a/two": [2], "a/five": [5]}), *gang("g", 4, min_count=2, topology=RACK))
    assert by_rack(bench.attempt_group("g")) == {"a-five": 4}


def test_equal_rack_names_in_two_blocks_are_two_racks():
    bench = Workbench(*racks({"a/r": [1], "b/r": [1]}), *gang("g", 2, topology=RACK))
    assert "It cannot fit" in bench.attempt_group("g").status.message


def test_bound_members_pin_the_domain():
    running = pod("g-running", group="g", nodeName="a-roomy-0")
    bench = Workbench(
        *racks({"a/tight": [1], "a/roomy": [8]}), running, *gang("g", 1, min_count=2, topology=RACK)
    )
    assert by_rack(bench.attempt_group("g")) == {"a-roomy": 1}


@pytest.mark.parametrize(
    ("level", "size", "expected"),
    [
        ("true", 3, {"b-y": 3}),  # one node
        (RACK, 2, {"a-y": 2}),
        (RACK, 4, {"a-x": 4}),
        (RACK, 6, {"a-x": 4, "a-y": 2}),  # the tighter block, and two of its three racks
    ],
)
def test_preferred_topology_takes_the_narrowest_level_and_few_domains(level, size, expected):
    layout = {"a/x": [2, 2], "a/y": [1, 1], "a/z": [1], "b/x": [2, 2, 1], "b/y": [3]}
    found = by_rack(Workbench(*racks(layout), *preferring(level, size)).attempt_group("g"))
    assert found == expected


def test_kueue_slices_each_stay_in_one_rack():
    annotations = {
        "kueue.x-k8s.io/podset-required-topology": BLOCK,
        "kueue.x-k8s.io/podset-slice-required-topology": RACK,
        "kueue.x-k8s.io/podset-slice-size": "2",
    }
    layout = {"a/x": [3], "a/y": [1], "b/x": [1, 1, 1], "b/y": [1, 1]}
    decision = Workbench(*racks(layout), *gang("g", 4, annotations=annotations)).attempt_group("g")
    assert by_rack(decision) == {"b-x": 2, "b-y": 2}
    where = {name: at.rpartition("-")[0] for name, at in placed(decision).items()}
    assert (where["g-0"], where["g-2"]) == (where["g-1"], where["g-3"])


@simulated
async def test_a_composite_goes_in_one_block_with_each_replica_in_one_rack():
    layout = {"a/x": [1, 1, 1], "a/y": [1], "b/x": [1, 1], "b/y": [1, 1]}
    async with simulation() as sim:
        await sim.client.create(*racks(layout), composite("job", 2, BLOCK), *child("r0", 2, topology=RACK))
        await asyncio.sleep(2)
        assert await bound(sim) == {}
        await sim.client.create(*child("r1", 2, topology=RACK))
        await asyncio.sleep(1)
        where = {name: at[:3] for name, at in (await bound(sim)).items()}
        assert (where["r0-0"], where["r1-0"]) == (where["r0-1"], where["r1-1"])
        assert set(where.values()) == {"b-x", "b-y"}
        stored = await sim.client.get(resources.COMPOSITES, "job")
        assert condition(stored, "CompositePodGroupInitiallyScheduled")["status"] == "True"


def test_a_composite_binds_its_minimum_of_groups_or_nothing():
    def attempt(slots):
        bench = Workbench(
            node("n", slots), composite("job", 2), *child("a", 2), *child("b", 2), *child("c", 2)
        )
        return bench.attempt_group("job", resources.COMPOSITES)

    assert len(placed(attempt(5))) == 4
    assert "minGroupCount (2) cannot be satisfied" in attempt(3).status.message


def test_one_childs_spare_pods_do_not_starve_another():
    bench = Workbench(node("n", 4), composite("job", 2), *child("a", 4, min_count=2), *child("b", 2))
    assert sorted(placed(bench.attempt_group("job", resources.COMPOSITES))) == ["a-0", "a-1", "b-0", "b-1"]


@pytest.mark.parametrize(
    ("composites", "reason", "message"),
    [
        ([], "Unschedulable", 'waiting for parent composite pod group "job"'),
        ([composite("job", 1, parent="top"), composite("top", 1, parent="job")], "Invalid", "form a cycle"),
        (
            [
                composite("job", 1, parent="l3"),
                composite("l3", 1, parent="l2"),
                composite("l2", 1, parent="l1"),
                composite("l1", 1),
            ],
            "Invalid",
            "deeper than 4 levels",
        ),
    ],
)
@simulated
async def test_a_broken_tree_says_what_is_wrong(composites, reason, message):
    async with simulation() as sim:
        await sim.client.create(node("n"), *composites, *child("g", 1))
        await asyncio.sleep(2)
        assert await bound(sim) == {}
        found = condition(await sim.client.get(resources.POD_GROUPS, "g"), "PodGroupInitiallyScheduled")
        assert found["reason"] == reason
        assert message in found["message"]


def test_the_search_finds_what_the_greedy_pass_misses():
    sizes = [4, 4, 3, 3, 3, 3]
    members = [pod(f"g-{index}", size, group="g") for index, size in enumerate(sizes)]
    bench = Workbench(node("a", 12), node("b", 8), pod_group("g", 6), *members)
    kinds = bench.placer.hardest_first(list(bench.cache.state.pods.values()), None)
    assert bench.placer.place_greedily(kinds, None, 6) != []
    bench.cache.snapshot.rollback(0)
    assert len(placed(bench.attempt_group("g"))) == 6


def near(app, key=HOSTNAME, relation="podAffinity"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {relation: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_the_leader_goes_where_its_workers_fit_beside_it():
    leader = pod("leader", 0, cpu=1, group="g", labels={"app": "leader"})
    workers = [pod(f"worker-{index}", 2, group="g", affinity=near("leader")) for index in range(2)]
    bench = Workbench(node("roomy", 3, cpu=128), node("gpus", 4, cpu=2), pod_group("g", 3), leader, *workers)
    assert set(placed(bench.attempt_group("g")).values()) == {"gpus"}


def test_members_repel_each_other_within_one_cycle():
    apart = {"labels": {"app": "x"}, "affinity": near("x", relation="podAntiAffinity")}
    nodes = [node(f"n{index}", 8) for index in range(3)]
    assert len(set(placed(Workbench(*nodes, *gang("g", 3, **apart)).attempt_group("g")).values())) == 3
    assert "It cannot fit" in Workbench(*nodes, *gang("g", 4, **apart)).attempt_group("g").status.message


def test_a_search_that_runs_out_of_steps_says_so():
    # Even sizes cannot fill odd nodes, which no bound of the search knows.
    members = [pod(f"g-{index}", 0, cpu=2 * (20 + index), group="g") for index in range(24)]
    nodes = [node(f"n{index}", cpu=189 if index else 195) for index in range(8)]
    status = Workbench(*nodes, pod_group("g", 24), *members).attempt_group("g").status
    assert "The search gave up" in status.message


@simulated
async def test_a_hopeless_large_gang_is_refused_without_a_trial():
    async with simulation(nodeAgents=0) as sim:
        await sim.client.create(*(node(f"n{index}", 8) for index in range(100)))
        await sim.client.create(*gang("big", 801), pod("lone"))
        await asyncio.sleep(1)
        assert list(await bound(sim)) == ["lone"]
        snapshot = sim.component("scheduler-0")._cache.snapshot
        assert len(snapshot.touched) - len(snapshot.changed_nodes) == 1


def test_a_large_gang_that_lacks_room_after_many_that_had_it_is_refused_without_a_search(monkeypatch):
    fitting = [item for index in range(20) for item in gang(f"g{index}", 9)]
    bench = Workbench(*(node(f"n{index}", 10) for index in range(19)), *fitting, *gang("late", 11))
    assert all(len(placed(bench.attempt_group(f"g{index}"))) == 9 for index in range(20))
    monkeypatch.setattr(Search, "place", lambda *_: pytest.fail("it searched"))
    assert "10 scheduled, 1 remaining. It cannot fit." in bench.attempt_group("late").status.message
    assert len(bench.cache.snapshot.placed) == 180
