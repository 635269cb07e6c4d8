"""The short cycle of a plain pod, and of a run of them, must decide as the whole cycle does."""

from random import Random

import pytest

from muster.plugins import PreFilter, Reads, Score
from scheduler.cycle.cycle import NO_TERMS
from scheduler.cycle.outcome import Bind, Fail
from tests.scheduler.bench import Workbench, placed
from tests.scheduler.framework.test_batching import RULES, make_node
from tests.scheduler.framework.test_plugins import enabling
from tests.support import gang, node, pod


def always():
    return True


def cluster_of(seed):
    """More pods than fit, in runs that differ in their labels, with a gated one and a gang between them."""
    random, pods = Random(seed), []
    nodes = [make_node(index, (random.randrange(9), 16, index % 3, "")) for index in range(8)]
    for run in range(8):
        options = {"cpu": random.choice((0.5, 2)), "labels": {"app": random.choice("xy")}}
        options |= random.choice([{}, {}, {}, {"schedulingGates": [{"name": "wait"}]}, *RULES])
        for index in range(random.randrange(1, 20)):
            own = {"index": str(index)} | ({"app": random.choice("xy")} if run % 3 == 2 else {})
            pods.append(pod(f"p{run}-{index}", run % 2, **options | {"labels": options["labels"] | own}))
    keys = [f"pods/default/{one['metadata']['name']}" for one in pods]
    keys.insert(len(keys) // 2, "podgroups.scheduling.k8s.io/default/g")
    return Workbench(*nodes, *pods, *gang("g", 2, gpus=0)).scheduler, keys


@pytest.mark.parametrize("seed", range(20))
def test_the_plans_are_the_same(seed):
    scheduler, keys = cluster_of(seed)
    found = map(scheduler.find, keys)
    expected = [one and one[1].run(one[0], 0.0, NO_TERMS).plan for one in found]
    scheduler, outcomes = cluster_of(seed)[0], []
    while len(outcomes) < len(keys):
        outcomes.append(outcome := scheduler.schedule(keys[len(outcomes)], 0.0))
        if isinstance(outcome, Bind) and not outcome.pods[0].group:
            outcomes += scheduler.bind_following(outcome, keys[len(outcomes) :], always)
    assert [outcome.plan for outcome in outcomes] == expected


def test_a_run_goes_as_far_as_there_is_room():
    bench = Workbench(node("n", 6), *(pod(f"p{index}") for index in range(9)))
    keys = [f"pods/default/p{index}" for index in range(1, 9)]
    binds = bench.scheduler.bind_following(bench.attempt_pod("p0"), keys, always)
    assert [bind.unit_key for bind in binds] == keys[:5]


def test_pods_that_are_placed_one_by_one_stop_when_the_time_is_up():
    bench = Workbench(
        node("n", 9), *(pod(f"p{index}", cpu=1 + index // 5, **RULES[-1]) for index in range(9))
    )
    keys, first = [f"pods/default/p{index}" for index in range(1, 9)], bench.attempt_pod("p0")
    binds = bench.scheduler.bind_following(first, keys, lambda: len(bench.cache.snapshot.placed) < 3)
    assert [bind.unit_key for bind in binds] == keys[:2]


class NegativeWhenCrowded(Score):
    name = "NegativeWhenCrowded"
    reads = Reads.ROOM

    def score(self, pod, nodes):
        return 2 - nodes.requested("pods")


def test_an_invalid_score_fails_the_pod_and_leaves_no_trial_behind():
    pods = [pod(f"p{index}") for index in range(6)]
    bench = Workbench(node("n", 8), *pods, scheduling=enabling(f"{__name__}:NegativeWhenCrowded"))
    outcomes = [bench.attempt_pod(f"p{index}") for index in range(6)]
    assert isinstance(outcomes[-1], Fail) and "returned the invalid score" in outcomes[-1].status.message
    assert bench.cache.snapshot.placed.keys() == {
        one.pods[0].key for one in outcomes if isinstance(one, Bind)
    }


class AtMostTwo(PreFilter):
    name = "AtMostTwo"

    def pre_filter_unit(self, unit, snapshot):
        return "two are placed" if len(snapshot.placed) >= 2 else None


def test_a_plugin_that_has_a_say_is_asked_for_each_pod():
    pods = [pod(f"p{index}") for index in range(6)]
    bench = Workbench(node("n", 6), *pods, scheduling=enabling(f"{__name__}:AtMostTwo"))
    keys = [f"pods/default/p{index}" for index in range(1, 6)]
    assert bench.scheduler.bind_following(bench.attempt_pod("p0"), keys, always) == []
    assert [placed(bench.attempt_pod(name)) for name in ("p1", "p2")] == [{"p1": "n"}, {}]
