"""Which devices a pod is given, and why it is given none."""

from itertools import combinations, product
from random import Random

import pytest

from muster_core.model.node import HOSTNAME
from muster_core.model.resources import RESOURCE_CLAIMS, RESOURCE_SLICES
from tests.devices import (
    DRIVER,
    claim,
    claiming,
    device,
    device_class,
    devices_in,
    naming,
    node_with,
    resource_slice,
    wish,
)
from tests.scheduler.bench import Workbench, evicted, placed
from tests.support import gang, node, pod

NUMA = f"{DRIVER}/numa"


def model(name):
    return f'device.attributes["{DRIVER}"].model == "{name}"'


def bench_of(*parts):
    return Workbench(
        device_class(), *(one for part in parts for one in (part if isinstance(part, list) else [part]))
    )


def status_of(bench, name):
    return bench.cache.snapshot.objects(RESOURCE_CLAIMS)[f"default/{name}"].get("status", {})


def given(bench, name):
    """Schedules the pod. Returns its claim's devices, or why it waits."""
    outcome = bench.attempt_pod(name)
    return devices_in(status_of(bench, name)) if placed(outcome) else outcome.status.message


def shared(count):
    return [device(f"gpu-{index}", memory="100Gi", shared=True) for index in range(count)]


def test_shares_do_not_add_up_across_devices():
    sizes = {"a": "60Gi", "b": "60Gi", "c": "50Gi", "d": "40Gi"}
    bench = bench_of(
        node_with("n", shared(2)), *(claiming(name, wish(memory=it)) for name, it in sizes.items())
    )
    assert (given(bench, "a"), given(bench, "b")) == (["n/gpu-0"], ["n/gpu-1"])
    assert "1 cannot allocate all claims" in given(bench, "c")
    assert given(bench, "d") == ["n/gpu-0"]


def test_a_share_goes_to_the_fullest_device_that_holds_it_even_on_a_busier_node():
    sizes = {"a": "50Gi", "b": "70Gi", "c": "20Gi", "d": "20Gi"}
    claims = [claiming(name, wish(memory=size), cpu=4) for name, size in sizes.items()]
    bench = bench_of(node_with("m", shared(2)), node_with("n", shared(2)), *claims)
    a, b, c, d = (given(bench, name) for name in sizes)
    assert a != b
    assert (c, d) == (b, a)


def test_the_first_alternative_that_is_left_anywhere_is_taken():
    choice = [wish(1, model("h100")), wish(2, model("l4"))]
    bench = bench_of(
        node_with("small", [device(f"gpu-{index}", model="l4") for index in range(2)]),
        node_with("large", [device("gpu-0", model="h100")]),
        *(claiming(name, choice) for name in "ab"),
    )
    assert (given(bench, "a"), given(bench, "b")) == (["large/gpu-0"], ["small/gpu-0", "small/gpu-1"])
    assert status_of(bench, "b")["allocation"]["devices"]["results"][0]["request"] == "r0/s1"


def test_a_partition_takes_its_counters_from_the_others():
    def part(name, memory):
        consumes = [{"counterSet": "gpu", "counters": {"memory": {"value": memory}}}]
        return device(name, model=name[:-2], fields={"consumesCounters": consumes})

    pool = {"name": "n", "resourceSliceCount": 2}
    counters = [{"name": "gpu", "counters": {"memory": {"value": "80Gi"}}}]
    parts = [part("whole-0", "80Gi"), part("half-0", "40Gi"), part("half-1", "40Gi")]
    bench = bench_of(
        node("n", 0),
        resource_slice("parts", parts, pool=pool, nodeName="n"),
        resource_slice("counters", [], pool=pool, nodeName="n", sharedCounters=counters),
        *(
            claiming(name, wish(1, model(kind)))
            for name, kind in {"a": "half", "b": "whole", "c": "half"}.items()
        ),
    )
    assert given(bench, "a") == ["n/half-0"]
    assert "cannot allocate" in given(bench, "b")
    assert given(bench, "c") == ["n/half-1"]


def test_a_device_on_the_network_is_given_once_and_ties_its_claim_to_no_node():
    bench = bench_of(node("m"), node("n"), resource_slice("fabric", 1, allNodes=True), *map(claiming, "ab"))
    assert given(bench, "a") == ["fabric/gpu-0"]
    assert "nodeSelector" not in status_of(bench, "a")["allocation"]
    assert "2 cannot allocate all claims" in given(bench, "b")


