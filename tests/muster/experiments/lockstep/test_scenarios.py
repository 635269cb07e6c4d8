"""A scenario in lockstep, held to the full services."""

import asyncio
from random import Random

import pytest

from muster.experiments.scenario.loading import parse_scenario
from muster.experiments.scenario.measuring import measure, run_json
from muster.experiments.scenario.runner import Controls, run_simulated
from muster_core.rpc.virtual_loop import run_virtual
from tests.muster.experiments.lockstep.binds import recorded_binds

GPU, RACK = "nvidia.com/gpu", "cortex/topology-rack"
POOL = {"name": "gpu", "count": 6, "resources": {"cpu": 32, GPU: 8}, "nodesPerRack": 2, "pricePerHour": 3}
ONE_JOB = {"name": "one", "arrivals": {"kind": "once", "count": 1}, "requests": {GPU: 1}, "runFor": 10}
IN_ONE_RACK = {"nodeSelector": {RACK: "gpu-rack-0"}}
TRAITS = [
    {},
    {"lone": True},
    {"memberGap": 0.75},
    {"memberGap": 3, "groupLast": True},
    {"priority": 10, "disruptAll": True},
    {"priority": 5, "lone": True},
    {"resubmits": 3, "resubmitAfter": 2},
    {"estimate": 1.5, "preferredTopology": RACK},
    {"estimate": 1, "requiredTopology": RACK, "team": "a"},
    {"runFor": None, "size": 1},
    {"requests": {GPU: 9}, "size": 1, "arrivals": {"kind": "once", "count": 2, "at": 60}},
    {"podSpec": IN_ONE_RACK | {"preemptionPolicy": "Never"}, "priority": 20, "size": 2},
]


def scenario_of(jobs, cluster=None, **more):
    data = {"cluster": {"nodePools": [POOL]} | (cluster or {}), "jobs": jobs, "check": False} | more
    return parse_scenario(data, "test")


def drawn(seed):
    random, jobs = Random(seed), [ONE_JOB]  # Under fifo, the first of the others may block them all.
    for index, traits in enumerate([{"estimate": 1}, *random.sample(TRAITS, 3)]):
        job = {
            "name": f"class-{index}",
            "arrivals": {"kind": random.choice(("poisson", "steady")), "rate": "6/m", "count": 10},
            "size": {"oneOf": [1, 2, 5, 9]},
            "requests": {GPU: random.choice((1, 2, 4))},
            "runFor": random.choice((40, {"mean": 60})),
        }
        jobs.append(job | traits)
    cluster = {
        "queue": {"order": ("priority", "fifo", "largest-first")[seed % 3]},
        "scheduling": {"reserveAfter": random.choice((0, 20, None))},
    }
    return scenario_of(jobs, cluster, **random.choice(({}, {"duration": "1h"}, {"quietFor": 30})))


def play(scenario, seed=0, controls=None, **options):
    result = run_virtual(run_simulated(scenario, seed, controls or Controls(measure=True), **options))
    return run_json(measure(scenario, result), result)


def nearly(found):
    """The two clocks are floats that count from different times, so a rounded figure may be one off."""
    if isinstance(found, dict):
        return {key: nearly(value) for key, value in found.items()}
    if isinstance(found, list | tuple):
        return type(found)(map(nearly, found))
    if not isinstance(found, float):
        return found
    return pytest.approx(found, abs=1.1e-4) if found > 1e9 else pytest.approx(found, abs=1.1e-4, rel=1e-5)


def hold_to_the_services(scenario, seed):
    with recorded_binds() as (by_services, by_ledger):
        full, quick = play(scenario, seed, direct=False), play(scenario, seed)
    assert by_services
    assert by_ledger == nearly(by_services)
    assert quick == nearly(full)
    return quick


@pytest.mark.parametrize("seed", range(9))
def test_it_binds_the_same_pods_to_the_same_nodes_and_gives_the_same_results(seed):
    hold_to_the_services(drawn(seed), seed)


@pytest.mark.long
@pytest.mark.parametrize("first", range(9, 99, 30))
def test_so_it_does_for_many_seeds(first):
    for seed in range(first, first + 30):
        hold_to_the_services(drawn(seed), seed)


def test_an_interrupt_ends_it_with_what_it_has():
    class Impatient(Controls):
        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            if name == "player" and value is not None:
                asyncio.get_running_loop().call_later(1, self.interrupt.set)

    many = ONE_JOB | {"arrivals": {"kind": "steady", "rate": 1, "count": 5000}}
    found = play(scenario_of([many]), controls=Impatient())
    assert found["interrupted"]
    assert 0 < found["results"]["jobs"]["total"] < 1000
    assert found["pods"]["bound"] == 10


def test_a_job_that_the_api_server_refuses_is_reported_and_the_others_run():
    """Loading a scenario tries only a sample of its jobs."""
    scenario = scenario_of([ONE_JOB, ONE_JOB | {"name": "bad"}])
    scenario.jobs[1].requests["not a name"] = 1
    with recorded_binds() as (_, by_ledger):
        found = play(scenario)
    assert found["refusals"] == play(scenario, direct=False)["refusals"]
    assert "not a name" in found["refusals"][0]
    assert [pod for _, pod, _ in by_ledger] == ["default/one-0-0"]


@pytest.mark.parametrize("check", [True, False])
def test_under_fifo_the_cluster_is_at_rest_while_the_first_in_line_cannot_start(check):
    jobs = [ONE_JOB | {"requests": {GPU: 9}}, ONE_JOB | {"name": "behind"}]
    found = play(scenario_of(jobs, {"queue": {"order": "fifo"}}, check=check), direct=False)
    assert found["pods"]["waiting"] == 2
    assert found["seconds"] == pytest.approx(2, abs=0.1)
    assert not any("rest" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("job", "more"),
    [
        ({}, {"check": True}),
        ({}, {"cluster": {"nodePools": [POOL | {"autoscale": {"max": 9}}]}}),
        ({"checkpointEvery": "1m", "saveWhenEvicted": True}, {}),
        ({"stopTakes": 1}, {}),
        ({"podSpec": {"priorityClassName": "system-node-critical"}}, {}),
    ],
    ids=str,
)
def test_what_needs_a_history_kubelets_or_a_controller_is_left_to_the_services(job, more):
    with recorded_binds() as (by_services, by_ledger):
        play(scenario_of([ONE_JOB | job], **more))
    assert (len(by_services), by_ledger) == (1, [])
