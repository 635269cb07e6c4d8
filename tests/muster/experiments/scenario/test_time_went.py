"""Where the waiting time went, when a scheduler crashes."""

import pytest

import muster
from tests.support import GPU

SLOTS = {"nodePools": [{"name": "n", "count": 2, "resources": {GPU: 1}}]}
PAIR = {"name": "pair", "size": 2, "requests": {GPU: 1}, "at": 1}


def time_went(**scenario):
    went = muster.simulate(scenario).to_dict()["results"]["time_went_pod_s"]
    return {phase: pytest.approx(seconds, abs=0.3) for phase, seconds in went.items() if seconds > 0.3}


def kill(at=0, **settings):
    return {"at": at, "fault": {"kind": "kill", "target": "scheduler"} | settings}


def test_the_wait_for_a_dead_schedulers_lease_is_recovery_and_no_bind():
    crash = kill(point="after-assume", **{"for": "30s"})
    assert time_went(cluster=SLOTS, gangs=[PAIR], timeline=[crash]) == {"recovery": 2 * 10, "queued": 2 * 20}


def test_a_gang_that_was_bound_before_the_crash_takes_no_time_from_those_that_waited():
    late = PAIR | {"name": "late", "requests": {}, "at": 2}
    crash = kill(point="after-commit", **{"for": "30s"})
    assert time_went(cluster=SLOTS, gangs=[PAIR, late], timeline=[crash]) == {"queued": 2 * 29}


def test_a_permit_wait_that_the_scheduler_forgot_is_unknown_and_no_bind():
    cluster = SLOTS | {"featureGates": {"WorkloadSchedulingCycle": False}}
    gangs = [{"name": "first", "size": 1, "lone": True, "requests": {GPU: 1}, "runFor": 8}, PAIR]
    assert time_went(cluster=cluster, gangs=gangs, until="finished") == {"permit": 7, "queued": 7}
    assert time_went(cluster=cluster, gangs=gangs, timeline=[kill(20)]) == {"unknown": 7, "queued": 7}
