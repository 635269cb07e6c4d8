"""The short cycle of a plain pod, and of a run of them, must decide as the whole cycle does."""

from random import Random

import pytest

from muster.plugins import PreFilter
from scheduler.cycle.cycle import NO_TERMS
from scheduler.cycle.outcome import Bind
from tests.scheduler.bench import Workbench, placed
from tests.scheduler.framework.test_batching import RULES, make_node
from tests.scheduler.framework.test_plugins import enabling
from tests.support import gang, node, pod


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
            outcomes += scheduler.bind_following(outcome, keys[len(outcomes) :])
    assert [outcome.plan for outcome in outcomes] == expected


def test_a_run_goes_as_far_as_there_is_room():
    bench = Workbench(node("n", 6), *(pod(f"p{index}") for index in range(9)))
    keys = [f"pods/default/p{index}" for index in range(1, 9)]
    assert [bind.unit_key for bind in bench.scheduler.bind_following(bench.attempt_pod("p0"), keys)] == keys[
        :5
    ]


class AtMostTwo(PreFilter):
    name = "AtMostTwo"

    def pre_filter_unit(self, unit, snapshot):
        return "two are placed" if len(snapshot.placed) >= 2 else None


def test_a_plugin_that_has_a_say_is_asked_for_each_pod():
    pods = [pod(f"p{index}") for index in range(6)]
    bench = Workbench(node("n", 6), *pods, scheduling=enabling(f"{__name__}:AtMostTwo"))
    keys = [f"pods/default/p{index}" for index in range(1, 6)]
    assert bench.scheduler.bind_following(bench.attempt_pod("p0"), keys) == []
    assert [placed(bench.attempt_pod(name)) for name in ("p1", "p2")] == [{"p1": "n"}, {}]
