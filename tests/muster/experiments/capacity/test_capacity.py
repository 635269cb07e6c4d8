import json
import math

import pytest
import yaml

from muster.experiments.capacity import loads
from muster.experiments.capacity.points import Point, Sample
from muster.experiments.capacity.pools import ListedPool
from muster.experiments.capacity.sizes import Bounds, next_sizes
from muster.inputs.cluster_config import RACK
from tests.commands import muster, refusal, succeeds
from tests.support import GPU, gang, node, pod

POOL = {"name": "gpu", "count": 2, "resources": {GPU: 1}, "nodesPerRack": 2, "pricePerHour": 3}
# One job a minute, for 260 s each: five at once at the most.
STEADY = {"name": "job", "arrivals": {"kind": "steady", "rate": "1/m", "count": 12}, "runFor": "260s"}
STEADY["requests"] = {GPU: 1}


@pytest.fixture
def save(tmp_path):
    def save(content, name="load.yaml"):
        (path := tmp_path / name).write_text(content if isinstance(content, str) else yaml.dump(content))
        return path

    return save


def scenario(pool=POOL, **job):
    return {"cluster": {"nodePools": [pool]}, "jobs": [STEADY | job]}


def capacity(*arguments, wait="5s", seeds="0"):
    result = muster("capacity", *arguments, "--p95-wait", wait, "--seeds", seeds, "--jobs", 1, "--json")
    assert result.stdout, result.stderr
    found = json.loads(result.stdout)
    assert result.returncode == (130 if found["interrupted"] else 1 if found["nodes"] is None else 0)
    return found


def erlang_c_nodes(arrivals_per_s, mean_run_s, wait_s):
    """The fewest servers of an M/M/c queue with which at most 5% of the jobs wait longer."""
    load, blocked, servers = arrivals_per_s * mean_run_s, 1.0, 0
    while True:
        servers += 1
        blocked = load * blocked / (servers + load * blocked)
        if servers > load:
            waits = blocked / (1 - load / servers * (1 - blocked))
            if waits * math.exp(-(servers - load) * wait_s / mean_run_s) <= 0.05:
                return servers


@pytest.mark.long
@pytest.mark.parametrize(("per_hour", "wait_s"), [(24, 300), (60, 60)])
def test_it_agrees_with_erlang_c(save, per_hour, wait_s):
    expected = erlang_c_nodes(per_hour / 3600, 600, wait_s)
    load = scenario(arrivals={"rate": f"{per_hour}/h", "count": 2000}, runFor={"mean": "10m"}, lone=True)
    start = f"nodePools.gpu.count={expected * 3 // 2}"
    found = capacity(
        save(load), "--pool", "gpu", "--policy", "fifo", "--set", start, wait=wait_s, seeds="0:3"
    )
    assert not found["interrupted"] and abs(found["nodes"] - expected) <= 1


def test_it_finds_the_peak_of_a_steady_load_with_its_curve_and_cost(save, tmp_path):
    found = capacity(save(scenario()), "--report", tmp_path / "report.html")
    curve = {point["nodes"]: point for point in found["curve"]}
    assert (found["nodes"], found["cost_per_hour"]) == (5, pytest.approx(15, rel=1e-3))
    assert [curve[size]["kept"] for size in (4, 5, 6)] == [False, True, True]
    assert curve[4]["p95_wait_s"] == pytest.approx(40, abs=1)  # Every fourth job adds 20 s.
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_a_traces_jobs_that_a_small_pool_would_skip_count_as_late(save):
    trace = save("submit,runtime,num_gpu\n0,10,8\n100,10,48\n", "jobs.csv")
    text = succeeds("capacity", trace, "--nodes", 1, "--p95-wait", "1s", "--price", 2, "--jobs", 1)
    assert (
        'The pool "gpu" needs 6 nodes to keep a p95 wait of 1 s. The cluster then costs 12 an hour.' in text
    )


def dump(*objects):
    pool = "cloud.google.com/gke-nodepool"
    nodes = [node(f"n{index}", labels={pool: "a100", RACK: f"r{index // 2}"}) for index in range(4)]
    items = [*nodes, node("web", gpus=0, labels={pool: "default"}), pod("resident", nodeName="n3"), *objects]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


def test_a_dump_grows_by_whole_racks_for_its_pending_pods(save):
    pending = [one for name in "abc" for one in gang(name, 2, topology=RACK)]
    assert capacity(save(dump(*pending), "dump.json"), "--pool", "a100")["nodes"] == 8


