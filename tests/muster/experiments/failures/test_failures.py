import json
from collections import Counter

import pytest

from muster.experiments.failures.outages import Outages
from muster.experiments.failures.recorded import load_fault_trace
from muster.experiments.scenario.runner import simulate
from muster.inputs.cluster_config import node_manifests
from muster_core.model.errors import BadInput
from tests.commands import succeeds
from tests.muster.experiments.failures.playing import GPUS, events, job, play, pool, recorded, scenario
from tests.support import shared_data

DAY_S = 86400
RATES = {"nodeMtbf": "10d", "repairTakes": "1h"}


def crashes(pools, failures, days, seed=0):
    given = scenario(pools, failures=failures, duration=f"{days}d")
    outages = Outages(given.failures, seed, {})
    nodes = {one["metadata"]["name"]: one["metadata"]["labels"] for one in node_manifests(given.cluster)}
    outages.add_nodes(nodes, 0)
    return [(node, outages.down[node]) for node, down in outages.pop_due(days * DAY_S) if down]


def test_each_pool_fails_at_its_own_rate():
    failures = RATES | {"pools": {"old": {"nodeMtbf": "2d"}}}
    found = crashes([pool(50, "new"), pool(50, "old")], failures, 300)
    by_pool = Counter(node.partition("-")[0] for node, _ in found)
    assert by_pool == pytest.approx({"new": 15000 / (10 + 1 / 24), "old": 15000 / (2 + 1 / 24)}, rel=0.06)


def test_a_nodes_failures_depend_on_the_seed_and_not_on_the_other_nodes():
    def of_first(count, seed):
        return [time_s for node, time_s in crashes(count, RATES, 100, seed) if node == "n-0"]

    assert of_first(1, 0) == of_first(20, 0) != of_first(20, 1)


def test_a_few_bad_nodes_fail_far_more_often():
    found = Counter(
        node for node, _ in crashes(20, RATES | {"badNodes": {"count": 2, "nodeMtbf": "1d"}}, 200)
    )
    assert [count > 100 for _, count in found.most_common(3)] == [True, True, False]


def test_a_rack_fails_whole():
    together = {}
    for node, time_s in crashes([pool(4, nodesPerRack=2)], {"rackMtbf": "10d", "repairTakes": "1h"}, 200):
        together.setdefault(time_s, set()).add(node)
    assert set(map(frozenset, together.values())) == {frozenset({"n-0", "n-1"}), frozenset({"n-2", "n-3"})}


def test_every_setting_meets_the_same_failures():
    loads = [[], [job(size=3, checkpointEvery="1h")], [job(runFor="1d")]]
    first, *others = (play(4, *jobs, failures=RATES, duration="30d").results["failures"] for jobs in loads)
    assert first["outages"] > 5 and others == [first, first]


def test_a_jobs_controller_replaces_a_pod_that_died_with_its_node(tmp_path):
    container = {"name": "main", "image": "worker", "resources": {"limits": GPUS}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    manifest = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "j"},
        "spec": {"template": template},
    }
    states = {130: {"running": 1, "failed": 0}, 400: {"waiting": 1, "failed": 1}, 600: {"running": 1}}
    timeline = [{"at": at, "expect": [state]} for at, state in states.items()]
    play(1, manifests=[manifest], timeline=timeline, failures=recorded(tmp_path, ("n-0", 100, 500)))


@pytest.mark.parametrize(
    ("kind", "lasts", "state"),
    [("crash-nodes", 10, "failed"), ("crash-nodes", 200, "failed"), ("lose-nodes", 200, "running")],
)
def test_pods_die_in_a_crash_and_outlive_a_partition(kind, lasts, state):
    gangs = [{"name": "old", "size": 1}, {"name": "new", "size": 1, "at": 400}]
    timeline = [
        {"at": 5, "fault": {"kind": kind, "for": lasts}},
        {"at": 10, "expect": [{"running": 1}]},
        {"at": 100, "expect": [{state: 1}]},
    ]
    play(
        1,
        gangs=gangs,
        timeline=timeline,
        expect=[{"pods": "old-*", state: 1}, {"pods": "new-*", "running": 1}],
    )


@pytest.mark.parametrize(
    "fault", [{"kind": "crash-nodes", "node": "n-0"}, {"kind": "kill", "target": "scheduler"}]
)
def test_idle_time_costs_no_writes_even_with_a_fault(fault):
    def writes(duration):
        timeline = [{"at": 5, "fault": fault | {"for": 100}}]
        return len(simulate(scenario(2, job(), timeline=timeline, duration=duration)).history)

    assert writes("1h") == writes("1d")


def test_faults_that_overlap_are_one_outage(tmp_path):
    failures = recorded(tmp_path, ("a", 100, 300), ("b", 50, 60), ("a", 200, 500))
    assert play(3, failures=failures).results["failures"] == {"outages": 2, "node_down_s": 410}


