"""A replay in lockstep, held to the full services."""

import json
from dataclasses import replace
from random import Random

import pytest

from muster.cli.replay import load_replay
from muster.experiments.traces.in_lockstep import may_play_in_lockstep
from muster.experiments.traces.plan import settings_of
from muster.experiments.traces.replay import replay
from muster.inputs.cluster_config import parse_config
from muster.plugins import PostFilter
from muster_core.model.errors import BadInput
from scheduler.cycle.scheduler import Scheduler
from scheduler.queue.core import SchedulingQueue
from tests.muster.experiments.lockstep.binds import recorded_binds
from tests.queues import flavor, queued, team
from tests.scheduler.framework.test_plugins import enabling
from tests.support import node, pod

RACK = "cloud.provider.com/topology-rack"
POLICIES = ("fifo", "backfill", "priority", "largest-first")
NODES = [node(f"n{index}", 8, labels={RACK: f"r{index // 2}"}) for index in range(6)]
EVICTS = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "web"},
    "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}},
}
SITES = {
    "empty": NODES,
    "with pods that never end": [
        *NODES,
        BUDGET,
        *(pod(f"web-{index}", 1 + index, labels={"app": "web"}, nodeName=f"n{index}") for index in range(3)),
    ],
    "shared by teams": [
        *NODES,
        flavor(),
        *(item for name in "ab" for item in team(name, 20, cohortName="all", preemption=EVICTS)),
    ],
}


class NoVictims(PostFilter):
    name = "NoVictims"

    def post_filter(self, unit, placer, gone_by_s):
        return "nobody is evicted."


class VouchesForNoVictims(NoVictims):
    needs_recheck = False


def trace_of(seed):
    """Coarse times make many things happen at one moment, and priorities bring preemption."""
    random, step_s = Random(seed), (10, 1, 0.37, 100)[seed % 4]
    rows = ["submit,runtime,pods,gpus,priority,expected_runtime,team,required_topology"]
    for _ in range(40):
        submit, runtime = step_s * random.randrange(30), step_s * random.randrange(9)
        pods, gpus = random.choice((1, 1, 2, 5, 12)), random.choice((1, 2, 4))
        priority, expected = random.choice((0, 0, 0, 10)), runtime + random.choice((0, 30))
        topology = RACK if pods < 12 and random.random() < 0.2 else ""
        rows.append(
            f"{submit},{runtime},{pods},{gpus},{priority},{expected},{random.choice('ab')},{topology}"
        )
    return "\n".join(rows)


def plan_of(folder, trace, site, **changes):
    (folder / "jobs.csv").write_text(trace)
    (folder / "site.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": site}))
    return replace(load_replay(folder / "jobs.csv", str(folder / "site.json"), None, 1.0, False), **changes)


def binds_both_ways(plan):
    """For the services and for the lockstep: the binds, the jobs and the results."""
    with recorded_binds() as (by_services, by_ledger):
        full, quick = replay(replace(plan, direct=False)), replay(plan)
    return (by_services, full.jobs, full.to_plain()), (by_ledger, quick.jobs, quick.to_plain())


