"""Nodes that crash and jobs that resume, in lockstep and on the full services."""

from random import Random
from unittest.mock import patch

import pytest

from muster.experiments.failures.fleet import Fleet
from muster.experiments.lockstep.rechecker import Rechecker
from muster.experiments.scenario import observer
from muster.experiments.traces.replay import replay
from muster_core.commit.refusals import Guard, Refused
from tests.muster.experiments.failures.playing import recorded
from tests.muster.experiments.lockstep.binds import recorded_binds
from tests.muster.experiments.lockstep.test_lockstep import (
    NODES,
    POLICIES,
    SITES,
    binds_both_ways,
    plan_of,
    trace_of,
)
from tests.muster.experiments.lockstep.test_scenarios import (
    GPU,
    ONE_JOB,
    RACK,
    hold_to_the_services,
    nearly,
    play,
    scenario_of,
)

FAILURES = [
    {"nodeMtbf": 900, "repairTakes": {"mean": 60}},
    {"nodeMtbf": 600, "repairTakes": 100, "noticeTakes": 0},
    {"nodeMtbf": 900, "repairTakes": {"mean": 120}, "spares": 1, "noticeTakes": 5},
    {"rackMtbf": 600, "repairTakes": {"mean": 50}, "spares": 2, "noticeTakes": 7},
    None,
]
SAVES = {"checkpointEvery": 20, "checkpointTakes": 2, "restartTakes": 3}
TRAITS = [
    {},
    {"resubmits": 3, "resubmitAfter": 2},
    {"lone": True},
    SAVES,
    SAVES | {"priority": 10, "disruptAll": True},
    SAVES | {"replaceWithin": 10, "estimate": 1.5},
    SAVES | {"preferredTopology": RACK, "slowdownAcross": {RACK: 1.5}},
    SAVES | {"size": 4, "minSize": 2},
    SAVES | {"size": 2, "lone": True, "priority": 5},
]
ENDS = [{}, {"duration": 700}, {"duration": 400}]


def drawn(seed):
    random, jobs = Random(seed), []
    for index, traits in enumerate([SAVES, *random.sample(TRAITS, 2)]):
        job = {
            "name": f"class-{index}",
            "arrivals": {"rate": "2/m", "count": 8},
            "size": {"oneOf": [1, 2, 5, 8]},
            "requests": {GPU: random.choice((1, 2, 4))},
            "runFor": {"mean": 90},
        }
        jobs.append(job | traits)
    cluster = {
        "queue": {"order": random.choice(("priority", "fifo", "largest-first"))},
        "scheduling": {"reserveAfter": random.choice((0, 20, None))},
    }
    return scenario_of(jobs, cluster, failures=FAILURES[seed % len(FAILURES)], **random.choice(ENDS))


def played_alike(scenario, seed=0):
    # Otherwise the services see the last write up to 0.05 s late, and their run is that much longer.
    with patch.object(observer, "_PAUSE_S", 0):
        return hold_to_the_services(scenario, seed)


def replayed_alike(seed, folder):
    random = Random(seed)
    failures = {f"failures.{key}": value for key, value in FAILURES[seed % 3].items()}
    changes = failures | random.choice(({}, SAVES)) | {"failures.nodeMtbf": (600, 100, 60, 9000)[seed % 4]}
    site, policy = SITES[random.choice(list(SITES))], random.choice(POLICIES)
    full, quick = binds_both_ways(plan_of(folder, trace_of(seed), site, policy=policy, changes=changes))
    assert full[2]["results"]["failures"]["outages"]
    assert quick[0] == nearly(full[0])
    assert quick[2] == nearly(full[2])


@pytest.mark.parametrize("seed", range(10))
def test_a_scenario_binds_the_same_pods_to_the_same_nodes_and_gives_the_same_results(seed):
    played_alike(drawn(seed), seed)


