"""The per-shape cache and the incremental counters must never change a decision."""

from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.plugins import Filter, Reads, Rejection
from muster_core.model import resources
from muster_core.model.node import ZONE
from scheduler.framework.evaluator import Evaluator
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from tests.scheduler.bench import Workbench, placed
from tests.scheduler.framework.test_plugins import enabling, profiles
from tests.scheduler.placement.test_topology import HOSTNAME, near
from tests.support import GPU, gang, node, pod, pod_group

APP_X = {"matchLabels": {"app": "x"}}


def spread(when):
    return [{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": when, "labelSelector": APP_X}]


PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
RULES = [
    {},
    {},
    {"nodeSelector": {ZONE: "z0"}},
    {"tolerations": [{"operator": "Exists"}]},
    {"affinity": near("x", HOSTNAME, "podAntiAffinity")},
    {"affinity": near("x", ZONE)},
    {
        "affinity": {
            "podAffinity": {
                PREFERRED: [{"weight": 9, "podAffinityTerm": {"topologyKey": ZONE, "labelSelector": APP_X}}]
            }
        }
    },
    {"topologySpreadConstraints": spread("DoNotSchedule")},
    {"topologySpreadConstraints": spread("ScheduleAnyway")},
]
nodes = st.tuples(
    st.integers(0, 8), st.integers(2, 32), st.integers(0, 2), st.sampled_from(["", "", "PreferNoSchedule"])
)
shapes = st.tuples(
    st.integers(0, 1), st.sampled_from([0, 0.1, 1, 3]), st.sampled_from(RULES), st.sampled_from("xy")
)
steps = st.tuples(
    st.sampled_from(["pods", "pods", "gang", "rack gang", "delete", "node"]),
    st.integers(0, 99),
    st.integers(1, 12),
)


def make_node(index, spec):
    gpus, cpu, zone, effect = spec
    taints = {"taints": [{"key": "t", "effect": effect}]} if effect else {}
    return node(f"n{index}", gpus, cpu=cpu, labels={ZONE: f"z{zone}"}, **taints)


def scoring_by(strategy, nodes, batching):
    args = [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": strategy}}}]
    document = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": args}],
    }
    return Workbench(
        *nodes, featureGates={"OpportunisticBatching": batching}, scheduling={"configuration": document}
    )


def decisions(batching, strategy, node_specs, shape_specs, script):
    bench = scoring_by(strategy, [make_node(*item) for item in enumerate(node_specs)], batching)
    found = []
    for number, (action, pick, count) in enumerate(script):
        gpus, cpu, rules, app = shape_specs[pick % len(shape_specs)]
        options = {"gpus": gpus, "cpu": cpu, **rules}
        if not batching:
            bench.cache.snapshot.forget_counters()
        if action == "delete":
            for key in list(bench.cache.assumed)[pick % 3 :: 3]:
                bench.remove(resources.PODS, key)
        elif action == "node":
            bench.add(make_node(pick % 10, node_specs[count % len(node_specs)]))
        elif action == "pods":
            for index in range(count):
                bench.add(pod(f"p{number}-{index}", labels={"app": app, "index": str(index)}, **options))
                found.append(placed(bench.attempt_pod(f"p{number}-{index}")))
        else:
            bench.add(
                *gang(
                    f"g{number}",
                    count,
                    topology=ZONE if action == "rack gang" else None,
                    labels={"app": app},
                    **options,
                )
            )
            found.append(placed(bench.attempt_group(f"g{number}")))
    assert batching or bench.placer.evaluator.reused == 0
    return found


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["LeastAllocated", "MostAllocated"]),
    st.lists(nodes, min_size=2, max_size=8),
    st.lists(shapes, min_size=1, max_size=3),
    st.lists(steps, min_size=3, max_size=10),
)
def test_batching_changes_no_placement(strategy, node_specs, shape_specs, script):
    case = (strategy, node_specs, shape_specs, script)
    assert decisions(True, *case) == decisions(False, *case)


