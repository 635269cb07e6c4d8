"""examples/kube-scheduler: the checker finds partial gangs under kube-scheduler, and none under Muster."""

import asyncio
import re

import pytest

from benchmarks.control_plane import find_program
from muster.experiments.scenario.loading import load_scenario
from muster.experiments.scenario.runner import run_real, simulate
from tests.apiserver_stub.served import require
from tests.muster.kube.clusters import EXAMPLES

SCENARIO = EXAMPLES / "kube-scheduler" / "competing-gangs.yaml"


def test_under_muster_one_gang_is_whole():
    result = simulate(load_scenario(SCENARIO))
    assert result.ok, result.verdict.violations
    assert result.verdict.counts["gang binds"] == 1


@pytest.mark.long
@pytest.mark.cluster
def test_under_kube_scheduler_gangs_stay_partial():
    require("kube-scheduler")
    readme = SCENARIO.with_name("README.md").read_text()
    _, *options = re.search(r'--scheduler-command "(.*)"', readme)[1].split()
    scenario = load_scenario(SCENARIO, outside_scheduler=True)
    result = asyncio.run(run_real(scenario, scheduler_command=[find_program("kube-scheduler"), *options]))
    assert result.unmet == []
    assert set(result.verdict.broken) == {"partial-gang"}