def test_a_load_on_a_dump_leaves_its_running_pods_their_nodes(save):
    path = save(dump(pod("stuck", gpus=9)), "dump.json")
    found = capacity(save(scenario(runFor="30s")), "--from", path, "--pool", "a100")
    assert (found["nodes"], found["curve"][0]["nodes"]) == (2, 1)
    trace = save("submit,runtime,pods,gpus\n0,10,5,1\n", "jobs.csv")
    assert capacity(trace, "--nodes", path, "--pool", "a100")["nodes"] == 6


def test_a_copy_of_a_node_has_its_devices_and_not_its_troubles():
    spec = {"nodeName": "good", "pool": {"name": "good"}, "devices": [{"name": "gpu-0"}]}
    devices = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {}, "spec": spec}
    pool = ListedPool(None, [node("bad", unschedulable=True), node("good"), devices], (), None)
    *_, copy, copied_devices = pool.at(3)
    assert not copy["spec"].get("unschedulable")
    assert copied_devices["spec"]["nodeName"] == copy["metadata"]["name"] != "good"
    assert [one["metadata"].get("name") for one in pool.at(1)] == ["good", None]


@pytest.mark.parametrize(
    ("load", "cause", "most_sizes"),
    [
        (scenario(requests={GPU: 2}), "a pod asks for 2 nvidia.com/gpu, which no node offers", 0),
        (scenario(size=3, requiredTopology=RACK), f"no one {RACK} holds 3 pods", 0),
        (scenario(podSpec={"nodeSelector": {"a": "b"}}), "didn't match Pod's node affinity/selector", 2),
        (scenario(size=2, memberGap="20s", runFor="10s"), "They wait for", 3),
        (scenario(POOL | {"count": 0, "autoscale": {"max": 8}}, runFor="1s"), "take 2 min to start", 2),
    ],
    ids=["pod", "rack", "selector", "members", "start"],
)
def test_a_wait_that_no_size_keeps_is_soon_given_up_with_its_cause(save, load, cause, most_sizes):
    found = capacity(save(load))
    assert found["nodes"] is None and cause in found["cause"] and len(found["curve"]) <= most_sizes


def test_the_search_stops_at_the_most_nodes_allowed(save):
    assert "with 3 nodes, the most allowed" in capacity(save(scenario()), "--max-nodes", 3)["cause"]


def test_an_interrupt_keeps_the_finished_sizes(save, monkeypatch):
    real = loads.ScenarioLoad.run

    def run(self, size, seed):
        if size not in (2, 4, 8):
            raise KeyboardInterrupt
        return real(self, size, seed)

    monkeypatch.setattr(loads.ScenarioLoad, "run", run)
    found = capacity(save(scenario()))
    assert (found["interrupted"], [point["nodes"] for point in found["curve"]]) == (True, [2, 4, 8])


@pytest.mark.parametrize("at_once", [1, 2, 8])
@pytest.mark.parametrize("needed", [0, 1, 15, 16, 17, 1000])
def test_the_search_ends_on_the_smallest_size_in_few_rounds(needed, at_once):
    points, rounds = {}, 0
    while sizes := next_sizes(points, Bounds(least=0, start=16, most=100_000, zones=1), at_once):
        rounds += 1
        for size in sizes:
            late = max(needed - size, 0)
            points[size] = Point(size, [Sample([9.0] * late or [0.0], ["job"] * (late or 1), needed)], 1)
    assert min(size for size, point in points.items() if point.kept) == needed
    assert rounds <= 18


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--p95-wait"),
        ("--p95-wait soon", "--p95-wait: 'soon' is not a duration"),
        ("--p95-wait 1m --pool gpus", 'did you mean "gpu"'),
        ("--p95-wait 1m --class jobs", 'did you mean "job"'),
        ("--p95-wait 1m --price 0", "--price"),
        ("--p95-wait 1m --price nan", "--price"),
        ("--p95-wait 1m --max-nodes 0", "--max-nodes"),
        ("--p95-wait 1m --nodes 4", "are for traces"),
        ("--p95-wait 1m --set nodePools=null", 'say which pool to size: "gpu", "cpu"'),
        ("--p95-wait 1m --set jobs=[] --jobs 1", "no job waits for a node"),
    ],
)
def test_bad_options(save, options, message):
    assert message in refusal("capacity", save(scenario()), *options.split())
