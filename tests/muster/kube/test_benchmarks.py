"""The benchmark's workloads run, and its table shows what was measured."""

import pytest

from benchmarks.cases import CASES, ROWS, SUITE, Run
from benchmarks.results import Results, load_results, this_machine
from benchmarks.table import render
from muster.experiments.perf.backend import MusterBackend
from muster.experiments.perf.runner import Runner
from muster.experiments.perf.workload import load_workload
from muster.runtime.simulation import Simulation
from muster_core.config import ClusterConfig
from muster_core.model.errors import BadInput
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
    assert measured.pods == (MEASURED_PODS | {"large": 200}).get(name, 20)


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