def test_admin_access_needs_no_free_device_and_takes_none():
    watching = [claiming(name, wish(None, adminAccess=True)) for name in ("first", "last")]
    bench = bench_of(node_with("n", 1), claiming("a"), *watching)
    assert [given(bench, name) for name in ("first", "a", "last")] == [["n/gpu-0"]] * 3


def test_the_driver_is_told_the_configuration_of_the_chosen_alternative_only():
    def opaque(text, *requests):
        return {"opaque": {"driver": DRIVER, "parameters": {"text": text}}, "requests": list(requests)}

    wanted = claim("a", [wish(2), wish(1)], config=[opaque("two", "r0/s0"), opaque("one", "r0/s1")])
    bench = bench_of(
        device_class(config=[opaque("class")]), node_with("n", 1), wanted, pod("a", **naming("a"))
    )
    assert given(bench, "a") == ["n/gpu-0"]
    assert status_of(bench, "a")["allocation"]["devices"]["config"] == [
        opaque("class", "r0/s1") | {"source": "FromClass"},
        opaque("one", "r0/s1") | {"source": "FromClaim"},
    ]


def test_a_change_of_slices_or_classes_is_seen():
    bench = bench_of(node_with("n", 1), claiming("a", wish(2)), claiming("b"), claiming("c"))
    assert "cannot allocate" in given(bench, "a")
    bench.add(resource_slice("n", 3))
    assert given(bench, "a") == ["n/gpu-0", "n/gpu-1"]
    bench.add(device_class(DRIVER, "false"))
    assert "cannot allocate" in given(bench, "b")
    bench.add(device_class())
    bench.remove(RESOURCE_SLICES, "n")
    assert "cannot allocate" in given(bench, "c")


def test_a_victim_frees_its_devices_even_while_it_is_only_assumed():
    bench = bench_of(
        node_with("n", [device("gpu-0", model="l4"), device("gpu-1", model="h100")]),
        claiming("small", wish(1, model("l4"))),
        claiming("large", wish(1, model("h100"))),
        claiming("urgent", wish(1, model("h100")), priority=10),
    )
    assert (given(bench, "small"), given(bench, "large")) == (["n/gpu-0"], ["n/gpu-1"])
    assert evicted(bench.attempt_pod("urgent")) == ["large"]


def test_a_shared_claim_is_freed_only_by_evicting_all_who_use_it():
    users = [pod(name, **naming("common")) for name in "ab"]
    bench = bench_of(node_with("n", 1), claim("common"), users, claiming("urgent", priority=10))
    assert placed(bench.attempt_pod("a")) | placed(bench.attempt_pod("b")) == {"a": "n", "b": "n"}
    assert evicted(bench.attempt_pod("urgent")) == ["a", "b"]