def hold_to_the_services(seed, policy, site, folder):
    full, quick = binds_both_ways(plan_of(folder, trace_of(seed), SITES[site], policy=policy))
    assert len(full[0]) >= 40
    assert quick[0] == full[0]
    assert quick[2] == full[2]


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("policy", POLICIES)
def test_it_binds_the_same_pods_to_the_same_nodes_at_the_same_times(policy, site, tmp_path):
    hold_to_the_services(POLICIES.index(policy), policy, site, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("policy", POLICIES)
def test_so_it_does_for_many_seeds(policy, site, tmp_path):
    for seed in range(4, 24):
        hold_to_the_services(seed, policy, site, tmp_path)


@pytest.mark.parametrize(
    "rows",
    [["0,100,1,8,0"] * 260 + ["0,100,1,8,10"], ["0,10,520,0,0", "0,10,2,4,0", "0,10,300,0,5", "10,10,1,8,0"]],
    ids=["an array of jobs", "large gangs"],
)
def test_so_it_does_when_a_moments_writes_need_several_batches(rows, tmp_path):
    trace = "\n".join(["submit,runtime,pods,gpus,priority", *rows])
    site = [node(f"n{index}", 0 if index else 8, cpu=128) for index in range(6)]
    full, quick = binds_both_ways(plan_of(tmp_path, trace, site))
    assert quick == full


def test_a_queue_that_is_drained_gives_up_its_room_at_once(tmp_path):
    stopped = [flavor(), *team("a", 8, stopPolicy="HoldAndDrain"), *team("b", 8)]
    site = [NODES[0], *stopped, queued(pod("old", 4, nodeName="n0"), "a")]
    run = replay(plan_of(tmp_path, "submit,runtime,gpus,team\n0,1000,1,b\n5,10,4,b", site))
    assert [job.start_s for job in run.jobs] == [0, 5]


@pytest.mark.parametrize("policy", ["fifo", "backfill"])
def test_cycles_and_reports_take_their_turns_in_the_same_order(policy, tmp_path, monkeypatch):
    """Most races end alike in either order, so placements alone would seldom show a step that is late."""
    calls = []

    def spy_on(owner, name, key_of):
        method = getattr(owner, name)

        def spy(self, subject, *more):
            calls.append((name, key_of(subject)))
            return method(self, subject, *more)

        monkeypatch.setattr(owner, name, spy)

    spy_on(Scheduler, "schedule", str)
    spy_on(SchedulingQueue, "scheduled", lambda entry: entry.key)
    spy_on(SchedulingQueue, "failed", lambda entry: entry.key)
    plan = plan_of(tmp_path, trace_of(0), NODES, policy=policy)
    replay(replace(plan, direct=False))
    expected, calls[:] = calls[:], []
    replay(plan)
    assert len(calls) > 100
    assert calls == expected


def test_it_gives_up_on_a_job_that_never_starts_as_the_services_do(tmp_path):
    trace = "submit,runtime,pods,gpus,team\n0,10,2,1,a\n5,10,1,1,b\n9,10,3,8,a"
    full, quick = binds_both_ways(plan_of(tmp_path, trace, [*NODES, flavor(), *team("a", 20), *team("b", 1)]))
    assert [job.start_s for job in quick[1]] == [0, 5, None]
    assert quick == full


def test_a_plugin_reads_each_pods_own_manifest(tmp_path, monkeypatch):
    seen, schedule = [], Scheduler.schedule

    def spy(self, key, *more):
        seen.extend(one.manifest() for one in self.cache.state.waiting_under(key))
        seen.extend(one.manifest() for one in self.cache.state.pods.values() if one.node)
        return schedule(self, key, *more)

    monkeypatch.setattr(Scheduler, "schedule", spy)
    plan = plan_of(tmp_path, "submit,runtime,pods,gpus\n0,90,2,1\n60,20,2,1", NODES)
    replay(replace(plan, direct=False))
    replay(plan)
    assert len({manifest["metadata"].pop("uid") for manifest in seen}) == 8
    for manifest in seen:
        del manifest["metadata"]["resourceVersion"]
    assert seen[6:] == seen[:6]


@pytest.mark.parametrize(
    ("more", "why"),
    [
        (pod("job-0-1", nodeName="n0"), 'pods "job-0-1" already exists'),
        (
            {
                "apiVersion": "v1",
                "kind": "LimitRange",
                "metadata": {"name": "small"},
                "spec": {"limits": [{"type": "Container", "max": {"cpu": "1"}}]},
            },
            "maximum cpu usage per Container is 1",
        ),
    ],
)
def test_what_the_api_server_refuses_ends_the_replay(more, why, tmp_path):
    plan = plan_of(tmp_path, "submit,runtime,pods,cpu\n0,10,2,2", [*NODES, more])
    assert may_play_in_lockstep(plan, settings_of(plan))
    with pytest.raises(BadInput, match=f"the API server refused a job: .*{why}"):
        replay(plan)


@pytest.mark.parametrize(
    ("changes", "more"),
    [
        ({"checked": True}, []),
        ({"gpu_shares": True}, []),
        ({"changes": {"schedulers": 2}}, []),
        ({"changes": {"featureGates.AtomicGangBind": False}}, []),
        ({"changes": {"featureGates.GangScheduling": False}}, []),
        ({"config": parse_config({"scheduling": enabling(f"{__name__}:NoVictims")}, "test")}, []),
        ({}, [{"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {}}]),
    ],
)
def test_what_needs_more_than_the_queue_and_a_scheduler_is_left_to_the_services(changes, more, tmp_path):
    plan = plan_of(tmp_path, trace_of(0), [*NODES, *more], **changes)
    assert not may_play_in_lockstep(plan, settings_of(plan))


def test_a_plugin_that_needs_no_recheck_stays_in_lockstep_as_a_built_in_one_does(tmp_path):
    config = parse_config({"scheduling": enabling(f"{__name__}:VouchesForNoVictims")}, "test")
    plan = plan_of(tmp_path, trace_of(0), NODES, config=config)
    assert may_play_in_lockstep(plan, settings_of(plan))
    assert replay(plan).results["job_wait_s"] == replay(replace(plan, direct=False)).results["job_wait_s"]
