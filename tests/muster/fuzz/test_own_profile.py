"""A user's profile under the fuzzer, and which of the checker's invariants it keeps switched on."""

import json

import pytest

from muster.experiments.scenario.loading import load_scenario, parse_scenario
from muster.experiments.scenario.runner import simulate
from muster.plugins import Filter, Score
from tests.muster.fuzz.test_fuzz import fuzz  # noqa: F401
from tests.scheduler.framework.test_plugins import enabling, profiles
from tests.support import ROOT


class Level(Score):
    name = "Level"

    def score(self, pod, nodes):
        return nodes.map_label("none", lambda _: 1)


class Lenient(Level, Filter):
    def filter(self, pod, nodes):
        return ()


class Broken(Score):
    name = "Broken"

    def scores(self, pod, snapshot):
        raise ZeroDivisionError


@pytest.mark.parametrize(
    ("scheduling", "not_judged"),
    [
        (enabling(f"{__name__}:Level"), []),
        (enabling("NodeResourcesFit"), []),
        (profiles({"plugins": {"multiPoint": {"disabled": [{"name": "ImageLocality"}]}}}), []),
        (profiles({"plugins": {"multiPoint": {"disabled": [{"name": "NodePorts"}]}}}), ["progress"]),
        (enabling(f"{__name__}:Lenient"), ["progress"]),
        (enabling("LargestFirst"), ["the queue's order"]),
    ],
)
def test_only_a_plugin_that_may_keep_a_pod_waiting_turns_the_progress_check_off(scheduling, not_judged):
    cluster = {"scheduling": scheduling, "nodePools": [{"name": "n", "resources": {"cpu": 1}}]}
    gangs = [{"name": "large", "size": 2, "requests": {"cpu": 1}}]
    verdict = simulate(parse_scenario({"cluster": cluster, "gangs": gangs}, "test")).verdict
    assert [note.partition(" is not judged")[0] for note in verdict.notes] == not_judged
    assert bool(verdict.counts["progress checks"]) == ("progress" not in not_judged)


def test_fuzz_finds_a_plugins_exception_and_saves_a_scenario_with_the_profile(fuzz, tmp_path):  # noqa: F811
    (tmp_path / "scheduler.yaml").write_text(json.dumps(enabling(f"{__name__}:Broken")["configuration"]))
    status, out, _ = fuzz("-c", "scheduler.yaml", "--seeds", "1", "--no-shrink", "--json")
    (failure,) = json.loads(out)["failures"]
    assert (status, failure["kind"]) == (1, "ZeroDivisionError in test_own_profile.py:scores")
    with pytest.raises(ZeroDivisionError):
        simulate(load_scenario(failure["scenario"]))


def test_fuzz_says_what_it_does_not_take_from_a_cluster_file(fuzz):  # noqa: F811
    status, _, errors = fuzz("-c", str(ROOT / "examples/least-attained-service/cluster.yaml"), "--seeds", "1")
    assert status == 0 and "only scheduling.configuration is used" in errors
    status, _, errors = fuzz("-c", str(ROOT / "cluster.yaml"))
    assert status == 2 and "has no scheduling.configuration" in errors