BAD = {
    "no claim": ([pod("a", **naming("absent"))], 'resourceclaim "absent" not found'),
    "no class": (
        claiming("a", wish(device_class="absent")),
        "request r0: device class absent does not exist",
    ),
    "syntax": (claiming("a", wish(1, "true", "1 +")), "claim default/a: selector #1: CEL compile error"),
    "syntax in a class": (
        [device_class(DRIVER, ")"), *claiming("a")],
        f"class {DRIVER}: selector #0: CEL compile",
    ),
    "no attribute": (claiming("a", wish(1, model("l4"))), "CEL runtime error: no such key: model"),
    "too many": (claiming("a", wish(10**12)), "exceeds the claim limit of 32"),
    "too many pods": ([claim("a"), *gang("g", 257, **naming("a"))], "more than 256 pods"),
    "a name twice": (
        [resource_slice("again", 1, pool={"name": "n"}, nodeName="n"), *claiming("a")],
        f"pool {DRIVER}/n is invalid: duplicate device name gpu-0",
    ),
    "half a pool": (
        [resource_slice("n", 1, pool={"resourceSliceCount": 2}), *claiming("a", wish(None))],
        "is currently being updated",
    ),
    "binding conditions": (
        [resource_slice("n", [device("gpu", fields={"bindingConditions": ["Attached"]})]), *claiming("a")],
        "bindingConditions to offer, which Muster does not model",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_a_pod_that_cannot_be_served_is_told_the_cause(case):
    objects, why = BAD[case]
    large = node("n", 0)
    large["status"]["allocatable"]["pods"] = "300"
    bench = bench_of(large, resource_slice("n", 1), objects)
    outcome = bench.attempt_group("g") if case == "too many pods" else bench.attempt_pod("a")
    assert why in outcome.status.message


def test_a_huge_search_ends_at_its_budget_and_says_so():
    """Thirteen devices that must differ in two attributes, of which one has twelve values."""
    devices = [device(f"gpu-{index}", numa=index % 12, index=index) for index in range(120)]
    distinct = [{"distinctAttribute": NUMA}, {"distinctAttribute": f"{DRIVER}/index"}]
    nodes = [node_with(f"n{index}", devices) for index in range(6)]
    bench = bench_of(*nodes, claiming("a", wish(13), constraints=distinct))
    assert "6 node(s) where the search for devices gave up at its budget of 5,000 steps" in given(bench, "a")


def test_equal_devices_are_not_tried_in_every_order():
    bench = bench_of(node_with("n", 24), claiming("a", wish(12), wish(13)))
    assert "1 cannot allocate all claims" in given(bench, "a")


@pytest.mark.parametrize("seed", range(4))
def test_an_allocation_is_found_whenever_trying_everything_finds_one(seed):
    random, outcomes = Random(seed), set()
    for _ in range(25):
        kinds = [(random.choice("ab"), random.randrange(3), random.random() < 0.4) for _ in range(5)]
        wanted = [
            (random.randint(1, 2), random.choice(["a", "b", ""]), random.choice([30, 60])) for _ in range(3)
        ]
        rule = random.choice(["matchAttribute", "distinctAttribute"])

        def is_valid(choice, kinds=kinds, wanted=wanted, rule=rule):
            loads = [0] * len(kinds)
            for indexes, (_, name, memory) in zip(choice, wanted, strict=True):
                for index in indexes:
                    loads[index] += (memory if kinds[index][2] else 100) + 999 * (
                        name not in ("", kinds[index][0])
                    )
            numas = [kinds[index][1] for indexes in choice[:2] for index in indexes]
            return max(loads) <= 100 and len(set(numas)) == (1 if rule == "matchAttribute" else len(numas))

        devices = [
            device(f"gpu-{index}", memory="100", model=name, numa=numa, shared=is_shared)
            for index, (name, numa, is_shared) in enumerate(kinds)
        ]
        wishes = [
            wish(count, *[model(name)] * bool(name), memory=str(memory)) for count, name, memory in wanted
        ]
        constraints = [{rule: NUMA, "requests": ["r0", "r1"]}]
        bench = bench_of(node_with("n", devices), claiming("a", *wishes, constraints=constraints))
        possible = any(map(is_valid, product(*(combinations(range(5), count) for count, _, _ in wanted))))
        assert bool(placed(bench.attempt_pod("a"))) == possible
        if possible:
            results = status_of(bench, "a")["allocation"]["devices"]["results"]
            assert is_valid(
                [[int(one["device"][4:]) for one in results if one["request"] == f"r{at}"] for at in range(3)]
            )
        outcomes.add(possible)
    assert outcomes == {True, False}


def test_victims_that_were_found_for_one_preemptor_serve_the_next_only_while_they_would_help():
    def with_gpus(name, *models):
        return node_with(name, [device(f"gpu-{index}", model=it) for index, it in enumerate(models)])

    low = [
        claiming(f"{name}-{kind}", wish(1, model(kind)), nodeSelector={HOSTNAME: name})
        for name in "lmn"
        for kind in "ab"
    ]
    urgent = [
        claiming(name, wish(1, model(kind)), priority=10) for name, kind in zip("xyz", "abb", strict=True)
    ]
    bench = bench_of(*(with_gpus(name, "a", "b") for name in "lmn"), *low, *urgent)
    assert all(placed(bench.attempt_pod(one["metadata"]["name"])) for one, _ in low)
    assert evicted(bench.attempt_pod("x")) == ["l-a"]
    assert evicted(bench.attempt_pod("y")) == ["l-b"]
    bench.add(*(with_gpus(name, "b", "a")[1] for name in "mn"))
    assert evicted(bench.attempt_pod("z")) == ["m-a"]
