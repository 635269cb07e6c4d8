"""`muster explain` and the results of a scenario."""

from copy import deepcopy

import pytest

from muster.client.explain import explain
from muster.experiments.scenario.loading import parse_scenario
from muster.experiments.scenario.measuring import measure
from muster.experiments.scenario.runner import simulate
from muster_core.model.resources import DEPLOYMENTS, PYTORCH_JOBS
from tests.muster.controllers.workloads.samples import GANGS, replicas, running, service, workload
from tests.support import node, simulated, simulation, slots

TARGETS = {
    "deployment/w": (service(DEPLOYMENTS, replicas=3), None),
    "jobset/w": (GANGS["JobSet"], 3),
    "rayjob/w": (GANGS["RayJob"], 3),
    "vcjob/w": (GANGS["VolcanoJob"], 3),
    "lws/w": (GANGS["LeaderWorkerSet"], 3),
}


@pytest.mark.parametrize("target", TARGETS)
@simulated
async def test_explain_says_why_a_workload_waits(target):
    manifest, minimum = TARGETS[target]
    async with simulation() as sim:
        await sim.client.create(*slots(2), deepcopy(manifest))
        await running(sim)
        found = await explain(sim.transport, sim.config, target, "default")
        assert "Insufficient nvidia.com/gpu" in found["message"]
        assert (found.get("minimum"), found["boundNodes"]) == (minimum, 0 if minimum else 2)


def test_a_training_job_is_one_job_that_succeeds_with_its_master():
    specs = {"Master": replicas(1, {"run_for": "30s"}), "Worker": replicas(2)}
    job = workload(PYTORCH_JOBS, pytorchReplicaSpecs=specs, runPolicy={"cleanPodPolicy": "Running"})
    scenario = {"cluster": {"nodePools": []}, "manifests": [node("n", 3), job], "duration": "60s"}
    parsed = parse_scenario(scenario, "test")
    (record,) = measure(parsed, simulate(parsed)).jobs
    assert (record.size, record.outcome) == (3, "succeeded")
