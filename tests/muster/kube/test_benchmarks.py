"""The benchmark's workloads run, and its table shows what was measured."""

import asyncio
from collections import Counter
from dataclasses import replace
from itertools import islice

import pytest

from benchmarks.cases import CASES, REST_CASES, ROWS, SUITE, Run
from benchmarks.kube_backend import KubeBackend
from benchmarks.rest_run import run_rest
from benchmarks.rest_workloads import MEASURED, RestWorkload, plain
from benchmarks.results import Results, load_results, this_machine
from benchmarks.table import render
from muster.experiments.perf.backend import MusterBackend
from muster.experiments.perf.runner import Runner
from muster.experiments.perf.workload import load_workload
from muster.kube.credentials import load_credentials
from muster.kube.rest import connect
from muster.runtime.errors import ClusterFailed
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
from tests.apiserver_stub.served import Served
from tests.support import simulated

MEASURED_PODS = {"gangs-3": 18, "gangs-1000": 18, "spreading": 10, "anti-affinity": 4, "idle-gang": 160}


@pytest.mark.parametrize("name", CASES)
@simulated
async def test_each_case_binds_its_pods(name):
    case = CASES[name]
    workload = load_workload(SUITE, case.workload, case.params(0.002))
    config = workload.cluster_config(ClusterConfig(), agents=case.agents)
    async with Simulation(config, 0) as cluster:
        measured = await Runner(workload, kubelets=case.agents).run(MusterBackend(cluster.client, config))
    assert measured.pods == (MEASURED_PODS | {"large": 200, "million": 1980}).get(name, 20)


def run_on(served, workload):
    async def run():
        credentials = load_credentials(served.kubeconfig)
        async with connect(lambda: credentials) as rest:
            return await run_rest(workload, credentials, KubeBackend(rest, dict, "muster"), dict)

    return asyncio.run(run())


PODS_AFTERWARDS = {  # case: pods by namespace, and whether they have a node
    "rest-plain": {(MEASURED, True): 40},
    "rest-apps": {(MEASURED, True): 12},
    "rest-preemption": {(MEASURED, True): 2, ("default", True): 16 - 2 * 3},
    "rest-volumes": {(MEASURED, True): 20},
    "rest-devices": {(MEASURED, True): 20},
    "empty-day": {(MEASURED, True): 32},
    "real-day": {(MEASURED, True): 32, ("waiting", False): 4 + 5},
}


@pytest.mark.long
@pytest.mark.parametrize("name", REST_CASES)
def test_each_rest_case_ends_once_its_pods_are_bound(name, tmp_path):
    workload = REST_CASES[name](0.004)
    if workload.churn:  # On so few nodes, enough ended pods would make room for a gang that waits.
        workload = replace(workload, churn=islice(workload.churn, 2))
    with Served(tmp_path, schedulers=1) as served:
        run = run_on(served, workload)
        pods = served.rest.get("/api/v1/pods?fieldSelector=metadata.namespace!=apps")["items"]
    found = Counter((pod["metadata"]["namespace"], "nodeName" in pod["spec"]) for pod in pods)
    assert found == PODS_AFTERWARDS[name]
    assert run.pods == found[MEASURED, True]


def test_a_refused_create_fails_the_run(tmp_path):
    workload = plain(0.001)
    with Served(tmp_path) as served, pytest.raises(ClusterFailed, match="already exists"):
        run_on(served, RestWorkload(workload.setup, 2 * workload.measured))


def results_with(runs):
    return Results(machine=this_machine(), scale=1, runs=runs)


def test_rows_compare_medians_and_say_what_was_not_measured():
    ours = [Run(1000, seconds, {"scheduler": 0.06, "queue": 0.04}) for seconds in (0.01, 0.08, 9)]
    runs = {"muster/basic": ours, "kubernetes/basic": [Run(1000, 5, {"scheduler": 3})]}
    table = render(results_with(runs), ROWS)
    assert "| 12,500 pods/s | 200 pods/s | 62.5 |\n" in table
    assert "| 100 µs | 3,000 µs | 1/30 |\n" in table
    assert "| 3,000 gangs of 3 | not measured | 12,500 pods/s |  |\n" in table
    assert sum("not measured" in line for line in table.splitlines()) == len(ROWS) - 2


def test_runs_are_kept_but_never_mixed_with_those_of_another_scale(tmp_path):
    path, results = tmp_path / "results.json", results_with({"muster/basic": [Run(1, 1, {})]})
    results.save(path)
    assert load_results(path, 1, adding=True) == results
    with pytest.raises(BadInput, match="scale 1 "):
        load_results(path, 0.5, adding=True)
