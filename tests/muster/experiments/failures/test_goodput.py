"""What jobs make of the time that they hold. Each figure is worked out by hand, in node-seconds."""

import math

import pytest

from muster.experiments.report import run_report
from muster_core.model.errors import BadInput
from tests.muster.experiments.failures.playing import (
    HOUR_S,
    job,
    node_seconds,
    play,
    pool,
    recorded,
    scenario,
)

SAVES = {"runFor": 1000, "checkpointEvery": 300, "checkpointTakes": 20, "restartTakes": 50}
RACK = "cortex/topology-rack"


def spent(run, name="j"):
    return node_seconds(run.results["by_class"][name]["held_time"])


def test_a_job_that_is_left_alone_pays_only_for_its_checkpoints():
    run = play(2, job(size=2, **SAVES))
    assert spent(run) == {"useful": 2000, "checkpoints": 120}
    assert run.results["usage"]["goodput"] == pytest.approx(1000 / 1060, abs=1e-5)
    assert (run.jobs[0].outcome, run.jobs[0].end_s) == ("succeeded", pytest.approx(1060, abs=0.01))


@pytest.mark.parametrize("how", [{}, {"check": False}, {"cluster": {"nodeAgents": 0}}], ids=str)
def test_a_crash_costs_the_unsaved_work_the_notice_the_wait_for_a_node_and_a_restart(tmp_path, how):
    run = play(2, job(size=2, **SAVES), failures=recorded(tmp_path, ("n-0", 420, 720)), **how)
    waiting = 2 * 40 + 260
    assert spent(run) == {
        "useful": 2000,
        "checkpoints": 120,
        "lost": 200,
        "restarts": 100,
        "waiting": waiting,
    }
    results = run.results
    assert results["held_time"]["hours"] == pytest.approx(results["usage"]["resource_hours"])
    assert results["evictions"]["lost_resource_s"] == pytest.approx(200 * 8, abs=0.1)
    assert results["failures"] == {"outages": 1, "node_down_s": 300}
    assert results["jobs"] == {"total": 1, "started": 1, "succeeded": 1}
    assert (run.checker is None) == ("check" in how)


def test_a_crash_during_a_checkpoint_loses_the_whole_interval(tmp_path):
    run = play(1, job(**SAVES), failures=recorded(tmp_path, ("n-0", 310, 320)))
    assert spent(run) == {"useful": 1000, "checkpoints": 70, "lost": 300, "restarts": 50, "waiting": 10}


def test_the_crash_nodes_fault_stops_the_work_at_once_too():
    fault = {"kind": "crash-nodes", "node": "n-0", "for": 300}
    found = spent(play(2, job(size=2, **SAVES), timeline=[{"at": 420, "fault": fault}]))
    assert found.pop("waiting") == pytest.approx(2 * 40 + 260, abs=1)
    assert found == {"useful": 2000, "checkpoints": 120, "lost": 200, "restarts": 100}


def test_a_gang_without_checkpoints_that_loses_a_pod_has_nothing_to_show(tmp_path):
    run = play(2, job(size=2, runFor=1000), failures=recorded(tmp_path, ("n-0", 400, 500)))
    assert (spent(run), run.jobs[0].outcome) == ({"lost": 1440}, "failed")


@pytest.mark.parametrize(("spares", "waiting"), [(0, 2 * 40 + 540), (1, 2 * 40)])
def test_a_spare_is_kept_from_other_jobs_and_given_to_a_replacement(tmp_path, spares, waiting):
    failures = recorded(tmp_path, ("n-0", 420, 1000), ("n-1", 420 + 1e5, 1e6)) | {"spares": spares}
    pinned = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [FIRST]}}}
    run = play(3, job(size=2, podSpec=pinned, **SAVES), job("other", at=1, runFor=5000), failures=failures)
    assert spent(run)["waiting"] == waiting
    # The repaired node becomes the spare, so the other job has to wait for the first to end.
    assert run.jobs[1].start_s == pytest.approx(1250 if spares else 1, abs=1.1)


FIRST = {
    "weight": 100,
    "preference": {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n-0"]}]
    },
}


def test_a_job_gives_up_its_nodes_if_no_replacement_comes_in_time(tmp_path):
    run = play(2, job(size=2, replaceWithin=60, **SAVES), failures=recorded(tmp_path, ("n-0", 420, 5000)))
    assert (spent(run)["waiting"], run.jobs[0].resubmits, run.jobs[0].outcome) == (
        2 * 40 + 60,
        1,
        "succeeded",
    )