@pytest.mark.parametrize("seed", range(4))
def test_so_does_a_replay(seed, tmp_path):
    replayed_alike(seed, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("first", range(10, 70, 20))
def test_so_they_do_for_many_seeds(first, tmp_path):
    for seed in range(first, first + 20):
        played_alike(drawn(seed), seed)
        replayed_alike(seed, tmp_path)


WHOLE_CLUSTER = ONE_JOB | SAVES | {"size": 6, "requests": {GPU: 8}, "runFor": 100}


def test_a_job_waits_for_the_repair_that_a_fault_trace_brings(tmp_path):
    failures = recorded(tmp_path, ("gpu-2", 30, 500)) | {"noticeTakes": 1}
    found = played_alike(scenario_of([WHOLE_CLUSTER], failures=failures))["results"]
    assert found["failures"] == {"outages": 1, "node_down_s": 470}
    assert found["jobs"] == {"total": 1, "started": 1, "succeeded": 1}


@pytest.mark.parametrize(
    ("seed", "guard"), [(11, Guard.POD_GONE), (13, Guard.MINIMUM), (93, Guard.NODE_CHANGED)]
)
def test_a_plan_that_a_failure_overtakes_is_refused_as_on_the_services(seed, guard, monkeypatch):
    refused, check = [], Rechecker.check

    def spy(*arguments):
        try:
            check(*arguments)
        except Refused as error:
            refused.append(error.guard)
            raise

    monkeypatch.setattr(Rechecker, "check", spy)
    played_alike(drawn(seed), seed)
    assert guard in refused


def test_a_write_to_a_node_that_conflicts_is_repeated_after_a_pause(tmp_path, monkeypatch):
    fresh, first_writers = Fleet._patch, set()

    def stale_at_first(self, *arguments):
        operation = fresh(self, *arguments)
        if self not in first_writers:
            first_writers.add(self)
            operation.body = operation.body.replace(b'"resourceVersion":"', b'"resourceVersion":"9')
        return operation

    monkeypatch.setattr(Fleet, "_patch", stale_at_first)
    failures = recorded(tmp_path, ("gpu-0", 30, 500)) | {"noticeTakes": 1}
    scenario = scenario_of([ONE_JOB | SAVES | {"runFor": 100}], failures=failures)
    played_alike(scenario)
    with recorded_binds() as (_, by_ledger):
        play(scenario)
    (started_s, _, first), (replaced_s, _, second) = by_ledger
    assert (first, second) == ("gpu-0", "gpu-1")
    assert replaced_s - started_s == pytest.approx(31.05, abs=1e-3)


def test_a_run_ends_when_no_repair_lets_a_job_start():
    jobs = [ONE_JOB, ONE_JOB | {"name": "huge", "requests": {GPU: 9}}]
    found = played_alike(scenario_of(jobs, failures={"nodeMtbf": 600, "repairTakes": 20}))
    assert "the run ended because no job had run for 50 times the repair time" in found["notes"]


def test_a_run_until_rest_leaves_its_jobs_running():
    endless = WHOLE_CLUSTER | {"runFor": None}
    scenario = scenario_of([endless], failures=FAILURES[1], duration=1000, until="rest")
    with recorded_binds() as (by_services, by_ledger):
        full, quick = play(scenario, direct=False), play(scenario)
    assert len(by_services) > 6 and by_ledger == nearly(by_services)
    assert quick["results"]["jobs"] == full["results"]["jobs"] == {"total": 1, "started": 1, "running": 1}
    assert 0 <= full["seconds"] - quick["seconds"] < 0.1


def test_a_wait_for_quiet_that_has_begun_runs_out_past_the_timeout():
    found = played_alike(scenario_of([ONE_JOB | {"runFor": 20}], until="rest", quietFor=30, settleTimeout=40))
    assert found["seconds"] == 50


def test_a_cluster_that_does_not_come_to_rest_says_so():
    brief = ONE_JOB | {"arrivals": {"kind": "once", "count": 99}, "requests": {GPU: 8}, "runFor": 1}
    scenario = scenario_of([brief], until="rest", settleTimeout=5)
    with recorded_binds() as (_, by_ledger):
        quick = play(scenario)
    assert len(by_ledger) >= 30
    assert "the cluster did not come to rest in 5s" in quick["notes"]
    assert "the cluster did not come to rest in 5s" in play(scenario, direct=False)["notes"]


@pytest.mark.parametrize("direct", [True, False])
def test_a_job_that_is_evicted_as_it_finishes_has_succeeded(direct, tmp_path):
    trace = "submit,runtime,gpus,priority\n0,10.000005,8,0\n10,5,8,9"
    plan = plan_of(tmp_path, trace, NODES[:1], changes={"checkpointEvery": 60}, direct=direct)
    first, _ = replay(plan).jobs
    assert (first.outcome, first.evicted_pods, first.resubmits) == ("succeeded", 1, 0)
