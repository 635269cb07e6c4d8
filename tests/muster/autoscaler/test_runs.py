"""Scenarios and traces on pools that grow."""

import json
import re

import pytest
import yaml

from muster.experiments.scenario.loading import parse_scenario
from muster.experiments.scenario.measuring import simulate_and_measure
from tests.commands import succeeds
from tests.muster.autoscaler.test_autoscaler import pool
from tests.support import GPU, ROOT


def test_a_run_waits_for_slow_nodes_and_pays_for_them_from_the_order_on():
    pools = [pool(autoscale={"startupTakes": "30m"}, pricePerHour=10)]
    gangs = [{"name": "g", "size": 2, "requests": {GPU: 1}, "runFor": "30m"}]
    run = simulate_and_measure(
        parse_scenario({"cluster": {"nodePools": pools}, "gangs": gangs, "until": "finished"}, "test"), 0
    )
    assert run.ok and not run.notes
    assert run.results["job_wait_s"]["max"] == pytest.approx(1800, abs=3)
    assert run.results["cost"]["total"] == pytest.approx(2 * 10, rel=0.01)


def test_an_unchecked_run_with_failures_grows_its_pool_and_its_new_nodes_fail_too():
    job = {"name": "job", "arrivals": {"rate": "1/h", "count": 4}, "size": 2, "requests": {GPU: 1}}
    job |= {"runFor": "3h", "checkpointEvery": "10m"}
    failures = {"nodeMtbf": "4h", "repairTakes": "1h"}
    data = {"cluster": {"nodePools": [pool()]}, "jobs": [job], "failures": failures, "check": False}
    results = simulate_and_measure(parse_scenario(data, "test"), 0).results
    assert results["jobs"]["succeeded"] == 4 and results["failures"]["outages"] > 0
    assert results["job_wait_s"]["max"] < 200


def test_the_manuals_scenario_does_what_the_page_says():
    page = (ROOT / "docs" / "capacity.md").read_text()
    data = yaml.safe_load(re.findall("```yaml\n(.*?)```", page, re.DOTALL)[-1])
    run = simulate_and_measure(parse_scenario(data, "the manual"), 0)
    assert run.ok and run.results["job_wait_s"]["max"] == pytest.approx(180, abs=3)


def test_a_trace_is_replayed_on_a_pool_that_grows(tmp_path):
    (config := tmp_path / "cluster.yaml").write_text(
        json.dumps({"nodePools": [pool(gpus=8, pricePerHour=1)]})
    )
    (trace := tmp_path / "jobs.csv").write_text("submit,runtime,num_gpu\n0,1h,32\n10h,1h,8\n")
    slower = "nodePools.gpu.autoscale.startupTakes=2h"
    found = json.loads(succeeds("replay", trace, "-c", config, "--set", slower, "--check", "--json"))
    assert (found["jobs"], found["mean_wait_s"]) == (2, pytest.approx(7200, abs=3))
    assert found["results"]["cost"]["total"] == pytest.approx(4 * (3 + 100 / 3600) + 3, abs=0.01)
