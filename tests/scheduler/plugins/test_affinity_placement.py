"""A gang whose members require each other's company finds the domain that holds them all."""

import pytest

from tests.scheduler.bench import Workbench, placed
from tests.scheduler.placement.test_topology import BLOCK, RACK, by_rack, near, racks
from tests.support import gang, pod

APP = {"app": "g"}
TOGETHER = {"labels": APP, "affinity": near("g", RACK)}
SHORT = {f"a/r{index}": [1] * 19 for index in range(70)}


def test_the_only_rack_that_is_large_enough_is_found_among_many():
    bench = Workbench(*racks(SHORT | {"a/fits": [1] * 20}), *gang("g", 20, **TOGETHER))
    assert by_rack(bench.attempt_group("g")) == {"a-fits": 20}


def test_without_such_a_rack_the_refusal_is_a_proof():
    assert (
        "It cannot fit"
        in Workbench(*racks(SHORT), *gang("g", 20, **TOGETHER)).attempt_group("g").status.message
    )


def test_members_that_also_keep_off_each_others_nodes_count_one_to_a_node():
    affinity = near("g", BLOCK) | near("g", "kubernetes.io/hostname", "podAntiAffinity")
    bench = Workbench(
        *racks({"a/x": [8] * 14, "b/x": [1] * 15}), *gang("g", 15, labels=APP, affinity=affinity)
    )
    assert by_rack(bench.attempt_group("g")) == {"b-x": 15}


@pytest.mark.parametrize(("size", "expected"), [(2, {"a-small": 2}), (3, {})])
def test_a_pod_that_they_require_settles_the_rack(size, expected):
    anchor = pod("anchor", labels=APP, nodeName="a-small-0")
    bench = Workbench(*racks({"a/small": [3], "a/large": [8]}), anchor, *gang("g", size, **TOGETHER))
    assert by_rack(bench.attempt_group("g")) == expected


def test_a_member_without_the_rule_may_run_elsewhere():
    launcher = pod("launcher", group="g")
    bench = Workbench(*racks({"a/x": [2], "a/y": [1]}), *gang("g", 2, min_count=3, **TOGETHER), launcher)
    assert placed(bench.attempt_group("g")) == {"g-0": "a-x-0", "g-1": "a-x-0", "launcher": "a-y-0"}