@pytest.mark.parametrize("seed", range(30))
def test_a_gang_placed_in_bulk_lands_as_it_does_pod_by_pod(seed):
    """On a cluster that is mostly full, with some members nominated, and with some rows out of bounds."""
    random, size = Random(seed), (12, 260)[seed % 10 == 0]
    nodes = [node(f"n{index}", random.choice((0, 0, 0, 1, 2, 8))) for index in range(size)]
    group, *members = gang("g", 12, min_count=1)
    for member in random.sample(members, random.choice((0, 5, 12))):
        member["status"] = {"phase": "Pending", "nominatedNodeName": f"n{random.randrange(13)}"}
    rows = random.choice((None, np.array(sorted(random.sample(range(size), size * 2 // 3)))))

    def placement(batching):
        bench = Workbench(*nodes, group, *members, featureGates={"OpportunisticBatching": batching})
        unit, _ = bench.scheduler.find(f"{resources.POD_GROUPS}/default/g")
        bench.placer.place(unit, rows)
        return [(item.pod.name, item.row) for item in bench.cache.snapshot.added_since(0)]

    assert placement(True) == placement(False) != []


def indexed(name, size, apps="y", **options):
    """A gang whose members have a label of their own, as those of an indexed Job do."""
    labels = [{"index": str(index), "app": apps[index % len(apps)]} for index in range(size)]
    members = [pod(f"{name}-{one['index']}", group=name, labels=one, **options) for one in labels]
    return [pod_group(name, 1), *members]


@pytest.mark.parametrize("strategy", ["LeastAllocated", "MostAllocated"])
@pytest.mark.parametrize("seed", range(10))
def test_large_gangs_on_many_equal_nodes_land_as_they_do_pod_by_pod(seed, strategy):
    def placements(batching):
        random, found = Random(seed), []
        nodes = [node(f"n{index}", random.choice((1, 4, 4)), cpu=16) for index in range(60)]
        bench = scoring_by(strategy, nodes, batching)
        for name in "abcde":
            bench.add(*indexed(name, random.randrange(12, 70), cpu=random.choice((0.01, 2))))
            found.append(placed(bench.attempt_group(name)))
            for key in list(bench.cache.assumed)[:: random.choice((1, 2, 99))]:
                bench.remove(resources.PODS, key)
        return found

    assert placements(True) == placements(False)


def test_a_gang_goes_round_equal_nodes_evenly():
    bench = Workbench(*(node(f"n{index}", 8, cpu=16) for index in range(20)), *indexed("g", 100, cpu=2))
    assert list(placed(bench.attempt_group("g")).values()) == [f"n{index}" for index in range(20)] * 5


def service(app):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": app},
        "spec": {"selector": {"app": app}},
    }


@pytest.mark.parametrize(("apps", "asked"), [("y", 0), ("yx", 40)])
def test_labels_keep_pods_from_a_run_only_if_a_rule_reads_them(monkeypatch, apps, asked):
    bench = Workbench(*(node(f"n{index}", 8) for index in range(20)), service("x"), *indexed("g", 40, apps))
    calls, best_row = [], Evaluator.best_row
    monkeypatch.setattr(Evaluator, "best_row", lambda *given: calls.append(1) or best_row(*given))
    assert len(placed(bench.attempt_group("g"))) == 40
    assert len(calls) == asked


def test_a_rule_finds_the_label_that_only_a_later_pod_of_a_run_has():
    group, *members = gang("g", 8)
    members[-1]["metadata"]["labels"] = {"role": "leader"}
    bench = Workbench(*(node(f"n{index}", 2) for index in range(8)), service("x"), group, *members)
    leaders_node = placed(bench.attempt_group("g"))["g-7"]
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"role": "leader"}}}
    bench.add(
        pod("p", 0, affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    )
    assert placed(bench.attempt_pod("p")) == {"p": leaders_node}


def test_a_rule_finds_the_label_of_a_pod_that_was_tried_before_any_rule_read_it():
    bench = Workbench(node("small", 0), service("x"), pod("first", labels={"role": "leader"}))
    assert placed(bench.attempt_pod("first")) == {}
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"role": "leader"}}}
    bench.add(
        pod("p", 0, affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    )
    assert placed(bench.attempt_pod("p")) == {}
    bench.add(node("large", 2), pod("other"))
    for name in ("other", "first", "p"):
        assert placed(bench.attempt_pod(name)) == {name: "large"}


def test_pods_that_repel_each_other_may_share_a_node_that_lacks_the_label():
    nodes = [node("racked", 8, labels={"rack": "a"}), node("loose", 8)]
    bench = Workbench(
        *nodes, *gang("g", 4, labels={"app": "x"}, affinity=near("x", "rack", "podAntiAffinity"))
    )
    assert sorted(placed(bench.attempt_group("g")).values()) == ["loose", "loose", "loose", "racked"]


def test_on_a_full_cluster_the_emptiest_of_the_few_nodes_with_room_is_chosen():
    room = {"n7": (1, 8), "n150": (1, 64), "n260": (1, 16)}
    sizes = {f"n{index}": (0, 128) for index in range(300)} | room
    bench = Workbench(
        *(node(name, gpus, cpu=cpu) for name, (gpus, cpu) in sizes.items()), *gang("g", 3, cpu=4)
    )
    assert list(placed(bench.attempt_group("g")).values()) == ["n150", "n260", "n7"]


def test_equal_pods_reuse_one_ranking():
    bench = Workbench(*(node(f"n{index}", 8) for index in range(20)), *gang("g", 100))
    assert len(placed(bench.attempt_group("g"))) == 100
    assert (bench.placer.evaluator.computed, bench.placer.evaluator.reused) == (1, 99)


def test_a_scorer_that_counts_none_of_a_pods_resources_has_no_say():
    strategy = {"type": "MostAllocated", "resources": [{"name": GPU}]}
    scheduling = profiles(
        {"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}]}
    )
    bench = Workbench(node("a", 8), node("b", 8), pod("p", 0, cpu=1), scheduling=scheduling)
    assert placed(bench.attempt_pod("p")) == {"p": "a"}


def test_apps_that_differ_only_in_their_rules_about_pods_share_a_ranking():
    bench = Workbench(*(node(f"n{index}", 8) for index in range(3)))
    for app in "xy":
        bench.add(*gang(app, 3, labels={"app": app}, affinity=near(app, HOSTNAME, "podAntiAffinity")))
        assert sorted(placed(bench.attempt_group(app)).values()) == ["n0", "n1", "n2"]
    assert bench.placer.evaluator.computed == 1


class LonersKeepOffTheFirstNode(Filter):
    name = "LonersKeepOffTheFirstNode"
    reads = Reads.NODES

    def filter(self, pod, nodes):
        if pod.shape.anti_affinity:
            yield Rejection(nodes.map_label(HOSTNAME, lambda name: name == "n0"), "not for loners")


def test_a_plugin_that_may_read_rules_about_pods_is_asked_for_each_shape():
    scheduling = enabling(f"{__name__}:LonersKeepOffTheFirstNode")
    bench = Workbench(node("n0", 8), pod("plain"), scheduling=scheduling)
    bench.add(pod("loner", affinity=near("x", HOSTNAME, "podAntiAffinity")))
    assert placed(bench.attempt_pod("plain")) == {"plain": "n0"}
    assert placed(bench.attempt_pod("loner")) == {}


class NotOnNode1(Filter):
    name = "NotOnNode1"
    reads = Reads.ROOM

    def filter(self, pod, nodes):
        named = nodes.map_label(HOSTNAME, lambda name: name == "n1")
        yield Rejection(named & (nodes.requested("pods") > 0), "n1 takes one pod")


def test_nodes_with_equal_room_share_no_answer_of_a_plugin_that_reads_more_than_amounts():
    nodes = [node(f"n{index}", 4) for index in range(2)]
    bench = Workbench(*nodes, scheduling=enabling(f"{__name__}:NotOnNode1"))
    found = []
    for index in range(5):
        bench.add(pod(f"p{index}", cpu=8))
        found += placed(bench.attempt_pod(f"p{index}")).values()
    assert found == ["n0", "n1", "n0", "n0", "n0"]


def test_a_room_that_has_been_seen_is_not_scored_again(monkeypatch):
    bench, scored, score = (
        Workbench(*(node(f"n{index}", 4) for index in range(9))),
        [],
        NodeResourcesFit.score,
    )
    monkeypatch.setattr(NodeResourcesFit, "score", lambda *given: scored.append(1) or score(*given))
    for index in range(30):
        bench.add(pod(f"p{index}", cpu=8))
        assert placed(bench.attempt_pod(f"p{index}")) == {f"p{index}": f"n{index % 2}"}
        if index:
            bench.remove(resources.PODS, f"default/p{index - 1}")
    assert len(scored) <= 4