def test_outages_after_the_duration_are_named_as_left_out(tmp_path):
    run = play(3, failures=recorded(tmp_path, ("a", 100, 300), ("b", 400, 500)), duration=200)
    assert (
        run.results["failures"] == {"outages": 1, "node_down_s": 100}
        and "1 of the fault trace's 2" in run.notes[0]
    )


def test_the_published_trace_on_400_nodes():
    found = play(400, failures={"trace": str(shared_data("faults/fault_trace.json"))}, check=False).results[
        "failures"
    ]
    assert (found["outages"], round(found["node_down_s"] / DAY_S, 1)) == (582, 3231.3)


@pytest.mark.parametrize(("changes", "lost_s"), [((), 700), (("--set", "checkpointEvery=5m"), 100)])
def test_a_replayed_job_resumes_or_starts_over(tmp_path, changes, lost_s):
    (trace := tmp_path / "jobs.csv").write_text("name,submit,duration,pods,gpus\nj,0,1000,2,8\n")
    faults = recorded(tmp_path, ("a", 700, 900))["trace"]
    arguments = ("replay", trace, "--nodes", "2", "--failures", faults, "--check", "--json", *changes)
    results = json.loads(succeeds(*arguments))["results"]
    assert results["failures"] == {"outages": 1, "node_down_s": 200} and results["jobs"]["succeeded"] == 1
    assert results["evictions"]["lost_resource_s"] == pytest.approx(16 * lost_s, abs=1)


@pytest.mark.parametrize(
    ("failures", "message"),
    [
        ({}, 'give either "trace", or'),
        (RATES | {"trace": "faults.json"}, 'give either "trace", or'),
        ({"nodeMtbf": "1d"}, '"repairTakes" is required'),
        (RATES | {"nodeMtbf": 0}, "nodeMtbf: invalid value 0s"),
        (RATES | {"nodeMtbf": "-1d"}, "nodeMtbf: invalid value"),
        (RATES | {"nodeMtbf": "1ms"}, "nodeMtbf: .*at least 1m"),
        (RATES | {"repairTakes": 0}, "repairTakes: invalid value 0: must be above 0"),
        (RATES | {"repairTakes": -1}, "repairTakes: .*not a duration"),
        (RATES | {"repairTakes": "1000d"}, "hardly ever be up"),
        ({"nodeMtbf": "1m", "repairTakes": "1s"}, "about 2,0..,... outages"),
        (RATES | {"rackMtbf": "1d"}, "rackMtbf: no node has the label"),
        (RATES | {"spares": 4}, "spares: invalid value 4"),
        (RATES | {"badNodes": {"count": 5, "nodeMtbf": "1d"}}, "only 4 nodes"),
        (RATES | {"pools": {"m": {}}}, 'unknown pool "m"'),
        ({"trace": "missing.json"}, "missing.json: cannot be read"),
    ],
)
def test_wrong_rates_are_refused(failures, message):
    with pytest.raises(BadInput, match=message):
        scenario(4, failures=failures, duration="365d")


def test_failures_without_an_end_are_refused():
    with pytest.raises(BadInput, match="need an end"):
        scenario(4, job(), failures=RATES)


START, END = events(("a", 1, 2))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"events": []}, "is no fault trace"),
        ([START], 'event 1: a fault_start of node "a" has no fault_end'),
        ([START, END, END], 'event 3: a fault_end of node "a" with no fault_start'),
        ([START | {"event_time": 1}, END], "event 2: a fault_end"),
        ([START | {"event_time": -1}, END], "event 1: event_time: invalid value -1"),
        ([START, END | {"event_time": 1.7e9}], "event 2: event_time: .*expected days"),
        ([START | {"event_type": "down"}], 'event_type: invalid value "down"'),
        ([{"node": "a"}], '"node_id" is required'),
        (events(("n-0", 1, 2), ("m", 1, 2)), 'unknown node "m"'),
        (events(("n-7", 1, 2)), 'unknown node "n-7"'),
        (events(*((name, 1, 2) for name in "abc")), "3 unknown nodes.*only 2 nodes"),
    ],
)
def test_wrong_fault_traces_are_refused(tmp_path, document, message):
    (path := tmp_path / "faults.json").write_text(json.dumps(document))
    with pytest.raises(BadInput, match=message):
        scenario(2, failures={"trace": str(path)})


def test_the_order_of_events_in_the_file_does_not_matter(tmp_path):
    found = events(("a", 1, 5), ("b", 2, 3), ("a", 7, 9), ("c", 4, 4))
    paths = [tmp_path / "forward.json", tmp_path / "backward.json"]
    for path, order in zip(paths, (found, found[::-1]), strict=True):
        path.write_text(json.dumps(order))
    forward, backward = map(load_fault_trace, paths)
    assert list(forward.outages.items()) == list(backward.outages.items())