def test_an_elastic_job_goes_on_with_fewer_members_and_grows_again(tmp_path):
    run = play(2, job(size=2, minSize=1, **SAVES), failures=recorded(tmp_path, ("n-0", 420, 710)))
    # Alone from 460: a restart, 200 s at half speed, and a save. Then a restart, and 600 s of work.
    assert run.jobs[0].end_s == pytest.approx(710 + 20 + 50 + 600 + 20, abs=0.1)
    assert spent(run) == {"useful": 2000, "checkpoints": 100, "lost": 200, "restarts": 150, "waiting": 100}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {"checkpoints": 120, "lost": 200}),
        ({"saveWhenEvicted": True}, {"checkpoints": 120}),
        (
            {"saveWhenEvicted": True, "podSpec": {"terminationGracePeriodSeconds": 5}},
            {"checkpoints": 130, "lost": 200},
        ),
    ],
)
def test_a_preempted_job_saves_if_its_grace_period_is_long_enough(fields, expected):
    run = play(2, job(size=2, **SAVES, **fields), job("urgent", at=420, priority=9, runFor=100))
    assert spent(run) == {"useful": 2000, "restarts": 100} | expected
    assert [(one.outcome, one.resubmits) for one in run.jobs] == [("succeeded", 1), ("succeeded", 0)]


@pytest.mark.parametrize(("per_rack", "expected"), [(2, {}), (1, {"slowdown": 500})])
def test_a_job_is_slower_only_if_it_spans_racks(per_rack, expected):
    run = play([pool(2, nodesPerRack=per_rack)], job(size=2, runFor=1000, slowdownAcross={RACK: 1.25}))
    assert spent(run) == {"useful": 2000} | expected


def test_a_job_whose_pods_keep_crashing_backs_off_and_then_finishes():
    run = play(1, job(**SAVES), timeline=[{"at": 10, "fault": {"kind": "crash-pods", "for": 600}}])
    assert run.jobs[0].outcome == "succeeded" and run.results["pods"]["total"] < 30


def test_a_job_that_can_never_reach_a_checkpoint_gives_up():
    failures = {"nodeMtbf": "1h", "repairTakes": "1m"}
    run = play(1, job(runFor="100d", checkpointEvery="50d"), failures=failures, check=False)
    assert run.results["usage"]["goodput"] == 0 and 'such as "j-0": interrupted 200 times' in run.notes[0]


def test_an_unchecked_run_does_not_claim_that_a_waiting_pod_was_never_tried():
    (note,) = play(1, job(), job("late", at=1), check=False).notes
    assert note == "pods still waiting: 1, such as default/late-0-0; a run with check: true says why"


def test_held_time_is_split_by_class_size_and_team_and_charted():
    run = play(3, job("a", size=2, team="<b>", **SAVES), job("c", runFor=500, team="d"))
    for key, names in {"by_class": ("a", "c"), "by_size": ("2-4", "1"), "by_team": ("<b>", "d")}.items():
        found = [node_seconds(run.results[key][name]["held_time"]) for name in names]
        assert found == [{"useful": 2000, "checkpoints": 120}, {"useful": 500}]
    page = run_report(run)
    assert page.count("team &lt;b&gt;") >= 2 and "94.3%" in page and "team <b>" not in page


def daly(every_s, takes_s, restart_s, mtbf_s):
    """The goodput of a job under exponential failures, by Daly's complete model."""
    return every_s / (mtbf_s * math.exp(restart_s / mtbf_s) * math.expm1((every_s + takes_s) / mtbf_s))


def goodput_of(size, every_s, failures):
    node_mtbf_s = 64 * 6 * HOUR_S
    work_s = failures * node_mtbf_s / size * daly(every_s, 300, 600, node_mtbf_s / size)
    one = job(size=size, runFor=round(work_s), checkpointEvery=every_s, checkpointTakes=300, restartTakes=600)
    run = play(size + 4, one, failures={"nodeMtbf": node_mtbf_s, "repairTakes": "10m"}, check=False)
    return run.results["usage"]["goodput"], daly(every_s, 300, 600, node_mtbf_s / size)


def test_goodput_is_within_a_point_of_dalys_formula():
    found, formula = goodput_of(16, 2 * HOUR_S, failures=300)
    assert found == pytest.approx(formula, abs=0.01)


@pytest.mark.long
@pytest.mark.parametrize(
    ("size", "failures"), [(4, 600), (16, 2000), (64, 2000)]
)  # A larger loss is noisier.
def test_goodput_follows_dalys_formula_over_a_grid_and_peaks_at_youngs_interval(size, failures):
    best_s = math.sqrt(2 * 300 * 64 * 6 * HOUR_S / size)
    grid = [goodput_of(size, round(best_s * factor), failures) for factor in (0.25, 0.5, 1, 2, 4)]
    found, formula = zip(*grid, strict=True)
    assert found == pytest.approx(formula, abs=0.01) and max(found) == found[2]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"checkpointEvery": 0}, "checkpointEvery: invalid value 0s"),
        ({"checkpointEvery": -5}, "checkpointEvery: invalid value -5"),
        ({"checkpointTakes": 5}, "would never save"),
        ({"restartTakes": 5, "memberGap": 1}, "memberGap and groupLast do not go with"),
        ({"minSize": 0}, "minSize: invalid value 0"),
        ({"slowdownAcross": {RACK: 0.5}}, "slowdownAcross.*invalid value"),
        ({"slowdownAcross": {"rack": 2}}, 'no node has the label "rack"'),
    ],
)
def test_wrong_keys_of_a_job_are_refused(fields, message):
    with pytest.raises(BadInput, match=message):
        scenario(1, job(**fields))
